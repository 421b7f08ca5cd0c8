"""The single-file PPO example."""

import re
import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.servers import ROOT

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "ppo_atari.py"


def test_it_trains_and_logs_whole_unclipped_games():
    flags = "--game asterix --num-envs 2 --num-steps 128 --total-steps 768 --epochs 1"
    done = subprocess.run([sys.executable, EXAMPLE, *flags.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    last = done.stdout.splitlines()[-1]
    found = re.fullmatch(r"768 steps, .*, loss -?[\d.]+, mean score ([\d.]+) in (\d+) games", last)
    # Asterix has three lives and pays 50 at a time, so clipped lives would be many and small.
    assert found and float(found[1]) >= 50 and int(found[2]) <= 4, last


def test_an_update_favours_the_action_with_the_advantage():
    import torch

    example = runpy.run_path(str(EXAMPLE))
    torch.manual_seed(0)
    network, seen = example["ActorCritic"](2), torch.full((2, 4, 84, 84), 90, dtype=torch.uint8)
    actions, args = (
        torch.tensor([0, 1]),
        SimpleNamespace(clip=0.1, value_weight=0, entropy_weight=0),
    )
    with torch.no_grad():
        before, values = network(seen)
    batch = (seen, actions, before.log_prob(actions), values, torch.tensor([-1.0, 1.0]))
    example["ppo_loss"](network, batch, args).backward()
    torch.optim.SGD(network.parameters(), lr=0.01).step()
    assert network(seen)[0].probs[0, 1] > before.probs[0, 1]


def test_a_killed_run_resumes_and_ends_with_the_same_weights(tmp_path):
    import torch

    flags = "--num-envs 2 --num-steps 32 --total-steps 384 --epochs 1 --save-every 1 --device cpu"

    def command(name):
        return [sys.executable, EXAMPLE, *flags.split(), "--save", tmp_path / name]

    subprocess.run(command("whole.pt"), check=True)
    with subprocess.Popen(command("cut.pt"), stdout=subprocess.PIPE, text=True) as run:
        next(line for line in run.stdout if line.startswith("128 steps"))
        run.kill()
    assert torch.load(tmp_path / "cut.pt")["updates_done"] < 6
    assert subprocess.check_output(command("cut.pt"), text=True).startswith("Resuming from")
    whole, cut = (torch.load(tmp_path / name) for name in ("whole.pt", "cut.pt"))
    assert cut["updates_done"] == 6 and torch.equal(whole["frames"], cut["frames"])
    assert all(torch.equal(one, cut["network"][name]) for name, one in whole["network"].items())
