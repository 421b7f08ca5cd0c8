"""Vectors of OpenSpiel's games against a plain loop, and ``expand`` against ``step``."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.racing import Pair, heat
from benchmarks.report import ratio_row, table


def _legal(masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a legal action for each row, or any where the game is over."""
    rows, actions = np.nonzero(masks.view(bool))
    counts = np.bincount(rows, minlength=len(masks))
    picks = np.cumsum(counts) - counts + (rng.random(len(masks)) * counts).astype(int)
    return actions[np.minimum(picks, len(actions) - 1)] if len(actions) else counts


def our_steps(target: str, count: int, settings: dict[str, Any]) -> Iterator[int]:
    import openenv

    with openenv.make_vec(target, count, **settings) as envs:
        rng, (seen, _) = np.random.default_rng(0), envs.reset(seed=0)
        while True:
            seen = envs.step(_legal(seen["action_mask"], rng))[0]
            yield count


def our_nodes(target: str, members: int, count: int, settings: dict[str, Any]) -> Iterator[int]:
    """Walk down from the roots, and release each level. A walk that ends starts at its root."""
    import openenv

    with openenv.make_vec(target, members, **settings) as envs:
        rng, (seen, _) = np.random.default_rng(0), envs.reset(seed=0)
        roots = envs.snapshot().repeat(count // members)
        first = seen["action_mask"].repeat(count // members, axis=0)
        handles, masks = roots, first
        while True:
            made, seen, _, terminated, truncated, _ = envs.expand(handles, _legal(masks, rng))
            over, masks = terminated | truncated, seen["action_mask"]
            envs.release(np.concatenate([handles[handles != roots], made[over]]))
            handles, masks[over] = np.where(over, roots, made), first[over]
            yield count


def pyspiel_steps(name: str, count: int) -> Iterator[int]:
    """Fill the arrays that a vector returns, and reset a game in the step after its end."""
    import pyspiel
    from open_spiel.python.observation import make_observation  # type: ignore[import-untyped]

    game, rng = pyspiel.load_game(name), np.random.default_rng(0)
    observer, states = make_observation(game), [game.new_initial_state() for _ in range(count)]
    ended, actions = np.ones(count, bool), np.zeros(count, int)
    while True:
        seen = np.empty((count, observer.tensor.size), np.float32)
        masks = np.zeros((count, game.num_distinct_actions()), np.int8)
        rewards, reward = np.zeros((count, game.num_players())), np.zeros(count)
        to_play = np.empty(count, int)
        for at, (action, over) in enumerate(zip(actions.tolist(), ended.tolist(), strict=True)):
            if over:
                state, mover = game.new_initial_state(), 1
                states[at] = state
            else:
                state = states[at]
                mover = state.current_player()
                state.apply_action(action)
                rewards[at] = earned = state.rewards()
                reward[at] = earned[mover]
            ended[at] = over = state.is_terminal()
            to_play[at] = player = 1 - mover if over else state.current_player()
            observer.set_from(state, player)
            seen[at] = observer.tensor
            masks[at].put(state.legal_actions(), 1)
        actions = _legal(masks, rng)
        yield count


def _player(function: Any, *arguments: Any) -> tuple[Any, ...]:
    return sys.executable, f"benchmarks.self_play:{function.__name__}", *arguments


def _openspiel(name: str, title: str) -> list[Pair]:
    target = f"openspiel:{name}"
    steps, nodes = _player(our_steps, target, 256, {}), _player(our_nodes, target, 256, 256, {})
    loop = _player(pyspiel_steps, name, 256)
    return [
        Pair(f"{name}-step", f"256 games of {title}", "A plain loop over pyspiel", steps, loop),
        Pair(f"{name}-expand", "`expand` of 256 nodes", "That vector's `step`", nodes, steps),
    ]


def self_play() -> None:
    heats = _openspiel("go", "Go"), _openspiel("connect_four", "Connect Four")
    table(
        "Self-play and search, in moves per second",
        ("Row", "Work", "Against", "Ours", "Theirs", "Ratio (range)"),
        (
            [pair.name, *ratio_row(pair.work, pair.against, ours, theirs)]
            for pairs in heats
            for pair, ours, theirs in heat(pairs)
        ),
    )
