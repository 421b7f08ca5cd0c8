"""``openenv push``: what is sent, and a Space on a stand-in for the Hub."""

import io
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
from tests.support.hub import Space, running_hub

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
    (said,) = push("--space", "lab/probe")
    space = hub.spaces["lab/probe"]
    assert said == f"Pushed lab/probe@{space.refs['main']}" and space.private
    assert sorted(space.files) == sorted([".gitattributes", *listed])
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
    push("--repo-id", "lab/probe", "--public")
    assert not hub.spaces["lab/probe"].private
    (project / "old.txt").unlink()
    write_files(project, {"new.txt": "2"})
    for flags in ([], ["--private"]):
        assert "exists and is public" in push("--space", "lab/probe", *flags, status=1)
    assert hub.spaces["lab/probe"].files["new.txt"] == b"1"
    push("--space", f"{hub.url}/spaces/lab/probe", "--public")
    files = hub.spaces["lab/probe"].files
    assert "old.txt" not in files and files["new.txt"] == b"2"


# Put together here, so that no scanner takes this file for a leak.
KEY = "-----BEGIN OPENSSH PRIVATE " + "KEY-----\n" + "b3Bl" * 17 + "\n"
CREDENTIALS = {
    **dict.fromkeys(["id_rsa", ".aws/credentials", ".netrc", "credentials.json"], "sesame"),
    **dict.fromkeys(["server/.ssh/config", ".kube/config", "kaggle.json", "A.PFX"], "sesame"),
    "deploy": KEY,
    "notes.txt": KEY.replace("\n", "\r\n").encode("utf-16"),
    "robot.json": '{"private_key": "' + KEY.replace("\n", "\\n") + '"}',
    "server/judge.py": "\nKEY = 'sk-" + "proj-" + "sesame" * 9 + "'",
    "try.ipynb": "hf_" + "sesame" * 5 + "abcd",
    "printed.ipynb": '{"text": "Token:\\nhf_' + "sesame" * 5 + 'abcd\\n"}',
    "coloured.txt": "\x1b[1;32msk-" + "ant-" + "sesame" * 9,
    "groq.py": "KEY = 'gsk_" + "sesame" * 8 + "abcd'",
    "aws.cfg": "id=AKIA" + "SESAME23" * 2,
    "requirements.txt": "--extra-index-url https://me:sesame@example.org/simple\n",
}
HARMLESS = {
    "id_rsa.pub": "ssh-rsa " + "AAAA" * 20,
    "ca.pem": "-----BEGIN CERTIFICATE-----\n" + "MIIB" * 16,
    "server/credentials.py": "HEADER = '-----BEGIN PRIVATE " + "KEY-----'",
    "README.md": f"HF_TOKEN=hf_{'x' * 34} AKIAIOSFODNN7EXAMPLE postgres://me:password@db/x",
    "tasks.jsonl": f'{{"id": "task-{"0123abcd" * 4}"}}',
    "pip.conf": "index-url = https://me:${PASSWORD}@example.org:8443/simple",
    "data/evaluation.json": "[]",
}


@pytest.mark.parametrize("to", [["--space", "lab/probe"], ["--registry", "127.0.0.1:9"]])
def test_credentials_stop_a_push_by_name(project, hub, push, to, monkeypatch):
    monkeypatch.setenv("PATH", "")  # Were they missed, there would be no Docker to call.
    write_files(project, CREDENTIALS | HARMLESS)
    hub.log_in()
    said = push(*to, status=1)
    named = {line.split(":")[0].strip() for line in said.splitlines() if line.startswith("  ")}
    assert named == {*CREDENTIALS, ".openenv/requirements.txt"}
    assert "judge.py: a model's API key, at line 2" in said
    assert "sesame" not in said.lower() and not hub.seen


