// The shell: signing in, the navigation bar and the routes.
import { get, news, send } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { language, switchLanguage, t } from "./lib/i18n.js";
import { own } from "./lib/json.js";
import { poll } from "./lib/poll.js";
import { chatPage } from "./pages/chat.js";
import { inboxPage } from "./pages/inbox.js";
import { referencePage } from "./pages/reference.js";
import { runsPage } from "./pages/runs.js";
import { hostNotice, signInForm } from "./pages/signin.js";
import { toolsPage } from "./pages/tools.js";
import { icon } from "./parts/icons.js";
import { button, loading, problemBox } from "./parts/widgets.js";

// A page fills the element that it is given. It may return a function, which is called with each id that the
// route then has. Pages and ids each get a signal, which aborts when they are left.
const PAGES = {
  chat: { title: t("Chat"), build: chatPage },
  inbox: { title: t("Inbox"), build: inboxPage },
  runs: { title: t("Runs"), build: runsPage },
  tools: { title: t("Tools"), build: toolsPage },
  api: { title: t("API"), build: referencePage },
};
const MOST_COUNTED = 50;

const session = new AbortController();
const [nav, account] = [h("nav", { "aria-label": t("Pages") }), h("div.account")];
const [banner, waiting] = [h("div.banner", { role: "status" }), h("span.count")];
const main = h("main", { tabindex: -1 });
let page, view;

function currentRoute() {
  const [, name, id] = location.hash.match(/^#\/([^/]*)\/?(.*)/) ?? [];
  try {
    return own(PAGES, name) ? [name, decodeURIComponent(id) || null] : ["chat", null];
  } catch {
    return [name, id]; // a stray % sign
  }
}

function setTitle() {
  const count = waiting.textContent && `(${waiting.textContent}) `;
  document.title = `${count}${PAGES[page.name].title} · Handrail`;
}

function route(context) {
  const [name, id] = currentRoute();
  const until = (controller) => AbortSignal.any([session.signal, controller.signal]);
  view?.abort();
  if (page?.name !== name) {
    page?.controller.abort();
    const controller = new AbortController();
    const open = PAGES[name].build(main, {
      ...context,
      signal: until(controller),
      reopen: () => route(context),
    });
    page = { name, controller, open };
    for (const link of nav.children) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
    setTitle();
  }
  view = new AbortController();
  page.open?.(id, until(view));
  if (document.activeElement === document.body) main.focus({ preventScroll: true });
}

async function countWaiting() {
  const { requests, next } = await get("api/requests", { limit: MOST_COUNTED });
  const mine = requests.filter(({ allowed }) => allowed.length).length;
  waiting.textContent = mine ? `${mine}${next ? "+" : ""}` : "";
  setTitle();
}

async function start() {
  const me = await get("api/me");
  const { flows } = await get("api/flows");
  const link = ([name, { title }]) =>
    h("a", { href: `#/${name}` }, icon(name), title, name === "inbox" && waiting);
  const signOut = () =>
    send("DELETE", "api/session").then(
      () => location.reload(),
      () => {},
    );
  fill(nav, Object.entries(PAGES).map(link));
  fill(
    account,
    h("span.line", { title: me.tenant }, me.user),
    me.can_sign_out && button(t("Sign out"), signOut, "quiet"),
  );
  window.addEventListener("hashchange", () => route({ me, flows }), { signal: session.signal });
  route({ me, flows });
  news.addEventListener("requests", poll(session.signal, 5, countWaiting));
  return false;
}

function askToSignIn({ type }) {
  session.abort();
  [nav, account, banner].forEach((part) => fill(part));
  fill(main, type === "stranger" ? hostNotice() : signInForm());
  main.querySelector("input")?.focus();
}

for (const type of ["unauthorized", "stranger"]) news.addEventListener(type, askToSignIn, { once: true });
news.addEventListener("online", () => fill(banner));
news.addEventListener("offline", () => {
  if (!banner.hasChildNodes()) fill(banner, t("The server cannot be reached. Trying again…"));
});

const otherLanguage = button(language === "zh" ? "English" : "中文", switchLanguage, "quiet");
const brand = h("span.brand", {}, h("img", { src: "static/icon.svg", alt: "" }), "Handrail");
const skip = button(t("Skip to the content"), () => main.focus(), "skip");
const problem = problemBox();
document.documentElement.lang = language === "zh" ? "zh-Hans" : "en";
fill(main, h("div.page", {}, problem.node, loading()));
fill(document.body, skip, h("header.top", {}, brand, nav, account, otherLanguage), banner, main);
poll(session.signal, 3, start, problem.report);
