// The episode's counters, and its rewards and return over time.

import { byId, element, throttled } from "../dom.js";
import { formatNumber } from "../literals.js";

const HEIGHT = 156;
const MARGIN = { right: 8, left: 38 };
// Rewards have a band and a scale of their own, since a long episode's return dwarfs them.
const RETURN_BAND = { top: 8, bottom: 88 };
const REWARD_BAND = { top: 106, bottom: 134 };
const MIN_STEPS = 10;

export function mountPlot(player) {
  const box = byId("plot");
  const update = throttled(250, () => {
    const steps = player.episode?.steps ?? [];
    showCounters(player, steps);
    box.replaceChildren(chart(steps, Math.max(box.clientWidth, 200)));
  });
  player.onChange(update);
  new ResizeObserver(update).observe(box);
}

function showCounters({ description, episode, result }, steps) {
  const last = steps.at(-1);
  byId("step-count").textContent = steps.length;
  byId("last-reward").textContent = last?.reward == null ? "–" : formatNumber(last.reward);
  byId("return").textContent = formatNumber(last?.total ?? 0);
  byId("seed").textContent = seedOf(episode);
  const returns = Object.entries(last?.totals ?? {}).map(([agent, total]) =>
    element("div", {}, element("dt", {}, agent), element("dd", {}, formatNumber(total))),
  );
  byId("returns").replaceChildren(...returns);
  const [plotted] = Object.keys(last?.totals ?? {});
  byId("plotted").textContent = plotted ? `Each agent's return. The plot is ${plotted}'s.` : "";
  // One number would not say whose it is.
  for (const id of ["last-reward", "return"]) {
    byId(id).parentElement.hidden = Boolean(description.agents);
  }
  const ending = !episode ? "" : result?.truncated ? "Truncated" : result?.done ? "Done" : "";
  if (byId("ending").textContent !== ending) byId("ending").textContent = ending;
}

function seedOf(episode) {
  let first = episode;
  while (first?.earlier) first = first.earlier;
  const seed = first?.options?.seed;
  return seed == null ? "" : `seed ${seed}${first === episode ? "" : ", continued"}`;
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

const label = (x, y, anchor, text) => element("text", { x, y, "text-anchor": anchor }, text);

/** Return the function from a value to its height within `band`, and the band's grid. */
function scale(values, band, right) {
  const low = Math.min(0, ...values);
  const high = Math.max(0, ...values) || (low ? 0 : 1);
  const y = (value) => band.bottom - ((band.bottom - band.top) * (value - low)) / (high - low);
  const levels = [low, high];
  if (y(0) - y(high) >= 13 && y(low) - y(0) >= 13) levels.push(0);
  const grid = levels.flatMap((level) => [
    element("path", { class: "grid", d: `M${MARGIN.left} ${y(level)}H${right}` }),
    label(MARGIN.left - 7, y(level) + 4, "end", tick(level)),
  ]);
  return { y, grid };
}

function chart(steps, width) {
  const right = width - MARGIN.right;
  const columns = columnsOf(steps, Math.floor((right - MARGIN.left) / 2));
  const totals = columns.map(({ total }) => total);
  const extremes = columns.flatMap(({ low, high }) => [low, high]);
  const returns = scale(totals, RETURN_BAND, right);
  const rewards = scale(extremes, REWARD_BAND, right);
  const length = Math.max(steps.length, MIN_STEPS);
  const x = (step) => MARGIN.left + ((right - MARGIN.left) * step) / length;

  const points = columns.map(({ step, total }) => `L${x(step)} ${returns.y(total)}`);
  const line = `M${x(0)} ${returns.y(0)}${points.join("")}`;
  const bars = ["low", "high"].map((side) => {
    const bar = (column) => `M${x(column.step)} ${rewards.y(0)}V${rewards.y(column[side])}`;
    const drawn = columns.filter((column) => column[side]);
    return element("path", { class: `rewards ${side}`, d: drawn.map(bar).join("") });
  });
  const total = totals.at(-1) ?? 0;
  const summary = `A return of ${formatNumber(total)} after ${steps.length} steps`;
  return element(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": summary },
    returns.grid,
    rewards.grid,
    label(right, HEIGHT - 4, "end", `${length} steps`),
    element("path", { class: "area", d: `${line}V${returns.y(0)}Z` }),
    element("path", { class: "return", d: line }),
    element("circle", { cx: x(steps.length), cy: returns.y(total), r: 3.5 }),
    bars,
  );
}

const tick = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })
  .format;
