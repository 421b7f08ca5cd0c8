// A recording, as the panels see it. The server of `openenv view` answers for each position.

import { stepEntry } from "./episode.js";
import { Queue } from "./queue.js";
import { Watched } from "./watched.js";

export class Recorded extends Watched {
  /** How many episodes there are, and the number and the rows of the one that is open. */
  episodes = 0;
  number = 0;
  rows = [];
  /** The index of the row that is shown. */
  position = 0;

  #session = null;
  #queue = new Queue();
  #frame = {};
  #options = null;
  #entries = [];

  async attach(session) {
    this.#session = session;
    this.description = (await session.call("describe")).data;
  }

  async ask(op) {
    if (op === "state") return this.#frame.state ?? {};
    if (op === "render") return this.#frame.picture ?? null;
    return this.#queue.add(async () => (await this.#session.call(op)).data);
  }

  /** Show the start of an episode, counted from 1. */
  open(episode) {
    return this.#queue.add(async () => {
      const { observation } = (await this.#session.call("reset", { episode })).data;
      const { episodes, rows, options, description } = observation.outline;
      Object.assign(this, { number: episode, episodes, rows });
      this.description = { ...description, name: this.description.name };
      this.#options = options;
      this.#entries = [];
      for (const row of rows) this.#entries.push(this.#entryOf(row, null, {}));
      this.#show(0, observation, "reset");
    });
  }

  seek(position) {
    return this.#queue.add(async () => {
      if (position >= this.rows.length) return; // It was meant for the episode before.
      const { observation: frame } = (await this.#session.call("step", { position })).data;
      const row = this.rows[position];
      if (row.previous === this.position) {
        // Only now are the observations on both sides of this step known.
        this.#entries[position] = this.#entryOf(row, this.#frame.fields, frame.fields);
      }
      this.#show(position, frame, "step");
    });
  }

  /** A restore's entry is that of the step to which it returns. */
  #entryOf(row, before, observation) {
    const last = this.#entries[row.previous];
    if (row.op !== "step") return last;
    const result = { observation, reward: row.reward };
    // Each agent's reward is in the observations, of which some have been skipped.
    return { ...stepEntry(this.description, row.action, before, result, last), totals: {} };
  }

  #show(position, frame, cause) {
    [this.position, this.#frame] = [position, frame];
    const steps = [];
    for (let at = position; at !== null; at = this.rows[at].previous) {
      if (this.rows[at].op === "step") steps.push(this.#entries[at]);
    }
    this.episode = { options: this.#options, steps: steps.reverse(), earlier: null };
    const { reward, done, truncated } = this.rows[position];
    this.announce({ observation: frame.fields, reward, done, truncated }, cause, frame.notes);
  }
}
