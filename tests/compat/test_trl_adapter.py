"""``environment_factory``, driven as TRL drives it. tests/torch has the real trainer."""

import inspect
import subprocess
import sys
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field

from openenv.adapters.trl import environment_factory
from openenv.adapters.trl_tools import tool_method
from openenv.errors import EnvError, InvalidRequest, SessionLost
from tests.support.servers import ROOT

PROMPT = [{"role": "user", "content": "Play."}]


def tools_of(factory):
    names = [name for name, _ in inspect.getmembers(factory, inspect.isfunction)]
    return {name for name in names if not name.startswith("_")} - {"reset", "get_reward"}


@pytest.fixture
def make():
    made = []
    yield lambda *args, **kwargs: made.append(environment_factory(*args, **kwargs)) or made[-1]
    for factory in made:
        factory.close()


def test_rollouts_are_separate_and_take_their_rows_options(make, chess):
    factory = make(chess, opponent=None)
    assert tools_of(factory) == {"step"}
    first, second = factory(), factory()
    fen = "6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1"
    for rollout in (first, second):
        text = rollout.reset(prompt=PROMPT, fen=fen, answer="a1a8")
        assert text.startswith("\n\n{") and fen in text
    assert first.step(move="Ra8").endswith("The episode is over.")
    assert first.step(move="Ra8") == "The episode is over."
    assert '"error"' in second.step(move="pass")
    with pytest.raises(InvalidRequest, match="move"):
        second.step(mvoe="a1a8")
    assert (first.get_reward(), second.get_reward()) == (1, -0.1)
    first.reset(prompt=PROMPT)
    assert first.get_reward() == 0
    with pytest.raises(InvalidRequest, match="FEN"):
        first.reset(fen="nonsense", answer="")


def test_a_lost_episode_has_no_reward(make):
    rollout = make("tests.support.counter:app", text=lambda result: str(result.reward))()
    rollout.reset()
    with pytest.raises(EnvError):
        rollout.step(stunt="raise")
    assert (rollout.step(add=2), rollout.get_reward()) == ("2.0", 2)
    with pytest.raises(SessionLost):
        rollout.step(stunt="exit")
    with pytest.raises(SessionLost, match="status 3"):
        rollout.get_reward()
    rollout.reset()
    assert rollout.get_reward() == 0


def test_a_tool_environments_tools_become_methods(make, shelf):
    factory = make(shelf)
    assert tools_of(factory) >= {"put", "look", "topple"} and "step" not in tools_of(factory)
    rollout = factory()
    rollout.reset(prompt=PROMPT, anything="goes")
    assert rollout.put(item="a", copies=2) == "2"
    assert rollout.topple() == "Error: Error calling tool 'topple': it fell over"


def test_awkward_schemas_become_signatures():
    class Point(BaseModel):
        x: int

    class Order(BaseModel):
        start: str = Field(alias="from", description="A square.\nReturns: nothing")
        side: Literal["buy", "sell"] | None = None
        sizes: list[int | float] = []
        at: Point | None = None
        then: "Order | None" = None
        note: Any = None

    method = tool_method("order", "", Order.model_json_schema(), lambda self, fields: fields)
    assert method.__annotations__ == {
        "from_": str,
        "side": Literal["buy", "sell"],
        "sizes": list[int | float],
        "at": dict,
        "then": dict,
        "note": Any,
    }
    assert "from_: A square. Returns - nothing\n" in method.__doc__
    assert "(with the fields x)" in method.__doc__
    assert method(None, from_="a1") == {"from": "a1"}


@pytest.mark.extended
def test_the_example_of_forked_rollouts():
    script = ROOT / "examples" / "chess_llm.py"
    output = subprocess.check_output([sys.executable, script, "--rollouts", "3"], text=True)
    assert "h5f7" in output.partition("\n\n")[0]
    assert output.count("advantage") == 3 and "refused" not in output
