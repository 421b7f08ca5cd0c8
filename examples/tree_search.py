"""Monte Carlo tree search on a served game, with `snapshot`, `expand` and `restore`.

The search never holds a board. A node is a handle to a state on the server, so it would work the
same for any game of two players in which a step's reward is that of the player who moved.
"""

from __future__ import annotations

import argparse
import math
import random
from dataclasses import dataclass, field

from chess_env import ChessAction, ChessEnv
from openenv.core import StepResult

PUZZLE = "kbK5/pp6/1P6/8/8/8/8/R7 w - - 0 1"
EXPLORATION = 1.4


@dataclass
class Node:
    """A position. Its values are for the player who moved into it."""

    handle: str
    result: StepResult
    move: str | None = None
    children: list[Node] = field(default_factory=list)
    visits: int = 0
    total: float = 0.0
    #: The exact value, once the game has ended here or the children decide it.
    proven: float | None = None


def select(parent: Node) -> Node:
    """Return the undecided child with the highest upper confidence bound."""

    def bound(child: Node) -> float:
        if not child.visits:
            return math.inf
        doubt = math.sqrt(math.log(parent.visits) / child.visits)
        return child.total / child.visits + EXPLORATION * doubt

    return max((child for child in parent.children if child.proven is None), key=bound)


def expand(env, node: Node) -> None:
    """Make all of a node's children, in one call."""
    moves = node.result.observation.legal_moves
    made = env.expand([(node.handle, ChessAction(move=move)) for move in moves])
    node.children = [
        Node(handle, result, move, proven=result.reward if result.done else None)
        for move, (handle, result) in zip(moves, made, strict=True)
    ]


def play_out(env, node: Node, chance: random.Random) -> float:
    """Play at random from a node to the end, and return the node's value in that game."""
    result, sign = env.restore(node.handle), 1
    while not result.done:
        move = chance.choice(result.observation.legal_moves)
        result, sign = env.step(ChessAction(move=move)), -sign
    return sign * result.reward


def simulate(env, root: Node, chance: random.Random) -> None:
    """Go down to a leaf, expand it, play it out, and carry its value back up."""
    path = [root]
    while path[-1].children:
        path.append(select(path[-1]))
    expand(env, path[-1])
    value = play_out(env, path[-1], chance)
    for node in reversed(path):
        proofs = [child.proven for child in node.children]
        if 1 in proofs or None not in proofs:
            value = node.proven = -max(proof for proof in proofs if proof is not None)
        node.visits += 1
        node.total += value
        value = -value


def search(env, start: StepResult, simulations: int, seed: int = 0) -> Node:
    """Return the best child of the session's present position, in which the game goes on."""
    root, chance = Node(env.snapshot(), start), random.Random(seed)
    while root.proven is None and root.visits < simulations:
        simulate(env, root, chance)
    env.restore(root.handle)
    unreleased = [root]
    while unreleased:
        env.release((node := unreleased.pop()).handle)
        unreleased += node.children
    return max(root.children, key=lambda child: (child.proven or 0, child.visits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fen", nargs="?", default=PUZZLE)
    parser.add_argument("--horizon", type=int, default=3, help="half-moves until a draw")
    parser.add_argument("--simulations", type=int, default=2000)
    given = parser.parse_args()
    with ChessEnv.local().sync() as env:
        start = env.reset(fen=given.fen, opponent=None, max_moves=given.horizon)
        if start.done:
            parser.error("the game is over in that position")
        best = search(env, start, max(1, given.simulations))
        side = env.state().current_player.title()
    print(f"{side} {'mates with' if best.proven == 1 else 'plays'} {best.move}")


if __name__ == "__main__":
    main()
