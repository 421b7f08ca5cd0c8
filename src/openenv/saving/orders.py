"""Finds where an environment's future depends on hashes that another process would not have.

An object's address cannot be chosen, and neither can those of the objects that are made later. So a
set of such objects has its own order in each process, and code that goes through it never repeats.
"""

from __future__ import annotations

import dis
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from .kinds import attributes_of
from .origins import all_names, nested
from .program import Program
from .statements import BLIND_FUNCTIONS, LOCAL, Statement, all_statements, sources, statements
from .writing import ATTRIBUTES, ITEMS, TAG, Writer

_SETS = frozenset({"set", "frozenset"})
_CONTAINERS = _SETS | {"list", "tuple", "deque", "dict", "ordered", "default", "objects"}
_GROWING = ("add", "update", "append")
_BUILD_SET = dis.opmap["BUILD_SET"]
#: pygame's sprites only leave their groups in this set's order.
_UNORDERED = frozenset({"_Sprite__g", "__pydantic_fields_set__"})
_FIX = (
    "Their addresses decide that order, so no other process would repeat it, even from the same "
    "seed. Use a list or a dict, or give them a __hash__ of their own. If the order decides "
    "nothing, write __unordered__ = ({!r},) in the class or the module"
)


def by_address(value: Any, depth: int = 0) -> str | None:
    """Return the class of a value, or of a part of it, whose address is in its hash."""
    cls: Any = type(value)
    if cls in (int, str) or depth > 16:
        return None
    if cls.__hash__ is object.__hash__ or (isinstance(value, float) and value != value):
        return "None" if value is None else str(cls.__name__)
    parts: Any = ()
    if isinstance(cls.__hash__, types.FunctionType):
        names = list(all_names(cls.__hash__.__code__))
        for name in names:  # It may hash what a method or a property returns.
            member = getattr(cls, name, None)
            code = getattr(getattr(member, "fget", member), "__code__", None)
            names += all_names(code).difference(names) if code else ()
        if "id" in names and "id" not in attributes_of(value):
            return str(cls.__name__)
        parts = [one for name, one in attributes_of(value).items() if name in names]
    elif isinstance(value, (tuple, frozenset)):
        parts = value
    elif isinstance(value, (types.MethodType, types.BuiltinFunctionType)):
        return str(cls.__name__)
    elif isinstance(value, weakref.ref):
        parts = [value()]
    return next(filter(None, (by_address(one, depth + 1) for one in parts)), None)


