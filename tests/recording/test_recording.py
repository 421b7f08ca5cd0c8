import asyncio
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from openenv.core import GenericEnvClient
from openenv.errors import CallTimeout, EnvError, InvalidRequest, SessionLost
from openenv.recording import Recording, record, replay
from tests.recording.support import command, rows_of
from tests.recording.walk import TARGET, WalkAction, WalkEnv
from tests.support.servers import running_server


def test_pandas_reads_the_steps(recorded):
    steps = pd.read_json(recorded / "steps.jsonl", lines=True)
    assert steps.groupby("episode").reward.sum().tolist() == pytest.approx([1.1 + 1 / 3] * 2)
    assert steps.seed.dropna().tolist() == [1, 2]
    assert steps.step[steps.done].tolist() == [5, 5]
    assert steps.settings[0] == {"length": 5, "scale": 1.0}
    assert steps.action[2] == {"push": -1}
    assert "observation" not in steps
    assert pd.DataFrame(Recording(recorded)).reward[5] == 1 / 3


def test_every_kind_of_client_gives_the_same_digests(walk_url, tmp_path):
    clients = [
        WalkEnv(walk_url),
        WalkEnv(walk_url, transport="http"),
        GenericEnvClient(walk_url),
        GenericEnvClient(walk_url, transport="http"),
        GenericEnvClient(walk_url, arrays=True),
    ]
    digests, trails = [], []
    for number, client in enumerate(clients):
        echo = dict([("a", math.inf), ("b", b"bytes")][:: 1 if number % 2 else -1])
        with client, record(client, tmp_path / str(number)):
            client.reset(seed=4)
            trails.append(dict(client.step({"push": 1, "echo": echo}).observation)["trail"])
        digests.append([row["digests"] for row in rows_of(tmp_path / str(number))])
    assert digests == [digests[0]] * 5
    assert [type(one) for one in trails] == [np.ndarray, np.ndarray, list, list, np.ndarray]


async def test_calls_awaited_together_are_recorded_in_order(walk_url, folder):
    async with WalkEnv(walk_url) as env:
        with record(env, folder):
            steps = [env.step(WalkAction(push=push)) for push in range(4)]
            await asyncio.gather(env.reset(), *steps, env.reset())
    assert [row.get("reward") for row in rows_of(folder)] == [None, 0, 1, 2, 3, None]
    assert replay(folder, walk_url).matches


def test_a_missing_seed_is_drawn_and_follows_from_the_last(env, walk_url, tmp_path):
    seeds = []
    for folder in (tmp_path / "a", tmp_path / "b"):
        with record(env, folder):
            for options in ({}, {"seed": 7}, {"seed": None}, {}):
                env.reset(**options)
                env.step({"push": 1})
        assert replay(folder, walk_url).matches
        seeds.append([row["seed"] for row in rows_of(folder)[::2]])
    assert seeds[0][0] != seeds[1][0]
    assert seeds[0][1:] == seeds[1][1:]
    assert len(set(seeds[0])) == 4
    assert all(0 <= seed < 2**31 for seed in seeds[0])


def test_run_stores_the_seed_that_repeats_it(walk_url, tmp_path, capsys):
    command(capsys, "run", walk_url, "--episodes", 2, "--record", tmp_path / "a")
    rows = rows_of(tmp_path / "a")
    again = ("--seed", rows[0]["seed"], "--record", tmp_path / "b")
    command(capsys, "run", walk_url, "--episodes", 2, *again)
    assert len(rows) == 12
    assert rows_of(tmp_path / "b") == rows


@pytest.mark.parametrize("through_pandas", [False, True])
def test_awkward_values_survive(env, walk_url, folder, through_pandas):
    echo = [np.array([[1, np.nan]], np.float16), {1: b"\xff", "$x": -math.inf}, 2**90, "a\u2028\n"]
    pushes = [1e-30, 0.1 + 0.2, 1.2345678901234567e22, math.inf, math.nan]
    with record(env, folder, observations=True):
        env.reset(seed=2**64 - 1, scale=1 / 7, start=math.pi)
        for push in pushes:
            env.step({"push": push, "echo": echo})
        with pytest.raises(InvalidRequest):
            env.step({"pull": 1})
    if through_pandas:
        path = folder / "steps.jsonl"
        pd.read_json(path, lines=True).to_json(path, orient="records", lines=True)
    first, *steps, _ = Recording(folder)
    assert (first["seed"], first["options"]) == (2**64 - 1, {"start": math.pi})
    assert repr([row["reward"] for row in steps]) == repr(pushes)
    assert repr(steps[0]["observation"]["echo"]) == repr(steps[0]["action"]["echo"]) == repr(echo)
    report = replay(folder, walk_url)
    assert (report.difference, report.steps, report.edited_line) == (None, 5, None)


