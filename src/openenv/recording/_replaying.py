"""Makes a recording's calls again, and checks each outcome."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openenv.core.client_flows import ClientFlows
from openenv.core.client_types import StepResult
from openenv.core.connecting import connect
from openenv.core.loading.own_python import version_warnings
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import InvalidRequest, OpenEnvError
from openenv.recording._comparing import (
    Difference,
    Mismatch,
    compare_failures,
    compare_result,
    compare_settings,
)
from openenv.recording._format import Failure, Row
from openenv.recording._installed import SAFE_PATH, installed_target
from openenv.recording._reading import Reader, member_folders
from openenv.recording._trainer_view import TrainerView, plain_numbers
from openenv.recording._transport import ReplayTransport
from openenv.recording._values import fields_of
from openenv.recording._video import VideoWriter

_MAX_NEW_FIELDS = 100


@dataclass
class ReplayReport:
    """What a replay found. It stops at the first difference."""

    #: What was played.
    target: str
    difference: Difference | None = None
    #: The resets and the steps that matched.
    episodes: int = 0
    steps: int = 0
    #: The rows that were read, and those among them that an accident left beyond checking.
    calls: int = 0
    unchecked_calls: int = 0
    #: The recording was never closed, or has lost its last rows.
    cut_off: bool = False
    #: The first line that is no longer as it was written.
    edited_line: int | None = None
    #: Observation fields and settings that the recording lacks, and that were not compared.
    new_fields: list[str] = dataclasses.field(default_factory=list)
    #: In a vector's recording, the folder of the member that has the difference.
    member: str | None = None

    @property
    def matches(self) -> bool:
        """Whether no difference was found."""
        return self.difference is None


def replay(
    directory: str | os.PathLike[str],
    target: str | os.PathLike[str] | None = None,
    *,
    ignore: Iterable[str] = (),
    video: str | os.PathLike[str] | None = None,
    token: str | None = None,
) -> ReplayReport:
    """Play a recording again, and return a report with the first difference, if there is one.

    Args:
        directory: The recording's folder. A vector's members are played one after another.
        target: What to play on. It defaults to the installed environment that was recorded.
        ignore: Fields that are expected to differ, such as ``metadata.time``.
        video: A GIF or MP4 to write on the way.
        token: The server's bearer token.

    Raises:
        InvalidRequest: The recording cannot be read, or names no installed environment.
    """
    with contextlib.closing(players(directory, target, ignore, video, token)) as each:
        for player in each:
            report, before = player.report, player.report.calls
            for line, row in player.rows:
                player.play(line, row)
                if not report.matches:
                    report.member = player.path.name if member_folders(directory) else None
                    return report
            expected = player.expected_calls
            report.cut_off |= expected is None or report.calls - before < expected
    return report


def players(
    directory: str | os.PathLike[str],
    target: str | os.PathLike[str] | None,
    ignore: Iterable[str],
    video: str | os.PathLike[str] | None,
    token: str | None,
) -> Generator[Player, None, None]:
    """Yield a player for the recording, or for each member's. They share a server and a report.

    It takes and raises the same as ``replay``.
    """
    recordings = [Reader(one) for one in member_folders(directory) or [Path(directory)]]
    for recording in recordings:
        if next(recording.rows(), None) is None:
            raise InvalidRequest(f"{recording.path} was cut off before its first whole row.")
    header = recordings[0].header
    if not target and any(one.header.environment != header.environment for one in recordings):
        raise InvalidRequest(f"The members in {directory} played different environments. Name one.")
    report = ReplayReport(os.fspath(target or installed_target(header)))
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    with contextlib.ExitStack() as stack:
        video_writer = stack.enter_context(VideoWriter(video)) if video else None
        client = connect(report.target, env_vars=None if target else SAFE_PATH, token=token)
        env = stack.enter_context(client.sync())
        if header.versions:
            for warning in version_warnings(header.versions, env.describe().versions):
                warnings.warn(warning, stacklevel=2)
        for recording in recordings:
            transport = ReplayTransport(recording.header.exact_values)
            ClientFlows(client).connection.wrap(transport)
            yield Player(env, recording, report, ignored, video_writer)
            ClientFlows(client).connection.unwrap(transport)
            env.disconnect()  # Each member had a session of its own.


class Player:
    """Makes the call of each of a recording's rows, and notes the first difference."""

    def __init__(
        self,
        env: SyncEnvClient,
        recording: Reader,
        report: ReplayReport,
        ignored: set[str],
        video_writer: VideoWriter | None,
    ) -> None:
        self.env, self.report = env, report
        self.path, self.rows = recording.path, recording.rows()
        self.expected_calls = recording.header.calls
        try:
            self._view = (stored := recording.header.trainer_view) and TrainerView(stored)
        except (ValueError, KeyError, TypeError):
            raise InvalidRequest(f"{self.path} has a damaged trainer_view in its header.") from None
        self._ignored, self._video_writer = ignored, video_writer
        self._result: StepResult[dict[str, Any]] | None = None
        self._handles: dict[int | None, str] = {}
        #: Snapshots of states that this replay never reached.
        self._unknown_snapshots: set[int | None] = set()
        #: An interrupted call may or may not have run, so what follows it is unknown.
        self._in_step = True

    def play(self, line: int, row: Row) -> StepResult[dict[str, Any]] | None:
        """Check one row, and return the result of its call if it has one that can be known."""
        report, self._result = self.report, None
        report.calls += 1
        if report.edited_line is None and row.edited:
            report.edited_line = line
        if not self._can_check(row):
            report.unchecked_calls += 1
            return None
        try:
            found = [one for one in self._check(row) if not self._ignores(one[0])]
        except OpenEnvError as error:
            error.args = (f"Episode {row.episode}, step {row.step} (line {line}): {error}",)
            raise
        if found:
            others = tuple(field for field, _ in found[1:])
            report.difference = Difference(row.episode, row.step, *found[0], line, others)
        elif row.error is None:
            report.episodes += row.op == "reset"
            report.steps += row.op == "step"
        return self._result

    def _can_check(self, row: Row) -> bool:
        if row.error is not None and row.error.kind in ("lost", "interrupted"):
            self._in_step = False
            if row.error.kind == "lost":
                self.env.disconnect()  # What followed was played in a new session.
                self._unknown_snapshots.update(self._handles)
                self._handles.clear()
        elif row.op == "release":
            return row.snapshot not in self._unknown_snapshots
        elif row.op == "restore" and row.error is None:
            self._in_step = row.snapshot not in self._unknown_snapshots
        elif row.op == "reset" and row.error is None and row.seed is not None:
            self._in_step = True
        if row.op == "snapshot" and not self._in_step:
            self._unknown_snapshots.add(row.snapshot)
        return self._in_step

    def _check(self, row: Row) -> Iterator[Mismatch]:
        result, failure = None, None
        try:
            result = self._result = self._call(row)
        except OpenEnvError as error:
            if (failure := Failure.answered(error)) is None:
                raise
        yield from compare_failures(row.error, failure)
        if result is None or row.error is not None:
            return
        if self._video_writer is not None:
            self._video_writer.capture(self.env)
        if row.op == "reset":
            recorded, settings = row.settings or {}, self.env.describe().settings
            self._note_new("settings", settings.keys() - recorded.keys())
            yield from compare_settings(recorded, settings)
        if self._view:
            try:
                result = self._view.result(result, row.op == "reset", row.action)
            except OpenEnvError as error:
                yield "observation", str(error).rstrip(".")
                return
            row = row.model_copy(update={"observation": plain_numbers(row.observation)})
        self._note_new("observation", fields_of(result.observation).keys() - (row.digests or {}))
        yield from compare_result(row, result)

    def _call(self, row: Row) -> StepResult[dict[str, Any]] | None:
        env = self.env
        if row.op == "reset":
            return env.reset(**row.reset_options())
        if row.op == "step":
            return env.step(row.action)
        if row.op == "snapshot":
            self._handles[row.snapshot] = env.snapshot()
        elif row.snapshot not in self._handles:
            raise InvalidRequest(f"Call {row.snapshot} left no snapshot to {row.op}.")
        elif row.op == "restore":
            return env.restore(self._handles[row.snapshot])
        else:
            env.release(self._handles.pop(row.snapshot))
        return None

    def _ignores(self, field: str) -> bool:
        names = (f"{field}.", f"{field.removeprefix('observation.')}.")
        return any(name.startswith(f"{one}.") for one in self._ignored for name in names)

    def _note_new(self, kind: str, names: set[str]) -> None:
        known = self.report.new_fields
        for field in sorted(f"{kind}.{name}" for name in names):
            if field not in known and len(known) < _MAX_NEW_FIELDS:
                known.append(field)
