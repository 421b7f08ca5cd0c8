"""Reads a recording as a trainer would have seen it, replaying it for what it did not store."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openenv.core.env.arrays import equal
from openenv.core.env.plain_data import with_scalars
from openenv.core.loading.own_python import split_python
from openenv.core.loading.targets import is_remote
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from openenv.recording._format import Row
from openenv.recording._replaying import Player, ReplayReport, players
from openenv.vector.derived_spaces import derive_spaces
from openenv.vector.member import Layout
from openenv.vector.results import Transition


@dataclass
class Episode:
    """One path from a reset, in members of the spaces."""

    number: int
    seed: int | None
    layout: Layout
    #: What ``openenv.make`` needs to make the environment again, unless that is not for sharing.
    target: str | None
    #: One for the reset, then one for each action.
    transitions: list[Transition] = dataclasses.field(default_factory=list)
    actions: list[Any] = dataclasses.field(default_factory=list)
    #: What Gymnasium's ``reset`` takes as ``options`` to start it again.
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def total(self) -> float:
        """The sum of the rewards."""
        return sum(one.reward for one in self.transitions[1:])

    @property
    def ended(self) -> bool:
        """Whether the last transition ended it."""
        return self.transitions[-1].terminated or self.transitions[-1].truncated

    def copy(self) -> Episode:
        """Return an episode that can go on without changing this one."""
        return dataclasses.replace(self, transitions=[*self.transitions], actions=[*self.actions])


def read_episodes(
    directory: Path, target: str | None, ignore: Iterable[str], token: str | None
) -> Generator[Episode, None, None]:
    """Yield each episode that has a step. After a restore, it repeats the steps to the snapshot.

    The environment is started in any case, since only it knows its spaces.

    Raises:
        InvalidRequest: The recording cannot be read, or does not fit the environment's spaces.
        Unsupported: The environment has several agents, or spaces that cannot be worked out.
        OpenEnvError: The replay differs from the recording.
    """
    with contextlib.closing(players(directory, target, ignore, None, token)) as each:
        for player in each:
            yield from _episodes_of(player, target)


def _episodes_of(player: Player, target: str | None) -> Iterator[Episode]:
    episode: Episode | None = None
    snapshots: dict[int | None, Episode | None] = {}
    is_new = False  # It has a step that no earlier episode had.
    for row, fields, layout in _results(player):
        if row.op == "snapshot":
            snapshots[row.snapshot] = episode and episode.copy()
        elif row.op == "release":
            snapshots.pop(row.snapshot, None)
        elif row.op == "step" and fields is not None and layout is not None:
            if episode is not None and not episode.ended:
                episode.actions.append(_action(layout, row))
                episode.transitions.append(_transition(layout, row, fields))
                is_new = True
        else:
            if episode is not None and is_new:
                yield episode
            episode, is_new = None, False
            if row.op == "restore" and fields is not None:
                episode = (saved := snapshots.get(row.snapshot)) and saved.copy()
            elif fields is not None and layout is not None:
                name = _shareable(player.report, target, layout)
                first = _transition(layout, row, fields)
                episode = Episode(row.episode, row.seed, layout, name, [first])
                given = row.options or {}
                whole = "options" in layout.description.episode_options
                episode.options = (given.get("options") or {}) if whole else given
    if episode is not None and is_new:
        yield episode


def _shareable(report: ReplayReport, given: str | None, layout: Layout) -> str | None:
    """A data set travels, so it names neither a server nor a folder of this machine."""
    if split_python(report.target)[1]:  # Whoever opened the data set would install its packages.
        return None
    if is_remote(report.target) or (given is not None and os.path.isdir(given)):
        return None
    return layout.description.name if os.path.isabs(report.target) else report.target


def _results(player: Player) -> Iterator[tuple[Row, dict[str, Any] | None, Layout | None]]:
    """Yield the rows that changed something, each with its observation unless that is unknown."""
    stored: bool | None = None
    layout: Layout | None = None
    settings: dict[str, Any] | None = None
    for line, row in player.rows:
        stored = row.observation is not None if stored is None else stored
        fields = row.observation
        if not stored:
            result = player.play(line, row)
            fields = None if result is None else result.observation
            if (difference := player.report.difference) is not None:
                raise OpenEnvError(
                    f"The observations of {player.path} cannot be regenerated. {difference} Record "
                    "with --record-observations, or pass --ignore for a field that never repeats."
                )
        if row.error is not None and row.error.kind == "refused":
            continue
        if row.op == "reset" and fields is not None and not equal(row.settings or {}, settings):
            settings = row.settings or {}
            if stored:
                player.env.reset(**{**(row.options or {}), **settings})
            described = player.env.describe()
            if described.agents is not None:
                raise Unsupported(f"{described.name} has several agents. A data set holds one.")
            layout = Layout(described, described.spaces or derive_spaces(described, fields))
        yield row, fields, layout


def _member(layout: Layout, role: str, fields: Any, row: Row) -> Any:
    spaces = layout.spaces
    field = getattr(spaces, f"{role}_field")
    try:
        return getattr(spaces, role).from_field(fields if field is None else fields.get(field))
    except ValueError as error:
        needs = f" with the settings {spaces.settings}" if spaces.settings else ""
        raise InvalidRequest(
            f"The {role} of episode {row.episode}, step {row.step} does not fit its space: "
            f"{error}. Record what openenv.make returns, which plays in those spaces{needs}."
        ) from None


def _action(layout: Layout, row: Row) -> Any:
    return _member(layout, "action", row.action, row)


def _transition(layout: Layout, row: Row, fields: dict[str, Any]) -> Transition:
    info = layout.reader.info(fields) | with_scalars(fields.get("metadata") or {})
    endings = layout.reader.endings(fields, row.done, row.truncated)
    seen = _member(layout, "observation", fields, row)
    return Transition(seen, info, float(row.reward or 0), *endings)
