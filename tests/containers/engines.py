"""The engines as the tests see them: through their own clients, not through a provider."""

import functools
import os
import shlex
import subprocess
from pathlib import Path

import docker as docker_api
import kubernetes
import pytest
import ray

from tests.providers.support import marked_processes, openenv, scratch_folders

BASE_IMAGE = os.environ.get("OPENENV_TEST_BASE_IMAGE", "python:3.11-slim")
OWNED = "openenv.owner"
RUNNING = os.environ.get("RIG_ENGINES", "docker kubernetes").split()
HAS_DOCKER = "docker" in RUNNING or "kubernetes" in RUNNING


def require(engine):
    if engine not in RUNNING:
        pytest.skip(f"It needs the rig's {engine}.")


def slurm(*command):
    """Run one of Slurm's commands, and return the lines that it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@functools.cache
def docker():
    return docker_api.DockerClient(os.environ["DOCKER_HOST"], version="auto")


@functools.cache
def cluster():
    return kubernetes.config.new_client_from_config(os.environ["KUBECONFIG"])


def core():
    return kubernetes.client.CoreV1Api(cluster())


@functools.cache
def namespace():
    _, active = kubernetes.config.list_kube_config_contexts(os.environ["KUBECONFIG"])
    return active["context"].get("namespace", "default")


def pods():
    if "kubernetes" not in RUNNING:
        return []
    return core().list_namespaced_pod(namespace(), label_selector=OWNED).items


def build(target, *arguments, **how):
    """Run ``openenv build`` and return the tag that it reports."""
    done = openenv("build", target, "--build-arg", f"BASE_IMAGE={BASE_IMAGE}", *arguments, **how)
    return done.stdout.split()[-1]


def docker_build(*arguments, **how):
    command = ["docker", "build", "--build-arg", f"BASE_IMAGE={BASE_IMAGE}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr


@functools.cache
def on_nodes(image):
    """Copy an image to the Kubernetes nodes, unless they share Docker's, as in Docker Desktop."""
    if loader := os.environ.get("OPENENV_TEST_LOAD_IMAGE"):
        subprocess.run([*shlex.split(loader), image], check=True)
    return image


def everything(mark):
    """Name all that any provider has running."""
    found = {*marked_processes(mark), *scratch_folders()}
    found.update(_in_docker() if HAS_DOCKER else ())
    found.update(_in_kubernetes() if "kubernetes" in RUNNING else ())
    found.update(_in_slurm() if "slurm" in RUNNING else ())
    return found


def _in_slurm():
    folders = Path.home().glob(".cache/openenv/slurm/*")
    return [*slurm("squeue", "-h", "-o", "job %i %j"), *map(str, folders)]


def _in_docker():
    api, ours = docker().api, {"label": OWNED}
    found = [f"container {one['Names']}" for one in api.containers(all=True, filters=ours)]
    found += [f"network {one['Name']}" for one in api.networks(filters=ours)]
    if api.info()["Swarm"]["ControlAvailable"]:
        found += [f"service {one['Spec']['Name']}" for one in api.services(filters=ours)]
    return found


def _in_kubernetes():
    found = []
    for kind, listing in {
        "pod": core().list_namespaced_pod,
        "secret": core().list_namespaced_secret,
        "deployment": kubernetes.client.AppsV1Api(cluster()).list_namespaced_deployment,
    }.items():
        items = listing(namespace(), label_selector=OWNED).items
        found += [f"{kind} {one.metadata.name}" for one in items]
    return found


def live_actors():
    if not ray.is_initialized():
        return []
    return [one for one in ray._private.state.actors().values() if one["State"] != "DEAD"]
