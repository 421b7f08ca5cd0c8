"""OpenEnv's harness, model clients and evaluation interface, on a served environment."""

import asyncio
import json
import sys
from types import SimpleNamespace

import pytest
from openenv.core.evals import EvalConfig, InspectAIHarness
from openenv.core.harness import (
    CLIHarnessAdapter,
    HarnessRolloutResult,
    HarnessRunLimits,
    MCPHarnessAdapter,
    ModelStepResult,
    ResourceSessionFactory,
    StepEnvSessionAdapter,
    VerifyResult,
    build_harness_rollout_func,
)
from openenv.core.harness.collect import (
    CollectRunner,
    RolloutSerializer,
    build_dataset_readme,
    build_model_step,
)
from openenv.core.llm_client import (
    AnthropicClient,
    LLMResponse,
    OpenAIClient,
    ToolCall,
    create_llm_client,
)

from openenv.core import CallToolAction, Tool
from openenv.core.rubrics import LLMJudge
from openenv.errors import OpenEnvError
from tests.support.counter import TARGET, CounterAction, CounterEnv
from tests.support.endpoint import calls, running_endpoint, says
from tests.support.servers import running_server

ADD = Tool(name="add", description="Adds.", input_schema={"type": "object"})
ADAPTER = MCPHarnessAdapter()


class Sessions(ResourceSessionFactory):
    def __init__(self, url):
        self.url = url

    def create(self, task, seed=None, episode_id=None, **changes):
        arguments = {
            "tool_specs": [ADD],
            "action_builder": lambda name, arguments: CounterAction(**arguments),
            "initial_messages_builder": lambda first, task: [
                {"role": "user", "content": f"{task}: {first.observation.total}"}
            ],
            "reset_kwargs": {"start": 5, "limit": 3},
        }
        client = CounterEnv(self.url)
        return StepEnvSessionAdapter(
            client, task=task, seed=seed, episode_id=episode_id, **arguments | changes
        )


@pytest.fixture(scope="module")
def sessions():
    with running_server(TARGET, "--max-sessions", "1") as server:  # So a leak fails a later test.
        yield Sessions(server.url)


@pytest.fixture
def session(sessions):
    session = sessions.create("count")
    yield session
    session.close()


@pytest.fixture
def endpoint():
    def answer(request):
        server.requests.append(request)
        return server.reply

    with running_endpoint(answer) as server:
        server.requests = []
        yield server


def adding(*amounts):
    def model_step(messages, tools, sampling):
        asked = [ToolCall(f"c{one}", "add", {"add": one}) for one in amounts]
        return ModelStepResult(LLMResponse("", asked), [len(messages)], [7], [-0.5])

    return model_step


@pytest.mark.parametrize(
    ("amounts", "limits", "totals", "done", "metrics"),
    [
        ((1, 2), {}, [6, 8, 9], True, {"turns": 2}),
        ((), {}, [], True, {"turns": 1}),
        ((1, 2), {"max_turns": 1}, [6, 8], False, {"turns": 1}),
        ((1, 2), {"max_tool_calls_per_turn": 1}, [6, 7, 8], True, {"turns": 3}),
        ((1, 2), {"max_tool_calls_per_turn": 0}, [], False, {"turns": 10}),
        ((1, 2), {"max_total_tool_calls": 1}, [6], False, {"turns": 1, "truncated": True}),
    ],
)
def test_a_rollout_ends_with_the_episode_the_model_or_a_limit(
    session, amounts, limits, totals, done, metrics
):
    rollout = ADAPTER.run_white_box(adding(*amounts), session, HarnessRunLimits(**limits))
    assert [call.result.data["observation"].total for call in rollout.tool_trace] == totals
    assert (rollout.done, rollout.metrics) == (done, metrics | {"tool_calls": len(totals)})
    assert rollout.messages[0] == {"role": "user", "content": "count: 5"}
    assert len(rollout.messages) == 1 + len(rollout.events) == 1 + metrics["turns"] + len(totals)
    assert session.verify(rollout.messages).metrics == {"step_count": len(totals)}


