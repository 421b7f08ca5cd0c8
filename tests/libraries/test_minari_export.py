"""`openenv export --format minari`, read back by Minari."""

import json

import gymnasium
import minari
import numpy as np
import pytest

import openenv
from openenv.cli import main
from openenv.core.connecting import connect
from openenv.recording import record
from tests.support.servers import running_server


@pytest.fixture(scope="module")
def url():
    with running_server("gym:CartPole-v1") as server:
        yield server.url


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.chdir(tmp_path)


def export(*flags, name="mine/random-v0"):
    return main(["export", "run", "--format", "minari", "--out", f"minari/{name}", *flags])


def assert_equals_gymnasium(dataset, env):
    for episode, about in zip(
        dataset, dataset.storage.get_episode_metadata(dataset.episode_indices), strict=True
    ):
        first, _ = env.reset(seed=int(about["seed"]))
        observations, rewards, terminations, *_ = zip(*map(env.step, episode.actions), strict=True)
        stored = episode.observations
        stored = np.stack(stored, axis=1) if isinstance(stored, tuple) else stored
        np.testing.assert_array_equal(stored, [first, *observations])
        assert (*episode.rewards, *episode.terminations) == (*rewards, *terminations)
        assert not episode.truncations[:-1].any()
        assert episode.terminations[-1] or episode.truncations[-1]


def test_a_vectors_observations_are_regenerated_and_its_environment_is_recovered(url):
    with openenv.make_vec(url, 2, max_episode_steps=12) as envs, record(envs, "run"):
        envs.reset(seed=0)
        for step in range(18):
            envs.step(np.array([0, step % 2]))
    assert export() == 0
    dataset = minari.load_dataset("mine/random-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (4, 34)
    assert dataset.spec.dataset_id == "mine/random-v0"
    assert [bool(one.terminations[-1]) for one in dataset] == [True, False, False, False]
    assert_equals_gymnasium(dataset, gymnasium.make("CartPole-v1"))
    with dataset.recover_environment() as env:
        assert env.observation_space == dataset.observation_space
        np.testing.assert_array_equal(env.reset(seed=0)[0], dataset[0].observations[0])

    assert export("--target", url) == 1  # It is never overwritten.
    assert export("--target", url, "--min-return", "12", name="best-v0") == 0
    best = minari.load_dataset("best-v0")
    assert ([len(one) for one in best], best.env_spec) == ([12], None)


def test_tuples_are_stored_part_by_part():
    assert main(["run", "gym:Blackjack-v1", "--episodes", "5", "--record", "run"]) == 0
    assert export() == 0
    assert_equals_gymnasium(minari.load_dataset("mine/random-v0"), gymnasium.make("Blackjack-v1"))


def test_pictures_are_stored_without_loss():
    target = "gym:minigrid:MiniGrid-Empty-5x5-v0"
    with openenv.make(target) as env, record(env, "run", observations=True):
        seen = [env.reset(seed=0)[0], env.step(1)[0], env.step(2)[0]]
    assert export("--target", target) == 0
    (episode,) = minari.load_dataset("mine/random-v0")
    for key in seen[0]:
        np.testing.assert_array_equal(episode.observations[key], [one[key] for one in seen])


def test_a_restore_starts_an_episode_that_repeats_the_way_there(url):
    with connect(url).sync() as env, record(env, "run"):
        env.reset(seed=3)
        env.step({"action": 0})
        handle = env.snapshot()
        env.step({"action": 0})
        env.restore(handle)
        with pytest.raises(openenv.errors.InvalidRequest):
            env.step({"action": 7})
        env.step({"action": 1})
        env.restore(handle)
    assert export("--target", url) == 0
    dataset = minari.load_dataset("mine/random-v0")
    assert [one.actions.tolist() for one in dataset] == [[0, 0], [0, 1]]
    assert_equals_gymnasium(dataset, gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize("stored", [False, True])
def test_a_recording_that_does_not_repeat_needs_its_observations(url, tmp_path, capsys, stored):
    with openenv.make(url) as env, record(env, "run", observations=stored):
        first, _ = env.reset(seed=0)
        env.step(0)
    path = tmp_path / "run/steps.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    rows[0]["seed"] = 1
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    assert export("--target", url) == (0 if stored else 1)
    if stored:
        (episode,) = minari.load_dataset("mine/random-v0")
        np.testing.assert_array_equal(episode.observations[0], first)
    else:
        assert "--record-observations" in capsys.readouterr().err
        assert not (tmp_path / "minari/mine/random-v0").exists()


def test_an_episode_starts_again_from_its_seed_and_options(url):
    with openenv.make(url) as env, record(env, "run"):
        for options in ({"low": 0.1, "high": 0.15}, None):
            env.reset(seed=0, options=options)
            env.step(0)
    assert export("--target", url) == 0
    dataset = minari.load_dataset("mine/random-v0")
    facts = list(dataset.storage.get_episode_metadata([0, 1]))
    assert [one.get("options") for one in facts] == [{"low": 0.1, "high": 0.15}, None]
    first, _ = gymnasium.make("CartPole-v1").reset(seed=0, options=facts[0]["options"])
    np.testing.assert_array_equal(dataset[0].observations[0], first)
    assert list(minari.list_local_datasets()) == ["mine/random-v0"]


def test_an_option_that_minari_cannot_hold_is_refused_by_name(url, capsys):
    with openenv.make(url) as env, record(env, "run"):
        env.reset(seed=0, options={"walls": [[1, 2], [3]]})
        env.step(0)
    assert export("--target", url) == 1
    assert "reset option walls of episode 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "better"),
    [("mine/random", "mine/random-v0"), ("run 1.5-v0", "run_1_5-v0"), ("a/b-v0", "cartpole/")],
)
def test_a_name_that_minari_would_not_list_is_refused(capsys, name, better):
    assert export(name=name) == 1
    assert f"minari/{better}" in capsys.readouterr().err.partition("such as")[2]
    assert minari.list_local_datasets() == {}
