"""The code that an environment uses: the names by which checkpoints refer to it, and its globals.

It is found by following the names in bytecode, from the environment's factory and classes. Only
this decides what a checkpoint can refer to, so no checkpoint can bring in anything else.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import origins
from .errors import Unknown
from .kinds import full_name, unsaved_names, unsaved_variables
from .origins import is_framework, is_general, nested, package_of

MISSING: Any = type("Missing", (), {})()
#: The scope of what an environment's constructor is given.
ARGUMENTS = "(arguments)"
#: Classes of Python's own that are data and nothing else.
_PLAIN = frozenset(
    [
        "collections.Counter",
        "collections.ChainMap",
        "collections.UserDict",
        "collections.UserList",
        "collections.UserString",
        "fractions.Fraction",
        "uuid.UUID",
        "uuid.SafeUUID",
        "random.Random",
        "argparse.Namespace",
        "numpy.matrix",
        "numpy.ma.MaskedArray",
        "numpy.ma.core.MaskedArray",
    ]
)
#: The models and spaces that an author's environment holds.
_MODELS = ("openenv.core.env.", "openenv.core.rubrics.")
_WRAPPERS = frozenset(
    [
        "instancemethod",
        "ufunc",
        "_lru_cache_wrapper",
        "_ArrayFunctionDispatcher",
        "cython_function_or_method",
        "GenericAlias",
        "UnionType",
        "_tuplegetter",
    ]
)
_COMPILERS = ("typing", "typing_extensions", "numba", "jaxlib", "__future__")
_LIBRARIES = ("ctypes.CDLL", "_cffi_backend.Lib", "_cffi_backend.FFI", "cffi.api.FFI")
_DEFAULTS = {"(defaults)": "__defaults__", "(keywords)": "__kwdefaults__"}


class Scope:
    """Variables outside any instance: a module's, a class's or a function's."""

    def __init__(self, key: str, owner: Any, early: bool) -> None:
        self.key, self.owner = key, owner
        #: Whether it was found before the environment's code could have changed it.
        self.early = early
        self.first: dict[str, Any] = {}
        self.present = set(self.variables())
        self.size = len(self.present)
        #: Most functions have no variable, unless one is given to them as an attribute.
        self.is_empty = type(owner) is types.FunctionType and not (owner.__closure__ or vars(owner))

    def variables(self) -> Any:
        """Return the variables as they are now."""
        owner = self.owner
        if type(owner) is not types.FunctionType:
            return owner if type(owner) is dict else vars(owner)
        found = {"(defaults)": owner.__defaults__, "(keywords)": owner.__kwdefaults__}
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or ()):
            with contextlib.suppress(ValueError):
                found[name] = cell.cell_contents
        return {**found, **vars(owner)}

    def namespace(self) -> dict[str, Any]:
        """Return the variables of the module in which it was written."""
        if isinstance(self.owner, type):
            methods = [f for one in vars(self.owner).values() for f in _functions_in(one)]
            own = [one for one in methods if _module_of(one) == self.owner.__module__]
            module = sys.modules.get(self.owner.__module__)
            return own[0].__globals__ if own else getattr(module, "__dict__", {})
        found: dict[str, Any] = getattr(self.owner, "__globals__", self.owner)
        return found

    def set(self, name: str, value: Any) -> None:
        """Bind a variable, or with ``MISSING`` remove it."""
        owner = self.owner
        if type(owner) is types.FunctionType and name in owner.__code__.co_freevars:
            cell = (owner.__closure__ or ())[owner.__code__.co_freevars.index(name)]
            cell.cell_contents = value
        elif name in _DEFAULTS:
            setattr(owner, _DEFAULTS[name], value)
        elif isinstance(owner, type):
            if value is not MISSING:
                type.__setattr__(owner, name, value)
            elif name in vars(owner):
                type.__delattr__(owner, name)
        elif value is MISSING:
            (owner if type(owner) is dict else vars(owner)).pop(name, None)
        else:
            (owner if type(owner) is dict else vars(owner))[name] = value


def is_code(value: Any) -> bool:
    """Whether a value is a module, a class, a function or something that stands for one."""
    if type(value) is types.BuiltinFunctionType:
        return isinstance(value.__self__, (types.ModuleType, type, type(None)))
    return is_code_class(type(value))


def is_code_class(cls: type) -> bool:
    """Whether all the instances of a class are code."""
    if issubclass(cls, (type, types.ModuleType, types.FunctionType, property)):
        return True
    name, package = cls.__name__, package_of(cls.__module__)
    wraps = name in _WRAPPERS or name.endswith("_descriptor") or cls is functools.cached_property
    return wraps or (package in _COMPILERS and "Array" not in name)


