"""What members return to a vector, and how it is joined into the arrays that a trainer gets."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from openenv.adapters.batching import join_some_infos, split_info
from openenv.adapters.member import Transition
from openenv.core.env import columns
from openenv.core.env.arrays import NDArray
from openenv.core.env.columns import Column
from openenv.core.env.spaces import Space
from openenv.core.protocol import rows

Steps: TypeAlias = tuple[Any, NDArray, NDArray, NDArray, dict[str, Any]]
Info: TypeAlias = dict[str, Any]


class Failure(NamedTuple):
    """The members whose call ended in ``error``."""

    ids: Sequence[int]
    error: Exception

    def take(self, places: Sequence[int]) -> Failure:
        """Return the failure of the members at these places of ``ids``."""
        return Failure([self.ids[at] for at in places], self.error)


@dataclass(slots=True)
class Chunk:
    """The results of some members of one group, in the order of ``ids``."""

    ids: Sequence[int]
    columns: list[Column]
    #: The text of the format of ``rows``.
    format: str
    rows: bytes
    #: By row, the ``info`` that is not in ``rows``.
    infos: dict[int, Info] = field(default_factory=dict)
    #: By row, the last transition of an episode after which the same call went on to reset.
    finals: dict[int, Transition] = field(default_factory=dict)
    #: In place of ``infos``, the ``info`` of a simulator that is a batch, as it gave it.
    batch_info: Info | None = None

    @staticmethod
    def of(space: Space, transitions: Mapping[int, Transition]) -> Chunk:
        """Return the chunk of members' transitions."""
        shown = [columns.new_column(leaf, len(transitions)) for leaf in columns.leaves(space)]
        chunk, packed = Chunk(list(transitions), shown, rows.BARE.text, b""), []
        for at, one in enumerate(transitions.values()):
            for column, part in zip(shown, columns.flatten(space, one.observation), strict=True):
                column[at] = part
            packed.append(rows.BARE.packer.pack(one.reward, one.terminated, one.truncated, False))
            if one.info:
                chunk.infos[at] = one.info
            if one.final is not None:
                chunk.finals[at] = one.final
        chunk.rows = b"".join(packed)
        return chunk

    def take(self, places: Sequence[int]) -> Chunk:
        """Return a new chunk of these rows."""
        table = np.frombuffer(self.rows, rows.parse_format(self.format).dtype)
        infos = self.other_infos()
        return Chunk(
            [self.ids[at] for at in places],
            [columns.take(column, places) for column in self.columns],
            self.format,
            table.take(places).tobytes(),
            {new: infos[at] for new, at in enumerate(places) if at in infos},
            {new: self.finals[at] for new, at in enumerate(places) if at in self.finals},
        )

    def other_infos(self) -> dict[int, Info]:
        """Return, by row, the ``info`` that is not in ``rows``."""
        return split_info(self.batch_info, len(self.ids)) if self.batch_info else self.infos

    def transition(self, space: Space, at: int) -> Transition:
        """Return one row's transition, which shares no memory with this chunk."""
        return next(self.take([at]).transitions(space))

    def transitions(self, space: Space) -> Iterator[Transition]:
        """Yield each member's transition. Its observation may share this chunk's memory."""
        form, leaves, others = (
            rows.parse_format(self.format),
            columns.leaves(space),
            self.other_infos(),
        )
        for at, row in enumerate(form.packer.iter_unpack(self.rows)):
            reward, terminated, truncated, given, *numbers = row
            info = (row_info(form, numbers) if given else {}) | others.get(at, {})
            observation = observation_at(space, leaves, self.columns, at)
            yield Transition(observation, info, reward, terminated, truncated, self.finals.get(at))


def row_info(form: rows.RowFormat, numbers: Sequence[Any]) -> Info:
    """Return the ``info`` that one row's numbers stand for."""
    return {key: kind(one) for (key, kind), one in zip(form.keys.items(), numbers, strict=True)}


def observation_at(space: Space, leaves: Sequence[Space], shown: Sequence[Column], at: int) -> Any:
    """Return one row of the columns ``shown``, as a member of ``space``."""
    parts = (
        column[at] if isinstance(column, list) else columns.from_cell(leaf, column[at, ...])
        for leaf, column in zip(leaves, shown, strict=True)
    )
    return columns.unflatten(space, parts)


def join_columns(space: Space, parts: Sequence[Sequence[Column]], order: NDArray | None) -> Any:
    """Return a batch of observations in new arrays, which no later step touches.

    Args:
        space: One member's observation space.
        parts: The columns of each run of members.
        order: Which of all those rows each member's is, unless they are in order.
    """
    if not parts:
        parts = [[columns.new_column(leaf, 0) for leaf in columns.leaves(space)]]
    joined: list[Any] = []
    for pieces in zip(*parts, strict=True):
        if isinstance(pieces[0], list):
            items = list(itertools.chain.from_iterable(pieces))
            joined.append(tuple(items if order is None else (items[at] for at in order)))
        else:
            array = np.concatenate(pieces)
            joined.append(array if order is None else array.take(order, axis=0))
    return columns.unflatten(space, iter(joined))


