"""One env runner, which needs no cluster, against RLlib's own in process."""

from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from openenv.adapters.rllib import PPOModule, ServedEnvRunner, configure
from openenv.errors import InvalidRequest, Unsupported
from tests.rllib.comparing import assert_same, contents

FIXTURE = Path(__file__).with_name("fixtures") / "version-1"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def base(module=None, seed=3, **model):
    config = PPOConfig().debugging(seed=seed).env_runners(num_envs_per_env_runner=3)
    return config.rl_module(
        rl_module_spec=RLModuleSpec(module), model_config={"fcnet_hiddens": [8], **model}
    )


@pytest.fixture
def runner():
    made = []

    def make(config):
        made.append((config.env_runner_cls or SingleAgentEnvRunner)(config=config))
        return made[-1]

    yield make
    for one in made:
        one.stop()


def sample(one, steps=150):
    return contents(one.sample(num_timesteps=steps))


@pytest.mark.parametrize(
    ("name", "module"),
    [("CartPole-v1", None), slow("Pendulum-v1", None), slow("Blackjack-v1", PPOModule)],
)
def test_the_returns_are_those_in_process(runner, cartpole, name, module):
    target, limit = cartpole if name == "CartPole-v1" else f"gym:{name}", {"max_episode_steps": 18}
    results = []
    for config in (
        configure(base(module), target, **limit),
        base(module).environment(name, env_config=limit),
    ):
        one = runner(config)
        results.append([*sample(one), *sample(one), *contents(one.sample(num_episodes=4))])
        results[-1].append(one.get_metrics()["episode_return_mean"].peek())
    assert_same(*results)
    if name == "CartPole-v1":
        assert {(True, False), (False, True)} <= {one["place"][2:] for one in results[0][:-1]}


@pytest.mark.parametrize("by_id", [False, True])
def test_a_runner_has_one_server(by_id):
    config = configure(base(), "gym:Acrobot-v1")
    if by_id:
        config = base().environment(
            "openenv:openenv/Served-v0", env_config={"target": "gym:Acrobot-v1"}
        )
        config.env_runners(gym_env_vectorize_mode="vector_entry_point")
    before = set(psutil.Process().children())
    one = (config.env_runner_cls or SingleAgentEnvRunner)(config=config)
    assert len(sample(one, 9)) == 3 and len(set(psutil.Process().children()) - before) == 1
    assert by_id or len(one.env.unwrapped.held_pool().groups) == 1
    one.stop()
    assert set(psutil.Process().children()) == before


@pytest.mark.parametrize("game", ["cartpole", "chess", slow("recurrent"), slow("atari")])
def test_a_checkpoint_gives_the_same_samples_and_returns(runner, cartpole, tmp_path, game):
    config = {
        "cartpole": lambda: configure(base(seed=None), cartpole),
        "recurrent": lambda: configure(base(use_lstm=True), cartpole),
        "chess": lambda: configure(
            base(PPOModule), "chess_env", opponent="random", max_moves=30, strict_moves=True
        ),
        "atari": lambda: configure(
            base(PPOModule), "atari_env", game_name="breakout", preset="dqn", episodic_life=True
        ),
    }[game]()
    first = runner(config)
    sample(first, 31)
    first.get_metrics()
    first.save_to_path(tmp_path)
    expected = sample(first)
    assert any(one["place"][0] and any(one["place"][2:]) for one in expected)
    lengths = [one["place"][1] for one in expected if any(one["place"][2:])]
    second = ServedEnvRunner.from_checkpoint(tmp_path)
    try:
        assert_same(sample(second), expected)
        assert second.get_metrics()["episode_len_mean"].peek() == pytest.approx(np.mean(lengths))
    finally:
        second.stop()
    if game == "chess":
        assert all(
            one["observations"]["action_mask"][range(len(one["actions"])), one["actions"]].all()
            for one in expected
        )


def test_episodes_of_version_1_load(runner, cartpole):
    """It was saved after 31 steps of this same runner."""
    loaded = runner(configure(base(), cartpole))
    loaded.restore_from_path(FIXTURE)
    ours, expected = sample(loaded), runner(configure(base(), cartpole))
    sample(expected, 31)
    assert [one["place"] for one in ours] == [one["place"] for one in sample(expected)]


