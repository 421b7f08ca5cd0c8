"""``openenv push``: what is sent, and a Space on a stand-in for the Hub."""

import random
import shutil
import subprocess

import pytest
import yaml
from docker.utils.build import PatternMatcher

from openenv.cli import main
from openenv.core import GenericEnvClient
from openenv.core.containers.images.project import project_files
from openenv.core.containers.runtime import LocalProcessProvider
from tests.providers.support import PROBE, ask, write_files
from tests.support.hub import running_hub

SECRETS = [".env", ".env.local", "server/.ENV", "prod.env", ".envrc", "a.key", "runs/1/a.txt"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = shutil.copytree(PROBE, tmp_path / "repository/my env")
    return write_files(folder, {".gitignore": "*.key\nruns/\nenv/\n", **dict.fromkeys(SECRETS, "")})


@pytest.fixture
def hub():
    with running_hub() as hub:
        yield hub


@pytest.fixture
def push(project, capsys):
    def push(*flags, status=0):
        assert main(["push", str(project), *flags]) == status
        said = capsys.readouterr()
        return said.err if status else said.out.splitlines()

    return push


def own(files):
    return sorted(name for name in files if not name.startswith(".openenv/"))


def kept(folder, **how):
    files = filter(lambda path: path.is_file(), project_files(folder, **how))
    return {path.relative_to(folder).as_posix() for path in files}


@pytest.mark.extended
def test_a_pushed_space_is_what_the_dry_run_listed_and_starts(project, hub, push):
    listed = push("--space", "lab/probe", "--dry-run")
    assert not hub.seen
    assert own(listed) == sorted(
        [".gitignore", "Dockerfile", "README.md", *kept(PROBE)],
    )
    assert "hf auth login" in push("--space", "lab/probe", status=1)

    hub.log_in()
    (said,) = push("--space", "lab/probe", "--private")
    space = hub.spaces["lab/probe"]
    assert said == f"Pushed lab/probe@{space.refs['main']}" and space.private
    assert sorted(space.files) == sorted(listed)
    assert b"env/" not in space.files[".gitignore"]  # The Hub would drop the runtime's core/env.
    card = yaml.safe_load(space.files["README.md"].split(b"---")[1])
    assert (card["sdk"], card["app_port"]) == ("docker", 8000)

    starting = GenericEnvClient.from_env(
        "lab/probe", trust_remote_code=True, provider=LocalProcessProvider()
    )
    with starting.sync() as env:
        env.reset()
        assert ask(env, "count") == 1


def test_a_second_push_replaces_the_files_and_never_exposes_a_private_one(project, hub, push):
    hub.log_in()
    write_files(project, {"old.txt": "", "new.txt": "1"})
    push("--repo-id", "lab/probe")
    (project / "old.txt").unlink()
    write_files(project, {"new.txt": "2"})
    assert "exists and is public" in push("--space", "lab/probe", "--private", status=1)
    assert hub.spaces["lab/probe"].files["new.txt"] == b"1"
    push("--space", f"{hub.url}/spaces/lab/probe")
    files = hub.spaces["lab/probe"].files
    assert "old.txt" not in files and files["new.txt"] == b"2"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_authors_card_and_ignore_files_count_however_they_were_saved(
    project, hub, push, encoding
):
    texts = {
        "README.md": "---\ntitle: 'Café: {x}'\nsdk: gradio\n---\n# Hello\n",
        ".gitignore": "*.key \nruns\n",
        ".dockerignore": "**/*.log\n.gitignore\n",
    }
    write_files(project, {k: v.replace("\n", "\r\n").encode(encoding) for k, v in texts.items()})
    write_files(project, {"server/deep/a.log": ""})
    hub.log_in()
    push("--space", "lab/probe")
    files = hub.spaces["lab/probe"].files
    assert not {*SECRETS, "server/deep/a.log"} & files.keys()
    _, card, body = files["README.md"].decode().split("---\n")
    assert yaml.safe_load(card).items() >= {"title": "Café: {x}", "sdk": "docker"}.items()
    assert body == "# Hello\n"


def test_a_local_dependency_keeps_its_ignored_files_too(project, push):
    library = {"pyproject.toml": "", ".gitignore": "*.pem", "a.pem": "", ".env.local": ""}
    write_files(project.parent / "library", library)
    write_files(project, {"requirements.txt": "../library\n"})
    listed = push("--registry", "127.0.0.1:9/lab", "--dry-run")
    assert [name.rpartition("/")[2] for name in listed if "/library/" in name] == [
        ".gitignore",
        "pyproject.toml",
    ]


@pytest.mark.parametrize("goal", [".env", "a.key", "../outside", "server", "missing"])
def test_a_link_cannot_publish_what_is_not_published(project, push, goal):
    write_files(project.parent, {"outside": ""})
    (project / "fine").symlink_to("openenv.yaml")
    (project / "link").symlink_to(goal)
    assert "link is a link to" in push("--space", "lab/probe", "--dry-run", status=1)


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--space", "probe"], "OWNER/NAME"),
        (["--space", "a/b", "--tag", "x"], "do not apply"),
        (["--registry", "my-name"], "docker.io/my-name"),
        (["--registry", "me:sesame@127.0.0.1:9"], "no password"),
        (["--registry", "127.0.0.1:9", "--tag", "My Env"], "NAME:VERSION"),
        (["--registry", "127.0.0.1:9", "--private"], "is for a Space"),
    ],
)
def test_a_bad_destination_is_refused(push, flags, why):
    said = push(*flags, "--dry-run", status=1)
    assert why in said and "sesame" not in said


