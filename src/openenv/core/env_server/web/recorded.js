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
  /** By position: the history's entry, and the observation's summary once it has come. */
  #entries = [];
  #summaries = [];

  attach(session, description) {
    this.#session = session;
    this.description = description;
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
      [this.#entries, this.#summaries] = [[], []];
      for (const position of rows.keys()) this.#enter(position);
      this.#show(0, observation, "reset");
    });
  }

  seek(position) {
    return this.#queue.add(async () => {
      if (position >= this.rows.length) return; // It was meant for the episode before.
      const { observation: frame } = (await this.#session.call("step", { position })).data;
      this.#show(position, frame, "step");
    });
  }

  /** A restore's entry is that of the step to which it returns. */
  #enter(position) {
    const { op, action, reward, previous } = this.rows[position];
    const [before, last] = [this.#summaries[previous], this.#entries[previous]];
    const result = { observation: this.#summaries[position] ?? {}, reward };
    this.#entries[position] =
      op === "step" ? stepEntry(this.description, action, before, result, last) : last;
  }

  #show(position, frame, cause) {
    [this.position, this.#frame] = [position, frame];
    for (const [at, summary] of frame.trail) {
      this.#summaries[at] = summary;
      this.#enter(at);
    }
    const steps = [];
    for (let at = position; at !== null; at = this.rows[at].previous) {
      if (this.rows[at].op === "step") steps.push(this.#entries[at]);
    }
    this.episode = { options: this.#options, steps: steps.reverse(), earlier: null };
    const { reward, done, truncated } = this.rows[position];
    this.announce({ observation: frame.fields, reward, done, truncated }, cause, frame.notes);
  }
}