@pytest.mark.parametrize("how", [[], ["--export", "out"], ["--apptainer", "--export", "out"]])
def test_credentials_stop_a_build_too_and_are_not_left_behind(project, how, monkeypatch, capsys):
    monkeypatch.chdir(project.parent)
    monkeypatch.setattr("openenv.core.containers.images.build.docker_command", lambda: "false")
    write_files(project, CREDENTIALS | HARMLESS | {"a.key": KEY})
    assert main(["build", str(project), *how]) == 1
    said = capsys.readouterr().err
    named = {line.split(":")[0].strip() for line in said.splitlines() if line.startswith("  ")}
    assert named - {".openenv/requirements.txt"} == {*CREDENTIALS, "a.key"}
    assert "sesame" not in said.lower() and not list(project.parent.glob("out/*"))


def test_a_build_leaves_out_runs_and_variables_and_follows_no_link(project, tmp_path, capsys):
    outside = write_files(tmp_path / "outside", {"id_rsa": KEY, "rollouts.jsonl": ""})
    (project / "link").symlink_to(outside)
    (project / "broken").symlink_to("missing")
    write_files(project, {"a/rollouts.jsonl": "", "id_rsa": KEY})
    allowed = ["--allow", "id_rsa", "--allow", "prod.env"]
    assert main(["build", str(project), "--export", str(tmp_path / "out"), *allowed]) == 0
    there = {name for name in [*SECRETS, "a/rollouts.jsonl"] if (tmp_path / "out" / name).exists()}
    assert there == {"prod.env", "a.key", "runs/1/a.txt"}  # A build does not read git's rules.
    assert len(list(outside.iterdir())) == 2
    assert main(["build", str(project), "--build-arg", "HF_TOKEN=sesame"]) == 1
    assert "HF_TOKEN looks secret" in capsys.readouterr().err


def test_a_credential_can_be_ignored_or_allowed_and_is_found_in_a_dependency(project, push):
    write_files(project, {"a.key": KEY, "puzzles/1/id_rsa": KEY, "requirements.txt": "../library"})
    flags = ["--space", "lab/probe", "--dry-run", "--allow", "./puzzles/"]
    write_files(project.parent / "library", {"pyproject.toml": "", ".netrc": ""})
    assert "library/.netrc" in push(*flags, status=1)
    (project.parent / "library/.netrc").unlink()
    listed = push(*flags)
    assert "puzzles/1/id_rsa" in listed and "a.key" not in listed


def test_runs_are_left_out_and_what_goes_is_shown(project, hub, capsys):
    runs = ["runs/a/rollouts.jsonl", "games/recording.json", "games/0.bin", "rollouts.jsonl"]
    runs += [f"b/{name}" for name in ("evaluation.json", "rollouts.jsonl", "report.html")]
    runs += ["wandb/run-1/run-1.wandb", "wandb/debug.log", "logs/events.out.tfevents.1"]
    runs += [".cache/huggingface/token"]
    wanted = ["demos/recording.json", "logs/tasks.csv"]
    write_files(project, dict.fromkeys([".gitignore", *runs, *wanted], ""))
    hub.log_in()
    assert main(["push", str(project), "--space", "lab/probe", "--allow", "demos"]) == 0
    assert hub.spaces["lab/probe"].files.keys() & {*runs, *wanted} == {*wanted}
    said = capsys.readouterr().err
    assert "Left out runs/a/rollouts.jsonl" in said and "\n  logs/tasks.csv\n" in said


@pytest.mark.parametrize(
    ("typed", "flags", "status"), [(None, [], 1), ("\n", [], 1), ("y\n", [], 0), (None, ["-y"], 0)]
)
def test_it_asks_before_replacing_another_kind_of_space(
    hub, push, monkeypatch, typed, flags, status
):
    space = hub.spaces["lab/demo"] = Space(private=True)
    space.commit({"app.py": b"mine", ".gitattributes": b"*.bin filter=lfs"})
    keyboard = io.StringIO(typed or "y\n")
    keyboard.isatty = lambda: typed is not None
    monkeypatch.setattr("sys.stdin", keyboard)
    hub.log_in()
    said = push("--space", "lab/demo", *flags, status=status)
    assert ("app.py" in space.files) == ("  app.py" in said) == bool(status)
    assert space.files[".gitattributes"] == b"*.bin filter=lfs"


