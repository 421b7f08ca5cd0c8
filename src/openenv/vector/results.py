"""What groups return to a vector, and how it is joined into the arrays that a trainer gets."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy import ndarray

from openenv.core.env import columns, spaces
from openenv.core.env.arrays import NDArray
from openenv.core.env.reading import MASK
from openenv.core.protocol.rows import Cell, RowFormat
from openenv.vector.batching import join_some_infos, split_info

Info: TypeAlias = dict[str, Any]
Steps: TypeAlias = tuple[Any, NDArray, NDArray, NDArray, Info]
#: For each leaf that is a ``Discrete``: the name of its NumPy type, "array", or None for an int.
Kinds: TypeAlias = Sequence[str | None]

_ROWS, _NOTED, _BOOL = attrgetter("rows"), attrgetter("noted"), np.dtype(bool)


class Transition(NamedTuple):
    """The outcome of one member's reset or step, in Gymnasium's terms."""

    observation: Any
    info: Info
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    #: The last transition of the episode before, where the same call went on to reset.
    final: Transition | None = None
    #: Which actions are legal, where that is no part of the observation.
    mask: Any = None

    def showing(self, other: Transition) -> Transition:
        """Return this reward and these endings, with another's observation, info and mask."""
        return self._replace(observation=other[0], info=other.info, mask=other.mask, final=None)


class Failure(NamedTuple):
    """The members whose call ended in ``error``."""

    ids: Sequence[int]
    error: Exception

    def take(self, places: Sequence[int]) -> Failure:
        """Return the failure of the members at these places of ``ids``."""
        return Failure([self.ids[at] for at in places], self.error)


class Form:
    """The columns of an observation space, and the rows that hold these cells of ``info``."""

    def __init__(self, space: spaces.Space, cells: Sequence[Cell] = ()) -> None:
        self.space, self.format, self.leaves = space, RowFormat(cells), columns.leaves(space)
        self.nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self.boxed = isinstance(space, spaces.Box)
        #: Each leaf, with the shape, dtype and bytes of a member's item. A list has no dtype.
        self.parts: list[tuple[spaces.Space, Any, Any, int]] = []
        for leaf in self.leaves:
            shape, name = columns.array_type(leaf) or ((), None)
            dtype = None if name is None else np.dtype(name)
            self.parts.append((leaf, shape, dtype, math.prod(shape) * np.dtype(name).itemsize))
        #: The bytes of a member's row and arrays.
        self.size = self.format.packer.size + sum(part[3] for part in self.parts)

    def observation(self, cells: Sequence[Any], kinds: Kinds | None = None) -> Any:
        """Return the member of the space that has these items of the columns."""
        parts = map(_from_cell, self.leaves, cells, kinds or itertools.repeat(None))
        return columns.unflatten(self.space, parts) if self.nested else next(parts)

    def cells(self, observation: Any) -> list[Any]:
        """Undo ``observation``."""
        pairs = zip(self.parts, columns.flatten(self.space, observation), strict=True)
        return [
            leaf.to_field(one) if dtype is None else np.asarray(one, dtype)
            for (leaf, _, dtype, _), one in pairs
        ]


def _from_cell(leaf: spaces.Space, cell: Any, kind: str | None) -> Any:
    if type(leaf) is spaces.Box:
        return cell
    if not isinstance(leaf, spaces.Discrete | spaces.Choice):
        return None if cell is None else leaf.from_field(cell)
    return int(cell) if kind is None else cell if kind == "array" else np.dtype(kind).type(cell)


