"""``environment_factory``, driven as TRL drives it. tests/torch has the real trainer."""

import inspect
import pickle
import subprocess
import sys
import types
from typing import Any, Literal

import cloudpickle
import httpx
import pytest
from pydantic import BaseModel, Field

from openenv.adapters.model_tools import as_text
from openenv.adapters.trl import environment_factory
from openenv.adapters.trl_tools import tool_method
from openenv.core.client_types import StepResult
from openenv.errors import EnvError, InvalidRequest, SessionLost
from tests.support.servers import ROOT

PROMPT = [{"role": "user", "content": "Play."}]


def tools_of(factory):
    """TRL 1.20 lists the class's functions, and TRL 1.9 an instance's methods."""
    members = inspect.getmembers(factory, inspect.isfunction)
    names = [name for name, _ in members + inspect.getmembers(factory(), inspect.ismethod)]
    return {name for name in names if not name.startswith("_")} - {"reset", "get_reward"}


@pytest.fixture
def make():
    made = []
    yield lambda *args, **kwargs: made.append(environment_factory(*args, **kwargs)) or made[-1]
    for factory in made:
        factory.close()


@pytest.mark.filterwarnings("ignore:These columns")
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
    assert (first.get_reward(), second.get_reward()) == (1, -2)
    assert second.reward == -0.1
    first.reset(prompt=PROMPT)
    assert first.reward == 0
    with pytest.raises(InvalidRequest, match="FEN"):
        first.reset(fen="nonsense", answer="")


def test_a_lost_episode_has_no_reward(make):
    rollout = make("tests.support.counter:app", text=lambda result: str(result.reward))()
    rollout.reset()
    with pytest.raises(EnvError):
        rollout.step(stunt="raise")
    assert rollout.step(add=2) == "The episode is over."
    with pytest.raises(EnvError):
        rollout.get_reward()
    rollout.reset()
    assert (rollout.step(add=2), rollout.get_reward()) == ("2.0", 2)
    with pytest.raises(SessionLost):
        rollout.step(stunt="exit")
    with pytest.raises(SessionLost, match="status 3"):
        rollout.get_reward()
    rollout.reset()
    assert rollout.get_reward() == 0


def test_a_column_is_matched_to_its_option_or_named_in_a_warning(make, chess):
    rollout, fen = make(chess, opponent=None)(), "6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1"
    assert fen in rollout.reset(prompt=PROMPT, FEN=fen)
    with pytest.warns(UserWarning, match="left out: position") as caught:
        rollout.reset(position=fen)
        rollout.reset(position=fen)
    assert len(caught) == 1


def test_a_connection_error_in_a_step_is_no_score(make, tmp_path, monkeypatch):
    (tmp_path / "offline.py").write_text(
        "import gymnasium\n"
        "class Offline(gymnasium.Env):\n"
        "    action_space = observation_space = gymnasium.spaces.Discrete(2)\n"
        "    def reset(self, *, seed=None, options=None): return 0, {}\n"
        "    def step(self, action): raise ConnectionError('the judge is down')\n"
    )
    monkeypatch.chdir(tmp_path)
    rollout = make("gym:offline:Offline")()
    rollout.reset()
    for call in (lambda: rollout.step(action=0), rollout.get_reward):
        with pytest.raises(EnvError, match="the judge is down"):
            call()


def test_not_playing_never_beats_playing(make):
    factory = make("gym:MountainCar-v0")
    player, quitter, idler, fumbler = rollouts = [factory() for _ in range(4)]
    for rollout in rollouts:
        rollout.reset(seed=0)
    while not player.result.done:
        player.step(action=1)
    quitter.step(action=1)
    for _ in range(4):
        with pytest.raises(InvalidRequest):
            fumbler.step(action="I do not know.")
    assert fumbler.step(action="I do not know.").endswith("The episode is over.")
    assert fumbler.step(action=1) == "The episode is over."
    assert player.get_reward() == -200
    assert [one.get_reward() for one in (quitter, idler, fumbler)] == [-201] * 3


