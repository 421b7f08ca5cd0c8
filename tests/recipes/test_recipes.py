"""Runs the manual's recipes with the real frameworks, against a model that knows one answer."""

import json

import pytest
from inspect_ai.log import read_eval_log

from tests.dependencies.support import uv
from tests.support import manual
from tests.support.endpoint import running_endpoint, says
from tests.support.servers import ROOT, running_server

PAGE = ROOT / "docs/guides/llm-trainers.md"


def completion(request):
    reply = says("42", index=0)
    reply["usage"]["total_tokens"] = 13
    kind = "chat.completion"
    if request.get("stream"):
        (choice,), kind = reply["choices"], "chat.completion.chunk"
        choice["delta"] = choice.pop("message")
    return reply | {"id": "one", "object": kind, "created": 0, "model": "my-model"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    manual.save_files(PAGE, folder := tmp_path_factory.mktemp("recipes"))
    return folder


@pytest.fixture(scope="module")
def on_our_ports(folder):
    with running_server("quiz:app", cwd=folder) as quiz, running_endpoint(completion) as model:

        def moved(text):
            text = text.replace("http://127.0.0.1:8000", quiz.url)
            return text.replace("http://127.0.0.1:8001/v1", model.url)

        for name in ("verifiers.toml", "inspect_task.py"):
            (folder / name).write_text(moved((folder / name).read_text()))
        yield moved


@pytest.fixture
def run(folder, on_our_ports, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("LOCAL_API_KEY", "unused")

    def run(program):
        lines = manual.code(PAGE, "sh", __file__).splitlines()
        (line,) = [one for one in lines if one.startswith(program)]
        manual._run(["bash", "-c", on_our_ports(line)], folder)

    return run


def test_verifiers(run, folder):
    run("vf-eval")
    (path,) = folder.glob("outputs/**/traces.jsonl")
    traces = [json.loads(line)["traces"][0] for line in path.read_text().splitlines()]
    assert sorted(trace["rewards"]["openenv_reward"]["score"] for trace in traces) == [0, 1]


def test_inspect(run, folder, monkeypatch):
    # Inspect's provider needs a later openai than verifiers admits.
    uv(
        "pip",
        "install",
        "--target",
        folder / "later",
        "--no-deps",
        "-c",
        "constraints.txt",
        "openai",
    )
    monkeypatch.setenv("PYTHONPATH", str(folder / "later"))
    run("inspect")
    (path,) = folder.glob("logs/*.eval")
    assert [one.scores["episode_return"].value for one in read_eval_log(path).samples] == [1, 0]


def test_skyrl_gym(folder, on_our_ports):
    manual.run_python(on_our_ports(manual.code(PAGE, "python", __file__)), folder)
