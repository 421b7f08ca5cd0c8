import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest


def curl(*arguments):
    return json.loads(subprocess.check_output(["curl", "-sS", "--noproxy", "*", *arguments]))


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, timeout=60) as client:
        yield client


@pytest.mark.extended
def test_plain_curl_plays_a_game(server):
    assert (
        curl("-d", '{"start": 5, "limit": 2}', f"{server.url}/reset")["observation"]["total"] == 5
    )
    results = [curl("-d", '{"action": {"add": 2}}', f"{server.url}/step") for _ in range(2)]
    assert [(one["observation"]["total"], one["done"]) for one in results] == [
        (7, False),
        (9, True),
    ]
    assert curl(f"{server.url}/state")["step_count"] == 2
    assert curl("-X", "POST", f"{server.url}/reset")["observation"]["total"] == 0


def test_sessions_play_at_once(http):
    def play(amount):
        named = {"openenv-session": http.post("/sessions").json()["session_id"]}
        http.post("/reset", headers=named)
        for _ in range(10):
            http.post("/step", headers=named, json={"action": {"add": amount}})
        total = http.get("/state", params={"session_id": named["openenv-session"]}).json()["total"]
        assert http.delete("/sessions/current", headers=named).json() == {"closed": True}
        assert http.get("/state", headers=named).status_code == 410
        return total

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(play, range(6))) == [0, 10, 20, 30, 40, 50]


def test_a_numbered_request_runs_once(http):
    session = http.post("/sessions").json()["session_id"]

    def step(seq, add):
        body = {"action": {"add": add}, "session_id": session}
        return http.post("/step", headers={"openenv-seq": str(seq)}, json=body)

    assert step(1, 5).json() == step(1, 5).json()
    assert (step(1, 6).status_code, step(3, 6).status_code, step("x", 6).status_code) == (
        409,
        409,
        422,
    )
    assert step(2, 1).json()["observation"]["total"] == 6


def test_the_shared_episode_is_replaced_only_by_a_reset(http):
    http.post("/reset", json={"scale": 3})
    for action in ({"stunt": "abort"}, {}):
        response = http.post("/step", json={"action": action})
        assert (response.status_code, "SIGABRT" in response.json()["detail"]) == (410, True)
    assert http.post("/reset", json={"start": -1}).status_code == 422
    assert http.get("/state").status_code == 410
    assert http.post("/reset").status_code == http.get("/state").status_code == 200


@pytest.mark.parametrize("session_id", ["", "guess"])
def test_an_unknown_session_is_not_the_shared_one(http, session_id):
    assert http.get("/state", params={"session_id": session_id}).status_code == 410


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{nope", "Invalid JSON"),
        (b"\xff\xfe\xfd", "Invalid JSON"),
        (b"[1]", "JSON object"),
        (b'{"action": {}, "sessionId": "x"}', "Did you mean 'session_id'"),
        (b'{"add": 1}', 'no "action"'),
        (b'{"action": {"add": "x"}}', "add: Input should be a valid integer"),
        (b'{"action": {"echo": "\\ud800"}}', "not valid Unicode"),
        (b'{"action": {"echo": %s}}' % (b"[" * 101 + b"]" * 101), "nests deeper"),
        (b"[" * 500_000, "nests deeper"),
        (b"[%s[]]" % (b"[]," * 2_000_000), "lists and objects"),
    ],
    ids=range(10),
)
def test_a_bad_body_is_named_and_changes_nothing(http, body, words):
    http.post("/reset", json={"start": 4})
    response = http.post("/step", content=body)
    assert response.status_code == 422
    assert words in response.json()["error"]["message"]
    assert http.get("/state").json()["total"] == 4


def test_brackets_in_text_do_not_count_as_lists(http):
    http.post("/reset")
    text = '{"[' * 1_100_000
    assert http.post("/step", json={"action": {"echo": text}}).json()["observation"]["echo"] == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_as_an_editor_saves_it(http, encoding):
    body = '{\r\n"start": 4\r\n}\r\n'.encode(encoding)
    assert http.post("/reset", content=body).json()["observation"]["total"] == 4


def test_the_server_describes_itself(handover_server, uvicorn_server):
    for server, mode in ((handover_server, "handover"), (uvicorn_server, "relay")):
        assert httpx.get(f"{server.url}/health").json() == {"status": "healthy", "mode": mode}
    with httpx.Client(base_url=handover_server.url, timeout=60) as http:
        schemas, description = http.get("/schema").json(), http.get("/description").json()
        assert "total" in schemas["state"]["properties"]
        assert description["schemas"] == schemas
        assert description["legal_actions"] == {
            "observation_field": "allowed",
            "action_field": "add",
        }
        assert description["settings"] == {"scale": 1, "limit": None}
        assert description["episode_options"]["start"] == {"type": "integer"}
        assert http.get("/metadata").json()["name"] == "CounterEnvironment"
        assert http.get("/docs").status_code == 200
        assert {"/reset", "/step", "/state"} <= http.get("/openapi.json").json()["paths"].keys()
