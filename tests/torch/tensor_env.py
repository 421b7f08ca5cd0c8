"""An environment whose every output is a PyTorch or JAX array."""

from typing import Any

from openenv.core.env_server import Action, Environment, NDArray, Observation, State, create_app

TARGET = "tests.torch.tensor_env:app"


def tensor(kind, values):
    if kind.startswith("jax"):
        import jax.numpy as jnp

        return jnp.asarray(values, jnp.bfloat16 if kind.endswith("bfloat16") else jnp.float32)
    import torch

    dtype = torch.bfloat16 if kind.endswith("bfloat16") else torch.float32
    return torch.tensor(values, dtype=dtype, requires_grad=kind.endswith("grad"))


class TensorAction(Action):
    kind: str
    typed: NDArray
    untyped: Any


class TensorObservation(Observation):
    typed: NDArray | None = None
    untyped: Any = None


class TensorEnvironment(Environment):
    def reset(self, start=None):
        return TensorObservation(untyped=start)

    def step(self, action):
        made = tensor(action.kind, (action.typed + action.untyped[0]).tolist())
        return TensorObservation(
            typed=made, untyped=(made,), metadata={"a": [made]}, reward=made[0], done=made[0] > 0
        )

    @property
    def state(self):
        return State()


app = create_app(TensorEnvironment, TensorAction, TensorObservation, "tensors")
