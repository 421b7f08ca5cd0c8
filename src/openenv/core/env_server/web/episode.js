// What the page remembers of each step. It is only text: an hour of frames would not fit in memory.

import { actionLabel } from "./choices.js";
import { briefChanges, python } from "./literals.js";

/**
 * Return the entry of the step that `action` took from the observation `before` to `result`.
 * `last` is the entry before it, if any. `totals` holds each agent's return, if there are several.
 */
export function stepEntry(description, action, before, { observation, reward }, last) {
  const gained = Number(reward ?? 0);
  const totals = { ...last?.totals };
  for (const [agent, part] of Object.entries((description.agents && observation.agents) ?? {})) {
    totals[agent] = (totals[agent] ?? 0) + part.reward;
  }
  return {
    code: python(action),
    action: actionLabel(description, before, action),
    changes: briefChanges(headline(description, observation), headline(description, before ?? {})),
    reward: reward == null ? null : gained,
    total: (last?.total ?? 0) + gained,
    totals,
  };
}

/** Several agents' observations are too much for a line, so it gives their rewards. */
function headline(description, observation) {
  if (!description.agents) return observation;
  const { agents = {}, ...rest } = observation;
  const paid = Object.entries(agents).filter(([, part]) => part.reward);
  return { ...Object.fromEntries(paid.map(([agent, part]) => [agent, part.reward])), ...rest };
}
