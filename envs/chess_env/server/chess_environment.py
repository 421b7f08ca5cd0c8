"""Chess on python-chess, as an ``Environment``."""

from __future__ import annotations

import os
import random
import secrets
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import chess
import msgspec

from chess_env.models import ChessAction, ChessObservation, ChessSettings, ChessState, Color
from chess_env.server.fen import read_fen
from chess_env.server.game import Game
from chess_env.server.moves import RefusedMove
from chess_env.server.openings import Opening, Openings, draw_opening, openings_in
from chess_env.server.pgn import read_game
from chess_env.server.picture import draw_board
from chess_env.server.planes import SPACES, action_mask
from chess_env.server.saving import SavedGame
from chess_env.server.stockfish import Stockfish
from chess_env.server.text import read_file
from openenv.core.env_server import (
    Description,
    Environment,
    EnvironmentMetadata,
    LegalActions,
    Limits,
    NDArray,
)
from openenv.core.inputs import settings_from_variables
from openenv.errors import InvalidRequest

_REFUSED_MOVE_REWARD = -0.1
_REFUSALS_IN_PLAY = 10
# A drawn seed has to survive JSON readers that hold every number in a double.
_SEED_BITS = 53


class _Saved(msgspec.Struct):
    game: SavedGame | None
    episode_id: str | None
    step_count: Annotated[int, msgspec.Meta(ge=0)]
    next_seed: Annotated[int, msgspec.Meta(ge=0)]


class ChessEnvironment(Environment[ChessAction, ChessObservation, ChessState]):
    """One step is the agent's move and, outside self-play, the opponent's answer."""

    def __init__(self, openings: Sequence[Opening] | None = None) -> None:
        """``openings`` is the server's own collection, for sessions that bring none."""
        self._openings = openings
        self._stockfish = Stockfish()
        self._game: Game | None = None
        self._episode_id: str | None = None
        self._step_count = 0
        self._next_seed = secrets.randbits(_SEED_BITS)

    def reset(
        self,
        seed: int | None = None,
        episode_id: str | None = None,
        *,
        fen: str | bytes | None = None,
        pgn: str | bytes | None = None,
        agent_first: bool = False,
        **settings: Any,
    ) -> ChessObservation:
        """Start from the usual position, ``fen``, the end of ``pgn``, or an opening.

        With ``agent_first``, the agent takes the side to move there, whatever ``agent_color`` says.
        In a game that is over, it takes the side that the PGN names ``agent``, if there is one.
        """
        chosen = ChessSettings(**settings)
        seed = self._next_seed if seed is None else int(seed)
        openings = openings_in(chosen.openings) if chosen.openings else self._openings
        if openings is None or fen is not None or pgn is not None:
            board, headers = _start(fen, pgn)
        else:
            board, headers = draw_opening(openings, seed), None
        if chosen.opponent == "stockfish":
            self._stockfish.start(chosen.opponent_elo)
        game = Game(board, chosen, seed, self._stockfish, headers)
        if agent_first:
            game.seat_agent()
        opening = game.let_opponent_move()

        # Nothing below can fail, so a refused reset leaves the running game alone.
        if chosen.opponent != "stockfish":
            self._stockfish.stop()
        self._game = game
        self._episode_id = str(uuid.uuid4()) if episode_id is None else episode_id
        self._step_count = 0
        self._next_seed = random.Random(f"after {game.seed}").getrandbits(_SEED_BITS)
        return _observe(game, opponent_move=opening)

    def step(self, action: ChessAction) -> ChessObservation:
        """Play a move and the opponent's answer. A refused move sets the observation's ``error``.

        Raises:
            InvalidRequest: No game is running, or the move is an index and ``planes`` is off.
        """
        game = self._game
        if game is None:
            raise InvalidRequest("No game has started. Call reset before step.")
        if game.termination:
            raise InvalidRequest(f"The game is over ({game.termination}). Call reset.")
        if isinstance(action.move, int) and game.planes is None:
            raise InvalidRequest("The move must be text. An index needs the setting planes=True.")
        try:
            observation = _observe(game, *game.play(action.move))
        except RefusedMove as reason:
            observation = _observe(game, error=str(reason))
        self._step_count += 1
        return observation

    def export_state(self) -> dict[str, Any]:
        """Return the whole state: the moves, the opponent's random stream and the counters."""
        return {
            "game": self._game and self._game.export(),
            "episode_id": self._episode_id,
            "step_count": self._step_count,
            "next_seed": self._next_seed,
        }

    def import_state(self, data: dict[str, Any]) -> None:
        """Continue from what ``export_state`` returned.

        Raises:
            ValueError, InvalidRequest: It is no such state, or its opponent is not installed.
        """
        saved, game = msgspec.convert(data, _Saved), self._game
        self._game = None  # If the rest fails, the board is in no state to play on from.
        if (wanted := saved.game) is not None:
            if game is None or game.origin != (wanted.settings, wanted.root, wanted.seed):
                chosen = ChessSettings.model_validate_json(wanted.settings)
                if chosen.opponent == "stockfish":
                    self._stockfish.start(chosen.opponent_elo)
                game = Game(read_fen(wanted.root), chosen, wanted.seed, self._stockfish)
            game.load(wanted)
            self._game = game
        self._episode_id, self._step_count = saved.episode_id, saved.step_count
        self._next_seed = saved.next_seed

    @property
    def state(self) -> ChessState:
        """The game so far, and its settings."""
        game = self._game
        if game is None:
            return ChessState(fen=chess.STARTING_FEN)
        return ChessState(
            episode_id=self._episode_id,
            step_count=self._step_count,
            fen=game.board.fen(),
            current_player=_color_name(game.board.turn),
            move_history=[move.uci() for move in game.board.move_stack],
            pgn=game.pgn(),
            refused_moves=game.refused_moves,
            seed=game.seed,
            agent_color=None if game.agent_color is None else _color_name(game.agent_color),
            max_refused_moves=game.max_refused_moves,
            **game.settings.model_dump(exclude={"agent_color", "max_refused_moves", "openings"}),
        )

    def describe(self) -> Description:
        """Return the settings, legal actions and spaces that tools play by."""
        # The worst play is a loss after some refused moves. To earn less than that is a forfeit.
        refusals = _REFUSALS_IN_PLAY
        if self._game is not None:
            refusals = min(refusals, self._game.max_refused_moves - 1)
        settings = ChessSettings() if self._game is None else self._game.settings
        return Description(
            settings=ChessSettings,
            legal_actions=LegalActions(observation_field="legal_moves", action_field="move"),
            spaces=SPACES,
            render_fps=2,
            # A limited Stockfish draws its mistakes from the clock.
            limits=Limits(nondeterministic=True) if settings.opponent_elo else None,
            shares_process=settings.opponent != "stockfish",
            lowest_return=refusals * _REFUSED_MOVE_REWARD - 1,
            highest_return=1,
            refusal_field="error",
        )

    def render(self) -> NDArray:
        """Return an RGB picture of the board."""
        return draw_board(chess.Board() if self._game is None else self._game.board)

    def get_metadata(self) -> EnvironmentMetadata:
        """Return the environment's name, description and version."""
        return EnvironmentMetadata(
            name="chess_env",
            description="Chess against moonfish, Stockfish, a random mover or yourself",
            version="1.0.0",
        )

    def before_fork(self) -> None:
        """Stop Stockfish, whose pipes a copy cannot share. The next search starts it again."""
        self._stockfish.stop()

    def after_fork(self) -> None:
        """Stockfish starts again at its next move, so an idle copy costs no engine."""

    def close(self) -> None:
        """Stop Stockfish, if it is running."""
        self._stockfish.stop()


