"""Environments that use PyTorch or JAX, whose native threads a copied process lacks."""

import pytest

from openenv import GenericEnvClient
from openenv.errors import Unsupported
from tests.copying.scripted import NATIVE_THREAD, Script, ScriptedEnvironment, run, serving_after

pytestmark = pytest.mark.slow

#: So that there is a pool on any machine.
THREADS = {"OMP_NUM_THREADS": "2"}
MATMUL = "import torch; x = torch.ones(400, 400); out = (x @ x).sum().item()"
NETWORK = """
import torch
torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(7200, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=1e-4)
"""
LEARN = """
optimizer.zero_grad(); loss = net(torch.rand(16, 3, 32, 32)).square().mean()
loss.backward(); optimizer.step(); out = [loss.item(), torch.get_num_threads()]
"""
JAX = "import jax.numpy as jnp; out = (jnp.ones((400, 400)) @ jnp.ones((400, 400))).sum().item()"


def in_process(code):
    return ScriptedEnvironment().step(Script(code=code)).out


def connect(server):
    return GenericEnvClient(server.url, message_timeout_s=90, connect_timeout_s=90).sync()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its module has multiplied matrices with PyTorch."""
    with serving_after(MATMUL, tmp_path_factory.mktemp("torch"), THREADS) as one:
        yield one


@pytest.fixture
def env(server):
    with connect(server) as env:
        yield env


def test_a_matmul_at_import_and_in_a_step_of_the_original_and_its_copies(env):
    expected = in_process(MATMUL)
    assert run(env, MATMUL) == expected
    assert run(env, "out = len(os.listdir('/proc/self/task'))") > 1
    handle = env.snapshot()
    with env.fork() as twin:
        assert run(twin, MATMUL) == run(env, MATMUL) == expected
    env.restore(handle)
    assert run(env, MATMUL) == expected


@pytest.mark.parametrize("setup", ["", "torch.set_num_threads(3)"])
def test_a_network_learns_the_same_in_a_copy(env, setup):
    run(env, f"{NETWORK}{setup}{LEARN}")
    with env.new_session() as never_copied:
        run(never_copied, f"{NETWORK}{setup}{LEARN}")
        expected = [run(never_copied, LEARN) for _ in range(3)]
    handle = env.snapshot()
    with env.fork() as twin:
        for one in (twin, env):
            assert [run(one, LEARN) for _ in range(3)] == expected
    env.restore(handle)
    assert run(env, LEARN) == expected[0]


def test_another_thread_is_not_taken_for_one_of_pytorchs(env):
    run(env, "import torch; torch.set_num_threads(3)" + NATIVE_THREAD)
    with pytest.raises(Unsupported, match=r"own threads \(1 named"):
        env.fork()


POOLS_THAT_HANDLE_FORKS = {
    "Arrow": """
import io, pyarrow, pyarrow.parquet
file = io.BytesIO(); pyarrow.parquet.write_table(pyarrow.table({"a": [1], "b": [2]}), file)
out = pyarrow.parquet.read_table(io.BytesIO(file.getvalue())).to_pylist()
""",
    "tokenizers": """
from tokenizers import Tokenizer, models
os.environ.pop("TOKENIZERS_PARALLELISM", None)
out = [one.ids for one in Tokenizer(models.WordLevel({"a": 7}, "a")).encode_batch(["a"] * 64)]
""",
}


@pytest.mark.parametrize("library", POOLS_THAT_HANDLE_FORKS)
def test_pools_that_look_after_forks_themselves_are_no_obstacle(env, library):
    code = POOLS_THAT_HANDLE_FORKS[library]
    expected = run(env, code)
    assert run(env, "out = len(os.listdir('/proc/self/task'))") > 1
    with env.fork() as twin:
        assert run(twin, code) == expected
        with twin.fork() as second:
            assert run(second, code) == run(env, code) == expected


def test_a_tensor_in_shared_memory_is_refused(env):
    run(env, "import torch; t = torch.zeros(4).share_memory_()")
    with pytest.raises(Unsupported, match="shared memory"):
        env.fork()


def test_jax_in_a_step_refuses_copies_and_plays_on(env):
    assert run(env, JAX) == 400**3
    for copy in (env.fork, env.snapshot):
        with pytest.raises(Unsupported, match=r"own threads .*XLA.*before_fork"):
            copy()
    assert run(env, JAX) == 400**3


def test_jax_at_import_falls_back_to_spawning(tmp_path):
    with serving_after(JAX, tmp_path) as server, connect(server) as env:
        assert run(env, JAX) == 400**3
        with pytest.raises(Unsupported, match="importing the environment starts"):
            env.fork()


def test_sessions_fork_after_a_data_set_was_mapped_at_import(tmp_path):
    code = "import datasets; rows = datasets.Dataset.from_dict({'x': [1, 2]}).map(dict)"
    with serving_after(code, tmp_path, {"HF_HUB_OFFLINE": "1"}) as server, connect(server) as env:
        assert "(handover)" in server.log()
        assert run(env, f"{code}; out = len(rows)") == 2
        with env.fork() as copy:
            assert run(copy, f"{code}; out = rows[1]['x']") == 2
