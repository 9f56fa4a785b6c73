// The HTTP API. Every URL is relative, because the app may be mounted under a prefix.
import { t } from "./i18n.js";
import { parse, stringify } from "./json.js";

/** Says `online`, `offline`, `requests` (they have changed), `unauthorized`, and `stranger` (to a host app). */
export const news = new EventTarget();
export const announce = (what) => news.dispatchEvent(new Event(what));

const PATIENCE_MS = 30_000;

export class ApiError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A template tag that encodes its values: path`api/runs/${id}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function withQuery(url, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${url}?${new URLSearchParams(given)}` : url;
}

function complaint(status, text) {
  try {
    return parse(text).error.toString();
  } catch {
    return t("The server answered with status {status}.", { status }); // a proxy's page, say
  }
}

export async function send(method, url, body, headers = {}) {
  let response, text;
  try {
    response = await fetch(url, {
      method,
      headers: body ? { "Content-Type": "application/json", ...headers } : headers,
      body: body && stringify(body),
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    text = await response.text();
  } catch {
    announce("offline");
    throw new ApiError(0, t("The server cannot be reached."));
  }
  const withoutToken = response.headers.has("WWW-Authenticate") ? "unauthorized" : "stranger";
  announce(response.status === 401 ? withoutToken : "online");
  if (!response.ok) throw new ApiError(response.status, complaint(response.status, text));
  return text ? parse(text) : null;
}

export const get = (url, query = {}) => send("GET", withQuery(url, query));
export const post = (url, body = {}) => send("POST", url, body);

/** The first `count` pages of a list, whose items are under `field`. */
export async function getPages(url, field, query, count) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(url, { ...query, cursor });
    items.push(...page[field]);
    cursor = page.next;
  } while (cursor && --count);
  return { items, hasMore: Boolean(cursor) };
}

const EVENT_KINDS = [
  "run_started",
  "node_started",
  "route",
  "node_finished",
  "token",
  "retry",
  "tool_started",
  "tool_finished",
  "fallback",
  "request",
];

/** Passes on a run's events. Resolves to the run once it stops, or to null if the stream broke. */
export function readEvents(runId, after, signal, onEvent) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve(null);
    const source = new EventSource(withQuery(path`api/runs/${runId}/events`, { after }));
    const leave = () => end(null);
    function end(run) {
      source.close();
      signal.removeEventListener("abort", leave);
      resolve(run);
    }
    for (const kind of EVENT_KINDS) source.addEventListener(kind, ({ data }) => onEvent(parse(data)));
    source.addEventListener("run_finished", ({ data }) => end(parse(data).data.run));
    source.addEventListener("error", leave);
    signal.addEventListener("abort", leave);
  });
}

// crypto.randomUUID is missing on plain http.
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(12)), (n) => n.toString(16).padStart(2, "0")).join("");
