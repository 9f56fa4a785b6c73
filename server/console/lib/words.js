// What the API's codes are called on the screen.
import { t } from "./i18n.js";
import { own, stringify } from "./json.js";

/** A code's name and tone. One that a newer server brings is shown as it is. */
const vocabulary = (entries) => (code) => {
  const [text, tone = "plain"] = own(entries, code) ?? [code];
  return { text, tone };
};

const STATUSES = {
  received: [t("Queued"), "busy"],
  planning: [t("Thinking"), "busy"],
  tool_pending: [t("Preparing a call"), "busy"],
  tool_running: [t("Running a tool"), "busy"],
  observing: [t("Reading results"), "busy"],
  waiting_human: [t("Waiting for a person"), "warn"],
  completed: [t("Completed"), "good"],
  failed_retryable: [t("Failed, can resume"), "bad"],
  failed_final: [t("Failed"), "bad"],
  cancelled: [t("Cancelled")],
};
export const statusCodes = Object.keys(STATUSES);
export const status = vocabulary(STATUSES);
export const isWorking = (run) => status(run.status).tone === "busy";
export const hasEnded = (run) => ["completed", "failed_final", "cancelled"].includes(run.status);

export const requestKind = vocabulary({
  approval: [t("Approval"), "warn"],
  outcome_unknown: [t("Outcome unknown"), "bad"],
  review: [t("Review"), "warn"],
  question: [t("Question"), "warn"],
  fallback: [t("Needs help"), "bad"],
});

export const decision = vocabulary({
  approve: [t("Approved"), "good"],
  edit: [t("Approved with changes"), "good"],
  reject: [t("Rejected"), "bad"],
  done: [t("Confirmed as done"), "good"],
  retry: [t("Tried again")],
  abort: [t("Aborted"), "bad"],
  answer: [t("Answered"), "good"],
  expired: [t("Expired")],
  void: [t("No longer needed")],
});

export const risk = vocabulary({
  read_only: [t("Reads only")],
  write_reversible: [t("Can be undone"), "info"],
  write_irreversible: [t("Cannot be undone"), "warn"],
});

/** Of a call: in the chat, the audit trail or the ledger. */
export const outcome = vocabulary({
  running: [t("Running"), "busy"],
  paused: [t("Paused"), "warn"],
  ok: [t("Done"), "good"],
  done: [t("Done"), "good"],
  failed: [t("Failed"), "bad"],
  repeat: [t("Not repeated")],
  started: [t("Outcome unknown"), "warn"],
  bad_arguments: [t("Bad arguments"), "bad"],
  refused: [t("Refused"), "bad"],
  rejected: [t("Rejected"), "bad"],
  "taken over": [t("Taken over")],
});

export function fallback(node, action) {
  if (action === "notify.human") return t("{node} failed, and needs a person.", { node });
  if (action === "undo") return t("{node} failed, so its changes are undone.", { node });
  return t("{node} failed, so {action} takes over.", { node, action });
}

export const nodeKind = vocabulary({
  start: [t("Start")],
  end: [t("End")],
  agent: [t("Agent")],
  step: [t("Step")],
  flow: [t("Flow")],
  review: [t("Review")],
  join: [t("Join")],
  fallback: [t("Fallback")],
});

// By the codes of core/reasons.py.
const REASONS = {
  always_asks: (values) => t("{tool} always needs approval.", values),
  irreversible: (values) => t("{tool} cannot be undone.", values),
  rule_applies: (values) => t("The rule `{rule}` applies to this call.", values),
  rule_may_apply: (values) => t("The rule `{rule}` depends on a missing value.", values),
  objected({ tool, args, decision }) {
    const went = own({ reject: t("rejected"), edit: t("edited") }, decision) ?? t("left to expire");
    return t("Earlier in this run, {tool} with {args} was {went}.", { tool, args: stringify(args), went });
  },
  done_in_thread: () => t("The same call succeeded earlier in this conversation."),
  maybe_done_in_thread: () => t("The same call may have succeeded earlier in this conversation."),
  done_by_item: () => t("Another item of the list has made the same call."),
  forked: () => t("This is a new write in a run forked from an earlier point."),
  outcome_unknown: ({ tool, cause }) =>
    t("{tool} may or may not have happened: {cause}", { tool, cause: explain(cause, cause.values.text) }),
  process_stopped: () => t("the process stopped while it was running"),
  still_running: () => t("its last attempt is still running"),
  edited: () => t("A person changed the arguments."),
  repeat: () => t("This call had been made already, so it was not made again."),
  rejected: ({ comment }) =>
    comment
      ? t("A person rejected this call: {reason}", { reason: stringify(comment) })
      : t("A person rejected this call, so it was not run."),
  expired: () => t("Nobody approved this call in time, so it was not run."),
};

/** A reason in the reader's language. Any other code is shown as the `english` that came with it. */
export function explain({ code, values = {} }, english) {
  const first = own(REASONS, code)?.(values);
  if (!first) return english;
  return values.also_asked ? t("{first} An equal call in this run has its own request.", { first }) : first;
}
