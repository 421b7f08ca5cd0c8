// Starts the page: the token, this tab's session, the panels, and the first episode.

import { byId } from "./dom.js";
import { mountAction } from "./panels/action.js";
import { mountInspector } from "./panels/inspector.js";
import { clearNotice, showDeadEnd, showError, showStatus, showWarning } from "./panels/notices.js";
import { mountPlot } from "./panels/plot.js";
import { mountReset } from "./panels/reset.js";
import { mountPlainStage, mountView } from "./panels/stage.js";
import { mountTheme } from "./panels/theme.js";
import { askForToken, keepToken, keptToken } from "./panels/token.js";
import { Player } from "./player.js";
import { unreachable } from "./wire/server.js";
import { Session } from "./wire/session.js";

const player = new Player();
let session = null;
let token = keptToken();
let firstReset = null;

// Every failure that nothing catches ends here, a view's too. One with a `code` is an answer
// and not a fault of the page, so it stays out of the console.
addEventListener("unhandledrejection", (event) => {
  if (typeof event.reason?.code === "string") event.preventDefault();
  showError(event.reason);
});
addEventListener("error", (event) => event.error && showError(event.error));
addEventListener("pagehide", () => session?.close());
addEventListener("pageshow", (event) => event.persisted && location.reload());

function onStatus(status, error) {
  showStatus(status);
  if (error) showDeadEnd(error, "Start a new session", start);
}

async function openSession(needsToken) {
  let problem = "";
  for (;;) {
    if (problem || (needsToken && !token)) {
      showStatus("locked");
      token = await askForToken(problem);
    }
    showStatus("connecting");
    session = new Session(token, onStatus);
    try {
      await session.open();
      if (token) keepToken(token);
      return;
    } catch (error) {
      if (error.code !== "UNAUTHORIZED") throw error;
      problem = token ? error.message : "The server now needs a token.";
    }
  }
}

async function mountPanels(config) {
  const { name } = player.description;
  document.title = `${name} · OpenEnv playground`;
  byId("name").textContent = name;
  byId("about").textContent = (await player.ask("metadata").catch(() => null))?.description ?? "";
  player.onResult(() =>
    player.warnings.length ? showWarning(player.warnings.join(" ")) : clearNotice(),
  );
  byId("workspace").hidden = false;

  let options = null;
  let viewFault = null;
  try {
    if (config.has_view) options = await mountView(player, config.has_view_style);
  } catch (error) {
    viewFault = error;
  }
  if (!options) mountPlainStage(player);
  mountAction(player);
  mountReset(player);
  mountPlot(player);
  mountInspector(player, { hasView: options !== null, needsToken: Boolean(token) });
  firstReset = options ?? {};
  return viewFault;
}

async function start() {
  let viewFault = null;
  try {
    const config = await readConfig();
    await openSession(config.needs_token);
    await player.attach(session);
    if (!firstReset) viewFault = await mountPanels(config);
  } catch (error) {
    session?.close();
    showStatus("ended");
    return showDeadEnd(error, "Try again", start);
  }
  await player.reset({ ...firstReset, ...player.settings });
  if (viewFault) throw new Error(`This environment's view failed to load: ${viewFault.message}`);
}

async function readConfig() {
  try {
    return await (await fetch("config.json")).json();
  } catch {
    throw unreachable();
  }
}

mountTheme();
start();
