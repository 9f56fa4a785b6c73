// Charts made of plain elements, so that their text stays legible at any width.
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";

/** `series` are {name, tone}, in the order of each row's `values`. The bars of a row overlap. */
function bars(series, values, most, dimension) {
  return values.map((value, index) => {
    if (!value) return null;
    const bar = h(`span.bar.${series[index].tone}`);
    bar.style[dimension] = `${(100 * value) / most}%`;
    return bar;
  });
}

const legend = (series) =>
  series.length > 1 &&
  h(
    "div.legend",
    {},
    series.map(({ name, tone }) => h(`span.key.${tone}`, {}, name)),
  );

const largest = (rows) => Math.max(...rows.flatMap(({ values }) => values));

/** Rows are {label, values, text}. */
export function barChart(series, rows, most = largest(rows)) {
  const row = ({ label, values, text }) =>
    h(
      "li",
      {},
      h("code", {}, label),
      h("span", {}, text),
      h("div.track", {}, bars(series, values, most, "width")),
    );
  return [h("ul.bars", {}, rows.map(row)), legend(series)];
}

/** Columns are {label, values}, oldest first. `end` labels where the last one ends. */
export function columnChart(series, columns, end) {
  const most = Math.max(2, 2 * Math.ceil(largest(columns) / 2));
  function column({ label, values }) {
    const title = [label, ...series.map(({ name }, index) => `${name}: ${count(values[index])}`)].join("\n");
    return h("div", { title, role: "img" }, bars(series, values, most, "height"));
  }
  const axis = (kind, labels) =>
    h(
      `div.${kind}`,
      {},
      labels.map((label) => h("span", {}, label)),
    );
  const dates = [columns[0].label, columns[columns.length >> 1].label, end];
  const plot = h("div.plot", {}, columns.map(column));
  return [
    h("div.columns", {}, axis("y", [most, most / 2, 0].map(count)), plot, axis("x", dates)),
    legend(series),
  ];
}
