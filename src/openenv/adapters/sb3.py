"""Served environments as a Stable-Baselines3 ``VecEnv``."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from openenv.adapters.vector_env import ServedVectorEnv, make_vec
from openenv.bridges.gym_import import gymnasium
from openenv.bridges.gym_registry import is_bare_id
from openenv.core.env.arrays import NDArray
from openenv.errors import InvalidRequest, Unsupported
from openenv.vector.attributes import AttributeUnavailable, Verb, ask
from openenv.vector.opening import Target
from openenv.vector.pool import Pool
from openenv.vector.results import Results

try:
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
except ImportError as error:
    raise Unsupported(
        "This adapter needs Stable-Baselines3: run pip install stable-baselines3."
    ) from error

from openenv.adapters.sb3_monitor import BENEATH_WRAPPERS, MONITOR_OPTIONS, GameMonitor

__all__ = ["make_vec_env"]

Indices = int | Iterable[int] | None
Steps = tuple[Any, NDArray, NDArray, list[dict[str, Any]]]


class ServedVecEnv(VecEnv):  # type: ignore[misc]
    """Sessions that step in parallel. ``make_vec_env`` builds it.

    Attributes and methods are those of the real environments, as far as the server exposes them.
    """

    def __init__(self, envs: ServedVectorEnv, wrappers: Sequence[Any] = ()) -> None:
        self._envs, self._pool = envs, envs.held_pool()
        classes = [getattr(one, "func", one) for one in wrappers]  # A partial's class.
        self._wrapper_classes = [one for one in classes if isinstance(one, type)]
        self._attributes = {
            "observation_space": envs.single_observation_space,
            "action_space": envs.single_action_space,
            "render_mode": envs.render_mode,
            "metadata": envs.metadata,
            "spec": None,
        }
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata = envs.metadata

    def reset(self) -> Any:
        self._pool.start_resets(dict(enumerate(self._seeds)), self._options)
        self._reset_seeds()
        self._reset_options()
        return self._pool.collect(self._pool.everyone, self._join_resets)

    def step(self, actions: Any) -> Steps:
        return self._pool.step(self._envs._split(actions, self.num_envs), self._join_steps)

    def step_async(self, actions: Any) -> None:
        self._pool.send(self._pool.everyone, self._envs._split(actions, self.num_envs))

    def step_wait(self) -> Steps:
        return self._pool.collect(self._pool.everyone, self._join_steps)

    def close(self) -> None:
        self._envs.close()

    def held_pool(self) -> Pool:
        """Return the engine behind this vector, so that ``record`` takes it."""
        return self._pool

    def get_images(self) -> Sequence[NDArray | None]:
        return self._envs.render()

    def has_attr(self, attr_name: str) -> bool:
        return self._own(attr_name, 0) is not None or all(self._ask(None, "has", attr_name))

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        own = self._own(attr_name, indices)
        return self._ask(indices, "get", attr_name) if own is None else own

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        if attr_name in self._attributes:
            raise AttributeUnavailable(f"{attr_name} is fixed when the environments are made.")
        self._ask(indices, "set", attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any
    ) -> list[Any]:
        if (own := self._own(method_name, indices)) is None:
            return self._ask(indices, "call", method_name, *args, **kwargs)
        return [method(*args, **kwargs) for method in own]

    def env_is_wrapped(self, wrapper_class: type[Any], indices: Indices = None) -> list[bool]:
        found = any(issubclass(one, wrapper_class) for one in self._wrapper_classes)
        return [found for _ in self._get_indices(indices)]

    def _own(self, name: str, indices: Indices) -> list[Any] | None:
        """Return an attribute for each of these members, if it is known without asking."""
        chosen, roster = self._get_indices(indices), self._pool.roster
        if name == "action_masks" and roster.members[0].layout.spaces.action_mask_field:
            return [lambda index=index: roster.masks([index])[0] for index in chosen]
        return [self._attributes[name] for _ in chosen] if name in self._attributes else None

    def _ask(
        self, indices: Indices, verb: Verb, name: str, /, *args: Any, **kwargs: Any
    ) -> list[Any]:
        chosen = [self._pool.everyone[index] for index in self._get_indices(indices)]
        answers = ask(self._pool, verb, name, dict.fromkeys(chosen, args), **kwargs)
        return [answers[index] for index in chosen]

    def _join_resets(self, firsts: Results) -> Any:
        self.reset_infos = [first.info for first in firsts.transitions(observed=False)]
        return firsts.observations()

    def _join_steps(self, results: Results) -> Steps:
        infos, each = [], results.transitions(observed=False)
        for index, result in enumerate(each):
            info = (result.final or result).info
            info["TimeLimit.truncated"] = result.truncated and not result.terminated
            if result.final is not None:
                info["terminal_observation"] = result.final.observation
                self.reset_infos[index] = result.info
            infos.append(info)
        rewards = np.array([one.reward for one in each], np.float32)
        return results.observations(), rewards, np.array([bool(one.final) for one in each]), infos


def make_vec_env(
    target: Target | Sequence[Target] | None = None,
    n_envs: int | None = None,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: str | os.PathLike[str] | None = None,
    wrapper_class: Callable[..., Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    vec_env_cls: type[Any] | None = None,
    vec_env_kwargs: Mapping[str, Any] | None = None,
    monitor_kwargs: Mapping[str, Any] | None = None,
    wrapper_kwargs: Mapping[str, Any] | None = None,
    *,
    env_id: Target | None = None,
    **arguments: Any,
) -> VecEnv:
    """Return a ``VecEnv`` that reports the returns of whole games, before any clipping.

    It stands in for Stable-Baselines3's function of the same name, and takes its arguments.

    Args:
        target: As for ``openenv.make_vec``, or a Gymnasium id with no ``gym:``.
        n_envs: The number of sessions.
        seed: Member ``i`` gets ``seed + i`` at its first reset.
        start_index: The number of the first member's log.
        monitor_dir: A folder for one log of episodes for each member.
        wrapper_class: Wraps each environment on the server, after any ``wrappers``. The episodes
            that are reported are those beneath it.
        env_kwargs: Settings, which for Gymnasium are the constructor's arguments.
        vec_env_cls: ``DummyVecEnv`` or ``SubprocVecEnv``. The sessions stand in for either.
        vec_env_kwargs: That class's arguments, which have no effect.
        monitor_kwargs: ``info_keywords`` and ``override_existing``, as for ``Monitor``.
        wrapper_kwargs: The keywords of ``wrapper_class``.
        env_id: Stable-Baselines3's name for ``target``.
        **arguments: The settings and keywords of ``openenv.make_vec``.

    Raises:
        InvalidRequest: An argument or a setting is refused.
    """
    chosen = env_id if target is None else target
    if chosen is None or not (target is None or env_id is None):
        raise InvalidRequest("Give one target, as the first argument or as env_id.")
    if vec_env_cls not in (None, DummyVecEnv, SubprocVecEnv):
        raise InvalidRequest("The sessions take the place of vec_env_cls. Leave it out.")
    for name in dict(monitor_kwargs or {}).keys() - MONITOR_OPTIONS:
        raise InvalidRequest(f"monitor_kwargs takes {', '.join(MONITOR_OPTIONS)}, not {name}.")
    if isinstance(chosen, str) and not os.path.isdir(chosen) and is_bare_id(chosen):
        chosen = f"gym:{chosen}"
    arguments = {**(env_kwargs or {}), **arguments}
    if wrapper_class is not None:
        arguments["wrappers"] = [
            *arguments.get("wrappers", ()),
            functools.partial(
                gymnasium.wrappers.RecordEpisodeStatistics, stats_key=BENEATH_WRAPPERS
            ),
            functools.partial(wrapper_class, **(wrapper_kwargs or {})),
        ]
    served = make_vec(chosen, n_envs, "same_step", **arguments)
    try:
        if served.held_pool().roster.members[0].layout.description.agents is not None:
            raise Unsupported("Stable-Baselines3 plays one agent. Use openenv.make_vec for a game.")
        envs = ServedVecEnv(served, arguments.get("wrappers", ()))
        if seed is not None:
            envs.seed(seed)
        ranks = range(start_index, start_index + envs.num_envs)
        files = [os.path.join(monitor_dir, str(rank)) for rank in ranks] if monitor_dir else []
        described = served.held_pool().roster.members[0].layout.description
        return GameMonitor(envs, described, bool(wrapper_class), files, **(monitor_kwargs or {}))
    except BaseException:
        served.close()
        raise
