"""AlphaZero for a board game of two players: one of OpenSpiel's, or chess.

    python examples/alphazero.py --game openspiel:tic_tac_toe --out tic-tac-toe
    python examples/alphazero.py --game chess_env --set max_moves=200 --out chess

Each member of a vector plays one game and has one tree. A simulation adds a node to every tree,
with one call of `expand` and one of the network. The same command resumes a run. The method is
that of Silver and others, 2018, https://arxiv.org/abs/1712.01815.
"""

import argparse
import math
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn

import openenv
from openenv.core.inputs import parse_assignments


class Network(nn.Module):
    """Gives a logit for each move, and the result that the player to move can expect."""

    def __init__(self, inputs, moves, width):
        super().__init__()
        # This body fits any board. A large game needs convolutions that are made for its shape.
        self.body = nn.Sequential(
            nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )
        self.policy, self.value = nn.Linear(width, moves), nn.Linear(width, 1)

    def forward(self, boards, masks):
        hidden = self.body(boards.float())
        return self.policy(hidden).masked_fill(~masks, -1e9), self.value(hidden).tanh()[:, 0]


def inputs_of(seen, info):
    """Return the network's inputs. Some games' boards do not show whose turn it is."""
    boards = seen["planes"] if "planes" in seen else seen["observation"]
    turns = info["to_play"].astype(boards.dtype)[:, None]
    boards = np.concatenate([boards.reshape(len(boards), -1), turns], axis=1)
    return torch.from_numpy(boards), torch.from_numpy(seen["action_mask"].astype(bool))


class Node:
    """A position, with the statistics of its legal moves. A finished game has none."""

    def __init__(self, handle, player, moves, priors, rewards, value):
        self.handle, self.player, self.moves, self.priors = handle, player, moves, priors
        # Rewards and values are kept as player 0's, since a player may move twice in a row.
        self.sign = 1 - 2 * player
        self.reward, self.value = rewards[0], self.sign * value
        self.visits, self.totals = np.zeros(len(moves)), np.zeros(len(moves))
        self.children = {}

    def choose(self, exploration):
        """Return the place of the move with the highest PUCT score."""
        means = self.sign * self.totals / np.maximum(self.visits, 1)
        bonuses = self.priors * math.sqrt(1 + self.visits.sum()) / (1 + self.visits)
        return int((means + exploration * bonuses).argmax())


@torch.no_grad()
def new_nodes(network, handles, seen, ended, info):
    """Judge a batch of positions with one call of the network."""
    boards, masks = inputs_of(seen, info)
    logits, values = network(boards, masks)
    priors, values, nodes = logits.softmax(1).numpy(), np.where(ended, 0, values.numpy()), []
    for at, legal in enumerate(masks.numpy() & ~ended[:, None]):
        moves, player = np.flatnonzero(legal), int(info["to_play"][at])
        nodes.append(
            Node(handles[at], player, moves, priors[at, moves], info["rewards"][at], values[at])
        )
    return nodes


def search(envs, network, seen, info, idle, args, rng=None):
    """Return how often each member's search tried each move. With `rng`, its root has noise."""
    handles = [envs.snapshot()]
    roots = new_nodes(network, handles[0], seen, idle, info)
    active = [root for root in roots if len(root.moves)]
    if rng is not None:
        for root in active:
            noise = rng.dirichlet(np.full(len(root.moves), min(1, 10 / len(root.moves))))
            root.priors = 0.75 * root.priors + 0.25 * noise

    for _ in range(args.simulations):
        paths = [descend(root, args.exploration) for root in active]
        edges = [path[-1] for path in paths if path[-1][1] not in path[-1][0].children]
        if edges:
            made, leaves, _, terminated, truncated, facts = envs.expand(
                [node.handle for node, _ in edges], [node.moves[at] for node, at in edges]
            )
            handles.append(made)
            children = new_nodes(network, made, leaves, terminated | truncated, facts)
            for (node, at), child in zip(edges, children, strict=True):
                node.children[at] = child
        for path in paths:
            back_up(path)

    envs.release(np.concatenate(handles))
    if args.dice:
        envs.call("reseed")  # Or the game would roll what the trees have seen.
    visits = np.zeros(seen["action_mask"].shape, np.float32)
    for row, root in zip(visits, roots, strict=True):
        row[root.moves] = root.visits
    return visits


