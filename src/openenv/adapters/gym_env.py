"""``openenv.make``: a served environment as a ``gymnasium.Env``."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from openenv._gym_id import ENTRY_POINT, SERVED_ID
from openenv.adapters import saving
from openenv.adapters.attributes import Verb, ask
from openenv.adapters.member import Member
from openenv.adapters.opening import Target, Wrappers, open_members
from openenv.bridges.gym_import import gymnasium
from openenv.core.client import flow
from openenv.core.client_flows import ClientFlows, ClientHolder
from openenv.core.env.arrays import NDArray
from openenv.core.env.description import Limits, ServedDescription
from openenv.core.env.plain_data import to_data, with_scalars
from openenv.core.env.spaces import Spaces
from openenv.errors import InvalidRequest

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec


class ServedEnv(gymnasium.Env[Any, Any], ClientHolder):
    """One session of a served environment. ``openenv.make`` builds it."""

    def __init__(
        self, member: Member, render_mode: str | None, spec: EnvSpec | None = None
    ) -> None:
        ClientHolder.__init__(self, member.flows.client)
        self._member, self._spec = member, spec
        self._closed = False
        #: What `set_wrapper_attr` has set, for a session that replaces a lost one.
        self._assigned: dict[str, Any] = {}
        self.observation_space = member.layout.observation_space
        self.action_space = member.layout.action_space
        self.metadata = member.layout.metadata(render_mode)
        self.render_mode = render_mode

    @property
    def spec(self) -> EnvSpec | None:
        """How to make this environment again, with the original's limits."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        # The one that `gymnasium.make` assigns has no limits, and may show a token.
        if not (spec and self._spec and spec.id in (SERVED_ID, self._spec.id)):
            self._spec = spec

    @property
    def recoveries(self) -> int:
        """How many times the episode has been rebuilt, with the client's option ``recover``."""
        return self._member.flows.client.recoveries

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. ``options`` are the environment's reset options.

        Where a game spans several episodes, a bare reset after the end of one starts the next.
        """
        self._check_open()
        seed = None if seed is None else plain_seed(seed)
        super().reset(seed=seed)
        identity = self._member.flows.identity
        first = flow.run(self._member.reset(seed, options, carry_on=True))
        if self._assigned and self._member.flows.identity is not identity:
            for name, value in self._assigned.items():
                self._ask("set", name, value)
            first = flow.run(self._member.reset(seed, options, carry_on=False))
        return first.observation, first.info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply an action, and return the observation, reward, terminated, truncated and info.

        Raises:
            InvalidRequest: The action does not fit, or no episode is running.
        """
        self._check_open()
        result = flow.run(self._member.step(self._member.encode(action)))
        return result.observation, result.reward, result.terminated, result.truncated, result.info

    def render(self) -> Any:
        """Return a uint8 picture if ``render_mode`` is ``"rgb_array"``, and otherwise None."""
        self._check_open()
        return flow.run(self._member.render()) if self.render_mode else None

    def action_masks(self) -> NDArray:
        """Return which actions are legal now, under the name that maskable trainers call."""
        if self._member.layout.spaces.action_mask_field:
            return self._member.action_mask()
        return np.asarray(self._ask("call", "action_masks"))

    def has_wrapper_attr(self, name: str) -> bool:
        """Whether this object has an attribute, or the real environment has and exposes it."""
        return hasattr(self, name) or self._ask("has", name)

    def get_wrapper_attr(self, name: str) -> Any:
        """Return this object's attribute, or else a copy of the real environment's.

        A method comes back as a function that calls it on the server.

        Raises:
            AttributeError: It is missing or not exposed, or is not data. Also an ``Unsupported``.
        """
        return getattr(self, name) if hasattr(self, name) else self._ask("get", name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute of the real environment, and return whether that was done.

        Without ``force``, one that does not exist is not created.

        Raises:
            AttributeError: The server does not expose it. Also an ``Unsupported``.
            InvalidRequest: The value is not data.
        """
        if name in vars(self):  # Such as the spaces, which are the trainer's view.
            return super().set_wrapper_attr(name, value)
        if done := bool(self._ask("set", name, value, force=force)):
            self._assigned[name] = copy.deepcopy(value)
        return done

    def fork(self) -> Self:
        """Return an independent environment in exactly this state, as ``copy.deepcopy`` does.

        Raises:
            Unsupported: The server cannot copy this session.
        """
        return copy.deepcopy(self)

    def state_dict(self) -> dict[str, Any]:
        """Return this environment's whole state, as plain data.

        Raises:
            InvalidRequest: A call has failed since the latest reset.
            Unsupported: The environment gives no checkpoints.
        """
        self._check_open()
        members, spaces = [flow.run(self._member.save())], self._member.layout.spaces.model_dump()
        random = saving.random_state(self._np_random), self._np_random_seed
        assigned = to_data(self._assigned, repr)
        return saving.write(saving.Saved(members, spaces, None, *random, assigned))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a ``state_dict``, with no reset, on any server of the same environment.

        Raises:
            InvalidRequest: It is damaged, or is of another environment. Nothing changed.
            Unsupported: The environment cannot be restored exactly.
        """
        self._check_open()
        saved = saving.read(state_dict, 1, None)
        self._member.layout.check_fits(saved)
        flow.run(self._member.load(saved.members[0]))
        self._assigned = with_scalars(saved.assigned)
        self._np_random, self._np_random_seed = saving.generator_from(saved.random), saved.seed

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        self._check_open()
        member = self._member.fork()
        twin = memo[id(self)] = copy.copy(self)
        memo[id(self._member)] = member
        memo[id(self._member.flows.client)] = member.flows.client
        memo[id(self._spec)] = self._spec
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def close(self) -> None:
        """End the session, and stop the server if it was started for this environment."""
        if not self._closed:
            self._closed = True
            flow.run(self._member.flows.close())

    def _ask(self, verb: Verb, name: str, *args: Any, **kwargs: Any) -> Any:
        self._check_open()
        return flow.run(ask(self._member, verb, name, *args, **kwargs))

    def _check_open(self) -> None:
        if self._closed:
            raise InvalidRequest("This environment has been closed.")


def plain_seed(seed: Any) -> int:
    if not hasattr(seed, "__index__") or seed < 0:
        raise InvalidRequest(f"A seed must be a whole number, 0 or more, not {seed!r}.")
    return int(seed)


def make(
    target: Target,
    *,
    render_mode: str | None = None,
    wrappers: Wrappers = (),
    spaces: Spaces | None = None,
    client_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> ServedEnv:
    """Return a ``gymnasium.Env`` for any target, starting its server if it needs one.

    Args:
        target: An installed environment's name, a folder, a URL, ``docker:IMAGE``, ``gym:ID`` or
            a function that returns a ``gymnasium.Env``.
        render_mode: ``"rgb_array"``, if the environment can draw.
        wrappers: For ``gym:ID`` or a function: each takes the environment on the server, and
            returns it wrapped.
        spaces: Replaces the spaces that the environment declares.
        client_options: The client's keywords, such as ``token``, and ``env_vars`` for a server
            that is started.
        **settings: Reset options that hold for every episode. For Gymnasium, they are the
            arguments of the constructor.

    Raises:
        InvalidRequest: A setting is refused, or is a seed.
        Unsupported: The spaces cannot be worked out, or the render mode is not on offer.
    """
    (member,) = open_members([target], [settings], spaces, client_options, wrappers)
    keywords = {"render_mode": render_mode, **({"wrappers": wrappers} if wrappers else {})}
    given = {"spaces": spaces, "client_options": client_options}
    try:
        # A client that dropped the probe's session would refuse forks and attributes until a reset.
        probed, member.flows = member.flows, ClientFlows(member.flows.sibling())
        flow.run(probed.close())
        flow.run(member.flows.connect())
        spec = _spec(member.layout.description, target, given, keywords | settings)
        return ServedEnv(member, render_mode, spec)
    except BaseException:
        flow.run(member.flows.close())
        raise


def _spec(
    described: ServedDescription,
    target: Target,
    hidden: Mapping[str, Any],
    keywords: dict[str, Any],
) -> EnvSpec:
    """Specs get printed and stored, so one with what may hold a secret keeps that in a closure."""

    def again(**arguments: Any) -> ServedEnv:
        return make(target, **hidden, **arguments)

    name = None if callable(target) else os.fspath(target)
    shown = name and not any(hidden.values()) and not re.search(r"://.*[@?]", name)
    return gymnasium.envs.registration.EnvSpec(
        "openenv/" + (re.sub(r"[^\w.-]", "_", described.name) or "environment"),
        ENTRY_POINT if shown else again,
        kwargs={"target": name, **keywords} if shown else keywords,
        **dict(described.limits or Limits()),
    )