def weights(one):
    return one.get_state(components="rl_module")["rl_module"]


@pytest.mark.parametrize(
    ("other", "why"),
    [({"max_episode_steps": 5}, "settings are not"), ({"num_envs": 2}, "has 2 environments")],
)
def test_episodes_that_cannot_go_on_are_refused_unless_waived(runner, cartpole, other, why):
    first = runner(configure(base(), cartpole))
    sample(first, 10)
    second = runner(configure(base(seed=4), cartpole, **other))
    before = weights(second)
    with pytest.raises(InvalidRequest, match=f"{why}.*resume_episodes=False"):
        second.set_state(first.get_state())
    assert_same(weights(second), before)
    third = runner(configure(base(seed=4), cartpole, resume_episodes=False, **other))
    third.set_state(first.get_state())
    assert_same(weights(third), weights(first))
    assert all(one["place"][0] == 0 for one in sample(third, 30))


def test_another_number_of_runners_is_refused(runner, cartpole):
    one = runner(configure(base(), cartpole))
    state = one.get_state()
    [own] = state["openenv"]["runners"]
    for runners in ([], [own, own | {"index": 1}]):
        state["openenv"]["runners"] = runners
        with pytest.raises(InvalidRequest, match=r"and these are \[0\]"):
            one.set_state(state)


def test_a_restarted_runner_takes_only_the_weights_of_the_local_one(runner, cartpole):
    local = runner(configure(base(), cartpole))
    local.group = SimpleNamespace(foreach_env_runner=lambda *args, **keywords: [])
    restarted = ServedEnvRunner(config=configure(base(seed=4), cartpole), worker_index=1)
    try:
        restarted.set_state(local.get_state())
        assert_same(weights(restarted), weights(local))
    finally:
        restarted.stop()


def test_a_constructors_other_arguments_are_kept(runner):
    first, second = (runner(configure(base(), "gym:Pendulum-v1", 1, g=g)) for g in (10.0, 1.6))
    sample(first, 5)
    with pytest.raises(InvalidRequest, match="settings are not"):
        second.set_state(first.get_state())
    assert second.env.unwrapped.get_attr("g") == (1.6,)


def test_an_environment_with_no_checkpoints_does_not_cost_the_weights(runner, caplog):
    one = runner(configure(base(), "gym-vector:CartPole-v1"))
    sample(one, 10)
    state = one.get_state()
    assert "rl_module" in state and "lacks the episodes" in caplog.text
    with pytest.raises(InvalidRequest, match="resume_episodes=False"):
        one.set_state(state)


def test_the_module_reads_frames_as_pictures():
    frames = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    seen, outputs = torch.tensor(frames.sample())[None], []
    for module, space, batch in [
        (PPOModule, frames, seen),
        (
            PPOModule.__base__,
            gymnasium.spaces.Box(0, 1, (84, 84, 4)),
            seen.permute(0, 2, 3, 1) / 255,
        ),
    ]:
        torch.manual_seed(0)
        built = module(
            observation_space=space, action_space=gymnasium.spaces.Discrete(3), model_config={}
        )
        outputs.append(built.forward_inference({"obs": batch})["action_dist_inputs"])
    torch.testing.assert_close(*outputs)


def test_what_cannot_be_right_is_refused(runner, cartpole):
    with pytest.raises(Unsupported, match="every side's rewards"):
        runner(configure(base(), "chess_env", opponent=None))
    with pytest.raises(InvalidRequest, match="Leave autoreset_mode out"):
        runner(configure(base(), cartpole, autoreset_mode="same_step"))
    with pytest.raises(InvalidRequest, match="gym_env_vectorize_mode"):
        runner(configure(base(), cartpole).env_runners(gym_env_vectorize_mode="sync"))
    replaced = configure(base(), cartpole).callbacks(on_algorithm_init=lambda **ignored: None)
    with pytest.raises(InvalidRequest, match="Call configure after"):
        runner(replaced)
    with pytest.raises(InvalidRequest, match="subclass of ServedEnvRunner"):
        configure(base().env_runners(env_runner_cls=SingleAgentEnvRunner), cartpole)


def test_a_config_shows_no_token():
    config = configure(base(), "http://me:hush@127.0.0.1:1", client_options={"token": "hush"})
    assert "hush" not in str(config.to_dict())
