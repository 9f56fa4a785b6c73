import { get } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { cost, count, date, duration, NOTHING, percent } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { poll } from "../lib/poll.js";
import { barChart, columnChart } from "../parts/charts.js";
import { empty, flowFilter, loading, panel, problemBox, select, table, tiles } from "../parts/widgets.js";

const PERIODS = [
  ["24h", t("Last 24 hours")],
  ["7d", t("Last 7 days")],
  ["30d", t("Last 30 days")],
];
const CALLS = { name: t("Calls"), tone: "strong" };
const FAILURES = { name: t("Failures"), tone: "bad" };
const P95 = { name: t("95th percentile"), tone: "soft" };
const MEDIAN = { name: t("Median"), tone: "strong" };

const sum = (rows, field) => rows.reduce((total, row) => total + row[field], 0);
const rate = (failures, calls) => (calls ? percent(failures / calls) : NOTHING);

function overTime(series) {
  const label = (at) => date(at, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
  const columns = series.map(({ at, calls, failures }) => ({ label: label(at), values: [calls, failures] }));
  return panel(t("Calls over time"), columnChart([CALLS, FAILURES], columns, label(Date.now() / 1000)));
}

function byTool(tools) {
  const rows = (measure) => tools.map((tool) => ({ label: tool.tool, ...measure(tool) }));
  const calls = rows((tool) => ({ values: [tool.calls], text: count(tool.calls) }));
  const failures = rows(({ failures, calls }) => ({
    values: [failures / calls],
    text: rate(failures, calls),
  }));
  const latency = rows(({ p50_ms: p50, p95_ms: p95 }) => ({
    values: [p95, p50],
    text: p50 == null ? NOTHING : `${duration(p50)} / ${duration(p95)}`,
  }));
  return h(
    "div.thirds",
    {},
    panel(t("Calls"), barChart([CALLS], calls)),
    panel(t("Failure rate"), barChart([FAILURES], failures, 1)),
    panel(t("Latency"), barChart([P95, MEDIAN], latency)),
  );
}

function toolTable(tools) {
  const headings = [t("Tool"), t("Calls"), t("Failures"), t("Bad arguments"), t("Refused")];
  const cells = (row) => [row.tool, ...[row.calls, row.failures, row.bad_arguments, row.refusals].map(count)];
  return panel(t("By tool"), table(headings, tools.map(cells), "figures"));
}

function flowTable(flows) {
  const columns = {
    runs: t("Runs"),
    completed: t("Completed"),
    failed: t("Failed"),
    needed_person: t("Needed a person"),
    mean_steps: t("Mean steps"),
    tokens: t("Tokens"),
  };
  const cells = (row) => [row.flow, ...Object.keys(columns).map((name) => count(row[name])), cost(row.cost)];
  return panel(
    t("By flow"),
    table([t("Flow"), ...Object.values(columns), t("Cost")], flows.map(cells), "figures"),
  );
}

function report({ flows, tools, series }) {
  const calls = sum(tools, "calls");
  const busiest = tools.toSorted((one, other) => other.calls - one.calls);
  const totals = tiles([
    [t("Runs"), count(sum(flows, "runs"))],
    [t("Tool calls"), count(calls)],
    [t("Failure rate"), rate(sum(tools, "failures"), calls)],
    [t("Refused"), count(sum(tools, "refusals"))],
  ]);
  const none = empty(
    "tools",
    t("No tool calls in this period"),
    t("Charts appear once a tool has been called."),
  );
  return [
    tools.length ? [totals, overTime(series), byTool(busiest), toolTable(busiest)] : h("div.panel", {}, none),
    flows.length > 0 && flowTable(flows),
  ];
}

export function toolsPage(root, { flows, signal }) {
  const [body, problem] = [h("div.stack", {}, loading()), problemBox()];
  async function load() {
    const stats = await get("api/stats", { since: period.value, flow: byFlow.value });
    // The buckets' times move on with every request, which alone is no news.
    const figures = [period.value, stats.flows, stats.tools, stats.series.map(({ calls }) => calls)];
    redraw(body, figures, () => report(stats));
  }
  const refresh = poll(signal, 15, load, problem.report);
  const [byFlow, period] = [flowFilter(flows, refresh), select(t("Period"), PERIODS, refresh)];
  fill(root, h("div.page", {}, h("header", {}, h("h1", {}, t("Tools")), byFlow, period), problem.node, body));
}
