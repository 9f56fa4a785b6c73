// What the API's codes and stock sentences are called on the screen.
import { t } from "./i18n.js";
import { own } from "./json.js";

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

// The sentences of nodes/tools/approval.py and execution.py. Any other is shown as it came.
const SENTENCES = [
  [
    /^(.+); an equal call in this run has a request of its own$/s,
    (first) => t("{first} An equal call in this run has its own request.", { first: sentence(first) }),
  ],
  [/^(\S+) always needs approval$/, (tool) => t("{tool} always needs approval.", { tool })],
  [/^(\S+) cannot be undone$/, (tool) => t("{tool} cannot be undone.", { tool })],
  [/^`(.+)` is true$/s, (rule) => t("The rule `{rule}` applies to this call.", { rule })],
  [
    /^`(.+)` depends on a missing value$/s,
    (rule) => t("The rule `{rule}` depends on a missing value.", { rule }),
  ],
  [
    /^earlier in this run, (\S+) with (.+) was (rejected|edited|left to expire)$/s,
    (tool, args, how) => {
      const went = { rejected: t("rejected"), edited: t("edited") }[how] ?? t("left to expire");
      return t("Earlier in this run, {tool} with {args} was {went}.", { tool, args, went });
    },
  ],
  [/^the same call succeeded in an/, () => t("The same call succeeded earlier in this conversation.")],
  [/^the same call may have/, () => t("The same call may have succeeded earlier in this conversation.")],
  [/^another for_each item has made/, () => t("Another item of the list has made the same call.")],
  [/^this is a new write in a run/, () => t("This is a new write in a run forked from an earlier point.")],
  [
    /^(\S+) may or may not have happened: (.+)$/s,
    (tool, cause) => t("{tool} may or may not have happened: {cause}", { tool, cause: sentence(cause) }),
  ],
  [/^the process stopped while it was running$/, () => t("the process stopped while it was running")],
  [/^its last attempt is still running$/, () => t("its last attempt is still running")],
  [/^A person changed the arguments to /, () => t("A person changed the arguments.")],
  [/This exact call has already been made/, () => t("This call had been made already, so it was not made again.")],
  [
    /^A person rejected this call, .* Their reason: (.+)\. Do not repeat it\.$/s,
    (reason) => t("A person rejected this call: {reason}", { reason }),
  ],
  [/^A person rejected this call/, () => t("A person rejected this call, so it was not run.")],
  [/^Nobody approved this call in time/, () => t("Nobody approved this call in time, so it was not run.")],
];

export function sentence(english) {
  for (const [pattern, say] of SENTENCES) {
    const match = pattern.exec(english);
    if (match) return say(...match.slice(1));
  }
  return english;
}
