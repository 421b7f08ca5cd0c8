// What went wrong, and how the link is, in words.

import { byId, element } from "../dom.js";
import { clipped } from "../literals.js";

const TITLES = {
  VALIDATION_ERROR: "Refused, and nothing changed",
  MESSAGE_TOO_LARGE: "Refused, and nothing changed",
  EXECUTION_ERROR: "The environment raised an error",
  FACTORY_ERROR: "The environment could not start",
  CAPACITY_REACHED: "The server is at its limit",
  CONNECTION_FAILED: "No connection",
  SESSION_LOST: "The session has ended",
  STEP_TIMEOUT: "The session has ended",
  UNAUTHORIZED: "The session has ended",
  UNSUPPORTED: "Not supported",
};
const STATUSES = {
  connecting: "Connecting",
  connected: "Connected",
  reconnecting: "Link lost, reconnecting",
  ended: "Not connected",
  locked: "Token needed",
};

/** A notice that offers the only way on stays until that way is taken. */
let pinned = false;

export function showStatus(status) {
  byId("status").textContent = STATUSES[status];
  document.body.dataset.status = status;
}

function show(kind, title, message, button) {
  const words = [element("strong", {}, title), element("p", {}, clipped(message, 4000))];
  const notice = element("div", { class: `notice ${kind}` }, element("div", {}, words), button);
  byId("notices").replaceChildren(notice);
}

const titleOf = (error) => TITLES[error?.code] ?? "Something went wrong";
const dismissal = () => element("button", { type: "button", onclick: clearNotice }, "Dismiss");

export function showError(error) {
  if (!pinned) show("error", titleOf(error), String(error?.message ?? error), dismissal());
}

export function showWarning(message) {
  if (!pinned) show("warning", "Note", message, dismissal());
}

export function showDeadEnd(error, label, wayOn) {
  function onclick() {
    pinned = false;
    clearNotice();
    wayOn();
  }
  pinned = true;
  const button = element("button", { type: "button", class: "primary", onclick }, label);
  show("error", titleOf(error), error.message, button);
}

export function clearNotice() {
  if (!pinned) byId("notices").replaceChildren();
}
