// Numbers, times and previews, in the reader's language.
import { h } from "./dom.js";
import { language, t } from "./i18n.js";
import { isRecord, parse, stringify } from "./json.js";

const locale = navigator.language.startsWith(language) ? navigator.language : language;
const numbers = (options) => new Intl.NumberFormat(locale, options).format;

export const NOTHING = "–";
export const count = numbers({ maximumFractionDigits: 1 });
export const percent = numbers({ style: "percent", maximumFractionDigits: 1 });
const money = numbers({ minimumFractionDigits: 2, maximumFractionDigits: 4 });

/** Prices are in the flow's own currency, and a model without one costs nothing that is known. */
export const cost = (amount) => (amount ? money(amount) : NOTHING);
export const tokens = (usage) => count(usage.input_tokens + usage.output_tokens);

export function duration(ms) {
  if (ms == null) return NOTHING;
  if (ms < 1000) return `${count(ms < 10 ? ms : Math.round(ms))} ms`;
  if (ms < 120_000) return `${count(ms / 1000)} s`;
  return ms < 7_200_000 ? `${count(ms / 60_000)} min` : `${count(ms / 3_600_000)} h`;
}

export const date = (at, options = { dateStyle: "medium", timeStyle: "medium" }) =>
  new Date(at * 1000).toLocaleString(locale, options);

/** A form's input is previewed as JSON, which is cut short if it is long. */
export function preview(text) {
  try {
    const input = parse(text);
    return isRecord(input) ? glance(input) : text;
  } catch {
    return text;
  }
}

/** An object's values, on one line. */
export const glance = (record) =>
  Object.values(isRecord(record) ? record : {})
    .map((value) => (typeof value === "string" ? value : stringify(value)))
    .join(" · ");

const relative = new Intl.RelativeTimeFormat(locale);
const UNITS = Object.entries({ day: 86_400, hour: 3600, minute: 60 });

function fromNow(at) {
  const seconds = at - Date.now() / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (unit) return relative.format(Math.round(seconds / size), unit);
  return seconds > 5 ? t("within a minute") : t("just now");
}

/** "5 minutes ago", kept current. */
export const when = (at) => h("time", { title: date(at), "data-at": at }, fromNow(at));

setInterval(() => {
  for (const time of document.querySelectorAll("time[data-at]")) time.textContent = fromNow(+time.dataset.at);
}, 20_000);
