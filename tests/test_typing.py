"""A user's program gets real types from `mypy --strict`, and an error for a misspelt name."""

import re
import subprocess
import sys
import textwrap

import pytest

from tests.support.servers import ROOT

pytestmark = pytest.mark.extended

IMPORTS = """\
import asyncio
from typing import assert_type

from atari_env import AtariAction, AtariEnv, AtariObservation, AtariState
from openenv.core import StepResult, SyncEnvClient

action = AtariAction(action_id=2)
"""

#: A line that must be refused ends in `# error: CODE`. Every other line must pass.
PROGRAMS = {
    "readme": """
        with AtariEnv.local().sync() as env:
            result = env.reset(game_name="pong", seed=0)
            while not result.done:
                result = env.step(AtariAction(action_id=2))
            assert_type(result.observation, AtariObservation)
            assert_type(env.state(), AtariState)
            assert_type(env.async_client, AtariEnv)
            assert_type(env.fork().step(action).observation, AtariObservation)
            result.observation.scren  # error: attr-defined
            env.step(action).obsrvation.nope  # error: attr-defined
            env.step(2)  # error: arg-type
            named: SyncEnvClient[AtariAction, AtariObservation, AtariState] = env
    """,
    "without_sync": """
        env = AtariEnv(base_url="http://127.0.0.1:8000")
        result: StepResult[AtariObservation] = env.reset()
        assert_type(env.step(action).observation, AtariObservation)
        assert_type(env.fork().step(action).observation, AtariObservation)
        env.step(action).obsrvation.nope  # error: attr-defined
        env.restore("handle").observation.nope  # error: attr-defined
        AtariEnv.local().step(action).obsrvation.nope  # error: attr-defined
        with AtariEnv.from_docker_image() as started:
            assert_type(started, AtariEnv)
    """,
    "server": """
        import openenv
        from fastapi import FastAPI
        from openenv.core.env_server import Environment, MCPEnvironment, create_app

        assert_type(create_app(Environment, AtariAction, AtariObservation), FastAPI)
        create_app(Environment, AtariAction, AtariObservation, env_name=1)  # error: call-overload
        MCPEnvironment.nope  # error: attr-defined
        openenv.mke  # error: attr-defined
    """,
    "awaited": """
        async def main() -> None:
            async with AtariEnv.local() as env:
                assert_type(await env.step(action), StepResult[AtariObservation])
                assert_type(await asyncio.create_task(env.reset()), StepResult[AtariObservation])
                assert_type(await env.state(), AtariState)
                (await env.step(action)).obsrvation.nope  # error: attr-defined
                (await env.state()).stp_count  # error: attr-defined
                async with env.fork() as twin:
                    assert_type(twin, AtariEnv)
            assert_type(await AtariEnv.local(), AtariEnv)
    """,
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """Check every program in one run, and return each error's program, line and code."""
    folder = tmp_path_factory.mktemp("programs")
    for name, program in PROGRAMS.items():
        (folder / f"{name}.py").write_text(IMPORTS + textwrap.dedent(program))
    command = [sys.executable, "-m", "mypy", "--strict", *map(str, folder.glob("*.py"))]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    print(done.stdout)
    return re.findall(r"(?m)(\w+)\.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout)


@pytest.mark.parametrize("name", PROGRAMS)
def test_only_the_marked_lines_are_refused(errors, name):
    lines = (IMPORTS + textwrap.dedent(PROGRAMS[name])).splitlines()
    expected = {(line, line.partition("# error: ")[2]) for line in lines if "# error: " in line}
    assert {(lines[int(at) - 1], code) for file, at, code in errors if file == name} == expected
