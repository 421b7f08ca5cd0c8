"""Matches a data set's columns to reset options, the same in training and in evaluation."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from openenv.core.env.description import ServedDescription
from openenv.errors import InvalidRequest


def option_schemas(description: ServedDescription) -> dict[str, dict[str, Any]]:
    """Return the JSON Schema of each reset option that the environment names."""
    settings = (description.settings_schema or {}).get("properties", {})
    return {**settings, **description.episode_options}


def letters(name: str) -> str:
    """Return a name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name[:200].lower())


def option_name(column: str, options: Collection[str]) -> str:
    """Return the one option that ``column`` spells, as ``Max Steps`` does, or else ``column``."""
    if column in options:
        return column
    spelled = letters(column)
    alike = [name for name in options if letters(name) == spelled]
    return alike[0] if len(alike) == 1 else column


def value_types(schema: Mapping[str, Any]) -> set[str]:
    """Return the JSON types that an option takes, null aside. ``"None"`` stands for any."""
    return {str(one.get("type")) for one in schema.get("anyOf", [schema])} - {"null"}


def as_options(row: Mapping[str, Any], description: ServedDescription) -> dict[str, Any]:
    """Return a row with each column named and typed as its option. Other columns stay.

    Raises:
        InvalidRequest: Two columns give one option different values.
    """
    schemas: dict[str, dict[str, Any]] = option_schemas(description) | {"prompt": {}}
    options: dict[str, Any] = {}
    columns: dict[str, str] = {}
    for column, value in row.items():
        name = option_name(str(column), schemas)
        if isinstance(value, int | float) and value_types(schemas.get(name, {})) == {"string"}:
            value = json.dumps(value)
        if options.get(name) is None:
            options[name], columns[name] = value, column
        elif value is not None and value != options[name]:
            raise InvalidRequest(
                f"The columns {columns[name]!r} and {column!r} both give the option {name!r}. "
                "Rename one."
            )
    return options
