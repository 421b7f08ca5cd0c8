"""PPO on Atari in one file, with nothing but PyTorch and a served vector.

pip install torch
python examples/ppo_atari.py --game breakout --save breakout.pt

With --save, the same command goes on from where a run was stopped, with the same transitions.

The network is that of Mnih et al. (2015), and the defaults are the Atari values of Schulman et al.
(2017) as CleanRL uses them. The server does the preprocessing. The learner sees clipped rewards and
one life at a time, and the log shows the unclipped scores of whole games.
"""

import argparse
import collections
import statistics
import time
from pathlib import Path

import torch
from torch import nn

import openenv


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--target", default="atari_env", help="or the URL of an Atari server")
    add("--game", default="breakout")
    add("--seed", type=int, default=1)
    add("--total-steps", type=int, default=10_000_000)
    add("--num-envs", type=int, default=8)
    add("--num-steps", type=int, default=128, help="of each environment, between updates")
    add("--epochs", type=int, default=4)
    add("--minibatches", type=int, default=4)
    add("--learning-rate", type=float, default=2.5e-4, help="it falls linearly to zero")
    add("--gamma", type=float, default=0.99)
    add("--gae-lambda", type=float, default=0.95)
    add("--clip", type=float, default=0.1)
    add("--entropy-weight", type=float, default=0.01)
    add("--value-weight", type=float, default=0.5)
    add("--max-grad-norm", type=float, default=0.5)
    add("--save", type=Path, metavar="FILE", help="to save the run in, and to resume it from")
    add("--save-every", type=int, default=10, metavar="UPDATES")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser.parse_args()


