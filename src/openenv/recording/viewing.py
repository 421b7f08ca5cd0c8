"""The app behind ``openenv view``: an environment whose steps are the positions of a recording."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from fastapi import FastAPI
from pydantic import Field

from openenv.core.client_flows import ClientFlows
from openenv.core.connecting import connect
from openenv.core.env.environment import Environment
from openenv.core.env.models import Action, EnvironmentMetadata, Observation, State
from openenv.core.env_server.web_interface import create_web_interface_app
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from openenv.recording._comparing import compare_result
from openenv.recording._installed import SAFE_PATH, installed_target
from openenv.recording._reading import Reader
from openenv.recording._seeking import Seeker
from openenv.recording._timeline import Call, Timeline
from openenv.recording._transport import ReplayTransport

#: The history's line gives no more of a list or an array, or of a text.
_SHOWN_ITEMS, _SHOWN_CHARACTERS = 8, 120


class _Seek(Action):
    position: int = Field(ge=0, description="An index into the outline's rows")


class _Frame(Observation):
    fields: dict[str, Any] = {}  # noqa: RUF012
    picture: Any = None
    state: Any = None
    notes: list[str] = []  # noqa: RUF012
    #: The positions on the way here that the tab has not had yet, each with its `_summary`.
    trail: list[tuple[int, dict[str, Any]]] = []  # noqa: RUF012
    #: After a reset: the episode's rows, its options and the environment's description.
    outline: dict[str, Any] | None = None


class _Source:
    """Answers every tab, one at a time, from the recording and from a replay if there is one."""

    def __init__(self, timeline: Timeline, seeker: Seeker | None, notes: list[str]) -> None:
        self.episodes = timeline.episodes
        self._timeline, self._seeker, self._notes = timeline, seeker, notes
        self._lock = threading.Lock()
        self._summaries: dict[Call, dict[str, Any]] = {}

    def frame(self, call: Call) -> _Frame:
        with self._lock:
            return self._frame(call)

    def summaries(self, calls: list[Call]) -> list[dict[str, Any]]:
        """Summarise the observation of each call, as far as the replay gets."""
        found = []
        with self._lock, contextlib.suppress(OpenEnvError):  # The frame's notes have the cause.
            for call in calls:
                if call not in self._summaries:
                    fields = self._timeline.row(call).observation
                    if fields is None and self._seeker is not None:
                        fields = self._seeker.seek(call).observation
                    self._summaries[call] = _summary(fields or {})
                found.append(self._summaries[call])
        return found

    def opening(self, number: int) -> _Frame:
        """Return the first frame of an episode, with the outline of the rest."""
        calls = self.episodes[number - 1]
        with self._lock:
            frame, description = self._frame(calls[0]), {}
            if self._seeker is not None:
                with contextlib.suppress(OpenEnvError):  # The frame's notes have the cause.
                    description = self._seeker.env.describe().model_dump(mode="json")
            elif {"agents", "to_act"} <= frame.fields.keys():
                description = {"agents": {"spaces": {}}}
            frame.outline = {
                "episodes": len(self.episodes),
                "options": self._timeline.row(calls[0]).reset_options(),
                "description": description,
                "rows": _rows(calls),
            }
        return frame

    def _frame(self, call: Call) -> _Frame:
        row = self._timeline.row(call)
        frame = _Frame(fields=row.observation or {}, notes=list(self._notes))
        if row.edited:
            frame.notes.append("This row was edited after it was recorded.")
        if self._seeker is None:
            if row.observation is None:
                frame.notes.append("It holds no observations, only actions and rewards.")
            return frame
        try:
            result = self._seeker.seek(call)
            if differing := ", ".join(name for name, _ in compare_result(row, result)):
                shown = "replay" if row.observation is None else "recording"
                frame.notes.append(f"The replay differs in {differing}. This is the {shown}.")
            if row.observation is None or not differing:
                frame.fields = result.observation
                frame.state = self._seeker.env.state()
                with contextlib.suppress(Unsupported):
                    frame.picture = self._seeker.env.render()
        except OpenEnvError as error:
            frame.notes.append(f"The replay failed: {error}")
        return frame


def _summary(value: Any) -> Any:
    """Cut an observation down to what the history says of it, and the names of its actions."""
    if isinstance(value, dict):
        return {
            name: one if name in ("action_mask", "action_names") else _summary(one)
            for name, one in value.items()
        }
    if isinstance(value, list):
        return [None] * len(value) if len(value) > _SHOWN_ITEMS else list(map(_summary, value))
    if isinstance(value, str) and len(value) > _SHOWN_CHARACTERS:
        # The digest shows a change in the part that is cut off.
        digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()
        return value[:_SHOWN_CHARACTERS] + digest[:8]
    if isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.size > _SHOWN_ITEMS):
        return "…"
    return value


def _rows(calls: list[Call]) -> list[dict[str, Any]]:
    """Give each call the position of the one that it follows, which a restore makes matter."""
    positions = {call: position for position, call in enumerate(calls)}
    rows = []
    for call in calls:
        before = call.after
        while before is not None and before.failed:
            before = before.after
        columns = ("op", "step", "action", "reward", "done", "truncated")
        previous = None if before is None else positions.get(before)
        rows.append({"previous": previous} | {name: getattr(call, name) for name in columns})
    return rows


class _Viewer(Environment[_Seek, _Frame, State]):
    """One tab's place in the recording."""

    def __init__(self, source: _Source, metadata: EnvironmentMetadata) -> None:
        self._source, self._metadata = source, metadata
        self._calls = source.episodes[0]
        #: For each position that has not been in a trail yet, the one that it follows.
        self._unsent: dict[int, int | None] = {}

    def reset(
        self, seed: int | None = None, episode_id: str | None = None, episode: int = 1, **_: Any
    ) -> _Frame:
        if not 1 <= episode <= len(self._source.episodes):
            raise InvalidRequest(f"The episodes go from 1 to {len(self._source.episodes)}.")
        self._calls = self._source.episodes[episode - 1]
        frame = self._source.opening(episode)
        self._unsent = {at: row["previous"] for at, row in enumerate(_rows(self._calls))}
        frame.trail = self._trail(0)
        return frame

    def step(self, action: _Seek) -> _Frame:
        if action.position >= len(self._calls):
            raise InvalidRequest(f"The positions go from 0 to {len(self._calls) - 1}.")
        trail = self._trail(action.position)  # First, as it takes the replay there.
        frame = self._source.frame(self._calls[action.position])
        frame.trail = trail
        return frame

    def _trail(self, position: int | None) -> list[tuple[int, dict[str, Any]]]:
        way = []
        while position in self._unsent:
            way.append(position)
            position = self._unsent[position]
        way.reverse()
        summaries = self._source.summaries([self._calls[at] for at in way])
        trail = list(zip(way, summaries, strict=False))
        for at, _ in trail:
            del self._unsent[at]
        return trail

    @property
    def state(self) -> State:
        return State()

    def get_metadata(self) -> EnvironmentMetadata:
        return self._metadata


