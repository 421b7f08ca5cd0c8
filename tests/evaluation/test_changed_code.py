"""Resuming notices a change to the environment's code or the policy's."""

import shutil
import sys
from pathlib import Path

import httpx
import pytest

from openenv.cli import main
from openenv.core import GenericEnvClient
from openenv.core.containers.runtime import LocalProcessProvider
from openenv.errors import InvalidRequest
from openenv.evaluation import evaluate
from openenv.evaluation.code import code_changes, code_digests
from tests.support.servers import running_command, running_server, running_uvicorn


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files in a working directory, whose modules are forgotten afterwards."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield write
    for name in [one for one in sys.modules if one.startswith("edited")]:
        del sys.modules[name]


def changes(edit, target=None, **players):
    before = code_digests(target, **players)
    edit()
    return list(code_changes(before, code_digests(target, **players)))


def test_an_edited_policy_is_refused_by_name_and_can_be_let_through(quiz, project, capsys):
    policy = "from edited_tables import ANSWER\ndef act(seen): return ANSWER"
    project({"edited.py": policy, "edited_tables.py": "ANSWER = '1'"})
    command = ["eval", quiz, "--out", "run", "--policy", "edited:act"]
    assert main(command) == main(command) == 0
    project({"edited_tables.py": "ANSWER = '2'"})
    assert main(command) == 1
    assert "the policy's edited_tables.py has changed" in capsys.readouterr().err
    assert main([*command, "--same-code"]) == main(command) == 0
    project({"edited.py": f"{policy} * 2"})
    assert main(command) == 1


@pytest.mark.extended
def test_an_environments_edited_tests_are_refused(project, tmp_path):
    manifest = "spec_version: 1\nname: edited_env\napp: quiz:app\n"
    project({"edited_env/openenv.yaml": manifest, "edited_env/tasks/test_a.py": "assert 1"})
    shutil.copy(Path(__file__).with_name("quiz.py"), "edited_env")
    first = evaluate("edited_env", "edited_env/runs/a")
    project({"edited_env/README.md": "Notes", "edited_env/sft.jsonl": "{}"})
    assert evaluate("edited_env", "edited_env/runs/a") == first
    project({"edited_env/tasks/test_a.py": "assert 0"})
    with pytest.raises(InvalidRequest, match=r"the environment's tasks/test_a\.py has changed"):
        evaluate("edited_env", "edited_env/runs/a")


def quiz_in(folder, answers="1"):
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("quiz.py"), folder)
    (folder / "openenv.yaml").write_text("spec_version: 1\nname: edited_env\napp: quiz:app\n")
    (folder / "answers.txt").write_text(answers)
    return folder


def test_the_code_behind_a_url_is_compared(tmp_path):
    first, twin = quiz_in(tmp_path / "first"), quiz_in(tmp_path / "twin")
    run, refused = tmp_path / "run", "the server's code has changed"
    with running_server(str(first)) as one, running_uvicorn("quiz:app", cwd=twin) as other:
        said = httpx.get(f"{one.url}/description/code").json()
        assert list(said) == ["digest"] and len(said["digest"]) == 16 and int(said["digest"], 16)
        summary = evaluate(one.url, run)
        assert evaluate(other.url, run) == evaluate([one.url, other.url], run) == summary
        (twin / "answers.txt").write_text("2")
        for target in (other.url, GenericEnvClient(other.url)):
            with pytest.raises(InvalidRequest, match=refused):
                evaluate(target, run)
        with pytest.raises(InvalidRequest, match="replicas do not all"):
            evaluate([one.url, other.url], tmp_path / "mixed")
        assert evaluate(other.url, run, same_code=True) == evaluate(other.url, run) == summary
    # That server had started before the edit, so only this one is sure to run the new file.
    with running_server(str(twin)) as again, pytest.raises(InvalidRequest, match=refused):
        evaluate(again.url, run)