def order_of(runs: Sequence[Sequence[int]]) -> NDArray | None:
    """Return the order that sorts these runs of members once joined, or None if they are sorted."""
    following = 0
    for ids in runs:
        if ids[0] < following or not (len(ids) == 1 or (type(ids) is range and ids.step == 1)):
            return np.argsort(np.concatenate([_as_array(one) for one in runs]), kind="stable")
        following = ids[-1]
    return None


def _as_array(ids: Sequence[int]) -> NDArray:
    return np.arange(ids.start, ids.stop, ids.step) if isinstance(ids, range) else np.array(ids)


class Results(Mapping[int, Transition]):
    """The results of one call, in the members' order: as a batch, or as each one's transition."""

    def __init__(self, space: Space, chunks: list[Chunk]) -> None:
        self._space, self._chunks = space, chunks

    def __getitem__(self, member: int) -> Transition:
        return self._transitions[member]

    def __iter__(self) -> Iterator[int]:
        return iter(self.members())

    def __len__(self) -> int:
        return sum([len(chunk.ids) for chunk in self._chunks])

    def members(self) -> list[int]:
        """Return whose results these are."""
        return sorted(itertools.chain.from_iterable(chunk.ids for chunk in self._chunks))

    def steps(self) -> Steps:
        """Return Gymnasium's five values, each as a batch of new arrays."""
        chunks = self._chunks
        order = order_of([chunk.ids for chunk in chunks])
        observations = join_columns(self._space, [chunk.columns for chunk in chunks], order)
        form, table, odd = self._table()
        if order is not None:
            table = table.take(order)
        info = self._info(form, table, order, odd)
        ends = table["terminated"].copy(), table["truncated"].copy()
        return observations, table["reward"].copy(), *ends, info

    @functools.cached_property
    def _transitions(self) -> dict[int, Transition]:
        each = (zip(one.ids, one.transitions(self._space), strict=True) for one in self._chunks)
        return dict(itertools.chain.from_iterable(each))

    def _table(self) -> tuple[rows.RowFormat, NDArray, dict[int, dict[int, Info]]]:
        """Return all rows in one format and, by chunk and row, the ``info`` of any in another."""
        texts = [chunk.format for chunk in self._chunks] or [rows.BARE.text]
        packed, odd = [chunk.rows for chunk in self._chunks], {}
        if texts.count(texts[0]) == len(texts):
            form = rows.parse_format(texts[0])
        else:
            form = rows.parse_format(max(texts, key=len))
            for place, chunk in enumerate(self._chunks):
                if chunk.format != form.text:
                    own = rows.parse_format(chunk.format)
                    given = np.frombuffer(chunk.rows, own.dtype)
                    table = np.zeros(len(given), form.dtype)
                    for name in ("reward", "terminated", "truncated"):
                        table[name] = given[name]
                    packed[place] = table.tobytes()
                    if own.keys:
                        each = enumerate(chunk.transitions(self._space))
                        odd[place] = {at: one.info for at, one in each}
        return form, np.frombuffer(b"".join(packed), form.dtype), odd

    def _info(
        self,
        form: rows.RowFormat,
        table: NDArray,
        order: NDArray | None,
        odd: Mapping[int, dict[int, Info]],
    ) -> Info:
        chunks = self._chunks
        if len(chunks) == 1 and chunks[0].batch_info is not None:
            return chunks[0].batch_info
        others: dict[int, Info] = {}
        start = 0
        for place, chunk in enumerate(chunks):
            if chunk.infos or chunk.finals or chunk.batch_info or place in odd:
                for at, one in (odd.get(place) or chunk.other_infos()).items():
                    others[start + at] = one
                for at, final in chunk.finals.items():
                    ending = {"final_obs": final.observation, "final_info": final.info}
                    others[start + at] = ending | others.get(start + at, {})
            start += len(chunk.ids)
        if others and order is not None:
            places = np.argsort(order).tolist()
            others = {places[at]: one for at, one in others.items()}
        info: Info = {}
        if form.keys and (given := table["given"]).any():
            contested = {key for one in others.values() for key in one if key in form.keys}
            for name, (key, kind) in zip(form.dtype.names[4:], form.keys.items(), strict=True):  # type: ignore[index]
                if key in contested:
                    for at in np.flatnonzero(given).tolist():
                        others[at] = others.get(at, {}) | {key: kind(table[name][at])}
                else:
                    info[key], info[f"_{key}"] = table[name].copy(), given.copy()
        return info | join_some_infos(others, len(table)) if others else info
