"""The names that OpenEnv exports from ``core`` and ``core.env_server``, beyond our own."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from openenv.core.env_server.base_transforms import CompositeTransform as CompositeTransform
    from openenv.core.env_server.base_transforms import NullTransform as NullTransform
    from openenv.core.env_server.http_server import HTTPEnvServer as HTTPEnvServer
    from openenv.core.env_server.http_server import create_app as create_app
    from openenv.core.env_server.http_server import create_fastapi_app as create_fastapi_app
    from openenv.core.env_server.interfaces import Environment as Environment
    from openenv.core.env_server.interfaces import Message as Message
    from openenv.core.env_server.interfaces import ModelTokenizer as ModelTokenizer
    from openenv.core.env_server.interfaces import TaskProvider as TaskProvider
    from openenv.core.env_server.interfaces import Transform as Transform
    from openenv.core.env_server.mcp_environment import MCPEnvironment as MCPEnvironment
    from openenv.core.env_server.mcp_types import RESERVED_TOOL_NAMES as RESERVED_TOOL_NAMES
    from openenv.core.env_server.mcp_types import CallToolAction as CallToolAction
    from openenv.core.env_server.mcp_types import CallToolObservation as CallToolObservation
    from openenv.core.env_server.mcp_types import JsonRpcErrorCode as JsonRpcErrorCode
    from openenv.core.env_server.mcp_types import ListToolsAction as ListToolsAction
    from openenv.core.env_server.mcp_types import ListToolsObservation as ListToolsObservation
    from openenv.core.env_server.mcp_types import Tool as Tool
    from openenv.core.env_server.mcp_types import ToolError as ToolError
    from openenv.core.env_server.mcp_types import ToolErrorType as ToolErrorType
    from openenv.core.env_server.types import Action as Action
    from openenv.core.env_server.types import ConcurrencyConfig as ConcurrencyConfig
    from openenv.core.env_server.types import Observation as Observation
    from openenv.core.env_server.types import ServerMode as ServerMode
    from openenv.core.env_server.types import State as State
    from openenv.core.env_server.web_interface import (
        create_web_interface_app as create_web_interface_app,
    )
    from openenv.core.generic_client import GenericAction as GenericAction
    from openenv.core.mcp_client import MCPClientBase as MCPClientBase
    from openenv.core.mcp_client import MCPToolClient as MCPToolClient

_BY_MODULE = {
    "env_server.base_transforms": "CompositeTransform NullTransform",
    "env_server.http_server": "HTTPEnvServer create_app create_fastapi_app",
    "env_server.interfaces": "Environment Message ModelTokenizer TaskProvider Transform",
    "env_server.mcp_environment": "MCPEnvironment",
    "env_server.mcp_types": (
        "CallToolAction CallToolObservation JsonRpcErrorCode ListToolsAction "
        "ListToolsObservation RESERVED_TOOL_NAMES Tool ToolError ToolErrorType"
    ),
    "env_server.types": "Action ConcurrencyConfig Observation ServerMode State",
    "env_server.web_interface": "create_web_interface_app",
    "generic_client": "GenericAction",
    "mcp_client": "MCPClientBase MCPToolClient",
}

#: Under ``openenv``. These are a layer above the core, which therefore names them only as text.
_IN_COMPAT = {
    "compat.jsonrpc_models": (
        "JsonRpcError JsonRpcRequest JsonRpcResponse McpMethod WSMCPMessage WSMCPResponse"
    ),
    "compat.llm_client": (
        "AnthropicClient LLMClient LLMResponse OpenAIClient ToolCall create_llm_client"
    ),
    "compat.messages": (
        "BaseMessage GetTaskRangeRequest GetTaskRequest HealthResponse HealthStatus "
        "ListTasksRequest NumTasksRequest SchemaResponse WSCloseMessage WSErrorCode "
        "WSErrorResponse WSIncomingMessage WSObservationResponse WSResetMessage WSStateMessage "
        "WSStateResponse WSStepMessage"
    ),
    "compat.serialization": (
        "deserialize_action deserialize_action_with_preprocessing serialize_observation"
    ),
    "errors": "OpenEnvError",
}

OPENENV_EXPORTS = {
    name: f"{package}.{module}"
    for package, modules in (("openenv.core", _BY_MODULE), ("openenv", _IN_COMPAT))
    for module, names in modules.items()
    for name in names.split()
}


def starred(ours: dict[str, str]) -> list[str]:
    """Return a package's ``__all__``: its own names, and OpenEnv's that can be imported."""
    from importlib.util import find_spec

    lacking = set() if find_spec("fastmcp") else {"MCPEnvironment"}
    return [name for name in ours | OPENENV_EXPORTS if name not in lacking]
