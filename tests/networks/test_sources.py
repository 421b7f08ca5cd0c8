"""Spaces, through the real huggingface_hub and a stand-in for the Hub; and git repositories."""

import os
import subprocess
import sys

import pytest

from openenv import AutoEnv
from openenv.core._util import retries
from openenv.core.loading import hub as spaces
from openenv.core.loading.sources import fetch, find_remote
from openenv.errors import InvalidRequest, OpenEnvError, ProviderError
from tests.compat.test_from_env import git
from tests.support.hub import TOKEN, Space, running_hub

pytestmark = pytest.mark.extended

WEIGHTS = bytes(range(256)) * 1000
FILES = {"openenv.yaml": b"name: maze\n", "data/w.bin": WEIGHTS, "start": b"#!/bin/sh\n"}


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("OPENENV_TRUST_REMOTE_CODE", raising=False)
    monkeypatch.setattr(spaces, "_POLL_S", 0.01)
    monkeypatch.setattr(retries, "PAUSES_S", (0, 0))
    with running_hub() as hub:
        yield hub


@pytest.fixture
def space(hub):
    hub.spaces["team/maze"] = Space(large=("data/w.bin",))
    hub.spaces["team/maze"].commit(FILES)
    return hub.spaces["team/maze"]


def download(name):
    folder, _ = fetch(find_remote(name), True)
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_space_comes_whole_and_its_programs_can_be_run(space):
    assert download("team/maze") == FILES
    folder, _ = fetch(find_remote("team/maze"), True)
    assert [os.access(folder / name, os.X_OK) for name in FILES] == [False, False, True]


def test_a_short_hash_and_a_whole_one_that_needs_no_hub(hub, space):
    first = space.refs["main"]
    space.commit({"new": b""})
    assert download(f"team/maze@{first[:7]}") == FILES
    hub.seen.clear()
    assert download(f"team/maze@{first}") == FILES and not hub.seen
    with pytest.raises(ProviderError, match="no such branch, tag or commit"):
        download("team/maze@v9")


def test_a_private_space_takes_the_token_that_login_saved(hub, space):
    space.private = True
    with pytest.raises(ProviderError, match=r"private, run `hf auth login`"):
        download("team/maze")
    hub.log_in()
    assert download("team/maze") == FILES


def test_the_hubs_passing_faults_are_retried_and_leave_no_part_behind(hub, space):
    hub.faults += [("/tree/", 409)] * 3
    with pytest.raises(ProviderError, match="The Hub did not give the Space team/maze"):
        download("team/maze")
    hub.faults[:] = [("/api/spaces/", 500), ("/api/spaces/", 429), ("/tree/", 502)]
    assert download("team/maze") == FILES and not hub.faults


@pytest.mark.parametrize("private", [False, True])
def test_a_sleeping_space_is_woken_and_only_a_private_one_gets_the_token(
    hub, space, counter, private
):
    def wake():
        space.stage, space.host = "RUNNING", counter.url
        return 503

    space.stage, space.host, space.private = "SLEEPING", f"{hub.url}/app", private
    hub.visits["/app/health"] = wake
    hub.log_in()
    with AutoEnv.from_env("team/maze", skip_install=True, headers={"x-run": "1"}) as env:
        assert env.step({"add": 3}).observation["total"] == 3
        headers = env._connection.options.headers
    bearer = f"Bearer {TOKEN}" if private else None
    assert ("/app/health", bearer) in hub.seen
    names = ("Authorization", "X-HF-Authorization", "x-run")
    assert [headers.get(name) for name in names] == [bearer, bearer, "1"]


@pytest.mark.parametrize(
    ("stage", "words"),
    [("PAUSED", "not running .PAUSED.*restart"), ("BUILDING", "not started.*wait_timeout")],
)
def test_a_space_that_does_not_run_says_why(space, stage, words):
    space.stage = stage
    with pytest.raises(InvalidRequest, match=words):
        AutoEnv.from_env("team/maze", skip_install=True, wait_timeout=0.05)


def test_the_base_install_is_told_what_a_space_needs(space, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(OpenEnvError, match=r"team/maze.*pip install '.\[hub\]'"):
        AutoEnv.from_env("team/maze", skip_install=True)


def test_a_client_imports_none_of_these_libraries():
    unwanted = {"huggingface_hub", "python_socks"}
    code = f"import sys, openenv.compat.auto; assert not {unwanted} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)  # It may turn git-lfs on.
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    git(tmp_path, "init", "maze")

    def commit(files):
        for name, text in files.items():
            (tmp_path / "maze" / name).write_text(text)
        git(tmp_path / "maze", "add", ".")
        git(tmp_path / "maze", "commit", "-m", "More")
        return git(tmp_path / "maze", "rev-parse", "HEAD")

    return f"file://{tmp_path}/maze", commit


def test_a_short_hash_of_a_git_repository(repository):
    url, commit = repository
    first = commit({"openenv.yaml": "name: a\n"})
    commit({"openenv.yaml": "name: b\n"})
    assert download(f"{url}@{first[:7]}") == {"openenv.yaml": b"name: a\n"}
    with pytest.raises(ProviderError, match="unknown revision"):
        download(f"{url}@abcdef1")


def test_lfs_pointers_in_a_git_repository_are_reported_each_time(repository):
    url, commit = repository
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    rule = "*.bin filter=lfs\n"
    last = commit({"openenv.yaml": "name: a\n", ".gitattributes": rule, "w.bin": pointer})
    for _ in range(2):
        with pytest.warns(UserWarning, match="w.bin.*git lfs install"):
            assert fetch(find_remote(f"{url}@{last}"), True)[1] == last
