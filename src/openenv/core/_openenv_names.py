"""The names that OpenEnv exports from ``core`` and ``core.env_server``, beyond our own."""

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

HOMES = {
    name: f"openenv.core.{module}" for module, names in _BY_MODULE.items() for name in names.split()
}
