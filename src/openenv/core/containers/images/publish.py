"""Publishes an environment: its image to a registry, or its files as a Hugging Face Space."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

import yaml

from openenv.core._util.text_files import read_text
from openenv.core.containers.images import dockerfile as dockerfiles
from openenv.core.containers.images.build import docker_command, run_builder
from openenv.core.containers.images.project import STAGING_FOLDER, replace_file
from openenv.core.loading.hub import hub_api, hub_url
from openenv.core.loading.manifest import load_manifest
from openenv.errors import InvalidRequest, ProviderError

_HOST = r"(localhost|[\w-]+(\.[\w-]+)+|[\w-]+(?=:))(:\d+)?"
_PATH = r"(/[a-z0-9]+([._-]+[a-z0-9]+)*)"
_SPACE_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_OUR_MARK = f"{STAGING_FOLDER}/runtime/pyproject.toml"
_OF_A_NEW_SPACE = {".gitattributes", "README.md"}
_CARD = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)


def image_in(registry: str, tag: str) -> str:
    """Return the full name of the image ``tag`` in ``registry``, which is ``HOST[/PATH]``."""
    place = re.sub(r"^https?://", "", registry.strip()).rstrip("/")
    # Docker would take a first part that is no host for an account on Docker Hub.
    if not re.fullmatch(f"{_HOST}{_PATH}*", place, re.ASCII):
        raise InvalidRequest(
            "Write --registry as HOST or HOST/PATH, in lower case and with no password, as in "
            "ghcr.io/my-lab or docker.io/my-name."
        )
    if not re.fullmatch(rf"{_PATH}+(:\w[\w.-]*)?", f"/{tag}", re.ASCII):
        raise InvalidRequest(f"Write --tag as NAME:VERSION in lower case, not {tag!r}.")
    return f"{place}/{tag}"


def push_image(image: str, log: Callable[[str], object]) -> None:
    """Send a built image to the registry that its name begins with."""
    host = image.partition("/")[0]
    failure = f"{host} did not take the image. Check its address, and run `docker login {host}`."
    run_builder([docker_command(), "push", image], log, failure=failure)


def space_named(name: str) -> str:
    """Return ``OWNER/NAME``, from that or from the URL of the Space's page."""
    space_id = name.strip().removeprefix(f"{hub_url()}/spaces/").rstrip("/")
    if not _SPACE_ID.fullmatch(space_id):
        raise InvalidRequest(f"Write the Space as OWNER/NAME, not {name!r}.")
    return space_id


def make_space(context: Path) -> None:
    """Turn an exported build context into the files of a Docker Space."""
    readme = context / "README.md"
    text = read_text(readme) if readme.is_file() else ""
    found = _CARD.match(text)
    try:
        card = (yaml.safe_load(found[1]) if found else None) or {}
    except yaml.YAMLError as error:
        problem = " ".join(str(error).split())
        raise InvalidRequest(f"The top of README.md is not valid YAML: {problem}") from None
    if not isinstance(card, dict):  # Those were two rules, with prose between.
        found, card = None, {}
    steps = dockerfiles.instructions(read_text(context / "Dockerfile"))
    ports = [re.match(r"\d+", rest) for keyword, rest in steps if keyword == "EXPOSE"]
    manifest = load_manifest(context)
    port = int(ports[-1][0]) if ports and ports[-1] else manifest.port
    card = {"title": manifest.name, "base_path": "/web", "app_port": port, **card, "sdk": "docker"}
    card.setdefault("tags", ["openenv"])
    header = yaml.safe_dump(card, allow_unicode=True, sort_keys=False)
    replace_file(readme, f"---\n{header}---\n{text[found.end() if found else 0 :]}")
    # The Hub obeys this file, and a usual line such as `env/` would drop a part of the runtime.
    replace_file(context / ".gitignore", "# `openenv push` has left out what was ignored.\n")


def push_space(
    context: Path, space_id: str, public: bool, may_replace: Callable[[list[str]], bool]
) -> tuple[str, bool]:
    """Make the Space hold just the files of ``context``, in one commit.

    ``may_replace`` is asked about the files of a Space that no push of ours made.

    Returns:
        The commit, and whether the Space is private.
    """
    api = hub_api("Pushing a Space")
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    files = {
        one.relative_to(context).as_posix(): one for one in context.rglob("*") if one.is_file()
    }
    try:
        api.create_repo(
            space_id, repo_type="space", space_sdk="docker", private=not public, exist_ok=True
        )
        space = api.space_info(space_id)
        if not (public or space.private):
            raise InvalidRequest(
                f"The Space {space_id} exists and is public, so nothing was sent. Add --public, "
                "or make it private in its settings."
            )
        there = set(api.list_repo_files(space_id, repo_type="space", revision=space.sha))
        if _OUR_MARK not in there and there - _OF_A_NEW_SPACE and not may_replace(sorted(there)):
            raise InvalidRequest(
                f"The Space {space_id} has files that `openenv push` did not put there, so nothing "
                "was sent. To replace them, add --yes."
            )
        # Not upload_folder: with hf_xet it makes several commits, and the Hub builds each.
        done = api.create_commit(
            space_id,
            [
                *map(CommitOperationDelete, sorted(there - {*files, ".gitattributes"})),
                *(CommitOperationAdd(name, files[name]) for name in sorted(files)),
            ],
            repo_type="space",
            commit_message="Publish with openenv push",
            parent_commit=space.sha,
        )
    except InvalidRequest:
        raise
    except Exception as error:  # Its HTTP library's errors share no base with its own.
        said = " ".join(str(error).split())[:500] or type(error).__name__
        status = getattr(getattr(error, "response", None), "status_code", None)
        fix = " Run `hf auth login`, with a token that may write there." * (status in (401, 403))
        raise ProviderError(f"The Hub did not take the Space {space_id}.{fix} ({said})") from error
    return str(done.oid), bool(space.private)
