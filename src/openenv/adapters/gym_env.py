"""``openenv.make``: a served environment as a ``gymnasium.Env``."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from openenv._gym_id import ENTRY_POINT, SERVED_ID
from openenv.bridges.gym_import import gymnasium
from openenv.core.connecting import add_provider
from openenv.core.containers.runtime.base import Provider
from openenv.core.env.arrays import NDArray
from openenv.core.env.description import Limits, ServedDescription
from openenv.core.env.spaces import Spaces
from openenv.core.loading.own_python import Python, Requires, with_python
from openenv.errors import InvalidRequest
from openenv.vector import saving
from openenv.vector.attributes import Verb, ask
from openenv.vector.member import ResetNeeded
from openenv.vector.opening import Target, Wrappers, open_pool
from openenv.vector.pool import Pool
from openenv.vector.results import Results

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec


class PoolAdapter:
    """What an environment and a vector offer alike, on top of Gymnasium's interface."""

    _pool: Pool
    _np_random: np.random.Generator | None
    _np_random_seed: int | None

    @property
    def recoveries(self) -> int:
        """How many times a worker's episodes have been rebuilt, with the option to recover."""
        return sum(one.host.recoveries for one in self._pool.groups)

    def state_dict(self) -> dict[str, Any]:
        """Return the whole state, with a vector's pending autoresets and seeds, as plain data.

        Raises:
            InvalidRequest: A result awaits ``recv``, or a call has failed since the latest reset.
            Unsupported: The environment gives no checkpoints.
        """
        return saving.save(self._pool, self._np_random, self._np_random_seed)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a ``state_dict``, with no reset. Servers and ``num_workers`` may differ.

        Raises:
            InvalidRequest: It is damaged, or is of another environment, size or autoreset mode.
                Nothing changed.
            Unsupported: The environment cannot be restored exactly.
        """
        self._np_random, self._np_random_seed = saving.load(self._pool, state_dict)

    def held_pool(self) -> Pool:
        """Return the engine behind this object, for this project's own tools."""
        return self._pool


class ServedEnv(PoolAdapter, gymnasium.Env[Any, Any]):
    """One session of a served environment. ``openenv.make`` builds it."""

    def __init__(self, pool: Pool, render_mode: str | None, spec: EnvSpec | None = None) -> None:
        self._pool, self._spec = pool, spec
        layout = pool.roster.members[0].layout
        self.observation_space, self.action_space = layout.observation_space, layout.action_space
        self.metadata = layout.metadata(render_mode)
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

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. ``options`` are the environment's reset options.

        Where a game spans several episodes, a bare reset after the end of one starts the next.
        """
        seed = None if seed is None else plain_seed(seed)
        super().reset(seed=seed)
        first = self._pool.autoreset_lone(_only) if seed is None and not options else None
        if first is None:
            self._pool.start_resets({0: seed}, [options], carry_on=True)
            first = self._pool.collect([0], _only)
        return first[0], first[4]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply an action, and return the observation, reward, terminated, truncated and info.

        Raises:
            InvalidRequest: The action does not fit, or no episode is running.
        """
        return self._pool.step([action], _only)

    def render(self) -> Any:
        """Return a uint8 picture if ``render_mode`` is ``"rgb_array"``, and otherwise None."""
        return render(self._pool)[0] if self.render_mode else None

    def action_masks(self) -> NDArray:
        """Return which actions are legal now, under the name that maskable trainers call."""
        if self._pool.roster.members[0].layout.spaces.action_mask_field:
            return np.asarray(self._pool.roster.masks([0])[0])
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
        return bool(self._ask("set", name, value, force=force))

    def fork(self) -> Self:
        """Return an independent environment in exactly this state, as ``copy.deepcopy`` does.

        Raises:
            Unsupported: The server cannot copy this session.
        """
        return copy.deepcopy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self._pool)], memo[id(self._spec)] = self._pool.fork(), self._spec
        twin = memo[id(self)] = copy.copy(self)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def close(self) -> None:
        """End the session, and stop the server if it was started for this environment."""
        self._pool.close()

    def _ask(self, verb: Verb, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return ask(self._pool, verb, name, {0: args}, **kwargs)[0]


def _only(results: Results) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    return results.chunks[0].unpack(0)[:5]


def render(pool: Pool) -> tuple[NDArray, ...]:
    """Return each member's picture."""
    with pool.idle():
        if any(member.fresh for member in pool.roster.members):
            raise ResetNeeded("There is nothing to draw yet. Call reset.")
        return tuple(pool.ask(dict.fromkeys(pool.everyone, ("render", None))))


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
    python: Python = None,
    requires: Requires = None,
    provider: Provider | str | None = None,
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
        python: The benchmark's own Python: a version such as ``"3.10"``, or the path of an
            interpreter, a virtual environment or a conda environment, which is used as it is.
        requires: Packages or a requirements file, for a cached environment of the benchmark's own.
        provider: As for ``openenv.make_vec``.
        client_options: The client's keywords, such as ``token``, and ``env_vars`` for a server
            that is started.
        **settings: Reset options that hold for every episode. For Gymnasium, they are the
            arguments of the constructor.

    Raises:
        InvalidRequest: A setting is refused, or is a seed.
        Unsupported: The spaces cannot be worked out, or the render mode is not on offer.
    """
    target = with_python(target, python, requires)
    client_options = add_provider(provider, [target], client_options, settings)
    keywords = {"render_mode": render_mode, **({"wrappers": wrappers} if wrappers else {})}
    given = {"spaces": spaces, "client_options": client_options}
    with open_pool([target], [settings], spaces, client_options, wrappers) as pool:
        spec = _spec(pool.roster.members[0].layout.description, target, given, keywords | settings)
        return ServedEnv(pool, render_mode, spec)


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