def _start(
    fen: str | bytes | None, pgn: str | bytes | None
) -> tuple[chess.Board, dict[str, str] | None]:
    if fen is None:
        return (chess.Board(), None) if pgn is None else read_game(pgn)
    if pgn is not None:
        raise InvalidRequest('Give fen or pgn, not both. A PGN can have a [FEN "..."] header.')
    return read_fen(fen), None


def _color_name(color: chess.Color) -> Color:
    return "white" if color == chess.WHITE else "black"


def _observe(
    game: Game,
    agent_move: chess.Move | None = None,
    opponent_move: chess.Move | None = None,
    error: str | None = None,
) -> ChessObservation:
    reward = _REFUSED_MOVE_REWARD if error else 0.0
    if game.termination == "checkmate":
        # Whoever moved last gave the mate. Nobody earns one that was loaded.
        reward = -1.0 if opponent_move else 1.0 if agent_move else 0.0
    board = game.board
    observation = ChessObservation(
        fen=board.fen(),
        legal_moves=list(game.legal_moves),
        is_check=board.is_check(),
        result=game.result,
        termination=game.termination,
        error=error,
        agent_move=agent_move.uci() if agent_move else None,
        opponent_move=opponent_move.uci() if opponent_move else None,
        reward=reward,
        done=game.termination is not None,
        truncated=game.truncated,
        metadata={"fullmove_number": board.fullmove_number, "halfmove_clock": board.halfmove_clock},
    )
    if game.planes is not None:
        viewer = board.turn if game.agent_color is None else game.agent_color
        moves = observation.legal_moves if viewer == board.turn else []
        observation.planes = game.planes.draw(viewer)
        observation.action_mask = action_mask(moves, observation.fen)
    return observation


def default_settings() -> dict[str, Any]:
    """Return the settings that ``CHESS_*`` variables name, or raise a one-line ``ValueError``."""
    return settings_from_variables(
        ChessSettings, "CHESS_", error_format="{variables} is not valid: {reason}"
    )


def default_openings() -> Sequence[Opening] | None:
    """Index the file that ``CHESS_OPENINGS_PATH`` names, or raise a one-line ``ValueError``."""
    if not (path := os.environ.get("CHESS_OPENINGS_PATH", "").strip()):
        return None
    try:
        openings = Openings(read_file(Path(path)))
        draw_opening(openings, 0)
    except (OSError, InvalidRequest) as error:
        raise ValueError(f"CHESS_OPENINGS_PATH={path!r} is not valid: {error}") from None
    return openings