def test_refusals_and_exceptions_are_met_again(env, walk_url, folder):
    with record(env, folder):
        env.reset()
        with pytest.raises(InvalidRequest):
            env.step({"push": 1, "stunt": "refuse"})
        with pytest.raises(InvalidRequest):
            env.reset(length="long")
        with pytest.raises(InvalidRequest, match="cannot be sent"):
            env.step({"push": object()})
        with pytest.raises(EnvError):
            env.step({"push": 1, "stunt": "raise"})
        env.step({"push": 1})
    kinds = [row.get("error", {}).get("kind") for row in rows_of(folder)]
    assert kinds == [None, "refused", "refused", "raised", None]
    report = replay(folder, walk_url)
    assert (report.matches, report.steps, report.unchecked_calls) == (True, 1, 0)


def test_what_follows_an_accident_is_reported_as_unchecked(walk_url, folder, tmp_path, capsys):
    with WalkEnv(walk_url).sync() as env, record(env, folder):
        env.reset(scale=3)
        with pytest.raises(SessionLost):
            env.step({"push": 1, "stunt": "crash"})
        env.reset()
        env.step({"push": 1})
    status, output, _ = command(capsys, "replay", folder, "--target", walk_url)
    assert (status, rows_of(folder)[1]["error"]["kind"]) == (0, "lost")
    assert "No difference in 1 step of 2 episodes.\nNot checked: 1 call," in output


async def test_a_cancelled_step_leaves_its_episode_unchecked(env, walk_url, folder, tmp_path):
    with record(env, folder):
        env.reset()
        handle = env.snapshot()
        slow = {"push": 1, "stunt": "wait", "echo": str(tmp_path / "go")}
        with pytest.raises((TimeoutError, CallTimeout)):
            await asyncio.wait_for(env.async_client.step(slow), 0.05)
        (tmp_path / "go").touch()
        env.step({"push": 1})
        env.restore(handle)
        env.step({"push": 1})
    report = replay(folder, walk_url)
    assert rows_of(folder)[2]["error"]["kind"] == "interrupted"
    assert (report.matches, report.steps, report.unchecked_calls) == (True, 1, 2)


def test_snapshots_are_recorded_and_a_fork_is_not(env, walk_url, folder):
    with record(env, folder):
        env.reset()
        env.step({"push": 1})
        handle = env.snapshot()
        with env.fork() as fork:
            fork.step({"push": 50})
        env.reset(scale=2)
        env.restore(handle)
        env.step({"push": 2})
        env.release(handle)
    assert [(row["op"], row["episode"], row["step"]) for row in rows_of(folder)] == [
        *(("reset", 1, 0), ("step", 1, 1), ("snapshot", 1, 1), ("reset", 2, 0)),
        *(("restore", 1, 1), ("step", 1, 2), ("release", 1, 2)),
    ]
    assert handle not in (folder / "steps.jsonl").read_text()
    report = replay(folder, walk_url)
    assert (report.matches, report.steps) == (True, 2)


def test_what_could_not_be_replayed_is_refused(env, folder, tmp_path):
    env.reset()
    earlier = env.snapshot()
    with record(env, folder):
        with pytest.raises(InvalidRequest, match="starts with a reset"):
            env.step({"push": 1})
        with pytest.raises(InvalidRequest, match="already being recorded"):
            record(env, tmp_path / "second")
        env.reset()
        with pytest.raises(InvalidRequest, match="only a snapshot that it holds"):
            env.restore(earlier)
    env.restore(earlier)
    assert len(rows_of(folder)) == 1


def test_another_servers_defaults_change_nothing_and_no_secret_is_stored(walk_url, folder, capsys):
    with running_server(TARGET, "--token", "s3cret", "--set", "scale=4") as server:
        url = server.url.replace("//", "//alice:hunter2@") + "?key=k3y"
        assert command(capsys, "run", url, "--token", "s3cret", "--record", folder)[0] == 0
        assert replay(folder, server.url, token="s3cret").matches
    assert Recording(folder).header["target"] == server.url
    stored = "".join(path.read_text() for path in folder.iterdir())
    assert not [word for word in ("s3cret", "alice", "hunter2", "k3y") if word in stored]
    assert rows_of(folder)[0]["settings"]["scale"] == 4
    assert replay(folder, walk_url).matches


def test_a_recording_is_never_overwritten(env, recorded, walk_url, capsys):
    before = {path: path.read_bytes() for path in recorded.iterdir()}
    with pytest.raises(InvalidRequest, match="already holds a recording"):
        record(env, recorded)
    _, _, errors = command(capsys, "run", walk_url, "--record", recorded / "steps.jsonl")
    assert "needs a folder" in errors
    assert {path: path.read_bytes() for path in recorded.iterdir()} == before


def test_a_run_that_fails_at_once_leaves_nothing(walk_url, folder, capsys):
    status, _, errors = command(capsys, "run", walk_url, "--set", "lenght=1", "--record", folder)
    assert (status, "Did you mean 'length'" in errors, folder.exists()) == (1, True, False)


def test_memory_does_not_grow_with_the_recording(env, walk_url, folder):
    noise = np.random.default_rng(0).integers(256, size=50_000, dtype=np.uint8)
    tracemalloc.start()
    try:
        with record(env, folder, observations=True):
            env.reset(length=None)
            for _ in range(80):
                env.step({"push": 1, "echo": noise})
        assert replay(folder, walk_url).steps == 80
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (folder / "steps.jsonl").stat().st_size / 3
