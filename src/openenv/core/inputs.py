"""Reads what people give an environment from outside: variables, ``--set`` values and files."""

from __future__ import annotations

import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from openenv.core._util.assignments import parse_assignments
from openenv.core._util.text_files import decode_text
from openenv.errors import InvalidRequest

__all__ = ["decode_text", "parse_assignments", "settings_from_variables"]

MAX_TASKS_BYTES = 2**30
_GZIP = b"\x1f\x8b"
_BLANK = re.compile(r"[\s\ufeff\x1a]*")
_NOT_A_GAP = re.compile(r"[^\s,]")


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


def tasks_text(path: Path) -> str:
    """Return the text of a file of tasks, which may be gzipped, or raise ``InvalidRequest``."""
    try:
        with path.expanduser().open("rb") as file, gzip.open(file) as unpacked:
            data = (unpacked if file.peek().startswith(_GZIP) else file).read(MAX_TASKS_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidRequest(f"Cannot read the tasks at {path}: {error}") from None
    if len(data) > MAX_TASKS_BYTES:
        raise InvalidRequest(f"{path} is over the limit of 1 GiB for a file of tasks.")
    text = decode_text(data).rstrip("\x1a") if data else ""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InvalidRequest(
            f"{path} is not text: line {line} holds a NUL. Save the tasks as plain text."
        )
    return re.sub(r"(?s)\A(\s*)```jsonl?(\s.*)```\s*\Z", r"\1\2", text)  # Pasted from a chat.


def json_records(
    text: str, path: Path, parse_float: Callable[[str], Any] | None = None
) -> Iterator[tuple[int, Any]]:
    """Yield values with their lines, whether on a line each, indented, or in one list."""
    decoder, start, end, line = json.JSONDecoder(parse_float=parse_float), 0, 0, 1
    while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
        line, start = line + text.count("\n", start, blank.end()), blank.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InvalidRequest(
                f"Line {error.lineno} of {path} is not JSON: {error.msg}."
            ) from None
        except (ValueError, RecursionError) as error:  # Too long a number, or too deep a list.
            raise InvalidRequest(f"Line {line} of {path} cannot be read: {error}.") from None
        if not isinstance(value, list):
            yield line, value
            continue
        place = start + 1
        for _ in value:  # Each item is read again, to learn its line.
            begin = _NOT_A_GAP.search(text, place).start()  # type: ignore[union-attr]
            line, start = line + text.count("\n", start, begin), begin
            item, place = decoder.raw_decode(text, begin)
            yield line, item
