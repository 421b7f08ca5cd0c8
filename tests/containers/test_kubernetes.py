"""What is particular to Kubernetes."""

import secrets

import kubernetes
import pytest

from openenv.core.containers.runtime import KubernetesProvider
from openenv.errors import ProviderError, SessionLost
from tests.containers import engines
from tests.providers.support import ask, eventually, start_probe, where

# The rules that docs/reference/deploying.md lists.
RULES = [
    {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["create", "list", "delete"]},
    {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create", "delete"]},
    {"apiGroups": [""], "resources": ["pods", "pods/log"], "verbs": ["get", "list"]},
]

TRAINER = """
from openenv.core import GenericEnvClient
from openenv.core.containers.runtime import KubernetesProvider

provider = KubernetesProvider(replicas=2)
with GenericEnvClient.from_docker_image({image!r}, provider=provider).sync() as env:
    with env.new_session() as other:
        places = {{one.reset().observation["answer"] for one in (env, other)}}
    ports = {{url.split(":")[-1] for url in provider.endpoints()}}
    print("replicas:", len(places), "ports:", ports)
"""


@pytest.fixture
def image(probe_image):
    return engines.on_nodes(probe_image)


@pytest.fixture
def namespace():
    name = f"openenv-test-{secrets.token_hex(4)}"
    engines.core().create_namespace({"metadata": {"name": name}})
    yield name
    engines.core().delete_namespace(name)


def test_kubernetes_carries_on_when_a_pod_is_deleted(image):
    provider = KubernetesProvider(replicas=2)
    with start_probe(provider, image) as first, first.new_session() as second:
        doomed, spared = (where(session).partition(":")[0] for session in (first, second))
        assert {doomed, spared} == {pod.metadata.name for pod in engines.pods()}
        assert [ask(first, "count"), ask(second, "count")] == [1, 1]

        engines.core().delete_namespaced_pod(doomed, engines.namespace())
        with first.new_session() as meanwhile:
            assert ask(second, "count") == 2
            eventually(lambda: doomed not in {pod.metadata.name for pod in engines.pods()})
            assert not where(meanwhile).startswith(doomed)
        with pytest.raises(SessionLost):
            ask(first, "count")
        assert ask(second, "count") == 3
        assert not where(first).startswith(doomed)

        def new_place():
            with first.new_session() as session:
                return where(session).partition(":")[0]

        # The Deployment replaces the pod, and the pool takes the new one in.
        eventually(lambda: new_place() != spared)
        assert ask(second, "count") == 4


def test_kubernetes_works_from_inside_the_cluster(image, namespace):
    dockerfile = f"FROM {image}\nUSER root\nRUN pip install --no-cache-dir kubernetes\nUSER 1000\n"
    engines.docker_build("-t", "trainer:test", "-", input=dockerfile)
    core, rbac = engines.core(), kubernetes.client.RbacAuthorizationV1Api(engines.cluster())
    named = {"metadata": {"name": "trainer"}}
    core.create_namespaced_service_account(namespace, named)
    rbac.create_namespaced_role(namespace, {**named, "rules": RULES})
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "trainer"},
        "subjects": [{"kind": "ServiceAccount", "name": "trainer", "namespace": namespace}],
    }
    rbac.create_namespaced_role_binding(namespace, named | binding)
    # The API server's own address, since the rig routes no Service addresses.
    api = core.read_namespaced_endpoints("kubernetes", "default").subsets[0]
    container = {
        "name": "trainer",
        "image": engines.on_nodes("trainer:test"),
        "args": ["python", "-c", TRAINER.format(image=image)],
        "env": [
            {"name": "KUBERNETES_SERVICE_HOST", "value": api.addresses[0].ip},
            {"name": "KUBERNETES_SERVICE_PORT", "value": str(api.ports[0].port)},
        ],
    }
    spec = {"serviceAccountName": "trainer", "restartPolicy": "Never", "containers": [container]}
    core.create_namespaced_pod(namespace, {**named, "spec": spec})

    def phase():
        return core.read_namespaced_pod("trainer", namespace).status.phase

    eventually(lambda: phase() in ("Succeeded", "Failed"), 300)
    log = core.read_namespaced_pod_log("trainer", namespace, _preload_content=False).data.decode()
    assert phase() == "Succeeded", log
    assert "replicas: 2 ports: {'8000'}" in log
    assert [pod.metadata.name for pod in core.list_namespaced_pod(namespace).items] == ["trainer"]


def test_kubernetes_starts_pods_under_restricted_pod_security(image, namespace):
    core, labels = engines.core(), {"pod-security.kubernetes.io/enforce": "restricted"}
    core.patch_namespace(namespace, {"metadata": {"labels": labels}})
    bare = {"metadata": {"name": "bare"}, "spec": {"containers": [{"name": "a", "image": image}]}}

    def is_refused():
        try:
            core.create_namespaced_pod(namespace, bare, dry_run="All")
        except kubernetes.client.ApiException as error:
            return "violates PodSecurity" in error.body

    eventually(is_refused)

    def with_a_number(pod):
        pod["spec"]["containers"][0]["resources"]["requests"] = {"cpu": 0.01}

    provider = KubernetesProvider(namespace=namespace, edit_pod=with_a_number)
    with start_probe(provider, image) as env, env.fork() as twin:
        assert ask(twin, "privileges") == {"uid": 1000, "capabilities": 0}
        (pod,) = core.list_namespaced_pod(namespace).items
        assert pod.spec.security_context.seccomp_profile.type == "RuntimeDefault"
        assert pod.spec.containers[0].resources.requests["cpu"] == "10m"

    as_root = engines.on_nodes(engines.BASE_IMAGE)
    with pytest.raises(ProviderError, match=r"forbids root.*USER 1000"):
        KubernetesProvider(namespace=namespace).start_container(as_root)


def test_kubernetes_reports_pods_that_a_quota_forbids(image, namespace):
    quota = {"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}}
    engines.core().create_namespaced_resource_quota(namespace, quota)
    with pytest.raises(ProviderError, match=r"cannot create the pods.*quota"):
        KubernetesProvider(namespace=namespace).start_container(image)


def test_kubernetes_says_why_a_pod_is_not_placed(image):
    def on_a_missing_node(pod):
        pod["spec"]["nodeSelector"] = {"disk": "quantum"}

    with pytest.raises(ProviderError, match="node affinity/selector"):
        KubernetesProvider(edit_pod=on_a_missing_node, start_timeout_s=15).start_container(image)


def test_kubernetes_names_a_missing_namespace(image):
    with pytest.raises(ProviderError, match='namespaces "nowhere" not found'):
        KubernetesProvider(namespace="nowhere").start_container(image)
