"""Whose fault each server's replies are.

The wordings are from their source, docs and trackers, and some are cut short. A row whose name
begins with "a-" is of no server in particular.
"""

import json

import pytest

from openenv.errors import OpenEnvError
from openenv.evaluation import Model, evaluate, read_rollouts
from openenv.evaluation.replies import without_thinking
from tests.support.endpoint import calls, says, script


def fails(status, message, **fields):
    return status, {"error": {"message": message, **fields}}


def ends(reason, text="7", **choice):
    """A reply that holds the right answer, and that must not earn its reward."""
    return says(text, finish_reason=reason, **choice)


def vllm(status, message, kind="BadRequestError"):
    return fails(status, message, type=kind, param=None, code=status)


def sglang(status, message):
    return status, {"object": "error", "message": message, "param": None, "code": status}


def llama(status, message, kind="server_error"):
    return fails(status, message, type=kind, code=status)


def ollama(status, message):
    kind = "invalid_request_error" if status == 400 else "api_error"
    return fails(status, message, type=kind, param=None, code=None)


def anthropic(status, message, kind="invalid_request_error"):
    return status, {"type": "error", "error": {"type": kind, "message": message}}


FROM_OLLAMA = {"system_fingerprint": "fp_ollama"}
MAXIMUM = "This model's maximum context length is 900 tokens."
#: vLLM, SGLang, llama.cpp and Ollama have no filter, and the hosted three no abort but an error.
REPLIES = {
    "full": {
        "vllm": vllm(400, f"{MAXIMUM} However, your prompt contains 1011 input tokens"),
        "vllm-engine": vllm(400, "The prompt is longer than the maximum model length of 900."),
        "vllm-sum": vllm(400, "Input length (1011) exceeds model's maximum context length (900)."),
        "sglang": sglang(400, "Requested token count exceeds the model's maximum context length."),
        "sglang-old": sglang(
            400, "The input (1011 tokens) is longer than the model's context length (900 tokens)."
        ),
        "sglang-scheduler": sglang(
            400, "Input length (1011 tokens) exceeds the maximum allowed length (900 tokens)."
        ),
        "llama.cpp": llama(
            400,
            "request (515 tokens) exceeds the available context size (512 tokens)",
            "exceed_context_size_error",
        ),
        "ollama": ollama(400, "the prompt is longer than the context length currently available"),
        "ollama-mlx": ollama(
            500, "input length (1011 tokens) exceeds the model's maximum context length"
        ),
        "openrouter": fails(400, "This endpoint's maximum context length is 900 tokens.", code=400),
        "openrouter-input": fails(
            400, "Input length 1011 exceeds the maximum allowed input length of 900 tokens."
        ),
        "a-code-inside-a-200": fails(200, "", metadata={"error_type": "context_length_exceeded"}),
        "openai": fails(
            400,
            f"{MAXIMUM} However, your messages resulted in 1011 tokens.",
            code="context_length_exceeded",
        ),
        "openai-window": fails(400, "Your input exceeds the context window of this model."),
        "ollama-old": ollama(400, "prompt too long; exceeded max context length by 111 tokens"),
        "groq-cerebras": fails(400, "Please reduce the length of the messages or completion."),
        "xai": fails(400, "This model's maximum prompt length is 900 but the request contains"),
        "lm-studio": fails(
            400, "to keep from the initial prompt is greater than the context length"
        ),
        "anthropic": anthropic(400, "prompt is too long: 213462 tokens > 200000 maximum"),
    },
    "cut": {
        "vllm-sglang-llama.cpp-anthropic": ends("length"),
        "vllm-repetition": ends("repetition"),
        "ollama": ends("length") | FROM_OLLAMA | {"usage": {"prompt_tokens": 0}},
        "openrouter": ends("length", native_finish_reason="max_tokens"),
        "openai-still-thinking": ends("length", None),
        "a-gateway-to-anthropic": ends("model_context_window_exceeded"),
    },
    "unreadable": {
        "llama.cpp": llama(500, f"Failed to parse input at pos 0: {MAXIMUM}"),
        "llama.cpp-peg": llama(
            500, "The model produced output that does not match the expected peg-native format"
        ),
        "ollama": ollama(500, "error parsing tool call: raw='{', err=unexpected end of JSON input"),
        "groq": fails(400, "Failed to call a function.", code="tool_use_failed"),
    },
    "abort": {
        "vllm-sglang": ends("abort"),
        "vllm-500": vllm(500, "Internal server error", "InternalServerError"),
        "sglang-interrupted": ends("server_interrupted"),
        "llama.cpp": llama(500, "Compute error."),
        "ollama": ends(None) | FROM_OLLAMA,
        "openrouter": ends("error", error={"message": "Provider disconnected unexpectedly"}),
        "a-gateway-that-calls-it-a-stop": ends("stop", native_finish_reason="abort"),
        "a-reply-with-nothing": ends(None, ""),
        "openai": fails(
            500, "The server had an error while processing your request.", type="server_error"
        ),
        "anthropic": anthropic(500, "Internal server error", "api_error"),
        "a-new-reason": ends("out_of_memory"),
        "a-proxy's-page": (200, "<html>Bad gateway</html>"),
    },
    "overload": {
        "vllm": vllm(503, "Service Unavailable", "ServiceUnavailableError"),
        "sglang": sglang(503, "The request queue is full."),
        "llama.cpp": llama(503, "Loading model", "unavailable_error"),
        "llama.cpp-shared-cache": llama(500, "Context size has been exceeded."),
        "ollama": ollama(503, "server busy, please try again.  maximum pending requests exceeded"),
        "openrouter-200": fails(200, "Provider returned error", code=429),
        "openai": fails(
            429,
            "Request too large for gpt-4o in organization org-1 on tokens per min (TPM)",
            code="rate_limit_exceeded",
        ),
        "anthropic": anthropic(529, "Overloaded", "overloaded_error"),
    },
    "filter": {
        "openai": ends("content_filter"),
        "openai-prompt": fails(
            400, "Invalid prompt: your prompt was flagged", code="invalid_prompt"
        ),
        "openrouter": fails(
            403, "m requires moderation on OpenAI. Your input was flagged.", code=403
        ),
        "openrouter-reply": ends("content_filter", native_finish_reason="refusal"),
        "openrouter-native": ends("stop", native_finish_reason="refusal"),
        "a-gateway-to-anthropic": ends("refusal"),
        "anthropic-400": anthropic(400, "Output blocked by content filtering policy"),
    },
}
#: The status, the end or fault, the return, and how often the reply is asked for.
OUTCOMES = {
    "full": ("ok", "context_full", 0, 1),
    "cut": ("ok", "forfeit", 0, 2),
    "unreadable": ("ok", "forfeit", 0, 2),
    "abort": ("error", "endpoint", None, 3),
    "overload": ("error", "endpoint", None, 3),
    "filter": ("error", "endpoint", None, 1),
}


