// The console's joystick, worked by the keyboard or by buttons on the page.

const KEYS = {
  ArrowUp: "UP",
  ArrowDown: "DOWN",
  ArrowLeft: "LEFT",
  ArrowRight: "RIGHT",
  KeyW: "UP",
  KeyS: "DOWN",
  KeyA: "LEFT",
  KeyD: "RIGHT",
  Space: "FIRE",
};
// Pong's paddle moves up and down the screen, but the console calls that right and left.
const TURNED = { pong: { UP: "RIGHT", DOWN: "LEFT" } };

export class Joystick {
  /** What each key or finger that is down holds, oldest first. */
  #held = new Map();
  /** Pressed since the last step, so that a tap shorter than a frame still counts. */
  #tapped = new Set();
  #buttons = new Map();
  #onPress;

  constructor(element, onPress) {
    this.#onPress = onPress;
    for (const control of ["UP", "LEFT", "RIGHT", "DOWN", "FIRE"]) {
      const name = control.toLowerCase();
      const arrow = element("svg", { viewBox: "0 0 12 12" }, element("path", { d: "M6 3l4 6H2z" }));
      const release = ({ pointerId }) => this.#release(pointerId);
      const attributes = {
        type: "button",
        class: name,
        tabindex: -1,
        "aria-label": name,
        onpointerdown: (event) => {
          event.preventDefault();
          event.currentTarget.setPointerCapture(event.pointerId);
          this.#press(event.pointerId, control);
        },
        // Or the button would take the focus from the screen, which pauses the game.
        onmousedown: (event) => event.preventDefault(),
        onpointerup: release,
        onpointercancel: release,
        oncontextmenu: (event) => event.preventDefault(),
      };
      this.#buttons.set(control, element("button", attributes, name === "fire" ? "Fire" : arrow));
    }
    this.node = element("div", { class: "joystick" }, [...this.#buttons.values()]);
  }

  listenTo(target) {
    target.addEventListener("keydown", (event) => {
      if (!(event.code in KEYS) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      if (!event.repeat) this.#press(event.code, KEYS[event.code]);
    });
    target.addEventListener("keyup", (event) => this.#release(event.code));
  }

  letGo() {
    this.#held.clear();
    this.#tapped.clear();
    this.#light();
  }

  /** The index in `meanings` that comes nearest to what is pressed. */
  action(meanings, game) {
    const controls = [...this.#tapped, ...this.#held.values()];
    const pressed = controls.map((control) => TURNED[game]?.[control] ?? control);
    this.#tapped.clear();
    const latest = (...among) => pressed.findLast((control) => among.includes(control)) ?? "";
    const [vertical, sideways, fire] = [
      latest("UP", "DOWN"),
      latest("LEFT", "RIGHT"),
      latest("FIRE"),
    ];
    const moves = [vertical + sideways, sideways, vertical].filter(Boolean);
    const wishes = [...moves.map((move) => move + fire), fire, ...moves, "NOOP"];
    return Math.max(0, meanings.indexOf(wishes.find((wish) => meanings.includes(wish))));
  }

  #press(source, control) {
    this.#held.set(source, control);
    this.#tapped.add(control);
    this.#light();
    this.#onPress();
  }

  #release(source) {
    this.#held.delete(source);
    this.#light();
  }

  #light() {
    const held = new Set(this.#held.values());
    for (const [control, button] of this.#buttons) {
      button.setAttribute("aria-pressed", String(held.has(control)));
    }
  }
}
