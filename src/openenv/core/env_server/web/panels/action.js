// The action's form, the legal actions, and random play.

import { byId, element, throttled } from "../dom.js";
import { arranged, buildField, buildFields, readFields } from "../form.js";
import { brief, python } from "../literals.js";
import { pick, schemaSampler, spaceOf, spaceSampler, valuesOf } from "../random.js";
import { NDArray } from "../wire/arrays.js";

const MAX_LEGAL_BUTTONS = 256;
const DEFAULT_STEPS_PER_SECOND = 4;

export function mountAction(player) {
  const schema = player.description.schemas.action;
  // A union of actions has no one set of fields, so it is typed whole.
  const whole = schema.properties ? null : buildField("action", {}, true);
  const fields = buildFields(schema);
  const own = fields.filter((field) => field.name !== "metadata");
  const open = own.some((field) => field.required) ? own.filter((field) => field.required) : own;
  const folded = fields.filter((field) => !open.includes(field));
  const inputs = whole ? [whole.node] : arranged(open, folded, "Optional fields");
  byId("action-fields").replaceChildren(...inputs);

  /** Step with what the form holds, except for the fields in `chosen`. */
  async function step(chosen = {}) {
    const typed = fields.filter((field) => !Object.hasOwn(chosen, field.name));
    return player.step(whole ? whole.read() : { ...readFields(typed), ...chosen });
  }

  byId("action-form").onsubmit = (event) => {
    event.preventDefault();
    step();
  };
  mountLegalActions(player, step);
  mountRandomPlay(player, step, open);
}

/** `{field, values}`, from the observation or else from a small discrete space. */
function legalActions({ description, result }) {
  const { legal_actions: declared, spaces } = description;
  if (declared) {
    const listed = result.observation[declared.observation_field];
    const values = listed instanceof NDArray ? Array.from(listed.data ?? []) : listed;
    return { field: declared.action_field, values: Array.isArray(values) ? values : [] };
  }
  const values = spaces?.action_field ? valuesOf(spaces.action) : null;
  if (!values) return { field: null, values: [] };
  const mask = result.observation[spaces.action_mask_field];
  const allowed = mask instanceof NDArray ? mask.data : mask;
  return { field: spaces.action_field, values: values.filter((_, at) => !allowed || allowed[at]) };
}

function mountLegalActions(player, step) {
  const box = byId("legal-actions");
  let shown = "";

  function update() {
    const { field, values } = legalActions(player);
    const legal = values.slice(0, MAX_LEGAL_BUTTONS);
    if (python([legal, values.length]) === shown) return;
    shown = python([legal, values.length]);
    byId("legal-title").textContent = `Legal actions (${values.length})`;
    const hadFocus = box.contains(document.activeElement);
    const buttons = legal.map((value) => {
      const onclick = () => step({ [field]: value });
      return element("button", { type: "button", onclick }, brief(value));
    });
    box.replaceChildren(...buttons);
    box.parentElement.hidden = !legal.length;
    if (hadFocus) buttons[0]?.focus();
  }

  player.onResult(throttled(100, update));
}

function mountRandomPlay(player, step, fields) {
  const schema = player.description.schemas.action;
  const autoplay = byId("autoplay");
  /** Stands for the present run, so that one which was stopped does not wake up again. */
  let run = null;

  /** A function for each field that can be drawn, or null if a needed one cannot. */
  function samplers() {
    const legal = legalActions(player);
    const found = [];
    for (const { name, required } of fields) {
      const draw =
        name === legal.field
          ? legal.values.length && (() => pick(legal.values))
          : (spaceSampler(spaceOf(player.description, name)) ??
            schemaSampler(schema.properties[name], schema));
      if (draw) found.push([name, draw]);
      else if (required) return null;
    }
    return found.length ? found : null;
  }

  const stepAtRandom = () =>
    step(Object.fromEntries(samplers().map(([name, draw]) => [name, draw()])));

  function setRun(next) {
    run = next;
    autoplay.setAttribute("aria-pressed", String(run !== null));
  }

  async function play() {
    const mine = {};
    setRun(mine);
    try {
      if (player.result.done) await player.reset();
      let due = performance.now();
      while (run === mine && !player.result.done && samplers()) {
        const result = await stepAtRandom();
        const period = 1000 / (player.description.render_fps ?? DEFAULT_STEPS_PER_SECOND);
        due = Math.max(due + period, performance.now());
        await new Promise((resolve) => setTimeout(resolve, due - performance.now()));
        if (player.result !== result) break; // The person has taken over.
      }
    } finally {
      if (run === mine) setRun(null);
    }
  }

  byId("random").onclick = () => samplers() && stepAtRandom();
  autoplay.onclick = () => (run ? setRun(null) : play());
  player.onResult((result) => {
    const possible = samplers() !== null;
    if (possible) byId("random").hidden = autoplay.hidden = false;
    byId("random").disabled = !possible || result.done;
  });
}
