// Inputs generated from a JSON Schema.

import { element } from "./dom.js";
import { brief, python } from "./literals.js";
import { parse, simplified, spell } from "./schema.js";

const MAX_DEPTH = 3;
let fieldCount = 0;

/** Input that the page itself cannot read. Nothing was sent. */
export class InputError extends Error {
  name = "InputError";
  code = "VALIDATION_ERROR";
}

/**
 * Return a field for each property. Besides `name`, `required` and `node`, a field has:
 * - `read()`: its value, or undefined if it is optional and not edited.
 * - `edited()`: whether it shows something other than its base value.
 * - `rebase(value)`: takes a new base value, and shows it unless the field is edited.
 * - `settle(all)`: what was last read, or with `all` whatever it shows, is no longer an edit.
 * - `mark(path, text)`: shows that it was refused, and why. `unmark()` takes that away.
 */
export function buildFields(schema, values = {}, root = schema, depth = 0) {
  return Object.entries(schema.properties ?? {}).map(([name, declared]) => {
    const field = simplified(declared, root);
    const required = Boolean(schema.required?.includes(name));
    const value = Object.hasOwn(values, name) ? values[name] : field.default;
    const nested = field.properties && !field.nullable && depth < MAX_DEPTH;
    const built = nested
      ? group(name, field, required, value ?? {}, root, depth)
      : buildField(name, field, required, value);
    return { name, required, ...built };
  });
}

