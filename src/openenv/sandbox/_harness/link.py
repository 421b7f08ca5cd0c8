"""The calls between the tests' process and the solution's, which either side can make."""

from __future__ import annotations

import _operator
import _thread
import os
import sys

from openenv.sandbox._harness.remote import BINARY, GENERATOR, UNARY, Reference, Remote, reference
from openenv.sandbox._harness.values import Reader, Writer, contents, fill

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: Each plain type that a class may extend, and what takes an instance's value.
_SCALARS: dict[type, Any] = {int: int.__int__, float: float.__float__, str: str.__str__}
_BASES: dict[type, Any] = _SCALARS | {one: one for one in (bytes, list, tuple, set, dict)}
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.items()))
#: These lead to a process's code and variables.
_NEVER_LENT = ("frame", "code", "traceback", "module")
_LONGEST_MESSAGE = 1 << 28


class Broken(BaseException):
    """The other process has gone, or sent what is no message. No test may catch this."""


def _equals(one: Any, other: Any) -> bool:
    try:
        equals_anything = bool(one == object() or other == object())
    except Exception:
        equals_anything = False
    return not equals_anything and bool(one == other)


def _base_of(value: Any) -> type | None:
    if type(value) in _VIEWS:
        return set
    return next((base for base in _BASES if issubclass(type(value), base)), None)


def _public(name: str) -> str:
    if type(name) is not str or name.startswith("_"):
        raise AttributeError(f"The tests' objects do not show {name!r}.")
    return name


def _readable(name: str) -> str:
    """A decorator reads the name and docstring of the function that it is given."""
    is_label = type(name) is str and name in ("__name__", "__qualname__", "__doc__")
    return name if is_label else _public(name)


def _is_unchanged(before: Any, now: Any) -> bool:
    if isinstance(now, bytes):
        return bool(before == now)
    return len(before) == len(now) and all(map(_operator.is_, before, now))


def _shared_exception(module: str, name: str) -> type[BaseException] | None:
    """Return this process's own class of that name, if it is Python's or NumPy's."""
    top = module.partition(".")[0]
    if top == "unittest" or not (top == "numpy" or top in sys.stdlib_module_names):
        return None  # A solution must not skip a test.
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    return found if isinstance(found, type) and issubclass(found, Exception | SystemExit) else None


