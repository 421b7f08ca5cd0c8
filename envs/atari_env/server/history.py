"""What it takes to bring any console to the exact state of this one.

ALE's own state leaves out the held action, the two frames in the video chip and a few of its
registers. So a saved state is an earlier one and the actions since. Playing those again draws the
frames, and a checksum shows that they are the same.
"""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple

import msgspec
import numpy as np

from atari_env.server.console import ACTIONS, Console
from atari_env.server.machine import Machine, past_draws
from openenv.errors import InvalidRequest, Unsupported

#: Frames between two marks, and the fewest to play from one. The chip has a buffer for two.
_SPACING, _FEWEST = 128, 4
#: The spacing until the first export. A mark costs a third of a step, and most games need none.
_FIRST_SPACING = 512
#: A longer game is no longer kept from its start. That is over an hour of play.
_LONGEST = 2**18
#: Each frame of these is drawn whole from the saved state, so the next step needs no earlier one.
DRAWN_WHOLE = frozenset({"boxing", "freeway", "pong"})
#: ALE saves this game's strokes as booleans, so only its start is a state to return to.
_FROM_THE_START = frozenset({"miniature_golf"})
_BYTES = [bytes((action,)) for action in range(len(ACTIONS))]


class _Mark(NamedTuple):
    #: How many of the history's frames came before it.
    frame: int
    held: int
    machine: Machine


class SavedHistory(msgspec.Struct, array_like=True):
    """What ``History.export`` returns. A mark's ``noise`` is a place in ``noises``."""

    noises: list[bytes]
    start: tuple[bytes, int, bytes] | None
    marks: list[tuple[int, int, tuple[bytes, int, bytes]]]
    actions: Any
    digest: int | None