class Orders:
    """What one environment's code does with sets."""

    def __init__(self, program: Program) -> None:
        self._program, self._read = program, 0
        self._shown: dict[tuple[str, type | None], bool] = {}
        #: By name, the function that makes a set of its items and goes through that.
        self._fed: dict[str, str] = {}
        #: By the name of what may be a set, the names whose items are put in it.
        self._filled: dict[str, set[str]] = {}
        #: A function that makes a set of anything and goes through it, or that calls ``hash``.
        self._hashing: str | None = None
        #: The sets among the variables, as `_sets_of` gives them.
        self.constants: list[tuple[str, type | None, Any]] = []

    def note(self, name: str, writer: Writer) -> None:
        """Take in the survey of a variable."""
        self.constants += _sets_of(writer, name)

    def check(self, writer: Writer) -> tuple[str | None, str | None]:
        """Return how addresses decide the future, and how the hashes of text may. None if not."""
        self._catch_up()
        text, fed = self._hashing, dict(self._fed)
        for name, holder, value in (*_sets_of(writer), *self.constants):
            if not self._is_shown(name, holder):
                continue
            text = text or f"goes through the set {name or 'that it holds'}"
            for source in self._filled.get(name, ()):
                fed.setdefault(source, f"the set {name}")
            if len(value) > 1 and (kind := next(filter(None, map(by_address, value)), None)):
                at = next((at for at, one in enumerate(writer.objects) if one is value), None)
                where = name if at is None else writer.path(at)
                why = f"{where} is a set with {kind} in it, and the code goes through it."
                return f"{why} {_FIX.format(name)}", text
        for name, value in self._containers(writer, fed) if fed else ():
            items = [*value.keys(), *value.values()] if isinstance(value, dict) else value
            kind = next(filter(None, map(by_address, items)), None) if len(value) > 1 else None
            if kind and name not in self._declared():
                why = f"{name} has {kind} in it, and the code goes through those in {fed[name]}."
                return f"{why} {_FIX.format(name)}", text
        return None, text

    def _containers(self, writer: Writer, names: dict[str, str]) -> Iterator[tuple[str, Any]]:
        found = [
            (name, writer.objects[item[0]])
            for node in writer.nodes
            for name in names.keys() & (node[ATTRIBUTES] or ())
            if type(item := node[ATTRIBUTES][name]) is list
        ]
        for scope in self._program.scopes.values():
            found += [(name, scope.first[name]) for name in names.keys() & scope.first.keys()]
        return (pair for pair in found if isinstance(pair[1], (list, tuple, dict, set, frozenset)))

    def _declared(self) -> set[str]:
        found = set(_UNORDERED)
        for scope in self._program.scopes.values():
            own = scope.variables().get("__unordered__", ())
            found.update([own] if isinstance(own, str) else own)
        return found

    def _is_shown(self, name: str, holder: type | None) -> bool:
        """Whether anything may go through a set that has this name, in an instance of a class."""
        if (name, holder) not in self._shown:
            program = self._program
            users = [code for code, _ in program.functions if name in all_names(code)]
            classes = [one.owner for one in program.scopes.values() if isinstance(one.owner, type)]
            others = _methods(classes) - _methods(holder.__mro__) if holder else set()
            shows = any(
                name in one.shown(of_self=id(code) not in others)
                for code in users
                for one in all_statements(code)
            )
            unseen = not users or name in program.texts  # A library's code has it, or `getattr`.
            self._shown[name, holder] = name not in _UNORDERED and (shows or unseen)
        return self._shown[name, holder] and name not in self._declared()

    def _catch_up(self) -> None:
        functions = self._program.functions
        for code, _ in functions[self._read :]:
            self._shown.clear()
            if not _SETS.isdisjoint(names := all_names(code)) or "add" in names or _builds(code):
                self._follow(code)
            hashes = "hash" in names and code.co_name != "__hash__"
            if hashes and any("hash" in one.globals for one in all_statements(code)):
                self._hashing = self._hashing or f"calls hash in {code.co_name}()"
        self._read = len(functions)

    def _follow(self, code: types.CodeType) -> None:
        every = all_statements(code)
        flows: dict[str, set[str]] = {}
        kept, gone_through = set(), []
        for one in every:
            whole, makes = set(one.whole()), _makes_a_set(one)
            if makes and _lists_its_set(one):
                gone_through.append(whole)
            elif makes:
                kept |= one.stores
            pairs = zip(one.steps, one.steps[1:])
            grown = {a.loads for a, b in pairs if b.loads in _GROWING and a.loads}
            for target in one.stores | grown:
                if target[0] == LOCAL or makes or target in grown:
                    flows.setdefault(target, set()).update(whole)
        local = {name: one for name, one in flows.items() if name[0] == LOCAL}
        kept = {name for name in local if not kept.isdisjoint(sources([name], _copies(every)))}
        gone_through += [kept.intersection(one.shown()) for one in every if one.goes_through]
        for function in _with_inner(code):
            for one in statements(function):
                gives = _makes_a_set(one) or not kept.isdisjoint(one.whole())
                if gives and "RETURN_VALUE" in one.ops and self._result_is_shown(function.co_name):
                    gone_through.append(set(one.whole()))
        for names in filter(None, gone_through):
            self._hashing = self._hashing or f"goes through a set in {code.co_name}()"
            for name in sources(names, local):
                if name[0] != LOCAL:
                    self._fed.setdefault(name, f"a set in {code.co_name}()")
        for name in flows.keys() - local.keys():
            self._filled.setdefault(name, set()).update(sources(flows[name], local))

    def _result_is_shown(self, name: str) -> bool:
        """Whether a caller goes through what a function returns."""
        for code, _ in self._program.functions:
            calls = name in all_names(code) or name in (*code.co_varnames, *code.co_cellvars)
            every = all_statements(code) if calls else []
            callers = [one for one in every if one.reads & {name, LOCAL + name}]
            results = {target for one in callers for target in one.stores}
            users = [one for one in every if not results.isdisjoint(one.shown())]
            if any(one.goes_through for one in (*callers, *users)):
                return True
        return False