def descend(node, exploration):
    """Return the nodes and the moves that lead to a new position, or to the end of a game."""
    path = []
    while node is not None and len(node.moves):
        path.append((node, node.choose(exploration)))
        node = node.children.get(path[-1][1])
    return path


def back_up(path):
    """Credit the value at the end of a path to each of its moves."""
    node, at = path[-1]
    value = node.children[at].value
    for node, at in reversed(path):
        value += node.children[at].reward
        node.visits[at] += 1
        node.totals[at] += value


def draw(weights, rng):
    """Draw a move for each row, in proportion to its weights."""
    return (weights / rng.exponential(size=weights.shape)).argmax(1)


def play(envs, choose, rng):
    """Play one game on each member, and return each player's returns."""
    seen, info = envs.reset(seed=int(rng.integers(2**31)))
    over, returns = np.zeros(envs.num_envs, bool), np.zeros((envs.num_envs, 2))
    while not over.all():
        # A member whose game is over plays on at random, and none of that is counted.
        moves = np.where(over, draw(seen["action_mask"], rng), choose(seen, info, over))
        seen, _, terminated, truncated, info = envs.step(moves)
        returns[~over] += info["rewards"][~over]
        over |= terminated | truncated
    return returns


def self_play(envs, network, args, rng):
    """Return each position's board and mask, its search's policy, and its player's result."""
    steps = []

    def choose(seen, info, over):
        visits = search(envs, network, seen, info, over, args, rng)
        members = np.flatnonzero(~over)
        boards, masks = inputs_of(seen, info)
        policies = torch.from_numpy(visits[members] / args.simulations)
        steps.append((boards[members], masks[members], policies, members, info["to_play"][members]))
        return draw(visits, rng) if len(steps) <= args.sampled_moves else visits.argmax(1)

    returns = play(envs, choose, rng)
    *inputs, members, players = zip(*steps, strict=True)
    results = returns[np.concatenate(members), np.concatenate(players)]
    return [*map(torch.cat, inputs), torch.from_numpy(results).float()]


def against_random(envs, network, args):
    """Return the wins, draws and losses of the search, which has each seat in half the games."""
    rng, results = np.random.default_rng(args.seed), []
    for first in range(0, args.test_games, envs.num_envs):
        seats = (first + np.arange(envs.num_envs)) % 2

        def choose(seen, info, over, seats=seats):
            ours = info["to_play"] == seats
            visits = search(envs, network, seen, info, over | ~ours, args)
            return np.where(ours, visits.argmax(1), draw(seen["action_mask"], rng))

        results.extend(play(envs, choose, rng)[np.arange(envs.num_envs), seats])
    signs = np.sign(results[: args.test_games])
    return [int((signs == sign).sum()) for sign in (1, 0, -1)]


def train(network, optimizer, replay, args, rng):
    """Fit the policy to the search and the value to the result, and return the mean loss."""
    losses = []
    for _ in range(args.updates):
        rows = torch.from_numpy(rng.integers(len(replay[0]), size=args.batch_size))
        boards, masks, policies, results = (column[rows] for column in replay)
        logits, values = network(boards, masks)
        loss = nn.functional.cross_entropy(logits, policies) + (values - results).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return sum(losses) / len(losses)


