import base64
import subprocess

import httpx
import pytest
from starlette.testclient import TestClient
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from openenv.core._util.addresses import is_loopback
from openenv.core.env_server.access import protect_if_exposed
from openenv.core.env_server.config import ServerConfig
from openenv.errors import ConnectionFailed, InvalidRequest, Unauthorized
from tests.support import counter
from tests.support.counter import TARGET, CounterEnv
from tests.support.servers import running_server, running_uvicorn

TOKEN = "s3cret/with+signs"
BEARER = {"authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def guarded():
    flags = ("--allowed-hosts", "Proxy.example", "--allowed-origins", "https://app.example/")
    variables = {"OPENENV_TOKEN": TOKEN + "\n", "OPENENV_LOG_LEVEL": "debug"}
    with running_server(TARGET, *flags, env=variables) as server:
        yield server


def test_the_token_guards_every_route_but_health(guarded):
    paths = httpx.get(f"{guarded.url}/openapi.json", headers=BEARER).json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path != "/health"]
    assert len(routes) > 10
    with httpx.Client(base_url=guarded.url) as http:
        for method, path in [*routes, ("get", "/docs"), ("get", "/openapi.json")]:
            for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": TOKEN}):
                assert http.request(method, path, headers=headers).status_code == 401, path
        assert http.get("/health").status_code == 200


@pytest.mark.parametrize("transport", ["ws", "http"])
def test_clients_need_the_token_which_is_never_logged(guarded, transport):
    for token in (None, TOKEN[:-1]):
        with pytest.raises(Unauthorized, match="token="):
            CounterEnv(guarded.url, token=token, transport=transport).reset()
    with CounterEnv(guarded.url, token=TOKEN, transport=transport) as env, env.fork() as twin:
        assert twin.step({}).observation.total == 1
        session_id = env._connection.session.id
    assert len(base64.urlsafe_b64decode(session_id)) >= 16
    assert TOKEN[:-1] not in guarded.log()
    assert session_id not in guarded.log()


def test_a_token_cannot_carry_a_second_header():
    with pytest.raises(InvalidRequest, match="printable"):
        CounterEnv("http://127.0.0.1:1", token="a\r\nb: c")


def test_a_browser_passes_the_token_as_a_subprotocol(guarded):
    encoded = base64.urlsafe_b64encode(TOKEN.encode()).decode().rstrip("=")
    url, offered = f"ws://127.0.0.1:{guarded.port}/ws", ["openenv.v1", f"openenv.token.{encoded}"]
    with connect(url, subprotocols=offered, origin=guarded.url, proxy=None) as socket:
        assert socket.subprotocol == "openenv.v1"
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, subprotocols=offered, origin="https://other.example", proxy=None)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1234"}, 200),
        ({"host": "[::1]:9"}, 200),
        ({"host": "[::ffff:127.0.0.1]:9"}, 200),
        ({"host": "pong.localhost:1234"}, 200),
        ({"host": "localhost:1234", "origin": "http://localhost:1234"}, 200),
        ({"host": "proxy.example:8443"}, 200),
        ({"origin": "https://proxy.example"}, 200),
        ({"origin": "https://app.example"}, 200),
        ({"host": "other.example"}, 403),
        ({"host": "localhost.other.example"}, 403),
        ({"host": "other.example", "origin": "http://other.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_foreign_hosts_and_origins_are_refused(guarded, headers, status):
    assert httpx.get(f"{guarded.url}/schema", headers=BEARER | headers).status_code == status


def test_plain_uvicorn_refuses_a_foreign_host_too(uvicorn_server):
    response = httpx.get(f"{uvicorn_server.url}/schema", headers={"host": "other.example"})
    assert response.status_code == 403
    assert "--allowed-hosts" in response.json()["detail"]


def test_only_a_host_that_no_resolver_can_move_counts_as_loopback():
    assert all(map(is_loopback, ["localhost", "127.0.0.2", "::1", "::ffff:127.0.0.1"]))
    assert not any(map(is_loopback, ["", "0.0.0.0", "::", "::ffff:192.0.2.1", "pong.localhost"]))


def test_listening_widely_with_no_token_warns(caplog, monkeypatch):
    monkeypatch.setattr("openenv.core.env_server.access._runs_submitted_code", lambda: False)
    protect_if_exposed("127.0.0.1", ServerConfig())
    protect_if_exposed("0.0.0.0", ServerConfig(token="token"))
    assert not caplog.text
    protect_if_exposed("0.0.0.0", config := ServerConfig())
    assert "Set --token" in caplog.text and config.token is None


def test_tls_is_relayed_and_verified(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext"
    names = "subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), names, "-keyout", key, "-out", certificate], check=True)
    with running_uvicorn(TARGET, "--ssl-keyfile", key, "--ssl-certfile", certificate) as server:
        with pytest.raises(ConnectionFailed, match="CERTIFICATE_VERIFY_FAILED"):
            CounterEnv(server.url).reset()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        for transport in ("ws", "http"):
            with CounterEnv(server.url, transport=transport) as env:
                for size in (10, 20_000, 3_000_000):
                    assert env.step({"echo": "x" * size}).observation.echo == "x" * size


def test_starlettes_test_client_works_with_and_without_a_lifespan():
    def play(client):
        client.post("/reset", json={"start": 1})
        assert client.post("/step", json={"action": {}}).json()["observation"]["total"] == 2
        with client.websocket_connect("/ws") as socket:
            socket.send_json({"type": "step", "data": {"add": 5}})
            assert socket.receive_json()["data"]["observation"]["total"] == 5
        assert client.get("/health").json()["mode"] == "relay"

    play(TestClient(counter.app))
    with TestClient(counter.app) as client:
        play(client)


@pytest.mark.parametrize(
    ("headers", "problem"),
    [
        ({"x team": "red"}, "'x team' cannot be the name"),
        ({"x-team:": "red"}, "'x-team:' cannot be the name"),
        ({"x-team": "red "}, "x-team must not begin or end with a space"),
        ({"x-team": 1}, "printable ASCII"),
    ],
)
def test_a_header_that_http_cannot_carry_is_refused_before_connecting(guarded, headers, problem):
    with pytest.raises(InvalidRequest, match=problem):
        CounterEnv(guarded.url, headers=headers)
