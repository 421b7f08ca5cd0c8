"""What a trainer saw of a result, under the names of the observation's fields.

A vector's steps build no model, so its rows hold this in place of the model's fields. A replay
brings each result into the same form before it compares.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from openenv.core.client_types import StepResult
from openenv.core.env.description import ServedDescription
from openenv.core.env.games import GameSpaces, read_spaces
from openenv.core.env.reading import MASK, FieldReader
from openenv.core.env.spaces import Spaces
from openenv.recording._values import digest, fields_of

_UNCHANGED = frozenset({bool, int, float, str})


class TrainerView:
    """Built from a header's ``spaces``, and the ``fields`` of the observation's model."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.stored = dict(stored)
        self.spaces = read_spaces(stored["spaces"])
        self.game = self.spaces if isinstance(self.spaces, GameSpaces) else None
        self._reader, self._fields = FieldReader(self.spaces), frozenset(stored["fields"])
        self._shown = self.spaces.observation_field or ""
        self._bare = [self.digests(self._with_rest({}, {}, one)) for one in (False, True)]

    @staticmethod
    def of(description: ServedDescription, spaces: Spaces) -> TrainerView:
        """Return the view of a trainer that plays an environment in these spaces."""
        names = spaces.info_fields
        if names is None:
            names = list(description.schemas.get("observation", {}).get("properties", ()))
        shown = {spaces.observation_field, spaces.truncated_field, "metadata"}
        bare = _without_bounds(spaces.model_dump(exclude={"settings"}))
        return TrainerView({"spaces": bare, "fields": [one for one in names if one not in shown]})

    def fields(self, observation: Any, info: Mapping[str, Any], truncated: bool) -> dict[str, Any]:
        """Return a member of the observation space and an ``info`` as an observation's fields."""
        spaces = self.spaces
        value = spaces.observation.to_field(observation)
        fields = value if spaces.observation_field is None else {spaces.observation_field: value}
        return self._with_rest(fields, info, truncated)

    def digests(self, fields: Mapping[str, Any]) -> dict[str, str]:
        """Return the digest of each of those fields."""
        return {name: digest(plain_numbers(one)) for name, one in fields_of(fields).items()}

    def digests_with(self, shown: str, info: Mapping[str, Any], truncated: bool) -> dict[str, str]:
        """Return the same, given the digest of an observation that is one field."""
        rest = self.digests(self._with_rest({}, info, truncated)) if info else self._bare[truncated]
        return {self._shown: shown, **rest}

    def _with_rest(
        self, fields: dict[str, Any], info: Mapping[str, Any], truncated: bool
    ) -> dict[str, Any]:
        if self.spaces.truncated_field:
            fields[self.spaces.truncated_field] = truncated
        metadata = fields["metadata"] = {}
        for key, one in info.items():
            (fields if key in self._fields and key not in fields else metadata)[key] = one
        return fields

    def result(
        self, result: StepResult[dict[str, Any]], first: bool, action: Any
    ) -> StepResult[dict[str, Any]]:
        """Return a result as its row would hold it. The ``first`` of an episode has no reward."""
        data: dict[str, Any] = {"observation": result.observation, "reward": result.reward}
        data |= {"done": result.done, "truncated": result.truncated}
        if self.game:
            data = self.game.as_one(data, list(action["actions"]) if action else ())
        reward, terminated, truncated, info = self._reader.outcome(data)
        info.pop(MASK, None)
        truncated = truncated and not first
        fields = self.fields(self._reader.observation(data["observation"]), info, truncated)
        limited = truncated and not terminated
        return StepResult(
            plain_numbers(fields), None if first else reward, result.done, None, limited
        )


def plain_numbers(value: Any) -> Any:
    """Return a value with Python's numbers for NumPy's, as a step's two methods may give either."""
    kind = type(value)
    if kind in _UNCHANGED or (kind is np.ndarray and value.ndim):
        return value
    if kind is dict:
        return {key: plain_numbers(one) for key, one in value.items()}
    if kind is list or kind is tuple:
        return kind(map(plain_numbers, value))
    return value.item() if isinstance(value, np.ndarray | np.generic) else value


def _without_bounds(stored: Any) -> Any:
    """A bound for every pixel would make a header large, and nothing reads it."""
    if isinstance(stored, list):
        return list(map(_without_bounds, stored))
    if not isinstance(stored, dict):
        return stored
    unread = ("low", "high", "examples") if isinstance(stored.get("kind"), str) else ()
    return {key: _without_bounds(one) for key, one in stored.items() if key not in unread}
