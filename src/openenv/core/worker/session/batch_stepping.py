"""Resets and steps a ``BatchEnvironment``, and answers in the form of any group's step."""

from __future__ import annotations

from typing import Any

import numpy as np

from openenv.core.env import columns
from openenv.core.env.arrays import to_numpy
from openenv.core.env.batch import BatchEnvironment
from openenv.core.protocol.messages import Reply, Request
from openenv.core.protocol.rows import RowFormat
from openenv.core.worker.session.runner import Runner
from openenv.core.worker.session.stepping import Host, Layout, Orders, freeze
from openenv.errors import InvalidRequest

_ROW = RowFormat().dtype


class BatchMembers:
    """The members of the one batch that ``runner`` holds."""

    def __init__(self, layout: Layout, runner: Runner, host: Host) -> None:
        self._runner, self._host, self._layout = runner, host, layout
        self._env: BatchEnvironment = runner.env
        self._resets_itself = self._env.autoreset_mode() != "Disabled"

    def reset(self, orders: Orders, earlier: dict[str, Any]) -> Reply:
        """Reset the batch with its first member's options, and each member's seed."""
        size, resets = len(self._layout.members), orders.resets or [{}]
        chosen = range(size) if orders.members is None else orders.members
        settings = dict(resets[0])
        first, options = settings.pop("seed", None), dict(settings.pop("options", None) or {})
        answer = Reply()
        if len(chosen) < size:
            options["reset_mask"] = np.isin(range(size), chosen)
        elif settings or earlier or self._runner.latest.observation is None:
            request = Request("reset", 0, settings, settings=earlier.get("0"))
            answer = self._runner.operations["reset"](request)
        given = {index: one.get("seed") for index, one in zip(chosen, resets, strict=True)}
        seeds = [given.get(index) for index in range(size)]
        # A simulator may take only one seed, from which it derives its members'.
        counted = [None if first is None else first + index for index in range(size)]
        seed = first if seeds == counted else seeds
        observations, info = self._env.reset_batch(size, seed, options or None)
        if len(chosen) < size:
            info = _share_of(info, list(chosen), size)
        reply = self._reply(observations, np.zeros(size, _ROW), [info, "float64"], orders.members)
        reply.settings = {"0": freeze(answer.settings or self._runner.settings)}
        return reply

    def step(self, orders: Orders) -> Reply:
        """Step the whole batch."""
        if orders.members is not None:
            raise InvalidRequest("A batch steps only as a whole.")
        self._host.clock.step_started()
        observations, rewards, terminated, truncated, info = self._env.step_batch(orders.actions)
        rows, rewards = np.zeros(len(orders.actions), _ROW), to_numpy(rewards)
        rows["reward"] = rewards
        rows["terminated"], rows["truncated"] = to_numpy(terminated), to_numpy(truncated)
        return self._reply(observations, rows, [info, rewards.dtype.name], None)

    def _reply(self, observations: Any, rows: Any, note: list[Any], some: Any) -> Reply:
        space, shown = self._env.observation_space(), list[Any]()
        for leaf, part in zip(
            columns.leaves(space), columns.flatten(space, observations), strict=True
        ):
            if (fixed := columns.array_type(leaf)) is None:
                shown.append(freeze([leaf.to_field(part[at]) for at in some or range(len(rows))]))
                continue
            array = np.asarray(to_numpy(part), fixed[1])
            if array.shape != (expected := (len(rows), *fixed[0])):
                raise ValueError(f"expected observations {expected}, not {array.shape}")
            shown.append(columns.to_wire(array if some is None else array[some], self._layout.lz4))
        rows = rows if some is None else rows[some]
        # A simulator that resets its members itself can always be stepped.
        ended = len(rows) if self._resets_itself else rows["terminated"] | rows["truncated"]
        return Reply(data=(bytes(ended), rows.tobytes(), shown, {"batch": freeze(note)}))


def _share_of(value: Any, some: list[int], size: int) -> Any:
    """Return the part of a batch's ``info`` that is about some of its members."""
    if isinstance(value, dict):
        return {key: _share_of(one, some, size) for key, one in value.items()}
    if isinstance(value, list) and len(value) == size:
        return [value[at] for at in some]
    return value[some] if getattr(value, "shape", ())[:1] == (size,) else value
