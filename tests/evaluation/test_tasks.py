"""Tasks' columns become the options that they spell, and name their tasks."""

import gzip
import json

import pytest

from openenv.adapters.columns import as_options
from openenv.core.env.description import ServedDescription
from openenv.errors import InvalidRequest
from openenv.evaluation import evaluate, read_rollouts
from openenv.evaluation.tasks import read_tasks, split_tasks, task_name

TEXT = {"anyOf": [{"type": "string"}, {"type": "null"}]}
OPTIONS = {"answer": TEXT, "code": TEXT, "max_steps": {"type": "integer"}, "anything": {}}
DESCRIPTION = ServedDescription(episode_options=OPTIONS)


def read(tmp_path, text):
    (tmp_path / "tasks").write_text(text)
    return read_tasks(tmp_path / "tasks", DESCRIPTION)


@pytest.mark.parametrize("written", ["42", "3.10", "1e3", "true", "-0.0"])
def test_a_text_option_gets_a_value_as_it_was_written(tmp_path, written):
    expected = [{"answer": written, "anything": json.loads(written)}]
    task = f'{{"Answer": {written}, "anything": {written}}}'
    for text in (task, f"```json\n[{task}]\n```\n", f"Answer,anything\n{written},{written}"):
        assert read(tmp_path, text) == expected


def test_a_gzipped_file_with_numbers_as_text_is_played(quiz, tmp_path):
    (tmp_path / "tasks.jsonl.gz").write_bytes(gzip.compress(b'{"number": "7", "tries": "2"}'))
    summary = evaluate(quiz, tmp_path / "run", lambda seen: "7", tasks=tmp_path / "tasks.jsonl.gz")
    assert summary["mean_return"] == 1


def test_quotes_keep_a_cell_as_written(tmp_path):
    rows = ['" a ""b"" ", "    return x\n"," 3 "', ' a "b" ,"\n\tx,""y""\n\n", 4 ', '"",  c ,']
    assert read(tmp_path, "\n".join(['" Answer ",code,Max Steps', *rows])) == [
        {"answer": ' a "b" ', "code": "    return x\n", "max_steps": 3},
        {"answer": 'a "b"', "code": '\n\tx,"y"\n\n', "max_steps": 4},
        {"code": "c"},
    ]


def test_a_column_is_never_matched_by_a_guess():
    row = {"Max-Steps": 1, "max_steps": None, "Other": 2}
    assert as_options(row, DESCRIPTION) == {"max_steps": 1, "Other": 2}
    with pytest.raises(InvalidRequest, match="'CODE' and 'code' both give the option 'code'"):
        as_options({"CODE": "a", "code": "b"}, DESCRIPTION)
    both = ServedDescription(episode_options={"n": {}, "N": {}})
    assert as_options({"n": 1, "N": 2, "n_": 3}, both) == {"n": 1, "N": 2, "n_": 3}


@pytest.mark.extended
def test_the_column_fen_sets_the_position(tmp_path):
    task = {"FEN": "6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1", "Task ID": "back rank", "rating": 600}
    with pytest.warns(UserWarning) as caught:
        summary = evaluate("chess_env", tmp_path, lambda seen: "Ra8", tasks=[task], max_steps=1)
    assert (summary["mean_return"], summary["ignored_columns"]) == (1, ["Task ID", "rating"])
    assert [one for one in caught if "'rating'" in str(one.message)]
    assert [row["name"] for row in read_rollouts(tmp_path)] == ["back rank"]


def test_a_split_that_is_played_by_index_keeps_its_names():
    class Env:
        def splits(self):
            return ["test"]

        def tasks(self, split):
            return [{"task_id": "HumanEval/0"}, {"id": 0, "name": ""}, {}]

    tasks = split_tasks(Env(), "test", ServedDescription(episode_options={"index": {}}))
    assert tasks == [{"index": 0}, {"index": 1}, {"index": 2}]
    assert list(map(task_name, tasks)) == ["HumanEval/0", "0", None]
