"""Reads the reply to a reset, a step or a restore."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from openenv.core.client_types import StepResult
from openenv.core.env.validation import read_reply


def read_result(payload: Mapping[str, Any], model: Any = None) -> StepResult[Any]:
    """Turn ``{"observation": {...}, "reward": ..., "done": ...}`` into a result.

    Args:
        payload: The reply's data.
        model: The observation's type, which also gets the reward, ``done`` and ``truncated``.
            With None, the observation stays as it was sent.

    Raises:
        OpenEnvError: The observation does not fit ``model``.
    """
    reward, done = payload.get("reward"), payload.get("done", False)
    truncated, observation = payload.get("truncated", False), payload["observation"]
    if model is not None:
        fields = {"reward": reward, "done": done, "truncated": truncated, **observation}
        observation = read_reply(model, fields, "observation")
    return StepResult(observation, reward, done, payload.get("metadata"), truncated)
