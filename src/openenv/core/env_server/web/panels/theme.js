// The page follows the system's light or dark, until the person asks for the other.

import { byId } from "../dom.js";

export function mountTheme() {
  const { dataset } = document.documentElement;
  byId("theme").onclick = () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
  };
}
