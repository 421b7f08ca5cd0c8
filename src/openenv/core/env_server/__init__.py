"""The names that an environment's author imports.

A client imports its models from here too, so the server's names load only on first use.
"""

from typing import TYPE_CHECKING

from openenv._lazy import lazy_exports
from openenv.core._openenv_names import OPENENV_EXPORTS, starred

_EXPORTS = {
    "Action": "openenv.core.env.models",
    "AgentObservation": "openenv.core.env.agents",
    "AgentSpaces": "openenv.core.env.agents",
    "Agents": "openenv.core.env.agents",
    "CodeBlock": "openenv.core.env.description",
    "Description": "openenv.core.env.description",
    "Environment": "openenv.core.env.environment",
    "EnvironmentMetadata": "openenv.core.env.models",
    "LegalActions": "openenv.core.env.description",
    "Limits": "openenv.core.env.description",
    "MultiAgentAction": "openenv.core.env.agents",
    "MultiAgentObservation": "openenv.core.env.agents",
    "MultiAgentState": "openenv.core.env.agents",
    "NDArray": "openenv.core.env.arrays",
    "Observation": "openenv.core.env.models",
    "Score": "openenv.core.env.description",
    "Settings": "openenv.core.env.models",
    "Spaces": "openenv.core.env.spaces",
    "State": "openenv.core.env.models",
    "create_app": "openenv.core.env_server.http_server",
    "serve": "openenv.core.env_server.serving",
}

if TYPE_CHECKING:
    from openenv.core._openenv_names import *  # noqa: F403
    from openenv.core.env.agents import AgentObservation as AgentObservation
    from openenv.core.env.agents import Agents as Agents
    from openenv.core.env.agents import AgentSpaces as AgentSpaces
    from openenv.core.env.agents import MultiAgentAction as MultiAgentAction
    from openenv.core.env.agents import MultiAgentObservation as MultiAgentObservation
    from openenv.core.env.agents import MultiAgentState as MultiAgentState
    from openenv.core.env.arrays import NDArray as NDArray
    from openenv.core.env.description import CodeBlock as CodeBlock
    from openenv.core.env.description import Description as Description
    from openenv.core.env.description import LegalActions as LegalActions
    from openenv.core.env.description import Limits as Limits
    from openenv.core.env.description import Score as Score
    from openenv.core.env.environment import Environment as Environment
    from openenv.core.env.models import Action as Action
    from openenv.core.env.models import EnvironmentMetadata as EnvironmentMetadata
    from openenv.core.env.models import Observation as Observation
    from openenv.core.env.models import Settings as Settings
    from openenv.core.env.models import State as State
    from openenv.core.env.spaces import Spaces as Spaces
    from openenv.core.env_server.http_server import create_app as create_app
    from openenv.core.env_server.serving import serve as serve
else:
    __all__ = starred(_EXPORTS)
    __getattr__, __dir__ = lazy_exports(__name__, OPENENV_EXPORTS | _EXPORTS)
