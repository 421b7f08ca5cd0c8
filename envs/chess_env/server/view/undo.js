// Undo, from a snapshot of each position in which it was the person's turn.

// Each snapshot is a sleeping process on the server, so the oldest are let go.
const MAX_SNAPSHOTS = 64;

export class Undo {
  #env;
  #onChange;
  /** Oldest first. The last is of the position on the board. */
  #handles = [];
  #work = Promise.resolve();
  /** Why there is no undo, if the server takes no snapshots. */
  obstacle = null;

  constructor(env, onChange) {
    this.#env = env;
    this.#onChange = onChange;
    env.onResult((result, cause) => {
      if (cause === "reset") this.#inTurn(() => this.#forget(this.#handles.length));
      if (cause !== "restore" && !result.observation.error) this.#inTurn(() => this.#keep());
    });
  }

  get possible() {
    return this.#handles.length > 1;
  }

  back() {
    return this.#inTurn(async () => {
      if (!this.possible) return;
      await this.#env.restore(this.#handles.at(-2));
      await this.#env.release(this.#handles.pop());
    });
  }

  /** Resolves once the position on the board has its snapshot. */
  settled() {
    return this.#work;
  }

  #inTurn(task) {
    const outcome = this.#work.then(task);
    this.#work = outcome.catch(() => {});
    return outcome.finally(this.#onChange);
  }

  async #keep() {
    await this.#forget(this.#handles.length + 1 - MAX_SNAPSHOTS);
    try {
      this.#handles.push(await this.#env.snapshot());
    } catch (error) {
      if (error.code === "CAPACITY_REACHED" && this.#handles.length) {
        await this.#forget(1); // The server's own limit is lower.
        return this.#keep();
      }
      if (!["CAPACITY_REACHED", "UNSUPPORTED"].includes(error.code)) throw error;
      this.obstacle = error.message;
    }
  }

  async #forget(count) {
    for (const handle of this.#handles.splice(0, count)) await this.#env.release(handle);
  }
}
