"""The sandbox in images that `openenv build` makes, under each engine's default profile."""

import contextlib
import shutil
from types import SimpleNamespace

import pytest

from openenv.core import GenericEnvClient
from openenv.core.containers.runtime import KubernetesProvider, LocalDockerProvider
from tests.containers import engines
from tests.copying import scripted
from tests.providers.support import openenv
from tests.sandbox.benchmark_checks import CodingBenchmark
from tests.sandbox.guarantees import VARIABLES, Guarantees

ENGINES = {"docker": LocalDockerProvider, "kubernetes": KubernetesProvider}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """The coding template's image, and the same with the scripted environment as its app."""
    folder = tmp_path_factory.mktemp("coding") / "coding_env"
    openenv("init", folder.name, "--template", "code", "-o", folder.parent)
    coding = engines.build(folder)
    shutil.copy(scripted.__file__, folder / "server/app.py")
    return SimpleNamespace(coding=coding, scripted=engines.build(folder, "-t", "scripted-env:1"))


@contextlib.contextmanager
def serving(engine, image):
    provider = ENGINES[engine]()
    image = engines.on_nodes(image) if engine == "kubernetes" else image
    url = provider.start_container(image, env_vars=VARIABLES)
    try:
        provider.wait_for_ready(url, 240)
        yield SimpleNamespace(url=url, token=provider.token, port=8000, uid=1000, engine=engine)
    finally:
        provider.stop_container()


@pytest.fixture(scope="class", params=ENGINES)
def served(request, images):
    with serving(request.param, images.scripted) as server:
        yield server


@pytest.fixture(scope="class", params=ENGINES)
def coding(request, images):
    with serving(request.param, images.coding) as server:
        yield server


class TestGuarantees(Guarantees):
    def test_the_engine_gives_the_server_no_privilege(self, box, served):
        status = box("open('/proc/self/status').read()")
        assert "CapEff:\t0000000000000000" in status
        if served.engine == "docker":
            assert "Seccomp:\t2" in status


class TestCodingBenchmark(CodingBenchmark):
    @pytest.fixture
    def package(self):
        return "/app/env"

    @pytest.fixture
    def env(self, coding):
        with GenericEnvClient(coding.url, token=coding.token).sync() as client:
            yield client
