// The environment as the page plays it: calls go to a session, and the episode is kept here.

import { brief, briefChanges, python } from "./literals.js";

const SEED_RANGE = 1_000_000;

export class Player {
  description = null;
  result = null;
  /** `{options, steps, earlier}`. `earlier` is the episode of the same game that this continues. */
  episode = null;
  /** The settings chosen so far, as the server echoed them. */
  settings = {};
  warnings = [];

  #session = null;
  #listeners = [];
  #snapshots = new Map();
  #lastTurn = Promise.resolve();

  async attach(session) {
    this.#session = session;
    this.#snapshots.clear();
    this.description = await this.ask("describe");
  }

  /** Call `listener(result, cause)` after each "reset", "step" and "restore". */
  onResult(listener) {
    this.#listeners.push(listener);
  }

  /** Run an operation that leaves the episode as it is. */
  ask(op) {
    return this.#inTurn(async () => (await this.#session.call(op)).data);
  }

  reset(options = {}) {
    return this.#inTurn(async () => {
      const { continue_options: continuing, episode_options: accepted } = this.description;
      const continues = Object.keys(continuing).some((name) => options[name]);
      // Without a seed, the page's Python code would play another episode.
      const needsSeed = "seed" in accepted && options.seed == null && !continues;
      const sent = needsSeed
        ? { ...options, seed: Math.floor(Math.random() * SEED_RANGE) }
        : options;
      const reply = await this.#session.call("reset", sent);
      await this.#adopt(reply);
      const forEpisode = Object.entries(sent).filter(([name]) => !(name in this.settings));
      this.episode = {
        options: { ...this.settings, ...Object.fromEntries(forEpisode) },
        steps: [],
        earlier: continues ? this.episode : null,
      };
      return this.#announce(reply, "reset");
    });
  }

  step(action) {
    return this.#inTurn(async () => {
      const reply = await this.#session.call("step", action);
      const { observation, reward } = reply.data;
      // The first reset may have been refused, and an environment need not insist on one.
      this.episode ??= { options: null, steps: [], earlier: null };
      const { steps } = this.episode;
      const gained = Number(reward ?? 0);
      // Only text is kept: an hour of frames would not fit in memory.
      steps.push({
        code: python(action),
        action: Object.keys(action).length === 1 ? brief(Object.values(action)[0]) : brief(action),
        observation: briefChanges(observation, this.result?.observation ?? {}),
        reward: reward == null ? null : gained,
        total: (steps.at(-1)?.total ?? 0) + gained,
      });
      return this.#announce(reply, "step");
    });
  }

  snapshot() {
    return this.#inTurn(async () => {
      const handle = (await this.#session.call("snapshot")).data;
      this.#snapshots.set(handle, copied(this.episode));
      return handle;
    });
  }

  restore(handle) {
    return this.#inTurn(async () => {
      const reply = await this.#session.call("restore", handle);
      await this.#adopt(reply);
      this.episode = copied(this.#snapshots.get(handle));
      return this.#announce(reply, "restore");
    });
  }

  /** A handle of a session that has ended is ignored, as its snapshot went with it. */
  release(handle) {
    return this.#inTurn(async () => {
      if (this.#snapshots.delete(handle)) await this.#session.call("release", handle);
    });
  }

  #inTurn(task) {
    const outcome = this.#lastTurn.then(task);
    this.#lastTurn = outcome.catch(() => {});
    // A promise of its own, so that a failure which the caller ignores counts as unhandled.
    return outcome.then();
  }

  async #adopt(reply) {
    this.settings = reply.settings ?? {};
    this.description = (await this.#session.call("describe")).data;
  }

  #announce(reply, cause) {
    this.warnings = reply.warnings ?? [];
    this.result = reply.data ? { truncated: false, ...reply.data } : null;
    for (const listener of this.result ? this.#listeners : []) {
      try {
        listener(this.result, cause);
      } catch (error) {
        reportError(error); // A fault in a view must not hide the result from the other panels.
      }
    }
    return this.result;
  }
}

function copied(episode) {
  return episode && { ...episode, steps: [...episode.steps] };
}
