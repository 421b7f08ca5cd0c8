"""Stands in for an object of the other process.

Whatever could decide an assertion is worked out here, from data. So an object cannot claim to
equal a value, or to be close to one.
"""

from __future__ import annotations

import _operator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

GENERATOR = type(one for one in "")
_ORDERS = ("lt", "le", "gt", "ge")
_BITWISE = ("lshift", "rshift", "and_", "or_", "xor")
_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", *_BITWISE)
#: The operations that have two sides, and those that ask something of one object.
BINARY = (*_ORDERS, *_ARITHMETIC, "contains")
UNARY: dict[str, Any] = {
    **{one.__name__: one for one in (bool, len, iter, next, reversed, hash, repr, str, format)},
    **{one.__name__: one for one in (int, float, complex, abs, round)},
    **{
        name: getattr(_operator, name)
        for name in ("getitem", "setitem", "delitem", "neg", "pos", "invert", "index")
    },
    "copy": lambda target: __import__("copy").copy(target),
    "deepcopy": lambda target: __import__("copy").deepcopy(target),
    "enter": lambda target: target.__enter__(),
    "exit": lambda target, kind, error, _: target.__exit__(kind, error, None),
}


class Reference:
    """What is known of the other side's object.

    Attributes:
        link: The ``Link`` that leads to it.
        handle: Its number there.
        of_class: Its class, or None if it is one.
        base: The plain type that it extends, if any.
        is_generator: Tests ask ``inspect`` whether it is one.
        is_named: It is a class that the tests asked for by a name with a capital.
        is_made: The tests made it themselves, from such a class.
    """

    def __init__(
        self, link: Any, handle: int, of_class: Any, base: type | None, is_generator: bool
    ) -> None:
        self.link, self.handle, self.of_class, self.base = link, handle, of_class, base
        self.is_generator, self.is_named, self.is_made = is_generator, False, False


def reference(value: Any) -> Reference | None:
    """Return what a stand-in stands for, or None for any other value."""
    return object.__getattribute__(value, "_reference") if type(value) is Remote else None


def _ask(remote: Remote, operation: str, *arguments: Any) -> Any:
    return remote._reference.link.ask(operation, remote, *arguments)  # noqa: SLF001


def _as_data(value: Any) -> Any:
    if (known := reference(value)) is None or known.base is None:
        return value
    if type(data := _ask(value, "data")) is not known.base:
        raise TypeError(f"An object that extends {known.base.__name__} has no such value.")
    return data


class Remote:
    """Passes calls, attributes and iteration on to the object."""

    __slots__ = ("__weakref__", "_reference")
    _reference: Reference

    def __init__(self, known: Reference) -> None:
        object.__setattr__(self, "_reference", known)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._reference.base or (GENERATOR if self._reference.is_generator else Remote)

    @property
    def __doc__(self) -> Any:  # type: ignore[override]
        return _ask(self, "getattr", "__doc__")

    def __getattr__(self, name: str) -> Any:
        # NumPy and pytest look for such names on any object, and obey what they find.
        if name.startswith(("__array", "__test", "__bases", "__wrapped", "_pytest", "pytest")):
            raise AttributeError(name)
        return _ask(self, "getattr", name)

    def __setattr__(self, name: str, value: Any) -> None:
        _ask(self, "setattr", name, value)

    def __delattr__(self, name: str) -> None:
        _ask(self, "delattr", name)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        result = _ask(self, "call", arguments, tuple(keywords.items()))
        if self._reference.is_named and (known := reference(result)):
            known.is_made = True
        return result

    def __instancecheck__(self, value: Any) -> bool:
        return type(value) is Remote and _ask(self, "has_instance", value) is True

    def __subclasscheck__(self, value: Any) -> bool:
        return type(value) is Remote and _ask(self, "has_subclass", value) is True

    def __eq__(self, other: object) -> Any:
        if self is other:
            return True
        if self._reference.base:
            return _as_data(self) == _as_data(other)
        if type(other) is not Remote:
            return NotImplemented
        return _ask(self, "equals", other) is True

    def __hash__(self) -> int:
        return hash(_as_data(self) if self._reference.base else _ask(self, "hash"))


def _may_answer(known: Reference, name: str, other: Any) -> bool:
    """Whether an object may be shown the other side of an operator, which may be the answer."""
    if known.is_made or type(other) is Remote or not known.link.is_guarded:
        return True
    its_class = reference(known.of_class)
    measures = name in (*_ORDERS, "sub") and isinstance(other, int | float)
    return its_class is not None and its_class.is_named and not measures


def _binary(name: str, reflected: bool) -> Callable[[Remote, Any], Any]:
    def method(self: Remote, other: Any) -> Any:
        known, sides = self._reference, (other, self) if reflected else (self, other)
        if _may_answer(known, name, other):
            return known.link.ask(name, *sides)
        if known.base:
            return getattr(_operator, name)(*map(_as_data, sides))
        if name == "contains":
            return any(one == other for one in _ask(self, "iter"))
        return NotImplemented

    return method


def _unary(name: str) -> Callable[..., Any]:
    if name == "exit":  # A traceback leads to the tests' code.
        return lambda self, kind, error, _: _ask(self, name, kind, error, None)
    if name == "deepcopy":
        return lambda self, _: _ask(self, name)
    return lambda self, *arguments: _ask(self, name, *arguments)


for _name in BINARY:
    setattr(Remote, f"__{_name.rstrip('_')}__", _binary(_name, reflected=False))
for _name in _ARITHMETIC:
    setattr(Remote, f"__r{_name.rstrip('_')}__", _binary(_name, reflected=True))
for _name in UNARY.keys() - {"hash"}:
    setattr(Remote, f"__{_name}__", _unary(_name))
