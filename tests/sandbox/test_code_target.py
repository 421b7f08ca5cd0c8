"""`code:PATH`, with tasks of our own in each published form."""

import gzip
import json
import sys

import httpx
import pytest

from openenv.adapters.trl import environment_factory
from openenv.bridges.code_tasks import read_code_tasks
from openenv.core import GenericEnvClient
from openenv.core.client import flow
from openenv.core.client_flows import ClientFlows
from openenv.errors import InvalidRequest, Unsupported
from openenv.evaluation import Model, evaluate, read_rollouts
from openenv.evaluation.replies import fenced_code
from tests.authoring.support import openenv
from tests.support.endpoint import calls, running_endpoint, says, script
from tests.support.servers import running_server, stay_on_loopback

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux")

HALVE = {
    "task_id": "Own/0",
    "prompt": "from typing import List\n\ndef double(x):\n    return 2 * x\n\n"
    'def halve(xs: List[int]):\n    """Undo double, for each."""\n',
    "entry_point": "halve",
    "canonical_solution": "    return [x // 2 for x in xs]\n",
    "test": "def check(candidate):\n    assert candidate([double(4321)]) == [4321]\n",
}
SPAN = {
    "task_id": 7,
    "prompt": "Write a function to find the least and the greatest.",
    "code": "import sys\r\ndef sum(xs):\r\n\treturn min(xs), max(xs)",
    "test_imports": ["import math"],
    "test_list": [
        "assert sum({3, 1}) == (1, 3)",
        "assert math.isclose(sum([sys.float_info.dig])[0], 15)",
    ],
}
CHAIN = {
    "task_id": 8,
    "text": "Write a function to count a chain's links.",
    "code": "class Link:\n  next = None\ndef count(x): return 1 + count(x.next) if x else 0",
    "test_setup_code": "first = Link()\r\nfirst.next = Link()",
    "test_list": ["assert count(first) == 2"],
}
# As in HumanEvalPack, and as in MBPP+.
CALLED = HALVE | {"task_id": 10, "test": HALVE["test"] + "\ncheck(halve)"}
PLUS = CHAIN | {"task_id": 11, "test": "def ref_func(x): return 0\nassert count(None) == 0"}
RIGHT = "def halve(xs: List[int]):\n    return [x // 2 for x in xs]\n"


def lines(*tasks):
    return "".join(json.dumps(one) + "\n" for one in tasks)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "own.jsonl.gz"
    broken = SPAN | {"task_id": 9, "test_imports": ["import no_such_library"]}
    path.write_bytes(gzip.compress(lines(HALVE, SPAN, CHAIN, broken, CALLED, PLUS).encode()))
    with running_server(f"code:{path}", "--mcp-allow", "index") as server:
        yield server.url


@pytest.fixture
def endpoint(monkeypatch):
    stay_on_loopback(monkeypatch)
    with running_endpoint() as server:
        yield server


@pytest.mark.parametrize(
    ("index", "answer", "reward"),
    [
        (0, RIGHT, 1),
        (0, HALVE["canonical_solution"], 1),
        (0, f"from __future__ import annotations\n{RIGHT}", 1),
        (0, "def double(x): return x\ndef halve(xs): return xs", 0),
        (0, "", 0),
        (1, SPAN["code"], 1),
        (1, "def sum(xs): return 1, 3", 0),
        (2, CHAIN["code"], 1),
        (4, RIGHT, 1),
        (4, "def halve(xs): return xs", 0),
        (5, CHAIN["code"], 1),
        (5, "class Link: pass\ndef count(x): return 2", 0),
    ],
)
def test_an_answer_earns_1_if_every_test_passes(url, index, answer, reward):
    with GenericEnvClient(url).sync() as env:
        assert "4321" not in env.reset(index=index).observation["output"]
        result = env.step({"tool": "submit", "content": answer})
        assert (result.reward, result.terminated) == (reward, True)


