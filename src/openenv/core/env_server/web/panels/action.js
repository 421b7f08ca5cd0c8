// The action's form, whose turn it is, and the legal actions.

import { choicesOf } from "../choices.js";
import { byId, element, throttled } from "../dom.js";
import {
  InputError,
  arranged,
  buildField,
  buildFields,
  markRefused,
  readFields,
} from "../form.js";
import { python } from "../literals.js";
import { mountRandomPlay } from "./autoplay.js";

const MAX_LEGAL_BUTTONS = 256;

export function mountAction(player, newEpisode) {
  const form = new ActionForm(player);
  byId("action-form").onsubmit = (event) => {
    event.preventDefault();
    form.step(player.calls);
  };
  mountLegalActions(player, form);
  mountRandomPlay(player, form, newEpisode);
  player.onChange(() => {
    byId("step").disabled = Boolean(player.result && !player.episode);
    showTurn(player);
  });
}

function showTurn({ description, episode, result }) {
  const acting = (description.agents && episode && result?.observation.to_act) || [];
  const text = acting.length ? `${acting.join(", ")} to act` : "";
  if (byId("turn").textContent !== text) byId("turn").textContent = text;
}

/** The fields of the action, or with several agents a field for each whose turn it is. */
class ActionForm {
  schema = null;
  /** The fields that are not folded away. */
  open = [];

  #player;
  #fields = [];
  #whole = null;

  constructor(player) {
    this.#player = player;
    player.onChange(() => this.#build());
    player.onResult(() => {
      for (const field of this.#whole ? [this.#whole] : this.#fields) field.unmark();
    });
    this.#build();
  }

  /** Step with what the form holds, except for the fields in `chosen`. */
  async step(calls, chosen = {}) {
    const own = this.#fields.filter((field) => !Object.hasOwn(chosen, field.name));
    const typed = this.#whole ? this.#whole.read() : readFields(own);
    const values = this.#whole ? typed : { ...typed, ...chosen };
    const several = Boolean(this.#player.description.agents);
    try {
      return await calls.step(several ? { actions: values } : values);
    } catch (error) {
      markRefused(this.#whole ? [] : own, typed, error);
      throw error;
    }
  }

  #build() {
    const { description, result } = this.#player;
    const schema = description.agents
      ? turnSchema(description.agents, result?.observation.to_act ?? [])
      : description.schemas.action;
    const same = schema === this.schema || python(schema) === python(this.schema);
    this.schema = schema;
    if (same) return;
    // A union of actions has no one set of fields, so it is typed whole.
    this.#whole = schema.properties ? null : buildField("action", {}, true);
    this.#fields = buildFields(schema);
    const own = this.#fields.filter((field) => field.name !== "metadata");
    this.open = own.some((field) => field.required) ? own.filter((field) => field.required) : own;
    const folded = this.#fields.filter((field) => !this.open.includes(field));
    const box = byId("action-fields");
    const hadFocus = box.contains(document.activeElement);
    box.replaceChildren(
      ...(this.#whole ? [this.#whole.node] : arranged(this.open, folded, "Optional fields")),
    );
    if (hadFocus) box.querySelector("[name]")?.focus();
  }
}

function turnSchema({ spaces }, acting) {
  const kinds = { discrete: { type: "integer" }, text: { type: "string" } };
  const kindOf = (agent) => kinds[spaces[agent]?.action.kind] ?? {};
  const properties = Object.fromEntries(acting.map((agent) => [agent, kindOf(agent)]));
  return { properties, required: acting };
}

function mountLegalActions(player, form) {
  const box = byId("legal-actions");
  let shown = "";
  /** Agents that act together are chosen for one by one, and the last choice takes the step. */
  let chosen = {};

  const choices = () =>
    player.episode && player.result ? choicesOf(player.description, player.result.observation) : [];

  function choose(name, { value, label }, button) {
    player.takeOver();
    const values = (chosen = { ...chosen, [name]: value });
    const needed = choices().map((choice) => choice.name);
    if (needed.length > 1 && needed.some((one) => !Object.hasOwn(values, one))) {
      for (const other of button.parentElement.querySelectorAll("button")) {
        other.setAttribute("aria-pressed", String(other === button));
      }
      return;
    }
    chosen = {};
    player.exclusive((calls) => {
      // An earlier step may have been under way when the button was pressed.
      const options = choices().find((choice) => choice.name === name)?.options ?? [];
      if (options.some((one) => python(one.value) === python(value))) {
        return form.step(calls, values);
      }
      throw new InputError(`${label} is no longer legal, as another step came first.`);
    });
  }

  function buttonsFor({ name, options }, several) {
    const buttons = options.slice(0, MAX_LEGAL_BUTTONS).map((option) => {
      const onclick = ({ currentTarget }) => choose(name, option, currentTarget);
      const title = python(option.value);
      return element("button", { type: "button", title, onclick }, option.label);
    });
    const caption = several && element("span", { class: "note" }, name);
    return element("div", several ? { role: "group", "aria-label": name } : {}, caption, buttons);
  }

  const update = throttled(100, () => {
    const listed = choices();
    if (python(listed) === shown) return;
    shown = python(listed);
    const count = listed.reduce((sum, { options }) => sum + options.length, 0);
    byId("legal-title").textContent = `Legal actions (${count})`;
    const hadFocus = box.contains(document.activeElement);
    box.replaceChildren(...listed.map((choice) => buttonsFor(choice, listed.length > 1)));
    box.parentElement.hidden = !count;
    if (hadFocus) box.querySelector("button")?.focus();
  });

  player.onChange(() => {
    chosen = {};
    for (const one of box.querySelectorAll("[aria-pressed]")) one.removeAttribute("aria-pressed");
    update();
  });
}
