// Undo, from a snapshot after each step.

// Each snapshot is a sleeping process on the server, so the oldest are let go.
const MAX_SNAPSHOTS = 64;

export class Undo {
  #env;
  #onChange;
  /** Oldest first. The last is of the position on the board. */
  #handles = [];
  /** Why there is no undo, if the server takes no snapshots. */
  obstacle = null;

  constructor(env, onChange) {
    this.#env = env;
    this.#onChange = onChange;
    env.onResult((result, cause) => {
      if (cause === "restore") return;
      this.#exclusive(async (calls) => {
        const kept = cause === "reset" ? 0 : MAX_SNAPSHOTS - 1;
        await this.#forget(calls, this.#handles.length - kept);
        await this.#keep(calls);
      });
    });
  }

  get possible() {
    return this.#handles.length > 1;
  }

  back() {
    return this.#exclusive(async (calls) => {
      if (!this.possible) return;
      await calls.restore(this.#handles.at(-2));
      await calls.release(this.#handles.pop());
    });
  }

  /** No step may come between a position and its snapshot. */
  #exclusive(task) {
    return this.#env.exclusive(task).finally(this.#onChange);
  }

  async #keep(calls) {
    try {
      this.#handles.push(await calls.snapshot());
    } catch (error) {
      if (error.code === "CAPACITY_REACHED" && this.#handles.length) {
        await this.#forget(calls, 1); // The server's own limit is lower.
        return this.#keep(calls);
      }
      if (!["CAPACITY_REACHED", "UNSUPPORTED"].includes(error.code)) throw error;
      this.obstacle = error.message;
    }
  }

  async #forget(calls, count) {
    for (const handle of this.#handles.splice(0, count)) await calls.release(handle);
  }
}