def test_many_files_go_in_one_commit_with_xet(project, hub, push, monkeypatch):
    from huggingface_hub import constants, utils

    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    assert utils._runtime.is_xet_available()
    write_files(project, {f"tasks/{number}.txt": str(number) for number in range(448)})
    hub.log_in()
    push("--space", "lab/probe")
    _created, pushed = hub.spaces["lab/probe"].commits.values()
    assert {"Dockerfile", "tasks/0.txt", "tasks/447.txt"} <= pushed.keys()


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
        (["--registry", "127.0.0.1:9", "--public"], "is for a Space"),
        (["--registry", "127.0.0.1:9", "--build-arg", "HF_TOKEN=sesame"], "HF_TOKEN looks secret"),
        (["--registry", "127.0.0.1:9", "--build-arg", "I=http://a:sesame@b"], "I looks secret"),
    ],
)
def test_a_bad_destination_is_refused(push, flags, why):
    said = push(*flags, "--dry-run", status=1)
    assert why in said and "sesame" not in said


TREE = ["a.x", "b.y", "d/a.x", "d/b.y", "d/e/a.x", "d/e/c", "e/a.x", "e/d/b.y", "c"]
PATTERNS = ["*.x", "a.x", "d", "d/", "/e", "d/e", "**/a.x", "d/**", "*/b.y", "[ab].?", "c", "d/*"]
PATTERNS += ["d/**/c", "e/"]


ONLY_GITS = [
    "[^a].?",
    r"\c",
    "[[:alpha:]].x",
    "[![:digit:]].y",
    "A.X",
    "**.x",
    "c  ",
    "[a",
    "e/**/",
]
ONLY_GITS += ["/**/a.x", "/**/e/"]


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
            place: "\n".join(random_lines(chance, *ONLY_GITS) if chance.random() < 0.5 else [])
            for place in [*places, "../home/.config/git/ignore"]
        }
        write_files(top, rules)
        command = ["git", "ls-files", "--others", "--exclude-standard"]
        by_git = subprocess.check_output(command, cwd=folder, text=True).split()
        assert kept(folder, published=True) == set(by_git), rules


def test_an_environment_in_an_ignored_folder_is_still_published(project):
    write_files(project.parent, {".git/HEAD": "", ".gitignore": "*\n*.pem\n", "my env/a.pem": ""})
    assert kept(project, published=True) == {".gitignore", *kept(PROBE)}


@pytest.mark.parametrize(
    ("line", "ignored"),
    [
        ("**.y", "b.y d/b.y e/d/b.y"),
        ("[!a].?", "a.x"),
        ("[^a].?", "b.y"),
        ("[[:alpha:]].x", "a.x"),
        ("A.X", ""),
        ("  ./d/../c/ ", "c"),
        (r"\c", "c"),
        ("**/e", "d/e/a.x d/e/c e/a.x e/d/b.y"),
        (".", ""),
    ],
)
def test_where_dockers_own_matcher_differs_from_git_or_docker_py(tmp_path, line, ignored):
    write_files(tmp_path, {**dict.fromkeys(TREE, ""), ".dockerignore": line})
    assert {*TREE} - kept(tmp_path) == {*ignored.split()}


def test_what_is_ignored_is_what_docker_ignores(tmp_path):
    write_files(tmp_path, dict.fromkeys(TREE, ""))
    for seed in range(100):
        lines = random_lines(random.Random(seed))
        write_files(tmp_path, {".dockerignore": "\n".join(lines)})
        ignored = PatternMatcher(lines).matches
        assert kept(tmp_path) & {*TREE} == {name for name in TREE if not ignored(name)}, lines
