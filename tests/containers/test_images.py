"""The shipped images, a fresh scaffold's, and those of projects written for OpenEnv."""

import json
import random
import shutil
import zipfile

import chess
import pytest

from atari_env import AtariAction, AtariEnv
from chess_env import ChessAction, ChessEnv
from openenv.core import GenericEnvClient
from openenv.core.containers.runtime import LocalDockerProvider, UVProvider
from tests.authoring import tutorial
from tests.authoring.support import python
from tests.containers import engines
from tests.providers.support import PROBE, ROOT, ask, eventually, openenv, start_probe, write_files

LIST_PACKAGES = (
    "import importlib.metadata as m, json; "
    "print(json.dumps([d.name.lower() for d in m.distributions()]))"
)


def packages(image):
    command = ["python", "-c", LIST_PACKAGES]
    return set(json.loads(engines.docker().containers.run(image, command, remove=True)))


async def test_docker_plays_five_atari_episodes(atari_image):
    assert atari_image == "atari-env:latest"
    actions = random.Random(0)
    client = await AtariEnv.from_docker_image("atari-env:latest")
    async with client:
        for _ in range(5):
            result, score = await client.reset(), 0
            while not result.done:
                action_id = actions.choice(result.observation.legal_actions)
                result = await client.step(AtariAction(action_id=action_id))
                score += result.reward
            # A game of Pong ends when one side has 21 points.
            assert result.terminated and -21 <= score < 0


async def test_docker_plays_a_chess_game(chess_image):
    assert chess_image == "chess-env:latest"
    moves = random.Random(0)
    client = await ChessEnv.from_docker_image("chess-env:latest")
    async with client:
        result = await client.reset(seed=0)
        while not result.done:
            move = moves.choice(result.observation.legal_moves)
            result = await client.step(ChessAction(move=move))
        state = await client.state()
    board = chess.Board()
    for move in state.move_history:
        board.push_uci(move)
    assert board.is_checkmate()
    assert (result.observation.result, result.reward) == ("0-1", -1)


@pytest.mark.parametrize(
    ("client", "dockerfile"),
    [(AtariEnv, "envs/atari_env/server/Dockerfile"), (ChessEnv, "envs/chess_env/Dockerfile")],
    ids=["atari", "chess"],
)
def test_plain_docker_build_works_from_a_checkout(client, dockerfile):
    tag = f"plain-{client.__name__.lower()}:test"
    engines.docker_build("-f", dockerfile, "-t", tag, ".", cwd=ROOT)
    with client.from_docker_image(tag).sync() as env:
        assert not env.reset().done


def test_docker_images_hold_only_what_their_servers_need(atari_image, chess_image):
    for_atari, for_chess = packages(atari_image), packages(chess_image)
    assert for_atari - for_chess == {"ale-py", "llvmlite", "numba"}
    assert for_chess - for_atari == {"chess", "moonfish"}
    assert not for_chess & {"openenv", "flask", "pyinstaller", "mypy", "gymnasium", "docker"}


@pytest.mark.parametrize("image", ["atari_image", "chess_image", "probe_image"])
def test_docker_images_are_healthy_unprivileged_and_reap(image, request):
    with start_probe(LocalDockerProvider(), request.getfixturevalue(image)) as env:
        env.reset()
        (container,) = engines.docker().containers.list(filters={"label": engines.OWNED})
        assert container.exec_run("id -u").output == b"1000\n"
        assert [bound["HostIp"] for bound in container.ports["8000/tcp"]] == ["127.0.0.1"]

        orphan = int(container.exec_run(["sh", "-c", "sleep 0.5 >/dev/null & echo $!"]).output)
        eventually(lambda: container.exec_run(["test", "-d", f"/proc/{orphan}"]).exit_code == 1)

        def health():
            container.reload()
            return container.attrs["State"]["Health"]["Status"]

        eventually(lambda: health() == "healthy")
        check = container.attrs["Config"]["Healthcheck"]["Test"][1:]
        assert container.exec_run(check, environment={"OPENENV_PORT": "9"}).exit_code == 1


def test_docker_runs_a_fresh_scaffold(tmp_path):
    openenv("init", "fresh_env", cwd=tmp_path)
    assert engines.build("fresh_env", cwd=tmp_path) == "fresh-env:latest"
    assert "openenv" not in packages("fresh-env:latest")
    with start_probe(LocalDockerProvider(), "fresh-env:latest") as env:
        openenv("validate", "--url", env.base_url)


