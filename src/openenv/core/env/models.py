"""The base models that an environment's client and server share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from openenv.core.env.arrays import equal


class _Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", validate_assignment=True, arbitrary_types_allowed=True
    )

    def __eq__(self, other: object) -> bool:
        # Pydantic's own comparison raises on a field that holds an array.
        if not isinstance(other, BaseModel):
            return NotImplemented
        return type(self) is type(other) and equal(dict(self), dict(other))


class Action(_Model):
    """What the agent sends to ``step``. Unknown fields are refused."""

    metadata: dict[str, Any] = Field(default_factory=dict, description="Free-form extra data")


class Observation(_Model):
    """What ``reset`` and ``step`` return."""

    done: bool = Field(default=False, description="The episode has ended, for any reason")
    truncated: bool = Field(default=False, description="A limit ended the episode")
    reward: float | None = Field(default=None, description="The reward for the last action")
    metadata: dict[str, Any] = Field(default_factory=dict, description="Free-form extra data")


class State(_Model):
    """Facts about the episode that are not part of an observation."""

    model_config = ConfigDict(extra="allow")

    episode_id: str | None = None
    step_count: int = Field(default=0, ge=0)


class Settings(_Model):
    """The reset options that stay in force for a session's later resets.

    Give every field a default. ``reset`` receives every field as a keyword argument.
    """

    @classmethod
    def merge(cls, earlier: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
        """Combine the values chosen earlier with those of this reset, before validation.

        Override it when one setting should clear others, as a preset does.
        """
        return {**earlier, **new}

    @classmethod
    def warnings_for(cls, new: Mapping[str, Any]) -> list[str]:
        """Return what the client should be warned of, in the values that a reset was given."""
        return []


class EnvironmentMetadata(_Model):
    """What ``/metadata`` returns."""

    name: str
    description: str
    readme_content: str | None = None
    version: str | None = None
    author: str | None = None
    documentation_url: str | None = None
