// Random and Autoplay. An action is drawn only when its turn has come, so it is never stale.

import { choicesOf } from "../choices.js";
import { byId, onToggle } from "../dom.js";
import { pick, schemaSampler, spaceOf, spaceSampler } from "../random.js";

const DEFAULT_STEPS_PER_SECOND = 4;

export function mountRandomPlay(player, form, newEpisode) {
  const autoplay = byId("autoplay");
  /** Stands for the present run, so that one which was stopped does not wake up again. */
  let run = null;

  /** A function for each field that can be drawn, or null if a needed one cannot. */
  function samplers() {
    const { description, episode, result } = player;
    if (!episode || !result || result.done) return null;
    const choices = choicesOf(description, result.observation);
    const found = [];
    for (const { name, required } of form.open) {
      const options = choices.find((choice) => choice.name === name)?.options;
      const draw = options
        ? options.length && (() => pick(options).value)
        : (spaceSampler(spaceOf(description, name)) ??
          schemaSampler(form.schema.properties[name], form.schema));
      if (draw) found.push([name, draw]);
      else if (required) return null;
    }
    return found.length ? found : null;
  }

  function stepAtRandom(calls) {
    const drawn = samplers()?.map(([name, draw]) => [name, draw()]);
    return drawn && form.step(calls, Object.fromEntries(drawn));
  }

  function setRun(next) {
    if (run === next) return;
    run = next;
    autoplay.setAttribute("aria-pressed", String(run !== null));
  }

  async function play() {
    // Before the run begins, as a reset stops any run.
    const starting = (!player.episode || player.result.done) && newEpisode();
    const mine = {};
    setRun(mine);
    try {
      await starting;
      let due = performance.now();
      for (;;) {
        const result = await player.exclusive((calls) => run === mine && stepAtRandom(calls));
        if (!result || result.done) break;
        const period = 1000 / (player.description.render_fps ?? DEFAULT_STEPS_PER_SECOND);
        due = Math.max(due + period, performance.now());
        await new Promise((resolve) => setTimeout(resolve, due - performance.now()));
        if (player.result !== result) break;
      }
    } finally {
      if (run === mine) setRun(null);
    }
  }

  byId("random").onclick = () => {
    player.takeOver();
    player.exclusive(stepAtRandom);
  };
  onToggle(autoplay, () => (run ? setRun(null) : play()));
  player.onTakeOver(() => setRun(null));
  player.onChange(() => {
    const possible = samplers() !== null;
    if (possible) byId("random").hidden = autoplay.hidden = false;
    byId("random").disabled = !possible;
  });
}
