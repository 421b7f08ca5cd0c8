"""The one argument that says where ``make_vec`` and ``openenv eval`` serve."""

import re
from datetime import timedelta

import httpx
import pytest

import openenv
from openenv.cli import main
from openenv.core.containers.runtime import ContainerProvider, LocalProcessProvider, SlurmProvider
from openenv.core.containers.runtime._slurm import time_flag
from openenv.errors import InvalidRequest, ProviderError


def test_a_vector_spreads_over_the_replicas_and_stops_them():
    provider = LocalProcessProvider(replicas=2)
    envs = openenv.make_vec("gym:CartPole-v1", 4, provider=provider)
    try:
        envs.reset(seed=0)
        assert envs.step(envs.action_space.sample())[1].tolist() == [1] * 4
        pages = [httpx.get(f"{url}/metrics", trust_env=False).text for url in provider.endpoints()]
        counts = [re.search(r"(?m)^openenv_sessions (\d+)", page)[1] for page in pages]
        assert counts == ["2", "2"]
    finally:
        envs.close()
    assert not provider.endpoints()


def test_an_environment_keeps_its_own_setting_named_provider():
    with pytest.raises(InvalidRequest, match="Unknown reset option 'provider'"):
        openenv.make_vec("chess_env", 1, provider="openai")


class Refusing(ContainerProvider):
    def start_container(self, image, port=None, env_vars=None):
        raise ProviderError(f"asked for {image}")

    def wait_for_ready(self, base_url, timeout_s=30):
        pass

    def stop_container(self):
        pass


def test_a_provider_of_images_gets_the_targets_image():
    with pytest.raises(ProviderError, match="asked for atari-env:latest"):
        openenv.make_vec("atari_env", 2, provider=Refusing())
    with pytest.raises(ProviderError, match="asked for mine:1"):
        openenv.make_vec("docker:mine:1", 2, provider=Refusing())
    with pytest.raises(InvalidRequest, match="one target, not a URL"):
        openenv.make_vec("http://127.0.0.1:9", provider=Refusing())


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--provider", f"{__name__}:Refusing"], "asked for atari-env:latest"),
        (["--provider", "slrum"], "slurm"),
        (["--provider", "builtins:dict"], "no provider"),
        (["--provider", "slurm", "--provider-option", "queue=a"], "cannot be made.*queue"),
        (["--provider", "slurm", "--provider-option", "gpus"], "--provider-option as KEY=VALUE"),
        (["--provider", "process", "--provider-option", "replicas=0"], "replicas must be"),
        (["--provider-option", "replicas=2"], "needs --provider"),
    ],
)
def test_eval_makes_the_provider_that_is_named(flags, why, tmp_path, capsys):
    assert main(["eval", "atari_env", "--out", str(tmp_path / "out"), *flags]) == 1
    assert re.search(why, capsys.readouterr().err)


@pytest.mark.parametrize(
    "options",
    [
        {"time_limit": "2h"},
        {"time_limit": 0},
        {"time_limit": "5\n#SBATCH --hold"},
        {"gpus": "many"},
        {"gpus": -1},
        {"slurm_flags": "qos=long"},
        {"slurm_flags": "--comment='open"},
        {"owner_timeout_s": 1},
    ],
)
def test_slurms_options_are_checked_before_anything_is_submitted(options):
    with pytest.raises(ProviderError, match=f"^{next(iter(options))} must"):
        SlurmProvider(**options)


def test_a_time_limit_is_rounded_up_to_minutes():
    assert time_flag(timedelta(hours=2, seconds=1)) == "--time=121"
    assert time_flag(" 1-12:00 ") == "--time=1-12:00"
