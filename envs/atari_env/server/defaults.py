"""A server's default settings, from its ``ATARI_*`` variables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from atari_env.settings import AtariSettings

# Each setting is ATARI_ and its name. These two also have the shorter name that OpenEnv uses.
_VARIABLES = {f"ATARI_{name.upper()}": name for name in AtariSettings.model_fields} | {
    "ATARI_GAME": "game_name",
    "ATARI_REPEAT_ACTION_PROB": "repeat_action_probability",
}


def read_defaults(environ: Mapping[str, str]) -> dict[str, Any]:
    """Return the settings that ``environ`` names. A bad value is a one-line ``ValueError``."""
    given = {name: text for name in _VARIABLES if (text := environ.get(name, "").strip())}
    values = {_VARIABLES[name]: _parse(text) for name, text in given.items()}
    try:
        settings = AtariSettings.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        culprits = [name for name in given if _VARIABLES[name] in fault["loc"]] or given
        shown = ", ".join(f"{name}={given[name]!r}" for name in culprits)
        raise ValueError(f"{shown}: {fault['msg'].removeprefix('Value error, ')}") from None
    return settings.model_dump(exclude_unset=True)


def _parse(text: str) -> Any:
    text = text.lower()
    if text in {"none", "null"}:
        return None
    if size := re.fullmatch(r"[(\[]?(\d+) *[,x] *(\d+)[)\]]?", text):
        return size.groups()
    return text
