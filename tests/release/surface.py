"""Reads the public surface as plain data: names, parameters, flags and routes.

To pin a release, check it out and run `python -m tests.release.surface > pinned/COMMIT.json`.
"""

import contextlib
import enum
import importlib
import inspect
import io
import json
import re

import pydantic

#: What the manual names, by module. A star stands for the module's `__all__`.
#: The Stable-Baselines3 adapter needs PyTorch, so tests/torch/test_release.py pins it.
DOCUMENTED = {
    "openenv": "*",
    "openenv.errors": "*",
    "openenv.recording": "*",
    "openenv.evaluation": "*",
    "openenv.sandbox": "*",
    "openenv.core.inputs": "*",
    "openenv.adapters.pettingzoo": "AECEnv ParallelEnv",
    "openenv.bridges.pettingzoo_server": "*",
    "openenv.bridges.openspiel_server": "*",
    "openenv.adapters.trl": "environment_factory",
    "openenv.core": "* MCPToolClient MCPClientBase GenericAction Action Environment create_app",
    "openenv.core.spaces": (
        "* Box Choice Dict Discrete MultiBinary MultiDiscrete Space Spaces Text Tuple"
    ),
    "openenv.core.env_client": "EnvClient",
    "openenv.core.sync_client": "SyncEnvClient",
    "openenv.core.client_types": "StepResult",
    "openenv.core.generic_client": "GenericEnvClient GenericAction",
    "openenv.core.mcp_client": "MCPToolClient MCPClientBase",
    "openenv.core.utils": "*",
    "openenv.core.env_server": (
        "* CompositeTransform NullTransform HTTPEnvServer create_fastapi_app Message "
        "ModelTokenizer TaskProvider Transform MCPEnvironment CallToolAction CallToolObservation "
        "JsonRpcErrorCode ListToolsAction ListToolsObservation RESERVED_TOOL_NAMES Tool ToolError "
        "ToolErrorType ConcurrencyConfig ServerMode create_web_interface_app"
    ),
    "openenv.core.env_server.types": "*",
    "openenv.core.env_server.interfaces": "*",
    "openenv.core.env_server.http_server": "*",
    "openenv.core.env_server.mcp_types": "*",
    "openenv.core.env_server.base_transforms": "CompositeTransform NullTransform",
    "openenv.core.env_server.mcp_environment": "MCPEnvironment get_server_tools",
    "openenv.core.env_server.web_interface": "create_web_interface_app",
    "openenv.core.rubrics": "*",
    "openenv.core.rubrics.base": "Rubric",
    "openenv.core.rubrics.containers": "Sequential Gate WeightedSum RubricList RubricDict",
    "openenv.core.rubrics.trajectory": "TrajectoryRubric ExponentialDiscountingTrajectoryRubric",
    "openenv.core.rubrics.llm_judge": "LLMJudge",
    "openenv.core.containers.runtime": "*",
    "openenv.core.containers.runtime.uv_provider": "UVProvider",
    "openenv.core.containers.healthcheck": "",
    "atari_env": "*",
    "atari_env.games": "GAMES",
    "atari_env.evaluate": "main",
    "atari_env.server.app": "app",
    "chess_env": "*",
    "chess_env.encoding": "index_to_move move_to_index",
    "chess_env.pettingzoo_env": "ChessAECEnv",
    "chess_env.server.app": "app",
}
COMMANDS = (
    *("run", "serve", "init", "validate", "build", "push", "clean"),
    *("eval", "export", "replay", "view"),
)
#: Private by their spelling, but documented for subclasses.
_HOOKS = re.compile(r"_(step_payload|parse_\w+|base_url|apply_\w+|reset_rubric\w*|step_impl\w*)")
_PROTOCOLS = re.compile(r"__(a?enter|a?exit|call|iter|len|getitem)__")
_OURS = ("openenv", "atari_env", "chess_env")


def parameters(function):
    """Return `[name, kind, default]` for each parameter. A default that is no literal is `...`."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [[one.name, one.kind.name, _default(one)] for one in found if one.name != "self"]


def _default(parameter):
    if parameter.default is parameter.empty:
        return None
    literal = type(parameter.default) in (type(None), bool, int, float, str, tuple)
    return repr(parameter.default) if literal else "..."


def describe(value):
    if inspect.isroutine(value):
        return {"parameters": parameters(value)}
    if not inspect.isclass(value):
        return {}
    if issubclass(value, enum.Enum):
        return {"members": {one.name: {"value": one.value} for one in value}}
    names = {
        name
        for base in value.__mro__
        if base.__module__.startswith(_OURS)
        for name in vars(base)
        if not name.startswith("_") or _HOOKS.fullmatch(name) or _PROTOCOLS.fullmatch(name)
    }
    found = {name: getattr(value, name, None) for name in sorted(names)}
    members = {name: describe(one) if inspect.isroutine(one) else {} for name, one in found.items()}
    if issubclass(value, pydantic.BaseModel):
        ours = {name: one for name, one in members.items() if not name.startswith("model_")}
        return {"members": ours | {name: {} for name in value.model_fields}}
    return {"members": members, "parameters": parameters(value)}


def flags(command):
    from atari_env.evaluate import main as evaluate
    from openenv.cli import main

    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        evaluate(["--help"]) if command == "atari_env.evaluate" else main([command, "--help"])
    lines = re.findall(r"(?m)^  (-.*?)(?:  |$)", text.getvalue())
    return sorted({flag for line in lines for flag in re.findall(r"(?<![\w-])--?[\w-]+", line)})


def routes():
    from chess_env.server.app import app

    paths = app.openapi()["paths"]
    return sorted(f"{method.upper()} {path}" for path in paths for method in paths[path])


def _pin():
    names = {}
    for path, listed in DOCUMENTED.items():
        module = importlib.import_module(path)
        spelt = listed.replace("*", " ".join(getattr(module, "__all__", ()))).split()
        names[path] = {name: describe(getattr(module, name)) for name in sorted(set(spelt))}
    commands = {name: flags(name) for name in (*COMMANDS, "atari_env.evaluate")}
    # One name to a line keeps the file short, and its differences readable.
    lines = [
        json.dumps([path, name, facts])
        for path, found in names.items()
        for name, facts in (found or {"__name__": {}}).items()
    ]
    body = ",\n".join(lines)
    rest = f'"flags": {json.dumps(commands)},\n"routes": {json.dumps(routes())}'
    print(f'{{"names": [\n{body}\n],\n{rest}}}')


if __name__ == "__main__":
    _pin()
