"""Opens a recording, however it was cut off or saved again."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from openenv.core.env.validation import refusal
from openenv.errors import InvalidRequest
from openenv.recording._format import (
    FORMAT,
    HEADER_NAME,
    MAX_LINE_LENGTH,
    ROWS_NAME,
    TRAINER_VERSION,
    VERSION,
    Header,
    Row,
    read_row,
)

_MAX_HEADER_BYTES = 2**20


class Recording:
    """A recording on disk. Iterating reads it one call at a time, as dicts with arrays restored.

    ``pandas.DataFrame(Recording(path))`` takes it whole. Opening one runs nothing that it names.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self._reader = Reader(directory)
        self.path = self._reader.path

    @property
    def header(self) -> dict[str, Any]:
        """The fields of ``recording.json``."""
        return self._reader.header.model_dump()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row.columns() for _, row in self._reader.rows())


class Reader:
    """The same files as models, for a replay."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        path = Path(directory).expanduser()
        self.path = path.parent if path.name in (HEADER_NAME, ROWS_NAME) else path
        for name in (HEADER_NAME, ROWS_NAME):
            if not os.path.isfile(self.path / name):
                why = f"it has no {name}" if os.path.isdir(self.path) else "it is not a folder"
                if members := member_folders(self.path):
                    raise InvalidRequest(
                        f"{self.path} holds a vector's recordings. Name one, such as {members[0]}."
                    )
                raise InvalidRequest(f"{self.path} is not a recording: {why}.")
        self.header = _read_header(self.path / HEADER_NAME)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield the text from which ``rows`` reads each row, with its line number."""
        return _lines(self.path / ROWS_NAME)

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Yield each whole row with its line number."""
        path = self.path / ROWS_NAME
        lines = self.lines()
        for call, (number, line) in enumerate(lines, 1):
            try:
                stored = json.loads(line)
            except (ValueError, RecursionError) as error:
                # A finished recording's last line, with its newline, was edited rather than cut.
                was_whole = line.endswith("\n") and self.header.calls == call
                if not was_whole and next(lines, None) is None:
                    return
                why = getattr(error, "msg", "it is too deep or too long")
                raise InvalidRequest(
                    f"{path}, line {number}, is not JSON ({why}). Each line must be one object."
                ) from None
            try:
                row = read_row(stored)
            except ValidationError as error:
                raise InvalidRequest(f"{path}, line {number}: {refusal('row', error)}") from None
            except (ValueError, TypeError, OverflowError, RecursionError) as error:
                raise InvalidRequest(f"{path}, line {number}: {error}.") from None
            if row.call != call:
                raise InvalidRequest(
                    f"{path}, line {number}, holds call {row.call} in the place of call {call}. "
                    "Rows were removed, repeated or sorted."
                )
            yield number, row


def member_folder(directory: Path, index: int) -> Path:
    """Return the folder in which one member of a vector is recorded."""
    return directory / f"member_{index}"


def member_folders(directory: str | os.PathLike[str]) -> list[Path]:
    """Return the recordings of a vector's members, in order. Any other folder has none."""
    path = Path(directory).expanduser()
    found = [one.parent for one in path.glob(f"member_*/{HEADER_NAME}")]
    numbered = [one for one in found if one.name.removeprefix("member_").isdecimal()]
    return [] if (path / HEADER_NAME).exists() else sorted(numbered, key=_member_index)


def _member_index(folder: Path) -> int:
    return int(folder.name.removeprefix("member_"))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank."""
    with path.open("rb") as binary:
        encoding = json.detect_encoding(binary.peek(4)[:4])
        text = io.TextIOWrapper(binary, encoding, errors="replace")
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), 1):
            if len(line) == MAX_LINE_LENGTH:
                raise InvalidRequest(
                    f"{path}, line {number}, is over the limit of {MAX_LINE_LENGTH >> 20} MiB."
                )
            if not line.isspace():
                yield number, line


def _read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            fields = json.loads(file.read(_MAX_HEADER_BYTES))
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{path} is not JSON: {error}.") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise InvalidRequest(f'{path} is not a recording\'s header: "format" is not "{FORMAT}".')
    if (version := fields.get("version")) not in (VERSION, TRAINER_VERSION):
        later = isinstance(version, int) and version > TRAINER_VERSION
        raise InvalidRequest(
            f"{path} has format version {version!r:.40}, and this release reads up to "
            + f"{TRAINER_VERSION}. "
            + ("Upgrade openenv-runtime." if later else "The version must be a whole number.")
        )
    try:
        return Header.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequest(f"{path}: {refusal('header', error)}") from None