def rollouts_of(factory):
    return build_harness_rollout_func(
        session_factory=factory,
        harness_adapter=ADAPTER,
        model_step_builder=lambda trainer, session: adding(4),
    )


def test_a_trainer_gets_columns(sessions):
    assert rollouts_of(sessions)(["a", "b"], None) == {
        "prompt_ids": [[1, 3, 5]] * 2,
        "completion_ids": [[7, 7, 7]] * 2,
        "logprobs": [[-0.5] * 3] * 2,
        "env_reward": [4.0, 4.0],
        "verify_metrics": [{"step_count": 3}] * 2,
    }


def test_a_verdict_cannot_change_the_reward(sessions):
    def create(task):
        return sessions.create(task, verify_builder=lambda *_: VerifyResult(env_reward=9))

    with pytest.raises(ValueError, match=r"was 4\.0 and not 9\.0"):
        rollouts_of(SimpleNamespace(create=create))(["a"], None)


def test_a_session_that_cannot_start_keeps_no_place(sessions):
    with pytest.raises(OpenEnvError, match="start"):
        sessions.create("count", reset_kwargs={"start": "five"})
    with pytest.raises(ValueError, match="'reset' is reserved"):
        sessions.create("count", tool_specs=[ADD.model_copy(update={"name": "reset"})])
    sessions.create("count").close()


