"""What each statement of a function reads and writes. Bytecode is read, as source may be gone."""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from .origins import nested

_Name = TypeVar("_Name")
_NOISE = frozenset({"CACHE", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL", "RESUME"})
_ENDS = ("STORE_", "DELETE_", "POP_TOP", "RETURN_", "RAISE_", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
_TESTS = ("CONTAINS_OP", "COMPARE_OP", "IS_OP", "POP_JUMP", "TO_BOOL", "UNARY_NOT", "STORE_SUBSCR")
#: These methods and functions give one result for a set, whatever its order.
_BLIND_METHODS = frozenset(
    """add discard remove clear update difference_update intersection_update isdisjoint issubset
    issuperset append""".split()  # noqa: SIM905
)
BLIND_FUNCTIONS = frozenset({"len", "bool", "sorted", "min", "max", "any", "all"})
#: These give out what a container holds.
_OPENING = frozenset({"keys", "values", "items", "copy", "get", "pop"})
_LOOPS = ("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND")
_LISTING = frozenset(
    """list tuple iter enumerate zip map filter reduce chain deque pop extend choice sample fromiter
    fromkeys combinations permutations product""".split()  # noqa: SIM905
)
_ADDS = ("SET_ADD", "LIST_APPEND", "YIELD_VALUE")
#: A local variable's name starts with this, and is its function's own.
LOCAL, SELF = "%", "%self"


class Step:
    """An instruction, with the name of the variable or attribute that it loads or stores."""

    def __init__(self, op: str, value: object, effect: int) -> None:
        self.op, self.value, self.effect = op, value, effect
        is_local = "FAST" in op or "DEREF" in op
        named = is_local or op.endswith(("ATTR", "METHOD", "GLOBAL", "NAME"))
        self.name = f"{LOCAL * is_local}{value}" if named else ""
        self.loads = self.name if op.startswith("LOAD") else ""


class Statement:
    """One statement, or the head of a loop or of a condition."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.ops = {one.op for one in steps}
        self.stores = {one.name for one in steps if one.op.startswith("STORE") and one.name}
        self.globals = {one.name for one in steps if one.op == "LOAD_GLOBAL"}
        self.texts = {one.value for one in steps if type(one.value) is str and "CONST" in one.op}
        inner = [one.value for one in steps if isinstance(one.value, types.CodeType)]
        self.inner = [statement for code in inner for statement in statements(code)]
        self.reads: set[str] = {one.loads for one in steps if one.loads} - {SELF}
        self.reads.update(name for one in self.inner for name in one.reads)

    def shown(self, of_self: bool = True) -> Iterator[str]:
        """Yield the names whose values it may go through, or hand on.

        Args:
            of_self: Whether the attributes of ``self`` count.
        """
        if "RAISE_VARARGS" not in self.ops:  # That is only an error's message.
            for at, one in enumerate(self.steps):
                owner = self.steps[at - 1 - (self.steps[at - 1].op in ("COPY", "DUP_TOP"))]
                counts = of_self or owner.loads != SELF or "ATTR" not in one.op
                if one.loads and counts and not self._is_blind(at):
                    yield one.loads

    def numbered(self) -> Iterator[str]:
        """Yield the attributes that it sets to a whole number."""
        for value, store in zip(self.steps, self.steps[2:]):
            literal = value.op in ("LOAD_CONST", "LOAD_SMALL_INT") and type(value.value) is int
            if literal and store.op == "STORE_ATTR":
                yield store.name

    @property
    def returns(self) -> bool:
        """Whether it returns or yields anything but a literal."""
        pairs = zip(self.steps, self.steps[1:])
        return any(
            b.op in ("RETURN_VALUE", "YIELD_VALUE") and "CONST" not in a.op for a, b in pairs
        )

    @property
    def goes_through(self) -> bool:
        """Whether it takes the items of anything in their order."""
        return not (self.ops.isdisjoint(_LOOPS) and self.reads.isdisjoint(_LISTING))

    def whole(self) -> Iterator[str]:
        """Yield those whose values, or their items, it takes as they are and not for a part."""
        steps = [*self.steps, *(step for one in self.inner for step in one.steps)]
        if any(b.op in _ADDS and a.op.startswith("LOAD_ATTR") for a, b in zip(steps, steps[1:])):
            return  # A comprehension of their attributes.
        for at, (one, after) in enumerate(zip(self.steps, self.steps[1:])):
            is_part = after.op in ("LOAD_ATTR", "LOAD_METHOD") and after.name not in _OPENING
            if one.loads and not is_part and not self._is_blind(at):
                yield one.loads

    def _is_blind(self, at: int) -> bool:
        steps, depth = self.steps, 0
        for one in steps[at + 1 :]:
            if not depth and one.op in ("LOAD_ATTR", "LOAD_METHOD"):
                return one.name in _BLIND_METHODS
            depth += one.effect
            if depth > 0 and not (depth == 1 and one.op.startswith("COPY")):
                continue
            if one.op == "BINARY_SUBSCR" and not depth:
                continue  # What counts is what happens to the item.
            if one.op.startswith("CALL") and one.value == 1:
                while at and steps[at].op == "LOAD_ATTR":
                    at -= 1
                return at > 0 and steps[at - 1].loads in BLIND_FUNCTIONS
            return one.op.startswith(_TESTS)
        return False


@functools.lru_cache(maxsize=4096)
def statements(code: types.CodeType) -> list[Statement]:
    """Return a function's statements. One with a line break may be split, or joined to the next."""
    lines = {at for at, _ in dis.findlinestarts(code)}
    found: list[list[Step]] = [[]]
    depth = owed = 0
    for one in dis.get_instructions(code):
        last = found[-1][-1].op if found[-1] else ""
        ends = last.startswith(_ENDS) or (last.startswith("POP_JUMP") and depth <= 0)
        if ends and one.offset in lines:
            found.append([])
            depth = 0
        argument = one.arg if one.opcode >= dis.HAVE_ARGUMENT else None
        owed += 0 if one.opname == "EXTENDED_ARG" else _effect(one.opcode, argument)
        if one.opname in _NOISE:
            continue
        if "FAST" in one.opname and type(one.argval) is tuple:  # Python 3.13 joins two in one.
            ops = [f"{op}_FAST" for op in one.opname.split("_") if op in ("LOAD", "STORE")]
            found[-1] += [Step(o, n, 1 if o[0] == "L" else -1) for o, n in zip(ops, one.argval)]
        else:
            op = "BINARY_SUBSCR" if (one.opname, one.argrepr) == ("BINARY_OP", "[]") else one.opname
            found[-1].append(Step(op, one.argval, owed))
        depth, owed = depth + owed, 0
    return [Statement(steps) for steps in found]


def _effect(opcode: int, argument: int | None) -> int:
    return dis.stack_effect(opcode, argument, jump=False)


def all_statements(code: types.CodeType) -> list[Statement]:
    """The same, with those of its inner functions and comprehensions."""
    return [*statements(code), *(one for inner in nested(code) for one in all_statements(inner))]


def sources(names: Iterable[_Name], flows: Mapping[_Name, set[_Name]]) -> set[_Name]:
    """Return these names, and all from which something flows into them."""
    found = list(dict.fromkeys(names))
    seen = set(found)
    for name in found:
        found += (new := flows.get(name, set()) - seen)
        seen |= new
    return seen
