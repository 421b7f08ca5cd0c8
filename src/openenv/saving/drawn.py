"""The variables to which an import may give another value in each process, by chance or a clock."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
import types
from collections.abc import Callable, Iterator
from importlib.util import resolve_name
from typing import Any

from .files import OPENS
from .origins import all_names, is_framework, is_installed, named_by, package_of
from .program import is_code

_SOURCES = ("random", "_random", "_ssl", "secrets", "uuid", "time", "datetime")
#: The same, as members of other modules: NumPy's, SciPy's, PyTorch's and ``os``.
_MEMBERS = frozenset(
    {"random", "urandom", "getrandom", "getpid", "rvs", "rand", "randn", "randint", "randperm"}
)
#: Any other library may draw, as Faker and `torch.nn` do. In Python's own, only these may.
_MAY_DRAW = frozenset({"sample", "samples", "np_random", "times", "getppid", "get_ident"})
_NEVER_DRAW = ("numpy", "openenv", "pydantic", "typing_extensions")
#: What comes from files and from the environment's variables is the machine's own.
_OUTSIDE = OPENS - {"make"} | {"environ", "getenv", "__file__"}


class Drawn:
    """Reads modules' top levels. To take too many variables only makes a checkpoint larger.

    Args:
        is_own: Whether a module is the environment's.
        doubting: Also take what a library returned of which nothing is known.
    """

    def __init__(self, is_own: Callable[[object], bool], doubting: bool = False) -> None:
        self._is_own, self._doubting = is_own, doubting
        self._found: dict[int, set[str]] = {}

    def names_in(self, namespace: dict[str, Any]) -> set[str]:
        """Return such variables of a module, and of its classes and functions."""
        if id(namespace) not in self._found:
            found = self._found[id(namespace)] = set()
            for statement in _statements(_parsed(_source(namespace)), namespace):
                found |= self._drawn_by(statement, namespace)
        return self._found[id(namespace)]

    def may_draw(self, function: types.FunctionType) -> bool:
        """Whether a function draws, by itself or through those that it calls."""
        names = all_names(function.__code__)
        return "np_random" in names or self._draws(names, function.__globals__, set())

    def _drawn_by(self, statement: ast.AST, namespace: dict[str, Any]) -> set[str]:
        if isinstance(statement, ast.ImportFrom):
            return {
                one.asname or theirs
                for other in self._modules_of(statement, namespace)
                for one in statement.names
                for theirs in self.names_in(other)
                if one.name in (theirs, "*")
            }
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
            given = [*statement.args.defaults, *filter(None, statement.args.kw_defaults)]
            names = {name for one in given for name in _names(one)}
            draws = self._draws(names, namespace, set())
            return {f"{statement.name}()"} if draws else set()
        reached: set[Any] = set()
        if not self._draws(_names(statement), namespace, reached):
            return set()
        called = [one for one in reached if type(one) is types.CodeType]
        if self._doubting:
            names = _names(statement).union(*map(all_names, called))
            calls = any(isinstance(node, ast.Call) for node in ast.walk(statement))
            if not _OUTSIDE.isdisjoint(names) or not (calls or names & self.names_in(namespace)):
                return set()
        changed = {name for one in called for name in named_by(one, "STORE_GLOBAL")}
        for node in ast.walk(statement):
            if isinstance(node, ast.Expr):  # A call for its effect, such as a shuffle.
                changed |= _names(node)
                changed.update(name for one in called for name in all_names(one))
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                changed |= _names(node)
        return {one for one in changed if not is_code(namespace.get(one))}

    def _modules_of(self, statement: ast.ImportFrom, namespace: dict[str, Any]) -> list[Any]:
        if statement.level and not namespace.get("__package__"):
            return []  # It failed, and a handler took over.
        relative = "." * statement.level + (statement.module or "")
        name = resolve_name(relative, namespace.get("__package__"))
        return [vars(sys.modules[name])] if name in sys.modules and self._is_own(name) else []

    def _draws(self, names: set[str], namespace: dict[str, Any], reached: set[Any]) -> bool:
        """Whether code with these names may draw. Add the functions that it may call."""
        draws = not names.isdisjoint(_MEMBERS) or not names.isdisjoint(self.names_in(namespace))
        draws |= self._doubting and not names.isdisjoint(_MAY_DRAW)
        for value in [namespace[name] for name in names if name in namespace]:
            if isinstance(value, types.ModuleType):
                module = value.__name__
                if self._is_own(module) and (id(value), *sorted(names)) not in reached:
                    reached.add((id(value), *sorted(names)))
                    draws |= self._draws(names, vars(value), reached)
            else:
                owner = value.__self__ if type(value) is types.BuiltinFunctionType else None
                plain = isinstance(value, (type, types.FunctionType, types.MethodType))
                module = (
                    value.__module__
                    if plain
                    else type(value if owner is None else owner).__module__
                )
                module = owner.__name__ if isinstance(owner, types.ModuleType) else module
                draws |= type(value) is types.BuiltinFunctionType and value.__name__ in _MEMBERS
            draws |= package_of(module) in _SOURCES or str(module).startswith("numpy.random")
            draws |= self._doubting and _is_another_library(module, namespace)
            for function in _called_through(value, names):
                code, theirs = function.__code__, function.__globals__
                if code not in reached and self._is_own(theirs.get("__name__")):
                    reached.add(code)
                    draws |= self._draws(all_names(code), theirs, reached)
        return draws


def _source(namespace: dict[str, Any]) -> str:
    name = str(namespace.get("__file__") or "")
    return "" if name.endswith((".pyc", ".so")) else "".join(linecache.getlines(name, namespace))


@functools.lru_cache(maxsize=8)
def _parsed(source: str) -> list[ast.stmt]:
    return ast.parse(source).body


def has_source(namespace: dict[str, Any]) -> bool:
    """A notebook has none. Nor has the copy of a script's variables that a factory brings."""
    module = sys.modules.get(str(namespace.get("__name__")))
    return getattr(module, "__dict__", None) is namespace and bool(_source(namespace))


