"""Whose code a module is, and what a function's bytecode names."""

from __future__ import annotations

import builtins
import dis
import functools
import math
import operator
import os
import random
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_PATHS = sysconfig.get_paths()
_STANDARD = tuple({os.path.join(_PATHS[name], "") for name in ("stdlib", "platstdlib")})
#: Tools that environments are written with. Their globals are caches, and no environment's state.
GENERAL = frozenset(
    [
        "numpy",
        "scipy",
        "torch",
        "jax",
        "jaxlib",
        "tensorflow",
        "numba",
        "pandas",
        "matplotlib",
        "PIL",
        "cv2",
        "pygame",
        "pyglet",
        "sympy",
        "networkx",
        "nltk",
        "pydantic",
        "pydantic_core",
        "mujoco",
        "Box2D",
        "ale_py",
        "pyspiel",
        "cloudpickle",
        "cffi",
        "OpenGL",
        "openenv",
        "typing_extensions",
    ]
)
_FRAMEWORKS = ("gymnasium.", "gym.", "pettingzoo.utils.")
_THEIR_GAMES = ("gymnasium.envs.", "gym.envs.")


def package_of(module: object) -> str:
    """Return the first part of a module's name."""
    return str(module).partition(".")[0]


def _file_of(package: str) -> str:
    found = getattr(sys.modules.get(package), "__dict__", {})
    return str(found.get("__file__") or next(iter(found.get("__path__", ())), ""))


@functools.lru_cache(maxsize=None)
def is_installed(package: str) -> bool:
    """Whether a package came from an installer."""
    return not {"site-packages", "dist-packages"}.isdisjoint(_file_of(package).split(os.sep))


@functools.lru_cache(maxsize=None)
def is_general(package: str) -> bool:
    """Whether a package is Python's own, or another tool that is no environment."""
    if package in GENERAL or package in sys.builtin_module_names:
        return True
    if package in getattr(sys, "stdlib_module_names", ()):
        return not _file_of(package) or _file_of(package).startswith(_STANDARD)
    return package != "__main__" and _file_of(package).startswith(_STANDARD) > is_installed(package)


def is_framework(module: object) -> bool:
    """Whether a module is Gymnasium's or PettingZoo's machinery, which imports and unpickles."""
    name = f"{module}."
    is_game = name.startswith(_THEIR_GAMES) and name.count(".") > 2 and ".registration." not in name
    return name.startswith(_FRAMEWORKS) and not is_game


def nested(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield the code of the functions and comprehensions that are written inside a function."""
    return (one for one in code.co_consts if type(one) is types.CodeType)


def all_names(code: types.CodeType) -> set[str]:
    """Return the globals and attributes that a function names, in its inner functions too."""
    return {*code.co_names, *(name for one in nested(code) for name in all_names(one))}


def named_by(code: types.CodeType, *operations: str) -> set[str]:
    """Return the names that these operations take. ``dis`` is too slow for a session's start."""
    found, raw = set(), code.co_code
    opcodes = raw[::2]
    for operation in operations:
        at = opcodes.find(dis.opmap[operation])
        while at >= 0:
            wide = at and opcodes[at - 1] == dis.EXTENDED_ARG
            found.add(code.co_names[raw[2 * at + 1] + (raw[2 * at - 1] << 8 if wide else 0)])
            at = opcodes.find(dis.opmap[operation], at + 1)
    return found


def sets_cells(code: types.CodeType) -> bool:
    """Whether a function may assign to a variable that it closes over."""
    return bool(code.co_freevars) and dis.opmap["STORE_DEREF"] in code.co_code[::2]


def imports_of(code: types.CodeType, namespace: dict[str, Any]) -> set[str]:
    """Return every module that a function's import statements could mean."""
    names = named_by(code, "IMPORT_NAME")
    if not names:
        return names
    parts = str(namespace.get("__package__") or "").split(".")
    parents = [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
    names |= {f"{parent}.{name}".strip(".") for parent in parents for name in names}
    members = named_by(code, "IMPORT_FROM")
    return (names | {f"{name}.{member}" for name in names for member in members}) - {""}


def is_literal(classes: list[type], name: str) -> bool:
    """Whether these classes' constructors set an attribute once, and to a literal."""
    sources = []
    for base in classes:
        code = getattr(vars(base).get("__init__"), "__code__", None)
        steps = list(dis.get_instructions(code)) if code and name in code.co_names else []
        for value, store in zip(steps, steps[2:]):
            if (store.opname, store.argval) == ("STORE_ATTR", name):
                branches = steps[steps.index(store) - 1].is_jump_target
                sources.append(value.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and not branches)
    return sources == [True]


def _harmless() -> dict[str, Any]:
    found: dict[str, Any] = {"Ellipsis": Ellipsis, "NotImplemented": NotImplemented}
    found.update({"random": random, "math": math, "numpy": np, "numpy.random": np.random})
    chosen: dict[Any, Any] = {
        builtins: [
            "abs",
            "all",
            "any",
            "bool",
            "bytes",
            "complex",
            "dict",
            "float",
            "frozenset",
            "int",
            "len",
            "list",
            "max",
            "min",
            "object",
            "pow",
            "repr",
            "reversed",
            "round",
            "set",
            "sorted",
            "str",
            "sum",
            "tuple",
        ],
        operator: [
            "abs",
            "add",
            "and_",
            "eq",
            "floordiv",
            "ge",
            "gt",
            "le",
            "lt",
            "mod",
            "mul",
            "ne",
            "neg",
            "not_",
            "or_",
            "pow",
            "sub",
            "truediv",
            "xor",
        ],
        sys.modules["collections"]: ["Counter", "OrderedDict", "defaultdict", "deque"],
        math: [name for name, one in vars(math).items() if callable(one) and name[0] != "_"],
        np: [name for name, one in vars(np).items() if type(one) is np.ufunc]
        + [
            "all",
            "any",
            "argmax",
            "argmin",
            "array",
            "clip",
            "max",
            "mean",
            "median",
            "min",
            "ndarray",
            "ones",
            "prod",
            "std",
            "sum",
            "var",
            "zeros",
        ],
    }
    for module, names in chosen.items():
        found.update({f"{module.__name__}:{name}": getattr(module, name) for name in names})
    found.update({f"numpy:{code}": np.dtype(code).type for code in np.typecodes["All"]})
    return found


#: Code that any checkpoint may refer to, since calling it only computes.
HARMLESS = _harmless()
