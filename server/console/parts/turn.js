// One run in the chat: the message, what came of it, and how it stands.
import { announce, get, path, post, readEvents } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { same } from "../lib/json.js";
import { poll } from "../lib/poll.js";
import { hasEnded, isWorking, status } from "../lib/words.js";
import { transcript } from "./transcript.js";
import { valueView } from "./values.js";
import { alert, badge, button, meta, problemBox } from "./widgets.js";

const standing = (run) => [run.status, run.pending.map(({ id }) => id), run.usage];

/** A run that waits with nothing to wait for was closed by a late result. */
export const canResume = (run) =>
  run.can_manage &&
  (run.status === "failed_retryable" || (run.status === "waiting_human" && !run.pending.length));

// Browsers allow six connections to a host, so the streams of stopped runs are read one at a time.
let replays = Promise.resolve();
const inTurn = (read) => (replays = replays.then(read));

/** `view` has the flow's graph and renderers. `onChange` is called whenever `run()` has news. */
export function turn(runId, view, signal, onChange) {
  const [message, footer, problem] = [h("div.message"), h("div.standing"), problemBox()];
  const log = transcript(view, wake);
  const node = h("section.turn", {}, message, log.node, footer, problem.node);
  let run, lastEventId, settledAt;

  function drawFooter(isIdle) {
    const offersResume = isIdle && canResume(run);
    redraw(footer, [run.status, run.error, offersResume], () => [
      run.error && run.status !== "cancelled" && alert(run.error),
      meta(
        badge(status(run.status)),
        when(run.created_at),
        h("a", { href: path`#/runs/${runId}` }, t("Details")),
        offersResume && button(t("Resume"), () => act("resume")),
      ),
    ]);
    onChange();
  }
  function onEvent(event) {
    lastEventId = event.id;
    log.add(event);
    const now = event.kind === "tool_started" ? "tool_running" : "planning";
    if (isWorking(run) && run.status !== now) {
      run.status = now;
      drawFooter(false);
    }
  }
  async function follow() {
    run = await get(path`api/runs/${runId}`);
    if (!message.hasChildNodes()) fill(message, valueView(run.input));
    const isIdle = same(standing(run), settledAt);
    drawFooter(isIdle);
    if (isIdle) return true;
    const read = () => readEvents(runId, lastEventId, signal, onEvent);
    const stopped = await (isWorking(run) ? read() : inTurn(read));
    if (!stopped) return true;
    run = { ...run, ...stopped };
    drawFooter(run.status === "failed_retryable");
    if (run.pending.length) announce("requests");
    await log.settle(run);
    settledAt = standing(run);
    return !hasEnded(run);
  }
  const refresh = poll(signal, 1.5, follow, problem.report);

  function wake() {
    settledAt = null;
    refresh();
  }
  const act = (action) =>
    problem.attempt(footer, async () => {
      await post(path`api/runs/${runId}/${action}`);
      wake();
    });
  return { node, run: () => run, cancel: () => act("cancel") };
}
