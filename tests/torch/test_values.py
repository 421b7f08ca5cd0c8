"""PyTorch's and JAX's arrays are data, wherever they stand."""

import gymnasium
import numpy as np
import pytest

import openenv
from tests.support.servers import running_server
from tests.torch.tensor_env import TARGET, tensor

pytestmark = pytest.mark.slow
KINDS = ["torch", "torch grad", "torch bfloat16", "jax", "jax bfloat16"]


@pytest.fixture(scope="module")
def clients():
    with running_server(TARGET) as server:
        with openenv.GenericEnvClient(server.url, arrays=True).sync() as env:
            with openenv.GenericEnvClient(server.url).sync() as plain:
                yield env, plain


@pytest.mark.parametrize("kind", KINDS)
def test_tensors_arrive_as_numpy_arrays(clients, kind):
    env, plain = clients
    sent = tensor(kind, [1.5, -2.0])
    start = env.reset(start=sent).observation["untyped"]
    np.testing.assert_array_equal(start, np.float32([1.5, -2]), strict=True)
    action = {"kind": kind, "typed": sent, "untyped": (sent,)}
    for client, expected in ((env, np.float32([3, -4])), (plain, [3.0, -4.0])):
        result = client.step(action)
        assert (result.reward, result.done) == (3.0, True)
        fields = result.observation
        for found in (fields["typed"], fields["untyped"][0], fields["metadata"]["a"][0]):
            assert type(found) is type(expected)
            np.testing.assert_array_equal(found, expected, strict=True)


def test_a_gymnasium_environment_in_jax_plays_as_in_process():
    name = "tests.torch.jax_gym:JaxDrift-v0"
    with gymnasium.make(name, disable_env_checker=True) as theirs:
        with openenv.make(f"gym:{name}") as ours:
            pairs = [(ours.reset(seed=3), theirs.reset(seed=3))]
            pairs += [(ours.step(action), theirs.step(action)) for action in (0, 1, 1)]
    for served, direct in pairs:
        assert type(served[0]) is np.ndarray
        np.testing.assert_array_equal(served[0], np.asarray(direct[0]), strict=True)
        assert served[1:-1] == direct[1:-1]
        for key, value in direct[-1].items():
            np.testing.assert_array_equal(served[-1][key], np.asarray(value), strict=True)