class Chunk(msgspec.Struct, eq=False):
    """The results of some members of one group, as the bytes of its reply. They never change."""

    ids: Sequence[int]
    form: Form
    rows: Any
    #: For each leaf of the observation space: bytes, a tuple of frames, or a list of its values.
    columns: list[Any]
    #: Any of the rest has something.
    noted: bool = False
    #: By row, the ``info`` that is not in ``rows``.
    infos: dict[int, Info] = {}
    #: By row, the last transition of an episode after which the same call went on to reset.
    finals: dict[int, Transition] = {}
    kinds: dict[int, Kinds] = {}
    #: The ``info`` of a simulator that is a batch, as it gave it, and the dtype of its rewards.
    batch: tuple[Info, str] | None = None

    @staticmethod
    def of(form: Form, transitions: Mapping[int, Transition]) -> Chunk:
        """Return the chunk of members' transitions."""
        chunk, rows = Chunk(list(transitions), form, b"", [], True), []
        for at, one in enumerate(transitions.values()):
            info = one.info if one.mask is None else one.info | {MASK: one.mask}
            row, chunk.infos[at] = form.format.pack(*one[2:5], info)
            rows.append(row)
            if one.final is not None:
                chunk.finals[at] = one.final
        each = zip(*[form.cells(one.observation) for one in transitions.values()], strict=True)
        for (_, _, dtype, _), cells in zip(form.parts, each, strict=True):
            chunk.columns.append(list(cells) if dtype is None else np.stack(cells).tobytes())
        chunk.rows = b"".join(rows)
        return chunk

    def take(self, places: Sequence[int]) -> Chunk:
        """Return a new chunk of these rows."""

        def some(column: Any) -> Any:
            if type(column) is list:
                return [column[at] for at in places]
            column = b"".join(column) if type(column) is tuple else column
            return np.frombuffer(column, np.uint8).reshape(len(self.ids), -1)[places].tobytes()

        def theirs(noted: Mapping[int, Any]) -> dict[int, Any]:
            return {new: noted[at] for new, at in enumerate(places) if at in noted}

        ids, shown = [self.ids[at] for at in places], list(map(some, self.columns))
        notes = theirs(self.other_infos()), theirs(self.finals), theirs(self.kinds)
        return Chunk(ids, self.form, some(self.rows), shown, self.noted, *notes)

    def other_infos(self) -> dict[int, Info]:
        """Return, by row, the ``info`` that is not in ``rows``."""
        return split_info(self.batch[0], len(self.ids)) if self.batch else self.infos

    def unpack(self, at: int, observed: bool = True) -> tuple[Any, float, bool, bool, Info, Any]:
        """Return a row's five values and its mask, with a new observation if it is ``observed``."""
        form, observation = self.form, None
        packer = form.format.packer
        reward, terminated, truncated, *cells = packer.unpack_from(self.rows, at * packer.size)
        info = form.format.info(cells) if cells else {}
        if self.noted:
            info.update(self.other_infos().get(at, ()))
        if observed:
            cells = []
            for column, (_, shape, dtype, size) in zip(self.columns, form.parts):  # noqa: B905
                if dtype is None:
                    cells.append(column[at])
                elif type(column) is tuple:
                    own = bytearray().join(column[at * shape[0] : (at + 1) * shape[0]])
                    cells.append(ndarray(shape, dtype, own))
                else:
                    own = bytearray(column[at * size : (at + 1) * size])
                    cells.append(ndarray(shape, dtype, own))
            observation = cells[0] if form.boxed else form.observation(cells, self.kinds.get(at))
        return observation, reward, terminated, truncated, info, info.pop(MASK, None)

    def transition(self, at: int, observed: bool = True) -> Transition:
        """Return the same as a transition."""
        observation, reward, terminated, truncated, info, mask = self.unpack(at, observed)
        final = self.finals.get(at)
        return Transition(observation, info, reward, terminated, truncated, final, mask)

    def transitions(self, observed: bool = True) -> Iterator[tuple[int, Transition]]:
        """Yield each member's number and transition."""
        return ((index, self.transition(at, observed)) for at, index in enumerate(self.ids))


