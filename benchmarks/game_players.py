"""Contenders that play random legal moves. EnvPool's interpreter imports this too."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import numpy as np

from benchmarks.players import Steps


def entry(function: Any, *arguments: Any, python: Any = sys.executable) -> tuple[Any, ...]:
    """Return one of these players as a race takes it."""
    return python, f"{__name__}:{function.__name__}", *arguments


def legal(masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a legal action for each row, or any where the game is over."""
    rows, width = masks.shape
    cells = np.flatnonzero(masks.view(bool))
    starts = np.searchsorted(cells, np.arange(rows + 1) * width)
    picks = starts[:-1] + (rng.random(rows) * np.diff(starts)).astype(int)
    return np.append(cells, 0)[picks] % width


def our_steps(target: str, count: int, settings: dict[str, Any]) -> Steps:
    import openenv

    with openenv.make_vec(target, count, **settings) as envs:
        rng, (seen, _) = np.random.default_rng(0), envs.reset(seed=0)
        while True:
            seen = envs.step(legal(seen["action_mask"], rng))[0]
            yield count


def our_nodes(
    target: str, members: int, count: int, settings: dict[str, Any], release: bool = True
) -> Steps:
    """Play whole games by `expand` alone, so that its positions are like those of `step`."""
    import openenv

    with openenv.make_vec(target, members, **settings) as envs:
        rng, (seen, _) = np.random.default_rng(0), envs.reset(seed=0)
        roots = envs.snapshot().repeat(count // members)
        first = seen["action_mask"].repeat(count // members, axis=0)
        handles, masks = roots, first
        while True:
            made, seen, _, terminated, truncated, _ = envs.expand(handles, legal(masks, rng))
            over, masks = terminated | truncated, seen["action_mask"]
            if release:
                envs.release(np.concatenate([handles[handles != roots], made[over]]))
            handles, masks[over] = np.where(over, roots, made), first[over]
            yield count


def envpool_chess(count: int) -> Steps:
    import envpool

    with contextlib.closing(envpool.make_gymnasium("Chess-v1", num_envs=count)) as envs:
        rng, (_, info) = np.random.default_rng(0), envs.reset()
        while True:
            info = envs.step(legal(info["legal_action_mask"], rng))[4]
            yield count


def pyspiel_steps(name: str, count: int) -> Steps:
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
        actions = legal(masks, rng)
        yield count