class Program:
    """What is known of one environment's code. All its instances in a process share this."""

    def __init__(self) -> None:
        #: Goes up whenever more is learnt.
        self.version = 0
        #: False once the environment's code has run.
        self.early = True
        self.scopes: dict[str, Scope] = {}
        #: Variables that have been found, and whose values are yet to be looked at.
        self.unread: list[tuple[Scope, str]] = []
        #: Every name in the code, those that it assigns after construction, and its literal text.
        self.names: set[str] = set()
        self.stored: set[str] = set()
        #: The attributes that constructors assign.
        self.assigned: set[str] = set()
        self.texts: set[str] = set()
        #: Classes that keep their state in a library which they call through ctypes or cffi.
        self.foreign: set[type] = set()
        #: The code of the environment's own functions, and their globals.
        self.functions: list[tuple[types.CodeType, dict[str, Any]]] = []
        #: Those of its functions that `functools.lru_cache` wraps.
        self.remembering: dict[int, Any] = {}
        self._own: set[str] = set()
        self._used: set[str] = set()
        self._imports: set[str] = set()
        self._awaited: list[tuple[str, frozenset[str]]] = []
        self._modules_seen = 0
        self._by_key: dict[str, Any] = dict(origins.HARMLESS)
        self._keys = {id(one): key for key, one in origins.HARMLESS.items()}
        #: What may be held as a value, and so be called. Other classes may only have instances.
        self._callable = set(self._keys)
        self._learnt: dict[int, Any] = {}
        self._followed: set[tuple[int, frozenset[str]]] = set()
        self._globals: dict[int, dict[str, Any]] = {}
        self._scope_of: dict[int, Scope] = {}
        self._queue: list[Any] = []
        #: By package, what to look at again if it turns out to be the environment's own.
        self._passed_over: dict[str, list[Callable[[], object]]] = {}

    def start_from(self, makers: Sequence[Any]) -> None:
        """Learn the factories of an environment, and watch the arguments that all instances get."""
        for maker in makers:
            if is_code(maker):
                self.admit_class(maker)
        self._watch({f"given{at}": one for at, one in enumerate(makers)}, ARGUMENTS, None)
        self._learn(None)

    # What the writer asks

    def admit(self, value: Any) -> None:
        """Take note of code that the environment held as it was built, whoever's it is."""
        if id(value) not in self._callable:
            self.admit_class(value)
            self._callable.add(id(value))

    def admit_class(self, value: Any) -> None:
        """The same, for the class of an instance."""
        for one in value.__mro__ if isinstance(value, type) else [value]:
            package = package_of(_module_of(one))
            if package not in self._own and not is_general(package):
                self._own.add(package)
                for again in self._passed_over.pop(package, ()):
                    again()
        self._name(value)
        self._learn(value)

    def admit_closure(self, function: types.FunctionType) -> None:
        """The same, for a function that was made while the environment's code ran."""
        self._name_code(function.__code__, function.__globals__, _name_of(function))
        if not is_general(package_of(function.__module__)):
            self._read(function.__code__, function.__globals__, _name_of(function))
            self._learn(None)

    def key_of(self, value: Any, called: bool) -> str | None:
        """Return the name by which a new instance of the environment could find this code."""
        if id(value) not in self._keys or (called and id(value) not in self._callable):
            with contextlib.suppress(Unknown):
                self.find(_name_of(value), called)
        allowed = not called or id(value) in self._callable
        return self._keys.get(id(value)) if allowed else None

    def code_key(self, code: types.CodeType) -> str | None:
        """Return the name of the code of a function that is made as the environment runs."""
        return self._keys.get(id(code))

    def is_own(self, module: object) -> bool:
        """Whether a module is the environment's, so that its variables may be state."""
        package = package_of(module)
        if is_general(package) or is_framework(module):
            return False
        return package in self._own or not origins.is_installed(package)

    def catch_up(self) -> None:
        """Follow the modules that functions import, once they have been imported."""
        if self._awaited and self._modules_seen != len(sys.modules):
            self._modules_seen, awaited, self._awaited = len(sys.modules), self._awaited, []
            for name, names in awaited:
                self._follow_import(name, names)
            self._learn(None)

    def assigns(self, name: str) -> bool:
        """Whether any of the code could bind a variable of this name."""
        return name in self.stored or name in self.assigned or name in self.texts

    # What the reader asks

    def find(self, key: str, called: bool) -> Any:
        """Return the code that has this name.

        Raises:
            Unknown: It is not in a package that the environment uses, or it may not be called.
        """
        if key not in self._by_key:
            module, _, path = key.partition(":")
            self.import_for(module)
            found: Any = sys.modules.get(module)
            for name in path.split(".") if path else ():
                found = getattr(found, "__dict__", {}).get(name)
                found = found.__func__ if type(found) is staticmethod else found
            if is_code(found) and _name_of(found) == key and self._may_use(found, module):
                self.admit_class(found)
                if self.is_own(module):
                    self._callable.add(id(found))
        found = self._by_key.get(key, MISSING)
        if found is MISSING or (called and id(found) not in self._callable):
            raise Unknown(f"it names {key[:120]!r}, which this environment does not use")
        return found

    def function(self, key: str, cells: tuple[Any, ...]) -> types.FunctionType:
        """Return a new function, of code that the environment's own functions make."""
        code = self.find(key, called=False)
        return types.FunctionType(code, self._globals[id(code)], closure=cells)

    def scope(self, key: str) -> Scope:
        """Return a scope that a checkpoint names, or raise ``Unknown``."""
        if key not in self.scopes:
            self.import_for(key)
        if key not in self.scopes:
            self.find(key, called=False)
        if key not in self.scopes:
            raise Unknown(
                f"it sets variables of {key[:120]!r}, which this environment does not use"
            )
        return self.scopes[key]

    def import_for(self, key: str) -> None:
        """Run an import statement of the environment's own, which it may not have reached yet."""
        if (module := key.partition(":")[0]) not in sys.modules:
            for name in sorted(self._imports):
                if f"{module}.".startswith(f"{name}.") and name not in sys.modules:
                    with contextlib.suppress(ImportError):
                        importlib.import_module(name)
        self.catch_up()

    def _may_use(self, found: Any, module: str) -> bool:
        package = package_of(module)
        if isinstance(found, type) and (full_name(found) in _PLAIN or module.startswith(_MODELS)):
            return True
        return (package in self._own or package in self._used) and not is_general(package)

    # Learning

    def _name(self, value: Any, key: str | None = None) -> str:
        if id(value) not in self._keys:
            self._keys[id(value)] = key = _free(key or _name_of(value), self._by_key)
            self._by_key[key] = value
        return self._keys[id(value)]

    def _name_code(self, code: types.CodeType, namespace: dict[str, Any], path: str) -> None:
        self._name(code, f"{path}()")
        self._globals[id(code)] = namespace

    def _learn(self, first: Any) -> None:
        self._queue.append(first)
        while self._queue:
            value = self._queue.pop()
            if value is None or id(value) in self._learnt:
                continue
            self._learnt[id(value)] = value
            module = _module_of(value)
            self._used.add(package_of(module))
            if self.is_own(module):
                self.version += 1
                self._name(value)
                self._callable.add(id(value))
            else:
                self._pass_over(module, self._relearn, value)
            if isinstance(value, type):
                self._learn_class(value)
            elif type(value) is types.FunctionType and self.is_own(module):
                self._read(value.__code__, value.__globals__, self._name(value))
                self._watch(value, self._name(value), None)
            elif type(value) is not types.FunctionType:
                self._queue += _functions_in(value)
                self._note_caches([value] * self.is_own(module))

    def _note_caches(self, members: Iterable[Any]) -> None:
        for member in members:
            one = member.__func__ if type(member) in (staticmethod, classmethod) else member
            one = one.fget if type(one) is property else one
            if type(one).__name__ == "_lru_cache_wrapper":
                self.remembering[id(one)] = one

    def _pass_over(self, module: str, again: Callable[..., object], *arguments: Any) -> None:
        if not is_general(package := package_of(module)) and package not in self._own:
            self._passed_over.setdefault(package, []).append(functools.partial(again, *arguments))

    def _relearn(self, value: Any) -> None:
        self._learnt.pop(id(value), None)
        self._queue.append(value)

    def _learn_class(self, cls: type) -> None:
        self._queue += cls.__mro__[1:]
        functions = [one for member in vars(cls).values() for one in _functions_in(member)]
        if is_framework(cls.__module__):
            for function in functions:
                self._note_names(getattr(function, "__code__", None))
        elif self.is_own(cls.__module__):
            self._queue += functions
            self._note_caches(vars(cls).values())
            if any(map(_calls_a_library, functions)):
                self.foreign.add(cls)
            if not issubclass(cls, enum.Enum):
                self._watch(cls, self._name(cls), None)

    def _note_names(self, code: types.CodeType | None) -> set[str]:
        if code is None:
            return set()
        names = {*code.co_names, *(name for one in nested(code) for name in self._note_names(one))}
        self.names |= names
        self.texts.update(_texts(code.co_consts))
        self.stored |= origins.named_by(code, "STORE_GLOBAL", "DELETE_GLOBAL", "DELETE_ATTR")
        if origins.sets_cells(code):
            self.stored.update(code.co_freevars)
        attributes = origins.named_by(code, "STORE_ATTR")
        (self.assigned if code.co_name == "__init__" else self.stored).update(attributes)
        return names

    def _read(self, code: types.CodeType, namespace: dict[str, Any], path: str) -> None:
        module = str(namespace.get("__name__"))
        if (id(code), frozenset()) in self._followed or not self.is_own(module):
            return
        self._followed.add((id(code), frozenset()))
        self._learnt[id(code)] = code
        self.functions.append((code, namespace))
        found, codes = self._note_names(code), [(code, path)]
        imports = set()
        for one, name in codes:
            imports |= origins.imports_of(one, namespace)
            if found & {"getattr", "setattr", "globals", "vars"}:
                found.update(text for text in _texts(one.co_consts) if text.isidentifier())
            for inner in nested(one):
                codes.append((inner, f"{name}.<locals>.{inner.co_name}"))
                self._name_code(inner, namespace, codes[-1][1])
        names = frozenset(found)
        self._watch(namespace, module, names)
        self._imports |= imports
        for name in sorted(imports):
            self._used.add(package_of(name))
            self._follow_import(name, names)

    def _follow_import(self, name: str, names: frozenset[str]) -> None:
        if name in sys.modules:
            self._follow(sys.modules[name], names)
        else:
            self._awaited.append((name, names))

    def _follow(self, module: types.ModuleType, names: frozenset[str]) -> None:
        if (id(module), names) in self._followed:
            return
        self._followed.add((id(module), names))
        self._queue.append(module)
        if self.is_own(module.__name__):
            self._watch(vars(module), module.__name__, names)
            return
        if not is_framework(module.__name__):
            self._pass_over(module.__name__, self._watch, vars(module), module.__name__, names)
        for name in sorted(names.intersection(vars(module))):
            self._refer(vars(module)[name], names)

    def _refer(self, value: Any, names: frozenset[str] | None) -> None:
        """The environment's code names this, so it may make instances of it."""
        if issubclass(type(value), types.ModuleType):
            self._follow(value, frozenset(self.names) if names is None else names)
        elif is_code(value):
            if isinstance(value, type):
                self._name(value)
            self._queue.append(value)

    def _watch(self, owner: Any, key: str, names: frozenset[str] | None) -> None:
        scope = self._scope_of.get(id(owner)) or Scope(_free(key, self.scopes), owner, self.early)
        self._scope_of[id(owner)] = self.scopes[scope.key] = scope
        variables = scope.variables()
        unsaved = unsaved_names(owner) if isinstance(owner, type) else unsaved_variables(variables)
        scope.present.update(unsaved)
        for name in sorted(variables if names is None else names.intersection(variables)):
            value = variables[name]
            if name.startswith(("__", "_abc_")) or name in unsaved:
                continue
            if isinstance(owner, type) and (_functions_in(value) or _is_slot(value)):
                continue
            self._refer(value, names)
            if name not in scope.first and not (value is None and name[0] == "("):
                scope.first[name] = value
                self.unread.append((scope, name))
                self.version += 1


