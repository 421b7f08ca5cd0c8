"""OpenEnv's import paths: those that lead to `openenv.compat`, and those that are left out."""

import importlib
import json
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

import openenv
from openenv._conflicts import warn_of_conflicts
from openenv._openenv_paths import _TARGETS
from openenv.core.env_server import Action, Environment, Observation
from tests.support.counter import app


def run(script, *flags):
    command = [sys.executable, *flags, "-c", script]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("path", _TARGETS)
def test_a_path_gives_the_very_objects_of_its_module(path):
    theirs, ours = importlib.import_module(path), importlib.import_module(_TARGETS[path])
    assert theirs.__all__
    assert all(getattr(theirs, name) is getattr(ours, name) for name in theirs.__all__)


def test_the_old_package_name_warns_and_shares_classes():
    done = run(
        "from openenv_core.env_server.types import Action, WSErrorCode\n"
        "from openenv_core.harness import ToolResult\n"
        "from openenv_core import EnvClient\n"
        "import openenv.core, openenv.core.harness\n"
        "assert Action is openenv.core.Action and EnvClient is openenv.core.EnvClient\n"
        "assert ToolResult is openenv.core.harness.ToolResult\n"
        "import openenv_core.nothing"
    )
    assert "DeprecationWarning: openenv_core is an old name" in done.stderr
    assert "No module named 'openenv_core.nothing'" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("import openenv.harbor.models", "openenv eval"),
        ("from openenv.discovery import anything", "AutoEnv.from_env"),
        ("from openenv.core.env_server.gradio_ui import build_gradio_app", "view="),
        ("from openenv.core.env_server import WebInterfaceManager", "view="),
        ("from openenv.core.env_server.web_interface import ActionLog", "view="),
        ("from openenv.core.env_server.types import SessionInfo", "/metrics"),
        ("from openenv.core import SessionCapacityError", "CapacityReached"),
        ("from openenv.core.harness import HarnessEnvironment", "/mcp"),
        ("import openenv.core.containers.runtime.daytona_provider", "ContainerProvider"),
    ],
)
def test_what_is_left_out_names_its_replacement(statement, advice):
    with pytest.raises(ImportError, match=f"not part of openenv-runtime.*{advice}"):
        exec(statement)


def test_a_misspelt_name_is_only_missing():
    from openenv.core import harness
    from openenv.core.env_server import types

    assert not any(hasattr(module, "Nothing") for module in (openenv.core, harness, types))


def test_a_star_gives_openenvs_names():
    for package in ("openenv.core", "openenv.core.env_server"):
        names = {}
        exec(f"from {package} import *", names)
        assert {"MCPEnvironment", "HTTPEnvServer", "WSStepMessage", "Action"} <= set(names)


def test_a_star_works_without_the_mcp_extra():
    script = "import sys; sys.modules['fastmcp'] = None; from openenv.core.env_server import *"
    assert run(f"{script}; print(create_app.__name__)").stdout == "create_app\n"


def test_nothing_loads_before_it_is_asked_for():
    done = run(
        "import sys, openenv.core.env_server.types, openenv.core.env_server.mcp_types\n"
        "assert not [name for name in sys.modules if name.startswith('openenv.compat')]\n"
        "import openenv.core.harness, openenv.core.llm_client, openenv.core.tools\n"
        "assert not {'openenv.evaluation', 'openai', 'fastapi'} & set(sys.modules)"
    )
    assert done.returncode == 0, done.stderr


def test_the_message_models_read_what_the_server_sends():
    from openenv.core.env_server import mcp_types, types

    with TestClient(app) as client:
        assert types.HealthResponse(**client.get("/health").json()).status == "healthy"
        assert "add" in types.SchemaResponse(**client.get("/schema").json()).action["properties"]
        client.post("/reset", json=types.ResetRequest(start=4).model_dump())
        stepped = client.post("/step", json=types.StepRequest(action={"add": 2}).model_dump())
        assert types.StepResponse(**stepped.json()).observation["total"] == 6
        with client.websocket_connect("/ws") as socket:

            def ask(message):
                socket.send_text(message.model_dump_json())
                return socket.receive_json()

            assert types.WSObservationResponse(**ask(types.WSResetMessage())).data["done"] is False
            refusal = types.WSErrorResponse(**ask(types.WSStepMessage(data={"add": "x"})))
            assert refusal.data["code"] == types.WSErrorCode.VALIDATION_ERROR
            assert types.WSStateResponse(**ask(types.WSStateMessage())).data["step_count"] == 0
            call = mcp_types.JsonRpcRequest(jsonrpc="2.0", id=7, method="tools/list")
            reply = mcp_types.WSMCPResponse(**ask(mcp_types.WSMCPMessage(data=call.model_dump())))
            assert mcp_types.JsonRpcResponse(**reply.data).model_dump() == reply.data


