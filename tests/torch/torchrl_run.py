"""Saves some collectors and the batches that follow, and is then killed."""

import os
import signal
import sys
from pathlib import Path

import torch
from tensordict.nn import TensorDictModule
from torchrl import envs
from torchrl.collectors import Collector
from torchrl.modules import MLP, MaskedCategorical, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from openenv.adapters.torchrl import make_env

RUNS = ("cartpole", "chess")


class Flat(torch.nn.Linear):
    def forward(self, seen):
        return super().forward(seen.float().reshape(-1, self.in_features))


def actor(inputs):
    network = TensorDictModule(torch.nn.Linear(inputs, 2), ["observation"], ["logits"])
    return ProbabilisticActor(
        network,
        ["logits"],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )


def collector(name):
    """Its policy has new weights each time, and draws its actions."""
    if name == "chess":
        env = make_env("chess_env", 2, opponent="random", max_moves=9, strict_moves=True)
        network = TensorDictModule(
            torch.nn.Sequential(Flat(113 * 64, 4), torch.nn.Linear(4, 4672)), ["planes"], ["logits"]
        )
        policy = ProbabilisticActor(
            network,
            {"logits": "logits", "mask": "action_mask"},
            distribution_class=MaskedCategorical,
        )
        return Collector(env, policy, frames_per_batch=14, total_frames=56)
    frames = envs.CatFrames(2, dim=-1, in_keys=["observation"])
    env = envs.TransformedEnv(
        make_env("gym:CartPole-v1", 3), envs.Compose(frames, envs.RewardSum())
    )
    return Collector(env, actor(8), frames_per_batch=75, total_frames=300, max_frames_per_traj=20)


def ppo(env):
    """Train on CartPole, and return each batch's steps for each episode that ended."""
    env.set_seed(0)
    torch.manual_seed(0)
    policy, critic = actor(4), ValueOperator(MLP(4, 1, num_cells=[32]))
    loss, estimate = ClipPPOLoss(policy, critic), GAE(gamma=0.98, lmbda=0.9, value_network=critic)
    optimizer, curve = torch.optim.Adam(loss.parameters(), 0.02), []
    for batch in Collector(env, policy, frames_per_batch=1024, total_frames=8192):
        curve.append(1024 / max(1, int(batch["next", "done"].sum())))
        with torch.no_grad():
            estimate(batch)
        for _ in range(10):
            losses = loss(batch)
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"]).backward()
            optimizer.step()
    return curve


if __name__ == "__main__":
    for name in RUNS:
        running = collector(name)
        batches = iter(running)
        next(batches)
        torch.save(running.state_dict(), Path(sys.argv[1], f"{name}.pt"))
        torch.save(list(batches), Path(sys.argv[1], f"{name}-after.pt"))
    os.kill(os.getpid(), signal.SIGKILL)
