"""Finds the environment that a TARGET names: a folder, an installed name or ``module:app``."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
import stat
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Any

from openenv._hints import unknown_name
from openenv.core.loading.builds import interpreter_of
from openenv.core.loading.folder_imports import load_folder
from openenv.core.loading.manifest import MANIFEST_NAME, OBJECT_NAME, load_manifest
from openenv.core.loading.own_python import split_python
from openenv.errors import InvalidRequest, OpenEnvError

#: How the path of each file of the ``openenv`` package begins.
PACKAGE_FOLDER = str(Path(__file__).parents[2]) + os.sep
#: The target of a private server, whose environment comes from its parent on standard input.
PIPED_TARGET = "gym:<stdin>"
#: Targets of the form ``prefix:argument``, and the function that builds the app for each. One
#: that is in ``HOSTED`` also gets the target's own Python, if it names one.
_APP_BUILDERS = {
    "code": "openenv.bridges.code_server:create_code_app",
    "dm_env": "openenv.bridges.gym_apps:create_gym_app",
    "gym": "openenv.bridges.gym_apps:create_gym_app",
    "gym-vector": "openenv.bridges.gym_vector_server:create_gym_vector_app",
    "openspiel": "openenv.bridges.openspiel_server:create_openspiel_app",
    "pettingzoo": "openenv.bridges.pettingzoo_server:create_pettingzoo_app",
    "reasoning-gym": "openenv.bridges.text_server:create_reasoning_gym_app",
    "textarena": "openenv.bridges.text_server:create_textarena_app",
}
_EXAMPLES = {
    "code": "HumanEval.jsonl.gz",
    "dm_env": "bsuite:load_from_id",
    "openspiel": "kuhn_poker",
    "pettingzoo": "pettingzoo.classic.connect_four_v3",
    "reasoning-gym": "chain_sum",
    "textarena": "KuhnPoker-v0",
}


def _has_manifest(folder: str | Path) -> bool:
    return os.path.isfile(os.path.join(folder, MANIFEST_NAME))


def installed_environments() -> dict[str, Path]:
    """Return each importable top-level package that has a manifest, without importing any."""
    import importlib.metadata

    # Asking the import system about every name would run hooks, such as setuptools' own.
    names: set[str] = set()
    for place in sys.path:
        with contextlib.suppress(OSError):
            names.update(one for one in os.listdir(place or ".") if _has_manifest(Path(place, one)))
    # An editable install may be visible only through its distribution's list of packages.
    for distribution in importlib.metadata.distributions():
        if '"editable"' in (distribution.read_text("direct_url.json") or ""):
            names.update((distribution.read_text("top_level.txt") or "").split())
    return {name: folder for name in sorted(names) if (folder := installed_folder(name))}


def installed_folder(name: str) -> Path | None:
    """Return the folder of an installed environment, without importing it."""
    if not name.isidentifier() or name in sys.stdlib_module_names:
        return None
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:
        return None
    locations = (spec and spec.submodule_search_locations) or []
    return next((Path(one) for one in locations if _has_manifest(one)), None)


def find_folder(target: str | os.PathLike[str]) -> Path:
    """Return the folder with the target's manifest. A folder wins over an installed name."""
    name = os.fspath(target)
    path = Path(os.path.expanduser(name))
    if path.name == MANIFEST_NAME:
        path = path.parent
    package = name.replace("-", "_")
    # `openenv init my-env` makes my_env, and its author may be inside that folder by now.
    for folder in (path, Path(package), *([Path()] if package == Path.cwd().name else [])):
        if _has_manifest(folder):
            return folder.resolve()
    if installed := installed_folder(package):
        return installed
    if os.path.isfile(path / "openenv.yml"):
        raise InvalidRequest(f"Rename {path / 'openenv.yml'} to {MANIFEST_NAME}.")
    if os.path.isdir(path):
        raise InvalidRequest(f"{name!r} has no {MANIFEST_NAME}. `openenv init` writes one.")
    if os.path.isfile(path):
        raise InvalidRequest(
            f"{name!r} is a file. Name the folder with {MANIFEST_NAME}, or write module:app."
        )
    nearby = [one.parent.name for one in Path().glob(f"*/{MANIFEST_NAME}")]
    raise InvalidRequest(
        f"{unknown_name('target', name, {*nearby, *installed_environments()})} A target can also "
        f"be a folder with {MANIFEST_NAME}, module:app, gym:ID, pettingzoo:MODULE, "
        "openspiel:GAME, textarena:ID, reasoning-gym:NAME, code:PATH, docker:IMAGE or a URL."
    )


def is_remote(target: str) -> bool:
    """Whether a target is a URL or ``docker:IMAGE``, whose code is never imported here."""
    return "://" in target or target.startswith("docker:")


