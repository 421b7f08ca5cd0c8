"""Our extras resolve beside the newest trainers. Anyone's release can fail this, so CI omits it."""

import pytest

from tests.dependencies.support import EXTRAS, pins_in, uv

OTHERS = ["trl", "inspect-ai", "skyrl-gym", "stable-baselines3", "pettingzoo"]


def resolve(lines, *arguments):
    """Resolve for Linux, where vLLM runs, and install nothing."""
    options = ("--no-header", "--no-annotate", "--python-platform", "x86_64-manylinux_2_36")
    options += ("--no-python-downloads",)
    return pins_in(uv("pip", "compile", "-", *arguments, *options, input="\n".join(lines)))


# These two do not install together: each needs another version of mcp.
@pytest.mark.parametrize("trainer", ["vllm", "verifiers"])
@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_every_extra_resolves_beside_the_newest_trainers(python, trainer):
    newest = resolve([trainer, *OTHERS], "--no-deps", "--python-version", python)
    assert newest.keys() == {trainer, *OTHERS}
    lines = [f"{name}=={version}" for name, version in newest.items()]
    extras = [f"--extra={extra}" for extra in EXTRAS]
    together = resolve(lines, "pyproject.toml", *extras, "--python-version", python)
    print(*lines)
    assert together.items() >= newest.items() and "fastmcp" in together