class Results(msgspec.Struct):
    """The results of one call, as chunks of one form."""

    form: Form
    chunks: Sequence[Chunk]
    count: int
    #: Which of all the chunks' rows each member's is, unless they are in order.
    order: NDArray | None

    @staticmethod
    def of(form: Form, chunks: Sequence[Chunk]) -> Results:
        """Return the results in any chunks, in the members' order."""
        alike = [
            one if one.form is form else Chunk.of(form, dict(one.transitions())) for one in chunks
        ]
        alike.sort(key=lambda one: one.ids[0])
        runs = [one.ids for one in alike]
        return Results(form, alike, sum(map(len, runs)), order_of(runs))

    def members(self) -> list[int]:
        """Return whose results these are."""
        return sorted(itertools.chain.from_iterable(chunk.ids for chunk in self.chunks))

    def transitions(self, observed: bool = True) -> list[Transition]:
        """Return each member's transition."""
        found = [one for chunk in self.chunks for _, one in chunk.transitions(observed)]
        return found if self.order is None else [found[at] for at in self.order]

    def observations(self) -> Any:
        """Return the batch of observations in new arrays, which no later step touches."""
        form, order = self.form, self.order
        joined: list[Any] = []
        for leaf, shape, dtype, _ in form.parts:
            pieces: list[Any] = []
            for chunk in self.chunks:
                column = chunk.columns[len(joined)]
                pieces += column if dtype is None or type(column) is tuple else (column,)
            if dtype is not None:
                array = ndarray((self.count, *shape), dtype, bytearray().join(pieces))
                joined.append(array if order is None else array.take(order, axis=0))
                continue
            if type(leaf) not in (spaces.Text, spaces.Custom):
                pieces = list(map(leaf.from_field, pieces))
            joined.append(tuple(pieces if order is None else map(pieces.__getitem__, order)))
        return columns.unflatten(form.space, iter(joined)) if form.nested else joined[0]

    def steps(self) -> Steps:
        """Return Gymnasium's five values, each as a batch of new arrays."""
        rows, count = self.form.format, self.count
        data, size = bytearray().join(map(_ROWS, self.chunks)), rows.packer.size
        table: Any = ndarray(count, rows.dtype, data)
        if self.order is not None:
            data = bytearray((table := table.take(self.order)).tobytes())
        rewards, info = table["reward"].copy(), {}
        for key, mask_key, field, flag in rows.names:
            if 1 in (given := data[flag::size]):
                info[key], info[mask_key] = table[field].copy(), ndarray(count, _BOOL, given)
        if True in map(_NOTED, self.chunks):
            if batch := self.chunks[0].batch:
                rewards = rewards.astype(batch[1])
            info = batch[0] if batch and len(self.chunks) == 1 else self._with_notes(info)
        if MASK in info:
            del info[MASK], info[f"_{MASK}"]
        terminated = ndarray(count, _BOOL, data[8::size])
        return self.observations(), rewards, terminated, ndarray(count, _BOOL, data[9::size]), info

    def _with_notes(self, info: Info) -> Info:
        others: dict[int, Info] = {}
        start = 0
        for chunk in self.chunks:
            others |= {start + at: one for at, one in chunk.other_infos().items()}
            for at, final in chunk.finals.items():
                ending = {"final_obs": final.observation, "final_info": final.info}
                others[start + at] = ending | others.get(start + at, {})
            start += len(chunk.ids)
        if self.order is not None:
            places = np.argsort(self.order).tolist()
            others = {places[at]: one for at, one in others.items()}
        for key in info.keys() & itertools.chain.from_iterable(others.values()):
            column, given = info.pop(key), info.pop(f"_{key}")  # Some gave it in another type.
            for at in np.flatnonzero(given).tolist():
                value = (
                    bool(column[at]) if column.dtype == bool and column.ndim == 1 else column[at]
                )
                others[at] = {key: value} | others.get(at, {})
        info |= join_some_infos(others, self.count)
        # Sorted as the cells are, so that the order does not depend on which keys have cells yet.
        keys = sorted([key for key in info if f"_{key}" in info], key=str)
        return {name: info[name] for key in keys for name in (key, f"_{key}")}


def order_of(runs: Sequence[Sequence[int]]) -> NDArray | None:
    """Return the order that sorts these runs of members once joined, or None if they are sorted."""
    joined = list(itertools.chain.from_iterable(runs))
    return None if joined == sorted(joined) else np.argsort(joined)
