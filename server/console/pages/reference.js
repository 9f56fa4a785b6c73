// The API page: the operations in openapi.json.
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { own, stringify } from "../lib/json.js";
import { poll } from "../lib/poll.js";
import { badge, loading, problemBox, prose, table } from "../parts/widgets.js";

const MOST_DEPTH = 2;
const nameOf = (schema) => schema.$ref.split("/").at(-1);

function typeName(schema) {
  if (schema.$ref) return nameOf(schema);
  const choices =
    schema.enum?.map((value) => stringify(value)) ?? (schema.anyOf ?? schema.oneOf)?.map(typeName);
  if (choices) return choices.join(" | ");
  return schema.type === "array" ? `[${typeName(schema.items ?? {})}]` : (schema.type ?? "any");
}

function reference(spec) {
  const resolved = (schema) => (schema.$ref ? own(spec.components.schemas, nameOf(schema)) : schema);
  const row = (name, schema, isRequired, description) => [
    h("code", {}, name, isRequired && h("abbr", { title: t("Required") }, "*")),
    typeName(schema),
    prose(description ?? ""),
  ];

  /** A row for each field, and for the fields inside it. */
  function fields(given, prefix = "", depth = 1) {
    const schema = resolved(given);
    if (schema.items) return fields(schema.items, prefix.replace(/\.$/, "[]."), depth);
    return Object.entries(schema.properties ?? {}).flatMap(([name, field]) => [
      row(prefix + name, field, schema.required?.includes(name), field.description),
      ...(depth < MOST_DEPTH ? fields(field, `${prefix}${name}.`, depth + 1) : []),
    ]);
  }
  const contentRows = ({ content = {} }) =>
    Object.values(content).flatMap(({ schema = {} }) => fields(schema));
  const section = (title, rows) => [
    h("h3", {}, title),
    rows.length > 0 && table([t("Name"), t("Type"), t("Description")], rows, "fields"),
  ];

  /** Responses that say the same, as errors do, share a section. */
  function responseSections(responses) {
    const alike = Map.groupBy(Object.keys(responses), (code) => stringify(responses[code]));
    return [...alike.values()].map((codes) =>
      section(`${codes.join(", ")} · ${responses[codes[0]].description}`, contentRows(responses[codes[0]])),
    );
  }

  function operation(url, method, { summary, description, parameters = [], requestBody, responses = {} }) {
    const given = parameters.map((one) =>
      row(`${one.name} (${one.in})`, one.schema, one.required, one.description),
    );
    const verb = badge({ text: method.toUpperCase(), tone: method === "get" ? "info" : "warn" });
    return h(
      "details.operation",
      {},
      h("summary", {}, verb, h("code", {}, url), h("span.muted", {}, summary)),
      h(
        "div.stack",
        {},
        description && h("p", {}, prose(description)),
        given.length > 0 && section(t("Parameters"), given),
        requestBody && section(t("Body"), contentRows(requestBody)),
        responseSections(responses),
      ),
    );
  }
  const operations = Object.entries(spec.paths).map(([url, methods]) =>
    Object.entries(methods).map(([method, details]) => operation(url, method, details)),
  );
  return [
    spec.info.description && h("p", {}, prose(spec.info.description)),
    h("div.panel.flush", {}, operations),
  ];
}

export function referencePage(root, { signal }) {
  const [body, problem] = [h("div.stack", {}, loading()), problemBox()];
  async function load() {
    fill(body, reference(await get("openapi.json")));
    return false;
  }
  poll(signal, 5, load, problem.report);
  const source = h("a.button", { href: "openapi.json" }, "openapi.json");
  fill(root, h("div.page", {}, h("header", {}, h("h1", {}, t("API")), source), problem.node, body));
}
