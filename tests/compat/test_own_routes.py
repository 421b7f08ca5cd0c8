"""Apps that make their `HTTPEnvServer` as they start, and subclasses that write its routes."""

import contextlib
import subprocess
import sys

import httpx
import pytest
from fastapi import Depends, FastAPI, HTTPException
from fastapi.testclient import TestClient

from openenv.core.env_server import Environment, HTTPEnvServer, Observation, create_fastapi_app
from openenv.core.rubrics import Gate, Rubric, Sequential, WeightedSum
from tests.support.counter import TARGET, CounterEnv
from tests.support.servers import running_server

APP = """
import contextlib
from fastapi import FastAPI
from openenv.core.env_server import HTTPEnvServer
from tests.support.counter import CounterEnvironment as Counter, CounterAction, CounterObservation

class OneForAll(HTTPEnvServer):
    def register_routes(self, app):
        env = self._env_factory()
        app.post("/reset")(lambda: env.reset(scale=1, limit=None).total)
        app.post("/step")(lambda add: env.step(self.action_cls(add=add)).total)

@contextlib.asynccontextmanager
async def lifespan(app):
    OneForAll(env=Counter, action_cls=CounterAction, observation_cls=CounterObservation
              ).register_routes(app)
    yield

app = FastAPI(lifespan=lifespan)
"""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "shared_env").mkdir()
    (folder / "own.py").write_text(APP)
    (folder / "openenv.yaml").write_text("name: shared_env\napp: own:app\n")
    return folder


def test_serve_runs_its_routes_behind_the_token(folder):
    with running_server(folder, "--token", "secret") as server:
        assert "without this runtime's sessions" in server.log()
        assert httpx.post(f"{server.url}/reset").status_code == 401
        with httpx.Client(base_url=server.url, headers={"authorization": "Bearer secret"}) as http:
            assert http.post("/reset").json() == 0
            assert [http.post("/step?add=2").json() for _ in range(2)] == [2, 4]


def test_a_flag_that_needs_sessions_is_refused(folder):
    command = [sys.executable, "-m", "openenv", "serve", folder, "--step-timeout", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode and "--step-timeout needs an app that create_app" in done.stderr


class Fixed(Rubric):
    def forward(self, action, observation):
        return 0.5


class Scored(Environment):
    def reset(self):
        return Observation(reward=3)

    async def step(self, action):
        score = Sequential(Fixed(), Fixed())(action, None)
        return Observation(reward=await score, metadata={"score": score})


def test_the_usual_routes_can_be_added_as_the_app_starts():
    @contextlib.asynccontextmanager
    async def lifespan(app):
        HTTPEnvServer(Scored, None, None, isolation="none").register_routes(app)
        yield
        await app.state.openenv.stop()

    with TestClient(FastAPI(lifespan=lifespan)) as client:
        assert client.post("/reset").json()["reward"] == 3
        assert client.post("/reset", headers={"origin": "http://other.test"}).status_code == 403


def test_no_models_are_needed_and_a_score_travels_as_a_number():
    with TestClient(create_fastapi_app(Scored, None, None, isolation="none")) as client:
        assert client.post("/reset").json()["reward"] == 3
        stepped = client.post("/step", json={"action": {}}).json()
    assert (stepped["reward"], stepped["metadata"]) == (0.5, {"score": 0.5})


async def test_containers_of_plain_rubrics_are_numbers_that_can_be_awaited():
    inner = Sequential(Fixed(), Fixed())
    for rubric in (inner, Gate(inner, 0.5), WeightedSum([inner, Fixed()], [0.5, 0.5])):
        assert rubric(None, None) + 1 == 1.5
        assert await rubric(None, None) == rubric.last_score == 0.5
    assert await Sequential()(None, None) == 1


def test_a_route_can_be_replaced_by_its_path():
    app = create_fastapi_app(Scored, None, None, isolation="none")
    app.routes[:] = [route for route in app.routes if route.path != "/reset"]
    app.post("/reset")(lambda: "mine")
    assert TestClient(app).post("/reset").json() == "mine"


def test_the_dependencies_of_an_authors_app_cover_our_routes():
    def refuse():
        raise HTTPException(418)

    app = FastAPI(dependencies=[Depends(refuse)])
    HTTPEnvServer(Scored, None, None).register_routes(app)
    paths = ("/reset", "/mcp", "/Scored/tasks")
    assert {TestClient(app).post(path).status_code for path in paths} == {418}


async def test_entering_a_client_runs_its_own_connect():
    class Started(CounterEnv):
        async def connect(self):
            await super().connect()
            await self.reset(start=7)
            return self

    with running_server(TARGET) as server:
        async with Started(server.url) as env:
            assert (await env.state()).total == 7
        with Started(server.url).sync() as env:
            assert env.state().total == 7
