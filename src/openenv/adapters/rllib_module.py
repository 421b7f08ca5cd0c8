"""RLlib's default PPO module, for the observations that it does not take by itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.columns import Columns

from openenv.bridges.gym_import import gymnasium
from openenv.errors import Unsupported

spaces = gymnasium.spaces
MASK = "action_mask"
#: Low enough that its probability is 0, and finite so that an entropy is a number.
_ILLEGAL = -1e9


def _is_picture(space: Any) -> bool:
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) == 3
        and space.dtype == np.uint8
        and space.high.max() == 255
    )


def _flattener(space: Any) -> Callable[[Any], Any]:
    """Return what turns a batch, with any leading axes, into floats with one axis more."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        each = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        parts = [(key, _flattener(one)) for key, one in each]
        return lambda batch: torch.cat([flatten(batch[key]) for key, flatten in parts], -1)
    if isinstance(space, spaces.Discrete):
        start, count = int(space.start), int(space.n)
        return lambda batch: torch.nn.functional.one_hot(batch.long() - start, count).float()
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        axes, scale = len(space.shape), 255 if _is_picture(space) else 1
        return lambda batch: batch.reshape(*batch.shape[: batch.ndim - axes], -1).float() / scale
    raise Unsupported(f"PPOModule cannot read {space}. Pass wrappers or spaces that leave it out.")


class PPOModule(DefaultPPOTorchRLModule):  # type: ignore[misc]
    """Never chooses an action outside an observation's ``action_mask``.

    A picture or a stack of frames goes to RLlib's convolutions, from 0 to 1 and with its channels
    last. Any other observation is flattened. ``model_config`` is the default module's.
    """

    def __init__(self, *args: Any, observation_space: Any, **kwargs: Any) -> None:
        space = observation_space
        self._masked = isinstance(space, spaces.Dict) and MASK in space.spaces
        if self._masked:
            space = spaces.Dict({key: one for key, one in space.items() if key != MASK})
        self._read: Callable[[Any], Any]
        if _is_picture(space):
            first = space.shape[0] < space.shape[2]
            shape = (*space.shape[1:], space.shape[0]) if first else space.shape
            self._read = lambda batch: (batch.movedim(-3, -1) if first else batch).float() / 255
        else:
            self._read = _flattener(space)
            shape = (spaces.flatdim(space),)
        super().__init__(*args, observation_space=spaces.Box(-np.inf, np.inf, shape), **kwargs)
        self.observation_space = observation_space

    def _forward(self, batch: Any, **kwargs: Any) -> Any:
        return self._mask(batch, super()._forward(self._readable(batch), **kwargs))

    def _forward_train(self, batch: Any, **kwargs: Any) -> Any:
        return self._mask(batch, super()._forward_train(self._readable(batch), **kwargs))

    def compute_values(self, batch: Any, embeddings: Any = None) -> Any:
        return super().compute_values(
            self._readable(batch) if embeddings is None else batch, embeddings
        )

    def _readable(self, batch: Any) -> dict[str, Any]:
        return {**batch, Columns.OBS: self._read(batch[Columns.OBS])}

    def _mask(self, batch: Any, output: Any) -> Any:
        if self._masked:
            logits, legal = output[Columns.ACTION_DIST_INPUTS], batch[Columns.OBS][MASK].bool()
            output[Columns.ACTION_DIST_INPUTS] = logits.masked_fill(~legal, _ILLEGAL)
        return output
