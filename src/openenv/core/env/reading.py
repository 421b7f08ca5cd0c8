"""Reads an observation's fields as a trainer sees them. Clients and workers share these rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from openenv.core.env.spaces import Dict, Spaces
from openenv.errors import OpenEnvError

INVALID_REPLY = "INVALID_REPLY"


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
