"""``openenv.make_vec``: served environments as a ``gymnasium.vector.VectorEnv``."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from openenv._hints import unknown_name
from openenv.adapters.batching import join_infos, stack
from openenv.adapters.gym_env import plain_seed
from openenv.adapters.member import ResetNeeded, Transition
from openenv.adapters.opening import Target, open_members
from openenv.adapters.pool import AutoresetMode, Pool
from openenv.bridges.gym_import import gymnasium
from openenv.core.env.arrays import NDArray
from openenv.core.env.spaces import Spaces
from openenv.errors import InvalidRequest

Seeds = int | Sequence[int | None] | None
Steps = tuple[Any, NDArray, NDArray, NDArray, dict[str, Any]]


class ServedVectorEnv(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """Sessions that step in parallel. ``openenv.make_vec`` builds it.

    If a member fails, the call raises and the other members' results wait for ``recv``. After
    Ctrl-C, the members that were stepping refuse to step until they are reset.
    """

    def __init__(self, pool: Pool, mode: AutoresetMode, render_mode: str | None) -> None:
        self._pool = pool
        layout = pool.members[0].layout
        self.num_envs = len(pool.members)
        self.metadata = layout.metadata(render_mode) | {"autoreset_mode": mode}
        self.autoreset_mode, self.render_mode = mode, render_mode
        self.single_observation_space = layout.observation_space
        self.single_action_space = layout.action_space
        batch_space = gymnasium.vector.utils.batch_space
        self.observation_space = batch_space(layout.observation_space, self.num_envs)
        self.action_space = batch_space(layout.action_space, self.num_envs)

    def reset(
        self, *, seed: Seeds = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every member, or those that ``options["reset_mask"]`` marks.

        One ``seed`` gives member ``i`` the seed ``seed + i``. A list gives each its own.
        """
        chosen = self._start_resets(seed, options, whole_batch=True)
        return self._pool.collect(chosen, self._join_resets)

    def step(self, actions: Any) -> Steps:
        """Step every member, and return Gymnasium's five values, each as a batch."""
        everyone = self._pool.everyone
        self._pool.start_steps(everyone, self._split(actions, self.num_envs))
        return self._pool.collect(everyone, self._join_steps)

    def async_reset(self, *, seed: Seeds = None, options: dict[str, Any] | None = None) -> None:
        """Start a ``reset`` whose observations come from ``recv``."""
        self._start_resets(seed, options, whole_batch=False)

    def send(self, actions: Any, env_id: Sequence[int] | NDArray | None = None) -> None:
        """Start a step of the members in ``env_id`` (by default all), with one action each."""
        everyone = self._pool.everyone
        chosen = everyone if env_id is None else np.asarray(env_id).ravel().tolist()
        known = all(type(index) is int and index in everyone for index in chosen)
        if not known or len(set(chosen)) < len(chosen):
            raise InvalidRequest(
                f"env_id must name members from 0 to {self.num_envs - 1}, each once, not {chosen}."
            )
        self._pool.start_steps(chosen, self._split(actions, len(chosen)))

    def recv(self, count: int | None = None, timeout: float | None = None) -> Steps:
        """Return the first ``count`` results to arrive, or all that are awaited.

        ``info["env_id"]`` says whose they are. After ``timeout`` seconds there may be fewer.
        """
        owed = self._pool.owed
        if not owed:
            raise InvalidRequest("There is nothing to receive. Call send or async_reset first.")
        if count is not None and count < 1:
            raise InvalidRequest(f"count must be 1 or more, not {count}.")
        return self._pool.collect_first(count or owed, timeout, self._join_with_ids)

    def render(self) -> tuple[Any, ...]:
        """Return each member's picture if ``render_mode`` is ``"rgb_array"``."""
        return self._pool.render() if self.render_mode else (None,) * self.num_envs

    def action_masks(self) -> NDArray:
        """Return which actions are legal now, with a row for each member."""
        return np.array([member.action_mask() for member in self._pool.members])

    def close_extras(self, **ignored: Any) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _start_resets(
        self, seed: Seeds, options: Mapping[str, Any] | None, whole_batch: bool
    ) -> list[int]:
        count, options = self.num_envs, dict(options or {})
        seeds: list[int | None]
        if seed is None:
            seeds = [None] * count
        elif not isinstance(seed, Sequence | np.ndarray):
            seeds = [plain_seed(seed) + index for index in range(count)]
            super().reset(seed=seeds[0])
        else:
            seeds = [None if one is None else plain_seed(one) for one in seed]
        if len(seeds) != count:
            raise InvalidRequest(f"{count} members need {count} seeds, not {len(seeds)}.")
        partial = "reset_mask" in options
        mask = np.asarray(options.pop("reset_mask", [True] * count))
        if mask.shape != (count,) or mask.dtype != bool:
            raise InvalidRequest(f"reset_mask must hold {count} booleans, not {mask!r}.")
        chosen: list[int] = np.flatnonzero(mask).tolist()
        if whole_batch and len({*chosen, *self._pool.latest}) < count:
            raise ResetNeeded("The first reset must include every member.")
        self._pool.start_resets({at: seeds[at] for at in chosen}, [options] * count, partial)
        return chosen

    def _split(self, actions: Any, count: int) -> list[Any]:
        try:
            each = list(gymnasium.vector.utils.iterate(self.action_space, actions))
        except (TypeError, ValueError, KeyError, IndexError) as error:
            raise InvalidRequest(f"The actions do not fit {self.action_space}: {error}") from None
        if len(each) != count:
            raise InvalidRequest(f"{count} members need {count} actions, not {len(each)}.")
        return each

    def _join_resets(self, firsts: dict[int, Transition]) -> tuple[Any, dict[str, Any]]:
        everyone, latest = self._pool.everyone, self._pool.latest
        return (
            stack(self.single_observation_space, [latest[index] for index in everyone]),
            join_infos([firsts[index].info if index in firsts else {} for index in everyone]),
        )

    def _join_with_ids(self, results: dict[int, Transition]) -> Steps:
        steps = self._join_steps(results)
        steps[4].update(env_id=np.array(list(results), int), _env_id=np.ones(len(results), bool))
        return steps

    def _join_steps(self, by_member: dict[int, Transition]) -> Steps:
        results = by_member.values()
        infos = [
            one.info
            if one.final is None
            else {
                "final_obs": one.final.observation,
                "final_info": one.final.info,
                **one.info,
            }
            for one in results
        ]
        return (
            stack(self.single_observation_space, [one.observation for one in results]),
            np.array([one.reward for one in results], np.float64),
            np.array([one.terminated for one in results], bool),
            np.array([one.truncated for one in results], bool),
            join_infos(infos),
        )