class History:
    """Follows a console through one game. Tell it of each reset and of every frame."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._game = console.config.game_name
        #: The state before the reset, while `_actions` goes back that far.
        self._start: Machine | None = None
        self._marks: list[_Mark] = []
        #: The action that was asked for in each frame.
        self._actions = bytearray()
        #: A number of frames, and the action that was held after them.
        self._settled = (0, 0)
        #: The console's screen is not that of its state yet.
        self._undrawn = False
        self._spacing = _FIRST_SPACING

    def reset_game(self) -> None:
        """Reset the console, which leaves no action held."""
        self._start, self._marks, self._actions = self._console.save(), [], bytearray()
        self._settled, self._undrawn = (0, 0), False
        self._console.reset_game()

    def played(self, action: int, frames: int) -> None:
        """Note that ``act`` was called this many times."""
        self._actions += _BYTES[action] * frames
        self._undrawn = False
        self._console.noise = None
        if len(self._actions) - self._settled[0] >= self._spacing:
            self._mark()

    def draw(self) -> None:
        """Make sure that the console's screen is that of this moment."""
        if self._undrawn:
            self._undrawn = False
            self._replay(self._usable_mark())

    def export(self) -> list[Any]:
        """Return the fields of a ``SavedHistory``.

        Raises:
            Unsupported: The game has run for too long to be restored exactly.
        """
        now, self._spacing = self._mark(), _SPACING
        if self._start is None and not self._usable_mark():
            raise Unsupported(
                f"This game of {self._game} cannot be restored exactly after {_LONGEST:,} frames."
            )
        noises: list[bytes] = []

        def packed(machine: Machine) -> list[Any]:
            if machine.noise not in noises:
                noises.append(machine.noise)
            return [machine.body, noises.index(machine.noise), machine.sticky]

        marks = [[frame, held, packed(machine)] for frame, held, machine in self._marks]
        ends_at_a_mark = bool(marks) and marks[-1][0] == len(self._actions)
        digest = None if ends_at_a_mark and self._game in DRAWN_WHOLE else self._digest(now)
        actions = np.frombuffer(bytes(self._actions), np.uint8)
        return [noises, self._start and packed(self._start), marks, actions, digest]

    def load(self, saved: SavedHistory) -> None:
        """Bring the console to a saved moment.

        Raises:
            InvalidRequest: It is not a history of this game, and the console has not seen it.
            Unsupported: Playing it again gave another state.
        """
        start, marks, actions = self._checked(saved)
        self._start, self._marks, self._actions = start, marks, actions
        self._undrawn = saved.digest is None
        if self._undrawn:
            frame, held, machine = marks[-1]
            self._console.restore(machine, held if machine.sticky else None)
            self._settled = frame, held
            return
        recent = self._usable_mark()
        # A frame that ends early shows the rest of an older one, which may be from before a mark.
        for origin in [recent] * bool(recent) + [None] * bool(start):
            self._replay(origin)
            if self._digest(self._console.save()) == saved.digest:
                return
        raise Unsupported(
            f"This moment of {self._game} cannot be restored exactly: playing its last frames "
            "again gave another screen.",
            details={"checkpoint": "replay"},
        )

    def _checked(self, saved: SavedHistory) -> tuple[Machine | None, list[_Mark], bytearray]:
        def unpacked(body: bytes, noise: int, sticky: bytes) -> Machine:
            known = 0 <= noise < len(saved.noises) and bool(sticky) == bool(
                self._console.stickiness
            )
            if known and self._console.layout.fits(
                one := Machine(body, saved.noises[noise], sticky)
            ):
                return one
            raise InvalidRequest(f"The emulator's state is not one of {self._game}.")

        start = saved.start and unpacked(*saved.start)
        marks = [_Mark(frame, held, unpacked(*machine)) for frame, held, machine in saved.marks]
        actions = bytearray(np.asarray(saved.actions, np.uint8).data)
        if (
            len(actions) > 2 * _LONGEST
            or actions.translate(None, bytes(range(len(ACTIONS))))
            or not all(0 <= frame <= len(actions) and 0 <= held < 18 for frame, held, _ in marks)
            or not (marks or (start and saved.digest is not None))
        ):
            raise InvalidRequest("The actions that lead to the emulator's state are not valid.")
        return start, marks, actions

    def _replay(self, origin: _Mark | None) -> None:
        """Play from a mark, or else from the start of the game."""
        console = self._console
        if origin is not None:
            console.restore(origin.machine, origin.held)
        elif self._start is not None:
            console.restore(self._start, 0)
            console.reset_game()
        self._settled = origin[:2] if origin else (0, 0)
        act = console.ale.act
        for action in self._actions[self._settled[0] :]:
            act(ACTIONS[action])
        console.noise = None

    def _usable_mark(self) -> _Mark | None:
        latest = len(self._actions) - _FEWEST
        return next((mark for mark in reversed(self._marks) if mark.frame <= latest), None)

    def _mark(self) -> Machine:
        """Return the present state. Keep it if a replay can start there, and drop older ones."""
        frame = len(self._actions)
        if self._marks and self._marks[-1].frame == frame:
            return self._marks[-1].machine
        machine = self._console.save()
        self._settled = frame, self._held(machine)
        if self._game not in _FROM_THE_START and self._console.layout.is_between_frames(machine):
            self._marks.append(_Mark(*self._settled, machine))
        oldest = self._usable_mark()
        cut = oldest.frame if oldest else 0
        self._marks = [mark for mark in self._marks if mark.frame >= cut]
        if frame > _LONGEST:  # The marks are then all that a replay can start from.
            self._start, self._spacing = None, _SPACING
        elif oldest and self._game in DRAWN_WHOLE:
            self._start = None
        if self._start is None:
            cut = self._marks[0].frame if self._marks else frame
            del self._actions[:cut]
            self._marks = [_Mark(at - cut, held, one) for at, held, one in self._marks]
            self._settled = frame - cut, self._settled[1]
        return machine

    def _held(self, machine: Machine) -> int:
        """Return the action of the latest frame that did not stick. ALE draws twice a frame."""
        frame, held = self._settled
        if machine.sticky:
            draws, stickiness = past_draws(machine.sticky), self._console.stickiness
            for action in reversed(self._actions[frame:]):
                _, first_players = next(draws), next(draws)
                if first_players >= stickiness:
                    return action
        return held

    def _digest(self, machine: Machine) -> int:
        return zlib.crc32(self._console.ale.getScreen().data, self._console.layout.digest(machine))