def test_a_test_that_works_out_its_own_results_gets_longer(url):
    slow = "import time\ndef halve(xs): time.sleep(60)\ndef count(x): time.sleep(60)\n"
    slow += "class Link: pass"
    with GenericEnvClient(url).sync() as env:
        for index, seconds in ((0, 0.1), (5, 0.4)):
            env.reset(index=index, timeout=0.1)
            env.step({"tool": "submit", "content": slow})
            assert env.state()["tests"][0]["reason"] == f"It took more than {seconds} s."


def test_tasks_are_listed_and_chosen(url):
    with GenericEnvClient(url).sync() as env:
        assert [one["task_id"] for one in env.tasks("test")] == ["Own/0", "7", "8", "9", "10", "11"]
        assert (env.describe().lowest_return, env.describe().highest_return) == (0, 1)
        for options in ({"task_id": "8"}, {"seed": 8}):
            assert "a chain's links" in env.reset(**options).observation["output"]
        with pytest.raises(InvalidRequest, match="from 0 to 5"):
            env.reset(index=-1)


def test_a_fenced_block_is_an_answer_and_reasons_reach_only_the_row(url, endpoint, tmp_path):
    replies = [f"Here:\n```python\n{RIGHT}```\nUse it:\n```\nhalve([2])\n```", "Let me see."]
    replies += ["```py\ndef sum(xs): return '<b>'\n```", "```\ndef count(x): 0\n```"]
    requests = script(endpoint, *map(says, [*replies, "```\ndef sum(xs): 0\n```"]))
    model = Model("m", endpoint.url, tools=False)
    summary = evaluate(url, tmp_path, model, tasks=[{"index": n} for n in range(4)], concurrency=1)
    right, wrong, _, broken = read_rollouts(tmp_path)
    assert (right["return"], right["turns"], right["tests"][0]["status"]) == (1, 1, "passed")
    assert (wrong["return"], wrong["refused_actions"]) == (0, 1)
    reason = wrong["tests"][1]["reason"]
    assert reason.startswith("TypeError") and "float_info" in reason
    assert "float_info" not in json.dumps([requests, wrong["messages"]])
    assert "must be real number" in (tmp_path / "report.html").read_text()
    assert (broken["status"], broken["return"], summary["errors"]) == ("error", None, 1)
    assert "no_such_library" in broken["error"]


def test_a_cut_reply_is_no_answer_though_its_block_is_whole(url, endpoint, tmp_path):
    cut = says(f"```python\n{RIGHT}```\nWait, that is wrong. It should")
    cut["choices"][0]["finish_reason"] = "length"
    script(endpoint, cut, says("```\ndef halve(xs): 0\n```"))
    evaluate(url, tmp_path, Model("m", endpoint.url, tools=False), tasks=[{"index": 0}])
    (row,) = read_rollouts(tmp_path)
    assert (row["return"], row["turns"], row["refused_actions"]) == (0, 2, 1)


def test_a_model_may_use_the_tools(url, endpoint, tmp_path):
    written = ("step", {"tool": "write", "content": SPAN["code"]})
    script(endpoint, calls(written), says("Done"), calls(("step", {"tool": "submit"})))
    summary = evaluate(url, tmp_path, Model("m", endpoint.url), tasks=[{"task_id": 7}])
    assert summary["mean_return"] == 1


