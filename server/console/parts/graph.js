// A flow as SVG, on which a run's path is marked.
import { h, svg } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { own } from "../lib/json.js";
import { layOut } from "../lib/layout.js";
import { nodeKind } from "../lib/words.js";
import { iconButton } from "./widgets.js";

const MOST_TEXT_WIDTH = 170;
const LEAST_FITTED_SCALE = 0.6;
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

function nodeShape({ x, y, width, height, kind, title, note, tip }) {
  return svg(
    "g.node",
    { transform: `translate(${x} ${y})`, "data-kind": kind },
    svg("title", {}, tip),
    svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: note ? 9 : height / 2 }),
    svg("text.name", { y: note ? -4 : 4.5 }, title),
    note && svg("text", { y: 13 }, note),
  );
}

/** Straight through each box, and curved between them. */
function course({ boxes, isBack, from }) {
  if (!boxes) return `M${from.x + from.width / 2} ${from.y - 10}c24 -10 24 30 2 20`;
  // An edge meets a node on the side that it comes from, so that edges do not all meet in one point.
  const port = (node, { x }) =>
    node.x + Math.max(-node.width / 4, Math.min(node.width / 4, (x - node.x) / 3));
  const stops = boxes.map(({ x, y, height }) => ({ x, y, reach: height / 2 }));
  stops[0].x = port(boxes[0], boxes[1]);
  stops.at(-1).x = port(boxes.at(-1), boxes.at(-2));
  if (isBack) stops.reverse();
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

const edgeShape = (edge) =>
  svg("path.edge", { d: course(edge), class: edge.is_fallback && "fallback" }, svg("title", {}, edge.label));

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

export function graphView(graph) {
  const { nodes, edges, width, height } = layOut(graph.nodes.map(sized), graph.edges.map(labelled));
  const [nodeShapes, edgeShapes] = [nodes.map(nodeShape), edges.map(edgeShape)];
  const lines = svg("g", {}, edgeShapes);
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img" },
    svg("defs", {}, arrowhead("arrow"), arrowhead("arrow-taken")),
    lines,
    edges.map((edge) => labelShape(edge) || null),
    nodeShapes,
  );
  const frame = h("div.frame", { tabindex: 0, role: "group", "aria-label": t("Graph") }, picture);
  let scale;

  function zoom(to) {
    const [old, { clientWidth, clientHeight, scrollLeft, scrollTop }] = [scale ?? to, frame];
    scale = Math.min(2, Math.max(0.1, to));
    picture.setAttribute("width", width * scale);
    picture.setAttribute("height", height * scale);
    const around = (scroll, size) => ((scroll + size / 2) * scale) / old - size / 2;
    frame.scrollTo(around(scrollLeft, clientWidth), around(scrollTop, clientHeight));
  }
  /** Fits the width, as far as the text stays legible, and brings into view where the run is or failed. */
  function openAt(states) {
    zoom(Math.max(LEAST_FITTED_SCALE, Math.min(1, frame.clientWidth / width)));
    const { x, y } = nodes.find(({ name }) => ["active", "failed"].includes(own(states, name))) ?? nodes[0];
    frame.scrollTo(x * scale - frame.clientWidth / 2, y * scale - frame.clientHeight / 2);
  }
  function mark(path) {
    const taken = new Set(path.edges.map((pair) => JSON.stringify(pair)));
    nodes.forEach(({ name }, index) => (nodeShapes[index].dataset.state = own(path.nodes, name) ?? ""));
    edges.forEach(({ source, target }, index) => {
      // Edges share lanes, so those taken are drawn last.
      const isTaken = edgeShapes[index].classList.toggle(
        "taken",
        taken.has(JSON.stringify([source, target])),
      );
      if (isTaken) lines.append(edgeShapes[index]);
    });
    const reached = nodes.filter(({ name }) => own(path.nodes, name));
    picture.ariaLabel = reached.map(({ name, title }) => `${title}: ${STATES[path.nodes[name]]}`).join(", ");
    if (!scale) openAt(path.nodes);
  }

  const keys = Object.entries(STATES).map(([state, text]) => h("span.key", { "data-state": state }, text));
  const zoomOut = iconButton("minus", t("Zoom out"), () => zoom(scale / 1.3));
  const zoomIn = iconButton("plus", t("Zoom in"), () => zoom(scale * 1.3));
  return {
    node: h("div.graph", {}, frame, h("footer", {}, h("div.legend", {}, keys), zoomOut, zoomIn)),
    mark,
  };
}
