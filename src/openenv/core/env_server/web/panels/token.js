// Getting the token from the person, and keeping it for this tab only.

import { byId } from "../dom.js";
import { keep, kept } from "../storage.js";
import { BASE_URL } from "../wire/server.js";

const KEY = `openenv-token ${BASE_URL.pathname}`;
const PRINTABLE_ASCII = /^[ -~]+$/;

export const keptToken = () => kept("sessionStorage", KEY);
export const keepToken = (token) => keep("sessionStorage", KEY, token);

export function askForToken(problem = "") {
  const form = byId("token-form");
  const input = byId("token");
  byId("token-problem").textContent = problem;
  form.hidden = false;
  input.focus();
  input.select();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      const token = input.value.trim();
      if (PRINTABLE_ASCII.test(token)) {
        form.hidden = true;
        resolve(token);
      } else {
        byId("token-problem").textContent = "A token has only ASCII letters, digits and signs.";
      }
    };
  });
}
