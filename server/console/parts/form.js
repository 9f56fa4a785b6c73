// A form made from a JSON Schema, and from the values that it starts with, if any.
import { h, submitOnEnter } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { isNumber, isRecord, own, parse, same, stringify } from "../lib/json.js";
import { revealed } from "./values.js";

const variants = (schema) => (schema.anyOf ?? schema.oneOf)?.flatMap(variants) ?? [schema];
const typesOf = (schema) => variants(schema).flatMap((variant) => variant.type ?? []);

function choicesOf(schema) {
  const listed = variants(schema).map((variant) => {
    if (variant.type === "boolean") return [true, false];
    return variant.type === "null" ? [null] : (variant.enum ?? ("const" in variant ? [variant.const] : null));
  });
  return listed.includes(null) ? null : listed.flat();
}

function choiceEditor(choices, value) {
  const names = new Map([
    [true, t("Yes")],
    [false, t("No")],
    [null, t("None")],
  ]);
  const option = (choice) =>
    h(
      "option",
      { value: stringify(choice), selected: same(choice, value) },
      names.get(choice) ?? `${choice}`,
    );
  const isListed = choices.some((choice) => same(choice, value));
  return { control: h("select", {}, !isListed && h("option"), choices.map(option)), convert: parse };
}

function textEditor(value) {
  const control = h("textarea", { rows: 1, onkeydown: submitOnEnter }, value);
  return { control, convert: (text) => text, isText: true };
}

function numberEditor(types, value) {
  function convert(typed) {
    const text = typed.normalize("NFKC").trim(); // an IME types full-width digits
    if (!/^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i.test(text)) throw new Error(t("Enter a number."));
    const number = parse(text);
    // The server would round a long decimal too, unless it comes as text.
    if (typeof number === "number" || /^-?\d+$/.test(text)) return number;
    if (types.includes("string")) return text;
    throw new Error(t("This number has too many digits."));
  }
  return {
    control: h("input", { inputmode: "decimal", autocomplete: "off", value: value?.toString() }),
    convert,
  };
}

function jsonEditor(value) {
  function convert(text) {
    try {
      return parse(text);
    } catch {
      throw new Error(t("Enter valid JSON."));
    }
  }
  const control = h(
    "textarea.json",
    { rows: 3, spellcheck: "false", placeholder: "JSON" },
    stringify(value, 2),
  );
  return { control, convert };
}

/** A value keeps the type that it has. Only where there is none does the schema choose. */
function editorFor(schema, value) {
  const choices = choicesOf(schema) ?? (typeof value === "boolean" && [true, false]);
  if (choices) return choiceEditor(choices, value);
  const types = typesOf(schema);
  const isNumeric = value == null ? types.includes("number") || types.includes("integer") : isNumber(value);
  if (isNumeric) return numberEditor(types, value);
  const isText = value == null ? types.includes("string") : typeof value === "string";
  return isText ? textEditor(value) : jsonEditor(value);
}

/** `read()` gives undefined for a field that is as it began. */
function field(name, givenSchema, value, isRequired) {
  const schema = isRecord(givenSchema) ? givenSchema : {};
  const { control, convert, isText } = editorFor(schema, value);
  control.dataset.name = name;
  const initial = control.value;
  const hint = schema.description && h("small", {}, schema.description);
  const optional = !isRequired && value === undefined && h("span.muted", {}, " ", t("(optional)"));

  function converted() {
    if (control.value === initial && (value !== undefined || !isRequired)) return undefined;
    if (control.value !== "" || (isText && value !== undefined)) {
      const typed = convert(control.value);
      return same(typed, value) ? undefined : typed;
    }
    if (typesOf(schema).includes("null")) return null;
    throw new Error(t("Fill this in."));
  }
  function read() {
    try {
      return converted();
    } catch (error) {
      control.focus();
      throw new Error(`${name}: ${error.message}`);
    }
  }
  return { name, read, node: h("label.field", {}, h("span", {}, revealed(name), optional), control, hint) };
}

/** One field, for a value that is not an object. */
export const valueField = (label, schema, isRequired) => field(label, schema, undefined, isRequired);

/** `read()` gives the fields that differ from `values`, or throws an error that names a field. */
export function schemaFields(schema, values = {}) {
  const names = new Set([...Object.keys(values), ...Object.keys(schema?.properties ?? {})]);
  const fields = [...names].map((name) =>
    field(name, own(schema?.properties, name), own(values, name), schema?.required?.includes(name)),
  );
  const entries = () => fields.map(({ name, read }) => [name, read()]);
  return {
    node: h(
      "div.fields",
      {},
      fields.map(({ node }) => node),
    ),
    read: () => Object.fromEntries(entries().filter(([, value]) => value !== undefined)),
  };
}

/** Fields for a new value of any shape. */
export const fieldsFor = (label, schema) =>
  schema.properties ? schemaFields(schema) : valueField(label, schema, true);
