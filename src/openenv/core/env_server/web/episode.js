// What the page remembers of each step. It is only text: an hour of frames would not fit in memory.

import { actionLabel } from "./choices.js";
import { briefChanges, python } from "./literals.js";

/**
 * Return the entry of the step that `action` took from the observation `before` to `result`.
 * `last` is the entry before it, if any. With several agents, `rewards` and `totals` hold each
 * one's reward and return, and `reward` and `total` are those of the first in `totals`.
 */
export function stepEntry(description, action, before, { observation, reward }, last) {
  const parts = Object.entries((description.agents && observation.agents) ?? {});
  const rewards = Object.fromEntries(parts.map(([agent, part]) => [agent, part.reward]));
  const totals = { ...last?.totals };
  for (const [agent, part] of parts) totals[agent] = (totals[agent] ?? 0) + part.reward;
  const own = parts.length ? (rewards[Object.keys(totals)[0]] ?? 0) : reward;
  return {
    code: python(action),
    action: actionLabel(description, before, action),
    changes: briefChanges(headline(description, observation), headline(description, before ?? {})),
    reward: own == null ? null : Number(own),
    total: (last?.total ?? 0) + Number(own ?? 0),
    rewards,
    totals,
  };
}

/** Several agents' observations are too much for a line. */
function headline(description, observation) {
  const { agents, ...rest } = observation;
  return description.agents ? rest : observation;
}
