"""Records ``make`` and ``make_vec`` from the requests and the arrays that their groups exchange."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from openenv.core.env.plain_data import to_data
from openenv.core.env.spaces import Box
from openenv.core.protocol.messages import Request
from openenv.core.protocol.rows import ENDED, OVER_AT_RESET
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from openenv.recording._format import (
    TRAINER_VERSION,
    Failure,
    Form,
    reset_form,
    write_columns,
    write_step,
)
from openenv.recording._trainer_view import TrainerView
from openenv.recording._transport import as_sent, servers_seed
from openenv.recording._values import EXACT_INTEGERS, row_digests
from openenv.recording._writing import Writer
from openenv.vector.member import Fault, Roster
from openenv.vector.results import Chunk, Transition

_NO_INFO: Mapping[str, Any] = {}


@dataclass(slots=True)
class _Track:
    """One member's recording, and where it has got to."""

    writer: Writer
    view: TrainerView
    #: The field that holds an action, where one does.
    field: str | None
    episodes: int = 0
    episode: int = 0
    step: int = 0
    #: In a game of several agents, whose actions the next step takes.
    to_act: Sequence[str] = ()
    #: The form of its autoresets, after the settings and the names of the digests that it is for.
    resets: tuple[Any, list[str], Form | None] = None, [], None


