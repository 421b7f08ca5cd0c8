"""`openenv init NAME --template code`."""

import re
import sys

import httpx
import pytest

from openenv.core import GenericEnvClient
from openenv.errors import InvalidRequest
from tests.authoring.support import assert_ruff_is_content, openenv, python
from tests.sandbox.benchmark_checks import CodingBenchmark, shell, submit, write
from tests.support import manual
from tests.support.servers import ROOT, running_server

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux"),
]

SOLUTIONS = {
    "add": "def add(a, b): print('debugging'); return a + b",
    "count_vowels": "def count_vowels(text): return sum(c in 'aeiou' for c in text.lower())",
    "run_lengths": "from itertools import groupby\n"
    "def run_lengths(text): return ''.join(f'{c}{len([*g])}' for c, g in groupby(text))",
    "is_balanced": "import re\ndef is_balanced(text):\n"
    "    for _ in text: text = re.sub(r'[^][(){}]|\\(\\)|\\[]|{}', '', text)\n"
    "    return not text",
    "second_largest": "def second_largest(n): return ([None] + sorted(set(n)))[-2]",
}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    parent = tmp_path_factory.mktemp("scaffold")
    assert openenv("init", "coding_env", "--template", "code", "-o", parent).status == 0
    return parent / "coding_env"


@pytest.fixture(scope="module")
def url(package):
    with running_server(package) as server:
        yield server.url


@pytest.fixture
def env(url):
    with GenericEnvClient(url).sync() as client:
        yield client


@pytest.mark.extended
class TestOnThisMachine(CodingBenchmark):
    pass


def test_each_listed_task_can_be_solved(env, url):
    solved = []
    with httpx.Client(base_url=f"{url}/coding_env", trust_env=False) as http:
        for split in http.get("/splits").json():
            for options in http.post("/tasks", json={"split": split["name"]}).json()["tasks"]:
                assert f"def {options['task']}(" in env.reset(**options).observation["output"]
                write(env, SOLUTIONS[options["task"]])
                assert submit(env) == 1
                solved.append(options["task"])
    assert solved == list(SOLUTIONS)


def test_a_limit_is_an_observation_and_the_last_step_submits(env):
    env.reset(task="add", timeout=0.05)
    assert "limit on time" in shell(env, "sleep 30")["output"]
    env.reset(task="add", timeout=60, max_steps=2)
    assert len(shell(env, "seq 100000")["output"]) < 4100
    result = env.step({"tool": "write", "content": SOLUTIONS["add"]})
    assert (result.truncated, result.reward) == (True, 1)
    with pytest.raises(InvalidRequest, match="Call reset"):
        submit(env)


def test_a_reset_empties_the_workspace(env):
    env.reset(task="add")
    assert shell(env, "mkdir -p a/b; ln -s a .link; chmod 0 a/b a")["returncode"] == 0
    with pytest.raises(InvalidRequest, match="no task 'nope'"):
        env.reset(task="nope")
    env.reset(seed=0)
    assert shell(env, "ls -A")["output"] == "solution.py\n"


def test_a_models_text_stays_text(env):
    env.reset(task="add")
    path, text = "-d/$(touch x) 'é\".py", "\ufeffa\r\n$HOME\0"
    assert write(env, text, path)["returncode"] == 0
    assert env.step({"tool": "read", "path": path}).observation["output"] == text
    assert shell(env, "ls")["output"] == "-d\nsolution.py\n"
    assert shell(env, "a\0")["returncode"] == 126


@pytest.mark.extended
def test_it_validates_and_its_own_files_work(package):
    done = openenv("validate", package)
    assert done.status == 0, done.out
    output = python("-m", "pytest", "-q", cwd=package, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    assert "3 passed" in output
    example = re.search(r"(?s)```python\n(.*?)```", (package / "README.md").read_text())[1]
    assert python("-c", example, cwd=package.parent).endswith("1.0\n")
    assert_ruff_is_content(".", cwd=package)


@pytest.mark.parametrize("needs_a_task", [False, True])
def test_a_benchmark_with_only_a_test_split_validates(tmp_path, needs_a_task):
    assert openenv("init", "exam_env", "--template", "code", "-o", tmp_path).status == 0
    edits = [("tasks", 'split="train"', 'split="test"')]
    if needs_a_task:
        edits += [("exam_env_environment", "training or list(TASKS)", 'self.list_tasks("train")')]
    for module, old, new in edits:
        path = tmp_path / f"exam_env/server/{module}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    done = openenv("validate", tmp_path / "exam_env", "--max-steps", 2)
    assert done.status == 0, done.out
    assert ("first of the split 'test'" in done.out) == needs_a_task


@pytest.mark.extended
def test_the_manuals_group_of_rollouts(package):
    example = manual.code(ROOT / "docs/reference/sandbox.md", "python", __file__)
    assert python("-c", example, cwd=package.parent) == "1.0\n0.0\n"
