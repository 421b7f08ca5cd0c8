// The middle of the page: the environment's own view, or else its picture and observation.

import { byId, element, throttled } from "../dom.js";
import { draw, picturesOf } from "../images.js";
import { showFields } from "../values.js";

/** Mount the view, and return the options that it wants for the first reset. */
export async function mountView(player, hasStyle) {
  const [view] = await Promise.all([import("../view/view.js"), hasStyle && loadStyle()]);
  await view.default(byId("stage"), viewInterface(player));
  return view.firstReset ?? {};
}

function loadStyle() {
  return new Promise((onload) => {
    const link = { rel: "stylesheet", href: "view/view.css", onload, onerror: onload };
    document.head.append(element("link", link));
  });
}

/** All that a view may use. docs/playground.md promises each of these. */
function viewInterface(player) {
  return Object.freeze({
    get description() {
      return player.description;
    },
    get result() {
      return player.result;
    },
    onResult: (listener) => player.onResult(listener),
    reset: (options) => player.reset(options),
    step: (action) => player.step(action),
    state: () => player.ask("state"),
    render: () => player.ask("render"),
    snapshot: () => player.snapshot(),
    restore: (handle) => player.restore(handle),
    release: (handle) => player.release(handle),
    draw: (canvas, array) => draw(canvas, array),
    element,
  });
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
    fields.replaceChildren(showFields(player.result.observation));
    if (renders) await showPicture();
  });
  player.onResult((result, cause) => {
    if (cause === "reset") renders = true;
    update();
  });
}
