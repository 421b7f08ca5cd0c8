// The episode's counters, and its rewards and return over time.

import { byId, element, throttled } from "../dom.js";
import { formatNumber } from "../literals.js";

const HEIGHT = 132;
const MARGIN = { top: 10, right: 8, bottom: 22, left: 38 };
const MIN_STEPS = 10;

export function mountPlot(player) {
  const box = byId("plot");
  const update = throttled(100, () => {
    const steps = player.episode?.steps ?? [];
    showCounters(player, steps);
    box.replaceChildren(chart(steps, Math.max(box.clientWidth, 200)));
  });
  player.onResult(update);
  new ResizeObserver(update).observe(box);
}

function showCounters({ episode, result }, steps) {
  const last = steps.at(-1);
  byId("step-count").textContent = steps.length;
  byId("last-reward").textContent = last?.reward == null ? "–" : formatNumber(last.reward);
  byId("return").textContent = formatNumber(last?.total ?? 0);
  const seed = episode?.options?.seed;
  byId("seed").textContent = seed == null ? "" : `seed ${seed}`;
  const ending = result?.truncated ? "Truncated" : result?.done ? "Done" : "";
  if (byId("ending").textContent !== ending) byId("ending").textContent = ending;
}

/** Merge steps into at most `count` columns, keeping each column's extreme rewards. */
function columnsOf(steps, count) {
  const size = Math.ceil(steps.length / count);
  const columns = [];
  steps.forEach(({ reward, total }, index) => {
    if (index % size === 0) columns.push({ low: 0, high: 0, total: columns.at(-1)?.total ?? 0 });
    const column = columns.at(-1);
    column.step = index + 1;
    if (Number.isFinite(total)) column.total = total;
    if (Number.isFinite(reward)) {
      column.low = Math.min(column.low, reward);
      column.high = Math.max(column.high, reward);
    }
  });
  return columns;
}

function chart(steps, width) {
  const right = width - MARGIN.right;
  const floor = HEIGHT - MARGIN.bottom;
  const columns = columnsOf(steps, Math.floor((right - MARGIN.left) / 2));
  const values = columns.flatMap(({ low, high, total }) => [low, high, total]);
  const low = Math.min(0, ...values);
  const high = Math.max(0, ...values) || (low ? 0 : 1);
  const length = Math.max(steps.length, MIN_STEPS);
  const x = (step) => MARGIN.left + ((right - MARGIN.left) * step) / length;
  const y = (value) => floor - ((floor - MARGIN.top) * (value - low)) / (high - low);

  const points = columns.map(({ step, total }) => `L${x(step)} ${y(total)}`);
  const line = `M${x(0)} ${y(0)}${points.join("")}`;
  const bars = (side) => {
    const drawn = columns.filter((column) => column[side]);
    const d = drawn.map((column) => `M${x(column.step)} ${y(0)}V${y(column[side])}`).join("");
    return element("path", { class: `rewards ${side}`, d });
  };
  const label = (left, top, anchor, text) =>
    element("text", { x: left, y: top, "text-anchor": anchor }, text);
  const levels = [low, high];
  if (y(0) - y(high) > 14 && y(low) - y(0) > 14) levels.push(0);
  const grid = levels.flatMap((level) => [
    element("path", { class: "grid", d: `M${MARGIN.left} ${y(level)}H${right}` }),
    label(MARGIN.left - 7, y(level) + 4, "end", tick(level)),
  ]);
  const total = columns.at(-1)?.total ?? 0;
  const summary = `A return of ${formatNumber(total)} after ${steps.length} steps`;
  return element(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": summary },
    grid,
    label(MARGIN.left, HEIGHT - 4, "start", "0"),
    label(right, HEIGHT - 4, "end", `${length} steps`),
    element("path", { class: "area", d: `${line}V${y(0)}Z` }),
    bars("low"),
    bars("high"),
    element("path", { class: "return", d: line }),
    element("circle", { cx: x(steps.length), cy: y(total), r: 3.5 }),
  );
}

const tick = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })
  .format;
