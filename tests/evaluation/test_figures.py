"""pass@k and the interval against worked cases, and task files as people save them."""

import itertools
import json

import pytest
from scipy import stats

from openenv.core.env.description import ServedDescription
from openenv.errors import InvalidRequest
from openenv.evaluation.summary import mean_interval, pass_at_k, summarise
from openenv.evaluation.tasks import read_tasks


def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_pass():
    assert pass_at_k(10, 3, 5) == pytest.approx(1 - 21 / 252)
    for passed, k in itertools.product(range(7), range(1, 7)):
        draws = [any(one) for one in itertools.combinations([1] * passed + [0] * (6 - passed), k)]
        assert pass_at_k(6, passed, k) == pytest.approx(sum(draws) / len(draws))


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 12, 200])
def test_the_interval_is_students_and_copies_of_a_rollout_do_not_narrow_it(count):
    values = [index**2 % 7 for index in range(count)]
    expected = pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()), abs=1e-3)
    assert mean_interval([[one] for one in values]) == expected
    assert mean_interval([[one] * 8 for one in values]) == expected
    assert mean_interval([values]) == expected
    assert mean_interval([values[:1]]) is None


def test_a_summary_of_a_worked_case():
    returns = [[1, 0, 0, 0], [1, 1, 0, None], [0, 0, 0, 0]]
    rows = [
        {"task": task, "status": "error" if value is None else "ok", "return": value}
        | {"start": "", "end": "terminated", "error": "broke"}
        for task, values in enumerate(returns)
        for value in values
    ]
    settings = {"environment": "e", "model": None, "policy": "p", "rollouts": 4}
    summary, _ = summarise(rows, settings | {"tasks": {"count": 3}}, threshold=1)
    assert (summary["rollouts"], summary["errors"], summary["mean_return"]) == (12, 1, 3 / 11)
    expected = {"1": (1 / 4 + 2 / 3) / 3, "2": (1 / 2 + 1) / 3, "3": (3 / 4 + 1) / 3, "4": 1 / 2}
    assert summary["pass_at_k"] == pytest.approx(expected)


TASKS = [{"prompt": "Größe, 2", "code": "007", "size": 3, "tags": ["a"]}, {"code": "12"}]
TABLE = 'prompt,code,size,tags\n"Größe, 2",007,3,"[""a""]"\n,12,,\n'
LINES = "".join(json.dumps(task, ensure_ascii=False) + "\n" for task in TASKS)


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "tasks").write_text(text, encoding, newline="\r\n")
    options = {"code": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "tags": {}}
    options["size"] = {"type": "integer"}
    return read_tasks(tmp_path / "tasks", ServedDescription(episode_options=options))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        LINES,
        "\n" + LINES.replace("\n", "\n\n"),
        json.dumps(TASKS, indent=2),
        TABLE,
        f"```csv\n{TABLE}```\n",
        "My tasks\n\n" + TABLE.replace(",3,", ",3.0,"),
        "\n" + TABLE + ",,,\nprompt,code,size,tags\n",
        'sep=;\nPrompt; Code ;SIZE;tags;\nGröße, 2;007;3;"[""a""]";\n;12\n',
    ],
)
def test_task_files_as_people_save_them(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == TASKS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LINES + "{'code': 1}", "Line 3 .* is not JSON"),
        (LINES + "7", "Line 3 .* is not an object"),
        ("code,size\n1,2\n1,2,3\n", "Line 3 .* has 3 cells"),
        ('Title\ncode,size\n1,"1,200"\n', "Line 3 .* its size is '1,200'"),
        ("code;size\n1;2.000\n", "Write a whole number"),
        ("code,tags,size\nTotal,,9\n", "row of totals"),
        ("code,Code\n1,2\n", "'code' twice"),
        ('code\n"open\n', "Line 2"),
        ("PK\x03\x04\0\0", "is not text"),
        ("code\n1\n2\0", "line 3 holds a NUL"),
        ("[{},\n {},\n [], {}]", "Line 3 .* is not an object"),
        pytest.param("{}\n" + "[" * 100_000, "Line 2 .* cannot be read", id="deep"),
    ],
)
def test_a_malformed_task_file_is_refused_by_its_line(tmp_path, text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        read(tmp_path, text)
