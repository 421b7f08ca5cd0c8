// The tabs: history, observation, state and code. Only the visible one is kept up to date.

import { byId, element, throttled } from "../dom.js";
import { formatNumber } from "../literals.js";
import { showFields } from "../values.js";
import { coloured, copyText, pythonCode } from "./code.js";

const HISTORY_PAGE = 25;
const TAB_KEYS = { ArrowLeft: -1, ArrowRight: 1 };

/** `without` names the tabs to leave out. `needsToken()` says whether the script must give one. */
export function mountInspector(player, { without, needsToken }) {
  for (const name of without) for (const part of ["tab", "panel"]) byId(`${name}-${part}`).remove();
  const tabs = [...document.querySelectorAll('[role="tab"]')];
  let selected = tabs[0];
  let historyRows = HISTORY_PAGE;

  const painters = {
    "history-tab": () => showHistory(player.episode?.steps ?? [], historyRows),
    "observation-tab": () => {
      byId("observation-panel").replaceChildren(showFields(player.result.observation));
    },
    "state-tab": async () => {
      byId("state-panel").replaceChildren(showFields(await player.ask("state")));
    },
    "code-tab": showCode,
  };
  const update = throttled(250, () => player.result && painters[selected.id]());

  function showCode() {
    const code = pythonCode(player.episode, needsToken(), Boolean(player.description.agents));
    byId("may-differ").hidden = !player.description.limits?.nondeterministic;
    byId("repeats").hidden = !byId("may-differ").hidden;
    if (code === byId("code").textContent) return;
    byId("code").replaceChildren(...coloured(code));
    byId("copy").textContent = "Copy";
  }

  function select(chosen) {
    selected = chosen;
    for (const tab of tabs) {
      tab.setAttribute("aria-selected", String(tab === chosen));
      tab.tabIndex = tab === chosen ? 0 : -1;
      byId(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
    }
    update();
  }

  tabs.forEach((tab, index) => {
    tab.onclick = () => select(tab);
    tab.onkeydown = ({ key }) => {
      if (!(key in TAB_KEYS)) return;
      select(tabs.at((index + TAB_KEYS[key]) % tabs.length));
      selected.focus();
    };
  });
  byId("earlier").onclick = () => {
    historyRows *= 4;
    update();
  };
  byId("copy")?.addEventListener("click", async () => {
    // The panel lags behind live play, and a step may still be under way.
    await player.exclusive(showCode);
    byId("copy").textContent = (await copyText(byId("code"))) ? "Copied" : "Selected";
  });
  player.onResult((result, cause) => {
    if (cause === "reset") historyRows = HISTORY_PAGE;
  });
  player.onChange(update);
  select(selected);
}

function signed(reward, whose = "") {
  const sign = reward > 0 ? "gain" : reward < 0 ? "loss" : null;
  const amount = reward === null ? "–" : (reward > 0 ? "+" : "") + formatNumber(reward);
  return element("div", { class: sign }, whose + amount);
}

function showHistory(steps, count) {
  const latest = steps.slice(-count).reverse();
  const rows = latest.map(({ action, changes, reward, rewards }, age) => {
    const paid = Object.entries(rewards).filter(([, amount]) => amount);
    const amounts = paid.map(([agent, amount]) => signed(amount, `${agent} `));
    return element(
      "tr",
      {},
      element("td", {}, steps.length - age),
      element("td", { title: action }, action),
      element("td", { title: changes }, changes),
      element("td", {}, paid.length ? amounts : signed(reward)),
    );
  });
  byId("history").replaceChildren(...rows);
  byId("no-history").hidden = steps.length > 0;
  byId("earlier").hidden = steps.length <= count;
}
