// Small pieces that several pages share.
import { getPages } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { poll } from "../lib/poll.js";
import { icon } from "./icons.js";

export const badge = ({ text, tone }) => h(`span.badge.${tone}`, {}, text);
export const button = (label, onclick, kind = "plain") =>
  h(`button.${kind}`, { type: "button", onclick }, label);
export const backLink = (href, label) => h("a.back", { href }, icon("back"), label);
export const meta = (...items) =>
  h(
    "div.meta",
    {},
    items.map((item) => item && h("span", {}, item)),
  );
export const panel = (title, ...content) => h("section.panel", {}, h("h2", {}, title), content);
export const alert = (...content) => h("div.alert", {}, icon("alert"), h("div", {}, content));
export const loading = () => h("p.loading", {}, t("Loading…"));

export const iconButton = (name, label, onclick) =>
  h("button.square", { type: "button", onclick, title: label, "aria-label": label }, icon(name));

export const empty = (iconName, title, text) =>
  h("div.empty", {}, icon(iconName), h("h2", {}, title), text && h("p", {}, text));

export function tiles(pairs) {
  const tile = ([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value));
  return h("dl.tiles", {}, pairs.map(tile));
}

/** Wide tables scroll by themselves, so that the page does not. */
export function table(headings, rows, kind = "data") {
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      headings.map((heading) => h("th", { scope: "col" }, heading)),
    ),
  );
  const body = h(
    "tbody",
    {},
    rows.map((cells) =>
      h(
        "tr",
        {},
        cells.map((cell) => h("td", {}, cell)),
      ),
    ),
  );
  return h("div.scroller", {}, h(`table.${kind}`, {}, head, body));
}

/** `options` are [value, text] pairs. */
export function select(label, options, onchange, value = options[0][0]) {
  const choices = options.map(([key, text]) => h("option", { value: key, selected: key === value }, text));
  return h("select", { "aria-label": label, onchange }, choices);
}

export const flowOptions = (flows) => flows.map(({ name }) => [name, name]);

export function flowFilter(flows, onchange) {
  const filter = select(t("Flow"), [["", t("All flows")], ...flowOptions(flows)], onchange);
  filter.hidden = flows.length < 2;
  return filter;
}

const LEADS = new Map([
  [403, t("You may not do this.")],
  [404, t("Not found.")],
  [409, t("This cannot be done now.")],
  [413, t("This is too large.")],
  [422, t("This does not fit.")],
  [429, t("Too many requests. Wait a moment and try again.")],
  [503, t("The service is unavailable.")],
]);

/** A place for an error. `show(null)` clears it. */
export function problemBox() {
  const node = h("div.problem", { role: "alert" });
  const show = (error) =>
    redraw(node, error?.message, () => {
      const lead = LEADS.get(error?.status);
      return error && alert(lead && h("strong", {}, lead, " "), error.message);
    });
  // The shell's banner speaks for polls that get no answer.
  const report = (error) => show(error?.status === 0 ? null : error);

  /** Runs one task at a time. Controls are not disabled meanwhile, as that would drop the focus. */
  async function attempt(holder, task) {
    if (holder.ariaBusy) return;
    holder.ariaBusy = "true";
    show(null);
    try {
      await task();
    } catch (error) {
      show(error);
    }
    holder.ariaBusy = null;
  }
  return { node, show, report, attempt };
}

/** A list that is kept current, with a button for more. `draw` gets the items, and `query()` the filters. */
export function liveList({ url, field, query = () => ({}), seconds, signal, draw }) {
  const problem = problemBox();
  const [body, footer] = [h("div", {}, loading()), h("div.more")];
  let pages = 1;
  async function load() {
    const { items, hasMore } = await getPages(url, field, { limit: 30, ...query() }, pages);
    draw(body, items);
    redraw(footer, hasMore, () => hasMore && button(t("Show more"), () => (pages++, refresh())));
  }
  const refresh = poll(signal, seconds, load, (error) => {
    problem.report(error);
    if (body.querySelector(".loading")) fill(body);
  });
  return { node: h("div.live-list", {}, problem.node, body, footer), refresh };
}

export const listLink = (href, isCurrent, ...content) =>
  h("a.list-link", { href, "aria-current": isCurrent && "true" }, content);

/** Text in which `backticks` mark code. */
export const prose = (text, show = (part) => part) =>
  text.split("`").map((part, index) => (index % 2 ? h("code", {}, show(part)) : show(part)));
