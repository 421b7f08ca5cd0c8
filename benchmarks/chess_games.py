"""Chess in self-play against EnvPool's, its `expand` against its `step`, and its nodes' memory."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.players import Steps

_GAMES, _NODES = 64, 256


def _chooser() -> Callable[[Any], tuple[Any, Any]]:
    """Return what draws a legal move from each row of masks, and says which rows have one."""
    rng = np.random.default_rng(0)

    def choose(masks: Any) -> tuple[Any, Any]:
        rows, width = masks.shape
        legal = np.append(np.flatnonzero(masks.view(bool)), 0)
        starts = np.searchsorted(legal[:-1], np.arange(rows + 1) * width)
        counts = np.diff(starts)
        return legal[starts[:-1] + (rng.random(rows) * counts).astype(int)] % width, counts > 0

    return choose


def _open(text: bool, games: int = _GAMES) -> Any:
    import openenv

    return openenv.make_vec("chess_env", games, opponent=None, text=text)


def our_steps(text: bool) -> Steps:
    with _open(text) as envs:
        seen, choose = envs.reset(seed=0)[0], _chooser()
        while True:
            seen = envs.step(choose(seen["action_mask"])[0])[0]
            yield _GAMES


def envpool_steps() -> Steps:
    import envpool

    with contextlib.closing(envpool.make_gymnasium("Chess-v1", num_envs=_GAMES)) as envs:
        info, choose = envs.reset()[1], _chooser()
        while True:
            info = envs.step(choose(info["legal_action_mask"])[0])[4]
            yield _GAMES


def _descend(envs: Any, release: bool) -> Steps:
    """Play whole games by `expand` alone, so that its positions are like those of `step`."""
    seen, choose = envs.reset(seed=0)[0], _chooser()
    root, first = envs.snapshot().repeat(_NODES // envs.num_envs), seen["action_mask"][0].copy()
    nodes, masks = root, np.tile(first, (_NODES, 1))
    while True:
        made, seen, _, terminated, truncated, _ = envs.expand(nodes, choose(masks)[0])
        over, masks = terminated | truncated, seen["action_mask"]
        if release:
            envs.release(np.concatenate([nodes[nodes != root], made[over]]))
        nodes, masks[over] = np.where(over, root, made), first
        yield _NODES


def our_nodes(text: bool) -> Steps:
    with _open(text) as envs:
        yield from _descend(envs, release=True)


def _memory(count: int) -> Iterator[list[str]]:
    import psutil

    def resident() -> int:
        return sum(one.memory_info().rss for one in psutil.Process().children(recursive=True))

    for release in (False, True):
        with _open(text=False) as envs:
            steps = _descend(envs, release)
            made, before, grown = next(steps), resident(), []
            for half in (count // 2, count):
                while made < half:
                    made += next(steps)
                grown.append(f"{(resident() - before) / 1e6:,.0f}")
        yield ["Released" if release else "Kept", f"{made:,}", *grown]


def chess() -> None:
    # EnvPool's interpreter imports this module too, and has none of these modules' libraries.
    from benchmarks.peers import ENVPOOL, envpool_python
    from benchmarks.racing import Pair, heat, options
    from benchmarks.report import ratio_row, table

    envpool, pairs = (envpool_python, f"{__name__}:envpool_steps"), []
    against = f"`Chess-v1` in {ENVPOOL.replace('envpool==', 'EnvPool ')}"
    for name, text in (("text", True), ("arrays", False)):
        steps = sys.executable, f"{__name__}:our_steps", text
        nodes = sys.executable, f"{__name__}:our_nodes", text
        games = f"{_GAMES} games in self-play, `text={text}`"
        search = f"`expand` and `release` of {_NODES} nodes"
        pairs.append(Pair(f"step-{name}", games, against, steps, envpool))
        pairs.append(Pair(f"expand-{name}", search, "That vector's `step`", nodes, steps))
    header = ("Row", "Work", "Against", "Ours", "Theirs", "Ratio (range)")
    if any(part in pair.name for pair in pairs for part in options.rows):
        rows = ([one.name, *ratio_row(one.work, one.against, *got)] for one, *got in heat(pairs))
        table("Chess, in moves per second", header, rows)
    if any(part in "memory" for part in options.rows):
        options.measured += 1
        columns = ("Nodes", "Made", "Workers' growth halfway, MB", "At the end, MB")
        table("Chess's nodes", columns, _memory(100_000 if options.short else 1_000_000))
