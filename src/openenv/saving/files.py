"""Which of an environment's attributes its code could take for the name of a file."""

from __future__ import annotations

import collections
import dis
import functools
import re
import types
from collections.abc import Iterable
from typing import Any

from .origins import all_names, imports_of, is_framework, nested, package_of
from .program import Program, texts_in
from .statements import LOCAL, Statement, all_statements, sources

NAMES_A_PATH = re.compile(r"(^|_)(file|filename|path|dir|directory|folder)s?($|_)")
#: Nothing in these takes a file's name, apart from what `OPENS` lists. Any other library may.
_COMPUTES = frozenset(
    """abc bisect builtins collections contextlib copy dataclasses decimal enum fractions functools
    heapq itertools json math numbers numpy operator random re statistics string textwrap time
    types typing _bisect _collections _functools _heapq _operator _random""".split()  # noqa: SIM905
)
OPENS = frozenset(
    """open exec eval __import__ import_module make load save savez savez_compressed loadtxt savetxt
    genfromtxt fromfile fromregex tofile dump memmap open_memmap DataSource read_text read_bytes
    write_text write_bytes joinpath with_name""".split()  # noqa: SIM905
)


class Reach:
    """Worked out when it is first needed, and again once more code is known."""

    def __init__(self, program: Program) -> None:
        self._program, self.functions = program, len(program.functions)

    @functools.cached_property
    def near(self) -> set[str]:
        """The names whose text may get to a function that opens files. Empty if none may."""
        direct = _names_near_files(self._program)
        return self.sources(direct) if direct else direct

    @functools.cached_property
    def named(self) -> set[str]:
        """The names whose text may be copied to one such as ``map_file``."""
        program = self._program
        names = [one for one in program.stored | program.assigned if names_a_path(one)]
        names += [one for one in program.texts if one.isidentifier() and names_a_path(one)]
        users = [code for code, _ in program.functions if all_names(code).intersection(names)]
        every = [one for code in users for one in all_statements(code)]
        numbers = {name for one in every for name in one.numbered()}  # As `agent_dir` is.
        return self.sources(set(names) - numbers) if set(names) - numbers else set()

    def sources(self, names: Iterable[str]) -> set[str]:
        """Return these names, and all whose text may be copied to them."""
        return sources(names, self._flows)

    @functools.cached_property
    def _flows(self) -> dict[str, set[str]]:
        return _flows_in(self._program)


@functools.lru_cache(maxsize=4096)
def names_a_path(name: str) -> bool:
    """Whether a name says that its value is a path."""
    return bool(NAMES_A_PATH.search(name.lower()))


def _names_near_files(program: Program) -> set[str]:
    """Return the names and keys in the functions that may open files, and in those that feed them.

    It is empty if no function may.
    """
    uses = {code: (all_names(code), namespace) for code, namespace in program.functions}
    opening = [code for code, (names, space) in uses.items() if _opens(program, code, names, space)]
    called = {name for code in opening for name in uses[code][0]}
    near = {code for code in uses if code.co_name in called}  # They may return the name.
    for code in opening:
        near.add(code)
        given = [name for name in code.co_varnames[: code.co_argcount] if name != "self"]
        if given or code.co_kwonlyargcount or code.co_flags & _TAKES_ANY:
            known_as = _known_as(code, uses[code][1])
            callers = [one for one, (names, _) in uses.items() if known_as & names]
            opening += [one for one in callers if one not in opening]
    return {name for code in near for name in (*_read_by(code), *texts_in(code))}


_TAKES_ANY = 0x04 | 0x08  # The flags of `*arguments` and `**keywords`.


def _read_by(code: types.CodeType) -> set[str]:
    """What a function only assigns, it cannot hand to anything."""
    steps = (one for one in dis.get_instructions(code) if one.opcode in dis.hasname)
    names = {one.argval for one in steps if one.opname != "STORE_ATTR"}
    return names.union(*map(_read_by, nested(code)))


def _known_as(code: types.CodeType, namespace: dict[str, Any]) -> set[str]:
    """A constructor is called by its class's name."""
    classes = [one for one in namespace.values() if isinstance(one, type)]
    built = [one for one in classes if getattr(one.__init__, "__code__", None) is code]  # type: ignore[misc]
    return {code.co_name, *(one.__name__ for one in built)}


def _opens(program: Program, code: types.CodeType, names: set[str], space: dict[str, Any]) -> bool:
    modules = imports_of(code, {})
    for value in [space[name] for name in names if name in space]:
        if isinstance(value, types.ModuleType):
            modules.add(value.__name__)
        elif isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType)):
            modules.add(value.__module__ or "builtins")
        else:
            modules.add(type(value).__module__)
    return not OPENS.isdisjoint(names) or not all(
        package_of(one) in _COMPUTES or program.is_own(one) or _is_interface(one) for one in modules
    )


def _is_interface(module: str) -> bool:
    return module.startswith("openenv.core.env") or is_framework(module)


def _flows_in(program: Program) -> dict[str, set[str]]:
    """Return, for each attribute, variable, key and function, those that may flow into it."""
    flows: dict[str, set[str]] = collections.defaultdict(set)
    parameters: dict[str, set[str]] = collections.defaultdict(set)
    variables = {name for scope in program.scopes.values() for name in scope.first}
    data, changed, copies = program.stored | program.assigned | variables, set(), []
    for at, (code, namespace) in enumerate(program.functions):
        count = (
            code.co_argcount + code.co_kwonlyargcount + bin(code.co_flags & _TAKES_ANY).count("1")
        )
        given = _own({LOCAL + name for name in code.co_varnames[:count] if name != "self"}, at)
        for name in _known_as(code, namespace):
            parameters[name] |= given
    for at, (code, _) in enumerate(program.functions):
        for one in all_statements(code):
            keys = {text for text in one.texts if text.isidentifier()}
            reads, stores = _own(one.reads, at) | keys, _own(one.stores, at)
            held = {name for name in reads if name in data or name[0] == LOCAL}
            if "setattr" in reads or not one.ops.isdisjoint(("STORE_SUBSCR", "BUILD_MAP", _KEYED)):
                stores |= keys
            filled = _own(_filled_by(one), at) & held
            changed |= filled
            copies += [(target, held) for target in stores]
            for target in stores | filled | ({code.co_name} if one.returns else set()):
                flows[target] |= reads
            for called in one.reads:
                for parameter in parameters.get(called, ()):
                    flows[parameter] |= reads - {called}
        for inner in nested(code):  # Its locals go by the same names as the outer function's.
            calls = [one for one in all_statements(code) if LOCAL + inner.co_name in one.reads]
            for name in _own({LOCAL + one for one in inner.co_varnames[: inner.co_argcount]}, at):
                flows[name].update(*(_own(one.reads, at) for one in calls))
    for alias, originals in copies:  # What is put in a container is also in it by its other names.
        for name in originals if alias in changed else ():
            flows[name].add(alias)
    return dict(flows)


_KEYED = "BUILD_CONST_KEY_MAP"
_FILLS = frozenset("append appendleft add extend insert put setdefault update write".split())  # noqa: SIM905


def _filled_by(statement: Statement) -> set[str]:
    steps = statement.steps
    if "STORE_SUBSCR" in statement.ops or {"heappush", "insort"} & statement.reads:
        return statement.reads
    last = max((at for at, one in enumerate(steps) if one.loads in _FILLS), default=0)
    return {one.loads for one in steps[:last] if one.loads} & statement.reads


def _own(names: set[str], function: int) -> set[str]:
    return {f"{name} {function}" if name[0] == LOCAL else name for name in names}
