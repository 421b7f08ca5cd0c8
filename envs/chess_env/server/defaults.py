"""A server's default settings, from its ``CHESS_*`` variables."""

from __future__ import annotations

import os
from typing import Any

from pydantic import ValidationError

from chess_env.models import ChessSettings


def default_settings() -> dict[str, Any]:
    """Read ``CHESS_OPPONENT`` for ``opponent``, and so on. An empty variable counts as unset."""
    variables = {name: f"CHESS_{name.upper()}" for name in ChessSettings.model_fields}
    given = {
        name: text
        for name, variable in variables.items()
        if (text := os.environ.get(variable, "").strip())
    }
    try:
        return ChessSettings.model_validate(given).model_dump(exclude_unset=True)
    except ValidationError as error:
        problem = error.errors()[0]
        # The one check that spans two settings has no location, and is about the depth.
        name = str(problem["loc"][0]) if problem["loc"] else "opponent_depth"
        reason = problem["msg"].removeprefix("Value error, ")
        raise ValueError(f"{variables[name]}={given[name]!r} is not valid: {reason}") from None
