"""Steps a group's members, with autoreset, and writes what they return into shared arrays."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from openenv.core.env import columns
from openenv.core.env.reading import FieldReader
from openenv.core.env.spaces import Discrete, Space, Spaces
from openenv.core.protocol import rows
from openenv.core.protocol.fitting import fit
from openenv.core.protocol.messages import Request
from openenv.core.worker.session.runner import Runner
from openenv.errors import InvalidRequest

#: A reward, terminated, truncated and info.
Outcome: TypeAlias = tuple[float, bool, bool, dict[str, Any]]

_MAX_BYTES = 2**31


def own_hook(env: Any, name: str, replaces: str) -> Callable[..., Any] | None:
    """Return the hook ``name``, unless a subclass has changed the method that it stands in for."""
    for holder in (env, *type(env).__mro__):
        defined = getattr(holder, "__dict__", {})
        if name in defined:
            hook: Callable[..., Any] | None = getattr(env, name)
            return hook
        if replaces in defined or f"{replaces}_async" in defined:
            break
    return None


class Observations:
    """The latest observation of each of a group's members, as columns.

    Raises:
        InvalidRequest: They would be too large.
    """

    def __init__(self, space: Space, size: int) -> None:
        self._space = space
        self._leaves = columns.leaves(space)
        types = filter(None, map(columns.array_type, self._leaves))
        each = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in types)
        if each * size > _MAX_BYTES:
            raise InvalidRequest(
                f"The observations of {size} members are over a group's limit of 2 GiB. "
                "Raise num_workers."
            )
        self.columns = [columns.new_column(leaf, size) for leaf in self._leaves]

    def views(self, index: int) -> Any:
        """Return a member's arrays in the form of its space, or None if it is not all arrays."""
        arrays = [one[index, ...] for one in self.columns if isinstance(one, np.ndarray)]
        whole = len(arrays) == len(self.columns)
        return columns.unflatten(self._space, iter(arrays)) if whole else None

    def write(self, index: int, observation: Any) -> None:
        """Store a member of the space."""
        parts = columns.flatten(self._space, observation)
        for leaf, column, part in zip(self._leaves, self.columns, parts, strict=True):
            column[index] = leaf.to_field(part) if isinstance(column, list) else part

    def cells(self, index: int) -> list[Any]:
        """Return a member's item of each column. They hold only until its next step or reset."""
        return [one[index] if isinstance(one, list) else one[index, ...] for one in self.columns]