def test_a_json_rpc_error_is_written_without_a_result():
    from openenv.core.env_server import JsonRpcErrorCode, JsonRpcResponse

    response = JsonRpcResponse.error_response(JsonRpcErrorCode.INVALID_PARAMS, request_id="a")
    error = {"code": -32602, "message": "Invalid params", "data": None}
    assert json.loads(response.model_dump_json()) == {"jsonrpc": "2.0", "id": "a", "error": error}


def test_serialization():
    from openenv.core.env_server import CallToolAction, ListToolsAction, serialization

    class Seen(Observation):
        text: str = "a"

    class Cut(Observation):
        truncated: bool = True

    class Typed(Action):
        type: str

    written = serialization.serialize_observation(Seen(reward=1, metadata={"k": 1}))
    fields = {"text": "a", "metadata": {"k": 1}}
    assert written == {"observation": fields, "reward": 1, "done": False, "metadata": {"k": 1}}
    assert serialization.serialize_observation(Seen(done=True, truncated=True))["truncated"]
    assert serialization.serialize_observation(Cut())["observation"]["truncated"]
    listing = {"type": "list_tools"}
    assert serialization.deserialize_action(listing, CallToolAction) == ListToolsAction()
    assert serialization.deserialize_action(listing, Typed) == Typed(**listing)
    typed = {"type": "call_tool", "tool_name": "t", "arguments": '{"x": 1}'}
    assert serialization.deserialize_action_with_preprocessing(typed, Action).arguments == {"x": 1}


def test_metadata_comes_from_an_instance_and_never_calls_a_factory(monkeypatch, tmp_path):
    from openenv.core.env_server.web_interface import load_environment_metadata

    class Fire(Environment):
        pass

    def factory():
        raise AssertionError

    (tmp_path / "README.md").write_text("Burns.")
    assert load_environment_metadata(Fire(), "fire") == Fire().get_metadata()
    assert load_environment_metadata(partial(Fire), "fire").description == "Fire environment"
    monkeypatch.setenv("ENV_README_PATH", str(tmp_path / "README.md"))
    described = load_environment_metadata(factory, "fire")
    assert (described.name, described.readme_content) == ("fire", "Burns.")


@pytest.mark.parametrize("game", ["atari", "chess"])
def test_openenvs_package_of_a_game_is_noticed(game, tmp_path):
    (tmp_path / "site-packages" / f"openenv_{game}_env-0.1.0.dist-info").mkdir(parents=True)
    with pytest.warns(RuntimeWarning, match=f"pip uninstall openenv-{game}-env openenv-runtime"):
        warn_of_conflicts([str(tmp_path / "site-packages")])


def test_a_generic_action_shows_as_it_was_written():
    assert repr(openenv.GenericAction(move="e2e4", n=1)) == "GenericAction(move='e2e4', n=1)"


def test_the_python_executor_reports_what_its_interpreter_did(monkeypatch):
    from openenv.core.tools import PyExecutor

    class Interpreter(list):  # smolagents is too large a dependency for one test.
        def send_tools(self, tools):
            pass

        def __call__(self, code):
            return SimpleNamespace(logs="printed\n", output=eval(code))

    monkeypatch.setitem(sys.modules, "smolagents", SimpleNamespace(LocalPythonExecutor=Interpreter))
    ran = [PyExecutor().run(code) for code in ("None", "'a'", "{1}", "1 / 0")]
    assert [one.stdout for one in ran] == ["printed\n", 'printed\n\n"a"', "printed\n\n{1}", ""]
    assert [one.exit_code for one in ran] == [0, 0, 0, 1]
    assert "ZeroDivisionError" in ran[-1].stderr
