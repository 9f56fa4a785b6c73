// A run's events as they read in the chat: text, tool calls and requests, in the order that they came.
import { fill, h } from "../lib/dom.js";
import { glance } from "../lib/format.js";
import { language, t } from "../lib/i18n.js";
import { own, same } from "../lib/json.js";
import * as words from "../lib/words.js";
import { requestCard } from "./request.js";
import { exactView, valueView } from "./values.js";
import { badge, prose } from "./widgets.js";

function resultView(renderers, { tool, data, args }) {
  try {
    const custom = own(renderers, tool)?.(data, { args, h, language });
    if (custom instanceof Node || typeof custom === "string") return custom;
  } catch (error) {
    console.warn(`The renderer for ${tool} failed.`, error);
  }
  return valueView(data);
}

function toolRow(renderers) {
  const [summary, args, result] = [h("summary"), h("div.arguments"), h("div.result")];
  const node = h("div.tool", {}, h("details", {}, summary, args), result);
  let call;
  function show(state, latest = call) {
    call = latest;
    node.dataset.state = state;
    fill(
      summary,
      h("code", {}, call.tool),
      h("span.glance", {}, glance(call.args)),
      badge(words.outcome(state)),
    );
    fill(args, exactView(call.args));
    fill(
      result,
      state === "ok" && call.data != null && resultView(renderers, call),
      call.error && h("p.failure", {}, prose(words.explain(call, call.error))),
      call.note && h("p.muted", {}, words.explain({ code: call.note_code }, call.note)),
    );
  }
  return { node, show };
}

/** The Markdown that models use most, bold and code, as elements. All else stays as it was written. */
const emphasised = (text) =>
  text
    .split(/(\*\*[^*\n]+\*\*|`[^`\n]+`)/)
    .map((part, index) =>
      index % 2 ? (part[0] === "`" ? h("code", {}, part.slice(1, -1)) : h("b", {}, part.slice(2, -2))) : part,
    );

const speech = (speaker, content) => h("div.speech", {}, speaker && h("span.speaker", {}, speaker), content);
const resultOf = (speaker, value) =>
  speech(speaker, typeof value === "string" ? h("p.text", {}, emphasised(value)) : h("div.card", {}, valueView(value)));

export function transcript({ graph, renderers }, onDecided) {
  const node = h("div.transcript");
  const agents = new Set(graph?.nodes.filter(({ kind }) => kind === "agent").map(({ name }) => name));
  const [calls, cards] = [new Map(), new Map()];
  const speaking = new Map(); // the text that each visit has under way
  let streamed = []; // the pieces of text since the last other event
  let lastShown;

  function addToken(speaker, { visit, text }) {
    if (!speaking.has(visit)) {
      const paragraph = h("p.text");
      speaking.set(visit, { speaker, paragraph, block: node.appendChild(speech(speaker, paragraph)) });
    }
    streamed.push(speaking.get(visit).paragraph.appendChild(new Text(text)));
  }
  /** Ends the text of a visit, or of the whole node if the event names none. Returns what was ended. */
  function endText(speaker, { visit }) {
    const ended = [...speaking].filter(([key, text]) =>
      visit == null ? text.speaker === speaker : key === visit,
    );
    for (const [key] of ended) speaking.delete(key);
    return ended.map(([, { block }]) => block);
  }
  function showCall(speaker, data, state) {
    endText(speaker, data);
    if (!calls.has(data.call)) {
      calls.set(data.call, toolRow(renderers));
      node.append(calls.get(data.call).node);
    }
    calls.get(data.call).show(state, data);
    lastShown = data.data;
  }
  function showResult(speaker, data) {
    const blocks = endText(speaker, data);
    if (!agents.has(speaker)) return;
    // The result replaces its own stream, which may have been JSON, or held the model's thinking.
    node.insertBefore(resultOf(speaker, (lastShown = data.result)), blocks[0] ?? null);
    blocks.forEach((block) => block.remove());
  }
  function addRequest({ id }) {
    if (cards.has(id)) return;
    cards.set(id, requestCard(id, onDecided));
    node.append(cards.get(id).node);
    cards
      .get(id)
      .refresh()
      .catch(() => {}); // `settle` tries again, and reports
  }

  const handlers = {
    token: addToken,
    run_started: () => streamed.forEach((piece) => piece.remove()),
    retry: (speaker, data) => endText(speaker, data).forEach((block) => block.remove()),
    tool_started: (speaker, data) => showCall(speaker, data, "running"),
    tool_finished: (speaker, data) => showCall(speaker, data, data.outcome),
    node_finished: showResult,
    request: (_, data) => addRequest(data),
    fallback(speaker, data) {
      endText(speaker, data);
      node.append(h("p.aside", {}, words.fallback(speaker, data.action)));
    },
  };

  function add(event) {
    own(handlers, event.kind)?.(event.node, event.data);
    if (event.kind !== "token") streamed = [];
  }

  /** Brings everything in line with a run that has stopped. Its events may be missing, wholly or in part. */
  async function settle(run) {
    for (const row of calls.values()) {
      if (["running", "paused"].includes(row.node.dataset.state)) {
        row.show(run.status === "waiting_human" ? "paused" : "started");
      }
    }
    if (run.status === "completed" && run.output != null && !same(run.output, lastShown)) {
      node.append(resultOf(null, (lastShown = run.output)));
    }
    run.pending.forEach(addRequest);
    await Promise.all([...cards.values()].map((card) => card.refresh()));
  }
  return { node, add, settle };
}
