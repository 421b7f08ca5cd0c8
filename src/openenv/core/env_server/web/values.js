// Any observation or state as elements, in bounded time whatever its size.

import { element } from "./dom.js";
import { picturesOf } from "./images.js";
import { arrayType, brief, clipped, formatNumber, python } from "./literals.js";
import { NDArray } from "./wire/arrays.js";

const MAX_TEXT = 100_000;
const MAX_ITEMS = 256;
const MAX_ELEMENTS = 4000;
const MAX_DEPTH = 8;

const note = (text) => element("span", { class: "note" }, text);
const isScalar = (value) => value === null || typeof value !== "object";

export function showFields(fields) {
  const { metadata, ...rest } = fields;
  const ordered = metadata && Object.keys(metadata).length ? { ...rest, metadata } : rest;
  return show(ordered, "value", 0, { left: MAX_ELEMENTS });
}

function show(value, name, depth, budget) {
  if (budget.left-- < 0 || depth > MAX_DEPTH) return note(brief(value));
  const pictures = picturesOf(value, name);
  if (pictures) {
    const caption = value instanceof NDArray && element("figcaption", {}, note(arrayType(value)));
    return element("figure", { class: "pictures" }, pictures, caption);
  }
  if (isScalar(value)) return scalar(value);
  if (value instanceof Uint8Array) return note(brief(value));
  if (value instanceof NDArray) return numbers(value);
  if (Array.isArray(value) && value.every((item) => isScalar(item) && brief(item).length < 24)) {
    budget.left -= Math.min(value.length, MAX_ITEMS);
    return chips(value, scalar);
  }
  const entries = Object.entries(value);
  if (!entries.length) return note("empty");
  const rows = entries.slice(0, MAX_ITEMS).map(([key, item]) => {
    const shown = show(item, key, depth + 1, budget);
    return element("div", {}, element("dt", {}, key), element("dd", {}, shown));
  });
  const list = element("dl", { class: "values" }, rows);
  return element("div", {}, list, remainder(entries.length));
}

function scalar(value) {
  if (value === "") return note("empty");
  if (typeof value === "string")
    return element("span", { class: "text" }, clipped(value, MAX_TEXT));
  if (typeof value === "number" || typeof value === "bigint") {
    return element("span", { class: "number", title: String(value) }, formatNumber(value));
  }
  return element("span", { class: "keyword" }, python(value));
}

function remainder(count) {
  return count > MAX_ITEMS && note(`and ${count - MAX_ITEMS} more`);
}

function chips(items, showItem) {
  if (!items.length) return note("empty");
  const shown = Array.from(items.slice(0, MAX_ITEMS), showItem);
  return element("div", { class: "chips" }, shown, remainder(items.length));
}

function numbers(array) {
  const { dtype, shape, data } = array;
  if (!data) return note(arrayType(array));
  const cells = chips(data, (item) => scalar(dtype === "bool" ? Boolean(item) : item));
  if (shape.length > 1 && shape.at(-1) <= 16 && data.length) {
    cells.classList.add("matrix");
    cells.style.setProperty("--columns", shape.at(-1));
  }
  return element("div", {}, cells, note(arrayType(array)));
}
