// Undo, from a snapshot after each step.

// An earlier game's snapshots go as this one needs their room, so a new game waits for none.
const MAX_SNAPSHOTS = 64;

export class Undo {
  #env;
  #onChange;
  /** Oldest first. The last is of the position on the board. */
  #handles = [];
  /** How many positions this game has had. Any handles before theirs are of earlier games. */
  #positions = 0;
  /** Why there is no undo, if the server takes no snapshots. */
  obstacle = null;

  constructor(env, onChange) {
    this.#env = env;
    this.#onChange = onChange;
    env.onResult((result, cause) => {
      if (cause === "restore") return;
      this.#exclusive(async (calls) => {
        if (cause === "reset") this.#positions = 0;
        if (this.#handles.length === MAX_SNAPSHOTS) await calls.release(this.#handles.shift());
        await this.#keep(calls);
      });
    });
  }

  get possible() {
    return Math.min(this.#positions, this.#handles.length) > 1;
  }

  back() {
    return this.#exclusive(async (calls) => {
      if (!this.possible) return;
      await calls.restore(this.#handles.at(-2));
      this.#positions -= 1;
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
      this.#positions += 1;
    } catch (error) {
      if (error.code === "CAPACITY_REACHED" && this.#handles.length) {
        await calls.release(this.#handles.shift()); // The server's own limit is lower.
        return this.#keep(calls);
      }
      if (!["CAPACITY_REACHED", "UNSUPPORTED"].includes(error.code)) throw error;
      this.obstacle = error.message;
    }
  }
}
