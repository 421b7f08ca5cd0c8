// The form for the seed, the settings and the other reset options.

import { byId } from "../dom.js";
import { arranged, buildFields, markRefused, readFields } from "../form.js";
import { python } from "../literals.js";

const OPEN_FIELDS = 5;

/** Return `newEpisode(options)`, which resets with what the form shows, and `options` on top. */
export function mountReset(player) {
  const form = byId("reset-form");
  let built = null;
  let shown = null;
  let fields = [];
  let settings = [];

  function build({ episode_options: options, settings_schema: schema, settings: values }) {
    const perEpisode = Object.entries(options).flatMap(([name, option]) => {
      const declared = name === "seed" ? { ...option, placeholder: "random" } : option;
      return buildFields({ properties: { [name]: declared } }, {}, option);
    });
    const [seed, id] = ["seed", "episode_id"].map((one) =>
      perEpisode.filter(({ name }) => name === one),
    );
    const others = perEpisode.filter((field) => ![...seed, ...id].includes(field));
    settings = buildFields(schema ?? {}, values);
    fields = [...seed, ...settings, ...others, ...id];
    const count = Math.min(OPEN_FIELDS, fields.length - id.length);
    const [open, folded] = [fields.slice(0, count), fields.slice(count)];
    byId("reset-fields").replaceChildren(...arranged(open, folded, "More options"));
  }

  /** Show the settings in force, except where the person has typed something yet to be sent. */
  function showSettings() {
    const { description } = player;
    const schemas = python([description.episode_options, description.settings_schema]);
    if (schemas !== built) build(description);
    [built, shown] = [schemas, description];
    for (const field of settings) field.rebase(description.settings[field.name]);
    showPending();
  }

  function showPending() {
    const edited = settings.filter((field) => field.edited()).map(({ name }) => name);
    byId("pending").textContent = edited.length ? `Reset to apply ${edited.join(", ")}.` : "";
  }

  // Only edited settings are sent, since one may change others, as a preset does.
  async function newEpisode(options = {}) {
    player.takeOver();
    const own = fields.filter(({ name }) => !Object.hasOwn(options, name));
    const sent = { ...readFields(own), ...options };
    try {
      const result = await player.calls.reset(sent);
      for (const field of settings) field.settle(Object.hasOwn(options, field.name));
      showSettings();
      return result;
    } catch (error) {
      markRefused(own, sent, error);
      throw error;
    }
  }

  form.oninput = showPending;
  form.onsubmit = (event) => {
    event.preventDefault();
    // At once, or a key pressed before the reply would work the form again.
    byId("stage").querySelector("[data-focus]")?.focus({ preventScroll: true });
    newEpisode();
  };
  player.onResult((result, cause) => {
    if (cause === "reset") for (const field of fields) field.unmark();
  });
  player.onChange(() => {
    if (player.description !== shown) showSettings();
  });
  showSettings();
  return newEpisode;
}
