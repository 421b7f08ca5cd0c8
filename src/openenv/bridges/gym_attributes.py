"""A Gymnasium environment's attributes, with a note in its log of each use that may change it."""

from __future__ import annotations

from typing import Any

from openenv.bridges.replaying import EpisodeLog
from openenv.core.env.bridge import AttributeHolder


class LoggedAttributes:
    """Stands for ``env`` as an ``AttributeHolder``."""

    def __init__(self, env: AttributeHolder, log: EpisodeLog) -> None:
        self._env, self._log = env, log

    def has_wrapper_attr(self, name: str) -> bool:
        return self._env.has_wrapper_attr(name)

    def get_wrapper_attr(self, name: str) -> Any:
        found = self._env.get_wrapper_attr(name)

        def logged(*args: Any, **kwargs: Any) -> Any:
            self._log.accessed("call", name, list(args), kwargs)
            return found(*args, **kwargs)

        return logged if callable(found) else found

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        self._log.accessed("set", name, [value], {"force": force})
        return self._env.set_wrapper_attr(name, value, force=force)
