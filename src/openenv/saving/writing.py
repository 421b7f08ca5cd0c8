"""Walks all that some objects can reach, and lists it as nodes.

A node is ``[tag, anchor, detail, items, attributes]``. An item or an attribute is a number, text,
bytes or None as itself, and anything else as ``[index]``. So the list is flat, however deep the
objects are, and keeps their sharing and cycles. An anchor names the object of a new environment
that the node is written over.
"""

from __future__ import annotations

import enum
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from . import kinds
from .contents import CELL, IMMUTABLE, MUTABLE, items_of
from .errors import HOW_TO_SAVE, Unsaved
from .kinds import Native, attributes_of, full_name, native_base, native_of
from .program import Program, is_code, is_code_class

TAG, ANCHOR, DETAIL, ITEMS, ATTRIBUTES = range(5)
SCALARS = frozenset({type(None), bool, int, float, str, bytes})
#: Its state is nodes already, and it holds those to a client's limits itself.
NESTED = f"{__package__}.saved_env.SavedEnv"
MOST_OBJECTS = 500_000
#: These lead outside the process, where neither data nor a replay can follow.
_OUTSIDE = frozenset({"_io._IOBase", "_socket.socket", "subprocess.Popen", "threading.Thread"})
_GENERATORS = (np.random.Generator, np.random.RandomState)
_EXACT = {**MUTABLE, **IMMUTABLE}


class Anchors:
    """Objects that every instance of an environment has, by a key that is the same in each."""

    def __init__(self) -> None:
        self.objects: dict[Any, Any] = {}
        self.keys: dict[int, Any] = {}
        #: By id, what stands for a native object in its ``save`` and ``load``.
        self.handles: dict[int, Any] = {}

    def add(self, key: Any, value: Any) -> bool:
        """Keep an object, unless it or its key is already here."""
        if key in self.objects or id(value) in self.keys:
            return False
        self.objects[key], self.keys[id(value)] = value, key
        native = native_of(type(value))
        if native and native.attach:
            self.handles[id(value)] = native.attach(value)
        return True

    def copy(self) -> Anchors:
        """Return anchors that can be added to by themselves."""
        twin = Anchors()
        twin.objects, twin.keys = dict(self.objects), dict(self.keys)
        twin.handles = dict(self.handles)
        return twin