def test_leaving_a_game_that_can_be_lost_never_beats_losing_it(make, chess):
    factory = make(chess, opponent="random")
    _idler, quitter, fumbler = rollouts = [factory() for _ in range(3)]
    for rollout in rollouts:
        rollout.reset(seed=0)
    quitter.step(move="e4")
    fumbler.step(move="Ke3")
    assert [one.get_reward() for one in rollouts] == [-2] * 3

    factory = make("gym:Blackjack-v1")  # It declares no returns, so a loss must have been seen.
    loser, quitter = factory(), factory()
    for rollout in (loser, quitter):
        rollout.reset(seed=0)
        rollout.step(action=1)
    loser.step(action=0)
    assert (quitter.result.done, loser.get_reward(), quitter.get_reward()) == (False, -1, -2)


def test_a_forfeit_earns_the_lowest_return_or_what_was_chosen(make, chess):
    # The worst game of chess is nine refused moves and a loss.
    for keywords, reward in [({"max_refused_moves": 10}, -1.9), ({"reward_on_forfeit": -7}, -7)]:
        rollout = make(chess, opponent=None, max_refusals=2, **keywords)()
        rollout.reset()
        for move in ("pass", "e4", "pass"):  # A move that is played starts the count again.
            assert not rollout.step(move=move).endswith("The episode is over.")
        assert rollout.step(move="pass").endswith("The episode is over.")
        assert rollout.get_reward() == pytest.approx(reward)


@pytest.mark.parametrize(
    ("target", "told"),
    [("gym:Blackjack-v1", "a whole number from 0 to 1"), ("gym:Pendulum-v1", '"low":-2.0')],
)
def test_a_model_is_told_which_actions_there_are(make, target, told):
    rollout = make(target)()
    assert told in rollout.step.__doc__
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    tools = httpx.post(f"{rollout.client.base_url}/mcp", json=listing).json()["result"]["tools"]
    (step,) = (one for one in tools if one["name"] == "step")
    assert told in step["inputSchema"]["properties"]["action"]["description"]


def test_a_model_reads_text_of_several_lines_as_it_is():
    code = 'def f():\n    return "x"\n'
    shown = as_text(StepResult({"tests": 2, "code": code, "error": None}))
    assert shown == f'{{"tests": 2}}\n\ncode:\n{code}'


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


def test_an_empty_cell_is_not_given_and_no_row_leaks_into_the_next(make, chess):
    def opponents(rollout, *cells):
        for cell in cells:
            rollout.reset(prompt=PROMPT, opponent=cell, fen=None)
            yield rollout.client.state()["opponent"]

    with_default = make(chess, opponent="random")()
    assert list(opponents(with_default, None, "none", None)) == ["random", None, "random"]
    assert list(opponents(make(chess)(), "random", None)) == ["random", "moonfish"]


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_a_pickled_factory_plays_in_another_process(make, chess, pickler):
    script = (
        "import pickle, sys; rollout = pickle.load(sys.stdin.buffer)()\n"
        "rollout.reset(fen='6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1'); rollout.step(move='Ra8')\n"
        "print(rollout.get_reward(), rollout.client.state()['opponent'])"
    )
    data = pickler.dumps(make(chess, opponent="random"))
    output = subprocess.check_output([sys.executable, "-c", script], input=data)
    assert output.split() == [b"1.0", b"random"]


def test_a_subclass_of_a_factory_is_pickled_by_its_name(make, chess, monkeypatch):
    module = types.ModuleType("my_rollouts")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    module.Mine = type("Mine", (make(chess),), {"__module__": module.__name__})
    assert pickle.loads(pickle.dumps(module.Mine)) is module.Mine


def test_timeouts_and_exceptions_score_as_chosen(make):
    rollout = make(
        "tests.support.counter:app",
        env_vars={"OPENENV_STEP_TIMEOUT": "1"},
        reward_on_timeout=-1,
        reward_on_error=0,
    )()
    for action, reward in [({"sleep": 60}, -1), ({"stunt": "raise"}, 0)]:
        rollout.reset()
        rollout.step(add=5)
        assert rollout.step(**action).endswith("The episode is over.")
        assert (rollout.step(add=5), rollout.get_reward()) == ("The episode is over.", reward)
    rollout.reset()
    with pytest.raises(InvalidRequest):
        rollout.step(stunt="refuse")
    with pytest.raises(SessionLost):
        rollout.step(stunt="exit")
    with pytest.raises(SessionLost):
        rollout.get_reward()
