// Nim against a random opponent: take one to three sticks, and win by taking the last.

import { createHash, randomUUID } from "node:crypto";

// Nothing has changed when this is thrown.
export class Refusal extends Error {}

const object = (properties, required) => ({ type: "object", properties, required });
const integer = (minimum, maximum) => ({ type: "integer", minimum, maximum });

export const metadata = { name: "nim", description: "Take the last stick to win." };

export const schemas = {
  action: {
    ...object({ take: integer(1, 3), metadata: { type: "object" } }, ["take"]),
    additionalProperties: false,
  },
  observation: object(
    {
      sticks: integer(0),
      legal_takes: { type: "array", items: integer(1, 3) },
      reward: { type: ["number", "null"] },
      done: { type: "boolean" },
    },
    ["sticks", "legal_takes"],
  ),
  state: object({ episode_id: { type: ["string", "null"] }, step_count: integer(0) }, []),
};

export const description = {
  name: metadata.name,
  schemas,
  legal_actions: { observation_field: "legal_takes", action_field: "take" },
};

function refuseUnknown(kind, given, known) {
  if (typeof given !== "object" || given === null || Array.isArray(given)) {
    throw new Refusal("data must be an object.");
  }
  const unknown = Object.keys(given).find((key) => !known.includes(key));
  if (unknown !== undefined) throw new Refusal(`Unknown ${kind} ${JSON.stringify(unknown)}.`);
}

export class Nim {
  state = { episode_id: null, step_count: 0 };
  #sticks = 0;
  #entropy;

  reset(options) {
    refuseUnknown("reset option", options, ["seed", "episode_id"]);
    const { seed = null, episode_id = null } = options;
    if (seed !== null && !(Number.isInteger(seed) && seed >= 0)) {
      throw new Refusal("seed must be an integer from 0 up.");
    }
    if (episode_id !== null && typeof episode_id !== "string") {
      throw new Refusal("episode_id must be a string.");
    }
    this.#entropy = String(seed ?? randomUUID());
    this.#sticks = 15 + this.#randomBelow(10);
    this.state = { episode_id: episode_id ?? randomUUID(), step_count: 0 };
    return this.#result(null);
  }

  step(action) {
    refuseUnknown("action field", action, ["take", "metadata"]);
    if (this.#sticks === 0) throw new Refusal("No episode is under way. Call reset.");
    if (!this.#legalTakes().includes(action.take)) {
      throw new Refusal(`take must be one of ${this.#legalTakes().join(", ")}.`);
    }
    this.state.step_count += 1;
    this.#sticks -= action.take;
    if (this.#sticks === 0) return this.#result(1);
    this.#sticks -= 1 + this.#randomBelow(this.#legalTakes().length);
    return this.#result(this.#sticks === 0 ? -1 : 0);
  }

  #legalTakes() {
    return [1, 2, 3].filter((take) => take <= this.#sticks);
  }

  #result(reward) {
    const observation = { sticks: this.#sticks, legal_takes: this.#legalTakes() };
    return { observation, reward, done: this.#sticks === 0 };
  }

  // Math.random takes no seed, so this draws from a chain of hashes.
  #randomBelow(limit) {
    this.#entropy = createHash("sha256").update(this.#entropy).digest();
    return this.#entropy.readUInt32BE() % limit;
  }
}