class Link:
    """One end of a pair of pipes.

    Args:
        incoming: The descriptor to read.
        outgoing: The descriptor to write.
        is_guarded: This is the tests' end, of which the other sees only what it is handed.

    Attributes:
        operations: What the other side may ask for.
        asked: How many requests this side has made.
        broken: Why no more can be made, once that is so.
    """

    def __init__(self, incoming: int, outgoing: int, is_guarded: bool) -> None:
        self._incoming, self._outgoing = os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb")
        self.is_guarded, self.asked = is_guarded, 0
        self.broken: str | None = None
        self._turn = _thread.RLock()
        self._lent: dict[int, Any] = {}
        self._handles: dict[int, int] = {}
        self._borrowed: dict[int, Any] = {}
        self._mirrored: dict[type, int] = {}
        self.operations: dict[str, Any] = {
            **UNARY,
            **{name: getattr(_operator, name) for name in BINARY},
            "call": lambda target, arguments, keywords: target(*arguments, **dict(keywords)),
            "data": lambda value: _BASES[_base_of(value) or tuple](value),
            "equals": _equals,
            "has_instance": lambda kind, value: isinstance(value, kind),
            "has_subclass": lambda kind, value: issubclass(value, kind),
            "getattr": lambda target, name: getattr(target, _readable(name)),
            "setattr": lambda target, name, value: setattr(target, _public(name), value),
            "delattr": lambda target, name: delattr(target, _public(name)),
        }
        if not is_guarded:
            self.operations |= {"getattr": getattr, "setattr": setattr, "delattr": delattr}

    def ask(self, operation: str, *arguments: Any) -> Any:
        """Have the other side do something, and return or raise what it did.

        Raises:
            Broken: It gave no answer.
        """
        with self._turn:
            self.asked += 1
            sent = self._send((operation, arguments), [])
            while True:
                kind, body, containers = self._receive(sent)
                if kind not in ("returned", "raised"):
                    self._answer(kind, body, containers)
                    continue
                outcome, changes, printed, place = body
                for index, held in changes:
                    fill(sent[index], held)
                for stream, text in zip((sys.stdout, sys.stderr), printed, strict=False):
                    stream.write(text)
                if kind == "returned":
                    return outcome
                vars(outcome)["_raised_at"] = str(place)
                raise outcome

    def serve(self) -> None:
        """Answer requests until the other side has gone, and then raise ``Broken``."""
        while True:
            self._answer(*self._receive([]))

    def printed(self) -> tuple[str, ...]:
        """Return the standard output and error that the other side should print."""
        return ()

    def place_of(self, error: BaseException) -> str:
        """Return what the other side is told of where an exception came from."""
        return ""

    def _answer(self, operation: str, arguments: Any, containers: list[Any]) -> None:
        before, process = [contents(one) for one in containers], os.getpid()

        def reply(kind: str, outcome: Any, place: str) -> None:
            if os.getpid() != process:  # A fork has run past the end of the call.
                os._exit(0)
            now = enumerate(map(contents, containers))
            changes = tuple(one for one in now if not _is_unchanged(before[one[0]], one[1]))
            self._send((kind, (outcome, changes, self.printed(), place)), containers)

        try:
            # A request may name a type as a value, and the tests' side acts only on what it lent.
            if self.is_guarded and not any(id(one) in self._handles for one in arguments[:2]):
                raise TypeError("That is none of the tests' objects.")
            reply("returned", self.operations[operation](*arguments), "")
        except Broken:
            raise
        except BaseException as error:
            reply("raised", error, self.place_of(error))

    def _send(self, message: Any, containers: list[Any]) -> list[Any]:
        if self.broken:
            raise Broken(self.broken)
        writer = Writer(self._refer, containers)
        writer.write(message)
        try:
            self._outgoing.write(len(writer.data).to_bytes(8) + writer.data)
            self._outgoing.flush()
        except OSError:
            raise self._break("ended") from None
        return writer.containers

    def _receive(self, sent: list[Any]) -> tuple[str, Any, list[Any]]:
        size = int.from_bytes(self._incoming.read(8))
        if size > _LONGEST_MESSAGE:
            raise self._break("sent what is no value, or one of over 256 MiB")
        if not size or len(data := self._incoming.read(size)) < size:
            raise self._break("ended")
        try:
            reader = Reader(data, self._resolve, sent)
            if (kind := Reader(data[5:64], self._resolve, []).read()) not in ("returned", "raised"):
                reader.containers = []
            kind, body = reader.read()
            if kind == "raised" and not issubclass(type(body[0]), BaseException):
                raise TypeError("It is no exception")
            return kind, body, reader.containers
        except Exception as error:
            raise self._break(f"sent what is no value ({type(error).__name__})") from None

    def _break(self, why: str) -> Broken:
        self.broken = why
        return Broken(why)

    def _lend(self, value: Any) -> int:
        handle = self._handles.setdefault(id(value), len(self._handles))
        self._lent[handle] = value
        return handle

    def _refer(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if known := reference(value):
            return "yours", known.handle
        if issubclass(kind, BaseException):
            # Python's own attributes, such as an AttributeError's `obj`, stay behind.
            named = tuple(one for one in vars(value).items() if not one[0].startswith("_"))
            return "exception", kind, value.args, named, str(value)
        if issubclass(kind, type) and issubclass(value, BaseException):
            if value in self._mirrored:
                return "yours", self._mirrored[value]
            bases = tuple(one for one in value.__bases__ if issubclass(one, BaseException))
            return "exception class", self._lend(value), value.__module__, value.__name__, bases
        if self.is_guarded and kind.__name__ in _NEVER_LENT:
            raise TypeError(f"A {kind.__name__} cannot be handed to the solution.")
        base = _base_of(value)
        if base in _SCALARS and not hasattr(kind, "__members__"):  # An enum's member has a name.
            return "data", _SCALARS[base](value)
        its_class = None if self.is_guarded or issubclass(kind, type) else kind
        return "mine", self._lend(value), its_class, base, kind is GENERATOR

    def _resolve(self, described: Any) -> Any:
        match described:
            case "data", value:
                return value
            case "yours", int(handle):
                return self._lent[handle]
            case "mine", int(handle), its_class, base, yields if base is None or base in _BASES:
                if handle not in self._borrowed:
                    known = Reference(self, handle, its_class, base, yields)
                    self._borrowed[handle] = Remote(known)
                return self._borrowed[handle]
            case "exception class", int(handle), str(module), str(name), tuple(bases):
                if handle not in self._borrowed:
                    shared = _shared_exception(module, name)
                    self._borrowed[handle] = shared or self._mirror(handle, name, bases)
                return self._borrowed[handle]
            case "exception", kind, tuple(arguments), tuple(named), str(text):
                return self._exception(kind, arguments, dict(named), text)
        raise ValueError("It refers to nothing")

    def _mirror(self, handle: int, name: str, bases: tuple[Any, ...]) -> type:
        def text(error: BaseException) -> str:
            return vars(error).get("_text") or BaseException.__str__(error)

        if not all(type(one) is type and issubclass(one, BaseException) for one in bases):
            raise TypeError("An exception's bases are exceptions")
        mirror = type(name, bases or (BaseException,), {"__str__": text, "__module__": "builtins"})
        self._mirrored[mirror] = handle
        return mirror

    def _exception(self, kind: Any, arguments: Any, named: dict[str, Any], text: str) -> Any:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise TypeError("It is no exception")
        error = kind.__new__(kind, *arguments)
        if kind.__init__.__class__ is BaseException.__init__.__class__:  # Python's own.
            try:  # noqa: SIM105  contextlib is slow to import.
                kind.__init__(error, *arguments)
            except TypeError:
                pass
        vars(error).update({_public(name): one for name, one in named.items()}, _text=text)
        return error
