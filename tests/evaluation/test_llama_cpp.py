"""A real llama.cpp server with a small context. ``llama-server`` must be on the PATH."""

import socket
import subprocess

import httpx
import numpy as np
import pytest

from openenv.evaluation import Model, evaluate, read_rollouts
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

CONTEXT = 512
TEMPLATE = "{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}reply:"


def write_model(path):
    """Write a model that reads a byte a token, and whose every reply is 42."""
    import gguf

    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    width, size = 32, len(tokens)
    four, two = (3 + ord(digit) for digit in "42")
    embedding, output = np.zeros((2, size, width), np.float32)
    embedding[:, 0] = 1
    embedding[[four, two]] = np.eye(width)[1:3]
    output[[four, two, 2], [0, 1, 2]] = 20
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL, *[kinds.BYTE] * 256])
    writer.add_chat_template(TEMPLATE)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((width, width), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    write_model(path := tmp_path_factory.mktemp("llama") / "answer.gguf")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = ["llama-server", "--model", path, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", str(CONTEXT), "--parallel", "1", "--threads", "1", "--jinja"]

    def is_ready():
        assert server.poll() is None
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen(command) as server:
        try:
            wait_until(is_ready, 60)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_rollouts_that_overflow_the_context_count_against_the_model(quiz, llama, tmp_path):
    tasks = [{"prompt": "Guess.", "number": number, "tries": 99} for number in (42, 1, 2, 3)]
    summary = evaluate(quiz, tmp_path, Model("m", llama, tools=False), tasks=tasks)
    assert summary["ends"] == {"terminated": 1, "context_full": 3}
    assert (summary["errors"], summary["mean_return"], summary["forfeits"]) == (0, 0.25, 0)
    assert (summary["pass_at_k"], summary["pass_at_k_range"]) == ({"1": 0.25}, None)
    *_, last = read_rollouts(tmp_path)
    assert "exceed_context_size_error" in last["error"] and last["steps"] > 3


def test_a_cut_reply_is_no_answer_even_where_it_looks_right(quiz, llama, tmp_path):
    model = Model("m", llama, tools=False, request={"max_tokens": 1})
    tasks = [{"prompt": "Guess.", "number": 4}] * 2
    summary = evaluate(quiz, tmp_path, model, tasks=tasks, max_refusals=2)
    assert (summary["ends"], summary["cut_replies"], summary["errors"]) == ({"forfeit": 2}, 4, 0)
    assert (summary["mean_return"], summary["pass_at_k"]) == (None, {"1": 0})
    assert next(read_rollouts(tmp_path))["messages"][1]["content"] == "4"


def test_a_task_that_never_fitted_leaves_the_figures_open(quiz, llama, tmp_path):
    tasks = [{"prompt": prompt, "number": 42} for prompt in ("Guess.", "x" * CONTEXT)]
    summary = evaluate(quiz, tmp_path, Model("m", llama, tools=False), tasks=tasks)
    assert (summary["faults"], summary["pass_at_k_range"]) == ({"endpoint": 1}, {"1": [0.5, 1]})
