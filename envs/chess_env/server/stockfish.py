"""Stockfish as a child process, over UCI.

``chess.engine`` would do this from a background thread, and a process with threads is not safe to
fork. Blocking pipes are enough for one search at a time.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import threading

import chess

from openenv.errors import InvalidRequest

_PATH_VARIABLE = "CHESS_STOCKFISH_PATH"
# Debian installs it in a folder that is often missing from PATH.
_USUAL_NAMES = ("stockfish", "/usr/games/stockfish", "/usr/local/games/stockfish")
_START_TIMEOUT_S = 20


class Stockfish:
    """An engine that starts when needed and remembers nothing between moves.

    So its move depends on the game alone, and the process can be stopped at any time.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None

    def start(self) -> None:
        """Have the engine running, or raise ``InvalidRequest``."""
        if self._process is not None and self._process.poll() is None:
            return
        self.stop()
        program = _find_program()
        try:
            self._launch(program)
        except (OSError, EOFError) as error:
            self.stop()
            raise InvalidRequest(
                f"Stockfish did not start from {program}: {error}. "
                f"Check {_PATH_VARIABLE} on the server."
            ) from None

    def stop(self) -> None:
        """End the engine's process, if it is running."""
        process, self._process = self._process, None
        if process is not None:
            # Leaving the block closes the pipes and reaps the process.
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def best_move(self, board: chess.Board, depth: int) -> chess.Move:
        """Search ``depth`` half-moves ahead. Raise ``RuntimeError`` if the engine fails."""
        self.start()
        moves = " ".join(move.uci() for move in board.move_stack)
        try:
            # A new game empties the hash table, which would let earlier searches sway this one.
            self._ask("ucinewgame\nisready", until="readyok")
            position = f"position fen {board.root().fen()} moves {moves}"
            answer = self._ask(f"{position}\ngo depth {depth}", until="bestmove")
        except (OSError, EOFError) as error:
            self.stop()
            raise RuntimeError(
                f"Stockfish failed in its search: {error}. The board is unchanged."
            ) from None
        return board.parse_uci(answer.split()[1])

    def _launch(self, program: str) -> None:
        self._process = subprocess.Popen(
            [program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        # A program that is no engine may never answer.
        deadline = threading.Timer(_START_TIMEOUT_S, self._process.kill)
        deadline.start()
        try:
            self._ask("uci", until="uciok")
        finally:
            deadline.cancel()
            deadline.join()
        # More threads would make the search depend on their timing.
        self._ask("setoption name Threads value 1\nisready", until="readyok")

    def _ask(self, commands: str, *, until: str) -> str:
        """Send ``commands``, and return the first line that starts with ``until``."""
        process = self._process
        assert process is not None and process.stdin is not None and process.stdout is not None
        process.stdin.write(commands + "\n")
        process.stdin.flush()
        line: str
        for line in process.stdout:
            if line.startswith(until):
                return line
        raise EOFError(f"it never answered {until!r}")


def _find_program() -> str:
    chosen = os.environ.get(_PATH_VARIABLE, "").strip()
    for name in [os.path.expanduser(chosen)] if chosen else _USUAL_NAMES:
        if program := shutil.which(name):
            return program
    if chosen:
        raise InvalidRequest(f"The server's {_PATH_VARIABLE} is {chosen!r}, which is no program.")
    raise InvalidRequest(
        "Stockfish is not installed on the server. Install it there (apt-get install stockfish), "
        f"or set {_PATH_VARIABLE} to the program."
    )
