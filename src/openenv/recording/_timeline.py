"""Indexes a recording, so that any of its steps can be reached."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import IO, Any

from openenv.errors import InvalidRequest
from openenv.recording._format import Row, read_row
from openenv.recording._reading import Reader


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """A reset, a step or a restore, without its observation."""

    op: str
    step: int
    action: Any
    reward: Any
    done: bool
    truncated: bool
    #: The environment refused it, or raised.
    failed: bool
    #: The call whose outcome this one starts from. A reset with a seed has none.
    after: Call | None
    #: Where its row is in the timeline's scratch file.
    offset: int


class Timeline:
    """The calls of each episode. Whole rows may not fit in memory, so they go to ``scratch``.

    Raises:
        InvalidRequest: The recording is damaged, or holds no episode.
    """

    def __init__(self, reader: Reader, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        episodes: dict[int, list[Call]] = {}
        snapshots: dict[int | None, Call | None] = {}
        latest: Call | None = None
        for (line, row), (_, text) in zip(reader.rows(), reader.lines(), strict=False):
            failed = row.error is not None
            if row.op == "snapshot":
                snapshots[row.snapshot] = latest
            is_accident = row.error is not None and row.error.kind in ("lost", "interrupted")
            if row.op in ("snapshot", "release") or is_accident or (failed and row.op == "restore"):
                continue
            if row.op == "restore":
                latest = snapshots.get(row.snapshot)
            if row.op != "reset" and (latest is None or row.episode not in episodes):
                raise InvalidRequest(
                    f"{reader.path}, line {line}: no reset leads to this {row.op}."
                )
            if row.op == "reset" and row.seed is not None and not failed:
                latest = None
            outcome = row.reward, row.done, row.truncated, failed
            latest = Call(row.op, row.step, row.action, *outcome, latest, scratch.tell())
            scratch.write(text.rstrip().encode() + b"\n")
            if not failed:
                episodes.setdefault(row.episode, []).append(latest)
        if not episodes:
            raise InvalidRequest(f"{reader.path} was cut off before its first whole row.")
        #: The calls that gave a result, in the order in which they were made.
        self.episodes = list(episodes.values())

    def row(self, call: Call) -> Row:
        """Read a call's whole row."""
        self._scratch.seek(call.offset)
        return read_row(json.loads(self._scratch.readline()))
