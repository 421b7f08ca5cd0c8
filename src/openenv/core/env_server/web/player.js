// The environment as the page plays it: calls go to a session, and the episode is kept here.

import { stepEntry } from "./episode.js";
import { brief, python } from "./literals.js";
import { Queue } from "./queue.js";
import { reworded } from "./refusals.js";
import { Watched, tell } from "./watched.js";

const SEED_RANGE = 1_000_000;

export class Player extends Watched {
  /** The settings chosen so far, as the server echoed them. */
  settings = {};
  /** Reset, step, restore, state, render, snapshot and release, each run after those before it. */
  calls = this.#callsIn(
    () => this.#queue,
    () => this.takeOver(),
  );

  #session = null;
  #queue = new Queue();
  #snapshots = new Map();
  #takeOverListeners = [];
  #resetListeners = [];
  /** The settings of a session that has ended, until a reset has brought them into this one. */
  #inherited = null;
  #notes = [];
  /** The value of each setting in a new session, such as that of the page's Python. */
  #initial = {};

  /** Play in `session` from now on, with the settings of the one before. */
  attach(session, description) {
    this.#session = session;
    this.#snapshots.clear();
    this.description = description;
    this.#initial = { ...description.settings };
    if (this.result) {
      const known = ([name]) => name in this.description.settings;
      const entries = Object.entries(this.settings);
      const gone = entries.filter((entry) => !known(entry)).map(([name]) => name);
      this.#notes = gone.length ? [`This server no longer has ${gone.join(", ")}.`] : [];
      this.#inherited = Object.fromEntries(entries.filter(known));
      Object.assign(this.description.settings, this.#inherited);
    }
    this.#loseEpisode();
  }

  /** Run an operation that leaves the episode as it is. */
  ask(op) {
    return this.#queue.add(() => this.#ask(op));
  }

  /**
   * Run `task(calls)` with no other call in between, and resolve to what it returns.
   * From a listener it runs next, so the result that the listener saw is still the latest.
   */
  exclusive(task) {
    return this.#queue.add(async () => {
      const own = new Queue();
      let queue = own;
      try {
        return await task(this.#callsIn(() => queue));
      } finally {
        queue = this.#queue;
        await own.add(() => {}); // For the calls that the task did not await.
      }
    }, this.announcing);
  }

  /** Tell whatever plays by itself that the person has acted. It need not wait for the reply. */
  takeOver() {
    for (const listener of this.#takeOverListeners) listener();
  }

  onTakeOver(listener) {
    this.#takeOverListeners.push(listener);
  }

  /** Call `listener(options, outcome)` as each reset is sent. `outcome` rejects if it fails. */
  onResetSent(listener) {
    this.#resetListeners.push(listener);
  }

  #callsIn(queue, beforePlay = () => {}) {
    const read = (run) => (argument) => queue().add(() => run(argument));
    const play = (run) => (argument) => {
      beforePlay();
      return read(run)(argument);
    };
    return {
      reset: play((options) => this.#reset(options ?? {})),
      step: play((action) => this.#step(action)),
      restore: play((handle) => this.#restore(handle)),
      state: read(() => this.#ask("state")),
      render: read(() => this.#ask("render")),
      snapshot: read(() => this.#snapshot()),
      release: read((handle) => this.#release(handle)),
    };
  }

  async #ask(op) {
    return (await this.#session.call(op)).data;
  }

  async #reset(options) {
    const before = { chosen: this.settings, values: this.description.settings };
    const sending = this.#sendReset(options);
    tell(this.#resetListeners, options, sending);
    const { reply, sent } = await sending.catch((error) => {
      if (error.code === "EXECUTION_ERROR") this.#loseEpisode();
      throw reworded(error, options);
    });
    this.#inherited = null;
    await this.#adopt(reply);
    const forEpisode = Object.entries(sent).filter(([name]) => !(name in this.settings));
    // A preset may have cleared one of the server's own, which a new session would bring back.
    const moved = Object.entries(this.description.settings).filter(
      ([name, value]) => python(value) !== python(this.#initial[name]),
    );
    const continues = sent.seed == null && "seed" in this.description.episode_options;
    this.episode = {
      options: { ...Object.fromEntries(moved), ...this.settings, ...Object.fromEntries(forEpisode) },
      steps: [],
      earlier: continues ? this.episode : null,
    };
    const notes = [...this.#notes.splice(0), ...sideEffects(before, sent, this.description)];
    return this.announce(reply.data, "reset", [...notes, ...(reply.warnings ?? [])]);
  }

  /** Add a seed where one is taken, or the page's Python would play another episode. */
  async #sendReset(options) {
    const { continue_options: continuing, episode_options: accepted } = this.description;
    const send = async (sent) => ({
      sent,
      reply: await this.#session.call("reset", sent, this.#inherited),
    });
    const continues = Object.keys(continuing).some((name) => options[name]);
    if (!("seed" in accepted) || options.seed != null) return send(options);
    // The server's own seed holds, unless the person has emptied the field.
    const own = accepted.seed.default;
    const unseeded = own === undefined ? options : { ...options, seed: null };
    if (continues) return send(unseeded);
    const seed = ("seed" in options ? null : own) ?? Math.floor(Math.random() * SEED_RANGE);
    try {
      return await send({ ...options, seed });
    } catch (error) {
      // Another option may rule out a seed, and the person did not ask for this one.
      const hasOthers = Object.keys(accepted).some((name) => options[name] != null);
      if (error.code === "VALIDATION_ERROR" && !error.errors && hasOthers) return send(unseeded);
      throw error;
    }
  }

  async #step(action) {
    const reply = await this.#session.call("step", action).catch((error) => {
      throw reworded(error, action);
    });
    // The first reset may have been refused, and an environment need not insist on one.
    this.episode ??= { options: null, steps: [], earlier: null };
    const { steps } = this.episode;
    const before = this.result?.observation;
    steps.push(stepEntry(this.description, action, before, reply.data, steps.at(-1)));
    return this.announce(reply.data, "step", reply.warnings);
  }

  async #snapshot() {
    const handle = await this.#ask("snapshot");
    this.#snapshots.set(handle, copied(this.episode));
    return handle;
  }

  async #restore(handle) {
    const reply = await this.#session.call("restore", handle);
    await this.#adopt(reply);
    this.episode = copied(this.#snapshots.get(handle));
    return this.announce(reply.data, "restore", reply.warnings);
  }

  /** A handle of a session that has ended is ignored, as its snapshot went with it. */
  async #release(handle) {
    if (this.#snapshots.delete(handle)) await this.#session.call("release", handle);
  }

  async #adopt(reply) {
    this.settings = reply.settings ?? {};
    this.description = await this.#ask("describe");
  }

  #loseEpisode() {
    this.episode = null;
    this.changed();
  }
}

/** One setting may clear others, as a preset does. Say so of those that someone had chosen. */
function sideEffects(before, sent, { settings }) {
  const changes = Object.keys(before.chosen)
    .filter((name) => name in settings && !(name in sent))
    .filter((name) => python(before.values[name]) !== python(settings[name]))
    .map((name) => `${name} from ${brief(before.values[name])} to ${brief(settings[name])}`);
  return changes.length ? [`This reset also changed ${changes.join(", ")}.`] : [];
}

function copied(episode) {
  return episode && { ...episode, steps: [...episode.steps] };
}
