"""``from_env``, ``AutoEnv`` and ``AutoAction``. A loopback server stands in for the hub."""

import os
import shutil
import subprocess

import httpx
import pytest

from chess_env import ChessAction, ChessEnv
from openenv import AutoAction, AutoEnv, GenericEnvClient
from openenv.core.client import from_source as fetching
from openenv.core.containers.runtime import ContainerProvider
from openenv.core.loading.sources import Remote, fetch, find_remote
from openenv.errors import InvalidRequest, ProviderError
from tests.compat.programs.clients import Chess
from tests.support.hub import Space, running_hub

pytestmark = pytest.mark.extended

TRACE = "__import__('pathlib').Path(__import__('os').environ['TRACE']).touch()\n"


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    done = subprocess.run(
        ["git", *identity, "-C", folder, *arguments], check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


@pytest.fixture(scope="module")
def repositories(tmp_path_factory, generated):
    """The Space ``team/parrot``: OpenEnv's scaffold, which leaves a trace when it is imported."""
    root = tmp_path_factory.mktemp("hub")
    folder = root / "spaces" / "team" / "parrot"
    shutil.copytree(generated, folder, ignore=shutil.ignore_patterns("__pycache__"))
    with open(folder / "__init__.py", "a") as initialiser:
        initialiser.write(TRACE)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")
    git(folder, "tag", "v1")
    (folder / "inner").mkdir()
    (folder / "inner" / "openenv.yaml").write_text("name: inner\n")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Second")
    return root


@pytest.fixture(autouse=True)
def hub(repositories, tmp_path, monkeypatch):
    folder = repositories / "spaces" / "team" / "parrot"
    with running_hub() as server:
        server.trace = tmp_path / "trace"
        space = server.spaces["team/parrot"] = Space()
        for revision in ("v1", "HEAD"):
            names = git(folder, "ls-tree", "-r", "--name-only", revision).splitlines()
            space.commit({name: (folder / name).read_bytes() for name in names}, revision)
        # uv keeps its own cache, which would otherwise move with ours.
        usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        monkeypatch.setenv("UV_CACHE_DIR", os.environ.get("UV_CACHE_DIR") or f"{usual}/uv")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("TRACE", str(server.trace))
        monkeypatch.delenv("OPENENV_TRUST_REMOTE_CODE", raising=False)
        yield server


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("https://h.invalid/a/b.git", Remote("https://h.invalid/a/b.git")),
        (
            "git+https://me@h.invalid/a@v1#subdirectory=x",
            Remote("https://me@h.invalid/a", "v1", "x"),
        ),
        ("ssh://git@h.invalid/a", Remote("ssh://git@h.invalid/a")),
        ("git@h.invalid:a/b.git@fix/it", Remote("git@h.invalid:a/b.git", "fix/it")),
        ("file:///a/b@v1", Remote("file:///a/b", "v1")),
        ("chess_env", None),
        ("./no/such", None),
        ("--upload-pack=x@h:y", None),
    ],
)
def test_how_names_are_read(name, expected):
    assert find_remote(name) == expected


def test_a_space_by_id_or_by_url(hub):
    url = f"{hub.url}/spaces/team/parrot"
    for name in ("team/parrot@v1", f"{url}@v1", f" git+{url}@v1\n"):
        assert find_remote(name) == Remote(url, "v1", "", "team/parrot")


def test_nothing_is_downloaded_or_run_without_consent(hub, repositories):
    for name in ("team/parrot", f"file://{repositories}/spaces/team/parrot"):
        for attempt in (
            lambda name: GenericEnvClient.from_env(name).sync(),
            lambda name: GenericEnvClient.from_env(name, trust_remote_code="no").sync(),
            lambda name: GenericEnvClient.from_env("x", project_path=name).sync(),
            lambda name: AutoEnv.from_env(name, skip_install=True),
            AutoEnv.from_env,
            AutoEnv.get_env_class,
            AutoAction.from_env,
        ):
            with pytest.raises(InvalidRequest, match="trust_remote_code=True"):
                attempt(name)
    assert {path for path, _ in hub.seen} == {"/api/spaces/team/parrot"}
    assert not hub.trace.exists()


