"""Finds the environment that a TARGET names: a folder, an installed name or ``module:app``."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any

from openenv._hints import unknown_name
from openenv.core.manifest import MANIFEST_NAME, load_manifest
from openenv.errors import InvalidRequest, OpenEnvError

_OBJECT_NAME = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")
#: Targets of the form ``prefix:argument``, and the function that builds the app for each.
_APP_BUILDERS = {"gym": "openenv.adapters.gym_server:create_gym_app"}


def installed_environments() -> dict[str, Path]:
    """Return each importable top-level package that has a manifest, without importing any."""
    import importlib.metadata
    import pkgutil

    names = {module.name for module in pkgutil.iter_modules() if module.ispkg}
    # An editable install may be visible only through its distribution's list of packages.
    for distribution in importlib.metadata.distributions():
        names.update((distribution.read_text("top_level.txt") or "").split())
    return {name: folder for name in sorted(names) if (folder := installed_folder(name))}


def installed_folder(name: str) -> Path | None:
    """Return the folder of an installed environment, without importing it."""
    try:
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
    except ValueError:
        return None
    locations = (spec and spec.submodule_search_locations) or []
    return next((Path(one) for one in locations if Path(one, MANIFEST_NAME).is_file()), None)


def find_folder(target: str | os.PathLike[str]) -> Path:
    """Return the folder with the target's manifest. A folder wins over an installed name."""
    path, name = Path(target).expanduser(), os.fspath(target)
    if path.name == MANIFEST_NAME:
        path = path.parent
    if os.path.isfile(path / MANIFEST_NAME):
        return path.resolve()
    if folder := installed_folder(name.replace("-", "_")):
        return folder
    if os.path.isdir(path):
        raise InvalidRequest(f"{name!r} has no {MANIFEST_NAME}. `openenv init` writes one.")
    raise InvalidRequest(
        f"{unknown_name('target', name, installed_environments())} A target can also be a folder "
        f"with {MANIFEST_NAME}, module:app, gym:ID, docker:IMAGE or a URL."
    )


def is_reference(target: str) -> bool:
    """Whether a target is ``module:app`` or ``gym:ID``, rather than a folder or a name."""
    return bool(_OBJECT_NAME.fullmatch(target)) or target.startswith(
        tuple(f"{p}:" for p in _APP_BUILDERS)
    )


def import_object(reference: str) -> Any:
    """Import ``module:name``. The module may be in the working directory."""
    if not _OBJECT_NAME.fullmatch(reference):
        raise InvalidRequest(f"Write {reference!r} as module:name, as in my_policy:act.")
    module_name, _, name = reference.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except OpenEnvError:
        raise
    except Exception as error:
        kind = "" if isinstance(error, ImportError) else f"{type(error).__name__}: "
        raise InvalidRequest(f"Cannot import {module_name}: {kind}{error}") from error
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InvalidRequest(f"The module {module_name} has no {name!r}.") from None


def import_folder(folder: Path) -> str:
    """Make a folder importable as a package, and return that package's name."""
    name = re.sub(r"\W|^(?=\d)", "_", load_manifest(folder).name)
    installed = installed_folder(name)
    if installed is not None and installed.resolve() == folder.resolve():
        return name
    if name in sys.modules or name in sys.stdlib_module_names:
        name += "_environment"
    initialiser = folder / "__init__.py"
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    if initialiser.is_file():
        spec = importlib.util.spec_from_file_location(name, initialiser) or spec
    spec.submodule_search_locations = [str(folder)]
    sys.modules[name] = package = importlib.util.module_from_spec(spec)
    if initialiser.is_file() and spec.loader:
        try:
            spec.loader.exec_module(package)
        except Exception as error:
            del sys.modules[name]
            problem = f"{type(error).__name__}: {error}"
            raise InvalidRequest(f"Cannot import {initialiser}: {problem}") from error
    return name


def _app_in(folder: Path) -> Any:
    reference = load_manifest(folder).app
    first = re.split("[.:]", reference)[0]
    # Its modules may import each other by their bare names, as in `from models import ...`.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    package = import_folder(folder)
    inside = (folder / first).is_dir() or (folder / f"{first}.py").is_file()
    return import_object(f"{package}.{reference}" if inside else reference)


def load_app(target: str) -> Any:
    """Import a target's app in this process, and tell it how a worker can do the same."""
    prefix, _, argument = target.partition(":")
    if prefix == "docker" or "://" in target:
        raise InvalidRequest(f"{target!r} is served elsewhere. Name a folder or an installed name.")
    if argument and prefix in _APP_BUILDERS:
        app = import_object(_APP_BUILDERS[prefix])(argument)
    elif _OBJECT_NAME.fullmatch(target):
        app = import_object(target)
    else:
        target = str(find_folder(target))
        app = _app_in(Path(target))
    runtime = getattr(getattr(app, "state", None), "openenv", None)
    if runtime is None:
        raise InvalidRequest(f"{target!r} is not an app that create_app returned.")
    runtime.origin.target = target
    return app
