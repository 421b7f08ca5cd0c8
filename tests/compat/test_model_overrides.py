"""Models that override the methods which OpenEnv's server calls on them."""

import httpx
import pytest

from openenv import GenericEnvClient
from openenv.core.env_server import (
    Action,
    Environment,
    ListToolsObservation,
    Observation,
    State,
    create_app,
)
from openenv.errors import InvalidRequest
from tests.support.servers import running_server


class Say(Action):
    text: str


class Either(Action):
    @classmethod
    def model_validate(cls, fields):
        return Say.model_validate(fields)

    @classmethod
    def model_json_schema(cls):
        return Say.model_json_schema()


class Secretive:
    def model_dump(self, **options):
        return super().model_dump(exclude={"answer", "done"})


class Quiz(Secretive, Observation):
    heard: str
    answer: int = 42


class QuizState(Secretive, State):
    answer: int = 42


class Game(Environment):
    state = QuizState()

    def reset(self):
        return Quiz(heard="")

    def step(self, action):
        if action.text == "tools":
            return ListToolsObservation(tools=[])
        return Quiz(heard=action.text, reward=1, done=True)


app = create_app(Game, Either, Quiz)


def test_each_override_is_used_on_every_wire():
    seen = {"heard": "hi", "metadata": {}}
    with running_server("tests.compat.test_model_overrides:app") as server:
        for arrays in (False, True):
            with GenericEnvClient(server.url, arrays=arrays).sync() as env:
                env.reset()
                with pytest.raises(InvalidRequest, match="text"):
                    env.step({})
                assert env.step({"text": "tools"}).observation["tools"] == []
                result = env.step({"text": "hi"})
                assert (result.observation, result.reward, result.done) == (seen, 1, True)
                assert env.state() == {"episode_id": None, "step_count": 0}
        with httpx.Client(base_url=server.url) as http:
            http.post("/reset")
            assert http.post("/step", json={"action": {"text": "hi"}}).json()["observation"] == seen
            assert http.get("/schema").json()["action"]["required"] == ["text"]
