"""Runs a project in a virtual environment of its own, made by uv."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from openenv.core.containers.failures import LOG_LINES, with_log
from openenv.core.containers.images.bridged import needs_of
from openenv.core.containers.images.installation import write_installation
from openenv.core.containers.images.project import Project
from openenv.core.containers.images.requirements import OTHER_RUNTIMES
from openenv.core.containers.labels import make_scratch
from openenv.core.containers.runtime._process import ProcessProvider
from openenv.core.loading.builds import interpreter_of
from openenv.core.loading.own_python import split_python
from openenv.core.loading.targets import is_bridge
from openenv.errors import ProviderError

_OUTER_ENVIRONMENT = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX")


class UVProvider(ProcessProvider):
    """Installs a project's dependencies and this runtime apart from the caller's, and serves it.

    A dependency on PyPI's ``openenv`` is never installed, and the project's folder is not changed.

    Args:
        project_path: A folder, an installed environment's name or a bridge's target. The default
            is the client's own.
        app: ``module:name``, which overrides the project's ``openenv.yaml``.
        reload: Ignored with a warning, since it would end every session.
        context_timeout_s: OpenEnv's name for ``start_timeout_s``.
        **options: ``replicas``, ``cpu_limit`` and ``memory_limit`` (for each replica),
            ``env_vars``, ``start_timeout_s`` and ``host``, which gets a random token if it is
            beyond loopback.

    Raises:
        ProviderError: An option is not valid.
    """

    _engine = "uv"

    def __init__(
        self,
        project_path: str | os.PathLike[str] | None = None,
        *,
        app: str | None = None,
        reload: bool = False,
        context_timeout_s: float | None = None,
        **options: Any,
    ) -> None:
        if context_timeout_s is not None:
            options["start_timeout_s"] = context_timeout_s
        if reload:
            warnings.warn("reload is ignored, since it would end every session.", stacklevel=2)
        super().__init__(project_path, **options)
        self._app = app

    def start(
        self,
        port: int | None = None,
        env_vars: dict[str, str] | None = None,
        workers: int = 1,
        **kwargs: Any,
    ) -> str:
        """Install, start the replicas and return the first one's URL. Each worker is a replica."""
        if workers != 1:
            kwargs.setdefault("replicas", workers)
        return super().start(port, env_vars, **kwargs)

    def _create(self, subject: str, **_: Any) -> None:
        uv = _find_uv()
        scratch = self._scratch = make_scratch()
        environ = {k: v for k, v in os.environ.items() if k not in _OUTER_ENVIRONMENT}
        if is_bridge(subject):
            # It is served from here, as without a provider, so that relative paths mean the same.
            needs, project = needs_of(subject), Project(scratch / "needs")
            project.folder.mkdir()
            (project.folder / "requirements.txt").write_text("\n".join(needs.requirements), "utf-8")
            if places := dict.fromkeys(str(one.parent) for one in needs.modules):
                environ["PYTHONPATH"] = os.pathsep.join(places)
            if own := split_python(subject)[1]:
                interpreter_of(own)  # Here, where its progress shows.
            target, cwd = subject, None
        else:
            project = Project.find(subject)
            target, cwd = project.serve_target(self._app), project.folder

        def run(*arguments: str | Path) -> None:
            done = subprocess.run(
                [uv, "--color", "never", *arguments],
                cwd=project.folder,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            if done.returncode:
                tail = done.stdout.decode(errors="replace").splitlines()[-LOG_LINES:]
                problem = f"uv could not install {cwd or subject}. Fix the dependency it names."
                raise ProviderError(with_log(problem, tail))

        requirements = write_installation(project, scratch / "install")
        # An override that never applies drops a package, even as a dependency's dependency.
        overrides = scratch / "overrides.txt"
        overrides.write_text("".join(f"{n}; sys_platform == 'never'\n" for n in OTHER_RUNTIMES))
        venv = scratch / "venv"
        programs = venv / ("Scripts" if sys.platform == "win32" else "bin")
        run("venv", "--no-project", "--python", _python_for(project), venv)
        run("pip", "install", "--python", venv, "-r", requirements, "--overrides", overrides)

        environ["VIRTUAL_ENV"] = str(venv)
        environ["PATH"] = os.pathsep.join([str(programs), environ.get("PATH", os.defpath)])
        self._spawn(target, python=str(programs / "python"), environ=environ, cwd=cwd)


def _find_uv() -> str:
    if uv := shutil.which("uv") or shutil.which("uv", path=sysconfig.get_path("scripts")):
        return uv
    raise ProviderError("uv is not on PATH. Run `pip install uv`, or use .local().")


def _python_for(project: Project) -> str:
    """Use this Python if the project allows it, and otherwise have uv find one."""
    allowed = SpecifierSet(project.metadata.get("requires-python", ""))
    if allowed.contains(platform.python_version(), prereleases=True):
        return sys.executable
    return str(allowed & ">=3.11")
