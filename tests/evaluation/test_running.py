"""Groups, outcomes and resuming, with policies as players."""

import asyncio
import collections
import itertools
import json
import random
import subprocess
import sys
import threading
import time

import pytest

from openenv.core import GenericEnvClient
from openenv.errors import InvalidRequest, OpenEnvError
from openenv.evaluation import evaluate, read_rollouts
from tests.evaluation.quiz import TARGET, as_noted, right
from tests.support.endpoint import says
from tests.support.servers import running_server, wait_until


def starts(folder):
    """Return how many different starts each task had."""
    seen = collections.defaultdict(set)
    for row in read_rollouts(folder):
        seen[row["task"]].add(row["start"])
    return [len(one) for one in seen.values()]


def test_forks_start_alike_where_the_seed_decides_nothing(quiz, tmp_path):
    evaluate(quiz, tmp_path, right, tasks=2, rollouts=3, options={"unseeded": True})
    assert starts(tmp_path) == [1, 1]


def test_without_forks_the_seed_starts_them_and_that_is_checked(quiz, tmp_path):
    tasks = [{"threaded": True}, {"threaded": True, "unseeded": True}]
    with pytest.warns(UserWarning, match="such as task 1, had different starts"):
        summary = evaluate(quiz, tmp_path, right, tasks=tasks, rollouts=3, concurrency=3)
    assert (starts(tmp_path), summary["tasks_with_different_starts"]) == ([1, 3], [1])


def test_a_task_that_ends_before_the_player_acts_is_named(tmp_path):
    black_mates = {"fen": "r3k3/8/8/8/8/8/5PPP/6K1 b - - 0 1"}
    tasks = [black_mates | {"agent_first": True}, black_mates]
    with pytest.warns(UserWarning, match="1 of the tasks, such as task 1, ended before the player"):
        summary = evaluate("chess_env", tmp_path, lambda _: "Ra1", tasks=tasks, max_steps=1)
    assert (summary["tasks_over_at_reset"], summary["mean_return"]) == ([1], 0.5)
    assert "ended before the player could act: 1" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.extended
def test_a_group_fits_a_server_of_its_own_size(tmp_path):
    together = threading.Barrier(4, timeout=60)

    def once_all_are_playing(observation):
        together.wait()
        return right(observation)

    group = {"tasks": 6, "rollouts": 4, "options": {"unseeded": True}}
    with running_server(TARGET, "--max-sessions", "4") as server:
        for player, concurrency in [(once_all_are_playing, 4), (right, 24)]:
            out = tmp_path / str(concurrency)
            summary = evaluate(server.url, out, player, concurrency=concurrency, **group)
            assert (summary["rollouts"], summary["errors"], starts(out)) == (24, 0, [1] * 6)


@pytest.mark.extended
def test_a_server_of_one_session_plays_a_group_in_turn(tmp_path):
    with running_server(TARGET, "--max-sessions", "1") as server:
        summary = evaluate(server.url, tmp_path, right, tasks=3, rollouts=2, concurrency=4)
    assert (summary["rollouts"], summary["errors"], starts(tmp_path)) == (6, 0, [1] * 3)


@pytest.mark.extended
def test_tasks_spread_over_replicas(quiz, tmp_path):
    with running_server(TARGET, "--set", "number=5") as other:
        summary = evaluate([quiz, other.url], tmp_path, lambda seen: "5", tasks=8)
    assert summary["mean_return"] == 0.5


def test_a_wrong_answer_a_timeout_and_a_broken_run_differ(quiz, tmp_path):
    tasks = [{"note": note} for note in (None, "wrong", "hang", "crash", "raise", "refuse")]
    summary = evaluate(quiz, tmp_path, as_noted, tasks=tasks, concurrency=6)
    rows = list(read_rollouts(tmp_path))
    expected = [("ok", 1), ("ok", 0), ("timeout", 0), *[("error", None)] * 2, ("ok", None)]
    assert [(row["status"], row["return"]) for row in rows] == expected
    assert "status 3" in rows[3]["error"] and "the grader broke" in rows[4]["error"]
    assert (summary["timeouts"], summary["errors"], summary["forfeits"]) == (1, 2, 1)
    assert summary["faults"] == {"environment": 2} and rows[5]["error"] == "not that one"
    assert summary["mean_return"] == pytest.approx(1 / 3)


@pytest.mark.extended
def test_timeouts_and_exceptions_score_as_chosen(tmp_path):
    tasks = [{"note": "hang"}, {"note": "raise"}]
    scores = {"step_timeout": 1, "reward_on_timeout": 2, "reward_on_error": -1}
    summary = evaluate(TARGET, tmp_path, as_noted, tasks=tasks, **scores)
    assert [row["return"] for row in read_rollouts(tmp_path)] == [2, -1]
    assert summary["pass_at_k"] == {"1": 0}