class PoolTap:
    """The observer of a pool's members, which writes a row for each of their resets and steps.

    Args:
        roster: The members.
        writers: Takes each one's rows.
        observations: Whether rows hold whole observations beside their digests.
    """

    def __init__(self, roster: Roster, writers: Sequence[Writer], observations: bool) -> None:
        self.has_stepped = False
        self._roster, self._observations, self._tracks = roster, observations, list[_Track]()
        views = {id(one.layout): one.layout for one in roster.members}
        made = {key: TrainerView.of(one.description, one.spaces) for key, one in views.items()}
        for member, writer in zip(roster.members, writers, strict=True):
            view, header = made[id(member.layout)], writer.header
            header.environment = member.layout.description.name
            header.versions = member.layout.description.versions
            header.version, header.trainer_view = TRAINER_VERSION, view.stored
            self._tracks.append(
                _Track(writer, view, None if view.game else view.spaces.action_field)
            )
        #: By their first member, the requests that have been sent and not answered.
        self._sent: dict[int, tuple[Sequence[int], dict[str, Any]]] = {}
        self._all_begun, self._unwritable = False, list[Writer]()

    def check(self, action: str) -> None:
        """Refuse a call that a replay could not make."""
        if action == "restore":
            raise InvalidRequest("A recording can restore only a snapshot that it holds.")
        raise Unsupported(f"A recording cannot hold {action} calls. Close the recorder first.")

    def sending(self, ids: Sequence[int], orders: dict[str, Any]) -> None:
        """Note a request, or refuse one that a replay could not make."""
        if self._unwritable:
            raise self._unwritable[0].error("The call was not made")
        if ids[0] in self._sent or (self._sent and "members" in orders) or "resets" in orders:
            self.note_interrupted(ids)
        if "resets" in orders:
            orders["resets"] = as_sent(Request("reset", 0, orders["resets"]))
        elif not self._all_begun:
            self._all_begun = all(one.episodes for one in self._tracks)
            if not all(self._tracks[index].episodes for index in ids):
                raise InvalidRequest("A recording starts with a reset. Call reset before step.")
        for at, index in enumerate(ids if "resets" in orders else ()):
            marks = self._roster.members[index].layout.description.continue_options
            if (
                marks
                and not self._tracks[index].episodes
                and marks.keys() <= orders["resets"][at].keys()
            ):
                raise InvalidRequest(
                    "A recording cannot start in the middle of a game. Reset anew."
                )
        self._sent[ids[0]] = ids, orders

    def note_interrupted(self, ids: Sequence[int]) -> None:
        """Write the rows of these members' calls that were given up before their answer came."""
        for earlier, _ in list(self._sent.values()):
            if not set(earlier).isdisjoint(ids):
                gone = Fault(InterruptedError("The call was interrupted."), False)
                with contextlib.suppress(OpenEnvError):
                    self.received(earlier, None, dict.fromkeys(earlier, gone))

    def received(
        self, ids: Sequence[int], answer: Chunk | None, faults: Mapping[int, Fault]
    ) -> None:
        """Write the rows of a request's members."""
        _, orders = self._sent.pop(ids[0], (ids, None))
        if orders is None or not self._tracks[0].writer.is_open:
            return
        resets, actions = orders.get("resets"), orders.get("actions", ())
        if type(actions) is np.ndarray and actions.ndim == 1:
            actions = actions.tolist()
        shown = self._array_digests(answer) if answer and resets is None else None
        # With no `info`, a row is just the reward and the endings.
        bare = shown and answer and not (answer.noted or answer.form.format.cells)
        rows = list(answer.form.format.packer.iter_unpack(answer.rows)) if answer and bare else ()
        phases, seeds, tracks = orders.get("phases", b""), orders.get("seeds"), self._tracks
        for at, index in enumerate(ids):
            fault, track = faults.get(index), tracks[index]
            try:
                if shown and answer and not (fault or at in answer.finals):
                    if rows:
                        (reward, terminated, truncated), info = rows[at], _NO_INFO
                    else:
                        _, reward, terminated, truncated, info, _ = answer.unpack(at, False)
                    digests = track.view.digests_with(shown[at], info, truncated)
                    if phases[at] != ENDED:
                        self._write_step(track, actions[at], reward, terminated, truncated, digests)
                        continue
                    if seeds and self._wrote_autoreset(index, seeds[at], digests):
                        continue
                result = None if fault or answer is None else answer.transition(at)
                if resets is not None:
                    self._reset(index, resets[at], result, fault)
                    continue
                if phases[at] != ENDED:
                    last = fault.last if fault else result
                    if last and last.final:
                        last = last.showing(last.final)
                    self._step(index, track, actions[at], last, fault)
                    if not (fault.last if fault else result and result.final):
                        continue
                options = self._roster.members[index].autoreset_options()
                self._reset(index, options | {"seed": seeds[at] if seeds else None}, result, fault)
            except OSError as error:
                self._unwritable.append(track.writer)
                raise track.writer.error("The call ran") from error

    def _array_digests(self, chunk: Chunk) -> list[str] | None:
        """Return the digests of observations that are each one array, if that is all we need."""
        space, (_, shape, dtype, _) = chunk.form.space, chunk.form.parts[0]
        if self._observations or not isinstance(space, Box) or space.scalar or not shape:
            return None
        if self._tracks[0].view.game:
            return None
        return row_digests(np.ndarray((len(chunk.ids), *shape), dtype, chunk.columns[0]))

    def _step(
        self, index: int, track: _Track, action: Any, result: Transition | None, fault: Fault | None
    ) -> None:
        if result is None:
            place = track.writer.calls + 1, track.episode, track.step + 1, _fields(track, action)
            row: Any = dict(zip(("call", "episode", "step", "action"), place, strict=True))
            row |= {"op": "step", "error": self._failure(index, fault)}
            track.writer.append(write_columns(row))
            return
        fields = track.view.fields(result.observation, result.info, result.truncated)
        whole = to_data(fields, repr) if self._observations else None
        self._write_step(track, action, *result[2:5], track.view.digests(fields), whole)
        if game := track.view.game:
            track.to_act = game.to_act(result.info)

    def _write_step(
        self,
        track: _Track,
        action: Any,
        reward: float,
        terminated: bool,
        truncated: bool,
        digests: dict[str, str],
        observation: dict[str, Any] | None = None,
    ) -> None:
        writer, step, done = track.writer, track.step + 1, terminated or truncated
        field, limited = track.field, done and not terminated
        sent = {field: action} if field and type(action) is int else _fields(track, action)
        call, episode = writer.calls + 1, track.episode
        writer.append(
            write_step(call, episode, step, sent, reward, done, limited, digests, observation)
        )
        track.step, self.has_stepped = step, True

    def _wrote_autoreset(self, index: int, seed: int | None, digests: dict[str, str]) -> bool:
        """Write the usual autoreset, which has only a seed, by filling in a form."""
        track, member, names = self._tracks[index], self._roster.members[index], list(digests)
        if seed is None or seed >= EXACT_INTEGERS or member.autoreset_options():
            return False
        settings = member.layout.description.settings
        if track.resets[0] is not settings or track.resets[1] != names:
            track.resets = settings, names, reset_form(settings, names)
        if (form := track.resets[2]) is None or self._roster.phases[index] == OVER_AT_RESET:
            return False
        episode = track.episodes + 1
        track.writer.append(form(track.writer.calls + 1, episode, seed, *digests.values()))
        track.episodes, track.episode, track.step = episode, episode, 0
        return True

    def _reset(
        self, index: int, sent: dict[str, Any], result: Transition | None, fault: Fault | None
    ) -> None:
        track, description = self._tracks[index], self._roster.members[index].layout.description
        settings, marks, seed = description.settings, description.continue_options, sent.get("seed")
        if seed is None and not (marks and marks.items() <= sent.items()):
            seed = servers_seed(description)
        options = {name: one for name, one in sent.items() if name != "seed"}
        row: Any = {"call": track.writer.calls + 1, "episode": track.episodes + 1, "step": 0}
        row |= {"op": "reset", "seed": seed, "options": options}
        if result is None:
            if track.episodes:
                track.writer.append(write_columns(row | {"error": self._failure(index, fault)}))
            return
        fields = track.view.fields(result.observation, result.info, False)
        if game := track.view.game:
            track.to_act = game.to_act(result.info)
        found = {
            "options": {name: one for name, one in options.items() if name not in settings},
            "settings": settings,
            "done": self._roster.phases[index] == OVER_AT_RESET,
            "digests": track.view.digests(fields),
            "observation": to_data(fields, repr) if self._observations else None,
        }
        track.writer.append(write_columns(row | found))
        track.episodes, track.episode, track.step = row["episode"], row["episode"], 0

    def _failure(self, index: int, fault: Fault | None) -> dict[str, Any]:
        assert fault is not None and fault.error is not None
        lost = self._roster.members[index].lost is not None
        return Failure.of(fault.error, lost).model_dump()


def _fields(track: _Track, action: Any) -> Any:
    """Return the fields that a step sent."""
    sent = action if type(action) is int else as_sent(Request("step", 0, action))
    if game := track.view.game:
        return {"actions": {}} if sent is None else game.actions(sent, track.to_act)
    return sent if track.field is None else {track.field: sent}
