"""How a fresh interpreter finds an environment again, since closures do not pickle."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections import defaultdict
from types import FrameType, ModuleType
from typing import Any, NoReturn

import msgspec

from openenv.core.env.definition import EnvDefinition
from openenv.core.loading.targets import PACKAGE_FOLDER, import_object, load_app

#: What a script is called in the template, so that its `__main__` block does not run.
_SCRIPT_NAME = "__openenv_main__"
_CLASS_FIELDS = ("factory", "action_cls", "observation_cls", "state_cls", "reset_observation_cls")

_created: defaultdict[str, list[EnvDefinition]] = defaultdict(list)


class Origin(msgspec.Struct):
    """Routes to the definition, in the order in which they are tried."""

    name: str
    production: bool = False
    #: A target that `load_app` turns into the app.
    target: str | None = None
    #: What the front read from its standard input, if that is the target.
    piped: bytes = b""
    #: The module whose import calls `create_app`, and which of its calls this was.
    module: str | None = None
    ordinal: int = 0
    #: The file of that module, and its package, if it is the running script.
    script: str | None = None
    package: str | None = None
    #: `module:name` of the factory and of each model.
    references: dict[str, str] | None = None

    @property
    def reachable(self) -> bool:
        return bool(self.target or self.module or self.references)


class _StartedServing(BaseException):
    """An unguarded script got as far as starting its own server."""


def _is_ours(frame: FrameType) -> bool:
    """Whether a frame runs a file of this package, as ``warnings`` tells a library's frames."""
    return frame.f_code.co_filename.startswith(PACKAGE_FOLDER)


def _reference(value: Any) -> str | None:
    module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{module}:{name}" if found is value else None


def record(definition: EnvDefinition) -> Origin:
    """Note where the present call to ``create_app`` came from."""
    origin = Origin(definition.name, definition.production)
    frame: FrameType | None = sys._getframe()
    while frame and _is_ours(frame):
        frame = frame.f_back
    caller = frame and frame.f_globals.get("__name__")
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    module = frame.f_globals.get("__name__") if frame else None

    references = {
        field: _reference(value) or ""
        for field in _CLASS_FIELDS
        if (value := getattr(definition, field)) is not None
    }
    needs_script = any(name.startswith("__main__:") for name in references.values())
    main = sys.modules["__main__"]
    # A script is run again only for its own sake, never because it is pytest or uvicorn.
    if needs_script or module == caller == "__main__":
        path = getattr(main, "__file__", None)
        if path and os.path.isfile(path):
            origin.script, origin.package = os.path.abspath(path), main.__package__
    if all(references.values()) and (origin.script or not needs_script):
        origin.references = references
    if module and (origin.script if module == "__main__" else module in sys.modules):
        origin.module, origin.ordinal = module, len(_created[module])
        _created[module].append(definition)
    elif module == _SCRIPT_NAME:
        _created[module].append(definition)
    return origin


def _run_script(path: str, package: str | None) -> ModuleType:
    import uvicorn

    def stop(*args: Any, **kwargs: Any) -> NoReturn:
        raise _StartedServing

    script = sys.modules[_SCRIPT_NAME] = ModuleType(_SCRIPT_NAME)
    script.__file__, script.__package__ = path, package
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec", dont_inherit=True)
    configure = uvicorn.Config.__init__
    uvicorn.Config.__init__ = stop  # type: ignore[method-assign]
    try:
        with contextlib.suppress(_StartedServing):
            exec(code, vars(script))
    finally:
        uvicorn.Config.__init__ = configure  # type: ignore[method-assign]
    return script


def rebuild(origin: Origin) -> EnvDefinition | None:
    """In a fresh interpreter: return the definition, or None if no route leads to it."""
    if origin.target:
        app = load_app(origin.target, origin.piped)
        definition: EnvDefinition = app.state.openenv.definition
        return definition
    if origin.script:
        _run_script(origin.script, origin.package)
    if origin.module:
        module = _SCRIPT_NAME if origin.module == "__main__" else origin.module
        importlib.import_module(module)
        for candidate in _created[module][origin.ordinal :][:1]:
            if candidate.name == origin.name:
                return candidate
    if origin.references is None:
        return None
    found = {}
    for field, reference in origin.references.items():
        try:
            found[field] = import_object(reference.replace("__main__:", f"{_SCRIPT_NAME}:"))
        except RuntimeError:
            return None
    return EnvDefinition(**found, name=origin.name, production=origin.production)
