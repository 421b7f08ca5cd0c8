"""Puts a recording on disk, one whole row at a time."""

from __future__ import annotations

import contextlib
import datetime
import os

from openenv import __version__
from openenv.errors import InvalidRequest, OpenEnvError
from openenv.recording._format import HEADER_NAME, ROWS_NAME, Header
from openenv.recording.preparing import already_recorded, check_destination


class Writer:
    def __init__(self, directory: str | os.PathLike[str], target: str | None) -> None:
        folder = check_destination(directory)
        self._made = [one.absolute() for one in (folder, folder.parent) if not one.exists()]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Of two programs that got past the check together, only one creates this.
            self._file = (folder / ROWS_NAME).open("xb", buffering=0)
        except FileExistsError:
            raise already_recorded(folder) from None
        except OSError as error:
            raise InvalidRequest(f"Cannot record in {folder}: {error.strerror}.") from None
        self.folder = folder.absolute()
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        self.header = Header(
            target=target, runtime_version=__version__, created=now, exact_values=True
        )
        #: Why rows can no longer be added.
        self.failure: OSError | None = None
        #: Rows and bytes, in one value so that Ctrl-C cannot come between the two.
        self._written = (0, 0)
        self._pid = os.getpid()

    @property
    def calls(self) -> int:
        return self._written[0]

    @property
    def is_open(self) -> bool:
        """A forked process leaves the files to the one that opened them."""
        return not self._file.closed and self._pid == os.getpid()

    def append(self, line: bytes) -> None:
        """Hand a row to the operating system. On any failure the file ends with a whole row."""
        calls, size = self._written
        try:
            if not calls:
                self._write_header()
            done = self._file.write(line)
            while done < len(line):
                done += self._file.write(line[done:])
            self._written = calls + 1, size + len(line)
        except BaseException as error:
            if isinstance(error, OSError):
                self.failure = error
            with contextlib.suppress(OSError):
                self._file.truncate(self._file.seek(self._written[1]))
            raise

    def error(self, outcome: str) -> OpenEnvError:
        """Return the error for a failed write. ``outcome`` says what became of the call."""
        why = self.failure and self.failure.strerror
        return OpenEnvError(
            f"Cannot write to {self.folder}: {why}. {outcome}, and the recording ends after "
            f"call {self.calls:,}."
        )

    def close(self, *, keep: bool = True) -> None:
        """Mark the recording as whole. One with nothing in it is removed."""
        if not self.is_open:
            return
        with self._file:
            if keep and self.calls:
                if self.failure is None:
                    os.fsync(self._file.fileno())
                    self.header.calls = self.calls
                    self._write_header()
                return
        for name in (HEADER_NAME, ROWS_NAME):
            (self.folder / name).unlink(missing_ok=True)
        for folder in self._made:
            with contextlib.suppress(OSError):
                folder.rmdir()

    def _write_header(self) -> None:
        draft = self.folder / f".{HEADER_NAME}.{self._pid}"
        try:
            with draft.open("wb") as file:
                file.write(f"{self.header.model_dump_json(indent=2)}\n".encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.folder / HEADER_NAME)
        finally:
            draft.unlink(missing_ok=True)
