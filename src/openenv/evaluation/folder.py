"""An evaluation's folder, which a kill at any moment leaves fit to resume.

docs/reference/evaluating.md defines the format.
"""

from __future__ import annotations

import contextlib
import errno
import json
import math
import os
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from openenv import __version__
from openenv.errors import InvalidRequest, OpenEnvError
from openenv.evaluation.code import Digests, code_changes
from openenv.evaluation.transcripts import Row as Row
from openenv.evaluation.transcripts import judged

HEADER_NAME = "evaluation.json"
ROWS_NAME = "rollouts.jsonl"
SUMMARY_NAME = "summary.json"
REPORT_NAME = "report.html"
_FILES = (HEADER_NAME, ROWS_NAME, SUMMARY_NAME, REPORT_NAME)
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_LOCK_NAME = ".lock"
_FORMAT, _VERSION = "openenv-evaluation", 2
_STATUSES = ("ok", "timeout", "error")
#: A shorter key is a placeholder, such as vLLM's EMPTY, and may well be a word of a transcript.
_SHORTEST_SECRET = 8


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Say which file could not be written, and how to go on."""
    try:
        yield
    except OSError as error:
        fix = "Free some space" if error.errno in _DISK_FULL else "Mend that"
        raise OpenEnvError(
            f"Cannot write {path}: {error.strerror or error}. {fix} and run the same command "
            "again. The rollouts that were saved are kept."
        ) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Write a file that takes the place of ``path`` whole, or not at all."""
    draft = path.with_name(f".{path.name:.50}.{uuid.uuid4().hex}.draft")  # Each writer's own.
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("x", encoding="utf-8", errors="replace", newline="\n") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def check_output(out: Path, sources: Iterable[Path], example: str) -> None:
    """Raise ``InvalidRequest`` unless a file can be put at ``out`` without harm to ``sources``."""
    if out.is_dir():
        raise InvalidRequest(f"{out} is a folder. Name a file, such as {out / example}.")
    if out.exists() and not out.is_file():
        raise InvalidRequest(f"{out} is a device or a pipe. Name a file, such as {example}.")
    if out.name in _FILES and any(out.parent.resolve() == one.resolve() for one in sources):
        raise InvalidRequest(f"{out} belongs to the evaluation. Give --out another name.")


def read_header(folder: Path) -> dict[str, Any]:
    """Return what ``evaluation.json`` holds, or raise ``InvalidRequest``."""
    path = folder / HEADER_NAME
    try:
        header: dict[str, Any] = json.loads(path.read_bytes())
        kind, version, _ = header["format"], header["version"], header["settings"]
    except (FileNotFoundError, NotADirectoryError):
        raise InvalidRequest(f"{folder} holds no evaluation: it has no {HEADER_NAME}.") from None
    except (ValueError, KeyError, TypeError):
        raise InvalidRequest(f"{path} is not the header of an evaluation.") from None
    if kind != _FORMAT or version not in range(1, _VERSION + 1):
        raise InvalidRequest(
            f"{path} has the format {kind!r} in version {version!r}, and this release reads "
            f"{_FORMAT!r} up to version {_VERSION}. Upgrade openenv-runtime."
        )
    return header


def _located_rows(folder: Path) -> Iterator[tuple[int, Row]]:
    path, offset = folder / ROWS_NAME, 0
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            offset += len(line)
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except ValueError:
                if not line.endswith(b"\n"):  # The run was killed as it wrote this row.
                    return
                row = None
            if not _is_row(row):
                raise InvalidRequest(
                    f"Line {number} of {path} is not a rollout. Delete it, and the same command "
                    "plays that rollout again."
                )
            yield offset - len(line), row


def _is_row(row: Any) -> bool:
    return (
        isinstance(row, dict)
        and type(row.get("task")) is type(row.get("rollout")) is int
        and row.get("status") in _STATUSES
        and (
            row["status"] == "error"
            or isinstance(row.get("return"), int | float)
            or (row.get("forfeit") is True and row.get("return", 0) is None)
        )
    )


def read_rollouts(directory: str | os.PathLike[str]) -> Iterator[Row]:
    """Read an evaluation's rollouts one at a time, in the order of their tasks.

    Args:
        directory: The folder that ``evaluate`` or ``openenv eval`` wrote, finished or not.

    Yields:
        Each row of ``rollouts.jsonl``, as a dict.

    Raises:
        InvalidRequest: The folder holds no evaluation, one of a later format, or a damaged row.
    """
    folder = Path(directory).expanduser()
    read_header(folder)
    places = {(row["task"], row["rollout"]): offset for offset, row in _located_rows(folder)}
    if places:
        with (folder / ROWS_NAME).open("rb") as file:
            for key in sorted(places):
                file.seek(places[key])
                yield json.loads(file.readline())


