// The form for the seed, the settings and the other reset options.

import { byId } from "../dom.js";
import { arranged, buildFields, readFields } from "../form.js";
import { python } from "../literals.js";

const OPEN_FIELDS = 5;

export function mountReset(player) {
  const box = byId("reset-fields");
  const perEpisode = Object.entries(player.description.episode_options).flatMap(
    ([name, schema]) => {
      const properties = {
        [name]: name === "seed" ? { ...schema, placeholder: "random" } : schema,
      };
      return buildFields({ properties }, {}, schema);
    },
  );
  const seed = perEpisode.filter((field) => field.name === "seed");
  const [id, others] = [true, false].map((wanted) =>
    perEpisode.filter(({ name }) => name !== "seed" && (name === "episode_id") === wanted),
  );
  let fields = [];
  let shown = null;

  // Only edited settings are sent, since one may change others, as a preset does.
  function showSettings() {
    const { settings, settings_schema: schema } = player.description;
    if (python(settings) === shown) return;
    shown = python(settings);
    const focused = box.contains(document.activeElement) && document.activeElement.name;
    fields = [...seed, ...buildFields(schema ?? {}, settings), ...others, ...id];
    const count = Math.min(OPEN_FIELDS, fields.length - id.length);
    const unfolded = box.querySelector("details")?.open;
    const [open, folded] = [fields.slice(0, count), fields.slice(count)];
    box.replaceChildren(...arranged(open, folded, "More options", unfolded));
    if (focused) box.querySelector(`[name="${CSS.escape(focused)}"]`)?.focus();
  }

  byId("reset-form").onsubmit = async (event) => {
    event.preventDefault();
    await player.reset(readFields(fields));
  };
  player.onResult((result, cause) => cause !== "step" && showSettings());
  showSettings();
}