async def test_a_client_is_a_target_in_a_loop_and_a_policy_may_run_its_own(quiz, tmp_path):
    def policy(observation):
        return asyncio.run(asyncio.sleep(0, right(observation)))

    async with GenericEnvClient(quiz) as client:
        assert await client.splits() == ["train", "test"]
        assert await client.tasks("train") == [{"number": 1}, {"number": 2}]
        await client.reset(number=4)
        assert evaluate(client, tmp_path, policy, split="test")["mean_return"] == 1
        assert (await client.step({"answer": "4"})).reward == 1
    assert [row["options"]["number"] for row in read_rollouts(tmp_path)] == [7, 8, 9]
    with pytest.raises(InvalidRequest, match=r"no split 'tset'\. Choose one of: train, test"):
        evaluate(quiz, tmp_path, split="tset")


def test_a_column_that_is_no_option_is_left_out_but_not_all_of_them(quiz, tmp_path):
    with pytest.raises(OpenEnvError, match="Unknown reset option 'treis'"):
        evaluate(quiz, tmp_path, options={"treis": 2})
    with pytest.warns(UserWarning), pytest.raises(OpenEnvError, match="only numbre"):
        evaluate(quiz, tmp_path, tasks=[{"numbre": 1}])
    with pytest.warns(UserWarning, match="'id' is left out"):
        evaluate(quiz, tmp_path, right, tasks=[{"id": "a", "number": 1, "tries": None}], seed=5)
    assert [row["options"] for row in read_rollouts(tmp_path)] == [{"seed": 5, "number": 1}]


def test_resuming_drops_a_torn_row_and_refuses_other_settings_by_name(quiz, tmp_path):
    same = {"tasks": 3, "rollouts": 2, "options": {"tries": 2}}
    evaluate(quiz, tmp_path, right, **same)
    path = tmp_path / "rollouts.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:3]) + lines[3][:30])
    for change, name in [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"rollouts": 3}, "rollouts was 2"),
        ({"tasks": [{"number": 1}] * 3}, "tasks.digest"),
        ({"options": {"tries": 2, "note": None}}, "options.note was unset and is now None"),
    ]:
        with pytest.raises(InvalidRequest, match=name):
            evaluate(quiz, tmp_path, right, **same | change)
    with pytest.raises(InvalidRequest, match=r"policy was 'tests\.evaluation\.quiz:right'"):
        evaluate(quiz, tmp_path, **same)
    assert evaluate(quiz, tmp_path, right, concurrency=2, **same)["rollouts"] == 6
    resumed = path.read_bytes().splitlines(keepends=True)
    assert resumed[:3] == lines[:3] and len(resumed) == 6

    path.write_bytes(b"".join([lines[0], b"garbage\n", lines[1]]))
    with pytest.raises(InvalidRequest, match=r"Line 2 of .* is not a rollout"):
        evaluate(quiz, tmp_path, right, **same)


def test_two_runs_cannot_share_a_folder(quiz, tmp_path):
    summary = evaluate(quiz, tmp_path, lambda seen: evaluate(quiz, tmp_path))
    assert list(summary["commonest_errors"]) == [f"Another evaluation is writing to {tmp_path}."]


def test_anothers_files_are_not_overwritten(quiz, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InvalidRequest, match="Name another folder"):
        evaluate(quiz, tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.mark.extended
def test_400_rollouts_survive_three_kills(endpoint, tmp_path):
    rng = random.Random(0)
    endpoint.answer = lambda request: time.sleep(rng.uniform(0, 0.1)) or says("1")
    command = [sys.executable, "-m", "openenv", "eval", TARGET, "--out", tmp_path, "--json"]
    command += ["--model", "m", "--model-url", endpoint.url, "--episodes", "50", "--rollouts", "8"]
    path, kept = tmp_path / "rollouts.jsonl", set()

    def whole_rows():
        return path.read_bytes().split(b"\n")[:-1] if path.exists() else []

    for count in (45, 170, 290):
        with subprocess.Popen(command) as run:
            try:
                wait_until(lambda n=count: len(whole_rows()) >= n or run.poll() is not None, 120)
                assert run.poll() is None
            finally:
                run.kill()
        assert kept < set(whole_rows()) and len(whole_rows()) < 400
        kept = set(whole_rows())
    summary = json.loads(subprocess.check_output(command))
    rows = whole_rows()
    keys = sorted((row["task"], row["rollout"]) for row in map(json.loads, rows))
    assert keys == list(itertools.product(range(50), range(8))) and kept < set(rows)
    assert (summary["rollouts"], summary["errors"], starts(tmp_path)) == (400, 0, [1] * 50)
