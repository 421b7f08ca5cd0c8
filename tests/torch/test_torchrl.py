"""TorchRL over served environments, against its own wrappers in process."""

import copy
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import openenv
from openenv.errors import InvalidRequest, Unsupported
from tests.support import manual
from tests.support.servers import ROOT, running_server
from tests.torch.echo import Echo

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Nested TransformedEnvs")]
torch = pytest.importorskip("torch")
rl = pytest.importorskip("torchrl.envs")

from torchrl.collectors import Collector, MultiSyncCollector  # noqa: E402

from openenv.adapters.torchrl import make_env  # noqa: E402
from tests.torch import torchrl_run  # noqa: E402

FIXTURE = Path(__file__).with_name("fixtures") / "torchrl-1.pt"


@pytest.fixture(scope="module")
def cartpole():
    with running_server("gym:CartPole-v1") as server:
        yield server.url


@pytest.fixture(scope="module")
def chess():
    with running_server("chess_env") as server:
        yield server.url


@pytest.fixture
def opened():
    made = []
    yield lambda *args, **keywords: made.append(make_env(*args, **keywords)) or made[-1]
    for env in made:
        env.close()


def assert_same(ours, theirs):
    keys = set(theirs.keys(True, True))
    assert set(ours.keys(True, True)) == keys
    for key in keys:
        torch.testing.assert_close(ours[key], theirs[key], rtol=0, atol=0, msg=str(key))


def play(env, steps, **how):
    after = env.set_seed(7)
    torch.manual_seed(0)
    return after, env.rollout(steps, **how)


@pytest.mark.parametrize(
    ("name", "count", "categorical"),
    [
        ("CartPole-v1", 3, True),
        ("CartPole-v1", None, False),
        ("Pendulum-v1", 2, True),
        ("FrozenLake-v1", 2, False),
    ],
)
def test_rollouts_equal_torchrls_own(opened, cartpole, name, count, categorical):
    keywords = {"categorical_action_encoding": categorical, "max_episode_steps": 14}
    ours = opened(cartpole if name == "CartPole-v1" else f"gym:{name}", count, **keywords)
    theirs = rl.GymEnv(name, **keywords)
    if count:
        theirs = rl.SerialEnv(count, lambda: rl.GymEnv(name, **keywords))
    rl.check_env_specs(ours)
    assert ours.action_spec == theirs.action_spec
    (after, played), expected = (
        play(one, 120, break_when_any_done=False) for one in (ours, theirs)
    )
    assert after == expected[0]
    assert_same(played, expected[1])
    if name == "CartPole-v1":
        ended, cut = played["next", "terminated"], played["next", "truncated"]
        assert (ended & ~cut).any() and (cut & ~ended).any()


def test_transforms_and_members_that_wait_for_the_rest(opened, cartpole):
    def transformed(env):
        return rl.TransformedEnv(
            env, rl.Compose(rl.StepCounter(25), rl.RewardSum(), rl.InitTracker())
        )

    theirs = rl.SerialEnv(4, lambda: rl.GymEnv("CartPole-v1", categorical_action_encoding=True))
    pair = transformed(opened(cartpole, 4)), transformed(theirs)
    for how in ({"break_when_any_done": False}, {"break_when_all_done": True}):
        ours, expected = (play(one, 60, **how)[1] for one in pair)
        assert_same(ours, expected)
        assert len(set(ours["next", "done"].long().argmax(1).ravel().tolist())) > 1


def test_a_member_that_is_not_stepped_keeps_its_observation_and_turn(opened, chess):
    env = opened(chess, 3, opponent=None)
    before = env.step_and_maybe_reset(env.rand_action(env.reset()))[1]
    before["_step"] = torch.tensor([True, False, True])
    after = env.rand_step(before.clone())["next"]
    assert after["to_play"].tolist() == [0, 1, 0]
    assert (after["planes"] == before["planes"]).flatten(1).all(1).tolist() == [False, True, False]


@pytest.mark.parametrize(("count", "categorical"), [(2, True), (None, False)])
def test_nested_spaces_text_and_choices_that_start_elsewhere(opened, count, categorical):
    env = opened(Echo, count, categorical_action_encoding=categorical, info_keys=["steps"])
    rl.check_env_specs(env)
    collector = Collector(env, frames_per_batch=30)
    batches = iter(collector)
    played = next(batches)
    assert_same(played["next", "last"], played["action"])
    assert (played["next", "depth"] == 50000).all() and played["next", "done"].any()
    words = [f"w{int(one)}" for one in played["next", "steps"].ravel()]
    assert np.ravel(played["next", "word"]).tolist() == words
    saved, expected = collector.state_dict(), next(batches)
    collector.load_state_dict(saved, strict=False)  # It has no policy.
    assert np.ravel(next(batches)["word"]).tolist() == np.ravel(expected["word"]).tolist()


def test_chess_draws_only_legal_moves(opened, chess):
    env = opened(chess, 3, opponent="random", max_moves=12, strict_moves=True)
    rl.check_env_specs(env)
    played = play(env, 40, break_when_any_done=False)[1]
    assert played["action_mask"].gather(-1, played["action"][..., None]).all()
    assert played["planes"].shape == (3, 40, 113, 8, 8) and played["next", "truncated"].any()


