"""What the client knows of a vector's members: their spaces, settings and phases."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from openenv.bridges.gym_import import gymnasium
from openenv.bridges.gym_spaces import to_gym
from openenv.core.env.arrays import NDArray
from openenv.core.env.description import ServedDescription
from openenv.core.env.reading import FieldReader
from openenv.core.env.spaces import Spaces
from openenv.core.protocol.rows import ENDED, FAILED, OVER_AT_RESET, cell_for
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from openenv.vector.results import Chunk, Form, Results, Transition

AutoresetMode = gymnasium.vector.AutoresetMode
Options: TypeAlias = Mapping[str, Any] | None

EXACT_SETTINGS = {"exact_settings": True}
#: The phase before the first reset, beside those that a server reports.
NEW = 255
#: Why a member in each phase is refused a step.
REFUSALS = {
    NEW: "No episode has started",
    ENDED: "The episode has ended",
    # Gymnasium's reset cannot report an end, so no autoreset may hide this one.
    OVER_AT_RESET: "The episode was over as soon as it was reset",
    # The session may be a step ahead of what the trainer saw.
    FAILED: "An earlier call failed or was interrupted, so the episode cannot be trusted",
}
#: An `info` whose keys or types keep changing is not followed for ever.
_MAX_FORMS, _MAX_CELLS = 16, 256


class ResetNeeded(InvalidRequest, gymnasium.error.ResetNeeded):
    """A step was refused because no episode is known to be running."""


class Layout:
    """What the sessions that share a server and settings have in common."""

    def __init__(self, description: ServedDescription, spaces: Spaces) -> None:
        self.description, self.spaces = description, spaces
        self.observation_space = to_gym(spaces.observation)
        self.action_space = to_gym(spaces.action)
        self.reader = FieldReader(spaces)
        #: An autoreset stays within the same game, and so takes no seed.
        self.goes_on = bool(description.continue_options)

    def metadata(self, render_mode: str | None) -> dict[str, Any]:
        """Return Gymnasium's metadata, or refuse a render mode that is not on offer."""
        fps = self.description.render_fps
        modes = ["rgb_array"] if fps else []
        if render_mode is not None and render_mode not in modes:
            offer = "Only 'rgb_array' is" if modes else "This environment draws nothing, so none is"
            raise Unsupported(f"render_mode={render_mode!r} is not available. {offer}.")
        return {"render_modes": modes, **({"render_fps": fps} if fps else {})}

    def difference(self, other: Layout) -> str | None:
        for role in ("observation", "action"):
            ours, theirs = getattr(self, f"{role}_space"), getattr(other, f"{role}_space")
            if ours != theirs:
                return f"the {role} space {theirs}, not {ours}"
        return None


@dataclass(slots=True)
class Member:
    """What only the client knows of one member."""

    layout: Layout
    #: The reset options that hold for every episode. It is replaced, and never changed.
    given: dict[str, Any]
    #: Its environment has yet to be told the settings.
    fresh: bool = True
    #: Why its environment is gone, if it is.
    lost: OpenEnvError | None = None
    #: Its next reset builds a new environment.
    crashed: bool = False
    #: With ``restart``: its last seed, and how many seeds have been derived from that.
    seeds: tuple[int, int] | None = None
    #: The attributes that the trainer has set, for a new environment.
    assigned: dict[str, Any] = field(default_factory=dict)

    @property
    def unsent(self) -> dict[str, Any]:
        """The reset options that the environment has yet to be told."""
        return self.given if self.fresh else {}

    def autoreset_options(self) -> dict[str, Any]:
        """Return the options of the reset that follows an episode's end."""
        return self._episode_options() | self.layout.description.continue_options

    def reset_options(self, seed: int | None, options: Options, goes_on: bool) -> dict[str, Any]:
        """Return what a reset sends. If it ``goes_on``, it stays within the same game."""
        if goes_on:
            return self.autoreset_options()
        chosen = self.given | self.layout.spaces.settings if self.fresh else self._episode_options()
        if options:
            # An environment that has an option of this name takes Gymnasium's options whole.
            whole = "options" in self.layout.description.episode_options
            chosen |= {"options": options} if whole else options
        return chosen if seed is None else chosen | {"seed": seed}

    def _episode_options(self) -> dict[str, Any]:
        settings = self.layout.description.settings
        return {name: one for name, one in self.given.items() if name not in settings}


