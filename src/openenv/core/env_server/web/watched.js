// What the panels show, whether it comes from a live session or from a recording.

export class Watched {
  description = null;
  /** The latest result. It stays after its episode is lost. */
  result = null;
  /**
   * `{options, steps, earlier}`, or null while none is running. `earlier` is the episode before,
   * if this one had no seed and so depends on it.
   */
  episode = null;
  warnings = [];
  /** Whether the listeners are being told of a result. */
  announcing = false;

  #resultListeners = [];
  #changeListeners = [];

  /** Call `listener(result, cause)` after each "reset", "step" and "restore". */
  onResult(listener) {
    this.#resultListeners.push(listener);
  }

  /** Call `listener()` after each result, and when the session or its episode is gone. */
  onChange(listener) {
    this.#changeListeners.push(listener);
  }

  announce(data, cause, warnings = []) {
    this.warnings = warnings;
    this.result = data ? { truncated: false, ...data } : null;
    this.announcing = true;
    if (this.result) tell(this.#resultListeners, this.result, cause);
    this.announcing = false;
    this.changed();
    return this.result;
  }

  changed() {
    tell(this.#changeListeners);
  }
}

export function tell(listeners, ...news) {
  for (const listener of listeners) {
    try {
      listener(...news);
    } catch (error) {
      reportError(error); // A fault in a view must not hide the result from the other panels.
    }
  }
}
