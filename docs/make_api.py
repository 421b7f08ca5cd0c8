"""Writes docs/api.md from the docstrings: `make docs`.

It reads the source without importing it, so that it needs no adapter's library.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "api.md"

#: The public names, by the module to import them from. A star stands for its `__all__`.
PUBLIC = {
    "openenv": "*",
    "openenv.core": "*",
    "openenv.core.mcp_client": "MCPToolClient",
    "openenv.core.env_server": "*",
    "openenv.core.env_server.mcp_environment": "MCPEnvironment",
    "openenv.core.env_server.web_interface": "create_web_interface_app",
    "openenv.core.inputs": "*",
    "openenv.evaluation": "*",
    "openenv.core.spaces": "*",
    "openenv.errors": "*",
    "openenv.recording": "*",
    "openenv.sandbox": "*",
    "openenv.adapters.pettingzoo": "AECEnv ParallelEnv",
    "openenv.bridges.gym_apps": "gym_environment",
    "openenv.bridges.gym_server": "GymAction GymObservation",
    "openenv.bridges.pettingzoo_server": "*",
    "openenv.bridges.openspiel_server": "*",
    "openenv.adapters.sb3": "make_vec_env",
    "openenv.adapters.torchrl": "make_env",
    "openenv.adapters.rllib": "configure",
    "openenv.adapters.trl": "environment_factory",
    "openenv.core.containers.runtime": "*",
    "openenv.core.rubrics": "*",
    "atari_env": "*",
    "chess_env": "*",
    "chess_env.encoding": "move_to_index index_to_move",
    "chess_env.pettingzoo_env": "ChessAECEnv",
}

_OPENING = """\
# API reference

Look up what a class or a function takes, returns and raises. `help` shows the same text:

```python
import openenv

help(openenv.make)
```

`make docs` writes this page from the docstrings. Names that are neither here nor elsewhere in this
manual are private, and may change.
"""


def public_objects() -> Iterator[tuple[str, str, griffe.Object]]:
    """Yield each public name's module, the name, and its definition."""
    loader = griffe.GriffeLoader(search_paths=[ROOT / "src", ROOT / "envs"], allow_inspection=False)
    for package in ("openenv", "atari_env", "chess_env"):
        loader.load(package)
    for module, listed in PUBLIC.items():
        if "*" in listed:
            # A lazy package's `__all__` also has OpenEnv's names, which the migration guide lists.
            names = vars(importlib.import_module(module))
            listed = listed.replace("*", " ".join(names.get("_EXPORTS") or names["__all__"]))
        for name in listed.split():
            found = loader.modules_collection[f"{module}.{name}"]
            yield module, name, found.final_target if found.is_alias else found


def public_methods(definition: griffe.Object) -> list[griffe.Object]:
    """Return the methods and properties that a class itself defines for its users."""
    members = definition.members.values() if definition.is_class else ()
    # An override with no text of its own keeps the contract that its base states.
    bases = definition.mro() if definition.is_class else ()
    inherited = {name for base in bases for name in base.members}
    return [
        one
        for one in members
        if not one.is_alias
        and not one.name.startswith("_")
        and (one.is_function or "property" in one.labels)
        and (one.docstring or one.name not in inherited)
    ]


def _signature(name: str, function: griffe.Function) -> str:
    parts, starred = [], False
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        stars = {"var_positional": "*", "var_keyword": "**"}.get(parameter.kind.name, "")
        if parameter.kind.name == "keyword_only" and not starred:
            parts.append("*")
        starred |= stars == "*" or parameter.kind.name == "keyword_only"
        default = "" if stars or parameter.default is None else f"={parameter.default}"
        parts.append(f"{stars}{parameter.name}{default}")
    returns = "" if str(function.returns) == "None" else f" -> {function.returns}"
    return f"{name}({', '.join(parts)}){returns}"


def _text(definition: griffe.Object) -> str:
    """Turn a Google-style docstring into Markdown."""
    lines, section = [], False
    text = definition.docstring.value if definition.docstring else ""
    for line in re.sub(r"``(.+?)``", r"`\1`", text, flags=re.DOTALL).splitlines():
        if re.fullmatch(r"(Args|Returns|Yields|Raises|Attributes):", line):
            section, line = True, f"*{line}*\n"
        elif section and re.match(r" {4}\S", line):
            line = re.sub(r"^ {4}([*\w.]+(?:, [*\w.]+)*): ", r"- `\1`: ", line).lstrip()
        elif line and not line.startswith(" "):
            section = False
        lines.append(line.replace(" " * 8, "  ", 1) if section else line)
    return "\n".join(lines)


def _entry(name: str, definition: griffe.Object) -> Iterator[str]:
    yield f"### `{name}`"
    constructor = definition.members.get("__init__") if definition.is_class else None
    if function := (definition if definition.is_function else constructor):
        yield f"`{_signature(name, function)}`"
    yield _text(definition)
    if constructor:
        yield _text(constructor)
    for method in public_methods(definition):
        title = f"{name}.{method.name}"
        yield f"**`{_signature(title, method) if method.is_function else title}`**"
        yield _text(method)


def page() -> str:
    """Return the reference. A name with two import paths stands under the first."""
    paragraphs, modules, seen = [_OPENING.rstrip()], set(), set()
    for module, name, definition in public_objects():
        if definition.path in seen:
            continue
        if module not in modules:
            paragraphs.append(f"## `{module}`")
        modules.add(module)
        seen.add(definition.path)
        paragraphs += _entry(name, definition)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