def is_bridge(target: str) -> bool:
    """Whether a target names another library's environment, as ``gym:ID`` does."""
    prefix, colon, _ = target.partition(":")
    return bool(colon) and prefix in _APP_BUILDERS and not _has_manifest(target)


def is_reference(target: str) -> bool:
    """Whether a target is ``module:app`` or ``gym:ID``, rather than a folder or a name."""
    return is_bridge(target) or (bool(OBJECT_NAME.fullmatch(target)) and not _has_manifest(target))


def _import_failure(what: object, error: BaseException) -> InvalidRequest:
    """Name the cause, and the last line of the user's own code that was on the way to it."""
    libraries = (
        *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
        PACKAGE_FOLDER,
        "<",
    )
    frames = traceback.extract_tb(error.__traceback__)
    own = [one for one in frames if not one.filename.startswith(libraries)]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    kind = "" if isinstance(error, ImportError) else f"{type(error).__name__}: "
    cause = " ".join(str(error).split())
    return InvalidRequest(
        f"Cannot import {what}: {kind}{cause}{'' if isinstance(error, SyntaxError) else place}"
    )


def import_object(reference: str) -> Any:
    """Import ``module:name``. The module may be in the working directory."""
    if not OBJECT_NAME.fullmatch(reference):
        raise InvalidRequest(f"Write {reference!r} as module:name, as in my_policy:act.")
    module_name, _, name = reference.partition(":")
    if not sys.flags.safe_path and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except OpenEnvError:
        raise
    except Exception as error:
        raise _import_failure(module_name, error) from error
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InvalidRequest(f"The module {module_name} has no {name!r}.") from None


def import_folder(folder: Path) -> str:
    """Make a folder importable as a package, and return that package's name."""
    loaded = load_folder(folder)
    if loaded.failure is not None:
        raise _import_failure(folder / "__init__.py", loaded.failure) from loaded.failure
    return loaded.package


def _app_in(folder: Path) -> Any:
    reference = load_manifest(folder).app
    module = reference.partition(":")[0]
    loaded = load_folder(folder)
    # `__init__.py` imports the client, whose dependencies a server's image may well lack.
    if loaded.failure and not isinstance(loaded.failure, ImportError):
        raise _import_failure(folder / "__init__.py", loaded.failure) from loaded.failure
    inside = (folder / module.partition(".")[0]).is_dir() or (folder / f"{module}.py").is_file()
    try:
        return import_object(f"{loaded.package}.{reference}" if inside else reference)
    except InvalidRequest as error:
        if loaded.failure and getattr(error.__cause__, "name", None) == loaded.package:
            raise _import_failure(folder / "__init__.py", loaded.failure) from loaded.failure
        raise


def _read_from_parent() -> bytes:
    """Read standard input, but only if it is a pipe: what it holds is run as code."""
    piped = sys.stdin.buffer.read() if stat.S_ISFIFO(os.fstat(0).st_mode) else b""
    if not piped:
        raise InvalidRequest(f"{PIPED_TARGET} is for the servers that openenv.make starts.")
    return piped


def load_app(target: str, piped: bytes = b"") -> Any:
    """Import a target's app in this process, and tell it how a worker can do the same.

    ``piped`` is what an earlier process read for ``PIPED_TARGET``.
    """
    if is_remote(target):
        raise InvalidRequest(f"{target!r} is served elsewhere. Name a folder or an installed name.")
    bare, own = split_python(target)
    prefix, _, argument = bare.partition(":")
    defaults = {}
    if target == PIPED_TARGET:
        piped = piped or _read_from_parent()
        app = import_object("openenv.bridges.gym_apps:create_private_app")(piped)
    elif not is_reference(target):
        folder = find_folder(target)
        target, app = str(folder), _app_in(folder)
        defaults["port"] = load_manifest(folder).port
    elif prefix not in _APP_BUILDERS:
        app = import_object(target)
    elif argument and own:
        interpreter_of(own)  # Now, so that no session has to wait for the build.
        app = import_object(_APP_BUILDERS[prefix])(argument, own)
    elif argument:
        app = import_object(_APP_BUILDERS[prefix])(argument)
    else:
        example = _EXAMPLES.get(prefix, "CartPole-v1")
        raise InvalidRequest(f"{target!r} needs an id after the colon, as in {prefix}:{example}.")
    runtime = getattr(getattr(app, "state", None), "openenv", None)
    if runtime is None and defaults and hasattr(app, "openapi"):
        app.state.openenv_defaults = defaults  # A manifest's FastAPI app, with routes of its own.
        return app
    if runtime is None:
        raise InvalidRequest(f"{target!r} is not an app that create_app returned.")
    runtime.origin.target, runtime.origin.piped = target, piped
    runtime.authored = {**defaults, **runtime.authored}
    return app
