// Chess in the playground: the board, the players, the moves, and undo.

import { Board } from "./board.js";
import { mountExchange } from "./exchange.js";
import { afterMove, headersOf, moveRows, piecesOf, turnOf } from "./notation.js";
import { drawPiece } from "./pieces.js";
import { Undo } from "./undo.js";

const RESULTS = { "1-0": "White wins", "0-1": "Black wins", "1/2-1/2": "Draw" };
const ENDINGS = {
  checkmate: "by checkmate",
  stalemate: "by stalemate",
  insufficient_material: "by insufficient material",
  threefold_repetition: "by repetition",
  fifty_moves: "by the fifty-move rule",
  max_moves: "at the move limit",
  max_refused_moves: "after too many refused moves",
};
/** An opponent, as the server names it in a PGN. */
const ENGINE = /^(moonfish|stockfish|random)(?: (\w+ \d+))?$/;

const capitalised = (word) => word[0].toUpperCase() + word.slice(1);
const other = (color) => (color === "white" ? "black" : "white");

/** A player's name and strength. A loaded game that is over keeps the players that it names. */
function playerOf(state, color) {
  const { opponent, opponent_depth: depth, opponent_elo: elo } = state;
  const headers = headersOf(state.pgn);
  if (headers.Result !== "*" && state.step_count === state.refused_moves) {
    const named = headers[capitalised(color)];
    const [, engine, strength] = ENGINE.exec(named) ?? [];
    if (engine) return [capitalised(engine), strength];
    if (named === "agent" && headers.White !== headers.Black) return ["You"];
    return [["agent", "?", ""].includes(named) ? capitalised(color) : named];
  }
  if (!opponent) return [capitalised(color)];
  if (color === state.agent_color) return ["You"];
  return [capitalised(opponent), opponent !== "random" && (elo ? `elo ${elo}` : `depth ${depth}`)];
}

export default function mount(root, env) {
  const { element } = env;
  const button = (label, onclick) => element("button", { type: "button", onclick }, label);

  const board = new Board(element, play);
  const undo = new Undo(env, showUndo);
  const exchange = mountExchange(env);
  const [top, bottom] = [0, 1].map(() => element("div", { class: "player" }));
  const verdict = element("p", { id: "verdict", role: "status" });
  const moves = element("ol", { id: "moves", tabindex: 0, "aria-label": "Moves" });
  const undoButton = button("Undo", () => undo.back());
  const buttons = [undoButton, button("Flip", flip), button("New game", () => env.newEpisode())];
  const side = element(
    "div",
    { class: "side" },
    verdict,
    moves,
    element("div", { class: "tools" }, buttons),
  );
  const table = element("div", { class: "chess" }, top, board.node, bottom, side, exchange.node);
  root.append(table);

  let state = null;
  let thinking = false;

  async function play(move) {
    const { observation } = env.result;
    const pieces = afterMove(piecesOf(observation.fen), move);
    board.show({ pieces, legalMoves: [], lastMove: move });
    thinking = true;
    showUndo();
    if (state?.opponent) verdict.textContent = `${capitalised(state.opponent)} is thinking…`;
    try {
      await env.exclusive(async (calls) => {
        if (env.result.observation.fen === observation.fen) return calls.step({ move });
        showPosition(env.result);
        verdict.textContent = `The position changed before ${move}. ${verdict.textContent}`;
      });
    } catch (error) {
      showPosition(env.result);
      throw error;
    } finally {
      thinking = false;
      showUndo();
    }
  }

  function flip() {
    board.turnTo(other(board.bottom));
    showPlayers();
  }

  function showUndo() {
    undoButton.disabled = thinking || !undo.possible;
    undoButton.title = undo.obstacle ?? "";
  }

  function showPosition({ observation, done }) {
    const turn = turnOf(observation.fen);
    table.classList.remove("leaving");
    board.show({
      pieces: piecesOf(observation.fen),
      legalMoves: done ? [] : observation.legal_moves,
      lastMove: observation.opponent_move ?? observation.agent_move,
      checked: observation.is_check && (turn === "white" ? "K" : "k"),
    });
    showVerdict({ observation, done });
  }

  function showVerdict({ observation, done }) {
    const turn = turnOf(observation.fen);
    verdict.className = done ? "over" : observation.error ? "refused" : "";
    verdict.textContent = done
      ? `${RESULTS[observation.result] ?? "Stopped"} ${ENDINGS[observation.termination]}`
      : (observation.error ??
        `${capitalised(turn)} to move${observation.is_check ? ", in check" : ""}`);
    // A loaded game may have ended off the board, as by resignation.
    const ending = state?.fen === observation.fen && RESULTS[headersOf(state.pgn).Result];
    if (ending && !done && !observation.error) verdict.prepend(`${ending}, says the PGN. `);
  }

  function showPlayers() {
    if (!state) return;
    for (const [strip, color] of [
      [bottom, board.bottom],
      [top, other(board.bottom)],
    ]) {
      const [name, strength] = playerOf(state, color);
      strip.classList.toggle("to-move", color === state.current_player && !env.result.done);
      strip.replaceChildren(
        drawPiece(element, color === "white" ? "K" : "k"),
        element("strong", {}, name),
        element("span", { class: "note" }, strength),
      );
    }
  }

  function showMoves() {
    const rows = moveRows(state.pgn).map(({ number, white, black }) => {
      const halves = [white ?? "…", black].map((move) => move && element("span", {}, move));
      return element("li", {}, element("span", { class: "note" }, number), halves);
    });
    moves.replaceChildren(...rows);
    moves.scrollTop = moves.scrollHeight;
  }

  env.onResetSent((options, outcome) => {
    const { opponent, agent_color: own } = { ...env.description.settings, ...options };
    const mayOpen = opponent && own !== "white" && !options.agent_first;
    table.classList.add("leaving");
    board.freeze();
    verdict.className = "";
    verdict.textContent = mayOpen ? `${capitalised(opponent)} is thinking…` : "Setting up…";
    outcome.catch(() => {
      if (env.result) showPosition(env.result);
      else verdict.textContent = "";
    });
  });

  env.onResult(async (result, cause) => {
    if (cause !== "reset") showPosition(result);
    const answer = result.observation.opponent_move;
    if (answer && cause === "step") board.slide(answer);
    state = await env.exclusive((calls) => calls.state());
    if (cause === "reset") {
      // Only now, so that the page never shows parts of two games.
      showPosition(result);
      if (state.agent_color) board.turnTo(state.agent_color);
    } else if (cause === "restore" && !thinking) showVerdict(result);
    showPlayers();
    showMoves();
    exchange.show(state);
  });
  showUndo();
}
