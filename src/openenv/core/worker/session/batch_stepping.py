"""Resets and steps a ``BatchEnvironment``, and answers in the form of any group's step."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec
import numpy as np

from openenv.core.env import columns
from openenv.core.env.arrays import to_numpy
from openenv.core.env.batch import BatchEnvironment
from openenv.core.env.spaces import Space
from openenv.core.protocol import rows
from openenv.errors import InvalidRequest, Unsupported

_Seed = Annotated[int, msgspec.Meta(ge=0)] | None


class _Reset(msgspec.Struct):
    size: Annotated[int, msgspec.Meta(ge=1)]
    seed: _Seed | list[_Seed] = None
    options: dict[str, Any] | None = None


class BatchStepper:
    """One batch, whose members have the observation space ``space``."""

    def __init__(self, env: Any, space: Space | None) -> None:
        if not isinstance(env, BatchEnvironment) or space is None:
            raise Unsupported("This environment is not a batch. Reset its members by group_call.")
        self._env, self._space, self._leaves = env, space, columns.leaves(space)
        self._types = [columns.array_type(leaf) for leaf in self._leaves]
        self._resets_itself = env.autoreset_mode() != "Disabled"

    def reset(self, data: Any, max_size: int) -> dict[str, Any]:
        """Answer ``group_reset``."""
        try:
            given = msgspec.convert(data, _Reset)
        except msgspec.ValidationError as error:
            raise InvalidRequest(f"Invalid group_reset: {error}") from None
        if given.size > max_size:
            raise InvalidRequest(f"A group holds 1 to {max_size} members, not {given.size}.")
        observations, info = self._env.reset_batch(given.size, given.seed, given.options)
        return self._reply(observations, np.zeros(given.size, rows.BARE.dtype), rows.BARE, info)

    def step(self, actions: Any) -> dict[str, Any]:
        """Answer ``group_step``."""
        observations, rewards, terminated, truncated, info = self._env.step_batch(actions)
        rewards = to_numpy(rewards)
        form = rows.BARE_BY_REWARD.get(rewards.dtype, rows.BARE)
        packed = np.zeros(len(actions), form.dtype)
        packed["reward"] = rewards
        packed["terminated"], packed["truncated"] = to_numpy(terminated), to_numpy(truncated)
        return self._reply(observations, packed, form, info)

    def _reply(
        self, observations: Any, packed: Any, form: rows.RowFormat, info: dict[str, Any]
    ) -> dict[str, Any]:
        count, shown = len(packed), list[Any]()
        parts = columns.flatten(self._space, observations)
        for leaf, fixed, part in zip(self._leaves, self._types, parts, strict=True):
            if fixed is None:
                shown.append([leaf.to_field(one) for one in part])
                continue
            shown.append(array := np.asarray(to_numpy(part), fixed[1]))
            if array.shape != (count, *fixed[0]):
                raise ValueError(f"expected observations {(count, *fixed[0])}, not {array.shape}")
        # A simulator that resets its members itself can always be stepped.
        ended = bytes(count) if self._resets_itself else packed["terminated"] | packed["truncated"]
        return {
            "phases": bytes(ended),
            "format": form.text,
            "rows": packed.tobytes(),
            "columns": shown,
            "batch_info": info,
        }
