"""One session as a trainer sees it: members of spaces in and out, and when it may be stepped."""

from __future__ import annotations

import contextlib
import copy
import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from openenv.adapters.derived_spaces import derive_spaces
from openenv.adapters.saving import Saved, SavedMember, refused
from openenv.bridges.gym_import import gymnasium
from openenv.bridges.gym_spaces import to_gym
from openenv.core.client.flow import Flow
from openenv.core.client.pending import finish
from openenv.core.client_flows import ClientFlows
from openenv.core.client_types import StepResult
from openenv.core.env.arrays import NDArray, equal
from openenv.core.env.description import ServedDescription
from openenv.core.env.plain_data import with_scalars
from openenv.core.env.reading import FieldReader
from openenv.core.env.spaces import Spaces
from openenv.core.generic_client import GenericEnvClient
from openenv.core.protocol import rows
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported


class ResetNeeded(InvalidRequest, gymnasium.error.ResetNeeded):
    """A step was refused because no episode is known to be running."""


class Phase(enum.Enum):
    """Each value says why a step is refused."""

    NEW = "No episode has started"
    RUNNING = ""
    ENDED = "The episode has ended"
    #: Gymnasium's reset cannot report an end, so no autoreset may hide this one.
    OVER_AT_RESET = "The episode was over as soon as it was reset"
    #: The session may be a step ahead of what the trainer saw.
    UNKNOWN = "An earlier call failed or was interrupted, so the episode cannot be trusted"


#: Each phase by its byte, which is what a group's step returns.
_PHASES = {
    rows.RUNNING: Phase.RUNNING,
    rows.ENDED: Phase.ENDED,
    rows.OVER_AT_RESET: Phase.OVER_AT_RESET,
    rows.FAILED: Phase.UNKNOWN,
    255: Phase.NEW,
}
_BYTES = {phase: byte for byte, phase in _PHASES.items()}


class Transition(NamedTuple):
    """The outcome of a reset or a step, in Gymnasium's terms."""

    observation: Any
    info: dict[str, Any]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    #: The last transition of the episode before, where the same call went on to reset.
    final: Transition | None = None


class Layout:
    """What the sessions that share a server and settings have in common."""

    def __init__(self, description: ServedDescription, spaces: Spaces) -> None:
        self.description, self.spaces = description, spaces
        self.observation_space = to_gym(spaces.observation)
        self.action_space = to_gym(spaces.action)
        self.reader = FieldReader(spaces)

    def metadata(self, render_mode: str | None) -> dict[str, Any]:
        """Return Gymnasium's metadata, or refuse a render mode that is not on offer."""
        fps = self.description.render_fps
        modes = ["rgb_array"] if fps else []
        if render_mode is not None and render_mode not in modes:
            offer = "Only 'rgb_array' is" if modes else "This environment draws nothing, so none is"
            raise Unsupported(f"render_mode={render_mode!r} is not available. {offer}.")
        return {"render_modes": modes, **({"render_fps": fps} if fps else {})}

    def check_fits(self, saved: Saved) -> None:
        """Raise ``InvalidRequest`` if a state was saved with other spaces."""
        theirs = Layout(self.description, Spaces.model_validate(saved.spaces))
        if difference := self.difference(theirs):
            raise refused(f"was saved with {difference}")

    def difference(self, other: Layout) -> str | None:
        for role in ("observation", "action"):
            ours, theirs = getattr(self, f"{role}_space"), getattr(other, f"{role}_space")
            if ours != theirs:
                return f"the {role} space {theirs}, not {ours}"
        return None


