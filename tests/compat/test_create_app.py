"""OpenEnv's ways to call ``create_app``, and the names that its environments import."""

import importlib
import subprocess
import sys

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from openenv.core._openenv_names import OPENENV_EXPORTS
from openenv.core.env_server import (
    Action,
    ConcurrencyConfig,
    Environment,
    HTTPEnvServer,
    Observation,
    ServerMode,
    State,
    create_app,
    create_fastapi_app,
)
from openenv.errors import InvalidRequest

IMPORTS = {
    "env_server": "Action Observation State Environment Transform EnvironmentMetadata create_app",
    "env_server.types": "Action Observation State EnvironmentMetadata",
    "env_server.interfaces": "Action Observation State Environment Transform EnvironmentMetadata",
    "env_server.http_server": "create_app",
    "client_types": "StepResult",
    "env_client": "EnvClient",
    "mcp_client": "MCPToolClient",
    "env_server.mcp_environment": "MCPEnvironment",
    "env_server.mcp_types": "CallToolAction ListToolsAction CallToolObservation Tool",
    "containers.runtime": "ContainerProvider",
    "rubrics.base": "Rubric",
    "rubrics.trajectory": "ExponentialDiscountingTrajectoryRubric",
    "utils": "run_async_safely",
}


class Seen(Observation):
    text: str


class Counted(State):
    total: int = 0


class Plain(Environment):
    def __init__(self):
        self.calls_super = False

    def reset(self):
        self._reset_rubric()
        return Observation()

    def step(self, action):
        return self._apply_transform(Seen(text="hi", reward=self._apply_rubric(action, None)))


MODELS = (Plain, Action, Seen)


def config_of(app):
    return app.state.openenv.config


def test_every_name_imports():
    for module, names in (IMPORTS | {"": " ".join(OPENENV_EXPORTS)}).items():
        home = importlib.import_module(f"openenv.core.{module}".rstrip("."))
        assert [name for name in names.split() if not hasattr(home, name)] == []


def test_client_modules_load_no_server_library():
    modules = ["env_server.types", "env_server.interfaces", "env_server.mcp_types", "mcp_client"]
    script = "".join(f"import openenv.core.{name}\n" for name in [*modules, "rubrics"])
    script += "from openenv import AutoEnv; import openenv.adapters.trl, sys\n"
    script += "assert not {'fastapi', 'fastmcp', 'mcp'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_base_install_serves_mcp_and_names_the_missing_extra():
    script = """if True:
        import sys
        sys.modules.update(fastmcp=None, mcp=None)
        from fastapi.testclient import TestClient
        from tests.support.counter import app
        with TestClient(app) as client:
            assert client.post("/mcp", json={}).json()["jsonrpc"] == "2.0"
            listing = client.post("/mcp", json={"jsonrpc": "2.0", "method": "tools/list"})
            assert [one["name"] for one in listing.json()["result"]["tools"]] == ["reset", "step"]
        from openenv.core import MCPEnvironment
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "MCPEnvironment needs the 'mcp' extra" in done.stderr.splitlines()[-1]


def test_its_positional_order_and_its_keywords():
    config = ConcurrencyConfig(max_concurrent_envs=3, session_timeout=7)
    gradio = (None, "Custom", False, True, None)
    for app in (
        create_app(*MODELS, "plain", None, config, *gradio, Counted),
        create_fastapi_app(*MODELS, None, config, "plain", Counted),
        create_app(
            env=Plain,
            action_cls=Action,
            observation_cls=Seen,
            env_name="plain",
            concurrency_config=config,
            state_cls=Counted,
        ),
    ):
        assert (config_of(app).max_sessions, config_of(app).session_timeout) == (3, 7)
        assert (app.title, app.state.openenv.definition.state_cls) == ("plain", Counted)
    with pytest.raises(ValueError, match="not both"):
        create_app(*MODELS, max_concurrent_envs=2, concurrency_config=config)
    with pytest.raises(TypeError, match="more than one value for 'env'"):
        create_app(*MODELS, env=Plain)


def test_only_an_explicit_capacity_limits_and_the_flag_overrides_it():
    unlimited = config_of(create_app(*MODELS)).max_sessions
    timeout_only = ConcurrencyConfig(session_timeout=5)
    assert config_of(create_app(*MODELS, concurrency_config=timeout_only)).max_sessions == unlimited
    assert config_of(create_app(*MODELS, max_concurrent_envs=1)).max_sessions == 1 < unlimited
    app = create_app(*MODELS, max_concurrent_envs=1)
    app.state.openenv.flags = {"max_sessions": "4"}
    assert config_of(app).max_sessions == 4


def test_gradio_builder_gives_one_warning_at_the_callers_line():
    with pytest.warns(UserWarning, match="gradio_builder is ignored") as caught:
        create_app(*MODELS, gradio_builder=print, custom_tab_name="Mine")
    assert [warning.filename for warning in caught] == [__file__]


def test_modes(monkeypatch):
    def has_reset(**options):
        return "/reset" in create_app(*MODELS, **options).openapi()["paths"]

    assert has_reset() and not has_reset(mode=ServerMode.PRODUCTION)
    monkeypatch.setenv("OPENENV_MODE", " Production")
    assert has_reset(mode="simulation") and not has_reset()
    monkeypatch.setenv("OPENENV_MODE", "prod")
    with pytest.raises(InvalidRequest, match="OPENENV_MODE must be"):
        has_reset()


@pytest.mark.parametrize(("value", "status"), [("True", 200), ("1", 200), ("false", 404)])
def test_enable_web_interface(monkeypatch, value, status):
    monkeypatch.setenv("ENABLE_WEB_INTERFACE", value)
    assert TestClient(create_app(*MODELS)).get("/web/config.json").status_code == status


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_env_readme_path(monkeypatch, tmp_path, encoding):
    monkeypatch.setenv("ENV_README_PATH", str(tmp_path / "README.md"))
    with TestClient(create_app(*MODELS, isolation="none")) as client:
        assert client.get("/metadata").json()["readme_content"] is None
        (tmp_path / "README.md").write_bytes("# Café\r\n".encode(encoding))
        assert client.get("/metadata").json()["readme_content"] == "# Café\n"


@pytest.mark.parametrize(("mode", "status"), [(None, 404), ("simulation", 200)])
def test_register_routes_keeps_production_mode_unless_it_names_another(mode, status):
    app = FastAPI()
    HTTPEnvServer(*MODELS, isolation="none", mode="production").register_routes(app, mode)
    with TestClient(app) as client:
        assert client.post("/reset").status_code == status


def test_routes_on_an_app_of_the_authors_own():
    app = FastAPI()
    HTTPEnvServer(*MODELS, isolation="none").register_routes(app)
    app.post("/api/tasks")(lambda: "mine")
    with TestClient(app) as client:
        assert client.post("/reset").json()["observation"] == {"metadata": {}}
        stepped = client.post("/step", json={"action": {}, "timeout_s": 1}).json()
        assert (stepped["observation"]["text"], stepped["reward"]) == ("hi", 0)
        assert client.post("/api/tasks").json() == "mine"
        assert client.get("/list_environments").json() == ["Plain"]
        assert client.get("/plain/splits").status_code == 501
