// A layered, top-down graph layout. Nodes take the even rows; edges and their labels pass through the odd.

const GAP = 22;
const ROW_GAP = 12;
const LANE_ROW_HEIGHT = 18;
const SWEEPS = 12;
const LANE_WEIGHT = 6; // a lane stays straight, and other boxes make way

/** Gives each box its row, and returns the edges that close a cycle. */
function assignRows(boxes, edges, last) {
  const leaving = Map.groupBy(edges, (edge) => edge.from);
  const [seen, open, backward, finished] = [new Set(), new Set(), new Set(), []];
  function visit(box) {
    if (seen.has(box)) return;
    seen.add(box);
    open.add(box);
    for (const edge of leaving.get(box) ?? []) {
      if (open.has(edge.to)) backward.add(edge);
      else visit(edge.to);
    }
    open.delete(box);
    finished.push(box);
  }
  boxes.forEach(visit);
  for (const box of finished.reverse()) {
    for (const edge of leaving.get(box) ?? []) {
      if (!backward.has(edge)) edge.to.row = Math.max(edge.to.row, box.row + 2);
    }
  }
  if (last) last.row = Math.max(last.row, ...boxes.filter((box) => box !== last).map((box) => box.row + 2));
  return backward;
}

const newBox = (width, height, row) => ({ width, height, row, x: 0, above: [], below: [] });

function link(upper, lower) {
  upper.below.push(lower);
  lower.above.push(upper);
}

/** Gives each edge a box in every row that it crosses. Like edges into one node share theirs, as a lane. */
function route(edges, backward, rows) {
  const lanes = new Map();
  const add = (box) => (rows[box.row].push(box), box);
  for (const edge of edges) {
    const isBack = backward.has(edge);
    const [top, bottom] = isBack ? [edge.to, edge.from] : [edge.from, edge.to];
    const key = `${isBack} ${edge.is_fallback} ${bottom.name}`;
    const lane = lanes.get(key) ?? lanes.set(key, [bottom]).get(key);
    const length = bottom.row - top.row - 1;
    while (lane.length < length) {
      const box = add({ ...newBox(0, 0, lane.at(-1).row - 1), isLane: true });
      link(box, lane.at(-1));
      lane.push(box);
    }
    edge.labelBox = add(newBox(edge.labelWidth, LANE_ROW_HEIGHT, top.row + 1));
    link(top, edge.labelBox);
    link(edge.labelBox, lane[length - 1]);
    edge.isBack = isBack;
    edge.boxes = [top, edge.labelBox, ...lane.slice(0, length).reverse()];
  }
}

const meanX = (boxes, otherwise) =>
  boxes.length ? boxes.reduce((sum, box) => sum + box.x, 0) / boxes.length : otherwise;

/** Puts a row's boxes as near to where they want to be as their order and widths allow. */
function place(row) {
  const blocks = [];
  let edge = 0;
  for (const box of row) {
    box.offset = edge + box.width / 2;
    edge += box.width + GAP;
    const block = { size: 1, weight: box.isLane ? LANE_WEIGHT : 1, shift: box.wanted - box.offset };
    while (blocks.length && blocks.at(-1).shift > block.shift) {
      const left = blocks.pop();
      block.shift = (left.shift * left.weight + block.shift * block.weight) / (left.weight + block.weight);
      block.weight += left.weight;
      block.size += left.size;
    }
    blocks.push(block);
  }
  const shifts = blocks.flatMap(({ size, shift }) => Array(size).fill(shift));
  row.forEach((box, index) => (box.x = box.offset + shifts[index]));
}

/** Moves boxes towards their neighbours, down and up in turn. Only the early sweeps reorder them. */
function arrange(rows) {
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    const isDown = sweep % 2 === 0;
    const isOrdering = sweep <= SWEEPS / 2;
    for (const row of isDown ? rows : rows.toReversed()) {
      for (const box of row) {
        const neighbours = isOrdering ? box[isDown ? "above" : "below"] : [...box.above, ...box.below];
        box.wanted = meanX(neighbours, box.x);
      }
      if (isOrdering) row.sort((one, other) => one.wanted - other.wanted);
      place(row);
    }
  }
}

/**
 * Nodes have `name`, `kind`, `width` and `height`; edges have `source`, `target` and `labelWidth`. Returns
 * them with centres `x` and `y`. Each edge but a loop gets the `boxes` that it passes, from the top.
 */
export function layOut(givenNodes, givenEdges) {
  const nodes = givenNodes.map((node) => ({ ...node, ...newBox(node.width, node.height, 0) }));
  nodes.sort((one, other) => (other.kind === "start") - (one.kind === "start"));
  const named = new Map(nodes.map((node) => [node.name, node]));
  const edges = givenEdges
    .map((edge) => ({ ...edge, from: named.get(edge.source), to: named.get(edge.target) }))
    .filter((edge) => edge.from && edge.to)
    .sort((one, other) => one.is_fallback - other.is_fallback);
  const between = edges.filter((edge) => edge.from !== edge.to);

  const backward = assignRows(nodes, between, named.get("__end__"));
  const rows = Array.from({ length: Math.max(...nodes.map((node) => node.row)) + 1 }, () => []);
  for (const node of nodes) rows[node.row].push(node);
  route(between, backward, rows);
  arrange(rows);

  const boxes = rows.flat();
  const left = boxes.reduce((least, box) => Math.min(least, box.x - box.width / 2), Infinity) - GAP;
  let [width, height] = [0, ROW_GAP];
  for (const row of rows) {
    const rowHeight = row.reduce((most, box) => Math.max(most, box.height), LANE_ROW_HEIGHT);
    for (const box of row) {
      Object.assign(box, { x: box.x - left, y: height + rowHeight / 2, height: box.height || rowHeight });
      width = Math.max(width, box.x + box.width / 2 + GAP);
    }
    height += rowHeight + ROW_GAP;
  }
  return { nodes, edges, width, height };
}