def test_a_game_of_turns_says_who_moves_and_who_won(opened, chess):
    from chess_env.encoding import move_to_index

    fen = "6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1"
    env = opened(chess, opponent=None, fen=fen)
    first = env.reset().set("action", torch.tensor(move_to_index("a1a8", fen)))
    last = env.step(first)["next"]
    assert (first["to_play"], last["to_play"], last["reward"]) == (0, 1, 1)
    assert last["rewards"].tolist() == [1, -1] and last["terminated"]


def test_agents_that_act_together_have_a_row_each(opened):
    env = opened("pettingzoo:tests.multi_agent.arena", 2)
    rl.check_env_specs(env)
    played = env.rollout(40, break_when_any_done=False)
    ends = played["next", "done"].reshape(2, -1, 40)
    assert ends.shape[1] > 1 and ends.any() and (ends == ends[:, :1]).all()
    alone = torch.arange(env.batch_size[0])[:, None] == 0
    with pytest.raises(InvalidRequest, match="rows of a game must reset together"):
        env.reset(env.reset().set("_reset", alone))


def test_a_mask_in_info_outlasts_the_resets_of_others(opened):
    env = opened("gym:Taxi-v4", 2, info_keys=["action_mask"])
    before = env.reset()
    after = env.reset(before.clone().set("_reset", torch.tensor([[True], [False]])))
    assert (after["action_mask"][1] == before["action_mask"][1]).all()
    assert (env.action_spec.mask == after["action_mask"]).all() and not after["action_mask"].all()


def test_atari_goes_on_to_the_next_life_as_a_vector_does(opened):
    settings = {"game_name": "breakout", "preset": "dqn", "episodic_life": True}
    env = opened("atari_env", 2, info_keys=["lives"], from_pixels=True, **settings)
    rl.check_env_specs(env)
    torch.manual_seed(0)
    played = env.rollout(
        90, tensordict=env.reset(seed=3), auto_reset=False, break_when_any_done=False
    )
    assert played["pixels"].shape[2:] == (210, 160, 3) and played["lives"].min() < 5
    with openenv.make_vec("atari_env", 2, "same_step", **settings) as envs:
        seen = envs.reset(seed=3)[0]
        for step in played.unbind(1):
            assert (step["observation"].numpy() == seen).all()
            seen, rewards, *_ = envs.step(step["action"].numpy())
            assert step["next", "reward"].ravel().tolist() == rewards.tolist()


def test_a_collector_that_is_saved_killed_and_loaded_gives_the_same_batches(tmp_path):
    done = subprocess.run([sys.executable, torchrl_run.__file__, tmp_path])
    assert done.returncode == -signal.SIGKILL
    for name in torchrl_run.RUNS:
        collector = torchrl_run.collector(name)
        collector.load_state_dict(torch.load(tmp_path / f"{name}.pt"))
        expected = torch.load(tmp_path / f"{name}-after.pt", weights_only=False)
        assert any(one["next", "done"].any() for one in expected)
        for ours, theirs in zip(collector, expected, strict=True):
            assert_same(ours, theirs)
        collector.shutdown()


def _nested(make):
    inner = make().append_transform(rl.RewardSum())
    return rl.TransformedEnv(inner, rl.StepCounter(), auto_unwrap=False)


class _Subclass(rl.TransformedEnv):
    pass


