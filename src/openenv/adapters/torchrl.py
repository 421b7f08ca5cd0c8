"""Served environments as a TorchRL environment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from openenv._hints import missing_extra
from openenv.adapters.vector_env import ServedVectorEnv, make_vec
from openenv.bridges.gym_import import gymnasium
from openenv.core.env.arrays import NDArray
from openenv.errors import InvalidRequest, Unsupported
from openenv.vector.opening import Target

try:
    import torch
    from tensordict import TensorDict
    from torchrl.data import Categorical, Composite, Unbounded
    from torchrl.envs import EnvBase, TransformedEnv
    from torchrl.envs.batched_envs import BatchedEnvBase
    from torchrl.envs.common import seed_generator
except ImportError as error:
    raise Unsupported(missing_extra("This adapter", "torchrl")) from error

from openenv.adapters.torchrl_specs import form_of
from openenv.adapters.torchrl_state import Served, calling_collector

__all__ = ["make_env"]

spaces = gymnasium.spaces
MASK = "action_mask"
_ENDINGS = ("done", "terminated", "truncated")
_TAKEN = {*_ENDINGS, "action", "reward", "next", "collector"}


class ServedTorchEnv(EnvBase):  # type: ignore[misc]
    """A vector that resets only when TorchRL says so. ``make_env`` builds it."""

    def __init__(
        self,
        envs: ServedVectorEnv,
        batch: tuple[int, ...],
        categorical: bool,
        info_keys: Sequence[str],
        from_pixels: bool,
        device: Any,
    ) -> None:
        super().__init__(batch_size=batch, device=device)
        self.vector, self._from_pixels = envs, from_pixels
        # Only a reset shows the shapes in `info`, the picture's, and whether there are masks.
        info = envs.reset()[1]
        self._agents = envs.num_envs // len(envs.render())  # One item for each game.
        space: Any = envs.single_observation_space
        self._key = None if isinstance(space, spaces.Dict) else _key_of(space)
        parts = {self._key: space} if self._key else dict(space.spaces)
        self._info = _info_spaces(envs, info, info_keys)
        added: dict[str, Any] = dict(self._info)
        masks = None if MASK in parts or MASK in added else _masks(envs)
        self._asks_for_masks = masks is not None
        if masks is not None:
            added[MASK] = spaces.MultiBinary(masks.shape[1:])
        if from_pixels:
            added["pixels"] = spaces.Box(0, 255, envs.render()[0].shape, np.uint8)
        for key in (parts.keys() & added.keys()) | (_TAKEN & {*parts, *added}):
            raise Unsupported(f"The key {key!r} would have two meanings in a TorchRL tensordict.")
        self._seen = {
            key: form_of(one, batch, categorical or key in added, key)
            for key, one in (parts | added).items()
        }
        self._action = form_of(envs.single_action_space, batch, categorical, "action")
        self._column = column = (*batch, 1)
        seen = {key: form.spec for key, form in self._seen.items()}
        endings = {key: Categorical(2, column, dtype=torch.bool) for key in _ENDINGS}
        self.full_observation_spec = Composite(seen, shape=batch, device=self.device)
        self.full_action_spec = Composite(action=self._action.spec, shape=batch, device=self.device)
        self.full_done_spec = Composite(endings, shape=batch, device=self.device)
        self.reward_spec = Unbounded(column, device=self.device)
        self.is_closed = False

    def _set_seed(self, seed: int | None) -> None:
        self.set_seed(seed)

    def set_seed(self, seed: int | None = None, static_seed: bool = False) -> int | None:
        """Seed and reset each member as a ``SerialEnv`` would, and return the next seed."""
        seeds = []
        for _ in range(self.vector.num_envs // self._agents):
            seeds.append(seed)
            seed = seed if static_seed or seed is None else int(seed_generator(seed))
        self.vector.reset(seed=seeds)
        collector = calling_collector("set_seed")
        if collector is not None and not isinstance(collector.env, BatchedEnvBase):
            collector.reset()  # Or its policy would act on an episode that is gone.
        return seed

    def _reset(self, tensordict: Any = None, seed: Any = None, options: Any = None) -> Any:
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        if chosen is not None:
            options = {**(options or {}), "reset_mask": self._games(chosen, "reset")}
        elif not self.batch_size and seed is None and not options:
            options = {"reset_mask": np.ones(1, bool)}  # It goes on to the next life, as in `make`.
        observations, info = self.vector.reset(seed=seed, options=options)
        no = np.zeros(self.vector.num_envs, bool)
        return self._tensordict(self._observed(observations, info), no, no.copy())

    def _step(self, tensordict: Any) -> Any:
        chosen = tensordict.get("_step", None)
        if chosen is None or chosen.all():
            actions = self._action.to_numpy(tensordict.get("action"))
            observations, rewards, terminated, truncated, info = self.vector.step(actions)
            values = self._observed(observations, info)
        else:
            values, rewards, terminated, truncated = self._step_some(tensordict, chosen)
        values["reward"] = torch.from_numpy(rewards.astype(np.float32).reshape(self._column))
        return self._tensordict(values, terminated, truncated)

    def _step_some(self, tensordict: Any, chosen: Any) -> tuple[Any, ...]:
        """The other members keep their observations and endings, and get no reward."""
        envs, games = self.vector, self._games(chosen, "step")
        rows = np.flatnonzero(games.repeat(self._agents))
        envs.send(self._action.to_numpy(tensordict.get("action")[rows.tolist()]), rows)
        _, *stepped, info = envs.recv()
        rows, count = info["env_id"], envs.num_envs
        columns = [np.zeros(count), np.zeros(count, bool), np.zeros(count, bool)]
        for key, column, new in zip(("reward", *_ENDINGS[1:]), columns, stepped, strict=True):
            if key != "reward" and key in tensordict:
                column[:] = tensordict.get(key).numpy(force=True).ravel()
            column[rows] = new
        latest = envs.reset(options={"reset_mask": np.zeros_like(games)})[0]
        values = self._observed(latest, info, rows)
        for key in self._info.keys() - {"rewards"}:
            if (before := tensordict.get(key, None)) is not None:
                paused = ~chosen.cpu().reshape(-1)
                values[key][paused] = before.cpu()[paused].to(values[key].dtype)
        return values, *columns

    def _games(self, chosen: Any, verb: str) -> NDArray:
        rows = chosen.numpy(force=True).reshape(-1, self._agents)
        if self._agents > 1 and (rows != rows[:, :1]).any():
            raise InvalidRequest(f"All {self._agents} rows of a game must {verb} together.")
        return np.array(rows[:, 0])

    def _observed(self, observations: Any, info: Any, rows: Any = ...) -> dict[str, Any]:
        values = {self._key: observations} if self._key else dict(observations)
        for key, space in self._info.items():
            values[key] = np.zeros((self.vector.num_envs, *space.shape), space.dtype)
            if key in info:
                values[key][rows] = _numbers(info, key).reshape(-1, *space.shape)
        if self._asks_for_masks:
            values[MASK] = self.vector.action_masks()
        if self._from_pixels:
            values["pixels"] = np.repeat(self.vector.render(), self._agents, axis=0)
        return {key: form.to_torch(values[key]) for key, form in self._seen.items()}

    def _tensordict(self, values: dict[str, Any], terminated: NDArray, truncated: NDArray) -> Any:
        endings = (terminated | truncated, terminated, truncated)
        for key, column in zip(_ENDINGS, endings, strict=True):
            values[key] = torch.from_numpy(column.reshape(self._column))
        # The shapes are the specs' by construction, and checking them costs more than a step.
        result = TensorDict._new_unsafe(values, batch_size=self.batch_size)
        return result if self.device is None else result.to(self.device)

    def close(self, *, raise_if_closed: bool = True) -> None:
        """End the sessions, and stop the server if it was started for them."""
        self.is_closed = True
        self.vector.close()

    def __getstate__(self) -> NoReturn:
        raise Unsupported(
            "A served environment cannot be copied or sent to another process. "
            "Pass a function that calls make_env instead."
        )


def _key_of(space: Any) -> str:
    """TorchRL's image transforms look for a picture under ``"pixels"``."""
    picture = isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 3
    return "pixels" if picture and space.shape[-1] == 3 else "observation"