@pytest.mark.parametrize("kind", REPLIES)
def test_each_servers_reply_is_laid_to_the_right_party(quiz, endpoint, tmp_path, kind):
    """Each server is a task, whose second turn gets that reply for as long as it is asked for."""
    asked = dict.fromkeys(REPLIES[kind], 0)

    def answer(request):
        if len(request["messages"]) == 1:
            return says("wrong")
        asked[server := request["messages"][0]["content"].split()[0]] += 1
        return REPLIES[kind][server]

    endpoint.answer = answer
    tasks = [{"prompt": server} for server in asked]
    options = {"number": 7, "tries": 9, "bounds": [0, 1]}
    model = Model("m", endpoint.url, retries=2)
    summary = evaluate(quiz, tmp_path, model, tasks=tasks, options=options, max_refusals=2)
    found = {
        server: (row["status"], row.get("fault") or row["end"], row["return"], asked[server])
        for server, row in zip(asked, read_rollouts(tmp_path), strict=True)
    }
    assert found == dict.fromkeys(asked, OUTCOMES[kind])
    assert summary["cut_replies"] == (2 * len(asked) if kind == "cut" else 0)


def play(quiz, endpoint, folder, tries=9, **model):
    tasks = [{"prompt": "Guess.", "number": 7, "tries": tries}]
    evaluate(quiz, folder, Model("m", endpoint.url, **model), tasks=tasks)
    (row,) = read_rollouts(folder)
    return row


def test_an_abort_is_asked_again_and_leaves_no_trace(quiz, endpoint, tmp_path):
    script(endpoint, ends("abort", "8"), says("7", finish_reason=None))
    row = play(quiz, endpoint, tmp_path, tries=1)
    assert (row["return"], row["turns"], row["refused_actions"]) == (1, 1, 0)


@pytest.mark.parametrize(
    "reply",
    [
        fails(402, "Insufficient credits", code=402),
        fails(429, "You exceeded your current quota", code="insufficient_quota"),
        anthropic(400, "Your credit balance is too low to access the Anthropic API."),
    ],
)
def test_an_empty_account_stops_the_run_at_once(quiz, endpoint, tmp_path, reply):
    requests = script(endpoint, reply)
    with pytest.raises(OpenEnvError, match=str(reply[0])):
        evaluate(quiz, tmp_path, Model("m", endpoint.url), tasks=9, concurrency=1)
    assert len(requests) == 1


