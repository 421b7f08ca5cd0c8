"""A stand-in for the Hugging Face Hub, on loopback, to which the real huggingface_hub speaks."""

import base64
import contextlib
import hashlib
import http.server
import json
import re
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.support.servers import stay_on_loopback

TOKEN = "hf_sesame"


@dataclass
class Space:
    #: The files of each commit, by its hash.
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)
    private: bool = False
    stage: str = "PAUSED"
    #: The URL of its server.
    host: str | None = None
    #: The files that are kept in LFS, and so are served by a redirect.
    large: tuple = ()

    @property
    def files(self):
        return self.commits.get(self.refs.get("main"), {})

    def commit(self, files, tag="main"):
        """Add files, or with None remove them. Return the commit's hash."""
        files = {path: data for path, data in (self.files | files).items() if data is not None}
        sha = hashlib.sha1(repr([len(self.commits), files]).encode()).hexdigest()
        self.commits[sha] = files
        self.refs |= {"main": sha, tag: sha}
        return sha

    def resolve(self, revision):
        by_hash = (sha for sha in self.commits if len(revision) > 4 and sha.startswith(revision))
        return self.refs.get(revision) or next(by_hash, None)


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content_length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        hub.seen.append((path, self.headers["authorization"]))
        signed_in = self.headers["authorization"] == f"Bearer {TOKEN}"
        for fault in hub.faults:
            if fault[0] in path:
                hub.faults.remove(fault)
                return self.send(fault[1])
        if self.command == "POST" and not signed_in:
            return self.send(401, {"error": "Invalid username or password."})
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            status = 409 if name in hub.spaces else 200
            private = asked.get("private") or asked.get("visibility") == "private"
            if status == 200:
                hub.spaces[name] = Space(private=private)
                hub.spaces[name].commit({".gitattributes": b"", "README.md": b""})
            return self.send(status, {"url": f"{hub.url}/spaces/{name}"})
        if path == "/api/validate-yaml":
            return self.send(200, {})
        if path in hub.visits:
            return self.send(hub.visits[path]())
        found = re.fullmatch(r"(?:/api)?/spaces/([^/]+/[^/]+)(?:/(\w+)/([^/]+)(?:/(.*))?)?", path)
        space = found and hub.spaces.get(found[1])
        if not space or (space.private and not signed_in):
            return self.send(404 if signed_in else 401, x_error_code="RepoNotFound")
        if not (sha := space.resolve(unquote(found[3] or "main"))):
            return self.send(404, x_error_code="RevisionNotFound")
        answer = getattr(self, f"answer_{found[2] or 'revision'}")
        return answer(found[1], space, sha, body or unquote(found[4] or ""))

    do_HEAD = do_POST = do_GET

    def answer_revision(self, name, space, sha, _):
        facts = {"id": name, "sha": sha, "private": space.private, "host": space.host}
        siblings = [{"rfilename": path} for path in space.commits[sha]]
        self.send(200, {**facts, "siblings": siblings, "runtime": {"stage": space.stage}})

    def answer_tree(self, name, space, sha, _):
        entries = [
            {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for path, data in space.commits[sha].items()
        ]
        self.send(200, entries)

    def answer_resolve(self, name, space, sha, path):
        data = space.commits[sha][path]
        etag = f'"{hashlib.sha256(data).hexdigest()}"'
        if path not in space.large:
            return self.send(200, data, x_repo_commit=sha, etag=etag)
        location = f"{self.server.url}/spaces/{name}/storage/{sha}/{path}"
        linked = {"x_linked_etag": etag, "x_linked_size": len(data)}
        return self.send(302, location=location, x_repo_commit=sha, **linked)

    def answer_storage(self, name, space, sha, path):
        data = space.commits[sha][path]
        self.send(200, data, x_repo_commit=sha, etag=f'"{hashlib.sha256(data).hexdigest()}"')

    def answer_preupload(self, name, space, sha, body):
        plain = {"uploadMode": "regular", "shouldIgnore": False}
        self.send(200, {"files": [{"path": f["path"], **plain} for f in json.loads(body)["files"]]})

    def answer_commit(self, name, space, sha, body):
        files = {}
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "header" and line["value"].get("parentCommit", sha) != sha:
                return self.send(412, {"error": "A commit has happened since."})
            if line["key"] in ("file", "deletedFile"):
                value = line["value"]
                files[value["path"]] = (
                    base64.b64decode(value["content"]) if "content" in value else None
                )
        sha = space.commit(files)
        url = f"{self.server.url}/spaces/{name}/commit/{sha}"
        self.send(200, {"commitOid": sha, "commitUrl": url})


@contextlib.contextmanager
def running_hub():
    """Serve a Hub with no Spaces, and point this process and its children at it, signed out.

    It has ``url``; ``spaces`` by id; ``seen``, each request's path and authorization; ``faults``,
    each a part of a path and the status to answer once; ``visits``, a function for each other
    path; and ``log_in()``, which saves the token as ``hf auth login`` does.
    """
    from huggingface_hub import constants

    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub,
        tempfile.TemporaryDirectory() as home,
        pytest.MonkeyPatch.context() as patch,
    ):
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        hub.spaces, hub.seen, hub.faults, hub.visits = {}, [], [], {}
        settings = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": home,
            "HF_HUB_CACHE": f"{home}/hub",
            "HF_TOKEN_PATH": f"{home}/token",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
            # The library read these when it was imported.
            patch.setattr(constants, name.replace("HF_ENDPOINT", "ENDPOINT"), value)
        # A cluster's shell often has offline mode on.
        patch.delenv("HF_HUB_OFFLINE", raising=False)
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_STORED_TOKENS_PATH", f"{home}/stored_tokens")
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        stay_on_loopback(patch)
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            patch.delenv(name, raising=False)
        hub.log_in = lambda: Path(home, "token").write_text(TOKEN)
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        try:
            yield hub
        finally:
            hub.shutdown()
