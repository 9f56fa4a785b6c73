// A flow as SVG, on which a run's path is marked.
import { fill, h, svg } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { own, same } from "../lib/json.js";
import { layOut } from "../lib/layout.js";
import { nodeKind } from "../lib/words.js";
import { iconButton } from "./widgets.js";

const MOST_TEXT_WIDTH = 170;
const LEAST_FITTED_SCALE = 0.7;
const STATES = { done: t("Done"), active: t("Here now"), failed: t("Failed") };
const ruler = document.createElement("canvas").getContext("2d");

/** Text cut to fit. The whole of it goes in a tooltip. */
function fitted(whole, font) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  const letters = [...(whole ?? "")];
  let text = letters.join("");
  for (let kept = 40; ruler.measureText(text).width > MOST_TEXT_WIDTH; kept--) {
    text = `${letters.slice(0, kept).join("")}…`;
  }
  return { text, width: ruler.measureText(text).width };
}

function sized(node) {
  const kind = nodeKind(node.kind).text;
  if (["start", "end", "join"].includes(node.kind)) {
    return { ...node, title: kind, tip: kind, width: 76, height: 28 };
  }
  const about = [kind, node.for_each && t("for each {list}", { list: node.for_each }), node.detail];
  const caption = about.filter(Boolean).join(" · ");
  const [title, note] = [fitted(node.name, "600 13px"), fitted(caption, "11px")];
  const width = Math.max(title.width, note.width, 70) + 28;
  return { ...node, title: title.text, note: note.text, tip: `${node.name}\n${caption}`, width, height: 48 };
}

function labelled(edge) {
  const { text, width } = fitted(edge.label, "11px");
  return { ...edge, shortLabel: text, labelWidth: text ? width + 8 : 0 };
}

function nodeShape({ x, y, width, height, kind, state, title, note, tip }) {
  return svg(
    "g.node",
    { transform: `translate(${x} ${y})`, "data-kind": kind, "data-state": state },
    svg("title", {}, tip),
    svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: note ? 9 : height / 2 }),
    svg("text.name", { y: note ? -4 : 4.5 }, title),
    note && svg("text", { y: 13 }, note),
  );
}

/** Curves through the boxes of an edge. */
function course({ boxes, isBack, from, shortLabel }) {
  if (!boxes) return `M${from.x + from.width / 2} ${from.y - 10}c24 -10 24 30 2 20`;
  // An edge meets a node on the side that it comes from, so that edges do not all meet in one point.
  const port = (node, { x }) =>
    node.x + Math.max(-node.width / 4, Math.min(node.width / 4, (x - node.x) / 3));
  const stops = boxes.map(({ x, y, height }) => ({ x, y, reach: height / 2 }));
  stops[0].x = port(boxes[0], boxes[1]);
  stops.at(-1).x = port(boxes.at(-1), boxes.at(-2));
  if (isBack) stops.reverse();
  else if (stops.length === 3 && !shortLabel) stops.splice(1, 1);
  const way = isBack ? -1 : 1;
  const curves = stops.slice(1).map((to, index) => {
    const last = stops[index];
    const isEnd = index === stops.length - 2;
    if (!isEnd && Math.abs(to.x - last.x) < 0.5) return "";
    // A wide swing needs more height than the gap between two rows.
    const [top, bottom] = [last.y + way * (index ? 0 : last.reach), to.y - way * (isEnd ? to.reach + 6 : 0)];
    const middle = (top + bottom) / 2;
    return `V${top}C${last.x} ${middle} ${to.x} ${middle} ${to.x} ${bottom}${isEnd ? `v${way * 5}` : ""}`;
  });
  return `M${stops[0].x} ${stops[0].y + way * stops[0].reach}${curves.join("")}`;
}

function edgeShape(edge) {
  const selector = `path.edge${edge.is_fallback ? ".fallback" : ""}${edge.isTaken ? ".taken" : ""}`;
  return svg(selector, { d: course(edge) }, svg("title", {}, edge.label));
}

const labelShape = ({ labelBox: box, shortLabel, label }) =>
  box && shortLabel && svg("text.label", { x: box.x, y: box.y + 4 }, svg("title", {}, label), shortLabel);