def test_the_tutorial_trains_in_a_container(tmp_path):
    openenv(*tutorial.COMMANDS["init"], cwd=tmp_path)
    write_files(tmp_path, tutorial.FILES)
    tutorial.list_the_benchmark(tmp_path)
    assert engines.build(*tutorial.COMMANDS["build"][1:], cwd=tmp_path) == "spiel-env:latest"
    assert python(*tutorial.TRAIN_IN_A_CONTAINER, cwd=tmp_path).startswith(tutorial.LESSONS)


def assert_is_their_echo_on_our_runtime(env):
    env.reset()
    assert env.step({"message": "hello"}).observation["echoed_message"] == "hello"
    with env.fork() as copy:  # Only this runtime can.
        assert copy.state()["step_count"] == 1


def test_docker_runs_openenvs_own_scaffold(their_project):
    image = engines.build(their_project)
    assert not packages(image) & {"openenv", "openenv-core"}
    with GenericEnvClient.from_docker_image(
        image, env_vars={"OPENENV_MAX_SESSIONS": "2"}
    ).sync() as env:
        assert_is_their_echo_on_our_runtime(env)


def test_uv_runs_openenvs_own_scaffold(their_project):
    before = set(their_project.glob("*"))
    provider = UVProvider(project_path=their_project, env_vars={"OPENENV_MAX_SESSIONS": "2"})
    with start_probe(provider) as env:
        assert_is_their_echo_on_our_runtime(env)
    assert set(their_project.glob("*")) - before <= {their_project / "__pycache__"}


def wheel(folder, name, files, requires=()):
    info = f"{name}-1.0.dist-info"
    needs = "".join(f"Requires-Dist: {one}\n" for one in requires)
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)


@pytest.fixture
def project(tmp_path):
    """It depends on ``helper``, which depends on an ``openenv`` that breaks every import."""
    folder = shutil.copytree(PROBE, tmp_path / "my project")
    wheel(folder / "wheels", "openenv", {"openenv/__init__.py": "raise SystemExit('overwritten')"})
    wheel(folder / "wheels", "helper", {"helper.py": ""}, requires=["openenv"])
    return folder


@pytest.mark.parametrize("provider", ["uv", "docker"])
def test_a_dependency_cannot_bring_in_the_other_runtime(project, provider):
    wheels = [f"./wheels/{path.name}" for path in project.glob("wheels/*")]
    write_files(
        project, {"requirements.txt": "\n".join(["openenv-core[core]>=0.2", "six", *wheels])}
    )
    if provider == "uv":
        starting = start_probe(UVProvider(project_path=project))
    else:
        starting = start_probe(LocalDockerProvider(), engines.build(project, "-t", "nested:test"))
    with starting as env:
        env.reset()
        for module in ("helper", "six"):
            assert "site-packages" in ask(env, "module_file", module)


def test_docker_keeps_the_steps_of_a_dockerfile_written_for_openenv(project):
    dockerfile = """
        ARG BASE_IMAGE
        FROM ${BASE_IMAGE}
        COPY . /srv
        WORKDIR /srv
        RUN pip install --find-links wheels -r server/requirements.txt
        ENV FLAVOUR=mint
        USER nobody
        CMD ["uvicorn", "server.app:app", "--host", "0.0.0.0", "--port", "8000"]
    """
    requirements = "openenv-core>=0.2\nhelper\n"
    write_files(project, {"server/Dockerfile": dockerfile, "server/requirements.txt": requirements})
    image = engines.build(project, "-t", "custom:test")
    assert "openenv" not in packages(image)
    with start_probe(LocalDockerProvider(), image) as env:
        env.reset()
        assert ask(env, "variable", "FLAVOUR") == "mint"
        assert ask(env, "privileges")["uid"] == 65534
    assert (project / "server/requirements.txt").read_text() == requirements


def test_a_failed_docker_build_shows_its_step(project):
    write_files(project, {"requirements.txt": "./wheels/missing.whl"})
    assert "missing.whl, which does not exist" in openenv("build", project, check=False).stderr
    dockerfile = f"FROM {engines.BASE_IMAGE}\nRUN echo $((6 * 7)) apples && false\n"
    write_files(project, {"Dockerfile": dockerfile})
    done = openenv("build", project, check=False)
    assert done.returncode != 0
    assert "42 apples" in done.stderr and "did not build" in done.stderr
