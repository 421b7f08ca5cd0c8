"""The real clients of Kubernetes and Docker, against stand-ins that fail as busy engines do."""

import contextlib
import hashlib
import http.server
import json
import threading
from urllib.parse import parse_qs

import pytest

from openenv.core._util import retries
from openenv.core.containers import runtime
from openenv.errors import ProviderError

pytestmark = pytest.mark.extended

KUBECONFIG = """
clusters: [{name: c, cluster: {server: "%s"}}]
contexts: [{name: lab, context: {cluster: c, namespace: rl}}]
"""


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES_S", (0, 0))


@contextlib.contextmanager
def serving(answer):
    """Yield the URL at which ``answer(method, path, query, body)`` gives a status and JSON."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}")
            status, reply = answer(self.command, path, parse_qs(query), body)
            if status:  # Otherwise it hangs up.
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

        do_POST = do_DELETE = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Kubernetes:
    """Its one pod goes through the states in ``waiting``, one at each look, and then is ready."""

    def __init__(self):
        self.objects, self.waiting = {}, []
        #: By method and kind: statuses to answer with, after doing what was asked.
        self.faults = {}

    def __call__(self, method, path, query, body):
        kind = path.partition("/namespaces/rl/")[2].partition("/")[0]
        status, reply = 200, {}
        if method == "POST":
            status = 409 if kind in self.objects else 201
            self.objects[kind] = body
        elif method == "DELETE":
            status = 200 if self.objects.pop(kind, None) else 404
        elif "deployments" not in self.objects:
            reply = {"items": []}
        else:
            reply = {"items": [self.pod() if kind == "pods" else {"status": {}}]}
        faults = self.faults.get((method, kind))
        fault = faults.pop(0) if faults else 200
        return (status, reply) if fault == 200 else (fault, {"message": "etcd is slow"})

    def pod(self):
        container = {"name": "server", "image": "maze:1", "lastState": {}}
        container["ready"] = not self.waiting
        if self.waiting:
            reason, message = self.waiting.pop(0)
            container["state"] = {"waiting": {"reason": reason, "message": message}}
        status = {"phase": "Pending", "podIP": "127.0.0.1", "containerStatuses": [container]}
        return {"metadata": {"name": "pod", "creationTimestamp": ""}, "status": status}

    def provider(self, **options):
        provider = runtime.KubernetesProvider(context="lab", port_forward=False, **options)
        provider._poll_s = 0.001
        return contextlib.closing(provider)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Its kubeconfig has no current context."""
    with serving(api := Kubernetes()) as url:
        (tmp_path / "config").write_text(KUBECONFIG % url)
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        yield api
    assert not api.objects


def test_kubernetes_waits_out_a_busy_node_and_registry(cluster):
    cluster.waiting = [
        ("ErrImagePull", "pull QPS exceeded"),
        ("ImagePullBackOff", 'Back-off pulling image "maze:1"'),
        ("ErrImagePull", "unexpected status code: 429 Too Many Requests"),
        ("ErrImagePull", "net/http: TLS handshake timeout"),
        ("CreateContainerConfigError", "failed to sync secret cache"),
        ("CreateContainerError", "context deadline exceeded"),
    ]
    with cluster.provider() as provider:
        assert provider.start_container("maze:1") == "http://127.0.0.1:8000"
    assert not cluster.waiting


def test_kubernetes_reports_a_lasting_fault_after_a_passing_one(cluster):
    cluster.waiting = [("ErrImagePull", "pull QPS exceeded"), ("ErrImagePull", "maze: not found")]
    with cluster.provider() as provider, pytest.raises(ProviderError, match=r"push it.*not found"):
        provider.start_container("maze:1")


@pytest.mark.parametrize("status", [500, 429, None])
def test_kubernetes_outlasts_a_fault_in_each_request(cluster, status):
    cluster.faults = {("GET", "pods"): [503]} | {
        (method, kind): [status]
        for method in ("POST", "DELETE")
        for kind in ("secrets", "deployments")
    }
    with cluster.provider() as provider:
        url = provider.start_container("maze:1")
        cluster.faults["GET", "pods"] += [status] * 2
        assert provider.logs() and provider.endpoints() == [url]
    assert not any(cluster.faults.values())


def test_kubernetes_waits_through_failed_listings_and_names_them_at_the_end(cluster):
    def start(failures, **options):
        def then_fail(pod):
            cluster.faults["GET", "pods"] = [200] + [500] * failures

        with cluster.provider(edit_pod=then_fail, **options) as provider:
            return provider.start_container("maze:1")

    assert start(20) == "http://127.0.0.1:8000"
    with pytest.raises(ProviderError, match=r"not ready after 0 s.*etcd is slow"):
        start(2, start_timeout_s=0)


def test_a_pods_quantities_may_be_numbers(cluster):
    from kubernetes.client import V1Toleration

    def with_a_gpu(pod):
        resources = pod["spec"]["containers"][0]["resources"]
        resources["limits"]["nvidia.com/gpu"] = 1
        resources["requests"] = {"cpu": 0.5}
        pod["spec"]["volumes"] = [{"name": "shm", "emptyDir": {"sizeLimit": 2**30}}]
        pod["spec"]["tolerations"] = [V1Toleration(key="gpu", toleration_seconds=5)]

    with cluster.provider(edit_pod=with_a_gpu) as provider:
        provider.start_container("maze:1")
        spec = cluster.objects["deployments"]["spec"]["template"]["spec"]
    expected = {"limits": {"nvidia.com/gpu": "1"}, "requests": {"cpu": "0.5"}}
    assert spec["containers"][0]["resources"] == expected
    assert spec["volumes"][0]["emptyDir"] == {"sizeLimit": "1073741824"}
    assert spec["tolerations"] == [{"key": "gpu", "tolerationSeconds": 5}]


def test_docker_follows_its_context_and_pulls_for_the_platform_from_a_busy_registry(
    tmp_path, monkeypatch
):
    # If the context were ignored, this is what would be tried, and not the machine's engine.
    monkeypatch.setattr("docker.utils.utils.DEFAULT_UNIX_SOCKET", f"http+unix://{tmp_path}/none")
    pulls = []

    def engine(method, path, query, body):
        if path.endswith("/images/create"):
            pulls.append(query["platform"])
            return (500, {"message": "toomanyrequests: slow down"}) if len(pulls) < 2 else (200, {})
        if path.endswith("/containers/create"):
            if len(pulls) < 2:
                return 404, {"message": "image maze:1 was found but does not match the platform"}
            return 500, {"message": "as far as this goes"}
        if "/containers/" in path:
            return (200, []) if path.endswith("/containers/json") else (404, {})
        return 200, {"ApiVersion": "1.43", "Id": "sha256:0"}

    meta = tmp_path / "contexts/meta" / hashlib.sha256(b"colima").hexdigest()
    meta.mkdir(parents=True)
    (tmp_path / "config.json").write_text('{"currentContext": "colima"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("DOCKER_CONTEXT", "colima")
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    with serving(engine) as url:
        endpoints = {"docker": {"Host": url.replace("http", "tcp"), "SkipTLSVerify": False}}
        facts = {"Name": "colima", "Metadata": {}, "Endpoints": endpoints}
        (meta / "meta.json").write_text(json.dumps(facts))
        provider = runtime.LocalDockerProvider(run_options={"platform": "linux/amd64"})
        with pytest.raises(ProviderError, match="as far as this goes"):
            provider.start_container("maze:1")
    assert pulls == [["linux/amd64"]] * 2
