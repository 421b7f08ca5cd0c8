"""Where ``OPENAI_API_KEY`` may go. The stand-in is the proxy, and so answers for any host."""

import pytest

from openenv.cli import main
from openenv.core import OpenAIClient
from openenv.evaluation.model import Model, api_key
from tests.support.endpoint import calls, says, script
from tests.support.servers import stay_on_loopback

KEY, ELSEWHERE = "sk-made-up-for-this-test", "http://models.test/v1"


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://api.openai.com/v1", True),
        ("https://EU.api.openai.com:443/v1", True),
        ("https://gateway.test:443/other/v1", True),
        ("http://localhost:8000/v1", True),
        ("http://127.0.0.2/v1", True),
        ("http://[::1]:8000/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.models.test/v1", False),
        ("https://api.openai.com@models.test/v1", False),
        ("https://models.test/api.openai.com", False),
        ("http://gateway.test/v1", False),
        ("https://gateway.test:8443/v1", False),
        ("http://localhost.models.test/v1", False),
        ("http://192.0.2.1:8000/v1", False),
    ],
)
def test_the_default_key_is_for_openai_its_base_url_and_loopback(monkeypatch, url, is_sent):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.test/v1")
    assert (api_key(Model("m", url)) == KEY) == is_sent
    assert api_key(Model("m", url, key_env="OPENAI_API_KEY")) == KEY


@pytest.fixture
def command(quiz, endpoint, tmp_path, monkeypatch):
    stay_on_loopback(monkeypatch)
    monkeypatch.setenv("http_proxy", endpoint.url.removesuffix("/v1"))
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    return ["eval", quiz, "--out", str(tmp_path), "--model", "m", "--model-url", ELSEWHERE]


def test_another_host_gets_nothing_of_the_openai_account(command, endpoint, monkeypatch, capsys):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "made-up-account")
    script(endpoint, (401, {}))
    assert main(command) == 1
    assert endpoint.last_headers["host"] == "models.test"
    assert "made-up" not in str(endpoint.last_headers)
    assert "--model-key-env" in capsys.readouterr().err


def test_a_named_key_is_sent_and_reaches_no_file(command, endpoint, monkeypatch, tmp_path, capsys):
    assert main([*command, "--model-key-env", "their-own-key"]) == 1
    said = capsys.readouterr().err
    assert "is not set" in said and "their-own-key" not in said
    monkeypatch.setenv("THEIR_KEY", "their-own-key\n")
    script(endpoint, says("I saw their-own-key"))
    assert main([*command, "--model-key-env", "THEIR_KEY"]) == 0
    assert endpoint.last_key == "Bearer their-own-key"
    assert not [path for path in tmp_path.iterdir() if b"their-own-key" in path.read_bytes()]


@pytest.mark.parametrize(
    ("model", "reasons"), [("gpt-5", True), ("gpt-5.1-nano", True), ("o3", True), ("gpt-4o", False)]
)
async def test_openenvs_client_suits_reasoning_models(endpoint, model, reasons):
    reply = calls(("step", {}))
    message = reply["choices"][0]["message"]
    message |= {"content": "", "reasoning_content": "Hm."}
    message["tool_calls"][0]["extra_content"] = {"signature": "c2ln"}
    requests = script(endpoint, reply)
    response = await OpenAIClient(endpoint.url, None, model).complete_with_tools([], [])
    limits = {"max_completion_tokens"} if reasons else {"max_tokens", "temperature"}
    assert requests[0].keys() == {"model", "messages", *limits}
    assert response.to_message_dict() == message and KEY not in endpoint.last_key
