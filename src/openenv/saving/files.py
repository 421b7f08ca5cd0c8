"""Which of an environment's attributes its code could take for the name of a file."""

from __future__ import annotations

import dis
import types
from typing import Any

from .origins import all_names, imports_of, is_framework, nested, package_of
from .program import Program, texts_in

#: Nothing in these takes a file's name, apart from what `_OPENS` lists. Any other library may.
_COMPUTES = frozenset(
    """abc bisect builtins collections contextlib copy dataclasses decimal enum fractions functools
    heapq itertools json math numbers numpy operator random re statistics string textwrap time
    types typing _bisect _collections _functools _heapq _operator _random""".split()  # noqa: SIM905
)
_OPENS = frozenset(
    """open exec eval __import__ import_module make load save savez savez_compressed loadtxt savetxt
    genfromtxt fromfile fromregex tofile dump memmap open_memmap DataSource read_text read_bytes
    write_text write_bytes joinpath with_name""".split()  # noqa: SIM905
)


def names_near_files(program: Program) -> set[str]:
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
    return not _OPENS.isdisjoint(names) or not all(
        package_of(one) in _COMPUTES or program.is_own(one) or _is_interface(one) for one in modules
    )


def _is_interface(module: str) -> bool:
    return module.startswith("openenv.core.env") or is_framework(module)