def _is_another_library(module: object, namespace: dict[str, Any]) -> bool:
    package = package_of(module)
    if package in _NEVER_DRAW or package == package_of(namespace.get("__name__")):
        return False
    return is_installed(package) and not is_framework(module)


def _called_through(value: Any, names: set[str]) -> list[types.FunctionType]:
    """A class is used through its constructor, and the methods that it or the caller names."""
    if type(value) is types.FunctionType:
        return [value]
    cls = value if isinstance(value, type) else type(value)
    members = {k: v for base in cls.__mro__[::-1] for k, v in vars(base).items()}
    wanted, found = [*names, "__new__", "__init__", "__post_init__", "__call__"], []
    for name in wanted:
        member = members.pop(name, None)
        member = member.__func__ if isinstance(member, (staticmethod, classmethod)) else member
        if type(member) is types.FunctionType:
            found.append(member)
            wanted += all_names(member.__code__)
    return found


def _statements(body: list[ast.stmt], namespace: dict[str, Any]) -> Iterator[ast.AST]:
    for one in body:
        if isinstance(one, ast.ClassDef):
            yield from _statements(one.body, namespace)
        elif isinstance(one, ast.Try):
            handled = [inner for handler in one.handlers for inner in handler.body]
            yield from _statements([*one.body, *handled, *one.orelse, *one.finalbody], namespace)
        elif isinstance(one, ast.If) and "__name__" in _names(one.test):
            yield from _statements(one.body * (namespace["__name__"] == "__main__"), namespace)
        else:
            yield one


def _names(node: ast.AST) -> set[str]:
    found = (getattr(one, "id", None) or getattr(one, "attr", None) for one in ast.walk(node))
    return {one for one in found if one}
