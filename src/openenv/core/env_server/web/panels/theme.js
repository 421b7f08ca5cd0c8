// The page follows the system's light or dark, until the person asks for the other.

import { byId } from "../dom.js";
import { keep, kept } from "../storage.js";

const KEY = "openenv-theme";

export function mountTheme() {
  const { dataset } = document.documentElement;
  const chosen = kept("localStorage", KEY);
  if (chosen) dataset.theme = chosen;
  byId("theme").onclick = () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
    // Going back to the system's own means following it again.
    keep("localStorage", KEY, dataset.theme === system ? "" : dataset.theme);
  };
}
