"""Isolated reinforcement-learning environments behind ``reset``, ``step`` and ``state``."""

import sys
from typing import TYPE_CHECKING

from openenv._conflicts import warn_of_conflicts
from openenv._gym_id import register_id
from openenv._lazy import lazy_exports
from openenv._openenv_paths import add_openenv_paths

__version__ = "0.1.0"

_EXPORTS = {
    "AutoAction": "openenv.compat.auto",
    "AutoEnv": "openenv.compat.auto",
    "GenericAction": "openenv.core.generic_client",
    "GenericEnvClient": "openenv.core.generic_client",
    "SyncEnvClient": "openenv.core.sync_client",
    "make": "openenv.adapters.gym_env",
    "make_aec": "openenv.adapters.pettingzoo",
    "make_parallel": "openenv.adapters.pettingzoo",
    "make_vec": "openenv.adapters.vector_env",
}

if TYPE_CHECKING:
    from openenv.adapters.gym_env import make as make
    from openenv.adapters.pettingzoo import make_aec as make_aec
    from openenv.adapters.pettingzoo import make_parallel as make_parallel
    from openenv.adapters.vector_env import make_vec as make_vec
    from openenv.compat.auto import AutoAction as AutoAction
    from openenv.compat.auto import AutoEnv as AutoEnv
    from openenv.core.generic_client import GenericAction as GenericAction
    from openenv.core.generic_client import GenericEnvClient as GenericEnvClient
    from openenv.core.sync_client import SyncEnvClient as SyncEnvClient
else:
    __all__ = list(_EXPORTS)
    __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)

warn_of_conflicts(sys.path)
register_id()
add_openenv_paths()
