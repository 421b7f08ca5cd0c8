// Values as text: Python's spelling for the code, and a short one for people.

import { NDArray } from "./wire/arrays.js";
import { Float } from "./wire/msgpack.js";

export function python(value) {
  if (value === null || value === undefined) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "bigint" || Number.isSafeInteger(value)) return String(value);
  if (typeof value === "number") return pythonFloat(value);
  if (value instanceof Float) return pythonFloat(value.value);
  // Every escape that JSON writes means the same in Python.
  if (typeof value === "string") return JSON.stringify(value);
  if (value instanceof Uint8Array) return `b"${Array.from(value, pythonByte).join("")}"`;
  if (value instanceof NDArray) return python(nested(Array.from(value.data ?? []), value.shape));
  if (Array.isArray(value)) return `[${value.map(python).join(", ")}]`;
  const entries = Object.entries(value).map(([key, item]) => `${python(key)}: ${python(item)}`);
  return `{${entries.join(", ")}}`;
}

function nested(items, [length, ...rest]) {
  if (length === undefined) return items[0];
  const size = items.length / length;
  return Array.from({ length }, (_, at) => nested(items.slice(at * size, (at + 1) * size), rest));
}

function pythonFloat(value) {
  if (!Number.isFinite(value)) return `float("${value}")`;
  return /[.e]/.test(String(value)) ? String(value) : `${value}.0`;
}

function pythonByte(byte) {
  const character = String.fromCharCode(byte);
  return /[ !#-[\]-~]/.test(character) ? character : `\\x${byte.toString(16).padStart(2, "0")}`;
}

export function formatNumber(value) {
  if (typeof value === "bigint" || Number.isInteger(value)) return String(value);
  return String(Number(value.toPrecision(5)));
}

export function clipped(text, length) {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}

export function arrayType({ dtype, shape }) {
  return `${dtype}[${shape.join(", ")}]`;
}

/** A line about the fields that are new in an observation, leaving out those too large for it. */
export function briefChanges(observation, previous) {
  const changes = Object.entries(observation).filter(([name, value]) => {
    if (name === "metadata" || (value instanceof NDArray && !(value.data?.length <= 8)))
      return false;
    return typeof value === "string"
      ? value !== previous[name]
      : brief(value) !== brief(previous[name]);
  });
  return brief(Object.fromEntries(changes));
}

/** One short line, whatever the size of `value`. */
export function brief(value, depth = 0) {
  if (typeof value === "string") return clipped(value, 120);
  if (typeof value === "number") return formatNumber(value);
  if (value instanceof Uint8Array) return `${value.length} bytes`;
  if (value instanceof NDArray) {
    return value.data?.length <= 8 ? brief([...value.data], depth) : arrayType(value);
  }
  if (value === null || typeof value !== "object" || value instanceof Float) return python(value);
  if (depth > 1) return "…";
  if (Array.isArray(value)) {
    if (value.length > 8) return `${value.length} items`;
    return `[${value.map((item) => brief(item, depth + 1)).join(", ")}]`;
  }
  const entries = Object.entries(value).filter(([key]) => key !== "metadata");
  const pairs = entries.slice(0, 6).map(([key, item]) => `${key}=${brief(item, depth + 1)}`);
  return depth ? `{${pairs.join(", ")}}` : pairs.join(", ");
}
