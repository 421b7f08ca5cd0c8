"""Recording a vector: one recording for each member."""

import json

import gymnasium
import numpy as np
import pytest

import openenv
from openenv.errors import InvalidRequest
from openenv.recording import Recording, record, replay
from tests.support.servers import running_server


@pytest.fixture(scope="module")
def url():
    with running_server("gym:CartPole-v1") as server:
        yield server.url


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
