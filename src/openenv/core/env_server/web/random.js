// Drawing values at random, from a declared space or else from a JSON Schema.

import { simplified } from "./schema.js";

const MAX_LISTED = 256;
const MAX_DRAWN_ITEMS = 4096;

export function pick(items) {
  return items[Math.floor(Math.random() * items.length)];
}

const wholeFrom = (low, count) => low + Math.floor(Math.random() * count);

/** Return a function that draws a value, or null if the schema does not bound it. */
export function schemaSampler(schema, root, depth = 0) {
  const field = simplified(schema, root);
  if (field.choices) return () => pick(field.choices);
  if (field.type === "boolean") return () => Math.random() < 0.5;
  if (field.type === "array" && depth < 2 && field.minItems <= 64 && field.items) {
    const item = schemaSampler(field.items, root, depth + 1);
    return item && (() => Array.from({ length: field.minItems }, item));
  }
  const gap = field.type === "integer" ? 1 : 0;
  const low = Number(field.minimum ?? Number(field.exclusiveMinimum) + gap);
  const span = Number(field.maximum ?? Number(field.exclusiveMaximum) - gap) - low;
  if (!Number.isFinite(span)) return null;
  return gap ? () => wholeFrom(low, span + 1) : () => low + Math.random() * span;
}

/** The space that the environment declares for one field of its action or one agent, if any. */
export function spaceOf({ agents, spaces }, name) {
  if (agents) return agents.spaces[name]?.action ?? null;
  if (!spaces) return null;
  if (spaces.action_field === null) return spaces.action.spaces[name] ?? null;
  return spaces.action_field === name ? spaces.action : null;
}

/** Every value of a small discrete space, or null. */
export function valuesOf(space) {
  if (space?.kind === "choice") return space.values;
  if (space?.kind !== "discrete" || space.n > MAX_LISTED) return null;
  return Array.from({ length: space.n }, (_, index) => space.start + index);
}

/** Return a function that draws what a field holds for a member of `space`, or null. */
export function spaceSampler(space) {
  switch (space?.kind) {
    case "choice":
      return () => pick(space.values);
    case "discrete":
      return () => wholeFrom(Number(space.start), Number(space.n));
    case "multi_binary":
      return arraySampler([space.n].flat(), () => wholeFrom(0, 2));
    case "multi_discrete":
      return arraySampler(shapeOf(space.nvec), (at) =>
        wholeFrom(nth(space.start, at), nth(space.nvec, at)),
      );
    case "box":
      return arraySampler(space.scalar ? [] : space.shape, (at) => drawBetween(space, at));
    case "tuple":
    case "dict":
      return partsSampler(space.spaces);
    default:
      return null;
  }
}

const shapeOf = (lists) => (Array.isArray(lists) ? [lists.length, ...shapeOf(lists[0])] : []);
const nth = (bound, at) => Number(Array.isArray(bound) ? bound.flat(Infinity)[at] : bound);

function arraySampler(shape, drawItem) {
  if (shape.reduce((size, length) => size * length, 1) > MAX_DRAWN_ITEMS) return null;
  return () => {
    let at = 0;
    const fill = ([length, ...rest]) =>
      length === undefined ? drawItem(at++) : Array.from({ length }, () => fill(rest));
    return fill(shape);
  };
}

/** Where a side is open or vast, stay near zero or near the other side. */
function drawBetween({ low, high, dtype }, at) {
  const [least, most] = [nth(low, at), nth(high, at)];
  const from = least > -1e15 ? least : Math.min(most || 0, 0) - 1;
  const to = most < 1e15 ? most : Math.max(least || 0, 0) + 1;
  return dtype.startsWith("float")
    ? from + Math.random() * (to - from)
    : wholeFrom(from, to - from + 1);
}

function partsSampler(spaces) {
  const parts = Object.entries(spaces).map(([name, space]) => [name, spaceSampler(space)]);
  if (!parts.every(([, draw]) => draw)) return null;
  if (Array.isArray(spaces)) return () => parts.map(([, draw]) => draw());
  return () => Object.fromEntries(parts.map(([name, draw]) => [name, draw()]));
}
