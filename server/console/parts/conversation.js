// The middle of the chat page: a thread's runs, oldest first, above the composer.
import { getPages, path } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { glance } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { poll } from "../lib/poll.js";
import { isWorking } from "../lib/words.js";
import { composer } from "./composer.js";
import { turn } from "./turn.js";
import { button, empty, problemBox } from "./widgets.js";

const RUNS_PER_PAGE = 10;
const NEAR_THE_END = 60;

/** The flow's own console.js. The chat works without one that fails to load. */
async function moduleOf(flow) {
  if (!flow.has_module) return {};
  try {
    return await import(new URL(path`api/flows/${flow.name}/console.js`, document.baseURI));
  } catch (error) {
    console.warn(`The console.js of ${flow.name} did not load.`, error);
    return {};
  }
}

/** Follows the end as content grows, unless the reader has scrolled up. Returns a way back to the end. */
function stickToEnd(scroller, content, signal) {
  let isAtEnd = true;
  let lastTop = 0;
  const toEnd = () => ((isAtEnd = true), (scroller.scrollTop = scroller.scrollHeight));
  scroller.addEventListener("scroll", () => {
    const { scrollHeight, scrollTop, clientHeight } = scroller;
    isAtEnd = scrollHeight - scrollTop - clientHeight < NEAR_THE_END || (isAtEnd && scrollTop >= lastTop);
    lastTop = scrollTop;
  });
  const observer = new ResizeObserver(() => isAtEnd && toEnd());
  observer.observe(content);
  observer.observe(scroller);
  signal.addEventListener("abort", () => observer.disconnect());
  return toEnd;
}

function welcome(flow, examples, suggest) {
  const text = (example) => (typeof example === "string" ? example : glance(example));
  const offers = examples.map((example) => button(text(example), () => suggest(example)));
  return [empty("chat", t("How can I help?"), flow.description), h("div.examples", {}, offers)];
}

/** `thread` is null in a new conversation. `onChange` is called when its latest run changes status. */
export async function conversation({ me, flow, thread, signal, onChange }) {
  const { renderers, examples } = await moduleOf(flow);
  const [earlier, problem] = [h("div.more"), problemBox()];
  const log = h("div.turns", { role: "log", "aria-label": t("Conversation") });
  const content = h("div.column", {}, problem.node, earlier, log);
  const scroller = h("div.history", {}, content);
  const turns = new Map();
  let latest, latestStatus, refresh;
  let pages = 1;

  function onSent(run) {
    if (signal.aborted) return;
    if (thread) refresh();
    else location.hash = path`#/chat/${run.thread}`;
  }
  const writer = composer({ me, flow, thread, onSent, onStop: () => latest.cancel() });

  function followLatest() {
    const run = latest?.run();
    if (run) writer.follow(run);
    if (run && run.status !== latestStatus && !isWorking(run)) onChange();
    latestStatus = run?.status;
  }
  async function load(toEnd) {
    const { items, hasMore } = await getPages("api/runs", "runs", { thread, limit: RUNS_PER_PAGE }, pages);
    let newer = null;
    for (const { run_id: id } of items) {
      if (!turns.has(id)) {
        turns.set(id, turn(id, { graph: flow.graph, renderers }, signal, followLatest));
        log.insertBefore(turns.get(id).node, newer);
        if (!newer) toEnd();
      }
      newer = turns.get(id).node;
    }
    latest = turns.get(items[0]?.run_id);
    redraw(earlier, hasMore, () => hasMore && button(t("Show earlier"), () => (pages++, refresh())));
  }

  if (thread) {
    const toEnd = stickToEnd(scroller, content, signal);
    refresh = poll(signal, 5, () => load(toEnd), problem.report);
  } else
    fill(
      content,
      h("div.welcome", {}, welcome(flow, Array.isArray(examples) ? examples : [], writer.suggest)),
    );
  return { nodes: [scroller, writer.node], focus: writer.focus };
}
