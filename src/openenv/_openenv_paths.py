"""OpenEnv's import paths that have no file here: where each leads, or what to use in its place."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: For each module of ours, OpenEnv's paths to it. Both are under ``openenv``.
_PATHS = {
    "compat.auto": "auto auto.auto_action auto.auto_env",
    "compat.evals": "core.evals core.evals.base core.evals.inspect_harness core.evals.types",
    "compat.git_server": "core.tools.git_server_client",
    "compat.harness": "core.harness core.harness.rollout",
    "compat.harness.collect": "core.harness.collect",
    "compat.llm_client": "core.llm_client",
    "compat.python_executor": "core.tools.local_python_executor",
    "compat.serialization": "core.env_server.serialization",
    "compat.tools": "core.tools",
    "core.containers.runtime": "core.containers.runtime.providers",
}
#: For each piece of advice, the modules under ``openenv`` and the names that it replaces.
_LEFT_OUT = {
    "Run `openenv eval`, or call openenv.evaluation.evaluate.": "harbor",
    "Name the environment to AutoEnv.from_env: a folder, a package, a git URL or a Space.": (
        "discovery"
    ),
    "Run `openenv validate --json`.": "validation",
    "Run `python -m openenv`, or call openenv.cli.main with the arguments.": (
        "cli.__main__ cli.commands"
    ),
    "There is no Gradio. Give the playground a view with create_web_interface_app(view=...).": (
        "core.env_server.gradio_theme core.env_server.gradio_ui "
        "ActionLog EpisodeState WebInterfaceManager build_gradio_app get_quick_start_markdown"
    ),
    "Use the classes of openenv.errors, such as CapacityReached, SessionLost and EnvError.": (
        "core.env_server.exceptions ConcurrencyConfigurationError EnvironmentFactoryError "
        "SessionCapacityError SessionCreationError SessionNotFoundError"
    ),
    "Add routes to the app with FastAPI's own app.get.": (
        "core.env_server.route_config GetEndpointConfig"
    ),
    "Read the server's /metrics.": "ServerCapacityStatus SessionInfo",
    "Use a provider of openenv.core.containers.runtime, or subclass its ContainerProvider.": (
        "core.containers.runtime.aca_provider core.containers.runtime.daytona_provider "
        "core.containers.runtime.hf_sandbox_provider core.containers.runtime.modal_provider "
        "core.containers.runtime.novita_provider"
    ),
    "Point the agent at the server's /mcp, or run it with CLIHarnessAdapter.": (
        "core.harness.adapter core.harness.bridge core.harness.config core.harness.environment "
        "core.harness.events core.harness.process core.harness.tools AgenticHarnessAdapter "
        "HarnessAction HarnessClientMessage HarnessConfig HarnessEnvironment HarnessError "
        "HarnessEvent HarnessEventType HarnessMCPBridge HarnessNotRunningError HarnessProcess "
        "HarnessResponse HarnessStartupError HarnessTransport HarnessTurnTimeoutError "
        "build_bridge_server events_to_metadata resolve_tool_conflicts"
    ),
    "`openenv eval` keeps each turn's token ids and log-probabilities.": (
        "core.harness.capture core.harness.training TrainableSession TrainingTrace TrainingTurn"
    ),
}
_TARGETS = {
    f"openenv.{path}": f"openenv.{ours}" for ours in _PATHS for path in _PATHS[ours].split()
}
_ADVICE = {name: advice for advice, names in _LEFT_OUT.items() for name in names.split()}


def _left_out(what: str, key: str) -> str:
    return f"OpenEnv's {what} is not part of openenv-runtime. {_ADVICE[key]}"


def no_such_name(module: str, name: str) -> Exception:
    """Return the error for a missing name. ``from ... import`` would hide an AttributeError's."""
    if name in _ADVICE:
        return ImportError(_left_out(name, name), name=module)
    return AttributeError(f"module {module!r} has no attribute {name!r}")


def names_from(module: str, source: str) -> Callable[[str], Any]:
    """Return a ``__getattr__`` for ``module`` that imports ``source`` and looks there."""

    def look_up(name: str) -> Any:
        if not name.startswith("__") and hasattr(found := importlib.import_module(source), name):
            return getattr(found, name)
        raise no_such_name(module, name)

    return look_up


def forward(namespace: dict[str, Any], target: str) -> None:
    """Give a module, by its namespace, every name of ``target``."""
    module = importlib.import_module(target)
    public = [name for name in vars(module) if not name.startswith("_")]
    namespace.update(
        __all__=getattr(module, "__all__", public),
        __dir__=lambda: dir(module),
        __doc__=module.__doc__,
        __getattr__=names_from(namespace["__name__"], target),
    )


class _Finder:
    """The last finder, so it is asked only about modules that have no file."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package == "openenv_core" and rest:
            from importlib.util import find_spec

            ours = f"openenv.core.{rest}"
            if find_spec(ours) is None:
                return None
        elif package == "openenv" and rest in _ADVICE:
            raise ModuleNotFoundError(_left_out(name, rest), name=name)
        elif name in _TARGETS:
            ours = _TARGETS[name]
        else:
            return None
        # As a package with no folder, it sends the imports of its own modules here too.
        return ModuleSpec(name, self, loader_state=ours, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        forward(vars(module), module.__spec__.loader_state)


def add_openenv_paths() -> None:
    """Let OpenEnv's other import paths be imported. Nothing behind them loads until then."""
    sys.meta_path.append(_Finder())