def test_trl_and_mcp_play_it(url):
    factory = environment_factory(url)
    try:
        rollout = factory()
        assert "Undo double" in rollout.reset(index=0)
        assert "Passed 1 of 1" in rollout.step(tool="submit", content=RIGHT)
        assert rollout.get_reward() == 1
    finally:
        type(factory).close(factory)
    with httpx.Client(base_url=url, trust_env=False, timeout=120) as http:

        def call(method, **params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return http.post("/mcp", json=message)

        opened = call("initialize", protocolVersion="2025-06-18", capabilities={})
        http.headers["mcp-session-id"] = opened.headers["mcp-session-id"]
        call("tools/call", name="reset", arguments={"index": 0})
        result = call("tools/call", name="step", arguments={"tool": "submit"})
        assert result.json()["result"]["structuredContent"]["reward"] == 0
        assert "4321" not in result.text + call("tools/call", name="state", arguments={}).text


def test_a_server_keeps_its_answers_from_clients(url):
    with GenericEnvClient(url).sync() as env, pytest.raises(Unsupported, match="keeps its answers"):
        flow.run(ClientFlows(env.async_client).ask("tasks", ["audit_answers"]))


@pytest.mark.extended
def test_validate_names_the_tasks_of_a_folder_whose_rewards_are_wrong(tmp_path):
    files = {
        "good/reference/shapes/area.py": "def square(x): return x * x",
        "good/starter/shapes/area.py": "def square(x): ...",
        "good/tests/test_area.py": "from shapes.area import square\n"
        "def test_it(): assert square(3) == 9",
        "wrong/solution.py": "def one(): return 2",
        "wrong/one_test.py": "import solution\n"
        "def test_it(): assert getattr(solution, 'one', lambda: 1)() == 1",
    }
    files |= {f"{name}/prompt.md": "Do it." for name in ("good", "wrong")}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = openenv("validate", f"code:{tmp_path}", "--max-steps", 1, "--json")
    (failed,) = (one for one in json.loads(done.out)["checks"] if one["status"] == "failed")
    assert (done.status, failed["id"]) == (1, "rewards") and "good" not in failed["detail"]
    assert "'empty' did not earn 0 on 1 of 2 tasks: wrong (earned 1)" in failed["detail"]
    assert "tasks: wrong (earned 0: AssertionError: assert 2 == 1" in failed["detail"]


@pytest.mark.parametrize(
    "data",
    [
        json.dumps([HALVE, SPAN], indent=2).encode("utf-16"),
        lines(HALVE, SPAN).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        gzip.compress(json.dumps([HALVE, SPAN | {"task_id": 7.0}]).encode()),
    ],
    ids=["utf-16", "windows", "gzip"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "clean").write_text(lines(HALVE, SPAN))
    (tmp_path / "saved").write_bytes(data)
    assert read_code_tasks(tmp_path / "saved") == read_code_tasks(tmp_path / "clean")


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "holds no task"),
        (lines(HALVE).encode() + b"{", "Line 2 .* is not JSON"),
        (lines(SPAN, {"question": "?"}).encode(), "Task 1, from line 2 .* no text under 'prompt'"),
        (lines(SPAN | {"test_list": []}).encode(), "any solution would pass"),
        (lines(HALVE | {"plus_input": [[[2]]]}).encode(), "HumanEvalPlus-OriginFmt"),
        (gzip.compress(lines(HALVE).encode())[:-20], "Cannot read"),
        (lines(HALVE | {"entry_point": "Halve"}).encode(), "'Halve', is not in its prompt"),
        (f"[\n{json.dumps(HALVE)},\n\n 7]".encode(), "Task 1, from line 4"),
    ],
    ids=["empty", "cut", "other form", "no tests", "inputs alone", "cut gzip", "typo", "list"],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, data, said):
    (tmp_path / "tasks").write_bytes(data)
    with pytest.raises(InvalidRequest, match=said):
        read_code_tasks(tmp_path / "tasks")


def test_a_folder_that_is_no_task_is_refused_with_the_cause(tmp_path):
    (task := tmp_path / "task").mkdir()
    for said, added in (("no prompt.md", "prompt.md"), ("no file named test_", "test_it.py")):
        with pytest.raises(InvalidRequest, match=said):
            read_code_tasks(tmp_path)
        (task / added).touch()
    with pytest.raises(InvalidRequest, match="is empty"):
        read_code_tasks(tmp_path)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("Sure: ```python\r\nx = 1\r\n```", "x = 1\n"),
        ("1. So:\n   ~~~\n   if x:\n       y\n   ~~~", "if x:\n    y\n"),
        ("````\ns = '''\n```\n'''\n````", "s = '''\n```\n'''\n"),
        ("```\ndef f(): 1\n```\nBetter:\n```\ndef f(): 2```\n```\nf()\n```", "def f(): 2"),
        ("Use `x`, or ```y```.\nDone.", None),
    ],
)
def test_fences_as_models_write_them(reply, code):
    assert fenced_code(reply) == code
