"""Recording a vector: one recording for each member."""

import contextlib
import functools
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import openenv
from openenv.errors import InvalidRequest
from openenv.recording import Recording, record, replay
from openenv.recording._format import Row, reset_form, write_row, write_step
from tests.adapters.compare import assert_same
from tests.adapters.zoo import Clock
from tests.support.servers import running_server


@pytest.fixture(scope="module")
def servers():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda target: stack.enter_context(running_server(target)).url)


@pytest.fixture
def url(servers):
    return servers("gym:CartPole-v1")


@pytest.mark.parametrize("workers", [None, 1])
def test_each_member_is_recorded_with_its_autoresets_and_replays(url, tmp_path, workers):
    folder, seen = tmp_path / "run", []
    with openenv.make_vec(url, 2, num_workers=workers, max_episode_steps=4) as envs:
        wrapped = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
        with record(wrapped, folder, observations=True) as recorder:
            seen.append(wrapped.reset(seed=5)[0])
            seen += [wrapped.step(np.array([0, 1]))[0] for _ in range(7)]
        envs.step(np.array([0, 1]))
        with pytest.raises(InvalidRequest, match="already holds a recording"):
            record(envs, folder)
    assert recorder.path == folder
    for index in range(2):
        rows = list(Recording(folder / f"member_{index}"))
        assert [row["op"] for row in rows] == ["reset", *["step"] * 4, "reset", "step", "step"]
        assert rows[0]["seed"] == 5 + index
        stored = [row["observation"]["observation"] for row in rows]
        np.testing.assert_array_equal(stored, np.array(seen)[:, index])
    report = replay(folder, url)
    assert (report.matches, report.episodes, report.steps, report.cut_off) == (True, 4, 12, False)

    path = folder / "member_1/steps.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    rows[2]["action"]["action"] = 0
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    report = replay(folder, url)
    assert (report.member, report.difference.step) == ("member_1", 2)
    with pytest.raises(InvalidRequest, match="member_0"):
        Recording(folder)


def test_a_vector_that_never_played_leaves_nothing(url, tmp_path):
    with openenv.make_vec(url, 2) as envs:
        record(envs, tmp_path / "run").close()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
@pytest.mark.parametrize("name", ["Ragged-v0", "Maze-v0"])
def test_what_a_trainer_saw_replays_through_the_models(servers, tmp_path, name, mode):
    url = servers(f"gym:tests.adapters.hooked:{name}")
    envs = openenv.make_vec(url, 3, mode, num_workers=2, max_episode_steps=4)
    with envs, record(envs, tmp_path, observations=mode == "same_step"):
        envs.reset()
        for _ in range(10):
            _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
            if mode == "disabled" and (mask := terminated | truncated).any():
                envs.reset(options={"reset_mask": mask})
    report = replay(tmp_path, url)
    assert (report.difference, report.edited_line, report.new_fields) == (None, None, [])
    rows = list(Recording(tmp_path / "member_2"))
    seeds = [row["seed"] for row in rows if row["op"] == "reset"]
    assert len(set(seeds) - {None}) == len(seeds) >= 2 and report.steps >= 18


def test_a_failed_step_is_recorded_and_met_again(servers, tmp_path):
    url = servers("gym:tests.adapters.zoo:Clock-v0")
    envs = openenv.make_vec(url, 2, "same_step", num_workers=1, on_crash="restart")
    with envs, record(envs, tmp_path):
        envs.reset(seed=0)
        for action in (Clock.RAISE, Clock.STOP, Clock.CRASH, Clock.WALK):
            envs.step([Clock.WALK, action])
    kinds = [row["error"]["kind"] for row in Recording(tmp_path / "member_1") if row["error"]]
    report = replay(tmp_path, url)
    assert (kinds, report.difference, report.unchecked_calls) == (["raised", "lost"], None, 2)


def test_a_state_saved_while_recording_has_the_same_future(url, tmp_path):
    with openenv.make_vec(url, 2, max_episode_steps=3) as envs, record(envs, tmp_path):
        envs.reset(seed=0)
        saved = envs.state_dict()
        expected = [envs.step([1, 1]) for _ in range(12)]
    with openenv.make_vec(url, 2, max_episode_steps=3) as envs:
        envs.load_state_dict(saved)
        assert_same([envs.step([1, 1]) for _ in range(12)], expected)


@pytest.mark.parametrize("reward", [1.0, 0.0, -0.0, -2.0, 0.1, 1e-30, 1e15, 1e300, float("nan")])
@pytest.mark.parametrize("name", ["screen", "$odd", 'a "{name}" é', "%s 5%"])
def test_a_steps_form_gives_the_same_line_as_its_row(name, reward):
    columns = {"call": 9, "episode": 2, "step": 7, "action": {name: 3}, "reward": reward}
    columns |= {"done": True, "truncated": False, "digests": {name: "12ab", "at": "ef"}}
    assert write_step(**columns) == write_row(Row.model_construct(op="step", **columns))


@pytest.mark.parametrize(
    "settings",
    [{}, {"rate": 0.1, "size": (2, 3), "name": "%s 5% é"}, {"map": np.eye(2), "$odd": 2**60}],
)
def test_a_resets_form_gives_the_same_line_as_its_row(settings):
    digests = {"screen": "12ab", 'a "%s"': "ef"}
    columns = {"call": 9, "episode": 2, "step": 0, "seed": 7, "digests": digests}
    row = Row.model_construct(op="reset", options={}, settings=settings, **columns)
    assert reset_form(settings, list(digests))(9, 2, 7, *digests.values()) == write_row(row)


def test_settings_that_look_like_a_gap_get_no_form():
    assert reset_form({"name": "\0<0"}, ["screen"]) is None


def test_format_2_still_opens_and_replays(url):
    """The fixture stands for users' files. Never record it again to make this pass."""
    folder = Path(__file__).with_name("fixtures") / "cartpoles"
    assert Recording(folder / "member_0").header["version"] == 2
    report = replay(folder, url)
    assert (report.difference, report.edited_line, report.steps) == (None, None, 8)