TREE = ["a.x", "b.y", "d/a.x", "d/b.y", "d/e/a.x", "d/e/c", "e/a.x", "e/d/b.y", "c"]
PATTERNS = ["*.x", "a.x", "d", "d/", "/e", "d/e", "**/a.x", "d/**", "*/b.y", "[ab].?", "c", "d/*"]
PATTERNS += ["d/**/c", "e/"]


def random_lines(chance, *more):
    lines = chance.choices([*PATTERNS, *more], k=chance.randint(1, 4))
    return ["!" * (chance.random() < 0.3) + line for line in lines]


def test_what_is_ignored_is_what_git_ignores(project, tmp_path):
    top = tmp_path / "top"
    folder = write_files(top / "inner", dict.fromkeys(TREE, ""))
    subprocess.run(["git", "init", "-q", top], check=True)
    places = [".gitignore", ".git/info/exclude", "inner/.gitignore", "inner/d/.gitignore"]
    for seed in range(25):
        chance = random.Random(seed)
        rules = {
            place: "\n".join(random_lines(chance, "[^a].?", r"\c") if chance.random() < 0.5 else [])
            for place in [*places, "../home/.config/git/ignore"]
        }
        write_files(top, rules)
        command = ["git", "ls-files", "--others", "--exclude-standard"]
        by_git = subprocess.check_output(command, cwd=folder, text=True).split()
        assert kept(folder, published=True) == set(by_git), rules


def test_an_environment_in_an_ignored_folder_is_still_published(project):
    write_files(project.parent, {".git/HEAD": "", ".gitignore": "*\n*.pem\n", "my env/a.pem": ""})
    assert kept(project, published=True) == {".gitignore", *kept(PROBE)}


def test_what_is_ignored_is_what_docker_ignores(tmp_path):
    write_files(tmp_path, dict.fromkeys(TREE, ""))
    for seed in range(100):
        lines = random_lines(random.Random(seed))
        write_files(tmp_path, {".dockerignore": "\n".join(lines)})
        ignored = PatternMatcher(lines).matches
        assert kept(tmp_path) & {*TREE} == {name for name in TREE if not ignored(name)}, lines
