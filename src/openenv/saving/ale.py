"""How ALE's emulator is saved.

``cloneState`` leaves out the action that a sticky frame repeats, and the screen. So a saved state
is one from a moment ago and the few frames since. A spare emulator proves that they lead here.
"""

from __future__ import annotations

import functools
import math
import sys
import weakref
import zlib
from collections.abc import Callable
from typing import Any

from .errors import Refused, Unsaved
from .kinds import NATIVES
from .libraries import attached

#: The calls between two marks, and how many marks are kept.
_SPACING, _MARKS = 96, 4
_REPEATED = ("act", "reset_game", "setRAM")
#: After these, no earlier frame counts.
_STARTS = ("loadROM", "setMode", "setDifficulty", "restoreState", "restoreSystemState")
_SETTINGS = {
    "Float": ("repeat_action_probability",),
    "Int": ("frame_skip", "max_num_frames_per_episode"),
    "Bool": ("color_averaging", "truncate_on_loss_of_life"),
}
_NOOP = [0, 1.0]


#: By the id of its emulator.
_CONSOLES: weakref.WeakValueDictionary[int, _Console] = weakref.WeakValueDictionary()


@functools.lru_cache(maxsize=None)
def _watch(cls: Any) -> dict[str, Any]:
    """Have the class tell of its calls, as an instance cannot. Return the methods as they were."""
    originals = {name: getattr(cls, name) for name in (*_REPEATED, *_STARTS) if hasattr(cls, name)}

    def telling(name: str, method: Any) -> Callable[..., Any]:
        def call(ale: Any, *arguments: Any, **keywords: Any) -> Any:
            result = method(ale, *arguments, **keywords)
            if (console := _CONSOLES.get(id(ale))) is not None:
                console.note((name, *arguments, *keywords.values()))
            return result

        return call

    for name, method in originals.items():
        setattr(cls, name, telling(name, method))
    return originals


class _Console:
    def __init__(self, ale: Any) -> None:
        self._ale, self._methods = ale, _watch(ale.__class__)
        self._library: Any = sys.modules[type(ale).__module__]
        self._spare: Any = None
        self._calls: list[Any] = []
        #: A state, the calls that came just before it, and the calls since.
        self._marks: list[tuple[Any, list[Any], list[Any]]] = []
        self._mark()
        _CONSOLES[id(ale)] = self

    def note(self, call: tuple[Any, ...]) -> None:
        if call[0] in _STARTS:
            self._marks = []
        else:
            self._calls.append(call)
        if not self._marks or len(self._calls) >= _SPACING:
            self._mark()

    def _mark(self) -> None:
        before, self._calls = self._calls, []
        state = self._ale.cloneState(include_rng=True)
        self._marks = [*self._marks[1 - _MARKS :], (state, before, self._calls)]

    def _certain(self) -> int:
        """Return how many frames it takes for one not to stick, but for a chance in a billion."""
        chance = self._ale.getFloat("repeat_action_probability")
        return math.ceil(-9 / math.log10(chance)) if 0 < chance < 1 else 0

    def save(self) -> list[Any]:
        wanted, spare = self._checksum(self._ale), self._spare_emulator()
        calls: list[Any] = []
        for at, (state, before, since) in reversed(list(enumerate(self._marks))):
            calls = [*map(_plain, since), *calls]
            if at and len(calls) < max(4, self._certain()):
                continue
            acts = [_plain(call)[1:] for call in before[::-1] if call[0] == "act"]
            for held in dict.fromkeys(map(tuple, [*acts, _NOOP])):
                saved: list[Any] = [state.serialize(), list(held), calls]
                self._play(spare, *saved)
                if self._checksum(spare) == wanted:
                    return [*saved, wanted]
        raise Unsaved("is an emulator that ALE's own state does not bring back to this frame")

    def load(self, state: bytes, held: list[Any], calls: list[Any], wanted: int) -> None:
        if len(calls) > _SPACING * _MARKS * _MARKS or any(
            call[0] not in _REPEATED for call in calls
        ):
            raise Refused("its emulator's frames are not valid")
        self._play(self._ale, state, held, calls)
        if self._checksum(self._ale) != wanted:
            raise Refused("it is of another game, or of another version of ALE")
        self._calls = [tuple(call) for call in calls]
        self._marks = [(self._library.ALEState(state), [("act", *held)], self._calls)]

    def _play(self, ale: Any, state: bytes, held: list[Any], calls: list[Any]) -> None:
        methods, start = self._methods, self._library.ALEState(state)
        priming: list[Any] = [["act", *held]] * self._certain()
        for some in (priming, calls):
            methods["restoreState"](ale, start)
            for name, *arguments in some:
                if name == "act":
                    arguments[0] = self._library.Action(arguments[0])
                elif name == "setRAM" and not 0 <= arguments[0] < 128:
                    raise Refused("its emulator's frames are not valid")
                methods[name](ale, *arguments)

    def _spare_emulator(self) -> Any:
        if self._spare is None:
            spare = type(self._ale)()
            for kind, names in _SETTINGS.items():
                for name in names:
                    getattr(spare, f"set{kind}")(name, getattr(self._ale, f"get{kind}")(name))
            spare.loadROM(self._ale.getString("rom_file"))
            self._spare = spare
        return self._spare

    @staticmethod
    def _checksum(ale: Any) -> int:
        state = zlib.crc32(ale.cloneState(include_rng=True).serialize())
        # Before the first frame, the screen is whatever loading left.
        return zlib.crc32(ale.getScreen().data, state) if ale.getEpisodeFrameNumber() else state


def _plain(call: tuple[Any, ...]) -> list[Any]:
    name, *arguments = call
    if name == "act":
        return [name, int(getattr(arguments[0], "value", arguments[0])), *map(float, arguments[1:])]
    return [name, *map(int, arguments)]


NATIVES["ale_py._ale_py.ALEInterface"] = attached(_Console)
