"""What the chess client and server exchange. Nothing here imports a chess library."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, field_validator, model_validator

from openenv.core.env_server import Action, NDArray, Observation, Settings, State
from openenv.core.inputs import decode_text

Color = Literal["white", "black"]
OpponentName = Literal["moonfish", "random", "stockfish"]
Result = Literal["1-0", "0-1", "1/2-1/2"]
Termination = Literal[
    "checkmate",
    "stalemate",
    "insufficient_material",
    "threefold_repetition",
    "fifty_moves",
    "max_moves",
    "max_refused_moves",
]

# A command line or a variable has only text with which to say None.
_SELF_PLAY_NAMES = {"none", "null", "self", "self-play", "self_play"}
# Each level multiplies moonfish's time, and past this one a single move takes many minutes.
_MAX_MOONFISH_DEPTH = 4
_MAX_OPENINGS_LENGTH = 64 * 2**20


def _text_or_index(move: object) -> str | int:
    if isinstance(move, str):
        return move
    if isinstance(move, numbers.Integral) and not isinstance(move, bool):
        return int(move)
    raise ValueError("Input should be a valid string")


def _is_none(value: object) -> bool:
    return value is None


def _only_with_planes(description: str) -> Any:
    return Field(default=None, exclude_if=_is_none, description=f"With planes=True: {description}")


class ChessAction(Action):
    """One move by the side whose turn it is."""

    # With `planes`, it may be a move's index. Forms and language models are told only of text.
    move: Annotated[str | int, PlainValidator(_text_or_index, json_schema_input_type=str)] = Field(
        description="A move in UCI (e2e4, e7e8q) or SAN (Nf3, O-O)"
    )


class ChessObservation(Observation):
    """The position after the agent's move and the opponent's answer."""

    fen: str = Field(description="The position in Forsyth-Edwards Notation")
    legal_moves: list[str] = Field(description="Every legal move in this position, in UCI")
    is_check: bool = Field(default=False, description="The side to move is in check")
    result: Result | None = Field(default=None, description="None while unfinished or truncated")
    termination: Termination | None = Field(default=None, description="Why the episode ended")
    error: str | None = Field(default=None, description="Why the move was refused")
    agent_move: str | None = Field(default=None, description="The move just accepted, in UCI")
    opponent_move: str | None = Field(default=None, description="The opponent's answer, in UCI")
    planes: NDArray | None = _only_with_planes("the position and its history, for a network")
    action_mask: NDArray | None = _only_with_planes("a 1 at the index of each legal move")


class ChessSettings(Settings):
    """The reset options that stay for the session's later games."""

    opponent: OpponentName | None = Field(
        default="moonfish", description="Who plays the other side; None for self-play"
    )
    opponent_depth: int = Field(
        default=1, ge=1, le=30, description="How many half-moves ahead an engine searches"
    )
    opponent_elo: int | None = Field(
        default=None, ge=1, description="Limit Stockfish to this rating; None is full strength"
    )
    agent_color: Literal["white", "black", "random"] = Field(
        default="white", description="The agent's side; the seed decides 'random'"
    )
    max_moves: int = Field(
        default=500, ge=1, description="Truncate after this many half-moves, by both sides"
    )
    max_refused_moves: int | None = Field(
        default=None, ge=1, description="Truncate after this many refusals; None means max_moves"
    )
    strict_moves: bool = Field(default=False, description="Accept only exact UCI and exact SAN")
    planes: bool = Field(
        default=False, description="Add planes and action_mask, and accept a move by its index"
    )
    text: bool = Field(
        default=True, description="Under make and make_vec, put the FEN and the moves in info"
    )

    openings: str | None = Field(
        default=None,
        max_length=_MAX_OPENINGS_LENGTH,
        description="The text of a PGN or EPD collection, from which the seed draws each start",
    )

    @classmethod
    def merge(cls, earlier: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
        """Drop an earlier ``opponent_elo`` when the opponent is no longer Stockfish."""
        leaves = "opponent" in new and cls._ignore_case(new["opponent"]) != "stockfish"
        kept = {name: one for name, one in earlier.items() if not leaves or name != "opponent_elo"}
        return {**kept, **new}

    @property
    def opponent_name(self) -> str:
        """The opponent and its strength, as a PGN header names them."""
        if self.opponent in (None, "random"):
            return self.opponent or "agent"
        strength = (
            f"elo {self.opponent_elo}" if self.opponent_elo else f"depth {self.opponent_depth}"
        )
        return f"{self.opponent} {strength}"

    @field_validator("openings", mode="before")
    @classmethod
    def _decode(cls, value: object) -> object:
        return decode_text(value) if isinstance(value, bytes) else value

    @field_validator("opponent", "agent_color", mode="before")
    @classmethod
    def _ignore_case(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        name = value.strip().lower()
        return None if name in _SELF_PLAY_NAMES else name

    @model_validator(mode="after")
    def _limit_moonfish(self) -> Self:
        if self.opponent == "moonfish" and self.opponent_depth > _MAX_MOONFISH_DEPTH:
            raise ValueError(
                f"opponent_depth is {self.opponent_depth}, and moonfish is too slow past "
                f"{_MAX_MOONFISH_DEPTH}. Lower it, or choose opponent='stockfish'."
            )
        return self

    @model_validator(mode="after")
    def _limit_only_stockfish(self) -> Self:
        if self.opponent_elo is not None and self.opponent != "stockfish":
            raise ValueError("opponent_elo limits only Stockfish. Choose opponent='stockfish'.")
        return self


class ChessState(State):
    """The game so far, and what it takes to play it again."""

    fen: str = Field(default="", description="The position in Forsyth-Edwards Notation")
    current_player: Color = Field(default="white", description="The side to move")
    move_history: list[str] = Field(
        default_factory=list, description="Both sides' moves in UCI, a loaded PGN's included"
    )
    pgn: str = Field(default="", description="The same moves as a PGN game")
    refused_moves: int = Field(default=0, description="Moves refused in this episode")
    seed: int | None = Field(default=None, description="The episode's seed, given or drawn")
    agent_color: Color | None = Field(default=None, description="None in self-play")
    opponent: OpponentName | None = None
    opponent_depth: int | None = None
    opponent_elo: int | None = None
    max_moves: int | None = None
    max_refused_moves: int | None = None
    strict_moves: bool | None = None
    planes: bool | None = None
    text: bool | None = None
