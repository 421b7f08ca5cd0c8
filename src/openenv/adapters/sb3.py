"""Served environments as a Stable-Baselines3 ``VecEnv``."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from openenv.adapters.batching import stack
from openenv.adapters.member import Transition
from openenv.adapters.opening import Target
from openenv.adapters.vector_env import ServedVectorEnv, make_vec
from openenv.core.env.arrays import NDArray
from openenv.errors import Unsupported

try:
    from stable_baselines3.common.vec_env import VecEnv, VecMonitor
except ImportError as error:
    raise Unsupported(
        "This adapter needs Stable-Baselines3: run pip install stable-baselines3."
    ) from error

__all__ = ["make_vec_env"]

Indices = int | Iterable[int] | None
Steps = tuple[Any, NDArray, NDArray, list[dict[str, Any]]]


class ServedVecEnv(VecEnv):  # type: ignore[misc]
    """Sessions that step in parallel. ``make_vec_env`` builds it.

    The environments live in other processes, so the only attributes and methods on offer are
    those that a trainer asks any environment for.
    """

    def __init__(self, envs: ServedVectorEnv) -> None:
        self._envs, self._pool = envs, envs._pool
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

    def step_async(self, actions: Any) -> None:
        self._pool.start_steps(self._pool.everyone, self._envs._split(actions, self.num_envs))

    def step_wait(self) -> Steps:
        return self._pool.collect(self._pool.everyone, self._join_steps)

    def close(self) -> None:
        self._envs.close()

    def get_images(self) -> Sequence[NDArray | None]:
        return self._envs.render()

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        members = [self._pool.members[index] for index in self._get_indices(indices)]
        if attr_name == "action_masks" and self._pool.members[0].layout.spaces.action_mask_field:
            return [member.action_mask for member in members]
        if attr_name not in self._attributes:
            raise AttributeError(f"A served environment has no attribute {attr_name!r}.")
        return [self._attributes[attr_name] for _ in members]

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        raise Unsupported(
            f"{attr_name} cannot be set on a served environment. Use a setting or set_options."
        )

    def env_method(
        self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any
    ) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type[Any], indices: Indices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _join_resets(self, firsts: dict[int, Transition]) -> Any:
        self.reset_infos = [first.info for first in firsts.values()]
        return stack(self.observation_space, [first.observation for first in firsts.values()])

    def _join_steps(self, results: dict[int, Transition]) -> Steps:
        infos = []
        for index, result in results.items():
            info = (result.final or result).info
            info["TimeLimit.truncated"] = result.truncated and not result.terminated
            if result.final is not None:
                info["terminal_observation"] = result.final.observation
                self.reset_infos[index] = result.info
            infos.append(info)
        return (
            stack(self.observation_space, [one.observation for one in results.values()]),
            np.array([one.reward for one in results.values()], np.float32),
            np.array([one.final is not None for one in results.values()]),
            infos,
        )


def make_vec_env(
    target: Target | Sequence[Target],
    n_envs: int | None = None,
    seed: int | None = None,
    **arguments: Any,
) -> VecEnv:
    """Return a ``VecEnv`` that reports its episodes' returns.

    It stands in for Stable-Baselines3's function of the same name.

    Args:
        target: As for ``openenv.make_vec``.
        n_envs: The number of sessions.
        seed: Member ``i`` gets ``seed + i`` at its first reset.
        **arguments: The settings and keywords of ``openenv.make_vec``.
    """
    envs = ServedVecEnv(make_vec(target, n_envs, "same_step", **arguments))
    if seed is not None:
        envs.seed(seed)
    return VecMonitor(envs)
