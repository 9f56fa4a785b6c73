// One run: its figures, its path through the flow, and what happened in order.
import { get, path, post } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { cost, count, date, duration } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { poll } from "../lib/poll.js";
import { hasEnded, outcome, status } from "../lib/words.js";
import { graphView } from "../parts/graph.js";
import { requestSummary, verdict } from "../parts/request.js";
import { timeline } from "../parts/timeline.js";
import { canResume } from "../parts/turn.js";
import { exactView, valueView } from "../parts/values.js";
import { alert, backLink, badge, button, meta, panel, problemBox, table, tiles } from "../parts/widgets.js";

const figures = ({ usage }, events) =>
  tiles([
    [t("Duration"), duration(events.length ? (events.at(-1).at - events[0].at) * 1000 : null)],
    [t("Model calls"), count(usage.model_calls)],
    [t("Tool calls"), count(usage.tool_calls)],
    [t("Tokens in"), count(usage.input_tokens)],
    [t("Tokens out"), count(usage.output_tokens)],
    [t("Cost"), cost(usage.cost)],
  ]);

function requestView(request) {
  const open = h("div", {}, h("a.button", { href: path`#/inbox/${request.id}` }, t("Open in the inbox")));
  return h("article.request", {}, requestSummary(request), request.decision ? verdict(request) : open);
}

function writesView(writes) {
  const cells = ({ tool, state, args }) => [h("code", {}, tool), badge(outcome(state)), exactView(args)];
  return table([t("Tool"), t("Status"), t("Arguments")], writes.map(cells));
}

const records = (run, { requests, writes }) => [
  panel(t("Input"), valueView(run.input)),
  run.output != null && panel(t("Output"), valueView(run.output)),
  requests.length > 0 && panel(t("Requests"), requests.map(requestView)),
  writes.length > 0 && panel(t("Writes"), writesView(writes)),
];

export function runView(id, signal) {
  const [head, summary, drawing, events, rest] = Array.from({ length: 5 }, () => h("div.stack"));
  const [problem, refusal] = [problemBox(), problemBox()];
  const graph = graphView();

  const act = (action) => refusal.attempt(head, () => post(path`api/runs/${id}/${action}`).then(refresh));
  const cancel = () => confirm(t("Cancel this run? Calls that were sent are not undone.")) && act("cancel");
  const heading = (run) => [
    h(
      "header",
      {},
      h("h1", {}, run.flow, " ", badge(status(run.status))),
      canResume(run) && button(t("Resume"), () => act("resume"), "primary"),
      run.can_manage && !hasEnded(run) && button(t("Cancel the run"), cancel, "danger"),
    ),
    meta(h("code", {}, run.run_id), run.user, date(run.created_at)),
    run.error && alert(run.error),
  ];

  async function load() {
    // In this order, the trace of a run that has ended is whole.
    const run = await get(path`api/runs/${id}`);
    const trace = await get(path`api/runs/${id}/trace`);
    redraw(head, [run.status, run.error, canResume(run)], () => heading(run));
    redraw(summary, [run.usage, trace.timeline.length], () => figures(run, trace.timeline));
    redraw(drawing, id, () => panel(t("Path"), graph.node));
    graph.show(trace);
    redraw(events, trace.timeline, () => panel(t("Timeline"), timeline(trace.timeline)));
    redraw(rest, [run.output, trace.requests, trace.writes], () => records(run, trace));
    return !hasEnded(run);
  }
  const refresh = poll(signal, 2, load, problem.report);
  const columns = h("div.halves", {}, h("div.stack", {}, drawing, events), rest);
  return h("div.page", {}, backLink("#/runs", t("Runs")), problem.node, head, refusal.node, summary, columns);
}
