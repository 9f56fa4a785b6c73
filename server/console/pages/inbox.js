// A list beside one request. The request on show never changes by itself, so no click lands on another.
import { path } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { preview, when } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { poll } from "../lib/poll.js";
import { requestKind } from "../lib/words.js";
import { requestCard } from "../parts/request.js";
import { backLink, badge, empty, listLink, liveList, meta, problemBox } from "../parts/widgets.js";

const linkTo = (request) => path`#/inbox/${request.id}`;

const row = (request, isCurrent) =>
  listLink(
    linkTo(request),
    isCurrent,
    h("header", {}, h("strong.line", {}, request.tool ?? request.node), badge(requestKind(request.kind))),
    h("span.line", {}, preview(request.preview)),
    meta(request.user, when(request.created_at)),
  );

const context = (request) => [
  h("h2.text", {}, preview(request.preview)),
  meta(
    request.flow,
    request.user,
    when(request.created_at),
    h("a", { href: path`#/runs/${request.run_id}` }, t("See the run")),
  ),
];

export function inboxPage(root, { signal: pageSignal }) {
  const [detail, next] = [h("div.column.stack"), h("div")];
  let shownId, viewSignal;

  function show(id) {
    shownId = id;
    const [about, problem] = [h("div.stack"), problemBox()];
    const card = requestCard(id, () => (refresh(), list.refresh()));
    async function load() {
      const request = await card.refresh();
      redraw(about, id, () => context(request));
      return !request.decision;
    }
    const refresh = poll(viewSignal, 3, load, problem.report);
    fill(detail, backLink("#/inbox", t("Inbox")), problem.node, about, card.node, next);
    return card.node;
  }
  function draw(body, requests) {
    if (!shownId && requests.length) show(requests[0].id);
    const isDone = !requests.some(({ id }) => id === shownId);
    const following = isDone && requests.length > 0 && linkTo(requests[0]);
    layout.classList.toggle("vacant", !shownId);
    redraw(next, following, () => following && h("a.button", { href: following }, t("Next request")));
    redraw(body, [requests, shownId], () =>
      requests.length
        ? requests.map((request) => row(request, request.id === shownId))
        : empty("check", t("Nothing is waiting"), t("Approvals, reviews and questions will appear here.")),
    );
  }
  const list = liveList({ url: "api/requests", field: "requests", seconds: 3, signal: pageSignal, draw });
  const side = h("nav", { "aria-label": t("Open requests") }, h("h1", {}, t("Inbox")), list.node);
  const layout = h("div.inbox", {}, side, h("div.detail", {}, detail));
  fill(root, layout);

  return (id, signal) => {
    [shownId, viewSignal] = [null, signal];
    layout.classList.toggle("chosen", Boolean(id));
    fill(detail);
    if (id) show(id).focus();
    list.refresh();
  };
}
