"""Puts a served environment's state into TorchRL's checkpoints.

A collector saves only its environment's transforms, so the state is that of a transform. It does
not save the tensordict that its policy will act on next, and it numbers its trajectories anew as it
loads. It has no hook for either, so the transform finds the collector among its callers.

Only the outermost environment's transform is saved. So where a wrapper has not merged the served
environment's transform into its own, hooks on its own save and load what lies beneath.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import msgspec
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict, is_leaf_nontensor
from torchrl.collectors import Collector
from torchrl.data import Categorical, OneHot
from torchrl.envs import ParallelEnv, Transform, TransformedEnv
from torchrl.envs.batched_envs import BatchedEnvBase

from openenv.adapters.vector_env import ServedVectorEnv
from openenv.errors import InvalidRequest, Unsupported

VERSION = 1
_BATCHED, _CREATOR = "torchrl.envs.batched_envs", "torchrl.envs.env_creator"
#: The key of a transform's state under which that of the environment beneath it is.
_BENEATH = "_served"
_PARALLEL = (
    "A ParallelEnv hides its collector's latest observation, so a loaded run would act on "
    "another. Pass num_envs to make_env instead."
)


def _callers(module: str) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == module:
            yield frame


def calling_collector(method: str) -> Any:
    """Return the collector whose ``method`` led to this call, or None."""
    name = f"Collector.{method}"
    found = (one for one in _callers(Collector.__module__) if one.f_code.co_qualname == name)
    return next((one.f_locals["self"] for one in found), None)


def _carried(carrier: Any) -> tuple[list[Any], dict[str, Any]]:
    """Return a tensordict's keys, with the values that are no tensors, and then its tensors."""
    keys, tensors = list[Any](), {}
    for key, value in carrier.items(True, True, is_leaf=is_leaf_nontensor):
        if isinstance(value, torch.Tensor):
            tensors[str(len(keys))] = value.detach().clone()
        keys.append((key, None if isinstance(value, torch.Tensor) else value.tolist()))
    return keys, tensors


def _carry(collector: Any, keys: list[Any], tensors: Mapping[str, Any]) -> None:
    old = collector._carrier
    carrier = TensorDict({}, old.batch_size, device=old.device)
    for at, (key, plain) in enumerate(keys):
        if str(at) in tensors:
            value = tensors[str(at)].clone()
        else:
            value = NonTensorStack.from_list(plain) if old.batch_size else NonTensorData(plain)
        carrier.set(key if isinstance(key, str) else tuple(key), value)
    collector._carrier = carrier
    if (ids := carrier.get(("collector", "traj_ids"), None)) is None:
        return
    pool = collector._traj_pool

    def the_same_ids(*args: Any, **kwargs: Any) -> Any:
        del pool.get_traj_and_increment
        if calling_collector("load_state_dict") is collector:
            return ids
        return pool.get_traj_and_increment(*args, **kwargs)  # The load failed before it asked.

    pool.get_traj_and_increment = the_same_ids


def _vector_of(env: Any) -> ServedVectorEnv | None:
    """Return the vector right beneath a ``TransformedEnv``, if there is one."""
    vector = None if env is None else vars(env.base_env).get("vector")
    return vector if isinstance(vector, ServedVectorEnv) else None


def _wraps_served(env: Any) -> bool:
    """Whether a served environment is further down, behind a wrapper or in a batch."""
    base = env.base_env
    if isinstance(base, TransformedEnv):
        return _vector_of(base) is not None or _wraps_served(base)
    # A batch may have its environments in other processes. It keeps their text.
    return isinstance(base, BatchedEnvBase) and "ServedTorchEnv(" in repr(base)


def _hidden_by(transform: Any) -> Any:
    """Return the environment whose state this transform's must include, or None."""
    env = transform.container
    if env is None or env.transform is not transform or any(_callers(_CREATOR)):
        return None
    if _vector_of(env) is not None and not any(type(one) is Served for one in transform.modules()):
        raise Unsupported(
            "The transform that make_env added holds the episodes, and it has been replaced. "
            "Add yours with append_transform, or wrap the environment in a TransformedEnv."
        )
    if not _wraps_served(env):
        return None
    if isinstance(env.base_env, ParallelEnv):
        raise Unsupported(_PARALLEL)
    return env.base_env


