"""``openenv export``, and the folder that version 1 wrote. tests/torch has TRL's trainers."""

import json
import shutil
from pathlib import Path

import pytest

from openenv.cli import main
from openenv.evaluation import Model, evaluate, read_rollouts
from tests.support.endpoint import says

#: Never written again. Task 0's returns are 1, 0 and 0, the last with a malformed call. Task 1 has
#: a wrong answer, a timeout and an error.
VERSION_1 = Path(__file__).with_name("fixtures") / "version_1"
TASKS = [{"prompt": "Say the number.", "number": 7}, {"number": 8, "note": "Größe"}]


def export(tmp_path, *flags, source=VERSION_1):
    out = tmp_path / "data" / "train.jsonl"
    status = main(["export", str(source), "--out", str(out), "--format", *flags])
    return None if status else [json.loads(line) for line in out.read_bytes().splitlines()]


def answers(messages):
    return [call["function"]["arguments"] for one in messages for call in one.get("tool_calls", ())]


def test_version_1_opens_and_resumes(quiz, endpoint, tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "run")
    before = list(read_rollouts(folder))
    assert [row["return"] for row in before] == [1, 0, 0, 0, 0, None]
    endpoint.answer = lambda request: says("8")
    model = Model("stand-in", endpoint.url)
    summary = evaluate(quiz, folder, model, tasks=TASKS, rollouts=3, options={"tries": 1})
    assert list(read_rollouts(folder))[:5] == before[:5]
    assert (summary["timeouts"], summary["errors"], summary["pass_at_k"]["3"]) == (1, 0, 1)


def test_sft_has_the_rollouts_that_ended_well(tmp_path):
    examples = export(tmp_path, "sft")
    assert [answers(one["messages"]) for one in examples] == [[{"answer": n}] for n in "713"]
    assert [one["role"] for one in examples[0]["messages"]] == ["user", "assistant"]
    assert json.loads(examples[0]["tools"])[0]["function"]["name"] == "step"
    assert export(tmp_path, "sft", "--min-return", "1") == examples[:1]


def test_dpo_pairs_rollouts_of_one_task_whose_returns_differ(tmp_path):
    (pair,) = export(tmp_path, "dpo")
    assert pair["prompt"] == [{"role": "user", "content": 'Say the number.\n\n{"number": 7}'}]
    assert answers(pair["chosen"] + pair["rejected"]) == [{"answer": "7"}, {"answer": "1"}]


def test_grpo_has_each_tasks_prompt_and_options(tmp_path):
    first, second = export(tmp_path, "grpo")
    prompt = [{"role": "user", "content": "Say the number."}]
    assert first == {"prompt": prompt, "tries": 1, "seed": 0, "number": 7, "note": None}
    assert (second["seed"], second["note"]) == (1, "Größe")


def test_an_empty_export_is_refused_and_keeps_the_earlier_file(tmp_path, capsys):
    export(tmp_path, "sft")
    assert export(tmp_path, "sft", "--min-return", "2") is None
    assert "has a return of 2 or more" in capsys.readouterr().err
    assert len((tmp_path / "data/train.jsonl").read_bytes().splitlines()) == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"version": 3}, "Upgrade openenv-runtime"), ({"settings": {}}, "holds no conversations")],
)
def test_what_cannot_be_exported_says_why(tmp_path, capsys, change, cause):
    header = json.loads((VERSION_1 / "evaluation.json").read_text())
    (tmp_path / "evaluation.json").write_text(json.dumps(header | change))
    assert export(tmp_path, "sft", source=tmp_path) is None
    assert cause in capsys.readouterr().err


def test_an_export_cannot_overwrite_its_source(tmp_path, capsys):
    folder = shutil.copytree(VERSION_1, tmp_path / "run")
    assert main(["export", str(folder), "--format=sft", f"--out={folder}/rollouts.jsonl"]) == 1
    assert "belongs to the evaluation" in capsys.readouterr().err