export function readFields(fields) {
  const entries = fields.map((field) => [field.name, field.read()]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

/** Mark the fields that `error` is about. `sent` is what it answered. */
export function markRefused(fields, sent, error) {
  if (error.code !== "VALIDATION_ERROR") return;
  let problems = (error.problems ?? []).filter(({ path }) => path.length);
  if (!problems.length && fields.length) {
    // An environment's own refusal is only a sentence.
    const words = error.message.toLowerCase().split(/[^\p{L}\p{N}_]+/u);
    const names = Object.keys(sent);
    const isQuoted = (value) =>
      typeof value === "string" && error.message.includes(`'${value.trim()}'`);
    const named = names.filter(
      (name) => words.includes(name.toLowerCase()) || isQuoted(sent[name]),
    );
    const suspects = named.length ? named : names.filter((name) => name !== "seed");
    if (named.length || suspects.length === 1) problems = suspects.map((one) => ({ path: [one] }));
  }
  // Backwards, so that the first has the focus.
  for (const { path, text } of problems.toReversed()) markIn(fields, path, text);
}

function markIn(fields, [name, ...rest], text) {
  fields.find((field) => field.name === name)?.mark(rest, text);
}

/** Show `open` fields, and fold the rest away under `label`. */
export function arranged(open, folded, label) {
  const nodes = (fields) => fields.map((field) => field.node);
  if (!folded.length) return nodes(open);
  const summary = element("summary", {}, `${label} (${folded.length})`);
  return [...nodes(open), element("details", {}, summary, nodes(folded))];
}

function group(name, schema, required, values, root, depth) {
  const fields = buildFields(schema, values, root, depth + 1);
  const inputs = fields.map((field) => field.node);
  const edited = () => fields.some((field) => field.edited());
  return {
    node: element("fieldset", {}, element("legend", {}, name), inputs),
    edited,
    read: () => (required || edited() ? { ...values, ...readFields(fields) } : undefined),
    rebase(next) {
      values = next ?? {};
      for (const field of fields) field.rebase(values[field.name]);
    },
    settle: (all) => fields.forEach((field) => field.settle(all)),
    mark: (path, text) => markIn(fields, path, text),
    unmark: () => fields.forEach((field) => field.unmark()),
  };
}

export function buildField(name, schema, required, value) {
  const id = `field-${++fieldCount}`;
  const { input, property, shownFor, meaning } = control(schema, required, value);
  Object.assign(input, { id, name, [property]: shownFor(value) });
  const hint =
    schema.description && element("small", { id: `${id}-hint` }, prose(schema.description));
  input.setAttribute("aria-describedby", `${id}-problem ${id}-hint`);
  const problem = element("small", { id: `${id}-problem`, class: "problem" });
  const label = element("label", { for: id }, name);
  const kind = input.tagName === "TEXTAREA" ? "field long" : "field";
  let base = input[property];
  let lastRead = base;
  const edited = () => input[property] !== base;

  function unmark() {
    input.removeAttribute("aria-invalid");
    problem.remove();
  }

  function mark(path, text = "") {
    input.setAttribute("aria-invalid", "true");
    problem.textContent = path.length ? `${path.join(".")}: ${text}` : text;
    if (text) input.after(problem);
    input.closest("details")?.setAttribute("open", "");
    input.focus();
  }

  function read() {
    unmark();
    lastRead = input[property];
    if (!required && !edited()) return undefined;
    try {
      return meaning();
    } catch (error) {
      mark([], error.message);
      throw new InputError(`${name} ${error.message}.`);
    }
  }

  function rebase(next) {
    const follows = !edited();
    if (follows && input[property] !== shownFor(next)) input[property] = shownFor(next);
    base = follows ? input[property] : shownFor(next);
  }

  input.addEventListener("input", unmark);
  const node = element("div", { class: kind }, label, input, hint || null);
  const settle = (all) => (base = all ? input[property] : lastRead);
  return { node, read, edited, rebase, settle, mark, unmark };
}

/** Descriptions come from docstrings, which put names in backticks. */
function prose(text) {
  return text
    .split(/`+([^`]+)`+/)
    .map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

/** An input, the `property` that holds what it shows, and the ways from and to a value. */
function control(schema, required, value) {
  if (schema.type === "boolean" && !schema.nullable && !schema.choices) {
    const input = element("input", { type: "checkbox" });
    const shownFor = (one) => one === true;
    return { input, property: "checked", shownFor, meaning: () => input.checked };
  }
  if (schema.choices || schema.type === "boolean") return menu(schema, required, value);
  return textBox(schema, required);
}

function menu(schema, required, value) {
  const choices = [...(schema.choices ?? [true, false])];
  if (schema.nullable) choices.push(null);
  if (value === undefined && !required) choices.unshift(undefined);
  const labels = choices.map((choice) => (choice === undefined ? "default" : brief(choice)));
  const input = element(
    "select",
    {},
    labels.map((label) => element("option", {}, label)),
  );
  const spelled = (one) => (one === undefined ? "" : python(one));
  const shownFor = (one) => Math.max(0, choices.map(spelled).indexOf(spelled(one)));
  const meaning = () => choices[input.selectedIndex];
  return { input, property: "selectedIndex", shownFor, meaning };
}

function textBox(schema, required) {
  const numeric = schema.type === "integer" || schema.type === "number";
  // Not type="number", which rounds a 64-bit seed and drops what it cannot read without a word.
  const input = numeric
    ? element("input", { type: "text", autocomplete: "off" })
    : element("textarea", { rows: 1, autocapitalize: "off", onkeydown: submitOnEnter });
  input.spellcheck = false;
  input.placeholder = placeholder(schema, numeric);

  function meaning() {
    if (input.value.trim() || (schema.type === "string" && input.value)) {
      return parse(input.value, schema);
    }
    if (schema.nullable) return null;
    if (schema.type === "string") return "";
    if (required) throw new Error("needs a value");
    return schema.default;
  }

  return { input, property: "value", shownFor: (one) => spell(one, schema), meaning };
}

function placeholder(schema, numeric) {
  if (schema.placeholder) return schema.placeholder;
  if (schema.nullable) return "None";
  if (!numeric) return schema.type === "string" ? "" : "JSON";
  const { minimum, maximum } = schema;
  return minimum === undefined || maximum === undefined ? "" : `${minimum} to ${maximum}`;
}

function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}
