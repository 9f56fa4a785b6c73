import { ApiError, get, path } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { preview, when } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { poll } from "../lib/poll.js";
import { preferences } from "../lib/storage.js";
import { status } from "../lib/words.js";
import { abilities } from "../parts/abilities.js";
import { conversation } from "../parts/conversation.js";
import { icon } from "../parts/icons.js";
import * as ui from "../parts/widgets.js";

function threadLinks(threads, current) {
  if (!threads.length) return h("p.muted.inset", {}, t("No conversations yet."));
  return threads.map((run) =>
    ui.listLink(
      path`#/chat/${run.thread}`,
      run.thread === current,
      h("span.line", {}, preview(run.preview)),
      ui.meta(when(run.created_at), run.status !== "completed" && ui.badge(status(run.status))),
    ),
  );
}

export function chatPage(root, { me, flows, signal: pageSignal, reopen }) {
  const named = (name) => flows.find((candidate) => candidate.name === name);
  const [title, middle, tools] = [h("h1.line"), h("div.conversation"), h("div")];
  let flow = named(preferences.get("flow")) ?? flows[0];
  let current, toolsShown;

  const threads = ui.liveList({
    url: "api/threads",
    field: "threads",
    query: () => ({ flow: flow.name }),
    seconds: 8,
    signal: pageSignal,
    draw: (body, items) => redraw(body, [items, current], () => threadLinks(items, current)),
  });
  function startNew() {
    if (current) location.hash = "#/chat";
    else reopen();
  }
  function pick() {
    flow = named(picker.value);
    preferences.set("flow", flow.name);
    startNew();
  }
  const picker = ui.select(t("Flow"), ui.flowOptions(flows), pick, flow.name);

  // On a narrow screen, a side takes the place of the conversation.
  const [listLabel, toolsLabel] = [t("Conversations"), t("What this assistant can do")];
  const toggles = {
    threads: ui.iconButton("list", listLabel, () => showSide("threads")),
    tools: ui.iconButton("info", toolsLabel, () => showSide("tools")),
  };
  function showSide(side) {
    layout.dataset.side = layout.dataset.side === side ? "" : side;
    for (const [name, toggle] of Object.entries(toggles)) toggle.ariaExpanded = name === layout.dataset.side;
  }
  const start = h(
    "div.stack",
    {},
    flows.length > 1 && picker,
    ui.button([icon("plus"), t("New chat")], startNew),
  );
  const layout = h(
    "div.chat",
    {},
    h("nav.threads", { "aria-label": listLabel }, start, threads.node),
    h("header", {}, toggles.threads, title, toggles.tools),
    middle,
    h("aside", { "aria-label": toolsLabel }, h("h2", {}, toolsLabel), tools),
  );
  fill(root, layout);

  async function flowOf(thread) {
    const [latest] = (await get("api/runs", { thread, limit: 1 })).runs;
    if (!latest) throw new ApiError(404, t("There is no such conversation."));
    if (!named(latest.flow)) throw new ApiError(404, t("This conversation's flow is not served here."));
    return named(latest.flow);
  }
  function showFlow() {
    title.textContent = picker.value = flow.name;
    threads.refresh();
    if (toolsShown?.flow === flow) return;
    toolsShown?.controller.abort();
    toolsShown = { flow, controller: new AbortController() };
    fill(tools, abilities(flow, AbortSignal.any([pageSignal, toolsShown.controller.signal])));
  }

  return (thread, signal) => {
    const problem = ui.problemBox();
    async function open() {
      const found = thread ? await flowOf(thread) : flow;
      const view = await conversation({ me, flow: found, thread, signal, onChange: threads.refresh });
      if (signal.aborted) return false;
      flow = found;
      showFlow();
      fill(middle, view.nodes);
      // A touch screen's keyboard would cover the conversation.
      if (matchMedia("(hover: hover)").matches && document.activeElement !== picker) view.focus();
      return false;
    }
    current = thread;
    showSide("");
    showFlow();
    fill(middle, h("div.column", {}, problem.node));
    poll(signal, 5, open, problem.report);
  };
}