def _save_beneath(transform: Any, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    if (env := _hidden_by(transform)) is not None:
        state[prefix + _BENEATH] = env.state_dict()


def _load_beneath(state: dict[str, Any], prefix: str, *ignored: Any) -> None:
    # A clone shares its original's hooks, and PyTorch would pass such a hook the original.
    transform = next(_callers(torch.nn.Module.__module__)).f_locals["self"]
    env, key = _hidden_by(transform), prefix + _BENEATH
    if env is not None and key in state:
        env.load_state_dict(state.pop(key))
    elif key in state or (env is not None and calling_collector("load_state_dict") is not None):
        # With strict=False, PyTorch would pass over the episodes.
        raise InvalidRequest(
            "The state was saved with other wrappers, or another auto_unwrap. Build the "
            "environment as it was then. Nothing was changed."
        )


def _on_wrapping(env: Any, name: str, transform: Any) -> None:
    """PyTorch calls this whenever one module is put in another, which TorchRL has no hook for."""
    if name != "_transform" or not isinstance(env, TransformedEnv) or transform is None:
        return
    served = _vector_of(env) is not None or _wraps_served(env)
    if served and _save_beneath not in transform._state_dict_hooks.values():
        transform.register_state_dict_post_hook(_save_beneath)
        transform._load_state_dict_pre_hooks[_BENEATH] = _load_beneath


torch.nn.modules.module.register_module_module_registration_hook(_on_wrapping)


class Served(Transform):  # type: ignore[misc]
    """Holds the state of the vector beneath it, and keeps the action's spec to its mask."""

    def __init__(self, masked: bool) -> None:
        super().__init__(in_keys=[], out_keys=[])
        self._masked, self._mask = masked, None

    def forward(self, tensordict: Any) -> Any:
        return tensordict

    def inv(self, tensordict: Any) -> Any:
        return tensordict.copy()

    def _call(self, next_tensordict: Any) -> Any:
        if self._masked:
            self._allow(next_tensordict.get("action_mask"))
        return next_tensordict

    def _reset(self, tensordict: Any, tensordict_reset: Any) -> Any:
        chosen = tensordict.get("_reset", None)
        if self._masked and chosen is not None and self._mask is not None:
            # A mask that comes in `info` is blank for the members that were not reset.
            new = tensordict_reset.get("action_mask")
            chosen = chosen.reshape(*tensordict.shape, *[1] * (new.ndim - tensordict.ndim))
            tensordict_reset.set("action_mask", torch.where(chosen, new, self._mask))
        return self._call(tensordict_reset)

    def _allow(self, mask: Any) -> None:
        self._mask, spec = mask, self.container.full_action_spec.get("action", None)
        # A later transform may have given the action another spec.
        if type(spec) in (Categorical, OneHot) and spec.n == mask.shape[-1]:
            # A game that has ended allows nothing, and a draw is still made for it.
            spec.update_mask(mask | ~mask.any(-1, keepdim=True))

    def get_extra_state(self) -> dict[str, Any]:
        """Return only tensors, which are all that pass between a collector's processes."""
        # It is looked up each time, since a copy of the transforms may be over another vector.
        if (envs := _vector_of(self.container)) is None:
            return {}
        if any(_callers(_CREATOR)):
            return {}  # It would load this state into every environment that it makes.
        if any(one.f_code.co_name.startswith("_run_worker") for one in _callers(_BATCHED)):
            raise Unsupported(_PARALLEL)
        fields: dict[str, Any] = {"version": VERSION, "vector": envs.state_dict()}
        state: dict[str, Any] = {} if self._mask is None else {"mask": self._mask.clone()}
        if (collector := calling_collector("state_dict")) is not None:
            fields["carried"], state["carried"] = _carried(collector._carrier)
            state["generator"] = torch.get_rng_state()
        packed = bytearray(msgspec.msgpack.encode(fields))
        return {**state, "fields": torch.frombuffer(packed, dtype=torch.uint8).clone()}

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        if not state or (envs := _vector_of(self.container)) is None:
            return
        try:
            fields = msgspec.msgpack.decode(state["fields"].numpy(force=True).data, type=dict)
        except (KeyError, msgspec.DecodeError) as error:
            raise InvalidRequest(f"The state is damaged: {error}. Nothing was changed.") from None
        if fields.get("version") != VERSION:
            raise InvalidRequest(
                f"The state is in version {fields.get('version')!r}, and this release reads "
                f"{VERSION}. Nothing was changed."
            )
        collector = calling_collector("load_state_dict")
        if collector is not None and "carried" not in fields:
            raise InvalidRequest(
                "The state is an environment's, and lacks the observation that a collector acts "
                "on next. Save collector.state_dict(). Nothing was changed."
            )
        envs.load_state_dict(fields["vector"])
        if "mask" in state:
            self._allow(state["mask"].clone())
        if collector is not None:
            _carry(collector, fields["carried"], state["carried"])
            torch.set_rng_state(state["generator"].cpu())