class Writer:
    """One walk.

    Args:
        program: Names code.
        anchors: The objects that a new environment will have too.
        unchanged: The ids of those that are only referred to.
        surveying: Whether this finds anchors. It then takes any code, and copies no arrays.
    """

    def __init__(
        self, program: Program, anchors: Anchors, unchanged: set[int], surveying: bool = False
    ) -> None:
        self._program, self._anchors, self.unchanged = program, anchors, unchanged
        self._surveying = surveying
        #: Whether to leave simulators unread, as only `opaque` is wanted.
        self.quick = surveying
        self.nodes: list[Any] = []
        self.objects: list[Any] = []
        self._indices: dict[int, int] = {}
        #: The index of each object that has no way to be saved, and the reason.
        self.opaque: dict[int, str] = {}
        #: Those among them that no replay could rebuild either.
        self.outside: list[int] = []

    def refs(self, values: Iterable[Any]) -> list[Any]:
        """Return values as items, and queue those that need nodes."""
        found, indices, objects = [], self._indices, self.objects
        for value in values:
            cls = type(value)
            if cls not in SCALARS or (cls is int and value.bit_length() > 63):
                if (index := indices.get(id(value))) is None:
                    index = indices[id(value)] = len(objects)
                    objects.append(value)
                value = [index]
            found.append(value)
        return found

    def run(self) -> None:
        """Write a node for each queued object, and for all that those lead to."""
        nodes, objects, keys = self.nodes, self.objects, self._anchors.keys
        while len(nodes) < len(objects):
            value = objects[len(nodes)]
            anchor = keys.get(id(value))
            if anchor is not None and id(value) in self.unchanged:
                nodes.append(["same", anchor, None, [], None])
                continue
            try:
                node = _method_for(type(value))(self, value)
            except Unsaved as why:
                if native_of(type(value)) is kinds.OWN_METHODS and id(value) in keys:
                    raise
                node = self._opaque(value, str(why))
            node[ANCHOR] = anchor
            nodes.append(node)
            if len(objects) > MOST_OBJECTS:
                example = self.path(len(nodes) - 1)
                raise Unsaved(f"it has over {MOST_OBJECTS:,} objects, as {example}. {HOW_TO_SAVE}")

    def link_addresses(self) -> None:
        """Have each number that is a saved object's ``id`` stand for the loaded one's."""
        nodes, indices = self.nodes, self._indices
        for node in [one for one in nodes if one[DETAIL] != NESTED]:
            for held in (node[ITEMS], node[ATTRIBUTES] or {}):
                for at, one in held.items() if type(held) is dict else enumerate(held):
                    if type(one) is int and one in indices:
                        held[at] = [len(nodes)]
                        nodes.append(["address", None, None, [[indices[one]]], None])

    def path(self, index: int, root: str = "env") -> str:
        """Return how a person would reach an object."""
        parents, parts = parents_of(self.nodes), []
        while index in parents:
            index, label = parents[index]
            parts.append(label)
        return (root if index == 0 else "a global") + "".join(parts[::-1])[-200:]

    def complaint(self, index: int) -> str:
        """Return which object cannot be saved, and why."""
        return f"{self.path(index)} {self.opaque[index]}"

    # Each of these returns a node, or raises `Unsaved` with the end of a sentence.

    def _opaque(self, value: Any, why: str | None = None) -> list[Any]:
        name = full_name(type(value))
        self.opaque[len(self.nodes)] = why or f"is a {name}, whose state is native"
        return ["opaque", None, name, [], None]

    def _outside(self, value: Any) -> list[Any]:
        if any(value is one for one in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
            return self._kept(value)
        self.outside.append(len(self.nodes))
        raise Unsaved(f"is a {full_name(type(value))}, which leads outside the process")

    def _kept(self, value: Any) -> list[Any]:
        return ["kept", None, None, [], None]

    def _container(self, value: Any) -> list[Any]:
        cls = type(value)
        return [_EXACT[cls], None, None, self._items(items_of(value, cls)), None]

    def _items(self, items: list[Any]) -> list[Any]:
        return (
            items if len(items) > 8 and SCALARS.issuperset(map(type, items)) else self.refs(items)
        )

    def _integer(self, value: int) -> list[Any]:
        return ["long", None, hex(value), [], None]

    def _class_key(self, cls: type) -> str:
        if self._surveying:
            self._program.admit_class(cls)
        key = self._program.key_of(cls, called=False)
        if key is None:
            raise Unsaved(f"is a {full_name(cls)}, a class that a new environment would not find")
        return key

    def _attributes(self, value: Any) -> dict[str, Any]:
        found = attributes_of(value)
        return dict(zip(found, self.refs(found.values())))

    def _instance(self, value: Any) -> list[Any]:
        cls = type(value)
        base = native_base(cls)
        key = None if cls is base else self._class_key(cls)
        own = kinds.dict_of(value)
        swig = type(own.get("this")).__name__ == "SwigPyObject"
        if swig or (self._program.foreign and not self._program.foreign.isdisjoint(cls.__mro__)):
            return self._opaque(value)
        if hasattr(cls, "__del__") and not self._surveying and id(value) not in self._anchors.keys:
            raise Unsaved(f"is a {full_name(cls)}, whose __del__ shows that it holds a resource")
        items = [] if base is object else self._items(items_of(value, base))
        return [_EXACT[base], None, key, items, self._attributes(value)]

    def _member(self, value: Any) -> list[Any]:
        return ["member", None, self._class_key(type(value)), self.refs([value.value]), None]

    def _code(self, value: Any) -> list[Any]:
        if self._surveying:
            self._program.admit(value)
        key = self._program.key_of(value, called=True)
        if key is None:
            raise Unsaved(f"is {value!r:.80}, code that a checkpoint may not bring in")
        return ["code", None, key, [], None]

    def _function(self, value: Any) -> list[Any]:
        program = self._program
        if "<locals>" not in value.__qualname__ or program.key_of(value, called=True):
            return self._code(value)
        if self._surveying and program.code_key(value.__code__) is None:
            program.admit_closure(value)
        if (key := program.code_key(value.__code__)) is None:
            return self._code(value)
        parts = [value.__defaults__, value.__kwdefaults__, *(value.__closure__ or ())]
        return ["function", None, key, self.refs(parts), self._attributes(value)]

    def _method(self, value: Any) -> list[Any]:
        owner = value.__self__
        if type(value) is not types.MethodType:
            if is_code(value):
                return self._code(value)
            if not has_plain_methods(owner) or value.__name__[0] == "_":
                raise Unsaved(f"is a method of a {full_name(type(owner))}, whose state is native")
        elif not has_plain_methods(owner) or getattr(owner, value.__name__, None) != value:
            return ["method", None, None, self.refs([value.__func__, owner]), None]
        return ["method", None, value.__name__, self.refs([owner]), None]

    def _native(self, value: Any) -> list[Any]:
        cls = type(value)
        native: Native = native_of(cls)
        if not native.build and self.quick and (self._surveying or id(value) in self._anchors.keys):
            return ["native", None, None, [], None]
        if not native.build and id(value) not in self._anchors.keys:
            raise Unsaved(
                f"is a {full_name(cls)} that the constructor did not make, and has no build"
            )
        try:
            items = list(native.save(self._anchors.handles.get(id(value), value)))
        except (TypeError, AttributeError) as error:
            raise Unsaved(f"is a {full_name(cls)} that cannot be read: {error}") from None
        except ReferenceError:
            return self._kept(value)
        name = kinds.native_name(cls)
        return ["native", None, name, items if name == NESTED else self.refs(items), None]

    def _scalar(self, value: Any) -> list[Any]:
        if value.dtype.kind in "SUO" or value.dtype.names:
            return ["item", None, None, self.refs([np.array(value)]), None]
        return ["scalar", None, value.dtype.str, [value.tobytes()], None]

    def _dtype(self, value: Any) -> list[Any]:
        return ["dtype", None, None, self.refs([_described(value)]), None]

    def _array(self, value: Any) -> list[Any]:
        cls, dtype, base = type(value), value.dtype, value.base
        if cls is not np.ndarray:
            plain = self.refs([np.ndarray.view(value, np.ndarray)])
            return ["subarray", None, self._class_key(cls), plain, self._attributes(value)]
        if (
            base is not None
            and not holds_text(dtype)
            and not dtype.hasobject
            and (view := self._view(value))
        ):
            return view
        form = [value.flags.writeable]
        if dtype.kind in "SUO":
            items = self._items([_described(dtype), value.shape, *value.ravel().tolist()])
            return ["objects", None, form, items, None]
        if dtype.hasobject or holds_text(dtype):
            raise Unsaved("is a structured array that holds objects or text")
        if not value.flags.c_contiguous:  # Views and sums depend on the order in memory.
            axes = sorted(range(value.ndim), key=lambda axis: -value.strides[axis])
            value, form = value.transpose(axes), [*form, *axes]
        if dtype.kind in "biuf" and dtype.isbuiltin == 1:
            return ["array", None, form, [] if self._surveying else [value.copy()], None]
        return [
            "packed",
            None,
            form,
            self.refs([_described(dtype), value.shape, value.tobytes()]),
            None,
        ]

    def _view(self, value: Any) -> list[Any] | None:
        """A view is saved as one, of an array or of a native object's memory."""
        owner, name = value, None
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        start, whole = value.__array_interface__["data"][0], owner
        if owner.base is not None:
            for found, buffer_name, buffer in self._buffers():
                if 0 <= start - buffer.__array_interface__["data"][0] < buffer.nbytes:
                    owner, name, whole = found, buffer_name, buffer
                    break
        if owner is value or not value.size or not is_dense(whole):
            return None
        offset = start - whole.__array_interface__["data"][0]
        form = [name, offset, list(value.shape), list(value.strides), value.flags.writeable]
        return ["view", None, form, self.refs([owner, _described(value.dtype)]), None]

    def _buffers(self) -> Iterator[tuple[Any, str, Any]]:
        anchors = self._anchors
        for address, handle in anchors.handles.items():
            for name, buffer in getattr(handle, "buffers", {}).items():
                yield anchors.objects[anchors.keys[address]], name, buffer


def is_enumeration(cls: Any) -> bool:
    """Whether a class is an enumeration, of Python's or of pybind11's."""
    return isinstance(cls, enum.EnumMeta) or "__entries" in getattr(cls, "__dict__", ())


def holds_text(dtype: Any) -> bool:
    """Text is always saved as text, where it can be checked, and never as an array's bytes."""
    fields = (dtype.base[name] for name in dtype.base.names or ())
    return dtype.base.kind in "SU" or any(map(holds_text, fields))


def leads_outside(cls: type) -> bool:
    """Whether a class is of files, sockets, processes or threads."""
    return not _OUTSIDE.isdisjoint(map(full_name, cls.__mro__))


def is_dense(array: Any) -> bool:
    """Whether an array's memory has no gaps, in some order of its axes."""
    axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    return bool(array.transpose(axes).flags.c_contiguous)


def has_plain_methods(owner: Any) -> bool:
    """Whether an object is a container or a generator, whose methods touch nothing else."""
    cls = type(owner)
    plain = cls in _EXACT and cls not in (object, CELL, str, types.SimpleNamespace)
    return plain or cls in _GENERATORS or full_name(cls) == "random.Random"


def _described(dtype: Any) -> Any:
    return np.lib.format.dtype_to_descr(dtype)


@kinds.cached
def _method_for(cls: type) -> Callable[[Writer, Any], list[Any]]:
    base = native_base(cls)
    tests: list[tuple[object, Callable[[Writer, Any], list[Any]]]] = [
        (kinds.is_ignored(cls), Writer._kept),
        (native_of(cls), Writer._native),
        (cls is int, Writer._integer),
        (cls in _EXACT and cls not in (object, types.SimpleNamespace), Writer._container),
        (leads_outside(cls), Writer._outside),
        (is_enumeration(cls), Writer._member),
        (cls is types.FunctionType, Writer._function),
        (cls in (types.MethodType, types.BuiltinFunctionType), Writer._method),
        (base is np.ndarray, Writer._array),
        (issubclass(cls, np.generic), Writer._scalar),
        (issubclass(cls, np.dtype), Writer._dtype),
        (is_code_class(cls) or cls in (type(...), type(NotImplemented)), Writer._code),
        (base in _EXACT, Writer._instance),
    ]
    return next((method for applies, method in tests if applies), Writer._opaque)


def children(node: list[Any]) -> Iterator[tuple[str, int]]:
    """Yield the index of each node that this one holds, after a label such as ``.name``."""
    for name, one in (node[ATTRIBUTES] or {}).items():
        if type(one) is list:
            yield f".{name}", one[0]
    items = node[ITEMS]
    half = len(items) // 2 if node[TAG] in ("dict", "ordered", "default") else 0
    for at, one in enumerate(items):
        if type(one) is list:
            key = items[at - half] if half and half <= at < 2 * half else None
            yield f"[{key if type(key) in (str, int) else at!r}]", one[0]


def parents_of(nodes: list[Any]) -> dict[int, tuple[int, str]]:
    """Return, for each node but the roots, the first node that holds it and its label there."""
    found: dict[int, tuple[int, str]] = {}
    for index, node in enumerate(nodes):
        for label, child in children(node):
            if child > index:
                found.setdefault(child, (index, label))
    return found
