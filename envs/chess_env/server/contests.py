"""The two environments that ``python -m chess_env.evaluate`` serves for itself."""

from __future__ import annotations

import hashlib
import os
import random
import shutil
from collections.abc import Mapping
from typing import Any

import chess

from chess_env.models import ChessAction, ChessObservation, ChessState
from chess_env.server.chess_environment import ChessEnvironment
from chess_env.server.moves import RefusedMove, parse_move
from chess_env.server.stockfish import PATH_VARIABLE
from openenv.core.env_server import Description, EnvironmentMetadata, create_app
from openenv.errors import InvalidRequest
from openenv.evaluation import Fields, code_digests, load_policy

#: The policy that plays the other side. It is code, so no reset option can name it.
POLICY_VARIABLE = "CHESS_OPPONENT_POLICY"
_policy = load_policy(name) if (name := os.environ.get(POLICY_VARIABLE)) else None


def _opponents_code() -> dict[str, str]:
    """Return digests of the other side's policy or engine, so that resuming notices a change."""
    digests = code_digests(None, opponent=_policy).get("opponent", {})
    if engine := shutil.which(os.environ.get(PATH_VARIABLE, "")):
        with open(engine, "rb") as file:
            digests["the engine"] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return digests


_OPPONENTS_CODE = _opponents_code()


class MatchState(ChessState):
    """A game of a match."""

    #: 1, 0.5 or 0. A game that the agent has not played to an end is its loss.
    points: float = 0.0
    termination: str | None = None


class _Contest(ChessEnvironment):
    def describe(self) -> Description:
        """Return chess's description, with returns from 0 to 1."""
        return super().describe().model_copy(update={"lowest_return": 0.0})


class MatchEnvironment(_Contest):
    """A game whose one reward is the agent's points, against any opponent or another policy."""

    _color = chess.WHITE

    def describe(self) -> Description:
        """Return the description, with the opponent's code as its versions."""
        return super().describe().model_copy(update={"versions": _OPPONENTS_CODE})

    def reset(
        self,
        seed: int | None = None,
        episode_id: str | None = None,
        *,
        fen: str | bytes | None = None,
        pgn: str | bytes | None = None,
        opponent_name: str | None = None,
        **settings: Any,
    ) -> ChessObservation:
        """Start a game. ``opponent_name`` only tells one evaluation's settings from another's."""
        self._color = settings["agent_color"] == "white"
        if _policy is not None:
            settings |= {"opponent": None, "opponent_elo": None}
            random.seed(seed)
        return self._answered(super().reset(seed, episode_id, fen=fen, pgn=pgn, **settings))

    def step(self, action: ChessAction) -> ChessObservation:
        """Play a move and the opponent's answer."""
        return self._answered(super().step(action))

    @property
    def state(self) -> MatchState:
        """The game so far, and the agent's points."""
        ending = self._game and self._game.termination
        return MatchState(**dict(super().state), points=self._points(), termination=ending)

    def get_metadata(self) -> EnvironmentMetadata:
        """Return what a model is told of the game."""
        about = "Play chess to win, as the side to move. Too many illegal moves lose the game."
        return EnvironmentMetadata(name="chess_match", description=about)

    def _points(self) -> float:
        game = self._game
        if game is None or game.termination in (None, "max_refused_moves"):
            return 0.0
        return float(game.board.turn != self._color) if game.termination == "checkmate" else 0.5

    def _answered(self, seen: ChessObservation) -> ChessObservation:
        if _policy and self._game and not seen.done and self._game.board.turn != self._color:
            chosen = _policy(Fields(seen))
            whole = isinstance(chosen, Mapping | ChessAction)
            answer = super().step(ChessAction.model_validate(chosen if whole else {"move": chosen}))
            if answer.error:
                raise ValueError(f"The opponent's move was refused: {answer.error}")
            seen = _after(seen, answer)
        seen.reward = self._points()
        return seen


class PuzzleEnvironment(_Contest):
    """A puzzle, which earns 1 if every move is right and ends at the first wrong one."""

    def reset(
        self,
        seed: int | None = None,
        episode_id: str | None = None,
        *,
        fen: str | bytes | None = None,
        pgn: str | bytes | None = None,
        moves: tuple[str, ...] = (),
        best: tuple[str, ...] = (),
        avoid: tuple[str, ...] = (),
        puzzle_id: str | None = None,
        rating: int | None = None,
        **settings: Any,
    ) -> ChessObservation:
        """Start a puzzle: Lichess's ``moves``, or else EPD's ``best`` and ``avoid``.

        The first of ``moves`` is the opponent's. ``puzzle_id`` and ``rating`` are for the report.
        """
        settings |= {"opponent": None, "opponent_elo": None}
        seen = super().reset(seed, episode_id, fen=fen, pgn=pgn, **settings)
        board = chess.Board(seen.fen)
        try:
            self._best, self._avoid = (
                {parse_move(board, one).uci() for one in given} for given in (best, avoid)
            )
            for text in moves:
                board.push(parse_move(board, text))
        except RefusedMove as reason:
            raise InvalidRequest(f"The puzzle's solution is not legal: {reason}") from None
        self._line = [move.uci() for move in board.move_stack]
        return self._reply(seen) if self._line else seen

    def step(self, action: ChessAction) -> ChessObservation:
        """Judge a move. In Lichess's puzzles any mate is right, as on its site."""
        seen = super().step(action)
        seen.reward = 0.0
        if seen.error:
            return seen
        if not self._line:
            right = seen.agent_move not in self._avoid and (
                not self._best or seen.agent_move in self._best
            )
        elif seen.termination == "checkmate":
            right = True
        elif (right := seen.agent_move == self._line.pop(0)) and self._line[1:] and not seen.done:
            return self._reply(seen)
        seen.reward, seen.done = float(right), True
        return seen

    def get_metadata(self) -> EnvironmentMetadata:
        """Return what a model is told of the puzzle."""
        about = "Find the best move for the side to move, and again after each answer."
        return EnvironmentMetadata(name="chess_puzzles", description=about)

    def _reply(self, seen: ChessObservation) -> ChessObservation:
        return _after(seen, super().step(ChessAction(move=self._line.pop(0))))


def _after(seen: ChessObservation, answer: ChessObservation) -> ChessObservation:
    """Show two steps of self-play as one of the agent's."""
    moves = {"agent_move": seen.agent_move, "opponent_move": answer.agent_move}
    return answer.model_copy(update=moves | {"reward": 0.0})


match = create_app(
    MatchEnvironment, ChessAction, ChessObservation, "chess_match", state_cls=MatchState
)
puzzles = create_app(
    PuzzleEnvironment, ChessAction, ChessObservation, "chess_puzzles", state_cls=ChessState
)
