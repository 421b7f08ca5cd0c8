// Inputs generated from a JSON Schema.

import { element } from "./dom.js";
import { brief, python } from "./literals.js";
import { parse, simplified, spell } from "./schema.js";

const MAX_DEPTH = 3;
let fieldCount = 0;

/** Input that the page itself cannot read. Nothing was sent. */
export class InputError extends Error {
  code = "VALIDATION_ERROR";
}

/**
 * Return a field for each property: `{name, required, node, read}`.
 * `read()` is undefined for an optional field that still shows its first value.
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

/** Show `open` fields, and fold the rest away under `label`. */
export function arranged(open, folded, label, unfolded = false) {
  const nodes = (fields) => fields.map((field) => field.node);
  if (!folded.length) return nodes(open);
  const summary = element("summary", {}, `${label} (${folded.length})`);
  return [...nodes(open), element("details", { open: unfolded }, summary, nodes(folded))];
}

function group(name, schema, required, values, root, depth) {
  const fields = buildFields(schema, values, root, depth + 1);
  const inputs = fields.map((field) => field.node);
  const node = element("fieldset", {}, element("legend", {}, name), inputs);
  let edited = false;
  node.addEventListener("input", () => (edited = true));
  return {
    node,
    read: () => (required || edited ? { ...values, ...readFields(fields) } : undefined),
  };
}

export function buildField(name, schema, required, value) {
  const id = `field-${++fieldCount}`;
  const { input, shown, meaning } = control(schema, required, value);
  input.id = id;
  input.name = name;
  const hint =
    schema.description && element("small", { id: `${id}-hint` }, prose(schema.description));
  if (hint) input.setAttribute("aria-describedby", hint.id);
  const label = element("label", { for: id }, name);
  const kind = input.tagName === "TEXTAREA" ? "field long" : "field";
  const first = shown();

  function read() {
    input.removeAttribute("aria-invalid");
    if (!required && shown() === first) return undefined;
    try {
      return meaning();
    } catch (error) {
      input.setAttribute("aria-invalid", "true");
      input.closest("details")?.setAttribute("open", "");
      input.focus();
      throw new InputError(`${name} ${error.message}.`);
    }
  }

  return { node: element("div", { class: kind }, label, input, hint || null), read };
}

/** Descriptions come from docstrings, which put names in backticks. */
function prose(text) {
  return text
    .split(/`+([^`]+)`+/)
    .map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

function control(schema, required, value) {
  if (schema.type === "boolean" && !schema.nullable && !schema.choices) {
    const input = element("input", { type: "checkbox", checked: value === true });
    return { input, shown: () => input.checked, meaning: () => input.checked };
  }
  if (schema.choices || schema.type === "boolean") return menu(schema, required, value);
  return textBox(schema, required, value);
}

function menu(schema, required, value) {
  const choices = [...(schema.choices ?? [true, false])];
  if (schema.nullable) choices.push(null);
  if (value === undefined && !required) choices.unshift(undefined);
  const options = choices.map((choice) => {
    const selected = choice !== undefined && python(choice) === python(value ?? null);
    const label = choice === undefined ? "default" : brief(choice);
    return element("option", { selected: selected && value !== undefined }, label);
  });
  const input = element("select", {}, options);
  return { input, shown: () => input.selectedIndex, meaning: () => choices[input.selectedIndex] };
}

function textBox(schema, required, value) {
  const numeric = schema.type === "integer" || schema.type === "number";
  // Not type="number", which rounds a 64-bit seed and drops what it cannot read without a word.
  const input = numeric
    ? element("input", { type: "text", autocomplete: "off" })
    : element("textarea", { rows: 1, autocapitalize: "off", onkeydown: submitOnEnter });
  input.spellcheck = false;
  input.value = spell(value, schema);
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

  return { input, shown: () => input.value, meaning };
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