def _autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    """Take Gymnasium's member, its value (``"SameStep"``) or its name (``"same_step"``)."""
    if isinstance(given, AutoresetMode):
        return given
    for mode in AutoresetMode:
        if str(given).replace("_", "").replace("-", "").lower() == mode.value.lower():
            return mode
    names = [mode.name.lower() for mode in AutoresetMode]
    raise InvalidRequest(unknown_name("autoreset_mode", str(given), names))


def make_vec(
    target: Target | Sequence[Target],
    num_envs: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    *,
    on_crash: Literal["raise", "restart"] = "raise",
    member_settings: Sequence[Mapping[str, Any]] | None = None,
    render_mode: str | None = None,
    spaces: Spaces | None = None,
    client_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> ServedVectorEnv:
    """Return a ``gymnasium.vector.VectorEnv`` whose members are sessions that step in parallel.

    Args:
        target: As for ``openenv.make``. Given several, it deals the members out to them in turn.
        num_envs: The number of members. It defaults to one for each member setting or target.
        autoreset_mode: Gymnasium's ``AutoresetMode``, or its name, such as ``"same_step"``.
        on_crash: With ``"restart"``, a member that crashes reports a truncation with the cause
            in ``info["crash"]``, and gets a new session.
        member_settings: For each member, settings that go on top of ``settings``.
        render_mode: As for ``openenv.make``.
        spaces: As for ``openenv.make``.
        client_options: As for ``openenv.make``.
        **settings: Reset options that hold for every member's every episode.

    Raises:
        InvalidRequest: An argument or a setting is refused, or the members' spaces differ.
    """
    targets = [target] if isinstance(target, str | os.PathLike) else list(target)
    if not targets:
        raise InvalidRequest("The list of targets is empty.")
    count = len(member_settings or targets) if num_envs is None else num_envs
    if not hasattr(count, "__index__") or count < 1:
        raise InvalidRequest(f"num_envs must be a whole number, 1 or more, not {count!r}.")
    own = [{}] * count if member_settings is None else member_settings
    if len(own) != count or not all(isinstance(one, Mapping) for one in own):
        raise InvalidRequest(f"member_settings must be a list of {count} dicts, one per member.")
    if on_crash not in ("raise", "restart"):
        raise InvalidRequest(unknown_name("on_crash", str(on_crash), ("raise", "restart")))
    mode = _autoreset_mode(autoreset_mode)
    members = open_members(targets, [{**settings, **one} for one in own], spaces, client_options)
    pool = Pool(members, mode, restart=on_crash == "restart")
    try:
        return ServedVectorEnv(pool, mode, render_mode)
    except BaseException:
        pool.close()
        raise
