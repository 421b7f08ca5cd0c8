"""Makes the objects that a list of nodes describes. It runs none of their classes' own code."""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from . import kinds, sets
from .contents import CELL, IMMUTABLE, MUTABLE, held_by, put_back, set_items
from .errors import Refused, Unknown, Unsaved
from .kinds import native_base, native_of, set_attributes
from .program import MISSING, Program
from .writing import (
    ANCHOR,
    ATTRIBUTES,
    DETAIL,
    ITEMS,
    TAG,
    Anchors,
    has_plain_methods,
    holds_text,
    is_enumeration,
    leads_outside,
)

_MUTABLE: dict[str, Any] = {tag: cls for cls, tag in MUTABLE.items()}
_IMMUTABLE: dict[str, Any] = {tag: cls for cls, tag in IMMUTABLE.items()}
#: These are filled last, since they hash or read what they hold.
_LATE = frozenset({"dict", "ordered", "default", "set", "native"})


class Reader:
    """One load. ``undo`` takes back what it has done to the objects that existed before."""

    def __init__(self, program: Program, anchors: Anchors, nodes: list[Any]) -> None:
        self._program, self._anchors, self._nodes = program, anchors, nodes
        self._made: list[Any] = [MISSING] * len(nodes)
        #: What is left to do for each node that exists but is not filled.
        self._pending: dict[int, Callable[[int], None]] = {}
        self._whole: set[int] = set()
        self.undo: list[Callable[[], object]] = []

    def run(self) -> None:
        """Make and fill every object. What is hashed or native comes after what it depends on."""
        nodes, made, pending = self._nodes, self._made, self._pending
        for index in range(len(nodes) - 1, -1, -1):
            if made[index] is MISSING:
                self._make(index)
        last = []
        for index in list(pending):
            if nodes[index][TAG] in _LATE:
                last.append(index)
            elif index in pending:
                pending.pop(index)(index)
        for index in last:
            if index in pending:
                pending.pop(index)(index)

    def kept_order(self) -> bool:
        """Whether every set has the order that it was saved in."""
        return all(
            sets.in_order(made, self._values(node[ITEMS][:-1]))
            for node, made in zip(self._nodes, self._made)
            if node[TAG] in ("set", "frozenset")
        )

    def value(self, item: Any) -> Any:
        """Return the object for an item."""
        if type(item) is not list:
            return item
        found = self._made[item[0]]
        return self._make(item[0]) if found is MISSING else found

    def _values(self, items: list[Any]) -> list[Any]:
        value = self.value
        return [value(one) if type(one) is list else one for one in items]

    def _fill_all(self, items: list[Any]) -> None:
        """Fill all that these items lead to, ahead of its turn."""
        found = [one[0] for one in items if type(one) is list and one[0] not in self._whole]
        self._whole.update(found)
        for index in found:
            node = self._nodes[index]
            for one in (*node[ITEMS], *(node[ATTRIBUTES] or {}).values()):
                if type(one) is list and one[0] not in self._whole:
                    self._whole.add(one[0])
                    found.append(one[0])
        children_first = found[::-1]
        for index in children_first:
            self.value([index])
        for index in sorted(children_first, key=lambda at: self._nodes[at][TAG] in _LATE):
            if index in self._pending:
                self._pending.pop(index)(index)

    def _make(self, index: int) -> Any:
        node = self._nodes[index]
        tag = node[TAG]
        present = MISSING if node[ANCHOR] is None else self._anchored(node[ANCHOR])
        if tag in _MUTABLE:
            made = self._shell(node, present)
            self._pending[index] = self._fill
        elif tag in _IMMUTABLE:
            if tag == "frozenset":
                self._fill_all(node[ITEMS])
            made = self._immutable(node)
            if node[ATTRIBUTES]:
                self._pending[index] = self._fill_attributes
        elif tag in _MAKERS:
            made = _MAKERS[tag](self, index, node, present)
        else:
            raise Refused(f"it has a node of the unknown kind {str(tag)[:40]!r}")
        if self._made[index] is MISSING:  # In a cycle through a tuple, it has been made meanwhile.
            self._made[index] = made
        return self._made[index]

    def _anchored(self, key: Any) -> Any:
        return self._anchors.objects.get(key, MISSING)

    def _class(self, node: list[Any], base: type) -> Any:
        if node[DETAIL] is None:
            return base
        cls = self._program.find(node[DETAIL], called=False)
        if not isinstance(cls, type) or native_base(cls) is not base or native_of(cls):
            raise Refused(f"it takes {node[DETAIL][:120]!r} for another kind of class")
        return cls

    def _shell(self, node: list[Any], present: Any) -> Any:
        base = _MUTABLE[node[TAG]]
        cls = base if node[DETAIL] is None else self._class(node, base)
        if type(present) is cls:
            held = held_by(present)
            self.undo.append(lambda: put_back(present, held))
            return present
        if cls is not base:
            _check_buildable(cls)
        return CELL() if cls is CELL else base.__new__(cls)

    def _immutable(self, node: list[Any]) -> Any:
        base, items = _IMMUTABLE[node[TAG]], self._values(node[ITEMS])
        cls = self._class(node, base)
        if cls is not base:
            _check_buildable(cls)
        if base is frozenset:
            return sets.frozen(cls, items[:-1], items[-1])
        if base is tuple:
            return base.__new__(cls, items)
        if type(items[0]) is not base:
            raise Refused("a number or text in it is malformed")
        return base.__new__(cls, items[0])

    def _fill(self, index: int) -> None:
        node, made = self._nodes[index], self._made[index]
        if node[ATTRIBUTES] is not None:
            self._fill_attributes(index)
        if node[TAG] != "object":
            set_items(made, _MUTABLE[node[TAG]], self._values(node[ITEMS]))

    def _fill_attributes(self, index: int) -> None:
        made, nodes, found = self._made[index], self._nodes, {}
        for name, one in nodes[index][ATTRIBUTES].items():
            if type(one) is not list:
                found[name] = one
            elif nodes[one[0]][TAG] == "kept" and self.value(one) is None:
                found[name] = kinds.attributes_of(made).get(name)
            else:
                found[name] = self.value(one)
        set_attributes(made, found)
        for name in kinds.unsaved_names(type(made)) if nodes[index][ANCHOR] is None else ():
            if not hasattr(type(made), name):
                kinds.dict_of(made).setdefault(name, None)

    # Each of these takes a node's index, the node, and the object at its anchor.

    def _same(self, index: int, node: list[Any], present: Any) -> Any:
        if present is MISSING:
            raise Unknown(f"it refers to {str(node[ANCHOR])[:120]!r}, which this code lacks")
        return present

    def _kept(self, index: int, node: list[Any], present: Any) -> Any:
        return None if present is MISSING else present

    def _long(self, index: int, node: list[Any], present: Any) -> Any:
        return int(node[DETAIL], 16)

    def _address(self, index: int, node: list[Any], present: Any) -> Any:
        return id(self.value(node[ITEMS][0]))

    def _code(self, index: int, node: list[Any], present: Any) -> Any:
        return self._program.find(node[DETAIL], called=True)

    def _member(self, index: int, node: list[Any], present: Any) -> Any:
        cls = self._program.find(node[DETAIL], called=False)
        if not is_enumeration(cls):
            raise Refused(f"it takes {node[DETAIL][:120]!r} for an enumeration")
        self._fill_all(node[ITEMS])
        return cls(self.value(node[ITEMS][0]))

    def _function(self, index: int, node: list[Any], present: Any) -> Any:
        made = self._program.function(node[DETAIL], tuple(self._values(node[ITEMS][2:])))

        def finish(_: int) -> None:
            made.__defaults__, made.__kwdefaults__ = self._values(node[ITEMS][:2])
            self._fill_attributes(index)

        self._pending[index] = finish
        return made

    def _method(self, index: int, node: list[Any], present: Any) -> Any:
        parts = self._values(node[ITEMS])
        if node[DETAIL] is None:
            return types.MethodType(*parts)
        if not has_plain_methods(parts[0]) or node[DETAIL][0] == "_":
            raise Refused(f"it names the method {node[DETAIL][:80]!r}, which it may not")
        return getattr(type(parts[0]), node[DETAIL]).__get__(parts[0])

    def _native(self, index: int, node: list[Any], present: Any) -> Any:
        native: Any = None if present is MISSING else native_of(type(present))
        if native and native.load and kinds.native_name(type(present)) == node[DETAIL]:
            handle = self._anchors.handles.get(id(present), present)

            def finish(_: int) -> None:
                self._fill_all(node[ITEMS])
                self._remember(native, handle)
                native.load(handle, *self._values(node[ITEMS]))

            self._pending[index] = finish
            return present
        native = kinds.natives_by_name().get(node[DETAIL])
        if not native or not native.build:
            raise Unknown(f"it holds a {str(node[DETAIL])[:120]}, which this environment lacks")
        if node[DETAIL] not in _REFERRING:
            self._fill_all(node[ITEMS])
        if self._made[index] is not MISSING:  # A cycle has led here again.
            return self._made[index]
        return native.build(*self._values(node[ITEMS]))

    def _remember(self, native: kinds.Native, handle: Any) -> None:
        try:
            before = list(native.save(handle))
        except Unsaved:
            return  # A moment that cannot be saved must not stand in the way of a load.
        self.undo.append(lambda: native.load and native.load(handle, *before))

    def _scalar(self, index: int, node: list[Any], present: Any) -> Any:
        dtype = _plain_dtype(node[DETAIL])
        return np.frombuffer(node[ITEMS][0], dtype)[0] if dtype.itemsize else dtype.type()

    def _item(self, index: int, node: list[Any], present: Any) -> Any:
        self._fill_all(node[ITEMS])
        return np.asarray(self.value(node[ITEMS][0]))[()]

    def _dtype(self, index: int, node: list[Any], present: Any) -> Any:
        self._fill_all(node[ITEMS])
        return np.lib.format.descr_to_dtype(self.value(node[ITEMS][0]))

    def _array(self, index: int, node: list[Any], present: Any) -> Any:
        if node[TAG] == "array":
            made = np.array(node[ITEMS][0], order="C")
        else:
            self._fill_all(node[ITEMS])
            described, shape, raw = self._values(node[ITEMS])
            made = np.frombuffer(raw, _plain_dtype(described)).reshape(shape).copy()
        writeable, *axes = node[DETAIL]
        if axes:
            made = made.transpose(np.argsort(axes)).copy(order="K")
        return self._placed(made, writeable, present)

    def _placed(self, made: Any, writeable: bool, present: Any) -> Any:
        alike = type(present) is np.ndarray and present.shape == made.shape
        if not alike or present.dtype != made.dtype or not present.flags.writeable:
            if not writeable:
                made.flags.writeable = False
            return made
        held = held_by(present)
        self.undo.append(lambda: put_back(present, held))
        present[...] = made
        return present

    def _objects(self, index: int, node: list[Any], present: Any) -> Any:
        self._fill_all(node[ITEMS][:2])
        (described, shape), items = self._values(node[ITEMS][:2]), node[ITEMS][2:]
        dtype = np.dtype(str(described))
        if dtype.kind not in "SUO" or dtype.itemsize * len(items) > 2**30:
            raise Refused("an array in it is malformed")
        made = self._placed(np.empty(len(items), dtype).reshape(shape).copy(), True, present)

        def finish(_: int) -> None:
            for place, one in zip(np.ndindex(made.shape), self._values(items)):
                made[place] = one
            made.flags.writeable = bool(node[DETAIL][0])

        self._pending[index] = finish
        return made

    def _view(self, index: int, node: list[Any], present: Any) -> Any:
        name, offset, shape, strides, writeable = node[DETAIL]
        self._fill_all(node[ITEMS][1:])
        owner, described = self._values(node[ITEMS])
        whole = owner if name is None else self._anchors.handles[id(owner)].buffers[name]
        dtype = _plain_dtype(described)
        if not isinstance(whole, np.ndarray) or whole.dtype.hasobject:
            raise Refused("a view in it is of no array")
        if name is not None and (dtype != whole.dtype or dtype.kind not in "fb"):
            writeable = False  # Whole numbers there may index other memory.
        flat = np.ndarray.view(whole, np.ndarray).ravel("K")
        made = np.ndarray(shape, dtype, flat, offset, strides)  # NumPy checks the bounds.
        if not writeable:
            made.flags.writeable = False
        return made

    def _subarray(self, index: int, node: list[Any], present: Any) -> Any:
        cls = self._class(node, np.ndarray)
        _check_buildable(cls)
        self._pending[index] = self._fill_attributes
        return np.ndarray.view(self.value(node[ITEMS][0]), cls)


