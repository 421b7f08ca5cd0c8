"""Which of another library's constructor arguments become settings that a client may choose."""

from __future__ import annotations

import re
from typing import Any

from pydantic import ConfigDict

from openenv.core.env.models import Settings
from openenv.saving.files import NAMES_A_PATH

#: These mean something else to a reset, or to the model of the settings.
_RESERVED = re.compile(r"_.*|model_.*|render_mode|seed|episode_id|options|merge|copy|json|schema")
_LOOKS_LIKE_A_PATH = re.compile(r"[/\\]|^[~.]|\.[A-Za-z]\w*$")


class OpenSettings(Settings):
    """An argument that is required, or taken through ``**kwargs``, has no default to declare."""

    model_config = ConfigDict(extra="allow")


def is_withheld(name: str) -> bool:
    """Whether an argument's name is reserved, or suggests one of the server's files."""
    return bool(_RESERVED.fullmatch(name) or NAMES_A_PATH.search(name))


def mentions_a_path(value: Any) -> bool:
    """Whether any text in a value, or any of its keys, could name a file."""
    if isinstance(value, dict):
        named = any(NAMES_A_PATH.search(str(key)) for key in value)
        return named or mentions_a_path([*value, *value.values()])
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(mentions_a_path, value))
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    return isinstance(text, str) and bool(_LOOKS_LIKE_A_PATH.search(text))


def is_plain(value: Any) -> bool:
    """Whether a default can be written as JSON, and so be declared."""
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain(one) for key, one in value.items())
    return value is None or isinstance(value, str | int | float)
