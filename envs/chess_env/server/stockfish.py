"""Stockfish as a child process, over UCI.

``chess.engine`` would do this from a background thread, and a process with threads is not safe to
fork. Blocking pipes are enough for one search at a time.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import threading

import chess

from openenv.errors import InvalidRequest

PATH_VARIABLE = "CHESS_STOCKFISH_PATH"
# Debian installs it in a folder that is often missing from PATH.
_USUAL_NAMES = ("stockfish", "/usr/games/stockfish", "/usr/local/games/stockfish")
_START_TIMEOUT_S = 20
_ELO_OPTION = re.compile(r"option name UCI_Elo .*\bmin (\d+) max (\d+)")


class Stockfish:
    """An engine that starts when needed and remembers nothing between moves.

    So its move depends on the game alone, and the process can be stopped at any time.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        #: The ratings to which the engine can be limited, if it can.
        self._ratings: range | None = None

    def start(self, elo: int | None = None) -> None:
        """Have the engine running and able to play at ``elo``, or raise ``InvalidRequest``."""
        self._ensure_running()
        if elo is None:
            return
        if not self._ratings:
            raise InvalidRequest("This engine has no UCI_Elo option, which opponent_elo needs.")
        if elo not in self._ratings:
            raise InvalidRequest(
                f"opponent_elo is {elo}, and this engine takes {self._ratings[0]} to "
                f"{self._ratings[-1]}."
            )

    def _ensure_running(self) -> None:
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
                f"Check {PATH_VARIABLE} on the server."
            ) from None

    def stop(self) -> None:
        """End the engine's process, if it is running."""
        process, self._process = self._process, None
        if process is not None:
            # Leaving the block closes the pipes and reaps the process.
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def best_move(self, board: chess.Board, depth: int, elo: int | None = None) -> chess.Move:
        """Search ``depth`` half-moves ahead. Raise ``RuntimeError`` if the engine fails."""
        self.start()
        moves = " ".join(move.uci() for move in board.move_stack)
        options = ""
        if self._ratings:
            options = f"setoption name UCI_LimitStrength value {str(elo is not None).lower()}\n"
        if elo is not None:
            options += f"setoption name UCI_Elo value {elo}\n"
            # A limited Stockfish picks its move at a depth that grows with the rating. A search
            # that stopped short of it would be weaker than was asked for.
            depth = max(depth, min(2 + (elo - 1300) // 80, 20))
        try:
            # A new game empties the hash table, which would let earlier searches sway this one.
            self._ask(f"{options}ucinewgame\nisready", until="readyok")
            position = f"position fen {board.root().fen()} moves {moves}"
            answer = self._ask(f"{position}\ngo depth {depth}", until="bestmove")
        except (OSError, EOFError) as error:
            self.stop()
            raise RuntimeError(
                f"Stockfish failed in its search: {error}. The board is unchanged."
            ) from None
        return board.parse_uci(answer[-1].split()[1])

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
            limits = _ELO_OPTION.search("".join(self._ask("uci", until="uciok")))
            self._ratings = range(int(limits[1]), int(limits[2]) + 1) if limits else None
        finally:
            deadline.cancel()
            deadline.join()
        # More threads would make the search depend on their timing.
        self._ask("setoption name Threads value 1\nisready", until="readyok")

    def _ask(self, commands: str, *, until: str) -> list[str]:
        """Send ``commands``, and return the lines up to the first that starts with ``until``."""
        process = self._process
        assert process is not None and process.stdin is not None and process.stdout is not None
        process.stdin.write(commands + "\n")
        process.stdin.flush()
        lines = []
        for line in process.stdout:
            lines.append(line)
            if line.startswith(until):
                return lines
        raise EOFError(f"it never answered {until!r}")


def _find_program() -> str:
    chosen = os.environ.get(PATH_VARIABLE, "").strip()
    for name in [os.path.expanduser(chosen)] if chosen else _USUAL_NAMES:
        if program := shutil.which(name):
            return program
    if chosen:
        raise InvalidRequest(f"The server's {PATH_VARIABLE} is {chosen!r}, which is no program.")
    raise InvalidRequest(
        "Stockfish is not installed on the server. Install it there (apt-get install stockfish), "
        f"or set {PATH_VARIABLE} to the program."
    )
