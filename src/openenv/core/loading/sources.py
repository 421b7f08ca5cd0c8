"""Where an environment's code comes from: this machine, a git URL or a Hugging Face Space."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs

from openenv.core.loading.hub import describe_space, download_space, hub_url
from openenv.core.loading.manifest import MANIFEST_NAME
from openenv.errors import InvalidRequest, ProviderError

TRUST_VARIABLE = "OPENENV_TRUST_REMOTE_CODE"

_SPACE_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_GIT_URL = re.compile(r"(https?|ssh|git|file)://.+|\w[\w.-]*@\w[\w.-]*:.+")
#: A revision follows the last @ of the path, as in pip's URLs.
_REVISION = re.compile(r"(?P<url>(?:\w+://[^/]*/|[^/:]+:(?!//))[^@]*)@(?P<revision>[^@]+)")
#: Variables that would point git at the caller's own repository, as they do inside a git hook.
_OUTER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
_WHOLE_HASH = re.compile(r"[0-9a-f]{40}")
_SHORT_HASH = re.compile(r"[0-9a-fA-F]{4,39}")
_LFS_POINTER = b"version https://git-lfs."


def _without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


@dataclass(frozen=True)
class Remote:
    """A git repository or a Hugging Face Space that holds an environment."""

    url: str
    revision: str | None = None
    subdirectory: str = ""
    space_id: str | None = None

    def __str__(self) -> str:
        return self.space_id or _without_credentials(self.url)


def find_remote(name: str | os.PathLike[str], revision: str | None = None) -> Remote | None:
    """Return the repository that ``name`` stands for, or None if it is on this machine."""
    if not isinstance(name, str) or os.path.exists(os.path.expanduser(name)):
        if revision is not None:
            raise InvalidRequest(f"{name} is a folder, so it has no revision to choose.")
        return None
    address, _, fragment = name.strip().removeprefix("git+").partition("#")
    if pinned := _REVISION.fullmatch(address):
        address, revision = pinned["url"], revision or pinned["revision"]
    subdirectory = parse_qs(fragment).get("subdirectory", [""])[0]
    space_id = address.removeprefix(f"{hub_url()}/spaces/").rstrip("/")
    space_id, _, suffix = space_id.partition("@")
    if _SPACE_ID.fullmatch(space_id):
        url = f"{hub_url()}/spaces/{space_id}"
        return Remote(url, revision or suffix or None, subdirectory, space_id)
    return Remote(address, revision, subdirectory) if _GIT_URL.fullmatch(address) else None


def is_trusted(trust_remote_code: bool) -> bool:
    by_variable = os.environ.get(TRUST_VARIABLE, "").strip().lower() in ("1", "true", "yes")
    return trust_remote_code is True or by_variable


def fetch(remote: Remote, trust_remote_code: bool) -> tuple[Path, str]:
    """Download a repository, given consent to run it. Return its folder and its commit."""
    if not is_trusted(trust_remote_code):
        what = "is no folder here, so it names a Space" if remote.space_id else "is a repository"
        raise InvalidRequest(
            f"{remote} {what}, whose code would be downloaded and run. If you trust it, pass "
            f"trust_remote_code=True or set {TRUST_VARIABLE}=1."
        )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "openenv", "sources")
    # The folders of version 1 may hold LFS pointers in place of files.
    home = cache / "v2" / hashlib.sha256(_without_credentials(remote.url).encode()).hexdigest()[:16]
    home.mkdir(parents=True, exist_ok=True)
    # A folder per commit, so that a newer one never changes under a running server.
    if _WHOLE_HASH.fullmatch(remote.revision or "") and (home / str(remote.revision)).is_dir():
        root = home / str(remote.revision)  # A cluster's nodes often have no way out.
    else:
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            work = Path(scratch, "work")
            root = (_from_hub if remote.space_id else _from_git)(remote, work, home)
            try:
                if not root.is_dir():
                    work.rename(root)
            except OSError:
                if not root.is_dir():  # Otherwise another process got there first.
                    raise
    folder = (root / remote.subdirectory).resolve()
    if not (folder.is_relative_to(root.resolve()) and (folder / MANIFEST_NAME).is_file()):
        place = f"in {remote.subdirectory!r}" if remote.subdirectory else "at its top"
        raise InvalidRequest(
            f"{remote} has no {MANIFEST_NAME} {place}. Name the environment's folder by "
            "adding #subdirectory=PATH."
        )
    return folder, root.name.partition("-")[0]


def _from_hub(remote: Remote, work: Path, home: Path) -> Path:
    """Return the commit's place in ``home``. If nothing is there, put its files in ``work``."""
    space = describe_space(str(remote.space_id), remote.revision)
    if not _WHOLE_HASH.fullmatch(commit := space.sha or ""):
        raise ProviderError(f"{hub_url()} names no commit of {remote}. Check HF_ENDPOINT.")
    if not (home / commit).is_dir():
        download_space(space, work)
    return home / commit


def _from_git(remote: Remote, work: Path, home: Path) -> Path:
    """As ``_from_hub``."""
    work.mkdir()
    _git(remote, work, "init")
    _git(remote, work, "remote", "add", "--", "origin", remote.url)
    revision = remote.revision or "HEAD"
    try:
        _git(remote, work, "fetch", "--depth=1", "--", "origin", revision)
        revision = "FETCH_HEAD"
    except ProviderError:
        if not _SHORT_HASH.fullmatch(revision):
            raise
        _git(remote, work, "fetch", "--tags", "origin")  # Only the history can complete a hash.
    commit = _git(remote, work, "rev-parse", f"{revision}^{{commit}}")
    if (home / commit).is_dir():
        return home / commit
    _git(remote, work, "checkout", commit)
    large = _git(remote, work, "ls-files", "-z", ":(attr:filter=lfs)").split("\0")
    shutil.rmtree(work / ".git", ignore_errors=True)  # It may hold the URL's password.
    if pointers := [name for name in large if _is_pointer(work / name)]:
        warnings.warn(
            f"{remote} keeps {len(pointers)} file(s) in Git LFS, such as {pointers[0]}, and only "
            "pointers to them were downloaded. Install git-lfs, then run `git lfs install`.",
            stacklevel=2,
        )
        return home / f"{commit}-pointers"
    return home / commit


def _is_pointer(path: Path) -> bool:
    small = path.is_file() and path.stat().st_size < 1024
    return small and path.read_bytes().startswith(_LFS_POINTER)


def _git(remote: Remote, folder: Path, *arguments: str) -> str:
    if not (git := shutil.which("git")):
        raise ProviderError(f"git is not on PATH. Install it to download {remote}.")
    environ = {name: value for name, value in os.environ.items() if name not in _OUTER_REPOSITORY}
    environ["GIT_TERMINAL_PROMPT"] = "0"
    done = subprocess.run(
        [git, *arguments],
        cwd=folder,
        env=environ,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        said = _without_credentials(" ".join(done.stderr.split()))[-500:]
        raise ProviderError(f"git could not download {remote}: {said}")
    return done.stdout.strip()
