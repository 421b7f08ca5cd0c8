"""Writes the source of typed models, and of their ``Spaces``, from two spaces."""

from __future__ import annotations

import itertools
import keyword
import re

from openenv.core.env import spaces
from openenv.core.env.models import Action, Observation
from openenv.errors import Unsupported
from openenv.scaffold.source import Source, call, lay_out, literal, mapping, sequence

#: A field with one of these names would hide what a later line of its class needs.
_USED_IN_ANNOTATIONS = ("int", "str", "tuple")


def model_values(prefix: str, action: spaces.Space, observation: spaces.Space) -> dict[str, str]:
    """Return the pieces that the templates in ``gym`` ask for."""
    types = _Types(prefix)
    values: dict[str, str] = {}
    declared: dict[str, Source] = {}
    for role, space, base in (
        ("observation", observation, Observation),
        ("action", action, Action),
    ):
        declared[role] = _space(space, role)
        if isinstance(space, spaces.Dict) and _suit_fields(space, base):
            fields, values[f"{role}_value"] = space.spaces, f"dict({role})"
        else:
            fields, values[f"{role}_value"] = {role: space}, f"{role}.{role}"
            declared[f"{role}_field"] = literal(role)
        values[f"{role}_fields"] = "\n".join(
            types.field(name, part, role) for name, part in fields.items()
        )
    values["observation_arguments"] = "observation=" if "observation_field" in declared else "**"
    values["spaces"] = lay_out("SPACES = ", call("Spaces", **declared))
    values["nested_types"] = "".join(f"\n\n{one}\n" for one in types.definitions)
    values["imports"] = types.imports()
    return values


def _is_plain_name(name: str) -> bool:
    is_lower_case = re.fullmatch(r"[a-z][a-zA-Z0-9_]*", name) is not None
    return is_lower_case and not keyword.iskeyword(name) and name not in _USED_IN_ANNOTATIONS


def _suit_fields(space: spaces.Dict, base: type[Action | Observation]) -> bool:
    """Whether each key can be a field, beside those that every action or observation has."""
    taken = {*base.model_fields, *dir(base)}
    return bool(space.spaces) and all(
        _is_plain_name(key) and key not in taken and not key.startswith("model_")
        for key in space.spaces
    )


def _space(space: spaces.Space, role: str) -> Source:
    kind = type(space).__name__
    numbered = isinstance(space, spaces.Dict) and space.int_keys
    if numbered or isinstance(space, spaces.Sequence | spaces.Graph | spaces.OneOf | spaces.Custom):
        raise Unsupported(
            f"The {role} space is a {kind}{' with int keys' * numbered}, or holds one, for which "
            "no typed model can be written. The target gym:ID serves it as it is."
        )
    name = f"spaces.{kind}"
    if isinstance(space, spaces.Dict):
        parts = {key: _space(one, role) for key, one in space.spaces.items()}
        return call(name, spaces=mapping(parts))
    if isinstance(space, spaces.Tuple):
        return call(name, spaces=sequence("[", [_space(one, role) for one in space.spaces], "]"))
    fields = type(space).model_fields
    return call(name, **{key: literal(one) for key, one in space if one != fields[key].default})


class _Types:
    """Turns spaces into annotations, and collects the definitions that those need."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._names: set[str] = set()
        self._has_arrays = False
        self.definitions: list[str] = []

    def imports(self) -> str:
        names = ["Action", *["NDArray"] * self._has_arrays, "Observation", "Settings", "Spaces"]
        lines = [
            "from openenv.core import spaces",
            f"from openenv.core.env_server import {', '.join(names)}, State",
            "from pydantic import Field",
        ]
        return "\n".join(lines + ["from typing_extensions import TypedDict"] * bool(self._names))

    def field(self, name: str, space: spaces.Space, role: str) -> str:
        annotation = self._annotation(space, [role] if name == role else [role, name])
        # Only an action is held to its bounds. Gymnasium passes on an observation as it is.
        if isinstance(space, spaces.Discrete) and role == "action":
            bounds = f"ge={space.start}, le={space.start + space.n - 1}"
            return f"    {name}: int = Field({bounds})"
        if isinstance(space, spaces.Box):
            shape = literal(f"{space.dtype}, of shape {space.shape}")
            return lay_out(f"{name}: NDArray = ", call("Field", description=shape), "    ")
        return lay_out(f"{name}: ", annotation, "    ")

    def _annotation(self, space: spaces.Space, path: list[str]) -> Source:
        match space:
            case spaces.Discrete():
                return "int"
            case spaces.Text():
                return "str"
            case spaces.Tuple():
                parts = [self._annotation(part, path) for part in space.spaces]
                return sequence("tuple[", parts or ["()"], "]")
            case spaces.Dict():
                return self._define(space, path)
        self._has_arrays = True
        return "NDArray"

    def _define(self, space: spaces.Dict, path: list[str]) -> str:
        parts = {key: self._annotation(one, [*path, key]) for key, one in space.spaces.items()}
        words = re.findall(r"[A-Za-z0-9]+", " ".join(path))
        stem = f"{self._prefix}{''.join(map(str.capitalize, words))}Dict"
        candidates = (f"{stem}{number or ''}" for number in itertools.count())
        name = next(one for one in candidates if one not in self._names)
        self._names.add(name)
        if all(map(_is_plain_name, parts)):
            lines = [lay_out(f"{key}: ", one, "    ") for key, one in parts.items()] or ["    pass"]
            self.definitions.append("\n".join([f"class {name}(TypedDict):", *lines]))
        else:
            arguments = sequence("TypedDict(", [literal(name), mapping(parts)], ")")
            self.definitions.append(lay_out(f"{name} = ", arguments))
        return name
