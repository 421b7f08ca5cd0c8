"""``openenv compare``, and what its page and the report show."""

import json

import pytest
from bs4 import BeautifulSoup
from scipy import stats

from openenv.cli import main
from openenv.errors import InvalidRequest
from openenv.evaluation import Model, compare, evaluate, read_rollouts
from openenv.evaluation.report import report_lines
from openenv.evaluation.summary import summarise
from tests.evaluation.test_exporting import REFUSALS, VERSION_1
from tests.support.endpoint import calls, says

TASKS = [{"task_id": f"sum/{number}", "number": number} for number in range(8)]
pytestmark = pytest.mark.filterwarnings("ignore:The tasks'")


@pytest.fixture(scope="module")
def runs(quiz, tmp_path_factory):
    """In each run, the answers that are not right. The last has its tasks in another order."""
    folder = tmp_path_factory.mktemp("runs")
    for name, answers, tasks in [
        ("weak", dict.fromkeys(range(7), "no"), TASKS),
        ("shy", dict.fromkeys(range(7), "refuse"), TASKS),
        ("broken", dict.fromkeys(range(5), "raise"), TASKS),
        ("strong", {7: "no"}, TASKS[::-1]),
    ]:

        def policy(seen, answers=answers):
            return answers.get(seen.number, str(seen.number))

        evaluate(quiz, folder / name, policy, tasks=tasks, concurrency=4)
    return folder


def page_of(path):
    return BeautifulSoup(path.read_text(), "html.parser")