def run(envs, args):
    """Alternate self-play and training, from the last saved iteration."""
    torch.manual_seed(args.seed)
    seen, info = envs.reset(seed=args.seed)
    if "to_play" not in info or info["rewards"].shape[1] != 2:
        raise SystemExit(f"{args.game} is not a game in which two players take turns.")
    boards, masks = inputs_of(seen, info)
    network = Network(boards.shape[1], masks.shape[1], args.width)
    optimizer = torch.optim.AdamW(network.parameters(), args.learning_rate)
    path, replay, curve = args.out / "checkpoint.pt", [], []
    kind = [args.game, sorted(args.set), args.width]
    if path.exists():
        saved = torch.load(path, weights_only=True)
        if saved["kind"] != kind:
            raise SystemExit(f"{args.out} has another --game, --set or --width: {saved['kind']}.")
        network.load_state_dict(saved["network"])
        optimizer.load_state_dict(saved["optimizer"])
        optimizer.param_groups[0]["lr"] = args.learning_rate
        replay, curve = saved["replay"], saved["curve"]
    args.out.mkdir(parents=True, exist_ok=True)

    # Iteration 0 only tests the untrained network.
    for iteration in range(len(curve), args.iterations + 1):
        # No game and no generator outlasts its iteration, so a resumed run is the same run.
        rng, loss = np.random.default_rng([args.seed, iteration]), math.nan
        if iteration:
            fresh = self_play(envs, network, args, rng)
            columns = map(torch.cat, zip(replay, fresh, strict=True)) if replay else fresh
            replay = [column[-args.replay_size :].clone() for column in columns]
            loss = train(network, optimizer, replay, args, rng)
        score = against_random(envs, network, args)
        curve.append(",".join(map(str, [iteration, *score, f"{loss:.4f}"])))
        print("iteration {}: +{} ={} -{}, loss {:.3f}".format(iteration, *score, loss), flush=True)

        saved = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
        partial = path.with_suffix(".partial")
        torch.save(saved | {"kind": kind, "replay": replay, "curve": curve}, partial)
        lines = ["iteration,wins,draws,losses,loss", *curve]
        (args.out / "curve.csv").write_text("\n".join(lines) + "\n")
        partial.replace(path)


def has_dice(name, settings):
    """Refuse a game that this method cannot play fairly, and return whether it has chance."""
    if not name.startswith("openspiel:"):
        return False
    from openenv.bridges.openspiel_server import load_game, tidy_name

    parameters = {k: v for k, v in settings.items() if k not in ("text", "information_state")}
    kind = load_game(tidy_name(name.removeprefix("openspiel:")), parameters).get_type()
    if kind.information != kind.Information.PERFECT_INFORMATION:
        raise SystemExit(f"The players of {name} do not see everything, but the search would.")
    if kind.utility != kind.Utility.ZERO_SUM:
        raise SystemExit(f"In {name}, one player does not win what the other loses.")
    return kind.chance_mode != kind.ChanceMode.DETERMINISTIC


def positive(text):
    """Read a whole number from 1 up."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    """Read the command line, open the vector, and run."""
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--game", default="openspiel:tic_tac_toe", help="openspiel:NAME or chess_env")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the game")
    add("--out", type=Path, default=Path("alphazero"), help="for the checkpoint and the curve")
    add("--iterations", type=positive, default=20, help="in all, those before a resume included")
    add("--games", type=positive, default=256, help="played at once, in each iteration")
    add("--test-games", type=positive, default=512, help="against a random player, after each")
    add("--simulations", type=positive, default=16, help="for each move")
    add("--exploration", type=float, default=1.5, help="PUCT's weight on the policy")
    add("--sampled-moves", type=int, default=30, help="a game's first moves, drawn by their visits")
    add("--replay-size", type=positive, default=20_000, help="the positions kept for training")
    add("--updates", type=positive, default=200, help="in each iteration")
    add("--batch-size", type=positive, default=256, help="positions in an update")
    add("--learning-rate", type=float, default=3e-3, help="AdamW's")
    add("--width", type=positive, default=128, help="of the network")
    add("--threads", type=positive, default=1, help="PyTorch's")
    add("--seed", type=int, default=0, help="of the network, the games and the noise")
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    settings = {"opponent": None, "text": False} if args.game == "chess_env" else {}
    settings |= parse_assignments(args.set)
    args.dice = has_dice(args.game, settings)
    os.environ["OPENENV_EXPOSE"] = "reseed"  # The server that make_vec starts allows that call.
    with openenv.make_vec(args.game, args.games, num_workers="auto", **settings) as envs:
        run(envs, args)


if __name__ == "__main__":
    main()