@contextlib.contextmanager
def viewer_app(
    directory: str | os.PathLike[str], target: str | None = None, token: str | None = None
) -> Iterator[FastAPI]:
    """Yield an app whose playground shows a recording, and stop its replay afterwards.

    Args:
        directory: The recording's folder.
        target: What to replay on. By default, the installed environment that was recorded.
            Without either, the page shows only what the recording holds.
        token: The bearer token of a ``target`` that is a URL.

    Raises:
        OpenEnvError: The recording cannot be read, or ``target`` cannot be started.
    """
    reader = Reader(directory)
    with contextlib.ExitStack() as stack:
        timeline = Timeline(reader, stack.enter_context(tempfile.TemporaryFile()))
        seeker, notes = None, []
        try:
            played = target or installed_target(reader.header)
            client = connect(played, env_vars=None if target else SAFE_PATH, token=token)
            ClientFlows(client).connection.wrap(ReplayTransport(reader.header.exact_values))
            seeker = Seeker(stack.enter_context(client.sync()), timeline)
        except OpenEnvError as error:
            if target:
                raise
            notes.append(str(error))
        name = reader.path.resolve().name
        about = f"A recording of {reader.header.environment or 'an unnamed environment'}"
        metadata = EnvironmentMetadata(name=name, description=about)
        factory = functools.partial(_Viewer, _Source(timeline, seeker, notes), metadata)
        app = create_web_interface_app(factory, _Seek, _Frame, name, isolation="none")
        app.state.openenv_shows_recording = True
        yield app