def _masks(envs: ServedVectorEnv) -> NDArray | None:
    try:
        return envs.action_masks()
    except Unsupported:
        return None


def _numbers(info: Mapping[str, Any], key: str) -> NDArray:
    column = info[key]
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "biuf":
        raise Unsupported(f"info[{key!r}] is no number or array, so it cannot be in info_keys.")
    return column


def _info_spaces(envs: ServedVectorEnv, info: Any, keys: Sequence[str]) -> dict[str, Any]:
    """A key that the reset lacks is taken to be one number."""
    shapes = {key: _numbers(info, key).shape[1:] if key in info else () for key in keys}
    found: dict[str, Any] = {
        key: spaces.Box(-np.inf, np.inf, shape) for key, shape in shapes.items()
    }
    if "to_act" in info and envs.description.agents:
        found["to_act"] = spaces.MultiBinary(1)
    elif envs.description.agents or envs.description.takes_turns:
        players = info["rewards"].shape[1]
        found["to_play"] = spaces.Discrete(players)
        found["rewards"] = spaces.Box(-np.inf, np.inf, (players,))
    return found


def make_env(
    target: Target | Sequence[Target],
    num_envs: int | None = None,
    *,
    categorical_action_encoding: bool = True,
    info_keys: Sequence[str] = (),
    from_pixels: bool = False,
    device: Any = None,
    **keywords: Any,
) -> Any:
    """Return a TorchRL ``TransformedEnv`` whose ``state_dict`` holds the environments' states.

    Args:
        target: As for ``openenv.make_vec``.
        num_envs: The batch size. Without it, one environment has no batch dimension.
        categorical_action_encoding: If false, discrete actions and observations are one-hot.
        info_keys: Numbers or arrays of ``info`` to add to the observation, as float32. They are 0
            where ``info`` lacks them.
        from_pixels: Adds each member's picture to the observation, as ``"pixels"``.
        device: Where the tensors are put.
        **keywords: The settings and keywords of ``openenv.make_vec``.

    Raises:
        InvalidRequest: An argument or a setting is refused.
        Unsupported: A space has no fixed shape, or the environment resets itself.
    """
    if "autoreset_mode" in keywords:
        raise InvalidRequest("TorchRL resets its environments itself. Leave autoreset_mode out.")
    if from_pixels:
        keywords.setdefault("render_mode", "rgb_array")
    keys = [info_keys] if isinstance(info_keys, str) else info_keys
    envs = make_vec(target, num_envs, "disabled", **keywords)
    try:
        batch = () if num_envs is None and envs.num_envs == 1 else (envs.num_envs,)
        env = ServedTorchEnv(envs, batch, categorical_action_encoding, keys, from_pixels, device)
        # TorchRL merges only this very class into the one that wraps it, transforms and all.
        return TransformedEnv(env, Served(masked=MASK in env.observation_spec))
    except BaseException:
        envs.close()
        raise
