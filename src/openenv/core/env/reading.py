"""Reads an observation's fields as a trainer sees them. Clients and workers share these rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from openenv.core.env.spaces import Dict, Spaces
from openenv.errors import OpenEnvError

INVALID_REPLY = "INVALID_REPLY"
#: The key of ``info`` under which an action mask travels. No trainer sees it.
MASK = "\0"

#: A reward, terminated, truncated and info.
Outcome: TypeAlias = tuple[float, bool, bool, dict[str, Any]]


def misfit(field: str | None, problem: object) -> OpenEnvError:
    """Return the error for an observation that is no member of its space."""
    where = f" field {field}" if field else ""
    return OpenEnvError(
        f"The observation{where} does not fit its space: {problem}", code=INVALID_REPLY
    )


class FieldReader:
    """Takes the observation, the ``info`` and the endings from an observation's fields."""

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self._not_info = {"metadata", spaces.observation_field, spaces.truncated_field}
        if spaces.observation_field is None and isinstance(spaces.observation, Dict):
            self._not_info.update(spaces.observation.spaces)
        mask = spaces.action_mask_field
        #: There is an action mask, and it is no part of the observation.
        self.sends_mask = mask is not None and (
            mask == spaces.observation_field or mask not in self._not_info
        )

    def observation(self, fields: Mapping[str, Any]) -> Any:
        """Return the member of the observation space, or raise what ``misfit`` returns."""
        field = self.spaces.observation_field
        try:
            return self.spaces.observation.from_field(
                fields if field is None else fields.get(field)
            )
        except ValueError as error:
            raise misfit(field, error) from None

    def info(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return the fields that go in ``info``. The metadata is the caller's to add."""
        names = self.spaces.info_fields
        if names is None:
            names = [name for name in fields if name not in self._not_info]
        # A vector cannot put None in a column of numbers. It marks what is absent instead.
        return {name: one for name in names if (one := fields.get(name)) is not None}

    def endings(self, fields: Mapping[str, Any], done: bool, truncated: bool) -> tuple[bool, bool]:
        """Return Gymnasium's ``terminated`` and ``truncated``."""
        terminated = done and not truncated
        if done and (at_limit := self.spaces.truncated_field):
            truncated = truncated or bool(fields.get(at_limit))
        return terminated, truncated

    def outcome(self, result: Mapping[str, Any]) -> Outcome:
        """Return all of a reset's or a step's result but the observation."""
        fields = result["observation"]
        info = self.info(fields)
        info.update(fields.get("metadata") or ())
        info = {key: _as_received(value) for key, value in info.items()}
        if self.sends_mask and (mask := fields.get(self.spaces.action_mask_field)) is not None:
            info[MASK] = np.asarray(mask, bool)
        endings = self.endings(fields, bool(result.get("done")), bool(result.get("truncated")))
        return float(result.get("reward") or 0), *endings, info


def _as_received(value: Any) -> Any:
    """Give a number the type that a client would see, had it travelled in a result."""
    if isinstance(value, np.number | np.bool_):
        return value.item()
    return value[()] if type(value) is np.ndarray and not value.ndim else value