def _free(key: str, taken: dict[str, Any]) -> str:
    """Lambdas, and what was sent to this process by value, can have one name."""
    number, free = 1, key
    while free in taken:
        number += 1
        free = f"{key}#{number}"
    return free


def _module_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if type(value) is types.FunctionType:
        return str(value.__globals__.get("__name__"))
    return str(getattr(value, "__module__", None) or type(value).__module__)


def _name_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", type(value).__name__)
    return f"{getattr(value, '__module__', None) or _module_of(value)}:{name}"


def _functions_in(member: Any) -> list[Any]:
    """Return the functions behind a method, a property or a decorator."""
    if type(member) is types.FunctionType:
        return [member]
    if not (is_code(member) or type(member) in (staticmethod, classmethod)):
        return []
    if isinstance(member, (type, types.ModuleType)):
        return []
    names = ("fget", "fset", "__func__", "func", "__wrapped__", "py_func")
    found = (getattr(member, name, None) for name in names)
    return [one for one in found if type(one) is types.FunctionType]


def _is_slot(member: Any) -> bool:
    return is_code(member) and hasattr(type(member), "__set__")


def _calls_a_library(function: types.FunctionType) -> bool:
    values = (function.__globals__.get(name) for name in function.__code__.co_names)
    return any(full_name(type(one)) in _LIBRARIES for one in values)


def texts_in(code: types.CodeType) -> set[str]:
    """Return a function's literal text, in its inner functions too."""
    return {*_texts(code.co_consts), *(text for one in nested(code) for text in texts_in(one))}


def _texts(constants: Iterable[Any]) -> Iterable[str]:
    for one in constants:
        if type(one) is str:
            yield one
        elif type(one) in (tuple, frozenset):
            yield from _texts(one)