def test_a_scripts_server_counts_its_imports(tmp_path):
    shutil.copy(Path(__file__).with_name("quiz.py"), tmp_path)
    (tmp_path / "rules.py").write_text("1")
    (tmp_path / "main.py").write_text(
        "import quiz, rules\nfrom openenv.core.env_server import create_app, serve\n"
        "it = quiz.app.state.openenv.definition\n"
        "app = create_app(it.factory, it.action_cls, it.observation_cls)\n"
        "if __name__ == '__main__': serve(app)"
    )
    with running_command([sys.executable, "main.py", "--port", "0"], None, tmp_path) as server:
        said = []
        for name in ("unused.py", "rules.py", "quiz.py", "main.py"):
            said.append(httpx.get(f"{server.url}/description/code").json()["digest"])
            with (tmp_path / name).open("a") as file:
                file.write("\n2")
        said.append(httpx.get(f"{server.url}/description/code").json()["digest"])
    assert said[0] == said[1] and len(set(said)) == 4


@pytest.mark.extended
def test_a_provider_that_serves_other_files_than_those_here_is_noticed(tmp_path):
    here, built = quiz_in(tmp_path / "here"), quiz_in(tmp_path / "built", answers="2")

    class FromAnImage(LocalProcessProvider):
        def _create(self, subject, **options):
            super()._create(str(built), **options)

    summary = evaluate(here, tmp_path / "run")
    assert evaluate(here, tmp_path / "run", provider=LocalProcessProvider()) == summary
    with pytest.raises(InvalidRequest, match="the server's code has changed"):
        evaluate(here, tmp_path / "run", provider=FromAnImage())


@pytest.mark.parametrize(
    ("target", "edited", "said"),
    [
        ("env", "env/data.json", "data.json has changed"),
        ("env", "env/tasks/test_b.py", "tasks/test_b.py is new"),
        ("env", "edited/rules.py", "edited/rules.py has changed"),
        ("env", "env/run.log", None),
        ("env", "env/.venv/a.py", None),
        ("edited.app:app", "edited/rules.py", "edited/rules.py has changed"),
        ("edited.app:app", "edited/unused.py", None),
        ("gym:edited.app:Maze-v0", "edited/app.py", "edited/app.py has changed"),
        ("pettingzoo:edited.app", "edited/rules.py", "edited/rules.py has changed"),
    ],
)
def test_what_counts_as_an_environments_code(project, target, edited, said):
    names = ["env/openenv.yaml", "env/data.json", "env/run.log", "edited/unused.py"]
    project(dict.fromkeys([*names, "edited/rules.py"], "1"))
    project({"env/app.py": "import edited.app", "edited/app.py": "def f():\n from . import rules"})
    text = Path(edited).read_text() if Path(edited).exists() else ""
    found = changes(lambda: project({edited: f"{text}\n2"}), target)
    assert found == ([f"the environment's {said}"] if said else [])


def test_a_librarys_version_counts():
    import gymnasium

    code = code_digests("gym:CartPole-v1", policy=None, others="random")
    assert code == {"environment": {"version of gymnasium": gymnasium.__version__}}


NOTEBOOK = """
import functools
LIMIT, UNUSED = 1, 1
def helper(seen): return seen in {"a", "b"} and len(seen) > LIMIT
def act(seen, bias=0): return helper(seen) + bias
def make(rate): return lambda seen: rate * act(seen)
class Agent:
    def __call__(self, seen): return self.choose(seen)
    def choose(self, seen): return act(seen) * 5
"""


@pytest.mark.parametrize(
    ("policy", "old", "new", "changed"),
    [
        ("act", "> LIMIT", "< LIMIT", ["helper"]),
        ("act", "= 1, 1", "= 2, 1", ["LIMIT"]),
        ("act", "= 1, 1", "= 1, 2\n\n# A remark", []),
        ("make(0.1)", "0.1", "0.2", ["rate"]),
        ("functools.partial(act, bias=3)", "3", "4", ["bias"]),
        ("Agent()", "* 5", "* 6", ["Agent.choose"]),
        ("Agent().choose", '"b"', '"c"', ["helper"]),
    ],
)
def test_a_policy_in_a_notebook_is_known_by_its_functions(policy, old, new, changed):
    def digests(source):
        exec(source, cell := {"__name__": "__main__"})
        return code_digests(None, policy=cell["policy"])

    source = f"{NOTEBOOK}policy = {policy}"
    found = code_changes(digests(source), digests(source.replace(old, new)))
    assert list(found) == [f"the policy's {name} has changed" for name in changed]
