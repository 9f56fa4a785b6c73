// Any JSON value as cards, tables and lists.
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { isRecord, own } from "../lib/json.js";
import { button, table } from "./widgets.js";

const MOST_ITEMS = 12;
const MOST_COLUMNS = 8;
// Characters that show nothing, or that reorder their neighbours.
const UNSEEN = /((?!\n)[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u00a0])/u;

const codePoint = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

export const revealed = (text) =>
  text.split(UNSEEN).map((part, index) => (index % 2 ? h("span.unseen", {}, codePoint(part)) : part));

const literal = (text) => h("span.literal", {}, text);

function scalar(value, isExact) {
  if (typeof value === "string")
    return isExact ? h("q.text", {}, revealed(value)) : h("span.text", {}, value);
  if (isExact) return literal(String(value));
  if (typeof value === "boolean") return value ? t("Yes") : t("No");
  return value == null ? h("span.muted", {}, t("None")) : String(value);
}

function items(list, isExact) {
  const columns = list.every(isRecord) ? [...new Set(list.flatMap(Object.keys))] : [];
  if (!columns.length || columns.length > MOST_COLUMNS) {
    return h(
      "ul.items",
      {},
      list.map((item) => h("li", {}, view(item, isExact))),
    );
  }
  const cell = (value) => (value === undefined ? "" : view(value, isExact));
  return table(
    columns.map(revealed),
    list.map((row) => columns.map((name) => cell(own(row, name)))),
  );
}

function firstItems(list) {
  const showAll = () => node.replaceChildren(items(list, false));
  const more = button(t("Show all {count}", { count: list.length }), showAll, "quiet");
  const node = h("div", {}, items(list.slice(0, MOST_ITEMS), false), more);
  return node;
}

function view(value, isExact) {
  const isList = Array.isArray(value);
  if (!isList && !isRecord(value)) return scalar(value, isExact);
  if (!Object.keys(value).length) return isExact ? literal(isList ? "[]" : "{}") : scalar(null, false);
  if (isList) return isExact || value.length <= MOST_ITEMS ? items(value, isExact) : firstItems(value);
  const fact = ([name, item]) => {
    const isWide = Array.isArray(item) ? item.some(isRecord) : isRecord(item);
    return h(
      "div",
      { class: isWide && "wide" },
      h("dt", {}, revealed(name)),
      h("dd", {}, view(item, isExact)),
    );
  };
  return h("dl.facts", {}, Object.entries(value).map(fact));
}

export const valueView = (value) => view(value, false);

/** For what someone approves: nothing is folded away, text is quoted, and unseen characters are named. */
export const exactView = (value) => view(value, true);
