"""``openenv eval`` with a model, behind a stand-in endpoint."""

import base64
import io
import itertools
import json
import re
import socket

import pytest
from bs4 import BeautifulSoup
from PIL import Image

from openenv.cli import main
from openenv.errors import InvalidRequest, OpenEnvError
from openenv.evaluation import Model, evaluate, read_rollouts
from tests.support.endpoint import calls, says, script
from tests.support.servers import running_server


def shown(request):
    return re.findall(r'"number": (\d+)', request["messages"][1]["content"])[0]


def test_the_command_plays_by_tool_calls_and_sums_up(quiz, endpoint, tmp_path, capsys):
    requests = []

    def answer(request):
        requests.append(request)
        return calls(("step", {"answer": shown(request) if len(request["messages"]) > 2 else "no"}))

    endpoint.answer = answer
    command = ["eval", quiz, "--out", str(tmp_path), "--model", "m", "--model-url", endpoint.url]
    command += ["--episodes", "3", "--rollouts", "2", "--set", "tries=5", "--json"]
    assert main([*command, "--request", "temperature=0.5"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    expected = {"rollouts": 6, "errors": 0, "mean_return": 1, "mean_turns": 2, "prompt_tokens": 120}
    assert summary.items() >= (expected | {"pass_at_k": {"1": 1, "2": 1}}).items()
    rows = list(read_rollouts(tmp_path))
    assert [(row["task"], row["rollout"]) for row in rows] == [*itertools.product(range(3), (0, 1))]
    roles = [message["role"] for message in rows[0]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "tool"]
    (tool,) = requests[0]["tools"]
    assert (tool["function"]["name"], tool["function"]["description"]) == (
        "step",
        "Give an answer.",
    )
    assert list(tool["function"]["parameters"]["properties"]) == ["answer"]
    assert (requests[0]["temperature"], requests[0]["model"]) == (0.5, "m")
    assert endpoint.last_key == "Bearer sk-made-up-for-this-test"

    assert main([*command, "--request", "temperature=0.5"]) == 0
    assert len(requests) == 12
    assert main([*command, "--request", "temperature=1"]) == 1
    assert "model.request.temperature was 0.5 and is now 1" in capsys.readouterr().err


def test_plain_text_fills_the_one_field_and_token_ids_are_kept(quiz, endpoint, tmp_path):
    logprobs = {"content": [{"token": "7", "logprob": -0.25}]}
    last = says("Not <a>3</a>, but <a>7</a>.", logprobs=logprobs, token_ids=[5, 6])
    requests = script(endpoint, says(" 8\n"), last | {"prompt_token_ids": [1, 2]})
    model = Model("m", endpoint.url, tools=False, extract="<a>(.*?)</a>")
    evaluate(quiz, tmp_path, model, tasks=[{"prompt": "Guess.", "number": 7, "tries": 2}])
    (row,) = read_rollouts(tmp_path)
    assert (row["return"], row["steps"]) == (1, 2) and "tools" not in requests[0]
    assert requests[0]["messages"] == [{"role": "user", "content": 'Guess.\n\n{"number": 7}'}]
    kept = {"logprobs": logprobs, "token_ids": [5, 6], "prompt_token_ids": [1, 2]}
    assert row["completions"][1].items() >= kept.items()


def test_the_model_reads_its_mistakes_and_every_call_gets_a_result(quiz, endpoint, tmp_path):
    script(
        endpoint,
        calls(("stpe", {}), ("step", "{broken"), ("step", {"anwser": "7"})),
        calls(("step", {"answer": "refuse"}), ("step", {"answer": "7"}), ("step", {"answer": "8"})),
    )
    evaluate(quiz, tmp_path, Model("m", endpoint.url), tasks=[{"number": 7}])
    (row,) = read_rollouts(tmp_path)
    assert (row["status"], row["return"], row["steps"], row["turns"]) == ("ok", 1, 1, 2)
    told = [message["content"] for message in row["messages"] if message["role"] == "tool"]
    causes = ["no tool 'stpe'", "one JSON object", "anwser", "not that one", "7}", "is over"]
    assert all(cause in text for cause, text in zip(causes, told, strict=True)), told


def test_as_many_refusals_as_the_limit_of_steps_are_a_forfeit(quiz, endpoint, tmp_path):
    endpoint.answer = lambda request: says("refuse")
    summary = evaluate(quiz, tmp_path, Model("m", endpoint.url), max_steps=3)
    assert (summary["mean_turns"], summary["ends"]) == (3, {"forfeit": 1})


def test_code_in_an_observation_reaches_the_model_as_text(quiz, endpoint, tmp_path):
    code = 'def f():\n    return "a\\n"\n'
    requests = script(endpoint, says("7"))
    evaluate(quiz, tmp_path, Model("m", endpoint.url), options={"note": code})
    assert code in requests[0]["messages"][-1]["content"]


def test_pictures_follow_the_results_as_images(quiz, endpoint, tmp_path):
    requests = script(endpoint, *[calls(("step", {"answer": "no"}))] * 2)
    evaluate(quiz, tmp_path, Model("m", endpoint.url, images=True), options={"tries": 2})
    messages = requests[1]["messages"]
    assert [one["role"] for one in messages] == ["system", "user", "assistant", "tool", "user"]
    for message, shade in [(messages[1], 2), (messages[4], 1)]:
        data = base64.b64decode(message["content"][-1]["image_url"]["url"].partition(",")[2])
        assert Image.open(io.BytesIO(data)).getpixel((5, 3)) == (shade,) * 3
    assert (tmp_path / "report.html").read_text().count('src="data:image/png') == 3


def test_the_endpoints_failures_are_retried_and_never_scored(quiz, endpoint, tmp_path):
    def run():
        model = Model("m", endpoint.url, retries=2)
        return evaluate(quiz, tmp_path, model, tasks=[{"number": 7}] * 3, concurrency=1)

    script(endpoint, (429, {}), (503, {}), says("7"), *[(500, {})] * 3, {"choices": []})
    summary = run()
    assert (summary["rollouts"], summary["errors"], summary["mean_return"]) == (3, 2, 1)
    assert [row["return"] for row in read_rollouts(tmp_path)] == [1, None, None]
    script(endpoint, says("7"), says("wrong"))
    summary = run()
    assert (summary["errors"], summary["mean_return"]) == (0, pytest.approx(2 / 3))
    assert len((tmp_path / "rollouts.jsonl").read_text().splitlines()) == 3


def test_an_endpoint_that_is_down_is_named_and_the_status_is_1(quiz, endpoint, tmp_path, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        flags = ["--model", "m", "--model-url", f"http://{address}/v1", "--retries", "0"]
        assert main(["eval", quiz, "--out", str(tmp_path), *flags]) == 1
    assert f"The endpoint at {address} did not answer" in capsys.readouterr().err
    assert json.loads((tmp_path / "summary.json").read_text())["mean_return"] is None


def test_a_full_context_ends_the_rollout_with_what_it_earned(quiz, endpoint, tmp_path):
    script(endpoint, says("no"), (400, {"error": {"code": "context_length_exceeded"}}))
    summary = evaluate(quiz, tmp_path, Model("m", endpoint.url), options={"tries": 5})
    assert (summary["errors"], summary["ends"]) == (0, {"context_full": 1})


def test_a_wrong_key_stops_the_run_and_no_key_reaches_a_file(quiz, endpoint, tmp_path):
    key = "sk-made-up-for-this-test"
    refusal = {"error": {"message": f"Incorrect API key: {key}"}}
    requests = script(endpoint, says(f"I found {key}"), (400, refusal), (401, refusal))
    model = Model("m", endpoint.url)
    with pytest.raises(OpenEnvError, match=r"401.*\[secret\].*OPENAI_API_KEY"):
        evaluate(quiz, tmp_path, model, tasks=50, concurrency=1, options={"note": key})
    assert len(requests) == 3 and len(list(read_rollouts(tmp_path))) == 2
    assert not [path for path in tmp_path.iterdir() if key.encode() in path.read_bytes()]


def test_a_models_text_stays_text_in_the_report(quiz, endpoint, tmp_path):
    text = '</pre></details><script>alert(1)</script><img src="x" onerror="alert(2)">&lt;'
    script(endpoint, says(text + "\ud83d"), calls((text, text)), (400, text))
    task = {"prompt": [{"role": text, "content": text}], "note": text, "tries": 9}
    evaluate(quiz, tmp_path, Model(text, endpoint.url), tasks=[task])
    page = BeautifulSoup((tmp_path / "report.html").read_text(), "html.parser")
    assert not page.select("script, img, link, a, [src]")
    assert page.select_one(".assistant pre").text == text + "?"
    assert page.h1.text == f"{text} on quiz"


@pytest.mark.extended
def test_a_tool_environment_offers_its_own_tools(endpoint, tmp_path):
    requests = script(endpoint, calls(("put", {"item": "a", "copies": 2})), says("Done."))
    with running_server("tests.compat.programs.tool_env:app") as shelf:
        with pytest.raises(InvalidRequest, match="not one field"):
            evaluate(shelf.url, tmp_path, Model("m", endpoint.url, tools=False))
        summary = evaluate(shelf.url, tmp_path, Model("m", endpoint.url))
    assert {tool["function"]["name"] for tool in requests[0]["tools"]} >= {"put", "look"}
    assert requests[1]["messages"][-1] == {"role": "tool", "tool_call_id": "id0", "content": "2"}
    assert summary["ends"] == {"no_action": 1}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "m"], "--model needs --model-url"),
        (["--images"], "--images needs --model"),
        (["--model", "m", "--model-url", "localhost:1/v1"], "must look like http://"),
    ],
)
def test_half_a_model_is_refused_before_anything_starts(flags, message, tmp_path, capsys):
    assert main(["eval", "no_such_env", "--out", str(tmp_path), *flags]) == 1
    assert message in capsys.readouterr().err