class Member:
    """One session, with the phase of its episode. Its calls are flows.

    Args:
        client: A client that keeps arrays.
        given: The reset options that hold for every episode.
        spaces: Replaces the spaces that the environment declares.
    """

    #: Set by ``probe``, or taken from a member that was probed.
    layout: Layout

    def __init__(
        self, client: GenericEnvClient, given: Mapping[str, Any], spaces: Spaces | None
    ) -> None:
        self.flows = ClientFlows(client)
        self._phases, self._at = bytearray([_BYTES[Phase.NEW]]), 0
        self.fields: Mapping[str, Any] = {}
        self._given, self._chosen_spaces = dict(given), spaces
        #: The session has yet to be told the settings.
        self._fresh = True

    @property
    def phase(self) -> Phase:
        """Whether the member may be stepped."""
        return _PHASES[self._phases[self._at]]

    @phase.setter
    def phase(self, phase: Phase) -> None:
        self._phases[self._at] = _BYTES[phase]

    def keep_phase_in(self, phases: bytearray, at: int) -> None:
        """Keep the phase as a byte of ``phases``, so that a vector can read all of its at once."""
        phases[at] = self._phases[self._at]
        self._phases, self._at = phases, at

    @property
    def unsent(self) -> dict[str, Any]:
        """The reset options that the session has yet to be told."""
        return self._given if self._fresh else {}

    def fork(self) -> Member:
        """Return a member whose own session goes on from exactly this state.

        Raises:
            Unsupported: The server cannot copy this session.
        """
        twin = copy.copy(self)
        twin.flows = ClientFlows(finish(self.flows.client.fork()))
        twin.keep_phase_in(bytearray(1), 0)
        twin._given = dict(self._given)  # noqa: SLF001
        return twin

    def save(self, *, crashed: bool = False) -> Flow[SavedMember]:
        """Return all that ``load`` needs. One that has ``crashed`` has no environment to save.

        Raises:
            ResetNeeded: The session may be ahead of what the trainer saw.
            Unsupported: The environment gives no checkpoints.
        """
        if self.phase is Phase.UNKNOWN:
            raise ResetNeeded(f"{self.phase.value}, or saved. Call reset.")
        field = self.layout.spaces.action_mask_field
        return SavedMember(
            phase=_BYTES[self.phase],
            fresh=self._fresh,
            given=self._given,
            settings=self.layout.description.settings,
            mask={field: self.fields[field]} if field and field in self.fields else {},
            crashed=crashed,
            checkpoint=None if crashed else (yield from self.flows.ask("checkpoint")),
        )

    def load(self, saved: SavedMember) -> Flow[None]:
        """Go on from where a member was saved.

        Raises:
            InvalidRequest, Unsupported: The server refused the checkpoint, and nothing changed.
        """
        before, self.phase, result = self.phase, Phase.UNKNOWN, None
        if saved.checkpoint is None or self.flows.session is None:
            before = Phase.NEW if before is Phase.NEW else Phase.UNKNOWN
            yield from self.start_afresh()
        if saved.checkpoint is not None:
            try:
                result = yield from self.flows.ask("restore", saved.checkpoint)
            except (InvalidRequest, Unsupported):
                self.phase = before
                raise
        self._fresh, self._given, self.fields = saved.fresh, dict(saved.given), saved.mask
        changed = not equal(saved.settings, self.layout.description.settings)
        if changed and not (saved.fresh or saved.crashed):
            yield from self._follow_settings(result["observation"] if result else {})
        self.phase = _PHASES[saved.phase]

    def probe(self) -> Flow[Layout]:
        """Learn the spaces, which depend on the settings, in a session that is then dropped."""
        described = yield from self.flows.describe()
        declared = self._chosen_spaces or described.spaces
        if declared is not None and not described.settings and not self._given:
            return Layout(described, declared)
        needed = declared.settings if declared else {}
        result = yield from self.flows.play("reset", {**self._given, **needed})
        layout = yield from self._present_layout(result.observation)
        yield from self.start_afresh()
        return layout

    def start_afresh(self) -> Flow[None]:
        """End the session. The next reset opens another, with the same settings."""
        self._fresh = True
        with contextlib.suppress(OpenEnvError):
            yield from self.flows.disconnect()

    def keep_settings(self) -> Flow[None]:
        """On another server, ask for the settings that were the first one's defaults."""
        theirs = (yield from self.flows.describe()).settings
        ours = self.layout.description.settings
        self._given = {k: v for k, v in ours.items() if not equal(theirs.get(k), v)} | self._given

    def first_options(self) -> dict[str, Any]:
        """Return the options of a session's first reset."""
        return self._given | self.layout.spaces.settings

    def autoreset_options(self) -> dict[str, Any]:
        """Return the options of the reset that follows an episode's end."""
        return self._episode_options() | self.layout.description.continue_options

    def reset(
        self, seed: int | None, options: Mapping[str, Any] | None, *, carry_on: bool
    ) -> Flow[Transition]:
        """With ``carry_on``, a bare reset after an episode's end stays within the same game."""
        described = self.layout.description
        settings = described.settings
        request = self.first_options() if self._fresh else self._episode_options()
        if options:
            # An environment that has an option of this name takes Gymnasium's options whole.
            request |= {"options": options} if "options" in described.episode_options else options
        if seed is not None:
            request["seed"] = seed
        elif carry_on and not options and self.phase is Phase.ENDED and not self._fresh:
            request |= described.continue_options
        result = yield from self._play("reset", request)
        self._fresh = False
        if options and "options" not in request and not settings.keys().isdisjoint(options):
            yield from self._follow_settings(result.observation)
        observation, info = self._read(result)
        self.phase = Phase.OVER_AT_RESET if result.done else Phase.RUNNING
        return Transition(observation, info)

    def encode(self, action: Any) -> dict[str, Any]:
        """Check that a step may be sent, and return its fields."""
        if self.phase is not Phase.RUNNING:
            raise ResetNeeded(f"{self.phase.value}. Call reset.")
        try:
            return self.layout.spaces.action_fields(action)
        except ValueError as error:
            raise InvalidRequest(f"Invalid action: {error}") from None

    def step(self, fields: dict[str, Any]) -> Flow[Transition]:
        """Send the fields that ``encode`` returned, and return the transition."""
        result = yield from self._play("step", fields)
        observation, info = self._read(result)
        done = bool(result.done)
        terminated, truncated = self.layout.reader.endings(
            self.fields, done, bool(result.truncated)
        )
        self.phase = Phase.ENDED if done else Phase.RUNNING
        return Transition(observation, info, float(result.reward or 0), terminated, truncated)

    def render(self) -> Flow[NDArray]:
        if self._fresh:
            raise ResetNeeded("There is nothing to draw yet. Call reset.")
        picture: NDArray = yield from self.flows.ask("render")
        return picture

    def action_mask(self) -> NDArray:
        field = self.layout.spaces.action_mask_field
        if field is None:
            raise Unsupported("This environment's spaces name no action_mask_field.")
        if field not in self.fields:
            raise ResetNeeded(f"{Phase.NEW.value}. Call reset.")
        return np.array(self.fields[field], dtype=bool)

    def _episode_options(self) -> dict[str, Any]:
        settings = self.layout.description.settings
        return {name: one for name, one in self._given.items() if name not in settings}

    def _play(self, op: str, data: dict[str, Any]) -> Flow[StepResult[dict[str, Any]]]:
        before, self.phase = self.phase, Phase.UNKNOWN
        try:
            return (yield from self.flows.play(op, data))
        except InvalidRequest:
            self.phase = before  # Refused, so nothing changed.
            raise

    def _read(self, result: StepResult[dict[str, Any]]) -> tuple[Any, dict[str, Any]]:
        reader = self.layout.reader
        fields = self.fields = result.observation
        shown, info = reader.observation(fields), reader.info(fields)
        if result.metadata:
            info |= with_scalars(result.metadata)
        return shown, info

    def _present_layout(self, observation: Mapping[str, Any]) -> Flow[Layout]:
        described = yield from self.flows.describe()
        spaces = self._chosen_spaces or described.spaces or derive_spaces(described, observation)
        return Layout(described, spaces)

    def _follow_settings(self, observation: Mapping[str, Any]) -> Flow[None]:
        """A reset may change settings, but not the spaces that a trainer was built for."""
        layout = yield from self._present_layout(observation)
        if difference := self.layout.difference(layout):
            yield from self.start_afresh()
            raise OpenEnvError(
                f"Those settings give {difference}. Make a new environment with them instead."
            )
        self.layout = layout
        self._given |= layout.description.settings
