// A run's audit trail, as sentences.
import { h } from "../lib/dom.js";
import { date, duration } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { own } from "../lib/json.js";
import * as words from "../lib/words.js";
import { valueView } from "./values.js";
import { badge } from "./widgets.js";

const result = (event) => event.outcome && words.outcome(event.outcome);

// Each gives a sentence and, for its badge, a word.
const SENTENCES = {
  status: (event) => [
    event.subject === "cancelled" ? t("by {name}", { name: event.actor }) : result(event)?.text,
    words.status(event.subject),
  ],
  model: (event) => [t("{actor} asks {subject}", event), result(event)],
  tool: (event) => [t("{actor} calls {subject}", event), result(event)],
  refusal: (event) => [t("{actor} may not call {subject}", event), result(event)],
  route: (event) => [t("{actor} hands over to {subject}", event)],
  fallback: (event) => [t("{actor} fails with {outcome}, then: {subject}", event)],
  request: (event) => [t("{actor} needs a person", event), words.requestKind(event.outcome)],
  decision: (event) => [t("{actor} decides", event), words.decision(event.outcome)],
};

const isRoutine = ({ kind, subject, outcome }) =>
  kind === "status" && !outcome && words.isWorking({ status: subject });

export function timeline(events) {
  function entry(event) {
    const [text, word] = own(SENTENCES, event.kind)?.(event) ?? [event.kind];
    const isNews = word && event.outcome !== "ok";
    return h(
      `li.${word?.tone ?? "plain"}`,
      {},
      h("span.offset", { title: date(event.at) }, `+${duration((event.at - events[0].at) * 1000)}`),
      h("div", {}, text, " ", isNews && badge(word), event.kept && valueView(event.kept)),
      event.seconds != null && h("span.took", {}, duration(event.seconds * 1000)),
    );
  }
  const told = events.filter((event) => !isRoutine(event));
  return told.length
    ? h("ol.timeline", {}, told.map(entry))
    : h("p.muted", {}, t("Nothing has happened yet."));
}