class FolderWriter:
    """Starts or resumes the evaluation in ``folder``, and adds its rows.

    Args:
        folder: Where to write. It is made if it is missing.
        settings: All that decides a result. Resuming needs the same values.
        secrets: Keys and tokens, which are cut out of whatever is written.
        code: What ``code_digests`` returns. Resuming needs the same code.
        same_code: Take ``code`` in place of the folder's, whatever that is.

    Raises:
        InvalidRequest: The folder is in use, holds other files, or has other settings or code.
    """

    def __init__(
        self,
        folder: Path,
        settings: Mapping[str, Any],
        secrets: Iterable[str | None],
        code: Mapping[str, Digests] | None = None,
        same_code: bool = False,
    ) -> None:
        self._path = folder / ROWS_NAME
        self._secrets = [one for one in secrets if one and len(one) >= _SHORTEST_SECRET]
        #: The task and number of each rollout that need not be played again.
        self.finished: set[tuple[int, int]] = set()
        if folder.exists() and not folder.is_dir():
            raise InvalidRequest(f"{folder} is a file. An evaluation needs a folder.")
        if not (folder / HEADER_NAME).exists():
            for name in (ROWS_NAME, SUMMARY_NAME, REPORT_NAME):
                if (folder / name).exists():
                    raise InvalidRequest(
                        f"{folder} has a {name} but no {HEADER_NAME}. Name another folder."
                    )
        with _writing(folder), contextlib.ExitStack() as stack:
            folder.mkdir(parents=True, exist_ok=True)
            _lock(stack.enter_context((folder / _LOCK_NAME).open("a")), folder)
            self._prepare(folder, self._storable(settings), self._storable(code or {}), same_code)
            self._rows = stack.enter_context(self._path.open("ab", buffering=0))
            self._files = stack.pop_all()

    def append(self, row: Row) -> None:
        """Hand a row to the operating system, after which no kill can lose it."""
        line = json.dumps(self._storable(row), ensure_ascii=False).encode() + b"\n"
        with _writing(self._path):
            size = self._rows.seek(0, os.SEEK_END)
            try:
                while line:
                    line = line[self._rows.write(line) :]
            except OSError:
                self._rows.truncate(size)  # A later row must not join a torn one.
                raise

    def close(self) -> None:
        """Put the rows on the disk, and free the folder."""
        with _writing(self._path), self._files:
            os.fsync(self._rows.fileno())

    def _prepare(
        self, folder: Path, settings: dict[str, Any], code: dict[str, Digests], same_code: bool
    ) -> None:
        for name in _FILES:
            for draft in folder.glob(f".{name}.*draft"):  # What a kill left.
                draft.unlink()
        header = read_header(folder) if (folder / HEADER_NAME).exists() else None
        if header is not None and any(row["status"] != "error" for row in read_rollouts(folder)):
            if header["version"] == 1:  # It had no forfeits, and so no such setting.
                header["settings"]["max_refusals"] = settings.get("max_refusals")
                if "which /description gives" in str(header["settings"].get("tools")):
                    header["settings"]["tools"] = settings["tools"]  # Now it names the space.
            if changes := list(_changes(header["settings"], settings)):
                raise InvalidRequest(
                    f"{folder} holds an evaluation with other settings: {'; '.join(changes)}. "
                    "Repeat its settings to resume it, or name another folder."
                )
            if same_code:
                header["code"] = code
            elif changes := list(code_changes(header.get("code", {}), code)):
                more = f", and {len(changes) - 5:,} more" if len(changes) > 5 else ""
                raise InvalidRequest(
                    f"{folder} may hold an evaluation of other code: {'; '.join(changes[:5])}"
                    f"{more}. Name another folder. If no change can have altered a score, resume "
                    "with --same-code, or same_code=True."
                )
        else:  # With no result yet, a corrected command may take the folder over.
            header = {"format": _FORMAT, "version": _VERSION, "runtime_version": __version__}
            header["settings"] = settings
        header["version"] = _VERSION  # The rows that follow are of this version.
        with replacing(folder / HEADER_NAME) as file:
            print(json.dumps(header | {"code": code | header.get("code", {})}, indent=2), file=file)
        with replacing(folder / ROWS_NAME) as file:
            for row in map(judged, read_rollouts(folder)):
                if row["status"] != "error":
                    self.finished.add((row["task"], row["rollout"]))
                    print(json.dumps(row, ensure_ascii=False), file=file)
        for name in (SUMMARY_NAME, REPORT_NAME):
            (folder / name).unlink(missing_ok=True)

    def _storable(self, value: Any) -> Any:
        """Return JSON data without secrets, and without what strict JSON and UTF-8 lack."""
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(secret, "[secret]")
            return value.encode(errors="replace").decode()
        if isinstance(value, Mapping):
            return {self._storable(key): self._storable(one) for key, one in value.items()}
        if isinstance(value, list | tuple):
            return [self._storable(one) for one in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value


def _lock(file: TextIO, folder: Path) -> None:
    """Take a lock that the system drops when this process ends, however it ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise InvalidRequest(f"Another evaluation is writing to {folder}.") from None


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name in {**old, **new}:
        before, now = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _changes(before, now, f"{prefix}{name}.")
        elif before != now or (prefix and (name in old) != (name in new)):
            was, stands = (f"{one[name]!r:.60}" if name in one else "unset" for one in (old, new))
            how = "changed" if was == stands else f"was {was} and is now {stands}"
            yield f"{prefix}{name} {how}"
