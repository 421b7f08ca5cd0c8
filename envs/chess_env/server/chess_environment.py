"""Chess on python-chess, as an ``Environment``."""

from __future__ import annotations

import os
import random
import secrets
import uuid
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import chess
import msgspec

from chess_env.models import (
    ChessAction,
    ChessObservation,
    ChessSettings,
    ChessState,
    Color,
    Termination,
)
from chess_env.server.fen import read_fen
from chess_env.server.game import Game
from chess_env.server.legal import legal_indices, move_at
from chess_env.server.moves import RefusedMove
from chess_env.server.openings import Opening, Openings, draw_opening, openings_in
from chess_env.server.pgn import read_game
from chess_env.server.picture import draw_board
from chess_env.server.planes import SPACES, SPACES_WITHOUT_TEXT
from chess_env.server.positions import Position, ending, position_on
from chess_env.server.saving import SavedGame, packed
from chess_env.server.showing import REFUSED_MOVE_REWARD, Outcome, Shown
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

_REFUSALS_IN_PLAY = 10
# A drawn seed has to survive JSON readers that hold every number in a double.
_SEED_BITS = 53


class _Saved(msgspec.Struct):
    game: SavedGame | None
    episode_id: str | None
    step_count: Annotated[int, msgspec.Meta(ge=0)]
    next_seed: Annotated[int, msgspec.Meta(ge=0)]


class _Root(NamedTuple):
    """What the nodes of one tree have in common: the game from which it grew."""

    saved: dict[str, Any]
    settings: ChessSettings
    ply: int
    last_ply: int


#: A position in a search, the indices of its legal moves, its ending, and its tree.
_Node = tuple[Position, "array[int]", "Termination | None", _Root]


class ChessEnvironment(Environment[ChessAction, ChessObservation, ChessState]):
    """One step is the agent's move and, outside self-play, the opponent's answer."""

    #: What a node of a search counts for.
    node_bytes = 800

    def __init__(self, openings: Sequence[Opening] | None = None) -> None:
        """``openings`` is the server's own collection, for sessions that bring none."""
        self._openings = openings
        self._stockfish = Stockfish()
        self._game: Game | None = None
        self._search_board = chess.Board(None)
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
        return Shown.of(game, None, opening).observation()

    def step(self, action: ChessAction) -> ChessObservation:
        """Play a move and the opponent's answer. A refused move sets the observation's ``error``.

        Raises:
            InvalidRequest: No game is running, or the move is an index and ``planes`` is off.
        """
        return self._play(action.move).observation()

    def step_into(self, action: int, out: dict[str, Any]) -> Outcome:
        """Take a vector's step, and write the planes and the mask into ``out``."""
        shown = self._play(action)
        return shown.write(out, shown.settings.text)

    def _play(self, move: str | int) -> Shown:
        game = self._game
        if game is None:
            raise InvalidRequest("No game has started. Call reset before step.")
        if game.termination:
            raise InvalidRequest(f"The game is over ({game.termination}). Call reset.")
        if isinstance(move, int) and not game.settings.planes:
            raise InvalidRequest("The move must be text. An index needs the setting planes=True.")
        try:
            shown = Shown.of(game, *game.play(move))
        except RefusedMove as reason:
            shown = Shown.of(game, None, None, str(reason))
        self._step_count += 1
        return shown

    def save_node(self) -> _Node | None:
        """Return the present position, for a search. A game with an opponent is exported."""
        game = self._game
        if game is None or game.agent_color is not None:
            return None
        root = _Root(self.export_state(), game.settings, game.position.ply, game.last_ply)
        return game.position, game.legal[0], game.termination, root

    def expand_into(self, node: _Node, action: int, out: dict[str, Any]) -> tuple[Any, ...]:
        """Return the child of a node, and the outcome of that step."""
        (parent, legal, _, root), board = node, self._search_board
        parent.set_up(board)
        try:
            board.push(move := move_at(action, board, legal))
        except RefusedMove as reason:
            raise InvalidRequest(str(reason)) from None
        position, (legal, is_check) = position_on(board, move, parent), legal_indices(board)
        end = ending(board, position, bool(legal), root.last_ply)
        shown = Shown(root.settings, None, position, legal, is_check, end, move)
        return (position, legal, end, root), *shown.write(out, root.settings.text)

    def load_node(self, node: _Node, out: dict[str, Any]) -> dict[str, Any]:
        """Go to a node, and write what its player sees."""
        position, _, termination, root = node
        saved = msgspec.convert(root.saved, _Saved)
        assert saved.game is not None
        moves = [packed(one.move) for one in position.history() if one.move is not None]
        saved.game.moves, saved.game.termination = b"".join(reversed(moves)), termination
        saved.step_count += position.ply - root.ply
        self._load(saved)
        assert self._game is not None
        shown = Shown.of(self._game, None if self._game.is_as_loaded else position.move)
        return shown.write(out, root.settings.text)[3]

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
        self._load(msgspec.convert(data, _Saved))

    def _load(self, saved: _Saved) -> None:
        game = self._game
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
            fen=game.position.fen(),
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
            spaces=SPACES if settings.text else SPACES_WITHOUT_TEXT,
            takes_turns=settings.opponent is None,
            render_fps=2,
            # A limited Stockfish draws its mistakes from the clock.
            limits=Limits(nondeterministic=True) if settings.opponent_elo else None,
            shares_process=settings.opponent != "stockfish",
            lowest_return=refusals * REFUSED_MOVE_REWARD - 1,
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