def test_the_difference_and_its_interval_are_the_paired_t_tests(runs, capsys):
    assert main(["compare", str(runs / "weak"), str(runs / "strong"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    low, high = stats.ttest_rel([1] * 7 + [0], [0] * 7 + [1]).confidence_interval()
    assert (result["difference"], result["verdict"], high > 1) == (0.75, "better", True)
    assert result["difference_interval"] == pytest.approx([low, 1], abs=1e-3)
    differing = {one["name"]: one["mean_returns"] for one in result["different_tasks"]}
    assert differing == {f"sum/{n}": [0, 1] for n in range(7)} | {"sum/7": [1, 0]}
    back = compare([runs / "strong", runs / "weak"])
    assert (back["difference"], back["verdict"], back["worse_tasks"]) == (-0.75, "worse", 7)


def test_a_player_that_does_not_play_is_never_ahead(runs, capsys):
    assert main(["compare", str(runs / "weak"), str(runs / "shy")]) == 0
    mean, left_out = (line.split() for line in capsys.readouterr().out.splitlines()[2:4])
    assert (mean[-2:], " ".join(left_out)) == (["0.125", "1"], "forfeits left out of it 0 7")
    result = compare([runs / "weak", runs / "shy"])
    assert (result["verdict"], result["forfeits_left_out"]) == ("unclear", 7)
    assert (result["better_tasks"], result["worse_tasks"]) == (0, 7)
    assert compare([runs / "strong", runs / "shy"])["pass_difference"] == -0.75


def test_errors_leave_the_verdict_open(runs, capsys):
    assert main(["compare", *(str(runs / name) for name in ("weak", "broken", "strong"))]) == 0
    printed = capsys.readouterr().out
    assert "No clear difference in return between broken and weak" in printed
    assert "unknown  +0.6667 without the errors" in printed and "only errors on them: 5" in printed
    assert "+25.0% to +87.5%  +66.7% without the errors" in printed
    assert "strong is better than weak" in printed and "sum/7" in printed


def test_declared_bounds_give_the_range_that_errors_leave(runs, tmp_path):
    for name in ("weak", "broken"):
        (tmp_path / name).mkdir()
        for file in ("evaluation.json", "rollouts.jsonl"):
            text = (runs / name / file).read_text().replace("[null, null]", "[0, 1]")
            (tmp_path / name / file).write_text(text)
    result = compare([tmp_path / "weak", tmp_path / "broken"])
    assert result["difference_range"] == result["pass_difference_range"] == [2 / 8, 7 / 8]
    assert result["verdict"] == "unclear"


def test_tasks_without_names_are_paired_by_their_seeds(quiz, tmp_path):
    for name, seed in [("a", 0), ("b", 2), ("c", 9)]:
        evaluate(quiz, tmp_path / name, lambda seen: str(seen.number), tasks=4, seed=seed)
    result = compare([tmp_path / "a", tmp_path / "b"])
    assert (result["paired_tasks"], result["different_settings"]) == (2, {"seed": [0, 2]})
    assert result["notes"][0].endswith("not both have played them: 2.")
    with pytest.raises(InvalidRequest, match="no task in common"):
        compare([tmp_path / "a", tmp_path / "c"])


@pytest.mark.extended
def test_a_setting_that_only_one_run_has_is_shown(tmp_path, capsys):
    evaluate("openspiel:kuhn_poker", tmp_path / "a", tasks=2, others="random")
    evaluate("openspiel:kuhn_poker", tmp_path / "b", tasks=2, others=lambda _: 1, seat="player_1")
    assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b")]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "seat unset player_1" in printed
    assert "different seats" in printed and "different opponents" in printed


def test_folders_of_version_1_compare_by_todays_rules(tmp_path):
    result = compare([VERSION_1, VERSION_1])
    stored = json.loads((VERSION_1 / "summary.json").read_text())
    assert (result["difference"], result["runs"][0]["mean_return"]) == (0, stored["mean_return"])
    run = compare([REFUSALS, REFUSALS])["runs"][0]
    assert (run["forfeits"], run["faults"], run["cut_replies"]) == (2, {"endpoint": 1}, 1)


def test_what_cannot_be_compared_says_why(runs, tmp_path, capsys):
    weak = runs / "weak"
    header = (weak / "evaluation.json").read_text()
    (tmp_path / "evaluation.json").write_text(header.replace('"quiz"', '"chess"'))
    for words, cause in [
        ([weak], "two evaluations or more"),
        ([weak, runs], "holds no evaluation"),
        ([weak, tmp_path], "played chess"),
        ([weak, weak, "--out", weak / "report.html"], "belongs to the evaluation"),
    ]:
        assert main(["compare", *map(str, words)]) == 1
        assert cause in capsys.readouterr().err


def test_a_report_names_tasks_and_hides_no_rollout(runs):
    shy, broken = (page_of(runs / name / "report.html") for name in ("shy", "broken"))
    assert [one.text for one in shy.select(".task .name")] == [one["task_id"] for one in TASKS]
    cards = {one.contents[0]: one.b.text for one in shy.select(".figures > div")}
    assert (cards["forfeits"], cards["pass@1"]) == ("7", "12.5%")
    assert len(shy.select(".task.forfeits")) == 7
    assert "37.5% to 100.0%" in broken.select_one(".figures").text


def test_code_and_reasoning_are_text_on_both_pages_and_in_the_terminal(
    quiz, endpoint, tmp_path, capsys
):
    text = '</pre></table><script>alert(1)</script><img src="x">\x1b[2J'
    code = f"def f():\n    return '{text}'\n"
    guess = calls(("step", {"answer": code}))
    guess["choices"][0]["message"]["reasoning_content"] = text
    folders = [tmp_path / "<i>", tmp_path / "b"]
    for folder, reply in zip(folders, [guess, says("7")], strict=True):
        endpoint.answer = lambda request, reply=reply: reply
        model = Model(text, endpoint.url, system=text + folder.name)
        evaluate(quiz, folder, model, tasks=[{"name": text, "number": 7, "note": code}])
    assert main(["compare", *map(str, folders), "--out", str(tmp_path / "page.html")]) == 0
    assert "\x1b" not in capsys.readouterr().out
    for page in map(page_of, [tmp_path / "page.html", folders[0] / "report.html"]):
        assert not page.select("script, img, link, a, [src]")
        assert page.select_one(".name").text == page.select_one(".reasoning pre").text == text
        assert page.select_one(".call pre").text == code
        assert "def f():\n    return" in page.select(".message")[1].text
        assert "\\n" not in "".join(one.text for one in page.select(".task"))


def test_the_histogram_holds_every_return_between_round_edges():
    row = next(read_rollouts(VERSION_1))
    rows = [row | {"task": task, "return": (task - 7) / 10} for task in range(20)]
    settings = json.loads((VERSION_1 / "evaluation.json").read_text())["settings"]
    settings |= {"rollouts": 1, "tasks": {"count": 20}}
    summary, tasks = summarise(rows, settings, 1)
    page = BeautifulSoup("".join(report_lines(summary, settings, tasks, rows)), "html.parser")
    bars = [[one.text for one in bar.select("small")] for bar in page.select(".histogram > div")]
    assert bars[:2] + bars[-1:] == [["1", "≥-0.8"], ["2", "≥-0.6"], ["1", "≥1.2"]]
    assert sum(int(count) for count, _ in bars) == 20


@pytest.mark.extended
def test_a_report_says_who_sat_where(tmp_path):
    evaluate("openspiel:kuhn_poker", tmp_path, rollouts=2, others="random")
    page = page_of(tmp_path / "report.html")
    seats = [one.text.partition(" · ")[0] for one in page.select(".rollout summary small")]
    assert seats == ["as player_0", "as player_1"]
    assert page.select_one(".subtitle").text.endswith("against random")
