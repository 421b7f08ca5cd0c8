"""``openenv export``, and the folder that version 1 wrote. tests/torch has TRL's trainers."""

import json
import shutil
from pathlib import Path

import pytest

from openenv.cli import main
from openenv.errors import InvalidRequest
from openenv.evaluation import Model, evaluate, exporting, read_rollouts
from tests.evaluation.quiz import TARGET
from tests.providers.support import PROBE
from tests.support.endpoint import calls, says

#: Never written again. Task 0's returns are 1, 0 and 0, the last with a malformed call. Task 1 has
#: a wrong answer, a timeout and an error.
VERSION_1 = Path(__file__).with_name("fixtures") / "version_1"
#: Written by version 1. Task 0 has an answer with reasoning, an abort and a cut reply, which each
#: earned 1. Task 1 has a wrong answer, and two rollouts whose every action was refused.
REFUSALS = VERSION_1.with_name("version_1_refusals")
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


def test_no_export_and_no_page_is_pushed_unasked(tmp_path, capsys):
    project = shutil.copytree(PROBE, tmp_path / "project")
    exports = [f"{name}.txt" for name in ("dpo", "grpo", "sft")]
    for name in exports:
        main(["export", str(VERSION_1), f"--out={project / name}", f"--format={name[:-4]}"])
    runs = [str(VERSION_1), str(shutil.copytree(VERSION_1, tmp_path / "again"))]
    assert main(["compare", *runs, f"--out={project / 'which.html'}"]) == 0
    shutil.copy(VERSION_1 / "rollouts.jsonl", project / "kept.jsonl")
    (project / "tasks.jsonl").write_text('{"prompt": "Say it.", "messages": ["hello"]}\n')
    push = ["push", str(project), "--space", "lab/probe", "--dry-run"]
    capsys.readouterr()
    assert main(push) == 1
    said = capsys.readouterr().err.splitlines()
    assert [line.split(":")[0].strip() for line in said if "conversations" in line] == exports
    assert main([*push, *(f"--allow={name}" for name in exports)]) == 0
    sent = set(capsys.readouterr().out.split())
    assert sent >= {*exports, "tasks.jsonl"} and not sent & {"which.html", "kept.jsonl"}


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


def test_a_forfeit_an_abort_and_a_cut_reply_of_version_1_are_no_examples(tmp_path):
    assert [row["return"] for row in read_rollouts(REFUSALS)] == [1, 1, 1, 0, 0, 0]
    first, second = (one["messages"][-1] for one in export(tmp_path, "sft", source=REFUSALS))
    assert (first["reasoning_content"], second["content"]) == ("It shows 7.", "1")


def played(quiz, endpoint, folder, *replies, **keywords):
    waiting = iter(replies)
    endpoint.answer = lambda request: next(waiting)
    model = Model("m", endpoint.url, retries=0)
    evaluate(quiz, folder, model, tasks=[{"number": 7}], concurrency=1, **keywords)
    return folder


def test_only_play_is_exported(quiz, endpoint, tmp_path):
    forfeit, cut = [says("refuse")] * 5, [says("7", finish_reason="length"), says("7")]
    replies = [*forfeit, says("7", finish_reason="abort"), *cut, says("1")]
    folder = played(quiz, endpoint, tmp_path / "run", *replies, rollouts=4)
    assert [row["return"] for row in read_rollouts(folder)] == [None, None, 1, 0]
    (example,) = export(tmp_path, "sft", source=folder)
    assert example["messages"][-1] == {"role": "assistant", "content": "1"}
    assert export(tmp_path, "dpo", source=folder) is None
    assert len(export(tmp_path, "grpo", source=folder)) == 1


@pytest.mark.parametrize(
    "thinking",
    [
        {"reasoning_content": "Hm."},
        {"reasoning": "Hm."},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
    ],
)
def test_reasoning_and_tool_messages_have_trls_form(quiz, endpoint, tmp_path, thinking):
    first = calls(("guess", {"answer": "1"}), ("step", {"answer": "2"}))
    first["choices"][0]["message"] |= thinking
    folder = played(quiz, endpoint, tmp_path / "run", first, says("7"), options={"tries": 3})
    (example,) = export(tmp_path, "sft", source=folder)
    *_, reply, refused, taken, _ = example["messages"]
    assert (reply["reasoning_content"], reply["content"]) == ("Hm.", "")
    function = {"name": "step", "arguments": {"answer": "2"}}
    assert reply["tool_calls"][1] == {"id": "id1", "type": "function", "function": function}
    assert (refused["name"], refused["tool_call_id"]) == ("guess", "id0")
    result = {"role": "tool", "name": "step", "tool_call_id": "id1", "content": '{"number": 7}'}
    assert taken == result


def test_a_preference_is_within_one_seat(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "run")
    rows = [row | {"seat": f"player_{row['rollout']}"} for row in read_rollouts(folder)]
    (folder / "rollouts.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    assert export(tmp_path, "dpo", source=folder) is None


def test_two_exports_to_one_file_leave_one_whole(tmp_path, monkeypatch):
    def with_another_halfway(folder):
        monkeypatch.undo()
        for row in read_rollouts(folder):
            yield row
            assert len(export(tmp_path, "sft", "--min-return", "1")) == 1

    whole = export(tmp_path, "sft")
    monkeypatch.setattr(exporting, "read_rollouts", with_another_halfway)
    assert export(tmp_path, "sft") == whole
    assert [one.name for one in (tmp_path / "data").iterdir()] == ["train.jsonl"]


@pytest.mark.extended
@pytest.mark.extended
def test_version_1_resumes_though_gymnasiums_tool_now_names_its_space(endpoint, tmp_path):
    endpoint.answer = lambda request: calls(("step", {"action": 0}))
    run = ("gym:Blackjack-v1", tmp_path, Model("m", endpoint.url))
    evaluate(*run)
    header = json.loads((path := tmp_path / "evaluation.json").read_text())
    action = header["settings"]["tools"][0]["function"]["parameters"]["properties"]["action"]
    action["description"] = "A member of the action space, which /description gives"
    path.write_text(json.dumps(header))
    with pytest.raises(InvalidRequest, match="tools changed"):
        evaluate(*run)
    path.write_text(json.dumps(header | {"version": 1}))
    assert evaluate(*run)["rollouts"] == 1


def test_resuming_version_1_plays_an_abort_again_and_marks_forfeits(endpoint, tmp_path):
    folder = shutil.copytree(REFUSALS, tmp_path / "run")
    endpoint.answer = lambda request: says("2")
    tasks = [{"number": 7}, {"number": 8, "note": "def f():\n    return 8"}]
    evaluate(TARGET, folder, Model("stand-in", endpoint.url), tasks=tasks, rollouts=3, max_steps=6)
    rows = list(read_rollouts(folder))
    assert [row["return"] for row in rows] == [1, 0, 1, 0, None, None]
    assert [row["rewards_earned"] for row in rows if row.get("forfeit")] == [0, 0]