@pytest.mark.parametrize("raw", ['{"answer": "7', "[7]", '{"answer": NaN}', "[" * 10**5])
def test_broken_arguments_stay_in_the_row_and_out_of_the_history(quiz, endpoint, tmp_path, raw):
    requests = script(endpoint, calls(("step", raw)), calls(("step", {"answer": "7"})))
    row = play(quiz, endpoint, tmp_path)
    _, sent, told = requests[1]["messages"]
    assert sent["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "one JSON object" in told["content"] and raw[:20] in told["content"]
    assert row["messages"][1]["tool_calls"][0]["function"]["arguments"] == raw
    assert (row["return"], row["refused_actions"]) == (1, 1)


def test_what_the_endpoint_sent_goes_back_whole(quiz, endpoint, tmp_path):
    first = calls(("step", {"answer": "no"}))
    message = first["choices"][0]["message"]
    message |= {"reasoning_content": "Hm.", "reasoning_details": [{"data": "e30=", "id": None}]}
    message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "c2ln"}}
    second = says([{"type": "thinking", "thinking": "8?"}, {"type": "text", "text": "7"}])
    requests = script(endpoint, first, second)
    row = play(quiz, endpoint, tmp_path)
    assert requests[1]["messages"][1] == row["messages"][1] == message
    assert (row["return"], row["completions"][0]["reasoning"]) == (1, "Hm.")


def test_the_calls_of_a_cut_reply_are_answered_and_not_made(quiz, endpoint, tmp_path):
    cut = calls(("step", {"answer": "7"}), ("step", '{"ans'))
    cut["choices"][0]["finish_reason"] = "length"
    requests = script(endpoint, cut, says("8"))
    row = play(quiz, endpoint, tmp_path, tries=1)
    told = [one["content"] for one in requests[1]["messages"] if one["role"] == "tool"]
    assert len(told) == 2 and all("cut off" in one for one in told)
    assert (row["return"], row["steps"], row["refused_actions"]) == (0, 1, 1)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>Maybe 3.</think>\n\n7", "7"),
        ("Maybe 3.\n</think>\n7", "7"),
        ("<think>```\n3</think>```\n7\n```", "```\n7\n```"),
        ("<thinking>3</thinking><think></think>7", "7"),
        ("[THINK]3[/THINK]7", "7"),
        ("<|channel|>analysis<|message|>3<|end|><|channel|>final<|message|>7", "7"),
        ("<think>Maybe 3, but", ""),
        ("```py\nprint('<think>', '</think>')\n```", "```py\nprint('<think>', '</think>')\n```"),
    ],
)
def test_thinking_is_taken_out(reply, answer):
    assert without_thinking(reply).strip() == answer


def test_thinking_is_not_the_answer_but_goes_back(quiz, endpoint, tmp_path):
    thoughts = [ends("length", "<think>Maybe <a>7</a>, but no"), says("<think><a>7</a></think>")]
    requests = script(endpoint, *thoughts, says("<think>Not <a>3</a>.</think> 7"))
    row = play(quiz, endpoint, tmp_path, tries=1, tools=False, extract="<a>(.*?)</a>")
    assert (row["return"], row["turns"], row["refused_actions"]) == (1, 3, 2)
    assert requests[2]["messages"][3]["content"] == "<think><a>7</a></think>"


def test_a_model_that_only_thinks_is_counted_and_ended_soon(quiz, endpoint, tmp_path):
    requests = script(endpoint, *[ends("length", None)] * 100)
    row = play(quiz, endpoint, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (len(requests), row["end"], summary["cut_replies"]) == (5, "forfeit", 5)


def reading(tokens, reply=None, **fields):
    return (reply or says("no")) | {"usage": {"prompt_tokens": tokens}, **fields}


THOUGHT_CALL = calls(("step", {"answer": "no"}))
THOUGHT_CALL["choices"][0]["message"]["reasoning"] = "Hm."


@pytest.mark.parametrize(
    ("replies", "end"),
    [
        ([reading(4096, **FROM_OLLAMA), reading(4096, says("7"), **FROM_OLLAMA)], "context_full"),
        ([reading(2000), reading(4000), reading(3950, says("7"))], "context_full"),
        ([reading(10), reading(10), reading(10, says("7"))], "terminated"),
        ([reading(20), reading(40), reading(39, says("7"), provider="other")], "terminated"),
        ([reading(20, THOUGHT_CALL), reading(900), reading(60, says("7"))], "terminated"),
    ],
    ids=["ollama", "stops-growing", "made-up-count", "other-provider", "thinking-dropped"],
)
def test_dropped_messages_are_a_full_context(quiz, endpoint, tmp_path, replies, end):
    script(endpoint, *replies)
    row = play(quiz, endpoint, tmp_path)
    assert (row["end"], row["return"]) == (end, end == "terminated")
