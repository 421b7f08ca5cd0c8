"""``openenv.make``: a served environment as a ``gymnasium.Env``."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from openenv.adapters.member import Member
from openenv.adapters.opening import Target, open_members
from openenv.bridges.gym_import import gymnasium
from openenv.core.client import flow
from openenv.core.client_flows import ClientHolder
from openenv.core.env.arrays import NDArray
from openenv.core.env.spaces import Spaces
from openenv.errors import InvalidRequest


class ServedEnv(gymnasium.Env[Any, Any], ClientHolder):
    """One session of a served environment. ``openenv.make`` builds it."""

    def __init__(self, member: Member, render_mode: str | None) -> None:
        ClientHolder.__init__(self, member.flows.client)
        self._member = member
        self._closed = False
        self.observation_space = member.layout.observation_space
        self.action_space = member.layout.action_space
        self.metadata = member.layout.metadata(render_mode)
        self.render_mode = render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. ``options`` are the environment's reset options.

        Where a game spans several episodes, a bare reset after the end of one starts the next.
        """
        self._check_open()
        seed = None if seed is None else plain_seed(seed)
        super().reset(seed=seed)
        first = flow.run(self._member.reset(seed, options, carry_on=True))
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
        return self._member.action_mask()

    def close(self) -> None:
        """End the session, and stop the server if it was started for this environment."""
        if not self._closed:
            self._closed = True
            flow.run(self._member.flows.close())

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
    spaces: Spaces | None = None,
    client_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> ServedEnv:
    """Return a ``gymnasium.Env`` for any target, starting its server if it needs one.

    Args:
        target: An installed environment's name, a folder, a URL, ``docker:IMAGE`` or ``gym:ID``.
        render_mode: ``"rgb_array"``, if the environment can draw.
        spaces: Replaces the spaces that the environment declares.
        client_options: The client's keywords, such as ``token``, and ``env_vars`` for a server
            that is started.
        **settings: Reset options that hold for every episode.

    Raises:
        InvalidRequest: A setting is refused, or is a seed.
        Unsupported: The spaces cannot be worked out, or the render mode is not on offer.
    """
    (member,) = open_members([target], [settings], spaces, client_options)
    try:
        env = ServedEnv(member, render_mode)
    except BaseException:
        flow.run(member.flows.close())
        raise

    # A closure, because specs get printed and logged, and the options may hold a token.
    def again(**arguments: Any) -> ServedEnv:
        return make(target, spaces=spaces, client_options=client_options, **arguments)

    name = re.sub(r"[^\w.-]", "_", member.layout.description.name) or "environment"
    env.spec = gymnasium.envs.registration.EnvSpec(
        f"openenv/{name}", again, kwargs={"render_mode": render_mode, **settings}
    )
    return env