class Observer(Protocol):
    """Sees a vector's resets and steps, as the data of their requests and as their results."""

    def check(self, action: str) -> None:
        """Raise to refuse a call of another kind, which would change a member."""

    def sending(self, ids: Sequence[int], orders: dict[str, Any]) -> None:
        """Note a request before it is sent, or raise to refuse it."""

    def received(
        self, ids: Sequence[int], answer: Chunk | None, faults: Mapping[int, Fault]
    ) -> None:
        """Note what came of it. The rows of the members in ``faults`` mean nothing."""


class Fault(NamedTuple):
    """What is left to do for a member whose call did not end as usual."""

    #: None if it only has yet to be reset.
    error: Exception | None
    resetting: bool
    #: The step that ended its episode, which is to be returned with the reset.
    last: Transition | None = None


class Roster:
    """All that the client holds of a vector. It is kept by member, whatever the grouping.

    Args:
        members: The vector's members.
        mode: When a member is reset after its episode's end.
        restart: A member that crashes reports a truncation, and is replaced.
        lone: This is the one member of ``make``, so errors name none.
        spaces_given: The trainer has replaced the spaces that the environment declares.
    """

    def __init__(
        self,
        members: list[Member],
        mode: AutoresetMode,
        restart: bool,
        lone: bool,
        spaces_given: bool,
    ) -> None:
        self.members, self.mode, self.restart = members, mode, restart
        self.lone, self.spaces_given = lone, spaces_given
        self.form = Form(members[0].layout.spaces.observation)
        #: Each member's phase, as one byte.
        self.phases = bytearray([NEW]) * len(members)
        self._seen: list[Chunk | None] = [None] * len(members)
        #: The chunks of a step of everyone, which `seen` has yet to take in.
        self.unfiled: Sequence[Chunk] = ()
        #: The seed of each member's next reset that has none, as a recording draws them.
        self.next_seeds: dict[int, int] = {}
        self.observer: Observer | None = None
        self._changes_left = _MAX_FORMS

    @property
    def seen(self) -> list[Chunk | None]:
        """The chunk that holds what the trainer last saw of each member."""
        for chunk in self.unfiled:
            fill(self._seen, chunk.ids, chunk)
        self.unfiled = ()
        return self._seen

    def copy(self) -> Roster:
        """Return a roster that goes on from here by itself, and that nothing observes."""
        twin = copy.copy(self)
        twin.members = [
            dataclasses.replace(one, assigned=dict(one.assigned)) for one in self.members
        ]
        twin.phases, twin._seen, twin.observer = self.phases.copy(), self.seen.copy(), None  # noqa: SLF001
        twin.unfiled = ()
        twin.next_seeds = self.next_seeds.copy()
        return twin

    def learn(self, info: Mapping[str, Any]) -> None:
        """Give the numbers and arrays in a step's ``info`` cells of their own from now on."""
        found = self._changes_left and list(filter(None, map(cell_for, info, info.values())))
        if found:
            cells = {cell[0]: cell for cell in (*self.form.format.cells, *found)}
            if len(cells) <= _MAX_CELLS:
                self.form = Form(self.form.space, list(cells.values()))
            self._changes_left -= 1

    def latest(self, indices: Sequence[int]) -> Results:
        """Return what the trainer last saw of these members."""
        places: dict[Chunk, list[int]] = {}
        for index in indices:
            if (chunk := self.seen[index]) is None:
                raise ResetNeeded(f"{REFUSALS[NEW]}. Call reset.")
            places.setdefault(chunk, []).append(chunk.ids.index(index))
        return Results.of(self.form, [chunk.take(some) for chunk, some in places.items()])

    def masks(self, indices: Sequence[int]) -> NDArray:
        """Return which actions are legal for these members, whose spaces name a mask's field."""
        latest, name = self.latest(indices), self.members[0].layout.spaces.action_mask_field
        masks = [one.mask for one in latest.transitions(observed=False)]
        return np.asarray(latest.observations()[name] if masks[0] is None else masks, bool)


def fill(items: Any, ids: Sequence[int], value: Any) -> None:
    """Set these members' items."""
    if type(ids) is range:
        items[ids.start : ids.stop : ids.step] = [value] * len(ids)
    else:
        for index in ids:
            items[index] = value
