"""A Gymnasium environment's attributes, used in a way that its checkpoints know of."""

from __future__ import annotations

import functools
from typing import Any

from openenv.saving.saved_env import SavedEnv


class NotedAttributes:
    """Stands for an environment as an ``AttributeHolder``."""

    def __init__(self, saved: SavedEnv) -> None:
        self._saved = saved

    def has_wrapper_attr(self, name: str) -> bool:
        return bool(self._saved.env.has_wrapper_attr(name))

    def get_wrapper_attr(self, name: str) -> Any:
        found = self._saved.env.get_wrapper_attr(name)
        return functools.partial(self._saved.use, "call", name) if callable(found) else found

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        return bool(self._saved.use("set", name, value, force=force))
