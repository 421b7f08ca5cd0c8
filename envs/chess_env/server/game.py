"""One episode: a board, its opponent, and the rules that end it."""

from __future__ import annotations

import functools
import io
from array import array
from typing import Any

import chess
import chess.pgn

from chess_env.models import ChessSettings, Result, Termination
from chess_env.server import moonfish_search, saving
from chess_env.server.legal import legal_indices, move_at
from chess_env.server.moves import RefusedMove, parse_move
from chess_env.server.positions import ending, position_after, position_on
from chess_env.server.stockfish import Stockfish

_AGENT = "agent"
LIMITS = ("max_moves", "max_refused_moves")
_SQUARES = dict(zip(chess.SQUARE_NAMES, chess.SQUARES, strict=True))
_KING_TO_ROOK = ("e1a1", "e1h1", "e8a8", "e8h8")


class Game:
    """``position``, ``legal`` and ``termination`` always describe ``board``."""

    def __init__(
        self,
        board: chess.Board,
        settings: ChessSettings,
        seed: int,
        stockfish: Stockfish,
        headers: dict[str, str] | None = None,
    ) -> None:
        self.board = board
        self.settings = settings
        self.seed = seed
        self.refused_moves = 0
        self.max_refused_moves = settings.max_refused_moves or settings.max_moves
        self._random = saving.CountingRandom(seed)
        self._stockfish = stockfish
        #: Those of a loaded PGN. They tell of this game only until a move is played.
        self._headers = headers
        self.last_ply = len(board.move_stack) + settings.max_moves
        # Drawn even when unused, so that naming the colour that was drawn gives the same game.
        drawn = self._random.choice(("white", "black"))
        color = drawn if settings.agent_color == "random" else settings.agent_color
        #: None in self-play.
        self.agent_color = None if settings.opponent is None else color == "white"
        self.position = position_after(board)
        self.termination: Termination | None = None
        self._packed_moves = b"".join(map(saving.packed, board.move_stack))
        #: None after `load`, as a search plays one move from there and has no use for the rest.
        self._legal: tuple[array[int], bool] | None = None
        self._judge()

    @functools.cached_property
    def origin(self) -> tuple[str, str, int]:
        """What no move changes: the first three fields of a ``SavedGame``."""
        settings = self.settings.model_dump_json(exclude={"openings"})
        return settings, self.board.root().fen(en_passant="fen"), self.seed

    def export(self) -> list[Any]:
        """Return the fields of a ``SavedGame``."""
        counts = self.last_ply, self._random.words, self.refused_moves
        headers = self._headers if self._headers and self.is_as_loaded else None
        return [*self.origin, self._packed_moves, *counts, self.termination, headers]

    def load(self, saved: saving.SavedGame) -> None:
        """Go to a moment of a game with this ``origin``, through the last position they share.

        Raises:
            ValueError: A move is illegal.
        """
        board, shared = self.board, saving.shared_moves(self._packed_moves, saved.moves)
        moves = saving.unpacked(saved.moves[shared * saving.MOVE_SIZE :])
        while len(board.move_stack) > shared:
            self._pop()
        for move in moves:
            if not board.is_legal(move):
                raise ValueError(f"its move {len(board.move_stack) + 1} is illegal")
            board.push(move)
            self.position = position_on(board, move, self.position)
        if saved.random_words != self._random.words:
            self._random = saving.CountingRandom(self.seed, saved.random_words)
        self._packed_moves, self.last_ply = saved.moves, saved.last_ply
        self.refused_moves, self.termination = saved.refused_moves, saved.termination
        self._headers = saved.headers
        self._legal = None

    @property
    def is_as_loaded(self) -> bool:
        """Whether no move has been played since the reset."""
        return len(self.board.move_stack) == self.last_ply - self.settings.max_moves

    def seat_agent(self) -> None:
        """Give the agent the side to move. If the game is over, its headers may name the side."""
        sides = self._headers or {}
        is_white, is_black = (sides.get(side) == _AGENT for side in ("White", "Black"))
        if self.agent_color is not None:
            is_named = self.termination and is_white != is_black
            self.agent_color = is_white if is_named else self.board.turn
            self.settings.agent_color = "white" if self.agent_color else "black"

    def play(self, given: str | int) -> tuple[chess.Move, chess.Move | None]:
        """Play the agent's move and any answer. If either fails, the board stays as it was."""
        move = (isinstance(given, str) and self._exactly(given)) or self._parse(given)
        self._push(move)
        try:
            return move, self.let_opponent_move()
        except BaseException:
            self._pop()
            self._packed_moves = self._packed_moves[: -saving.MOVE_SIZE]
            self._judge()
            raise

    def let_opponent_move(self) -> chess.Move | None:
        """Play the opponent's move, if it has one to make."""
        if self.termination or self.agent_color in (None, self.board.turn):
            return None
        opponent, depth = self.settings.opponent, self.settings.opponent_depth
        if opponent == "random":
            legal = self.legal[0]
            move = move_at(self._random.choice(legal), self.board, legal)
        elif opponent == "moonfish":
            move = moonfish_search.best_move(self.board, depth, self._random.getrandbits(64))
        else:
            move = self._stockfish.best_move(self.board, depth, self.settings.opponent_elo)
        self._push(move)
        return move

    def pgn(self) -> str:
        """Return the game so far as PGN."""
        record = chess.pgn.Game.from_board(self.board)
        loaded = (self.is_as_loaded and self._headers) or {}
        result = result_of(self.termination, self.board.turn) or loaded.get("Result", "*")
        # Nobody here has played in a game that was over when it was loaded.
        if result == "*" or not self.is_as_loaded:
            record.headers.update(White=self._player(chess.WHITE), Black=self._player(chess.BLACK))
        record.headers.update(loaded, Result=result)
        return record.accept(chess.pgn.StringExporter())

    @property
    def legal(self) -> tuple[array[int], bool]:
        """The index of each legal move, and whether the side to move is in check."""
        if self._legal is None:
            self._legal = legal_indices(self.board)
        return self._legal

    def _exactly(self, uci: str) -> chess.Move | None:
        """Return the legal move that these two squares name, if that is all that the text has."""
        start, end = _SQUARES.get(uci[:2]), _SQUARES.get(uci[2:])
        # `is_legal` would take the king's move onto its rook, which is not in `legal`.
        if start is None or end is None or uci in _KING_TO_ROOK:
            return None
        return move if self.board.is_legal(move := chess.Move(start, end)) else None

    def _player(self, color: chess.Color) -> str:
        return _AGENT if self.agent_color in (None, color) else self.settings.opponent_name

    def _parse(self, given: str | int) -> chess.Move:
        try:
            if isinstance(given, int):
                return move_at(given, self.board, self.legal[0])
            return parse_move(self.board, given, strict=self.settings.strict_moves)
        except RefusedMove:
            self.refused_moves += 1
            self._judge()
            raise

    def _push(self, move: chess.Move) -> None:
        self.board.push(move)
        self.position = position_on(self.board, move, self.position)
        self._packed_moves += saving.packed(move)
        self._judge()

    def _pop(self) -> None:
        assert self.position.before is not None
        self.board.pop()
        self.position = self.position.before

    def _judge(self) -> None:
        self._legal = legal = legal_indices(self.board)
        self.termination = ending(self.board, self.position, bool(legal[0]), self.last_ply)
        if self.termination is None and self.refused_moves >= self.max_refused_moves:
            self.termination = "max_refused_moves"


def result_of(termination: Termination | None, turn: chess.Color) -> Result | None:
    """Return the result as PGN writes it, or ``None`` if the game is unfinished or truncated."""
    if termination is None or termination in LIMITS:
        return None
    if termination != "checkmate":
        return "1/2-1/2"
    return "0-1" if turn == chess.WHITE else "1-0"


def with_headers(pgn: str, **headers: str) -> str:
    """Return a game that ``Game.pgn`` wrote, with these headers added or replaced."""
    record = chess.pgn.read_game(io.StringIO(pgn))
    assert record is not None
    for name, value in headers.items():
        record.headers[name] = " ".join(value.replace("\\", "/").replace('"', "'").split())
    return record.accept(chess.pgn.StringExporter())
