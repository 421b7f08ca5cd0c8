"""The client's names. They load on first use, so that importing one layer stays cheap."""

from typing import TYPE_CHECKING

from openenv._lazy import lazy_exports
from openenv.core._openenv_names import OPENENV_EXPORTS, starred

_EXPORTS = {
    "EnvClient": "openenv.core.env_client",
    "GenericEnvClient": "openenv.core.generic_client",
    "StepResult": "openenv.core.client_types",
    "SyncEnvClient": "openenv.core.sync_client",
}

if TYPE_CHECKING:
    from openenv.core._openenv_names import *  # noqa: F403
    from openenv.core.client_types import StepResult as StepResult
    from openenv.core.env_client import EnvClient as EnvClient
    from openenv.core.generic_client import GenericEnvClient as GenericEnvClient
    from openenv.core.sync_client import SyncEnvClient as SyncEnvClient
else:
    __all__ = starred(_EXPORTS)
    __getattr__, __dir__ = lazy_exports(__name__, OPENENV_EXPORTS | _EXPORTS)