def orthogonal(layer, gain=2**0.5):
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class ActorCritic(nn.Module):
    def __init__(self, action_count):
        super().__init__()
        layers = []
        for shape in ((4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
            layers += [orthogonal(nn.Conv2d(*shape)), nn.ReLU()]
        hidden = orthogonal(nn.Linear(64 * 7 * 7, 512))
        self.torso = nn.Sequential(*layers, nn.Flatten(), hidden, nn.ReLU())
        self.policy = orthogonal(nn.Linear(512, action_count), gain=0.01)
        self.value = orthogonal(nn.Linear(512, 1), gain=1)

    def forward(self, frames):
        """Return the distribution of actions and the value, for a batch of uint8 stacks."""
        features = self.torso(frames / 255)
        choices = torch.distributions.Categorical(logits=self.policy(features))
        return choices, self.value(features).squeeze(-1)


@torch.no_grad()
def collect(envs, network, frames, args, scores):
    """Play `num_steps` steps. Return them as flat columns, and the frames to go on from."""

    def tensor(array, dtype=None):
        return torch.as_tensor(array, dtype=dtype, device=args.device)

    steps = []
    for _ in range(args.num_steps):
        seen = tensor(frames)
        choices, value = network(seen)
        action = choices.sample()
        frames, reward, terminated, truncated, info = envs.step(action.cpu().numpy())
        reward = tensor(reward, torch.float32)
        for index in truncated.nonzero()[0]:  # The cap on frames is no ending to learn from.
            reward[index] += args.gamma * network(tensor(info["final_obs"][index][None]))[1][0]
        if "episode" in (final := info.get("final_info", {})):
            scores.extend(final["episode"]["r"][final["_episode"]])
        goes_on = tensor(~(terminated | truncated))
        steps.append((seen, action, choices.log_prob(action), value, reward, goes_on))
    seen, actions, log_probs, values, rewards, goes_on = map(torch.stack, zip(*steps, strict=True))

    advantages = torch.empty_like(rewards)
    later_value, later_advantage = network(tensor(frames))[1], 0
    for step in reversed(range(args.num_steps)):
        discount = args.gamma * goes_on[step]
        surprise = rewards[step] + discount * later_value - values[step]
        advantages[step] = surprise + discount * args.gae_lambda * later_advantage
        later_value, later_advantage = values[step], advantages[step]
    return [one.flatten(0, 1) for one in (seen, actions, log_probs, values, advantages)], frames


def ppo_loss(network, minibatch, args):
    seen, actions, old_log_probs, old_values, advantages = minibatch
    choices, values = network(seen)

    ratios = (choices.log_prob(actions) - old_log_probs).exp()
    scaled = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    gain = torch.minimum(ratios * scaled, ratios.clamp(1 - args.clip, 1 + args.clip) * scaled)

    returns = old_values + advantages
    near_values = values.clamp(old_values - args.clip, old_values + args.clip)
    error = torch.maximum((values - returns) ** 2, (near_values - returns) ** 2) / 2
    return (args.value_weight * error - gain - args.entropy_weight * choices.entropy()).mean()


def save(path, envs, network, optimizer, frames, scores, updates_done):
    run = {
        "envs": envs.state_dict(),
        "network": network.state_dict(),
        "optimizer": optimizer.state_dict(),
        "frames": torch.from_numpy(frames),
        "scores": [float(score) for score in scores],
        "updates_done": updates_done,
        "random": torch.get_rng_state(),
        "cuda_random": torch.cuda.get_rng_state_all(),
    }
    unfinished = path.with_name(path.name + ".part")
    torch.save(run, unfinished)
    unfinished.replace(path)  # A run that is killed while it writes keeps its last save.


def resume(path, envs, network, optimizer, scores):
    """Load what `save` wrote. Return the frames to go on from, and the updates that are done."""
    run = torch.load(path, map_location="cpu")
    envs.load_state_dict(run["envs"])
    network.load_state_dict(run["network"])
    optimizer.load_state_dict(run["optimizer"])
    scores.extend(run["scores"])
    torch.set_rng_state(run["random"])
    torch.cuda.set_rng_state_all(run["cuda_random"][: torch.cuda.device_count()])
    return run["frames"].numpy(), run["updates_done"]


def main():
    args = parse_arguments()
    torch.manual_seed(args.seed)
    # With "same_step", the step that ends an episode already returns the next one's first frames.
    with openenv.make_vec(
        args.target,
        args.num_envs,
        "same_step",
        on_crash="recover",
        game_name=args.game,
        preset="envpool",
        episodic_life=True,
        clip_rewards=True,
    ) as envs:
        network = ActorCritic(int(envs.single_action_space.n)).to(args.device)
        optimizer = torch.optim.Adam(network.parameters(), eps=1e-5)
        batch_size = args.num_envs * args.num_steps
        updates = max(1, args.total_steps // batch_size)
        scores = collections.deque(maxlen=100)
        if args.save and args.save.exists():
            frames, first = resume(args.save, envs, network, optimizer, scores)
            print(f"Resuming from {args.save}, after {first * batch_size:,} steps", flush=True)
        else:
            frames, first = envs.reset(seed=args.seed)[0], 0
        started = time.perf_counter()

        for update in range(first, updates):
            optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - update / updates)
            batch, frames = collect(envs, network, frames, args, scores)
            for _ in range(args.epochs):
                for rows in torch.randperm(batch_size).chunk(args.minibatches):
                    loss = ppo_loss(network, [column[rows] for column in batch], args)
                    optimizer.zero_grad()
                    loss.backward()
                    nn.utils.clip_grad_norm_(network.parameters(), args.max_grad_norm)
                    optimizer.step()

            done = update + 1
            if args.save and (done % args.save_every == 0 or done == updates):
                save(args.save, envs, network, optimizer, frames, scores, done)
            steps = done * batch_size
            speed = (done - first) * batch_size / (time.perf_counter() - started)
            line = f"{steps:,} steps, {speed:,.0f} a second, loss {loss.item():.4f}"
            if scores:
                line += f", mean score {statistics.fmean(scores):.1f} in {len(scores)} games"
            print(line, flush=True)


if __name__ == "__main__":
    main()
