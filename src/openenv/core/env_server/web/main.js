// Starts the page: the token, this tab's session, the panels, and the first episode.

import { byId } from "./dom.js";
import { mountAction } from "./panels/action.js";
import { mountInspector } from "./panels/inspector.js";
import { clearNotice, showDeadEnd, showError, showStatus, showWarning } from "./panels/notices.js";
import { mountPlot } from "./panels/plot.js";
import { mountReset } from "./panels/reset.js";
import { mountPlainStage, mountView } from "./panels/stage.js";
import { mountTheme } from "./panels/theme.js";
import { mountTimeline } from "./panels/timeline.js";
import { askForToken, keepToken, keptToken } from "./panels/token.js";
import { Player } from "./player.js";
import { Recorded } from "./recorded.js";
import { unreachable } from "./wire/server.js";
import { Session } from "./wire/session.js";

let player = null;
let session = null;
let token = keptToken();
/** Starts play in a new session. It is null until the panels are mounted. */
let begin = null;
/** What the panels and the view were mounted for. */
let mountedFor = null;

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
  if (error?.code === "UNAUTHORIZED") start();
  else if (error) showDeadEnd(error, "Start a new session", start);
}

async function openSession(needsToken) {
  let problem = "";
  for (;;) {
    const isTyped = problem || (needsToken && !token);
    if (isTyped) {
      clearNotice();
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
      if (!token) problem = "The server now needs a token.";
      else problem = isTyped ? error.message : "The server's token has changed.";
    }
  }
}

async function showTitle() {
  const { name } = player.description;
  document.title = `${name} · OpenEnv playground`;
  byId("name").textContent = name;
  byId("about").textContent = (await player.ask("metadata").catch(() => null))?.description ?? "";
}

async function mountLive(config) {
  player.onResult(() =>
    player.warnings.length ? showWarning(player.warnings.join(" ")) : clearNotice(),
  );
  const newEpisode = mountReset(player);
  mountAction(player, newEpisode);
  let firstReset = null;
  let viewFault = null;
  try {
    if (config.has_view) firstReset = await mountView(player, newEpisode, config.has_view_style);
  } catch (error) {
    viewFault = error;
  }
  // Without a view, the observation has the stage.
  if (!firstReset) mountPlainStage(player);
  mountInspector(player, { without: firstReset ? [] : ["observation"], needsToken: () => token });
  player.onChange(showWhetherRunning);

  return async () => {
    // Settings carry over from an earlier session, where the view's may have been replaced.
    const isDue = ([name]) => !player.result || !(name in player.description.settings);
    const options = Object.fromEntries(Object.entries(firstReset ?? {}).filter(isDue));
    await newEpisode(options).finally(showWhetherRunning);
    if (viewFault) throw new Error(`This environment's view failed to load: ${viewFault.message}`);
  };
}

function showWhetherRunning() {
  byId("no-episode").hidden = Boolean(player.episode);
  byId("stage").classList.toggle("stale", !player.episode);
}

function mountRecording() {
  for (const id of ["action-form", "reset-form"]) byId(id).remove();
  byId("timeline").hidden = false;
  mountTimeline(player);
  mountPlainStage(player);
  mountInspector(player, { without: ["observation", "code"] });
  return () => player.open(1);
}

async function start() {
  try {
    const config = await readConfig();
    player ??= config.is_recording ? new Recorded() : new Player();
    await openSession(config.needs_token);
    const { data: description } = await session.call("describe");
    const served = JSON.stringify([description.name, config.has_view, config.is_recording]);
    // Another environment has the address now, and a view cannot be unmounted.
    if ((mountedFor ??= served) !== served) return location.reload();
    player.attach(session, description);
    await showTitle();
    if (!begin) {
      byId("workspace").hidden = false;
      begin = config.is_recording ? mountRecording() : await mountLive(config);
      mountPlot(player);
    }
  } catch (error) {
    session?.close();
    showStatus("ended");
    return showDeadEnd(error, "Try again", start);
  }
  await begin();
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
