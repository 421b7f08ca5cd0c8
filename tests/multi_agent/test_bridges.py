"""The two bridges, in process. tests/libraries compares the served games with the originals."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pyspiel
import pytest

import openenv
from openenv.adapters.pettingzoo import ParallelEnv
from openenv.bridges.openspiel_server import OpenSpielEnvironment
from openenv.bridges.pettingzoo_server import PettingZooEnvironment
from openenv.core.env_server import MultiAgentAction
from openenv.core.loading.targets import load_app
from openenv.errors import InvalidRequest, Unsupported
from openenv.recording import replay
from tests.support.servers import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:The old environment creation API")


def play(env, seed, steps=10**6, **settings):
    rng, seen = np.random.default_rng(0), [env.reset(seed=seed, **settings)]
    while not seen[-1].done and len(seen) <= steps:
        fields = env.describe().agents.sample(seen[-1].model_dump(), rng)
        seen.append(env.step(MultiAgentAction(**fields)))
    return seen


@pytest.mark.parametrize(
    ("target", "fix"),
    [
        ("openspiel:kuhn_pokr", "Did you mean 'kuhn_poker'"),
        ("openspiel:", "as in openspiel:kuhn_poker"),
        ("openspiel:kuhn_poker(player=3)", "Available parameters are: players"),
        ("openspiel:kuhn_poker(", "Missing closing bracket"),
        ("openspiel:mfg_garnet", "mean-field"),
        ("openspiel:crossword", "does not number its actions"),
        ("pettingzoo:connect_four", "'pettingzoo.classic.connect_four_v3'"),
        ("pettingzoo:pettingzoo.classic.connect_four_v2", "'pettingzoo.classic.connect_four_v3'"),
        ("pettingzoo:pettingzoo.classic.conect_four_v3", "'pettingzoo.classic.connect_four_v3'"),
        ("pettingzoo:classic/conect_four-v3", "'classic/connect_four-v3'"),
        ("pettingzoo:pettingzoo.classic", "no function env or parallel_env"),
    ],
)
def test_a_wrong_name_gets_the_fix(target, fix):
    with pytest.raises((InvalidRequest, Unsupported), match=re.escape(fix)):
        load_app(target)


def test_a_library_that_a_game_imports_late_gets_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "shimmy.openspiel_compatibility", None)
    with pytest.raises(Unsupported, match=re.escape("pip install 'pettingzoo[classic]'")):
        PettingZooEnvironment("pettingzoo.classic.hanabi_v5")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("library", "target", "extra"),
    [("pyspiel", "openspiel:kuhn_poker", "openspiel"), ("pettingzoo", "pettingzoo:a.b_v0", "gym")],
)
def test_a_missing_library_gets_the_fix(library, target, extra):
    script = (
        f"import sys; sys.modules[{library!r}] = None; from openenv.cli import main; "
        f"sys.exit(main(['serve', {target!r}]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert done.returncode and f"pip install '.[{extra}]'" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_illegal_move_in_openspiel_is_refused_and_changes_nothing():
    env = OpenSpielEnvironment("tic_tac_toe")
    env.reset()
    seen = env.step(MultiAgentAction(actions={"player_0": 4}))
    assert seen.agents["player_1"].action_names[0] == "o(0,0)"
    with pytest.raises(InvalidRequest, match="player_1 cannot play 4"):
        env.step(MultiAgentAction(actions={"player_1": 4}))
    assert (env.state.history, env.state.step_count) == ([4], 1)
    with pytest.raises(Unsupported, match="Use make_aec"):
        ParallelEnv(env)


def test_openspiels_parameters_are_settings_but_for_files():
    env = OpenSpielEnvironment("kuhn_poker")
    seen = env.reset(players=3, information_state=True)
    expected = pyspiel.load_game("kuhn_poker(players=3)").information_state_tensor_shape()
    assert list(seen.agents["player_2"].observation.shape) == expected
    with pytest.raises(InvalidRequest, match="max_num_players"):
        env.reset(players=99)
    assert (
        "instances_file" not in OpenSpielEnvironment("bargaining").describe().settings.model_fields
    )


@pytest.mark.parametrize("name", ["backgammon", "negotiation"])
def test_the_seed_decides_chance_even_where_the_game_draws_it(name):
    env = OpenSpielEnvironment(name)
    first, other = play(env, 1, 5), play(env, 2, 5)
    assert play(env, 1, 5) == first != other


def test_chance_follows_its_probabilities():
    env, fours = OpenSpielEnvironment("2048"), 0
    for seed in range(300):
        fours += np.sum(env.reset(seed=seed, text=False).agents["player_0"].observation == 4)
    assert 35 < fours < 85  # One tile in ten, of 600. Uniform draws would give 300.


@pytest.mark.slow
def test_every_openspiel_game_with_players_plays():
    for kind in pyspiel.registered_games():
        refused = kind.short_name.startswith(("mfg_", "crossword"))
        if kind.default_loadable and not refused:
            env = OpenSpielEnvironment(kind.short_name)
            assert play(env, 0, 12) == play(env, 0, 12), kind.short_name


def test_a_registered_id_is_served():
    env = PettingZooEnvironment("classic/tictactoe-v3")
    assert sum(part.reward for part in play(env, 0)[-1].agents.values()) == 0
    assert env.render().shape[2] == 3


def test_agents_that_cannot_be_listed_are_refused():
    with pytest.raises(Unsupported, match="no possible_agents"):
        PettingZooEnvironment("pettingzoo.test.example_envs.generated_agents_env_v0")


@pytest.mark.extended
def test_a_constructor_with_kwargs_takes_any_argument_but_a_path(served):
    url = served("pettingzoo:pettingzoo.sisl.pursuit_v6")
    with openenv.make_parallel(url, n_pursuers=3, obs_range=5) as env:
        assert [one.shape for one in env.reset(seed=0)[0].values()] == [(5, 5, 3)] * 3
    with pytest.raises(InvalidRequest, match="n_pursuer"):
        openenv.make_parallel(url, n_pursuer=3)
    with pytest.raises(InvalidRequest, match="may not set 'map_file'"):
        openenv.make_parallel(url, map_file="map.txt")


@pytest.mark.parametrize(
    "target", ["pettingzoo:my_package.game_v0", "openspiel:efg_game(filename=game.efg)"]
)
def test_a_recording_cannot_choose_a_module_or_a_file(target, tmp_path):
    shutil.copytree(ROOT / "tests/recording/fixtures/chess", tmp_path / "run")
    header = tmp_path / "run/recording.json"
    header.write_text(header.read_text().replace("chess_env", target))
    with pytest.raises(InvalidRequest, match="name that with --target"):
        replay(tmp_path / "run")


@pytest.mark.extended
def test_a_constructors_missing_library_ends_the_server_without_a_traceback(tmp_path):
    (tmp_path / "late_game.py").write_text("def env():\n    import an_absent_engine\n")
    command = [sys.executable, "-m", "openenv", "serve", "pettingzoo:late_game", "--port", "0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert done.returncode and "'an_absent_engine'. Install it." in done.stderr
    assert "Traceback" not in done.stderr


WORDY = """
import gymnasium, pettingzoo
class Wordy(pettingzoo.ParallelEnv):
    metadata, possible_agents, render_mode = {}, ["a", "b"], None
    def observation_space(self, agent):
        return gymnasium.spaces.Dict({"place": gymnasium.spaces.Discrete(3)})
    def action_space(self, agent):
        return gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return {one: {"place": 0, "hint": one} for one in "ab"}, {"a": {}, "b": {}}
def parallel_env(): return Wordy()
def env(): return pettingzoo.utils.parallel_to_aec(Wordy())
"""


@pytest.mark.parametrize("parallel", [True, False])
def test_what_a_space_leaves_out_is_in_that_agents_info(tmp_path, monkeypatch, parallel):
    (tmp_path / "wordy_game.py").write_text(WORDY)
    monkeypatch.syspath_prepend(tmp_path)
    seen = PettingZooEnvironment("wordy_game").reset(parallel=parallel)
    assert [one.info for one in seen.agents.values()] == [{"undeclared": {"hint": n}} for n in "ab"]
