"""State outside the environment's own objects: global generators, and its modules' variables."""

from __future__ import annotations

import gc
import operator
import os
import pathlib
import random
import re
import sys
import types
import weakref
from typing import Any

import numpy as np

from .contents import MUTABLE, held_by, put_back, same
from .drawn import Drawn, has_source
from .errors import HOW_TO_SAVE, Unsaved
from .files import Reach
from .kinds import cache_names, native_of
from .orders import Orders
from .program import ARGUMENTS, MISSING, Program, Scope, is_code
from .replay import checksum
from .writing import TAG, Anchors, Writer, parents_of

#: What is found only after the environment's code has run is saved whole, up to this many objects.
_SMALL = 500
_WATCHED = frozenset({*MUTABLE.values(), "array", "packed", "objects", "native"})
_PLAIN_DATA = frozenset({*MUTABLE, np.ndarray}) - {object}


def global_generators() -> dict[str, Any]:
    """Return the generators behind ``random``, ``numpy.random`` and ``torch``."""
    found = {"random": random.random.__self__, "numpy.random": np.random.mtrand._rand}  # type: ignore[attr-defined]
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    return found if torch is None else {**found, "torch": torch}


def contents(value: Any) -> list[Any]:
    """Return what an object holds directly."""
    native = native_of(type(value))
    return list(native.save(value)) if native else held_by(value)


def set_contents(value: Any, held: list[Any]) -> None:
    """Undo whatever has happened to an object since ``contents``."""
    native = native_of(type(value))
    if native is None:
        put_back(value, held)
    elif native.load:
        native.load(value, *held)


class Process:
    """Which environments share this process's global generators, and whether any has drawn."""

    def __init__(self) -> None:
        self._users: weakref.WeakSet[Any] = weakref.WeakSet()
        #: By name, the state of each generator when no environment had used it.
        self.untouched: dict[str, Any] = {}

    def join(self, user: object) -> None:
        """Count an environment, for as long as ``user`` lives."""
        if not self._users:
            self.untouched = {name: contents(one) for name, one in global_generators().items()}
        self._users.add(user)

    def is_shared(self, certainly: bool = False) -> bool:
        """Whether several environments live here."""
        if certainly and len(self._users) > 1:
            gc.collect()
        return len(self._users) > 1

    def used(self, now: dict[str, list[Any]]) -> list[str]:
        """Return which of the generators, in these states, have been seeded or drawn from."""
        return [
            name for name, one in now.items() if not same(self.untouched.setdefault(name, one), one)
        ]


PROCESS = Process()


