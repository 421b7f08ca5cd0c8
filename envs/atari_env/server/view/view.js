// Atari in the playground: pick a game and play it live.

import { GAMES } from "./games.js";
import { Joystick } from "./joystick.js";

/** One step for each of the console's frames. */
export const firstReset = { frameskip: 1 };

// After a stall, the game drops the lost time rather than race through it.
const MAX_CATCH_UP_MS = 100;

const titleOf = (game) =>
  game.replaceAll("_", " ").replace(/\b\w/g, (first) => first.toUpperCase());

export default function mount(root, env) {
  const { element } = env;
  const key = (name) => element("kbd", {}, name);
  const gauge = (label, value) => element("div", {}, element("dt", {}, label), value);

  const picker = element(
    "select",
    { "aria-label": "Game", onchange: pickGame },
    GAMES.map((game) => element("option", { value: game }, titleOf(game))),
  );
  const [score, lives, rate] = ["score", "lives", "rate"].map((id) => element("dd", { id }, "–"));
  const canvas = element("canvas", { width: 160, height: 210 });
  const banner = element("p", { class: "banner" });
  const screen = element(
    "div",
    {
      class: "screen",
      tabindex: 0,
      role: "application",
      "aria-label": "Game screen",
      "data-focus": true,
    },
    canvas,
    banner,
  );
  const toggle = element("button", { type: "button", class: "primary" }, "Play");
  const joystick = new Joystick(element, () => !env.result?.done && play());
  const help = [
    element("span", {}, key("←"), key("↑"), key("↓"), key("→"), " move"),
    element("span", {}, key("Space"), " fire"),
    element("span", {}, key("Enter"), " play or pause"),
  ];
  const gauges = element(
    "dl",
    {},
    gauge("Score", score),
    gauge("Lives", lives),
    gauge("Frames/s", rate),
  );
  root.append(
    element(
      "div",
      { class: "atari" },
      element("div", { class: "bar" }, picker, toggle, gauges),
      screen,
      element("div", { class: "deck" }, element("p", { class: "note" }, help), joystick.node),
    ),
  );

  /** Stands for the present run, so that one which was paused does not wake up again. */
  let run = null;
  let rendering = false;
  let picking = false;
  let typing = false;

  /** Each letter typed into the picker changes it, so it keeps the focus and the last one wins. */
  async function pickGame() {
    if (!typing) screen.focus({ preventScroll: true });
    if (picking) return;
    picking = true;
    try {
      for (let game; game !== picker.value; ) {
        game = picker.value;
        await env.newEpisode({ game_name: game });
      }
    } finally {
      picking = false;
      picker.value = env.description.settings.game_name;
    }
  }

  function showMode() {
    const over = env.result?.done && env.result.observation.game_over;
    toggle.textContent = run ? "Pause" : over ? "Play again" : "Play";
    banner.textContent = over
      ? "Game over. Press Enter to play again"
      : "Click or press Enter to play";
    banner.hidden = run !== null;
  }

  function pause() {
    run = null;
    joystick.letGo();
    showMode();
  }

  async function play() {
    if (run || !env.result) return;
    const mine = (run = {});
    screen.focus({ preventScroll: true });
    showMode();
    try {
      await env.exclusive(() => {}); // A reset may be under way.
      if (run === mine && env.result.done) await startNext();
      await keepPace(() => run === mine);
    } finally {
      // Also after a pause, since the step that was under way has hidden the banner.
      if (run === mine || run === null) pause();
    }
  }

  function startNext() {
    return env.result.observation.game_over ? env.newEpisode() : env.reset({ continue_game: true });
  }

  async function keepPace(playing) {
    let due = performance.now();
    let meter = { since: due, frames: 0 };
    while (playing()) {
      await new Promise(requestAnimationFrame);
      const now = performance.now();
      due = Math.max(due, now - MAX_CATCH_UP_MS);
      while (playing() && due <= now) {
        const { settings, action_names: names, render_fps: stepsPerSecond } = env.description;
        const result = await env.step({ action_id: joystick.action(names, settings.game_name) });
        if (result.done && result.observation.game_over) return;
        if (result.done && playing()) await startNext();
        due += 1000 / stepsPerSecond;
        meter.frames += settings.frameskip;
      }
      if (now - meter.since >= 1000) {
        rate.textContent = Math.round((1000 * meter.frames) / (now - meter.since));
        meter = { since: now, frames: 0 };
      }
    }
  }

  /** An agent's screen may be grey, shrunk, stacked or RAM. A person gets the television's. */
  async function showScreen({ screen: pixels }) {
    const { obs_type: type, screen_size: size } = env.description.settings;
    if (type === "rgb" && size === null) return env.draw(canvas, pixels);
    if (rendering) return;
    rendering = true;
    try {
      env.draw(canvas, await env.render());
    } finally {
      rendering = false;
    }
  }

  env.onResult(({ observation }, cause) => {
    if (cause !== "step" && !picking) picker.value = env.description.settings.game_name;
    setText(score, observation.score);
    setText(lives, observation.lives || "–");
    if (!run) {
      showMode();
      // Frames that an agent or the form plays should not be hidden behind an invitation.
      banner.hidden = cause === "step" && !observation.game_over;
    }
    showScreen(observation);
  });

  joystick.listenTo(screen);
  screen.addEventListener("click", play);
  screen.addEventListener("blur", pause);
  picker.addEventListener("pointerdown", () => (typing = false));
  picker.addEventListener("blur", () => (typing = false));
  picker.addEventListener("keydown", (event) => {
    typing = true;
    if (event.key !== "Enter") return;
    event.preventDefault();
    play();
  });
  screen.addEventListener("keydown", (event) => {
    if (event.repeat) return;
    if (event.key === "Escape" || (event.key === "Enter" && run)) pause();
    else if (event.key === "Enter") play();
  });
  toggle.addEventListener("mousedown", (event) => event.preventDefault());
  toggle.addEventListener("click", () => (run ? pause() : play()));
  showMode();
  screen.focus({ preventScroll: true });
}

/** Writing the same text again would still cost a layout, sixty times a second. */
function setText(node, value) {
  if (node.textContent !== String(value)) node.textContent = value;
}
