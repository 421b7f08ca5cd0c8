// Reading JSON Schema: what kind of input a field needs, and what its text means.

import { Float, narrowed } from "./wire/msgpack.js";

const WHOLE = /^[+-]?\d+$/;
const NONE = /^\s*(null|none)\s*$/i;
const TUPLE = /^\s*\(([-+\d\s,.]*)\)\s*$/;
const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** Follow references and unwrap `X | None`. Add `nullable`, and `choices` if there are few. */
export function simplified(schema, root) {
  const { $ref, allOf, anyOf, oneOf, ...own } = schema;
  if ($ref) return simplified({ ...root.$defs?.[$ref.split("/").at(-1)], ...own }, root);
  if (allOf?.length === 1) return simplified({ ...allOf[0], ...own }, root);
  const union = anyOf ?? oneOf;
  if (!union) {
    const choices = own.enum ?? ("const" in own ? [own.const] : undefined);
    return { ...own, choices };
  }
  const members = union.filter((member) => member.type !== "null");
  const nullable = members.length < union.length;
  if (members.length === 1) return { ...simplified(members[0], root), ...own, nullable };
  const takesText = members.map((member) => member.type === "string");
  const type = takesText.every(Boolean) ? "string" : undefined;
  return { ...own, type, nullable, takesText: takesText.includes(true) };
}

/** Return the value that `text` spells, or throw an error that says what to type instead. */
export function parse(text, schema) {
  // In a text field "null" is a word like any other, unless the field's own hint offers it.
  const offersNone = schema.type !== "string" || /\b(null|None)\b/.test(schema.description ?? "");
  if ((schema.nullable || !schema.type) && offersNone && NONE.test(text)) return null;
  if (schema.type === "string") return text;
  // Pasted from a document, a number may have full-width digits or a real minus sign.
  const bare = text.normalize("NFKC").replaceAll("−", "-").trim();
  if (schema.type === "integer" || schema.type === "number") {
    if (WHOLE.test(bare)) return narrowed(BigInt(bare));
    if (schema.type === "integer") throw new Error("needs a whole number, such as 3");
    if (DECIMAL.test(bare)) return Number(bare);
    throw new Error("needs a number, such as 0.5");
  }
  try {
    return JSON.parse(schema.takesText ? text : text.replace(TUPLE, "[$1]"), keepNumbersExact);
  } catch {
    if (schema.takesText) return text;
    throw new Error('needs JSON, such as [1, 2], {"key": 3} or "text" in double quotes');
  }
}

function keepNumbersExact(key, value, context) {
  if (typeof value !== "number" || !context) return value;
  return WHOLE.test(context.source) ? narrowed(BigInt(context.source)) : new Float(value);
}

/** The text that `parse` turns back into `value`. */
export function spell(value, schema) {
  if (value === null || value === undefined) return "";
  return schema.type === "string" ? String(value) : toJson(value);
}

function toJson(value) {
  if (typeof value === "bigint") return String(value);
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(toJson).join(", ")}]`;
  const entries = Object.entries(value).map(([key, item]) => `${toJson(key)}: ${toJson(item)}`);
  return `{${entries.join(", ")}}`;
}