@pytest.mark.slow
async def test_a_space_runs_on_this_runtime_as_verifiers_starts_it(hub, monkeypatch):
    monkeypatch.setenv("OPENENV_TRUST_REMOTE_CODE", "1")
    client = await GenericEnvClient.from_env("team/parrot", use_docker=False)
    async with client:
        await client.reset()
        assert (await client.step({"message": "hi"})).observation["echoed_message"] == "hi"
        action = httpx.get(f"{client._base_url}/schema").json()["action"]
        assert (action["title"], action["required"]) == ("ParrotAction", ["message"])
        assert httpx.get(f"{client._base_url}/health").json()["mode"] == "handover"
    assert hub.trace.exists()


def test_revisions_subdirectories_and_the_token(hub, repositories, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "sesame")
    old, commit = fetch(find_remote("team/parrot", "v1"), True)
    assert commit == hub.spaces["team/parrot"].refs["v1"]
    assert not (old / "inner").exists()
    assert {token for _, token in hub.seen} == {"Bearer sesame"}
    url = f"git+file://{repositories}/spaces/team/parrot"
    inner, _ = fetch(find_remote(f"{url}#subdirectory=inner"), True)
    assert (inner / "openenv.yaml").read_text() == "name: inner\n"
    for outside in ("server", f"../{commit}", str(old)):
        with pytest.raises(InvalidRequest, match=r"has no openenv\.yaml"):
            fetch(find_remote(f"{url}#subdirectory={outside}"), True)


def test_a_failed_download_names_the_cause_and_no_password(hub):
    hub.faults.append(("/absent/", 404))
    url = hub.url.replace("//", "//me:hunter2@") + "/absent/repository.git"
    with pytest.raises(ProviderError, match=r"could not download .* not found") as caught:
        fetch(find_remote(url), True)
    assert "hunter2" not in str(caught.value)


def test_a_container_provider_gets_an_image_tagged_by_commit(hub, chess, monkeypatch):
    """The build is replaced here. The tests of containers cover the real one."""
    images, stopped = [], []

    class Provider(ContainerProvider):
        def start_container(self, image, port=None, env_vars=None, **kwargs):
            images.append(image)
            return chess

        def stop_container(self):
            stopped.append(images[-1])

        def wait_for_ready(self, base_url, timeout_s=30.0):
            pass

    monkeypatch.setattr(fetching, "build_image", lambda folder, tag, allow: tag)
    with GenericEnvClient.from_env("team/parrot", provider=Provider(), trust_remote_code=True):
        pass
    commit = hub.spaces["team/parrot"].refs["main"]
    assert images == [f"parrot-env:{commit[:12]}"]

    with Chess.from_docker_image("its own constructor", provider=Provider()).sync() as env:
        assert len(env.play(seed=1)) == 20

    # SkyRL and ART neither await this nor call sync, and TRL's examples treat its calls alike.
    client = ChessEnv.from_docker_image("any", provider=Provider())
    assert len(client.reset().observation.legal_moves) == 20
    assert client.step(ChessAction(move="pass")).reward == -0.1
    client.close()
    assert stopped[-1] == "any"


def test_a_running_space_needs_no_download_for_a_generic_client(hub, chess):
    hub.spaces["team/chess"] = Space(host=chess, stage="RUNNING")
    hub.spaces["team/chess"].commit({})
    with AutoEnv.from_env("team/chess", skip_install=True) as env:
        env.reset(opponent=None)
        move = AutoAction.from_env("team/chess", skip_install=True)(move="e4")
        assert env.step(move).observation["agent_move"] == "e2e4"
    assert len(hub.seen) == 1


def test_a_downloaded_projects_own_classes(hub):
    client = AutoEnv.from_env("team/parrot", base_url=hub.url, trust_remote_code=True)
    action = AutoAction.from_env("team/parrot", trust_remote_code=True)
    assert (type(client).__name__, action.__name__) == ("ParrotEnv", "ParrotAction")
    assert type(client)._models[0] is action and hub.trace.exists()


def test_installed_environments_as_torchrl_uses_them(capsys):
    for name in ("chess", "chess-env", "Chess_env"):
        assert (AutoEnv.get_env_class(name), AutoAction.from_env(name)) == (ChessEnv, ChessAction)
    env = AutoEnv.from_env("chess").sync()
    try:
        for _ in range(2):
            env.connect()
            env.reset(opponent=None)
            assert env.step(ChessAction(move="e4")).observation.agent_move == "e2e4"
            env.disconnect()
    finally:
        env.close()
    AutoEnv.list_environments()
    assert "atari_env" in capsys.readouterr().out
    with pytest.raises(InvalidRequest, match="Did you mean 'chess_env'"):
        AutoEnv.from_env("ches_env")
