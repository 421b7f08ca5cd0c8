// Who can do what in the present observation, and what each action is called.

import { brief } from "./literals.js";
import { valuesOf } from "./random.js";
import { NDArray } from "./wire/arrays.js";

const itemsOf = (list) => (list instanceof NDArray ? Array.from(list.data ?? []) : list);

/** The values of a small discrete space that `mask` allows, or null for any other space. */
function allowedBy(space, mask) {
  const flags = itemsOf(mask);
  return valuesOf(space)?.filter((_, at) => !flags || flags[at]) ?? null;
}

/**
 * The listed choices, as `{name, options: [{value, label}]}` for each thing that is to be chosen.
 * `name` is a field of the action, or with several agents one whose turn it is.
 */
export function choicesOf(description, observation) {
  const { agents, legal_actions: declared, spaces } = description;
  if (agents) {
    return (observation.to_act ?? []).flatMap((name) => {
      const { action_mask: mask, action_names: names } = observation.agents[name] ?? {};
      const values = allowedBy(agents.spaces[name]?.action, mask);
      const options = values?.map((value, at) => ({ value, label: names?.[at] ?? brief(value) }));
      return options ? [{ name, options }] : [];
    });
  }
  const name = declared?.action_field ?? spaces?.action_field;
  const values = declared
    ? (itemsOf(observation[declared.observation_field]) ?? [])
    : name && allowedBy(spaces.action, observation[spaces.action_mask_field]);
  if (!Array.isArray(values)) return [];
  return [{ name, options: values.map((value) => ({ value, label: nameOf(description, value) })) }];
}

function nameOf({ action_names: names, spaces }, value) {
  const index = Number.isInteger(value) ? value - (spaces?.action.start ?? 0) : -1;
  return names?.[index] ?? brief(value);
}

/** An action in a few words. `before` is the observation in which it was chosen, if known. */
export function actionLabel(description, before, action) {
  if (action === null || typeof action !== "object") return brief(action);
  if (description.agents && action.actions) {
    const choices = before ? choicesOf(description, before) : [];
    const parts = Object.entries(action.actions).map(([agent, value]) => {
      const options = choices.find(({ name }) => name === agent)?.options;
      return `${agent}: ${options?.find((one) => one.value === value)?.label ?? brief(value)}`;
    });
    return parts.join(", ");
  }
  const [[name, value] = [], ...others] = Object.entries(action);
  if (name === undefined || others.length) return brief(action);
  const named = description.legal_actions?.action_field ?? description.spaces?.action_field;
  return name === named ? nameOf(description, value) : brief(value);
}
