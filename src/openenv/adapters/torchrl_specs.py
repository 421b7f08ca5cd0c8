"""Gymnasium's spaces as TorchRL's specs, and their batches as tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict
from torchrl import data

from openenv.bridges.gym_import import gymnasium
from openenv.errors import Unsupported

spaces = gymnasium.spaces


class Form(NamedTuple):
    """A space's spec, and how a batch with one row for each member goes each way."""

    spec: Any
    to_torch: Callable[[Any], Any]
    to_numpy: Callable[[Any], Any]


def form_of(space: Any, batch: tuple[int, ...], categorical: bool, name: str) -> Form:
    """Return the form of one member's ``space``. ``batch`` is ``()`` for a lone member.

    Raises:
        Unsupported: The space has no fixed shape.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _composite(space, batch, categorical, name)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _choices(space, batch, categorical)
    if isinstance(space, spaces.Text):
        return _text(batch)
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        raise Unsupported(
            f"TorchRL needs tensors of fixed shapes, and {name!r} is {space}. "
            "Pass wrappers or spaces that leave it out."
        )
    shape, dtype = (*batch, *(space.shape or (1,))), _dtype(space)
    if isinstance(space, spaces.MultiBinary) or dtype is torch.bool:
        spec = data.Binary(shape[-1], shape, dtype=torch.bool if name == "action_mask" else dtype)
    elif name == "action_mask":
        spec = data.Binary(shape[-1], shape, dtype=torch.bool)
    elif space.bounded_below.any() or space.bounded_above.any():
        low, high = (torch.tensor(one).to(dtype).expand(shape) for one in (space.low, space.high))
        spec = data.Bounded(low, high, shape, dtype=dtype)
    else:
        spec = data.Unbounded(shape, dtype=dtype)
    dtype, rows = spec.dtype, (-1, *space.shape)
    return Form(
        spec,
        lambda values: torch.from_numpy(values.reshape(shape)).to(dtype),
        lambda tensor: tensor.numpy(force=True).reshape(rows),
    )


def _dtype(space: Any) -> Any:
    # PyTorch can neither compare nor draw unsigned numbers of more than a byte.
    wide = space.dtype.kind == "u" and space.dtype.itemsize > 1
    return torch.int64 if wide else torch.from_numpy(np.empty(0, space.dtype)).dtype


def _choices(space: Any, batch: tuple[int, ...], categorical: bool) -> Form:
    """TorchRL counts choices from 0, wherever the space starts."""
    single = isinstance(space, spaces.Discrete)
    sizes = np.ravel(space.n if single else space.nvec).tolist()
    start, shape, rows = np.asarray(space.start, np.int64), (*batch, *space.shape), space.shape

    def to_torch(values: Any) -> Any:
        return torch.from_numpy((values - start).reshape(shape))

    def to_numpy(tensor: Any) -> Any:
        return tensor.numpy(force=True).reshape(-1, *rows) + start

    if categorical and single:
        return Form(data.Categorical(sizes[0], shape), to_torch, to_numpy)
    if categorical:
        return Form(data.MultiCategorical(space.nvec.tolist(), shape), to_torch, to_numpy)

    def to_one_hot(values: Any) -> Any:
        each = to_torch(values).reshape(*batch, -1).unbind(-1)
        return torch.cat([*map(torch.nn.functional.one_hot, each, sizes)], -1)

    def from_one_hot(tensor: Any) -> Any:
        return to_numpy(torch.stack([one.long().argmax(-1) for one in tensor.split(sizes, -1)], -1))

    kind, size = (data.OneHot, sizes[0]) if single else (data.MultiOneHot, sizes)
    return Form(kind(size, (*batch, sum(sizes)), dtype=torch.int64), to_one_hot, from_one_hot)


def _text(batch: tuple[int, ...]) -> Form:
    def to_torch(values: Any) -> Any:
        return NonTensorStack.from_list(list(values)) if batch else NonTensorData(values[0])

    def to_numpy(value: Any) -> Any:
        return tuple(value.tolist()) if batch else (value.data,)

    return Form(data.NonTensor(batch, example_data="text"), to_torch, to_numpy)


def _composite(space: Any, batch: tuple[int, ...], categorical: bool, name: str) -> Form:
    """A tuple's parts have the keys ``"0"``, ``"1"`` and so on."""
    named = isinstance(space.spaces, Mapping)
    parts = [
        (at, str(at), form_of(one, batch, categorical, str(at) if named else f"{name}[{at}]"))
        for at, one in (space.spaces.items() if named else enumerate(space.spaces))
    ]

    def to_torch(values: Any) -> Any:
        return TensorDict({key: form.to_torch(values[at]) for at, key, form in parts}, batch)

    def to_numpy(tensors: Any) -> Any:
        values = {at: form.to_numpy(tensors.get(key)) for at, key, form in parts}
        return values if named else tuple(values.values())

    spec = data.Composite({key: form.spec for _, key, form in parts}, shape=batch)
    return Form(spec, to_torch, to_numpy)
