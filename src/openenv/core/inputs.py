"""Reads what people give an environment from outside: variables, ``--set`` values and files."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from openenv.core._util.assignments import parse_assignments
from openenv.core._util.text_files import decode_text

__all__ = ["decode_text", "parse_assignments", "settings_from_variables"]


def settings_from_variables(
    model: type[BaseModel],
    prefix: str,
    environ: Mapping[str, str] | None = None,
    *,
    aliases: Mapping[str, str] | None = None,
    parse: Callable[[str], Any] = str,
    error_format: str = "{variables}: {reason}",
) -> dict[str, Any]:
    """Read a server's default settings from environment variables. An empty one counts as unset.

    Args:
        model: The settings' class. Each field has a variable, its name in capitals after
            ``prefix``.
        prefix: The start of each variable's name, such as ``"CHESS_"``.
        environ: The variables. The default is ``os.environ``.
        aliases: More variables, each with the field that it sets. They win over the usual ones.
        parse: Turns a variable's text into the value that ``model`` validates.
        error_format: The wording of the error.

    Returns:
        The validated values of the fields that were set.

    Raises:
        ValueError: A value is not valid. The message is one line, and names the variable.
    """
    environ = os.environ if environ is None else environ
    fields = {f"{prefix}{name.upper()}": name for name in model.model_fields} | dict(aliases or {})
    given = {name: text for name in fields if (text := environ.get(name, "").strip())}
    try:
        settings = model.model_validate({fields[name]: parse(text) for name, text in given.items()})
    except ValidationError as error:
        fault = error.errors()[0]
        # A check that spans several settings has no location.
        at_fault = [name for name in given if fields[name] in fault["loc"]] or given
        variables = ", ".join(f"{name}={given[name]!r}" for name in at_fault)
        reason = fault["msg"].removeprefix("Value error, ")
        raise ValueError(error_format.format(variables=variables, reason=reason)) from None
    return settings.model_dump(exclude_unset=True)