WRAPPINGS = {
    "nested": _nested,
    "nested twice": lambda make: rl.TransformedEnv(_nested(make), auto_unwrap=False),
    "nested and merged": lambda make: rl.TransformedEnv(_nested(make), rl.InitTracker()),
    "subclass": lambda make: _Subclass(make(), rl.StepCounter()),
    "serial": lambda make: rl.SerialEnv(2, make),
    "over a serial": lambda make: rl.TransformedEnv(rl.SerialEnv(2, make), rl.StepCounter()),
    "another's transforms": lambda make: rl.TransformedEnv(make(), make().transform.clone()),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_checkpoint_holds_the_episodes_however_they_are_wrapped(opened, cartpole, wrapping):
    first, second = (
        Collector(
            WRAPPINGS[wrapping](lambda: opened(cartpole, 2)),
            torchrl_run.actor(4),
            frames_per_batch=40,
        )
        for _ in range(2)
    )
    batches = iter(first)
    next(batches)
    saved, expected = first.state_dict(), [next(batches).clone() for _ in range(3)]
    assert any(one["next", "done"].any() for one in expected)
    second.load_state_dict(saved)
    for theirs, ours in zip(expected, second, strict=False):
        assert_same(ours, theirs)


def test_copied_transforms_leave_the_vector_that_they_came_from_alone(opened, cartpole):
    training = opened(cartpole, 2)
    testing = rl.TransformedEnv(opened(cartpole, 2), training.transform.clone())
    saved, latest = testing.state_dict(), training.reset(seed=1)
    testing.load_state_dict(saved)
    nobody = {"reset_mask": np.zeros(2, bool)}
    assert (training.vector.reset(options=nobody)[0] == latest["observation"].numpy()).all()


def test_episodes_are_never_left_out_in_silence(opened, cartpole):
    replaced = opened(cartpole, 2)
    replaced.transform = rl.StepCounter()
    with pytest.raises(Unsupported, match="has been replaced"):
        Collector(replaced, frames_per_batch=8).state_dict()
    with pytest.raises(Unsupported, match="Pass num_envs to make_env"):
        rl.TransformedEnv(rl.ParallelEnv(1, partial(make_env, cartpole))).state_dict()
    pair = [
        Collector(rl.TransformedEnv(opened(cartpole, 2), auto_unwrap=merged), frames_per_batch=8)
        for merged in (True, False)
    ]
    for one, other in (pair, pair[::-1]):
        with pytest.raises(InvalidRequest, match="another auto_unwrap"):
            one.load_state_dict(other.state_dict(), strict=False)


def test_a_state_of_version_1_loads(opened, cartpole):
    saved = torch.load(FIXTURE)
    collector = Collector(opened(cartpole, 2), frames_per_batch=40)
    collector.load_state_dict(saved["state"], strict=False)
    torch.testing.assert_close(next(iter(collector))["observation"], saved["observation"])


def test_torchrl_long_collectors_in_other_processes_are_saved_and_loaded(cartpole):
    making = [rl.EnvCreator(make_env, {"target": cartpole, "num_envs": 2})] * 2
    policy = torchrl_run.actor(4)
    collector = MultiSyncCollector(making, policy, frames_per_batch=80, cat_results="stack")
    try:
        batches = iter(collector)
        first = next(batches)["observation"]
        assert (first[0, :, 0] != first[1, :, 0]).all()
        saved, expected = collector.state_dict(), next(batches).clone()
        collector.load_state_dict(saved)
        assert_same(next(batches).exclude("collector"), expected.exclude("collector"))
    finally:
        collector.shutdown()


def test_a_collectors_seed_decides_its_first_observation(opened, cartpole):
    def first_batch():
        collector = Collector(opened(cartpole, 2), frames_per_batch=20)
        collector.set_seed(1)
        torch.manual_seed(0)
        return next(iter(collector))

    assert_same(first_batch(), first_batch())


def test_what_cannot_be_right_is_refused(opened, cartpole, chess):
    with pytest.raises(InvalidRequest, match="Leave autoreset_mode out"):
        make_env(cartpole, 2, autoreset_mode="same_step")
    with pytest.raises(Unsupported, match=r"info\['fen'\] is no number"):
        make_env(chess, 2, info_keys=["fen"])
    env = opened(cartpole, 2)
    with pytest.raises(Unsupported, match="Pass a function"):
        copy.deepcopy(env)
    collector = Collector(env, frames_per_batch=8)
    saved = collector.state_dict()
    with pytest.raises(InvalidRequest, match=r"Save collector\.state_dict"):
        collector.load_state_dict(saved | {"env_state_dict": env.state_dict()})
    with pytest.raises(InvalidRequest, match="a vector of 2"):
        opened(cartpole, 3).load_state_dict(saved["env_state_dict"])
    state = saved["env_state_dict"]["_extra_state"]
    state["fields"] = state["fields"][:-9]
    with pytest.raises(InvalidRequest, match="damaged"):
        collector.load_state_dict(saved)


def test_torchrls_own_wrappers_take_the_id_and_a_chess_vector(chess):
    ours = rl.GymEnv("openenv:openenv/Served-v0", target="gym:CartPole-v1", frame_skip=2)
    assert_same(play(ours, 20)[1], play(rl.GymEnv("CartPole-v1", frame_skip=2), 20)[1])
    ours.close()
    with openenv.make_vec(chess, 2, "disabled", opponent="random") as envs:
        assert rl.GymWrapper(envs).rollout(3)["planes"].shape == (2, 3, 113, 8, 8)


def test_the_guide_runs_and_exits_with_nothing_closed(tmp_path):
    script = manual.code(ROOT / "docs/guides/torchrl-and-rllib.md", "python", __file__)
    assert "load_state_dict" in script and "shutdown" not in script
    manual.run_python(script, tmp_path)


def test_torchrl_long_a_parallel_env_plays_but_refuses_to_be_saved(cartpole, capfd):
    env = rl.ParallelEnv(1, rl.EnvCreator(make_env, {"target": cartpole}))
    assert env.rollout(3).shape == (1, 3)
    with pytest.raises((EOFError, RuntimeError)):
        env.state_dict()
    assert "Pass num_envs to make_env" in capfd.readouterr().err


def test_torchrl_long_ppo_learns_as_it_does_in_process(opened):
    theirs = rl.SerialEnv(8, lambda: rl.GymEnv("CartPole-v1", categorical_action_encoding=True))
    curves = [torchrl_run.ppo(env) for env in (opened("gym:CartPole-v1", 8, num_workers=1), theirs)]
    print(curves)
    assert curves[0] == curves[1] and curves[0][-1] > 2 * curves[0][0]
