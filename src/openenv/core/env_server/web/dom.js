// Building the page. Children that are strings become text nodes, never markup.

const SVG_TAGS = new Set(["svg", "g", "path", "circle", "ellipse", "line", "rect", "text"]);

export const byId = (id) => document.getElementById(id);

/** An attribute that is a function listens (`onclick`), and one that is false or null is left out. */
export function element(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat()) {
    if (child !== false && child != null) node.append(child);
  }
  return node;
}

/** Make `button` a switch. A held Enter would click it again and again. */
export function onToggle(button, listener) {
  button.onclick = listener;
  button.onkeydown = (event) => {
    if (event.key === "Enter" && event.repeat) event.preventDefault();
  };
}

/** Return a trigger that runs `task` at once, but no more often than every `pauseMs`. */
export function throttled(pauseMs, task) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await task();
        await new Promise((resolve) => setTimeout(resolve, pauseMs));
      }
    } finally {
      running = false;
    }
  };
}