class Shared:
    """The variables of an environment's code, what they lead to, and how that was first seen."""

    def __init__(self) -> None:
        self.program = Program()
        self.anchors = Anchors()
        #: By id, each mutable object, what it held, and whether it is saved even if unchanged.
        self._watched: dict[int, tuple[Any, list[Any], bool]] = {}
        self._always: set[tuple[str, str]] = set()
        #: The ids of the objects that a checkpoint only refers to, unless they change.
        self.constant: set[int] = set()
        self.texts: set[str] = set()
        self.unsaved: str | None = None
        #: A checksum of the changes that the first constructor made. Each instance makes those.
        self.constructed: int | None = None
        #: By id, the dicts that environments may share, since a load only adds to them.
        self.caches: dict[int, dict[Any, Any]] = {}
        self.reach, self.orders = Reach(self.program), Orders(self.program)
        self._analysis = Drawn(self.program.is_own)
        self._doubts = Drawn(self.program.is_own, doubting=True)
        #: The drawn variables of which that is only possible, and which hold text.
        self.doubtful_text: set[tuple[str, str]] = set()
        #: By anchor, each of the constructor's arguments, and its checksum once that is wanted.
        self._given: dict[str, int | None] = {}
        self._cache_draws: dict[int, bool] = {}
        #: Each variable and what it led to: those that are yet to be sorted, and the drawn ones.
        self._unsorted: list[tuple[Scope, str, Writer]] = []
        self._drawn: dict[tuple[Scope, str], list[Any]] = {}
        #: A checksum of the drawn values that were last loaded, and the savers that loaded them.
        self.loaded: tuple[int | None, weakref.WeakSet[Any]] = None, weakref.WeakSet()
        for name, generator in global_generators().items():
            self.anchors.add(name, generator)
            self.constant.add(id(generator))

    def catch_up(self) -> None:
        """Look at the variables that the program has found since."""
        self.program.catch_up()
        while self.program.unread:
            self._survey(*self.program.unread.pop(0))

    def _survey(self, scope: Scope, name: str) -> None:
        value, program, label = scope.first[name], self.program, f"{scope.key}.{name}"
        if (
            not scope.early
            and not is_code(value)
            and (name in program.stored or name in program.assigned)
        ):
            self._always.add((scope.key, name))
        if is_code(value):
            return
        writer = Writer(program, self.anchors, self.constant, surveying=True)
        writer.refs([value])
        try:
            writer.run()
        except Unsaved as why:
            self.unsaved = f"its code uses {label}, and {why}"
            return
        self.orders.note(name, writer)
        if type(value) is str:
            self.texts.add(value)
        if isinstance(value, dict) and name in cache_names(scope.variables()):
            self.caches[id(value)] = value
        if scope.key != ARGUMENTS and not _is_place(value):
            self._unsorted.append((scope, name, writer))
        parents, keys = parents_of(writer.nodes), {0: label}
        size = sum(1 + len(node[3]) for node in writer.nodes)
        size += sum(one.size // 64 for one in writer.objects if type(one) is np.ndarray)
        for index, (node, one) in enumerate(zip(writer.nodes, writer.objects)):
            if index:
                keys[index] = keys[parents[index][0]] + parents[index][1]
            self.texts.update(t for t in (*node[3], *(node[4] or {}).values()) if type(t) is str)
            if index in writer.opaque and not _HOLDS_NO_STATE.fullmatch(type(one).__name__):
                where = writer.path(index, label)
                self.unsaved = (
                    f"its code uses {where}, which {writer.opaque[index]}. {HOW_TO_SAVE} For a "
                    "module's variable, __unsaved__ goes in that module."
                )
            if node[TAG] in ("same", "code", "member", "scalar", "long", "method"):
                continue
            if not self.anchors.add(keys[index], one):
                continue
            self.constant.add(id(one))
            if scope.key == ARGUMENTS:
                self._given[keys[index]] = None
            native = native_of(type(one))
            if node[TAG] in _WATCHED and (not native or native.load or _moves(one)):
                generator = node[TAG] == "random" or bool(native and native.load)
                always = generator or (not scope.early and size <= _SMALL)
                self._watched[id(one)] = one, self._contents(one), always

    def _contents(self, value: Any) -> list[Any]:
        handle = self.anchors.handles.get(id(value))
        return list(handle.save()) if handle else contents(value)

    def changed(self) -> list[Any]:
        """Return the objects that no longer hold what they did."""
        return [
            one for one, held, _ in self._watched.values() if not _alike(self._contents(one), held)
        ]

    def always(self) -> list[Any]:
        """Return the objects that a new process may have otherwise: generators, and late finds."""
        return [one for one, _, always in self._watched.values() if always]

    def drawn(self) -> dict[tuple[Scope, str], list[Any]]:
        """Return the variables that an import may have drawn, and the objects in them."""
        while self._unsorted:  # Only now, since it reads source, and most sessions never save.
            scope, name, survey = self._unsorted[0]
            space, label = (
                scope.namespace(),
                f"{scope.owner.__name__}()" if name[0] == "(" else name,
            )
            if label in self._analysis.names_in(space):
                self._drawn[scope, name] = survey.objects
            elif not has_source(space) or label in self._doubts.names_in(space):
                self._doubt(scope, name, survey)
            del self._unsorted[0]
        return self._drawn

    def _doubt(self, scope: Scope, name: str, survey: Writer) -> None:
        """Take a variable for a drawn one, if it is data that means the same on any machine."""
        held = [scope.first[name], *survey.objects]
        held += [one for node in survey.nodes for one in (*node[3], *(node[4] or {}).values())]
        if not (survey.opaque or id(held[0]) in self.caches or any(map(_is_place, held))):
            self._drawn[scope, name] = survey.objects
            if name[0] != "(" and any(type(one) is str for one in held):
                self.doubtful_text.add((scope.key, name))

    def given(self, nodes: list[Any]) -> dict[str, int]:
        """Return a checksum of each of the constructor's arguments that a state only refers to."""
        keys = [node[1] for node in nodes if node[TAG] == "same" and node[1] in self._given]
        for key in keys:
            if self._given[key] is None:
                self._given[key] = checksum(self._as_given(self.anchors.objects[key], set()))
        return {key: self._given[key] or 0 for key in keys}

    def _as_given(self, value: Any, seen: set[int]) -> Any:
        if id(value) in seen or is_code(value) or _is_place(value):
            return None
        if id(value) in self._watched and not native_of(type(value)):
            held = self._watched[id(value)][1]
        elif isinstance(value, tuple):
            held = list(value)
        else:
            return value
        seen.add(id(value))
        return None if isinstance(value, set) else [self._as_given(one, seen) for one in held]

    def check_caches(self) -> None:
        """Raise ``Unsaved`` if a function remembers what it drew. Nothing can fill its cache."""
        for key, wrapper in self.program.remembering.items():
            function = wrapper.__wrapped__
            if type(function) is types.FunctionType and wrapper.cache_info().currsize:
                if key not in self._cache_draws:
                    self._cache_draws[key] = self._analysis.may_draw(function)
                if self._cache_draws[key]:
                    raise Unsaved(
                        f"{function.__qualname__}() keeps what it drew in a functools cache, "
                        "which cannot be loaded. Keep its results in a dict."
                    )

    def adopt_drawn(self) -> None:
        """Take the drawn values that were loaded for those that the import gave."""
        for scope, name in self.drawn():
            scope.first[name] = scope.variables().get(name)
            writer = Writer(self.program, self.anchors, set(), surveying=True)
            writer.refs([scope.first[name]])
            writer.run()
            for one in [*self._drawn[scope, name], *writer.objects]:
                if id(one) in self._watched or (type(one) in _PLAIN_DATA):
                    self._watched[id(one)] = one, self._contents(one), True
            self._drawn[scope, name] = writer.objects

    def rebound(self) -> list[tuple[Scope, str]]:
        """Return the variables that no longer have the value that they had."""
        found = []
        for scope in self.program.scopes.values():
            if scope.is_empty and not scope.owner.__dict__:
                continue
            now, first = scope.variables(), scope.first
            if not all(map(operator.is_, map(now.get, first), first.values())):
                found += [(scope, n) for n in first if not same([now.get(n, MISSING)], [first[n]])]
            if len(now) != scope.size:
                new = sorted(set(now) - scope.present - set(first))
                found += [(scope, n) for n in new if n[:2] != "__" and self.program.assigns(n)]
        return found

    def always_bound(self) -> list[tuple[Scope, str]]:
        """Return the variables that were found late, and that the code assigns to."""
        return [(self.program.scopes[key], name) for key, name in sorted(self._always)]

    def first_contents(self, value: Any) -> list[Any]:
        """Return what a watched object held when it was found."""
        return self._watched[id(value)][1]


#: Native globals that only describe: loaded libraries, and the templates of Box2D's bodies.
_HOLDS_NO_STATE = re.compile(r"CDLL|_FuncPtr|Lib|FFI|b2\w+(Def|Shape)|Struct")


def _is_place(value: Any) -> bool:
    """Another machine has its own."""
    return isinstance(value, (str, pathlib.PurePath)) and os.path.isabs(value)


def _moves(value: Any) -> bool:
    return hasattr(type(value), "__next__")


def _alike(now: list[Any], held: list[Any]) -> bool:
    """A native's values are made anew for each reading, so tuples count by content."""
    return same(now, held) or (
        len(now) == len(held)
        and all(
            same([a], [b]) or (type(a) is type(b) is tuple and _alike(list(a), list(b)))
            for a, b in zip(now, held)
        )
    )
