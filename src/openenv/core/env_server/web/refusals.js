// A server's list of refused fields, in a person's words.

import { brief } from "./literals.js";

/** Reword `error`, which answered `sent`, and give it `problems`: `{path, text}` for each field. */
export function reworded(error, sent) {
  const items = (error.errors ?? []).map((item) => ({ ...item, path: pathOf(item, sent) }));
  const fields = Map.groupBy(items, ({ path }) => path.join("."));
  error.problems = [...fields.values()].map((group) => {
    return { path: group[0].path, text: complaint(group) };
  });
  const sentences = error.problems.map(({ path, text }) =>
    path.length ? `${path.join(".")}: ${text}` : text,
  );
  if (sentences.length) error.message = sentences.join("\n");
  return error;
}

/** Pydantic's path also names the members of a union, as in "constrained-int". Leave those out. */
function pathOf({ loc, type }, sent) {
  let value = sent;
  return loc.filter((part, index) => {
    const found = value !== null && typeof value === "object" && Object.hasOwn(value, part);
    if (found) value = value[part];
    // What is missing, or is a setting from before, is not in what was sent.
    return found || index === 0 || (type === "missing" && index === loc.length - 1);
  });
}

/** Each member of a union complains. One that took the value's type says the most. */
function complaint(group) {
  const closest = group.filter(({ type }) => !type.endsWith("_type"));
  const items = closest.length ? closest : group;
  const wishes = items.map(({ msg }) => msg.replace(/^(Value error, |Input )/, ""));
  const text = [...new Set(wishes)].join(", or ").replaceAll("valid tuple", "list");
  const echoes = !["missing", "value_error", "extra_forbidden"].includes(items[0].type);
  return echoes ? `${text}, not ${brief(items[0].input)}` : text;
}
