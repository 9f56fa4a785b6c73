import { path } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { cost, preview, tokens, when } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { status, statusCodes } from "../lib/words.js";
import { badge, empty, flowFilter, liveList, select, table } from "../parts/widgets.js";
import { runView } from "./run.js";

const HEADINGS = [t("Input"), t("Status"), t("Flow"), t("User"), t("Started"), t("Tokens"), t("Cost")];

const cells = (run) => [
  h("a.line", { href: path`#/runs/${run.run_id}` }, preview(run.preview) || run.run_id),
  badge(status(run.status)),
  run.flow,
  run.user,
  when(run.created_at),
  tokens(run.usage),
  cost(run.usage.cost),
];

export function runsPage(root, { flows }) {
  let list;
  const refresh = () => list.refresh();
  const statuses = [["", t("All statuses")], ...statusCodes.map((code) => [code, status(code).text])];
  const [byFlow, byStatus] = [flowFilter(flows, refresh), select(t("Status"), statuses, refresh)];
  const query = () => ({ flow: byFlow.value, status: byStatus.value });

  function nothing() {
    if (byFlow.value || byStatus.value) return empty("runs", t("No runs match these filters"));
    return empty("runs", t("No runs yet"), t("Each message in the chat starts one."));
  }
  const draw = (body, runs) =>
    redraw(body, [runs, query()], () =>
      h("div.panel.flush", {}, runs.length ? table(HEADINGS, runs.map(cells), "runs") : nothing()),
    );

  return (id, signal) => {
    if (id) return fill(root, runView(id, signal));
    list = liveList({ url: "api/runs", field: "runs", query, seconds: 4, signal, draw });
    fill(root, h("div.page", {}, h("header", {}, h("h1", {}, t("Runs")), byFlow, byStatus), list.node));
  };
}
