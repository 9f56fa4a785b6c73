// JSON that keeps every digit. A number that a double would round stays the text that it was written as.

class ExactNumber {
  constructor(source) {
    this.source = source;
  }

  toString() {
    return this.source;
  }

  toJSON() {
    return JSON.rawJSON(this.source);
  }
}

const digits = (text) => text.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");

function keepDigits(_key, value, context) {
  if (typeof value !== "number") return value;
  if (!context) {
    // Better no page than an approval of a number that is not the one shown.
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER) throw new RangeError("This browser rounds large numbers.");
    return value;
  }
  const { source } = context;
  const fits = /^-?\d+$/.test(source) ? Number.isSafeInteger(value) : digits(source) === digits(`${value}`);
  return fits ? value : new ExactNumber(source);
}

export const parse = (text) => JSON.parse(text, keepDigits);
export const stringify = (value, indent) => JSON.stringify(value, null, indent);
export const same = (one, other) => stringify(one) === stringify(other);

export const isNumber = (value) => typeof value === "number" || value instanceof ExactNumber;
export const isRecord = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);

/** A lookup by a name from outside, which may be `constructor` or `__proto__`. */
export const own = (record, key) => (record && Object.hasOwn(record, key) ? record[key] : undefined);
