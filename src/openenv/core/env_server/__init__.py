"""The names that an environment's author imports.

A client imports its models from here too, so the server's names load only on first use.
"""

from typing import TYPE_CHECKING

from openenv._lazy import lazy_exports
from openenv.core._openenv_names import HOMES as _OPENENV_HOMES

if TYPE_CHECKING:
    from openenv.core.arrays import NDArray as NDArray
    from openenv.core.description import Description as Description
    from openenv.core.description import LegalActions as LegalActions
    from openenv.core.description import Score as Score
    from openenv.core.env_server.app import create_app as create_app
    from openenv.core.env_server.serving import serve as serve
    from openenv.core.environment import Environment as Environment
    from openenv.core.models import Action as Action
    from openenv.core.models import EnvironmentMetadata as EnvironmentMetadata
    from openenv.core.models import Observation as Observation
    from openenv.core.models import Settings as Settings
    from openenv.core.models import State as State
    from openenv.core.spaces import Spaces as Spaces

_HOMES = {
    "Action": "openenv.core.models",
    "Description": "openenv.core.description",
    "Environment": "openenv.core.environment",
    "EnvironmentMetadata": "openenv.core.models",
    "LegalActions": "openenv.core.description",
    "NDArray": "openenv.core.arrays",
    "Observation": "openenv.core.models",
    "Score": "openenv.core.description",
    "Settings": "openenv.core.models",
    "Spaces": "openenv.core.spaces",
    "State": "openenv.core.models",
    "create_app": "openenv.core.env_server.app",
    "serve": "openenv.core.env_server.serving",
}
__all__ = list(_HOMES)
__getattr__ = lazy_exports(__name__, _OPENENV_HOMES | _HOMES)
