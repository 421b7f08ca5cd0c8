"""Resuming notices a change to the environment's code or the policy's."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from openenv.cli import main
from openenv.errors import InvalidRequest
from openenv.evaluation import evaluate
from openenv.evaluation.code import code_changes, code_digests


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
    header = json.loads(Path("run/evaluation.json").read_text())
    del header["code"]
    project({"run/evaluation.json": json.dumps(header)})
    assert main(command) == 0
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
