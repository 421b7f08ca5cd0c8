"""Train Stable-Baselines3's PPO through a server, or in process for comparison.

pip install stable-baselines3
python examples/train_ppo.py cartpole --curve served.csv
python examples/train_ppo.py cartpole --curve in-process.csv --in-process
python examples/train_ppo.py pong
"""

import argparse
import csv
import statistics
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common import env_util
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy

from openenv.adapters.sb3 import make_vec_env

NUM_ENVS = 8
EVALUATION_EPISODES = 100
# The hyperparameters follow RL Baselines3 Zoo's.
TASKS = {
    "cartpole": {
        "steps": 100_000,
        "ppo": {
            "policy": "MlpPolicy",
            "n_steps": 32,
            "batch_size": 256,
            "n_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.8,
            "learning_rate": lambda left: 1e-3 * left,
            "clip_range": lambda left: 0.2 * left,
        },
    },
    # Enough to see the pipeline work. Learning Pong takes millions of steps.
    "pong": {
        "steps": 8_192,
        "ppo": {
            "policy": "CnnPolicy",
            "n_steps": 128,
            "batch_size": 256,
            "n_epochs": 4,
            "ent_coef": 0.01,
            "learning_rate": 2.5e-4,
            "clip_range": 0.1,
        },
    },
}


def build_envs(task, seed, in_process):
    if task == "pong":
        return make_vec_env("atari_env", NUM_ENVS, seed, game_name="pong", preset="dqn")
    if in_process:
        return env_util.make_vec_env("CartPole-v1", NUM_ENVS, seed)
    return make_vec_env("gym:CartPole-v1", NUM_ENVS, seed)


class Curve(BaseCallback):
    """After each rollout, notes the mean return of the last 100 training episodes."""

    def __init__(self):
        super().__init__()
        self.points = []

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        progress = f"{self.num_timesteps:>9,} steps"
        if episodes := self.model.ep_info_buffer:
            mean = statistics.fmean(episode["r"] for episode in episodes)
            self.points.append((self.num_timesteps, round(mean, 2)))
            progress += f": mean return {mean:7.1f}"
        print(progress, end="\r", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--steps", type=int, help="how long to train")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--in-process", action="store_true", help="CartPole with no server")
    parser.add_argument("--curve", metavar="FILE", help="write the learning curve as CSV")
    args = parser.parse_args()
    if args.in_process and args.task != "cartpole":
        parser.error("--in-process is for cartpole")

    torch.set_num_threads(1)  # Leaves the other cores to the environments.
    task, curve = TASKS[args.task], Curve()
    envs = build_envs(args.task, args.seed, args.in_process)
    try:
        model = PPO(env=envs, seed=args.seed, device="cpu", **task["ppo"])
        started = time.perf_counter()
        model.learn(args.steps or task["steps"], curve)
        print(
            f"\nTrained for {model.num_timesteps:,} steps in {time.perf_counter() - started:.0f} s"
        )
        if args.curve:
            with open(args.curve, "w", newline="") as file:
                csv.writer(file).writerows([("steps", "mean_return"), *curve.points])
        if args.task == "cartpole":
            envs.seed(args.seed + NUM_ENVS)
            mean, spread = evaluate_policy(model, envs, EVALUATION_EPISODES)
            print(f"Mean return over {EVALUATION_EPISODES} new episodes: {mean:.1f} ± {spread:.1f}")
    finally:
        envs.close()


if __name__ == "__main__":
    main()
