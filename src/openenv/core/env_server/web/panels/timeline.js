// A recording's controls: the episode, a slider over its steps, and what it was played with.

import { byId, onToggle, throttled } from "../dom.js";
import { showFields } from "../values.js";

const DEFAULT_STEPS_PER_SECOND = 4;

export function mountTimeline(recorded) {
  const [episode, slider, toggle] = ["episode", "position", "play"].map(byId);
  /** Stands for the present run, so that one which was paused does not wake up again. */
  let run = null;
  let wanted = 1;

  // A drag passes many positions, and only the latest is worth asking for.
  const follow = throttled(0, async () => {
    if (slider.valueAsNumber !== recorded.position) await recorded.seek(slider.valueAsNumber);
  });

  function setRun(next) {
    run = next;
    toggle.textContent = run ? "Pause" : "Play";
  }

  function moveBy(steps) {
    setRun(null);
    slider.valueAsNumber += steps;
    follow();
  }

  async function play() {
    const mine = {};
    setRun(mine);
    const atEnd = () => slider.value === slider.max;
    let due = performance.now();
    try {
      do {
        slider.value = atEnd() ? 0 : slider.valueAsNumber + 1;
        await recorded.seek(slider.valueAsNumber);
        const period = 1000 / (recorded.description.render_fps ?? DEFAULT_STEPS_PER_SECOND);
        due = Math.max(due + period, performance.now());
        await new Promise((resolve) => setTimeout(resolve, due - performance.now()));
      } while (run === mine && !atEnd());
    } finally {
      if (run === mine) setRun(null);
    }
  }

  /** Enter may or may not count as a change too. */
  function openEpisode() {
    if (!episode.reportValidity() || episode.valueAsNumber === wanted) return;
    setRun(null);
    wanted = episode.valueAsNumber;
    recorded.open(wanted);
  }

  slider.oninput = () => moveBy(0);
  byId("previous").onclick = () => moveBy(-1);
  byId("next").onclick = () => moveBy(1);
  onToggle(toggle, () => (run ? setRun(null) : play()));
  episode.onchange = openEpisode;
  episode.onkeydown = ({ key }) => {
    if (key === "Enter") openEpisode();
  };
  recorded.onResult((result, cause) => {
    const { rows, position, episodes } = recorded;
    if (cause === "reset") {
      wanted = recorded.number;
      Object.assign(slider, { max: rows.length - 1, value: 0 });
      Object.assign(episode, { max: episodes, value: recorded.number });
      byId("episodes").textContent = `of ${episodes}`;
      byId("played-with").replaceChildren(showFields(recorded.episode.options));
    }
    const { op, step } = rows[position];
    const last = rows.reduce((most, row) => Math.max(most, row.step), 0);
    const words = `${op === "restore" ? "Restored to step" : "Step"} ${step} of ${last}`;
    byId("place").textContent = words;
    slider.setAttribute("aria-valuetext", words);
    byId("source").textContent = recorded.warnings.join(" ");
  });
}
