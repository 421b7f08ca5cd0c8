"""Clones one user's repositories from a Gitea server, and runs git in them."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from openenv.core.client.stream import basic_credentials

__all__ = ["GitServerClient", "RepoInfo"]

_HTTP_TIMEOUT = 5


@dataclass
class RepoInfo:
    """A repository on the server."""

    name: str
    url: str
    commit: str
    clone_url: str


class GitServerClient:
    """Keeps clones under ``workspace_dir``. Call ``wait_for_ready`` first.

    A method that cannot do its work raises ``RuntimeError``, with git's or the server's reason.
    """

    def __init__(
        self, gitea_url: str, username: str, password: str, workspace_dir: str = "/workspace"
    ) -> None:
        self.gitea_url, self.username, self.password = gitea_url.rstrip("/"), username, password
        self.workspace_dir = Path(workspace_dir)
        self.workspace_dir.mkdir(parents=True, exist_ok=True)
        self.is_ready = False

    def wait_for_ready(self, timeout: float = 30) -> bool:
        """Return whether the server answered within ``timeout`` seconds."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                urllib.request.urlopen(f"{self.gitea_url}/", timeout=_HTTP_TIMEOUT).close()
            except OSError:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.2)
            else:
                self.is_ready = True
                return True

    def list_repositories(self) -> list[dict[str, str]]:
        """Return each repository's ``name``, ``full_name``, ``clone_url`` and ``description``."""
        self._check_ready()
        request = urllib.request.Request(f"{self.gitea_url}/api/v1/user/repos")
        request.add_unredirected_header("Authorization", self._authorization())
        try:
            with urllib.request.urlopen(request, timeout=_HTTP_TIMEOUT) as reply:
                listed = json.load(reply)
        except (OSError, ValueError) as error:
            raise RuntimeError(f"Gitea did not list the repositories: {error}") from None
        keys = ("name", "full_name", "clone_url", "description")
        return [{key: one.get(key, "") for key in keys} for one in listed]

    def clone_to_workspace(
        self, repo_name: str, target_dir: str | None = None, commit: str = "main"
    ) -> str:
        """Clone a repository, in place of an earlier clone, and return its folder."""
        self._check_ready()
        folder = (self.workspace_dir / (target_dir or repo_name)).resolve()
        # The name comes from the agent, and what it names is about to be deleted.
        if self.workspace_dir.resolve() not in folder.parents:
            raise RuntimeError(f"{target_dir or repo_name!r} is not a folder in the workspace.")
        if folder.exists():
            shutil.rmtree(folder)
        self._require("", "clone", f"{self.gitea_url}/{self.username}/{repo_name}.git", str(folder))
        if commit != "main":
            self._require(str(folder), "checkout", commit)
        return str(self.workspace_dir / (target_dir or repo_name))

    def reset_workspace(self, repo_name: str, commit: str = "main") -> bool:
        """Return a clone to a commit, or to the server's tip of a branch, and drop other files."""
        self._git(repo_name, "fetch", "--all")
        self._require(repo_name, "checkout", "--force", commit)
        self._git(repo_name, "reset", "--hard", f"origin/{commit}")  # Only a branch has one.
        self._require(repo_name, "clean", "-fdx")
        return True

    def execute_git_command(self, command: str, working_dir: str = "") -> tuple[int, str, str]:
        """Run ``git`` with ``command`` and no shell. Return its status, output and errors."""
        return self._git(working_dir, *shlex.split(command))

    def get_current_commit(self, repo_name: str) -> str:
        """Return the hash of a clone's HEAD."""
        return self._require(repo_name, "rev-parse", "HEAD").strip()

    def workspace_exists(self, repo_name: str) -> bool:
        """Return whether a repository has been cloned."""
        return (self.workspace_dir / repo_name).exists()

    def _check_ready(self) -> None:
        if not self.is_ready:
            raise RuntimeError(f"Gitea is not ready at {self.gitea_url}. Call wait_for_ready.")

    def _authorization(self) -> str:
        return basic_credentials(self.username, self.password)

    def _require(self, folder: str, *arguments: str) -> str:
        status, output, errors = self._git(folder, *arguments)
        if status:
            raise RuntimeError(f"git {arguments[0]} failed: {errors}")
        return output

    def _git(self, folder: str, *arguments: str) -> tuple[int, str, str]:
        if not (place := self.workspace_dir / folder).is_dir():
            return 1, "", f"The folder {place} does not exist."
        # In variables, the password reaches no file and no command line.
        settings = {
            "user.name": self.username,
            "user.email": f"{self.username}@local.env",
            "init.defaultBranch": "main",
            f"http.{self.gitea_url}/.extraHeader": f"Authorization: {self._authorization()}",
        }
        variables = {
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_CONFIG_COUNT": str(len(settings)),
            **{f"GIT_CONFIG_KEY_{index}": key for index, key in enumerate(settings)},
            **{f"GIT_CONFIG_VALUE_{index}": one for index, one in enumerate(settings.values())},
        }
        done = subprocess.run(
            ["git", *arguments],
            cwd=place,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        return done.returncode, done.stdout, done.stderr
