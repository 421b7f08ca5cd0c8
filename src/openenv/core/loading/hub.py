"""Hugging Face Spaces, through ``huggingface_hub``: their files, and their running servers."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from openenv._hints import missing_extra
from openenv.core._util.retries import is_passing_status, with_retries
from openenv.errors import ProviderError

if TYPE_CHECKING:
    from huggingface_hub import HfApi, SpaceInfo

T = TypeVar("T")

_ANSWER_S = 10
_POLL_S = 2.0
#: While it is rebuilt, a Space goes on serving its last version.
_SERVING = ("RUNNING", "RUNNING_BUILDING", "RUNNING_APP_STARTING")
_ASLEEP = ("SLEEPING", "STOPPED")
_STARTING = ("BUILDING", "APP_STARTING")


class SpaceNotRunning(ProviderError):
    """The Space exists, but serves nothing."""


def hub_url() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def hub_api(what: str) -> HfApi:
    """Return the Hub's client, or say that ``what`` needs the extra that has it."""
    try:
        from huggingface_hub import HfApi
    except ImportError as error:
        raise ProviderError(missing_extra(what, "hub")) from error
    return HfApi(endpoint=hub_url())


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _ask(space_id: str, request: Callable[[HfApi], T]) -> T:
    api = hub_api(f"The Space {space_id}")
    try:
        return with_retries(
            lambda: request(api), lambda error: is_passing_status(_status(error) or 500)
        )
    except Exception as error:
        from huggingface_hub.errors import RevisionNotFoundError

        if isinstance(error, RevisionNotFoundError):
            problem = f"The Space {space_id} has no such branch, tag or commit."
        elif _status(error) in (401, 403, 404):
            problem = (
                f"{space_id} is no folder here, and the Hub shows no Space of that name. If it is "
                "private, run `hf auth login` or set HF_TOKEN."
            )
        else:
            said = " ".join(str(error).split())[:300] or type(error).__name__
            problem = f"The Hub did not give the Space {space_id}. Try again later. ({said})"
        raise ProviderError(problem) from error


def describe_space(space_id: str, revision: str | None = None) -> SpaceInfo:
    return _ask(
        space_id, lambda api: api.space_info(space_id, revision=revision, timeout=_ANSWER_S)
    )


def download_space(space: SpaceInfo, folder: Path) -> None:
    """Make ``folder`` the files of the commit that ``space`` describes, large ones included."""

    def download(api: HfApi) -> None:
        # If the Hub fails, the library takes a folder with anything in it for a whole download.
        shutil.rmtree(folder, ignore_errors=True)
        api.snapshot_download(space.id, repo_type="space", revision=space.sha, local_dir=folder)

    _ask(space.id, download)
    shutil.rmtree(folder / ".cache" / "huggingface", ignore_errors=True)
    with contextlib.suppress(OSError):
        (folder / ".cache").rmdir()
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            # The Hub does not say which files may be run.
            if file.read(4).startswith((b"#!", b"\x7fELF")):
                path.chmod(0o755)


def running_space(space_id: str, timeout_s: float) -> tuple[str, dict[str, str]]:
    """Wake a Space if it sleeps. Return its URL, and the headers that let us in.

    Raises:
        SpaceNotRunning: It is paused or broken, or did not start in time.
        ProviderError: The Hub does not show it.
    """
    deadline = time.monotonic() + timeout_s
    while True:
        space = describe_space(space_id)
        from huggingface_hub import get_session, get_token

        stage = space.runtime.stage if space.runtime else "unknown"
        # A public Space is a stranger's program, which must never see the token.
        token = get_token() if space.private else None
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if space.host and stage in _SERVING:
            # The second still holds when the first carries the server's own token.
            return space.host, headers | {f"X-HF-{name}": one for name, one in headers.items()}
        page = f"{hub_url()}/spaces/{space_id}"
        if stage not in _ASLEEP + _STARTING:
            raise SpaceNotRunning(
                f"The Space {space_id} is not running ({stage}). Its owner can restart it "
                f"at <{page}>."
            )
        if time.monotonic() > deadline:
            raise SpaceNotRunning(
                f"The Space {space_id} had not started after {timeout_s:g} s ({stage}). Raise "
                f"wait_timeout, or read its log at <{page}>."
            )
        if stage in _ASLEEP:
            with contextlib.suppress(Exception):  # Any visit wakes it, whatever the answer.
                get_session().get(f"{space.host}/health", headers=headers, timeout=_ANSWER_S)
        time.sleep(_POLL_S)
