"""The helpers that OpenEnv's coding and git environments are built on."""

from openenv.compat.git_server import GitServerClient, RepoInfo
from openenv.compat.python_executor import PyExecutor

__all__ = ["GitServerClient", "PyExecutor", "RepoInfo"]
