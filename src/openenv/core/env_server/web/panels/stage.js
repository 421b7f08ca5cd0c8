// The middle of the page: the environment's own view, or else its picture and observation.

import { byId, element, throttled } from "../dom.js";
import { draw, picturesOf } from "../images.js";
import { showFields } from "../values.js";

/** Mount the view, and return the options that it wants for the first reset. */
export async function mountView(player, newEpisode, hasStyle) {
  const [view] = await Promise.all([import("../view/view.js"), hasStyle && loadStyle()]);
  const stage = byId("stage");
  await view.default(stage, viewInterface(player, newEpisode));
  // Picking up a piece is taking over, well before any move is sent.
  for (const type of ["pointerdown", "click", "change"]) {
    stage.addEventListener(type, () => player.takeOver(), { capture: true });
  }
  return view.firstReset ?? {};
}

function loadStyle() {
  return new Promise((onload) => {
    const link = { rel: "stylesheet", href: "view/view.css", onload, onerror: onload };
    document.head.append(element("link", link));
  });
}

/** All that a view may use. docs/reference/playground.md promises each of these. */
function viewInterface(player, newEpisode) {
  return Object.freeze({
    get description() {
      return player.description;
    },
    get result() {
      return player.result;
    },
    onResult: (listener) => player.onResult(listener),
    onResetSent: (listener) => player.onResetSent(listener),
    ...player.calls,
    newEpisode,
    exclusive: (task) => player.exclusive(task),
    draw: (canvas, array) => draw(canvas, array),
    element,
  });
}

/** Of several agents, those to act come first, and each one's words before its numbers. */
function forReading({ description, result }) {
  const { agents, to_act: acting, ...rest } = result?.observation ?? {};
  if (!description.agents || !agents) return result?.observation ?? {};
  const names = [...new Set([...acting, ...Object.keys(agents)])];
  const parts = names.map((name) => {
    const { text, ...others } = agents[name] ?? {};
    return [name, text ? { text, ...others } : others];
  });
  return { to_act: acting, agents: Object.fromEntries(parts), ...rest };
}

export function mountPlainStage(player) {
  const picture = element("figure", { class: "pictures rendered", hidden: true });
  const fields = element("div", { id: "observation" });
  const heading = element("h2", {}, "Observation");
  byId("stage").replaceChildren(element("div", { class: "plain" }, heading, picture, fields));
  let renders = true;

  async function showPicture() {
    try {
      const canvases = picturesOf(await player.ask("render"), "The environment's picture");
      picture.replaceChildren(...(canvases ?? []));
      picture.hidden = !canvases;
    } catch (error) {
      renders = false; // Say it once, not at every step.
      if (error.code !== "UNSUPPORTED") throw error;
    }
  }

  const update = throttled(15, async () => {
    fields.replaceChildren(showFields(forReading(player)));
    if (renders) await showPicture();
  });
  player.onResult((result, cause) => {
    if (cause === "reset") renders = true;
    update();
  });
}
