"""Forfeits, and figures that hide no rollout."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

from openenv.cli import main
from openenv.evaluation import Model, connect, evaluate, read_rollouts
from openenv.evaluation.folder import read_header
from openenv.evaluation.summary import figures, summarise
from tests.evaluation.quiz import as_noted
from tests.support.endpoint import calls, says, script

FIXTURES = Path(__file__).with_name("fixtures")
FULL = 400, {"error": {"code": "context_length_exceeded"}}


def shown(summary):
    return {name: (value, remark) for name, value, remark in figures(summary)}


@pytest.mark.extended
def test_not_knowing_does_not_beat_playing_mountain_car(endpoint, tmp_path):
    pushes = itertools.cycle(["2", "2", "I do not know."])
    endpoint.answer = lambda request: says(
        next(pushes) if request["messages"][0]["content"].startswith("Play") else "I do not know."
    )
    tasks = [{"prompt": "Play."}, {"prompt": "Rest."}]
    model = Model("m", endpoint.url, tools=False)
    summary = evaluate("gym:MountainCar-v0", tmp_path, model, tasks=tasks, max_steps=8)
    ends = [(row["end"], row["return"]) for row in read_rollouts(tmp_path)]
    assert ends == [("stopped", -8), ("forfeit", None)]  # Refusals save no steps.
    assert (summary["mean_return"], summary["forfeits"], summary["refused_actions"]) == (-8, 1, 8)
    assert shown(summary)["mean return"] == ("-8", "leaves out forfeits: 1")


@pytest.mark.parametrize(("lowest", "mean"), [(-3, -1), (None, 1)])
def test_a_forfeit_never_passes_and_counts_as_the_lowest(quiz, tmp_path, lowest, mean):
    tasks, options = [{"note": "refuse"}, {}], {"bounds": [lowest, None]}
    summary = evaluate(quiz, tmp_path, as_noted, tasks=tasks, options=options, pass_threshold=-9)
    row, _ = read_rollouts(tmp_path)
    assert (row["end"], row["return"], row["refused_actions"]) == ("forfeit", lowest, 5)
    assert (summary["mean_return"], summary["pass_at_k"]) == (mean, {"1": 0.5})
    assert (summary["forfeits_left_out"], summary["open_rollouts"]) == (lowest is None, 0)


def test_only_refusals_in_a_row_are_a_forfeit(quiz, endpoint, tmp_path):
    script(endpoint, *map(says, [*["refuse"] * 4, "no", *["refuse"] * 4, "7"]))
    summary = evaluate(quiz, tmp_path, Model("m", endpoint.url), options={"number": 7, "tries": 2})
    assert (summary["mean_return"], summary["refused_actions"], summary["forfeits"]) == (1, 8, 0)


@pytest.mark.parametrize(
    ("first", "cost", "lowest"), [("no", 1, None), ("no", 0, -9), ("refuse", 0, 0)]
)
def test_filling_the_context_is_no_way_out(quiz, endpoint, tmp_path, first, cost, lowest):
    script(endpoint, says(first), FULL)
    options = {"tries": 9, "cost": cost, "bounds": [lowest, 1]}
    summary = evaluate(quiz, tmp_path, Model("m", endpoint.url), options=options)
    assert (summary["ends"], summary["forfeits"]) == ({"context_full": 1}, 1)
    assert summary["mean_return"] == lowest


def test_a_policy_that_raises_is_an_error_that_counts_against_it(quiz, tmp_path):
    def only_even(observation):
        return str(observation.number // (1 - observation.number % 2))

    tasks = [{"number": number, "bounds": [0, 1]} for number in (1, 2, 3, 5)]
    summary = evaluate(quiz, tmp_path, only_even, tasks=tasks)
    assert (summary["mean_return"], summary["pass_at_k"]) == (0.25, {"1": 0.25})
    assert (summary["faults"], summary["open_rollouts"]) == ({"player": 3}, 0)


@pytest.mark.extended
def test_chess_refuses_in_its_observation_and_that_is_a_forfeit_too(tmp_path):
    fools_mate = ["f3", "e5", "g4", "Qh4"]
    fumbling = [one for move in ("e4", "e5", "d4", "d5", "c4", "c5") for one in [*"????", move]]
    moves = iter([*"?????", "?", *fools_mate, *fumbling])
    evaluate("chess_env", tmp_path, lambda seen: next(moves), tasks=3, options={"opponent": None})
    rows = list(read_rollouts(tmp_path))
    assert rows[0]["bounds"] == [-2, 1]  # Ten refused moves and then a loss.
    # The last never has five in a row, and ends when its penalties pass a forfeit's.
    found = [(row["end"], row["refused_actions"], row["return"]) for row in rows]
    assert found == [("forfeit", 5, -2), ("terminated", 1, 0.9), ("forfeit", 21, -2)]


@pytest.mark.extended
def test_openspiel_declares_its_utilities():
    with connect("openspiel:kuhn_poker").sync() as env:
        described = env.describe()
    assert (described.lowest_return, described.highest_return) == (-2, 2)


@pytest.mark.parametrize(
    ("bounds", "mean_range", "headline"),
    [
        ([0, 1], [0.25, 1], "0.25 to 1"),
        ([0, None], [0.25, None], "0.25 or more"),
        ([None, None], [None, None], "unknown"),
    ],
)
def test_errors_leave_each_figure_a_range(quiz, tmp_path, capsys, bounds, mean_range, headline):
    lines = [json.dumps({"note": note, "bounds": bounds}) for note in [None, *["raise"] * 3]]
    (tasks := tmp_path / "tasks.jsonl").write_text("\n".join(lines))
    flags = ["--tasks", str(tasks), "--policy", "tests.evaluation.quiz:as_noted"]
    assert main(["eval", quiz, "--out", str(tmp_path / "out"), *flags]) == 1
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["mean_return_range"] == mean_range
    assert summary["pass_at_k_range"] == {"1": [0.25, 1]}
    for text in (capsys.readouterr().out, (tmp_path / "out/report.html").read_text()):
        assert headline in text and "25.0% to 100.0%" in text


def summary_of(tasks, bounds=(None, None), count=None):
    rows = [
        {"task": task, "status": "error" if value is None else "ok", "return": value}
        | {"start": "", "end": "terminated", "error": "broke", "bounds": bounds}
        for task, values in enumerate(tasks)
        for value in values
    ]
    settings = {"environment": "e", "model": None, "policy": "p", "rollouts": len(tasks[0])}
    return summarise(rows, settings | {"tasks": {"count": count or len(tasks)}}, threshold=1)[0]


def test_a_range_ends_at_the_worst_and_the_best_that_the_open_rollouts_could_do():
    """Two rollouts broke, and a whole task was never played."""
    summary = summary_of([[1, 0, None], [0, None, 0]], (0, 1), count=3)
    for side, value in enumerate((0, 1)):
        filled = summary_of([[1, 0, value], [0, value, 0], [value] * 3], (0, 1))
        assert summary["mean_return_range"][side] == pytest.approx(filled["mean_return"])
        ends = {k: pair[side] for k, pair in summary["pass_at_k_range"].items()}
        assert ends == pytest.approx(filled["pass_at_k"])
        assert filled["mean_return_range"] is filled["pass_at_k_range"] is None


@pytest.mark.parametrize(
    ("returns", "bounds", "interval"),
    [
        ([0, 1, 0, 1], (None, None), [0, 1]),
        ([0, 1, 0, 1], (-1, 1), [-0.4187, 1]),
        ([-2, 2, 1], (-2, 2), [-2, 2]),
        ([5, 6, 5, 6], (None, None), [4.5813, 6.4187]),
        ([1] * 10, (0, 1), [0.6915, 1]),
        ([0] * 10, (0, 1), [0, 0.3085]),
        ([1] * 10, (-1, 1), [0.3830, 1]),
        ([0] * 10, (-2, 1), [-0.6170, 0.3085]),
        ([1, 1], (None, None), None),
    ],
)
def test_the_interval_stays_within_what_is_possible(returns, bounds, interval):
    summary = summary_of([[one] for one in returns], bounds)
    assert summary["mean_return_interval"] == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize("version", [1, 2])
def test_a_kept_folder_gives_the_figures_that_it_stored(version):
    folder = FIXTURES / f"version_{version}"
    header, stored = read_header(folder), json.loads((folder / "summary.json").read_text())
    summary, _ = summarise(read_rollouts(folder), header["settings"], 1)
    if version == 1:  # Its interval reached past what is possible.
        del stored["mean_return_interval"]
    assert header["version"] == version and summary.items() >= stored.items()
    assert " to " in shown(summary)["pass@1"][0]


KEPT = {
    "tasks": [{"name": "known", "number": 7, "bounds": [0, 1]}, {"name": "open", "number": 8}],
    "rollouts": 3,
    "max_refusals": 2,
    "concurrency": 1,
}


def test_version_2_resumes_and_keeps_its_forfeits(quiz, endpoint, tmp_path):
    folder = shutil.copytree(FIXTURES / "version_2", tmp_path / "run")
    before = list(read_rollouts(folder))
    assert [row["return"] for row in before] == [1, 0, 0, None, 1, None]
    script(endpoint, calls(("step", {"answer": "8"})))
    summary = evaluate(quiz, folder, Model("stand-in", endpoint.url), **KEPT)
    assert list(read_rollouts(folder))[:5] == before[:5]
    assert (summary["forfeits"], summary["errors"], summary["mean_return"]) == (2, 0, 0.6)
