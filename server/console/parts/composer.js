// Where a message is written: a text box, or a form if the flow has an input schema.
import { newId, post } from "../lib/api.js";
import { h, submitOnEnter } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { own, same, stringify } from "../lib/json.js";
import { drafts } from "../lib/storage.js";
import { isWorking } from "../lib/words.js";
import { fieldsFor } from "./form.js";
import { icon } from "./icons.js";
import { button, problemBox } from "./widgets.js";

function messageBox() {
  const label = t("Message");
  const node = h("textarea", { rows: 1, "aria-label": label, placeholder: t("Write a message…") });
  node.addEventListener("keydown", submitOnEnter);
  return { node, read: () => node.value.trim() };
}

export function composer({ me, flow, thread, onSent, onStop }) {
  const key = `draft:${stringify([me.tenant, me.user, flow.name, thread])}`;
  const draft = drafts.get(key) ?? {};
  const fields = flow.input_schema ? fieldsFor(t("Input"), flow.input_schema) : messageBox();
  const send = h("button.primary", {}, icon("send"), t("Send"));
  const stop = button([icon("stop"), t("Stop")], onStop);
  const [problem, hint] = [problemBox(), h("p.hint")];
  const form = h("form", { oninput: save, onsubmit }, fields.node, stop, send);
  const controls = [...form.querySelectorAll("input, textarea, select")];
  const typed = () => controls.map((control) => control.value);
  let isBlocked;

  function save() {
    drafts.set(key, Object.assign(draft, { typed: typed() }));
  }
  async function start() {
    const [input, sent] = [fields.read(), typed()];
    if (input === "") return;
    // The first try may have arrived though its answer did not. Under the same ids it is still one run.
    if (draft.input !== stringify(input)) {
      Object.assign(draft, { input: stringify(input), ids: { run_id: newId(), thread: thread ?? newId() } });
    }
    save();
    const run = await post("api/runs", { flow: flow.name, input, ...draft.ids });
    draft.input = null;
    drafts.remove(key);
    if (same(typed(), sent)) form.reset();
    else save();
    onSent(run);
  }
  function onsubmit(event) {
    event.preventDefault();
    if (!isBlocked) problem.attempt(form, start);
  }

  /** A conversation takes no new message while a run is at work or waits for a person. */
  function follow(run) {
    const isWaiting = run?.status === "waiting_human";
    isBlocked = Boolean(run) && (isWaiting || isWorking(run));
    if (!isBlocked && document.activeElement === stop) focus();
    stop.hidden = !isBlocked || !run.can_manage;
    send.hidden = isBlocked;
    hint.textContent = isWaiting
      ? t("This conversation goes on once the request is decided.")
      : t("Enter sends. Shift+Enter starts a new line.");
  }
  const focus = () => controls[0]?.focus({ preventScroll: true });

  /** An example is a message, or an object with the form's fields. */
  function suggest(example) {
    for (const control of controls) {
      const value = typeof example === "string" ? example : (own(example, control.dataset.name) ?? "");
      control.value = typeof value === "string" && control.tagName !== "SELECT" ? value : stringify(value);
    }
    save();
    focus();
  }

  draft.typed?.forEach((text, index) => controls[index] && (controls[index].value = text));
  follow(null);
  return { node: h("div.composer", {}, problem.node, form, hint), follow, focus, suggest };
}
