"""`GitServerClient`, with real git and a stand-in for Gitea that asks for a password."""

import base64
import functools
import json
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from openenv.core.tools import GitServerClient

PASSWORD = "p@ss: w/rd"
LISTED = {"name": "game", "full_name": "ann/game", "clone_url": "here"}


class Gitea(SimpleHTTPRequestHandler):
    def do_GET(self):
        wanted = f"Basic {base64.b64encode(f'ann:{PASSWORD}'.encode()).decode()}"
        if self.path != "/" and self.headers["authorization"] != wanted:
            self.send_error(401)
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def client(tmp_path):
    script = (
        "git init -qb main source && cd source && for n in 1 2; do echo $n >n && git add n && "
        "git -c user.name=a -c user.email=a@a commit -qm $n; done && "
        "git clone -q --bare . ../ann/game.git && git -C ../ann/game.git update-server-info"
    )
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    (tmp_path / "api/v1/user").mkdir(parents=True)
    (tmp_path / "api/v1/user/repos").write_text(json.dumps([LISTED | {"id": 1}]))
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Gitea, directory=tmp_path)) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{hub.server_port}/"
        client = GitServerClient(url, "ann", PASSWORD, str(tmp_path / "work"))
        assert client.wait_for_ready()
        yield client
        hub.shutdown()


def test_a_clone_returns_to_a_commit(client):
    assert client.list_repositories() == [LISTED | {"description": ""}]
    clone = Path(client.clone_to_workspace("game"))
    tip = client.get_current_commit("game")
    (clone / "n").write_text("mine")
    (clone / "extra").touch()
    assert client.execute_git_command("commit -am 'my words'", "game")[0] == 0
    assert client.execute_git_command("log -1 --format=%an:%s", "game")[1] == "ann:my words\n"
    client.reset_workspace("game")
    assert client.get_current_commit("game") == tip
    assert not (clone / "extra").exists()
    client.reset_workspace("game", f"{tip}~")
    assert (clone / "n").read_text() == "1\n"
    assert PASSWORD not in (clone / ".git/config").read_text()


def test_refusals(client, tmp_path):
    for outside in ("../source", ".", str(tmp_path / "source")):
        with pytest.raises(RuntimeError, match="not a folder in the workspace"):
            client.clone_to_workspace("game", outside)
    assert (tmp_path / "source/n").exists()
    assert client.execute_git_command("status", "nowhere")[0] == 1
    client.password = "wrong"
    with pytest.raises(RuntimeError, match="401"):
        client.list_repositories()
    with pytest.raises(RuntimeError, match="git clone failed"):
        client.clone_to_workspace("game")
