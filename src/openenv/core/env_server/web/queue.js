// Runs tasks one at a time, since a session takes one call at a time.

export class Queue {
  #waiting = [];
  #running = false;

  /** Resolve to what `task` returns. An `urgent` one waits only for other urgent ones. */
  add(task, urgent = false) {
    return new Promise((resolve, reject) => {
      const place = urgent ? this.#waiting.findLastIndex((one) => one.urgent) + 1 : Infinity;
      this.#waiting.splice(place, 0, { task, urgent, resolve, reject });
      if (!this.#running) this.#run();
    });
  }

  async #run() {
    this.#running = true;
    while (this.#waiting.length) {
      const { task, resolve, reject } = this.#waiting.shift();
      await Promise.resolve().then(task).then(resolve, reject);
    }
    this.#running = false;
  }
}