def test_an_outside_agent_speaks_json_rpc(session):
    def runner(bridge, session, limits):
        def ask(method, **params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return bridge.handle_request(request)

        assert ask("tools/list")["result"]["tools"][0]["inputSchema"] == ADD.input_schema
        wrong = [{"name": "sub"}, {"name": "reset"}, {"name": "add", "arguments": {"add": "x"}}, {}]
        codes = [ask("tools/call", **params)["error"]["code"] for params in wrong]
        assert codes == [-32601, -32602, -32602, -32602]
        return HarnessRolloutResult(metrics=ask("tools/call", name="add")["result"]["metadata"])

    assert CLIHarnessAdapter(runner).run_black_box(session).metrics["state"]["step_count"] == 1


def collect(sessions, folder, model_step, count, **options):
    files = RolloutSerializer(folder)
    runner = CollectRunner(
        session_factory=sessions, harness_adapter=ADAPTER, serializer=files, tasks="abcd"
    )
    return runner.run(model_step=model_step, num_episodes=count, **options), files


def test_a_model_collects_and_a_second_run_resumes(sessions, endpoint, tmp_path):
    endpoint.reply = calls(("add", {"add": 2}))
    step = build_model_step(OpenAIClient(endpoint.url, None, "m"), system_prompt="Count.")
    collect(sessions, tmp_path, step, 1)
    roles = [message["role"] for message in endpoint.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "tool"]

    counts, files = collect(sessions, tmp_path, step, 3, should_keep=lambda one: one.task != "b")
    assert (counts.num_skipped, counts.num_dropped, counts.num_collected) == (1, 1, 1)
    assert (counts.avg_reward, counts.success_rate) == (2, 1)
    rows = map(json.loads, files.results_path.read_text().splitlines())
    assert [(one["episode_id"], one["task"]) for one in rows] == [
        ("ep-000000", "a"),
        ("ep-000002", "c"),
    ]
    files.write_metadata({"model": "m\n# `x`"})
    assert "- **Episodes:** 2\n- `model`: `m # x`\n" in build_dataset_readme(tmp_path)

    endpoint.reply = (400, {})
    with pytest.warns(RuntimeWarning, match=r"results\.1\.bak\.jsonl"):
        assert collect(sessions, tmp_path, step, 2, resume=False)[0].num_failed == 2
    assert len((tmp_path / "results.1.bak.jsonl").read_text().splitlines()) == 2


def test_results_that_an_editor_saved_resume_and_a_torn_line_is_named(sessions, tmp_path):
    saved = '\ufeff{"episode_id": "ep-000000"}\r\n\r\n{"episode_id": "ep-000001"}'.encode()
    (tmp_path / "results.jsonl").write_bytes(saved)
    counts, files = collect(sessions, tmp_path, adding(1), 3)
    assert (counts.num_skipped, len(files.collected_episode_ids())) == (2, 3)
    files.results_path.write_bytes(saved[:-4])
    with pytest.raises(ValueError, match=r"results\.jsonl:3 is not"):
        collect(sessions, tmp_path, adding(1), 3)
    assert files.results_path.read_bytes() == saved[:-4]


def test_a_judge_asks_from_one_loop_after_another_and_leaks_no_key(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-host")
    endpoint.reply = says("0.75")
    client = OpenAIClient("http://127.0.0.1", endpoint.server_port, "m", system_prompt="Judge.")
    judge = LLMJudge("Rate {action}", client)
    assert [asyncio.run(judge(action, None)) for action in "ab"] == [0.75, 0.75]
    messages = [{"role": "system", "content": "Judge."}, {"role": "user", "content": "Rate b"}]
    sent = {"model": "m", "temperature": 0, "max_tokens": 256, "messages": messages}
    assert (endpoint.requests[-1], endpoint.last_key) == (sent, "Bearer none")


async def test_tool_calls(endpoint):
    client = AnthropicClient(endpoint.url, None, "m", "key", "Act.", use_max_completion_tokens=True)
    schema = CallToolAction.model_json_schema()
    tools = [{"name": "t", "inputSchema": {"anyOf": [{"type": "null"}, schema]}}, {"name": "u"}]
    endpoint.reply = calls(("t", {"x": 1}), ("u", ""))
    reply = await client.complete_with_tools([], tools, max_tokens=9)
    assert reply == LLMResponse("", [ToolCall("id0", "t", {"x": 1}), ToolCall("id1", "u", {})])
    (sent,) = endpoint.requests
    offered = [tool["function"]["parameters"] for tool in sent.pop("tools")]
    assert offered == [schema, {"type": "object", "properties": {}}]
    system = {"role": "system", "content": "Act."}
    assert sent == {"model": "m", "max_completion_tokens": 9, "messages": [system]}
    endpoint.reply = calls(("t", "[1"))
    with pytest.raises(OpenEnvError, match="no JSON object"):
        await client.complete_with_tools([], tools)


def test_endpoints_and_providers():
    assert create_llm_client("Anthropic", "m", "key").base_url == "https://api.anthropic.com:443"
    with pytest.raises(ValueError, match="openai or anthropic"):
        create_llm_client("other", "m", "key")
    for url, port in (("localhost", 1), ("http://localhost:2", 1), ("http://a:b@localhost", 1)):
        with pytest.raises(ValueError, match="The endpoint"):
            OpenAIClient(url, port, "m")


def test_inspect_gets_what_was_given_and_its_failure_is_raised(monkeypatch):
    def evaluate(task, **options):
        assert options == {"model": "m", "temperature": 0, "log_dir": "logs"}
        score = SimpleNamespace(metrics={"accuracy": SimpleNamespace(value=0.5)})
        return [SimpleNamespace(status=task, results=SimpleNamespace(scores=[score]))]

    monkeypatch.setitem(sys.modules, "inspect_ai", SimpleNamespace(eval=evaluate))
    harness = InspectAIHarness(log_dir="logs")
    config = EvalConfig(
        harness_name=harness.name,
        harness_version="1",
        library_versions={},
        dataset="success",
        eval_parameters={"model": "m", "temperature": 0, "task_args": {}},
    )
    assert harness.run_from_config(config).scores == {"accuracy": 0.5}
    with pytest.raises(RuntimeError, match="status error"):
        harness.run_from_config(config.model_copy(update={"dataset": "error"}))
