"""A client for any server, with dicts in place of models."""

from __future__ import annotations

from typing import Any

from openenv.core.client.results import read_result
from openenv.core.client_types import StepResult
from openenv.core.env_client import EnvClient


class GenericAction(dict[str, Any]):
    """An action for ``GenericEnvClient``, as in ``GenericAction(move="e2e4")``."""

    def __repr__(self) -> str:
        return f"GenericAction({', '.join(f'{name}={one!r}' for name, one in self.items())})"


class GenericEnvClient(EnvClient[dict[str, Any], dict[str, Any], dict[str, Any]]):
    """A client for any server, with dicts in and out. What it returns survives ``json.dumps``.

    Args:
        *args: As for ``EnvClient``.
        arrays: Keep NumPy arrays and bytes instead, which is far faster for images.
        **keywords: As for ``EnvClient``.
    """

    def __init__(self, *args: Any, arrays: bool = False, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self._plain = not arrays

    def _parse_result(self, payload: dict[str, Any]) -> StepResult[dict[str, Any]]:
        return read_result(payload)

    def _parse_state(self, payload: dict[str, Any]) -> dict[str, Any]:
        return payload