def _methods(classes: Iterable[type]) -> set[int]:
    members = (one for cls in classes for one in vars(cls).values())
    return {id(one.__code__) for one in members if type(one) is types.FunctionType}


def _with_inner(code: types.CodeType) -> list[types.CodeType]:
    return [code, *(one for inner in nested(code) for one in _with_inner(inner))]


def _copies(every: list[Statement]) -> dict[str, set[str]]:
    """Return the locals that each may be a copy, a union or a difference of."""
    found: dict[str, set[str]] = {}
    for one in every:
        for target in () if one.goes_through or one.globals else one.stores:
            found.setdefault(target, set()).update(one.whole())
    return found


def _builds(code: types.CodeType) -> bool:
    return any(_BUILD_SET in one.co_code[::2] for one in _with_inner(code))


def _makes_a_set(statement: Statement) -> bool:
    if "isinstance" in statement.globals or "RAISE_VARARGS" in statement.ops:
        return False
    inner = (one.value for one in statement.steps if isinstance(one.value, types.CodeType))
    literal = "BUILD_SET" in statement.ops and "SET_ADD" not in statement.ops
    comprehends = any(one.co_name == "<setcomp>" for one in inner) or bool(_inlined(statement))
    return literal or comprehends or not _SETS.isdisjoint(statement.globals)


def _inlined(statement: Statement) -> set[str]:
    """From Python 3.12, a comprehension's loop is among its statement's own instructions."""
    return {"FOR_ITER"} if {"SET_ADD", "END_FOR"} <= statement.ops else set()


def _lists_its_set(statement: Statement) -> bool:
    """A loop or a call counts if it gets the set, and not if it gives the set its items."""
    ops, reads = statement.ops - _inlined(statement), statement.reads
    if "FOR_ITER" in ops:
        return "sorted" not in reads
    first = next((one.loads for one in statement.steps if one.loads), "")
    outermost = first in _SETS | BLIND_FUNCTIONS or bool(_inlined(statement))
    outermost |= any(
        getattr(one.value, "co_name", "") == "<setcomp>" for one in statement.steps[:4]
    )
    return "pop" in reads or (statement.goes_through and not outermost)


def _sets_of(writer: Writer, root: str = "") -> Iterator[tuple[str, type | None, Any]]:
    """Yield each set, after each attribute that leads to it through containers, and its class.

    The name is empty for any other holder, such as a closure.
    """
    nodes, objects = writer.nodes, writer.objects
    wanted = [at for at, node in enumerate(nodes) if node[TAG] in _SETS]
    names: dict[int, list[tuple[str, type | None]]] = {0: [(root, None)]}
    holders: dict[int, set[int]] = {}
    for at, node in enumerate(nodes if wanted else ()):
        for name, one in (node[ATTRIBUTES] or {}).items():
            if type(one) is list:
                names.setdefault(one[0], []).append((name, type(objects[at])))
        for one in node[ITEMS]:
            if type(one) is list and node[TAG] in _CONTAINERS:
                holders.setdefault(one[0], set()).add(at)
            elif type(one) is list:
                names.setdefault(one[0], []).append(("", None))
    for index in wanted:
        for at in sorted(sources([index], holders)):
            yield from ((*one, objects[index]) for one in names.get(at, ()))
