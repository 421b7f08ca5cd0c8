"""Providers that users write, as they would for OpenEnv."""

import pytest

from openenv.core.containers.launch import launch, release
from openenv.core.containers.runtime import ContainerProvider, RuntimeProvider
from openenv.errors import ProviderError


class Containers(ContainerProvider):
    def __init__(self, failure=None):
        self.calls, self.failure = [], failure

    def start_container(self, image, port=None, env_vars=None, **kwargs):
        self.calls.append(("start", image, env_vars, kwargs))
        return "http://127.0.0.1:1"

    def wait_for_ready(self, base_url, timeout_s=30.0):
        self.calls.append(("wait", timeout_s))
        if self.failure:
            raise self.failure

    def stop_container(self):
        self.calls.append("stop")


class Runtime(RuntimeProvider):
    def start(self, port=None, env_vars=None):
        return f"http://127.0.0.1:1/{self.default_target}"

    def wait_for_ready(self, timeout_s=30.0):
        pass

    def stop(self):
        pass


def test_a_container_provider_gets_the_image_and_the_options():
    provider = Containers()
    url = launch(provider, image="a:1", target="b", env_vars={"K": "v"}, timeout_s=5, gpus=1)
    assert provider.calls == [("start", "a:1", {"K": "v"}, {"gpus": 1}), ("wait", 5)]
    assert (provider.endpoints(), provider.token) == ([url], None)
    release(provider)
    assert provider.calls[2:] == ["stop"]
    assert provider.endpoints() == []


def test_a_runtime_provider_gets_the_target():
    assert launch(Runtime(), image="a:1", target="b").endswith("/b")


@pytest.mark.parametrize("failure", [TimeoutError(), KeyboardInterrupt()])
def test_a_failed_start_is_stopped(failure):
    provider = Containers(failure)
    with pytest.raises(type(failure)):
        launch(provider, image="a")
    assert provider.calls[-1] == "stop"


def test_a_failure_to_stop_does_not_hide_the_first_one():
    class Stuck(Containers):
        def stop_container(self):
            raise OSError("stuck")

    with pytest.raises(TimeoutError) as raised:
        launch(Stuck(TimeoutError()), image="a")
    assert "stuck" in raised.value.__notes__[0]


def test_a_close_of_its_own_is_called_as_well():
    class WithClient(Containers):
        def close(self):
            self.calls.append("close")

    release(provider := WithClient())
    assert provider.calls == ["stop", "close"]


def test_a_running_provider_is_refused_and_keeps_running():
    launch(provider := Containers(), image="a")
    with pytest.raises(ProviderError, match="already running"):
        launch(provider, image="a")
    assert "stop" not in provider.calls


def test_a_class_in_place_of_an_instance_is_refused():
    with pytest.raises(TypeError, match="instance"):
        launch(Containers, image="a")