class Stepper:
    """Steps and resets one member: by its ``step_into`` and ``reset_into``, or by its models.

    Args:
        runner: Holds the member's environment.
        run: Calls a function in the member's context.
        reader: Has the spaces that the client sees.
        reset_options: The options of an autoreset.
        observations: Where the observation goes, at ``index``.
    """

    def __init__(
        self,
        runner: Runner,
        run: Callable[..., Any],
        reader: FieldReader,
        reset_options: dict[str, Any],
        observations: Observations,
        index: int,
    ) -> None:
        self._runner, self._run, self._reader = runner, run, reader
        self._reset_options = reset_options
        self._observations, self._index = observations, index
        acted = reader.spaces.action
        self._check_action = acted.from_field
        #: Actions that are members of their space just as they arrive.
        self._plain_actions = range(0)
        if isinstance(acted, Discrete) and acted.dtype == "int64":
            self._plain_actions = range(acted.start, acted.start + acted.n)
        #: The latest value of the field that says which actions are legal.
        self.mask: Any = None
        self._out = observations.views(index)
        self._step_into = self._reset_into = None
        if self._out is not None and self._run(self._sees_declared_spaces, reader.spaces):
            self._step_into = own_hook(runner.env, "step_into", "step")
            if not reset_options and not runner.has_episode_defaults():
                self._reset_into = own_hook(runner.env, "reset_into", "reset")

    @property
    def hooked(self) -> bool:
        """Whether ``step_into`` takes the steps."""
        return self._step_into is not None

    def step(self, action: Any) -> Outcome:
        """Play the value of an action's field, and raise what the environment does."""
        if self._step_into is not None:
            if type(action) is not int or action not in self._plain_actions:
                try:
                    action = self._check_action(action, True)
                except ValueError as error:
                    raise InvalidRequest(f"Invalid action: {error}") from None
            self._runner.latest.bypassed = True
            outcome: Outcome = self._run(self._step_into, action, self._out)
            return outcome
        field = self._reader.spaces.action_field
        result, info = self._play("step", action if field is None else {field: action})
        done, truncated = bool(result["done"]), "truncated" in result
        endings = self._reader.endings(result["observation"], done, truncated)
        return float(result["reward"] or 0), *endings, info

    def reset(self) -> tuple[int, dict[str, Any]]:
        """Start the next episode, and return the member's phase and its ``info``."""
        if self._reset_into is not None:
            self._runner.latest.bypassed = True
            return rows.RUNNING, self._run(self._reset_into, self._out)
        result, info = self._play("reset", self._reset_options)
        return rows.OVER_AT_RESET if result["done"] else rows.RUNNING, info

    def _sees_declared_spaces(self, spaces: Spaces) -> bool:
        self._runner.build()
        return spaces.action_mask_field is None and self._runner.description().spaces == spaces

    def _play(self, op: str, data: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        result = self._run(self._call, op, data)
        fields, reader = result["observation"], self._reader
        self._observations.write(self._index, fit(reader.observation, fields))
        self.mask = fields.get(reader.spaces.action_mask_field)
        info = reader.info(fields)
        info.update(fields.get("metadata") or ())
        return result, {key: _as_received(value) for key, value in info.items()}

    def _call(self, op: str, data: Any) -> Any:
        self._runner.build()
        return self._runner.operations[op](Request(op, 0, data)).data


def _as_received(value: Any) -> Any:
    """Give a number the type that a client would see, had it travelled in a result."""
    if isinstance(value, np.number | np.bool_):
        return value.item()
    return value[()] if type(value) is np.ndarray and not value.ndim else value


def sendable(info: dict[str, Any]) -> dict[str, Any]:
    """Return ``info`` with NumPy's scalars as arrays of no axes, in which they keep their dtype."""
    return {
        key: np.asarray(one) if isinstance(one, np.number | np.bool_) else one
        for key, one in info.items()
    }


class StepWriter:
    """Builds the reply to one step of a group.

    Args:
        freeze: Encodes a value at once, since a later step or reset may change it.
    """

    def __init__(self, freeze: Callable[[Any], Any]) -> None:
        self.freeze = freeze
        self.reply: dict[str, Any] = {}
        #: Each member's row, which may stop short of the numbers that it does not have.
        self.rows: list[bytes] = []
        self._format = rows.BARE

    def note(self, kind: str, *item: Any) -> None:
        """Add to one of the reply's lists of what does not fit in rows."""
        self.reply.setdefault(kind, []).append(list(item))

    def add_with_info(
        self, reward: float, terminated: bool, truncated: bool, info: dict[str, Any]
    ) -> None:
        """Add a row with the numbers in ``info``, and note the rest of it.

        The first member that has numbers chooses the format. One with others sends them as notes.
        """
        own = rows.format_for(tuple(info), tuple(map(type, info.values())))
        if not self._format.keys:
            self._format = own
        keys, numbers = own.keys, None
        if keys and own.text == self._format.text:
            values = info.values() if len(keys) == len(info) else [info[key] for key in keys]
            try:
                numbers = own.packer.pack(reward, terminated, truncated, True, *values)
            except struct.error:  # An integer beyond 64 bits.
                keys = {}
        row = numbers or rows.BARE.packer.pack(reward, terminated, truncated, False)
        if numbers is None or len(keys) < len(info):
            rest = {key: info[key] for key in info if numbers is None or key not in keys}
            self.note("infos", len(self.rows), self.freeze(sendable(rest)))
        self.rows.append(row)

    def finish(self, phases: bytearray, observations: Sequence[columns.Column]) -> dict[str, Any]:
        """Return the reply's data."""
        packed, size = b"".join(self.rows), self._format.packer.size
        if len(packed) != size * len(self.rows):
            packed = b"".join([row.ljust(size, b"\0") for row in self.rows])
        self.reply.update(
            phases=bytes(phases), format=self._format.text, rows=packed, columns=observations
        )
        return self.reply
