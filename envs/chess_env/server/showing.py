"""What an agent is shown of a position: as a model, or in a vector's arrays and ``info``."""

from __future__ import annotations

from array import array
from typing import Any

import chess
import msgspec
import numpy as np

from chess_env.models import ChessObservation, ChessSettings, Termination
from chess_env.server.game import LIMITS, Game, result_of
from chess_env.server.legal import texts_of
from chess_env.server.planes import draw, new_arrays
from chess_env.server.positions import Position

REFUSED_MOVE_REWARD = -0.1
_METADATA = ("fullmove_number", "halfmove_clock", "to_play", "rewards")

#: A reward, terminated, truncated and info.
Outcome = tuple[float, bool, bool, dict[str, Any]]


class Shown(msgspec.Struct, gc=False):
    """A position, and what the step that led to it did."""

    settings: ChessSettings
    #: None in self-play.
    agent_color: chess.Color | None
    position: Position
    indices: array[int]
    is_check: bool
    termination: Termination | None
    agent_move: chess.Move | None = None
    opponent_move: chess.Move | None = None
    error: str | None = None

    @staticmethod
    def of(game: Game, *step: Any) -> Shown:
        """Return a game's present position. ``step`` has the last three fields."""
        seen = game.settings, game.agent_color, game.position
        return Shown(*seen, *game.legal, game.termination, *step)

    def write(self, out: dict[str, Any] | None, text: bool) -> Outcome:
        """Write any arrays. Without ``text``, ``info`` has no FEN and no moves."""
        color, position, termination = self.agent_color, self.position, self.termination
        played, answer, error = self.agent_move, self.opponent_move, self.error
        turn, reward = position.turn, REFUSED_MOVE_REWARD if error else 0.0
        if termination == "checkmate":
            # Whoever moved last gave the mate. Nobody earns one that was loaded.
            reward = -1.0 if answer else 1.0 if played else 0.0
        info: dict[str, Any] = {
            "is_check": self.is_check,
            "fullmove_number": position.fullmove_number,
            "halfmove_clock": position.halfmove_clock,
        }
        if text:
            info["fen"] = position.fen()
            info["legal_moves"] = texts_of(self.indices, turn, position.pawns_to_move())
            if played:
                info["agent_move"] = played.uci()
            if answer:
                info["opponent_move"] = answer.uci()
        if termination:
            info["termination"] = termination
            if result := result_of(termination, turn):
                info["result"] = result
        if error:
            info["error"] = error
        if out is not None:
            draw(position, turn if color is None else color, self.indices, out)
            if color is None:
                info["to_play"] = to_play = 0 if turn else 1
                info["rewards"] = rewards = np.zeros(2)
                if error:  # The turn has not passed, and the other player gains nothing.
                    rewards[to_play] = reward
                elif reward:
                    rewards[to_play], rewards[1 - to_play] = -reward, reward
        truncated = termination in LIMITS
        return reward, termination is not None and not truncated, truncated, info

    def observation(self) -> ChessObservation:
        """Return all of it as a model."""
        arrays = new_arrays() if self.settings.planes else None
        reward, terminated, truncated, info = self.write(arrays, text=True)
        metadata = {name: info.pop(name) for name in _METADATA if name in info}
        return ChessObservation(
            **info,
            **arrays or {},
            reward=reward,
            done=terminated or truncated,
            truncated=truncated,
            metadata=metadata,
        )
