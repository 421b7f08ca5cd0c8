"""``export_state`` and ``import_state`` for an environment that says ``auto_checkpoint = True``."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from openenv.saving import ignore
from openenv.saving.origins import named_by
from openenv.saving.saver import Saver, shared_by
from openenv.saving.shared import Shared


@functools.cache
def _prepare(cls: Any) -> tuple[Shared, bool]:
    """Return a class's globals, and whether it has a base that exports its own attributes."""
    exporting = next((base for base in cls.__mro__ if vars(base).get("export_state")), None)
    names: set[str] = set()
    for base in exporting.__mro__ if exporting else ():
        for member in vars(base).values():
            if isinstance(member, types.FunctionType):
                names |= named_by(member.__code__, "STORE_ATTR")
    if names:
        ignore(cls, *names)
    return shared_by(cls, early=False), exporting is not None


class Automatic:
    """Make one as soon as the environment is built."""

    def __init__(self, env: Any, finish: Callable[[Any], Any]) -> None:
        shared, self._has_base = _prepare(env.__class__)
        self._env, self._finish, self._saver = env, finish, Saver(env, shared)
        self.imports_atomically = not self._has_base

    def export_state(self) -> dict[str, Any]:
        base = self._finish(self._env.export_state()) if self._has_base else None
        return {"base": base, "own": self._saver.save()}

    def import_state(self, data: dict[str, Any]) -> None:
        if self._has_base:
            self._finish(self._env.import_state(data["base"]))
        self._saver.load(data["own"])
