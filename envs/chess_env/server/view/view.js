// Chess in the playground: the board, the players, the moves, and undo.

import { Board } from "./board.js";
import { mountExchange } from "./exchange.js";
import { afterMove, moveRows, piecesOf, turnOf } from "./notation.js";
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

const capitalised = (word) => word[0].toUpperCase() + word.slice(1);
const other = (color) => (color === "white" ? "black" : "white");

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
  root.append(element("div", { class: "chess" }, top, board.node, bottom, side, exchange.node));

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
    board.show({
      pieces: piecesOf(observation.fen),
      legalMoves: done ? [] : observation.legal_moves,
      lastMove: observation.opponent_move ?? observation.agent_move,
      checked: observation.is_check && (turn === "white" ? "K" : "k"),
    });
    verdict.className = done ? "over" : observation.error ? "refused" : "";
    verdict.textContent = done
      ? `${RESULTS[observation.result] ?? "Stopped"} ${ENDINGS[observation.termination]}`
      : (observation.error ??
        `${capitalised(turn)} to move${observation.is_check ? ", in check" : ""}`);
  }

  function showPlayers() {
    if (!state) return;
    const { opponent, opponent_depth: depth, agent_color: own, current_player: turn } = state;
    for (const [strip, color] of [
      [bottom, board.bottom],
      [top, other(board.bottom)],
    ]) {
      const isEngine = opponent && color !== own;
      const name = isEngine ? capitalised(opponent) : opponent ? "You" : capitalised(color);
      strip.classList.toggle("to-move", color === turn && !env.result.done);
      strip.replaceChildren(
        drawPiece(element, color === "white" ? "K" : "k"),
        element("strong", {}, name),
        element(
          "span",
          { class: "note" },
          isEngine && opponent !== "random" ? `depth ${depth}` : "",
        ),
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

  env.onResult(async (result, cause) => {
    showPosition(result);
    const answer = result.observation.opponent_move;
    if (answer && cause === "step") board.slide(answer);
    state = await env.exclusive((calls) => calls.state());
    if (cause === "reset" && state.agent_color) board.turnTo(state.agent_color);
    showPlayers();
    showMoves();
    exchange.show(state);
  });
  showUndo();
}
