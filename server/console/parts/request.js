// A request as a card: why the run stopped, the exact arguments, and the decisions that this user may make.
import { announce, get, path, post } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { own } from "../lib/json.js";
import * as words from "../lib/words.js";
import { fieldsFor, schemaFields, valueField } from "./form.js";
import { exactView, revealed } from "./values.js";
import { badge, button, meta, problemBox, prose } from "./widgets.js";

const TEXT = { type: "string" };
const comment = () => valueField(t("Comment"), TEXT, false);

function changedArguments(request) {
  const { node, read } = schemaFields(request.value_schema, request.args ?? {});
  function readChanges() {
    const changes = read();
    if (!Object.keys(changes).length) throw new Error(t("Nothing is changed yet."));
    return changes;
  }
  return { node, read: readChanges };
}

const answer = (request) => fieldsFor(t("Your answer"), request.value_schema ?? TEXT);
const RETRY = { label: t("Try again") };
const ABORT = { label: t("Abort the run"), confirm: t("Yes, abort the run"), kind: "danger" };
const REJECT = { label: t("Reject"), confirm: t("Confirm rejection"), kind: "danger" };

// A choice with `confirm` opens a form first, which has its `fields`, if any.
const CHOICES = {
  approval: {
    approve: { label: t("Approve"), kind: "primary" },
    edit: { label: t("Edit"), confirm: t("Approve with changes"), fields: changedArguments },
    reject: { ...REJECT, fields: () => valueField(t("Reason"), TEXT, false) },
  },
  outcome_unknown: {
    done: {
      label: t("It happened"),
      confirm: t("Confirm that it happened"),
      fields: () => valueField(t("Its result"), {}, false),
    },
    retry: { ...RETRY, confirm: t("It did not happen: send it again") },
    abort: ABORT,
  },
  review: {
    approve: { label: t("Approve"), kind: "primary", confirm: t("Confirm approval"), fields: comment },
    reject: { ...REJECT, fields: comment },
  },
  question: { answer: { confirm: t("Send the answer"), fields: answer } },
  fallback: {
    retry: { ...RETRY, kind: "primary" },
    answer: { label: t("Answer for it"), confirm: t("Send the answer"), fields: answer },
    abort: ABORT,
  },
};

function reasonView(request) {
  const text = words.explain(request, request.reason);
  const quotesRule = ["rule_applies", "rule_may_apply"].includes(request.code);
  return h("p.text", {}, quotesRule ? prose(text, revealed) : revealed(text));
}

/** `decide(decision, readValue)` does the sending. */
function controls(request, decide) {
  const node = h("div.decide");
  // The second click of a double click must not land on whatever has taken the first button's place.
  function ignoreRepeat(event) {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  }
  node.addEventListener("click", ignoreRepeat, { capture: true });
  const choices = request.allowed.map((name) => ({ name, ...own(own(CHOICES, request.kind), name) }));

  function form(choice) {
    const fields = choice.fields?.(request);
    const back = () => (showButtons(), node.querySelectorAll("button")[choices.indexOf(choice)].focus());
    const onsubmit = (event) => (event.preventDefault(), decide(choice.name, fields?.read));
    const onkeydown = (event) => event.key === "Escape" && !event.isComposing && choice.label && back();
    const confirm = h(`button.${choice.kind ?? "primary"}`, {}, choice.confirm);
    const buttons = h("div.buttons", {}, confirm, choice.label && button(t("Back"), back));
    return h("form", { onsubmit, onkeydown }, fields?.node, buttons);
  }
  function choose(choice) {
    if (!choice.confirm) return decide(choice.name);
    fill(node, form(choice));
    // With no field to fill in, the focus goes to Back, so that a key held down confirms nothing.
    node.querySelector("input, textarea, select, button[type=button]").focus();
  }
  function showButtons() {
    const buttons = choices.map((choice) =>
      button(choice.label ?? choice.name, () => choose(choice), choice.kind),
    );
    fill(node, h("div.buttons", {}, buttons));
  }

  if (!choices.length) {
    const needs = (request.lacking ?? request.approvers).join(", ");
    const why = needs ? t("Waiting for someone with {needs}.", { needs }) : t("Waiting for someone else.");
    fill(node, h("p.muted", {}, why));
  } else if (request.kind === "question") fill(node, form(choices[0]));
  else showButtons();
  return node;
}

export function verdict({ decision, decided_by: by, value }) {
  const given = value != null && h("div.arguments", {}, exactView(value));
  return h("div.stack", {}, meta(badge(words.decision(decision)), by && t("by {name}", { name: by })), given);
}

/** What is asked, without the means to answer. */
export const requestSummary = (request) => [
  h(
    "header",
    {},
    badge(words.requestKind(request.kind)),
    h("h3", {}, revealed(request.tool ?? request.node)),
    request.expires_at &&
      !request.decision &&
      h("span.muted", {}, t("Expires"), " ", when(request.expires_at)),
  ),
  reasonView(request),
  request.args && request.kind !== "question" && h("div.arguments", {}, exactView(request.args)),
];

/** `refresh()` loads the request, and resolves to it. The owner of the card says when. */
export function requestCard(id, onDecided) {
  const [summary, footer, problem] = [h("div.stack"), h("div", { "aria-live": "polite" }), problemBox()];
  const node = h(
    "article.request",
    { tabindex: -1, "aria-label": t("Request") },
    summary,
    footer,
    problem.node,
  );
  let known;
  // The operator's token names nobody, and some flows want to be told who decides.
  const name = valueField(t("Who decides"), TEXT, false);

  function draw(request) {
    if (known?.decision && !request.decision) return; // an answer that was overtaken
    known = { ...known, ...request };
    if (request.decision && footer.contains(document.activeElement)) node.focus({ preventScroll: true });
    node.classList.toggle("open", !request.decision);
    redraw(summary, Boolean(request.decision), () => requestSummary(request));
    redraw(footer, request.decision ? [request.decision, request.decided_by] : request.allowed, () =>
      request.decision ? verdict(known) : [request.needs_name && name.node, controls(request, decide)],
    );
  }
  const decide = (decision, readValue) =>
    problem.attempt(node, async () => {
      const given = { decision, value: readValue?.(), by: known.needs_name ? name.read() : undefined };
      await post(path`api/requests/${id}/decision`, given);
      draw({ ...known, ...given });
      announce("requests");
      onDecided();
    });
  async function refresh() {
    if (!known?.decided_by) draw(await get(path`api/requests/${id}`));
    return known;
  }
  return { node, refresh };
}