#: These hold their arguments and do not look into them, so a cycle may pass through them.
_REFERRING = frozenset(
    kinds.full_name(cls) for cls in (functools.partial, weakref.ref, *weakref.ProxyTypes)
)
_MAKERS: dict[str, Callable[[Reader, int, list[Any], Any], Any]] = {
    "same": Reader._same,
    "kept": Reader._kept,
    "opaque": Reader._kept,
    "long": Reader._long,
    "address": Reader._address,
    "code": Reader._code,
    "member": Reader._member,
    "function": Reader._function,
    "method": Reader._method,
    "native": Reader._native,
    "scalar": Reader._scalar,
    "item": Reader._item,
    "dtype": Reader._dtype,
    "array": Reader._array,
    "packed": Reader._array,
    "objects": Reader._objects,
    "view": Reader._view,
    "subarray": Reader._subarray,
}


@kinds.cached
def _check_buildable(cls: type) -> None:
    if hasattr(cls, "__del__") or leads_outside(cls):
        raise Refused(f"it would build a {kinds.full_name(cls)}, which holds a resource")


def _plain_dtype(described: Any) -> Any:
    dtype = (
        np.dtype(described) if type(described) is str else np.lib.format.descr_to_dtype(described)
    )
    if dtype.hasobject or holds_text(dtype):
        raise Refused("it would read objects or text from raw bytes")
    return dtype
