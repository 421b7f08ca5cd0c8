"""Registers ``openenv/Served-v0`` with Gymnasium, without being the one to import it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

SERVED_ID = "openenv/Served-v0"
ENTRY_POINT = "openenv.adapters.gym_env:make"


def _register(gymnasium: ModuleType) -> None:
    if SERVED_ID not in gymnasium.registry:
        gymnasium.register(
            SERVED_ID,
            "openenv.adapters.by_id:make",
            vector_entry_point="openenv.adapters.vector_env:make_vec",
            order_enforce=False,
            disable_env_checker=True,
        )


class _RegisteringLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _register(module)


class _GymnasiumFinder:
    """Gymnasium has no plug-ins, and its ``MODULE:ID`` does nothing once MODULE is imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "gymnasium" else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _RegisteringLoader(name, spec.loader.path)
        return spec


def register_id() -> None:
    """Register the id now if Gymnasium is imported, and otherwise as soon as it is."""
    if gymnasium := sys.modules.get("gymnasium"):
        _register(gymnasium)
    elif PathFinder in sys.meta_path:
        # Just ahead of the finder that it stands in for, so that every other keeps its turn.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _GymnasiumFinder())