function arrowhead(id) {
  const size = { markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse" };
  return svg(
    "marker",
    { id, refX: 7, refY: 4, orient: "auto", ...size },
    svg("path", { d: "M0 0L8 4L0 8z" }),
  );
}

/** The graph, with how far the run got on each node and edge. */
function marked({ graph, path, timeline }) {
  const pairs = (list) => new Set(list.map((pair) => JSON.stringify(pair)));
  const ends = ({ source, target }) => [source, target];
  const taken = pairs(path.edges);
  const routes = pairs(graph.edges.filter((edge) => !edge.is_fallback).map(ends));
  const falls = pairs(
    timeline.filter(({ kind }) => kind === "fallback").map((one) => [one.actor, one.subject]),
  );
  const edges = graph.edges.map((edge) => {
    const pair = JSON.stringify(ends(edge));
    // The path does not tell a route from a fallback between the same nodes. The audit trail does.
    const isTaken = taken.has(pair) && (!edge.is_fallback || !routes.has(pair) || falls.has(pair));
    return { ...edge, isTaken };
  });
  const passed = new Set(path.edges.flat());
  const isPassedEnd = ({ name, kind }) => passed.has(name) && ["start", "end"].includes(kind);
  const stateOf = (node) => own(path.nodes, node.name) ?? (isPassedEnd(node) ? "done" : "");
  return {
    nodes: graph.nodes.map((node) => ({ ...node, state: stateOf(node), isPassed: passed.has(node.name) })),
    edges,
  };
}

/** A fallback for every node would bury the flow itself. */
function withoutIdleFallbacks({ nodes, edges }) {
  const actions = new Set(nodes.filter(({ kind }) => kind === "fallback").map(({ name }) => name));
  return {
    nodes: nodes.filter(({ name, isPassed }) => isPassed || !actions.has(name)),
    edges: edges.filter(({ target, isTaken }) => isTaken || !actions.has(target)),
  };
}

function picture({ nodes, edges, width, height }) {
  const told = nodes.filter(({ state }) => state).map(({ title, state }) => `${title}: ${STATES[state]}`);
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": told.join(", ") },
    svg("defs", {}, arrowhead("arrow"), arrowhead("arrow-taken")),
    edges.toSorted((one, other) => one.isTaken - other.isTaken).map(edgeShape), // edges share lanes
    edges.map((edge) => labelShape(edge) || null),
    nodes.map(nodeShape),
  );
}

/** `show(trace)` draws it, or draws it again where the reader left it. */
export function graphView() {
  const frame = h("div.frame", { tabindex: 0, role: "group", "aria-label": t("Graph") });
  const showsAll = h("input", { type: "checkbox", onchange: () => ((scale = null), draw()) });
  const toggle = h("label.key", {}, showsAll, t("All fallbacks"));
  let graph, layout, scale;

  function zoom(to) {
    const [old, { clientWidth, clientHeight, scrollLeft, scrollTop }] = [scale ?? to, frame];
    scale = Math.min(2, Math.max(0.1, to));
    frame.style.setProperty("--width", `${layout.width * scale}px`);
    const around = (scroll, size) => ((scroll + size / 2) * scale) / old - size / 2;
    frame.scrollTo(around(scrollLeft, clientWidth), around(scrollTop, clientHeight));
  }
  function draw() {
    const plain = withoutIdleFallbacks(graph);
    const { nodes, edges } = showsAll.checked ? graph : plain;
    toggle.hidden = plain.edges.length === graph.edges.length;
    layout = layOut(nodes.map(sized), edges.map(labelled));
    fill(frame, picture(layout));
    if (scale) return zoom(scale);
    // At first it fits the width, as far as the text stays legible, and shows where the run is or failed.
    zoom(Math.max(LEAST_FITTED_SCALE, Math.min(1, frame.clientWidth / layout.width)));
    const { x, y } = layout.nodes.find(({ state }) => state && state !== "done") ?? layout.nodes[0];
    frame.scrollTo(x * scale - frame.clientWidth / 2, y * scale - frame.clientHeight / 2);
  }
  function show(trace) {
    const latest = marked(trace);
    if (same(latest, graph)) return;
    graph = latest;
    draw();
  }

  const keys = Object.entries(STATES).map(([state, text]) => h("span.key", { "data-state": state }, text));
  const zoomOut = iconButton("minus", t("Zoom out"), () => zoom(scale / 1.3));
  const zoomIn = iconButton("plus", t("Zoom in"), () => zoom(scale * 1.3));
  const footer = h("footer", {}, h("div.legend", {}, keys, toggle), zoomOut, zoomIn);
  return { node: h("div.graph", {}, frame, footer), show };
}
