"""How close `openenv eval` comes to the time that its endpoint alone takes."""

from __future__ import annotations

import importlib
import tempfile
import time
from collections.abc import Iterator, Sequence

from benchmarks.report import table
from openenv.evaluation import Model, evaluate
from tests.support.endpoint import calls, running_endpoint
from tests.support.servers import running_server

_REPLY_S = 1.0
_GROUP = 8


def _rows(at_once: int, lengths: Sequence[int]) -> Iterator[Sequence[object]]:
    importlib.import_module("openai")  # Imports and the server's start are not timed.
    reply = calls(("step", {"value": 1}))
    with (
        running_server("benchmarks.empty:app", "--max-sessions", str(at_once)) as server,
        running_endpoint(lambda request: time.sleep(_REPLY_S) or reply) as endpoint,
    ):
        model = Model("stand-in", endpoint.url, api_key="none")
        size = {"tasks": at_once // _GROUP, "rollouts": _GROUP, "concurrency": at_once}
        for turns in lengths:
            with tempfile.TemporaryDirectory() as out:
                started = time.perf_counter()
                summary = evaluate(server.url, out, model, max_steps=turns, **size)
                seconds = time.perf_counter() - started
            assert (summary["errors"], summary["mean_steps"]) == (0, turns), summary
            ratio = seconds / (turns * _REPLY_S)
            yield at_once, turns, f"{seconds:.1f}", f"{ratio:.2f}"


def evaluation(at_once: int = 256, lengths: Sequence[int] = (1, 10, 30)) -> None:
    """Time whole evaluations, from the first session to the report, for rollouts of each length."""
    table(
        f"openenv eval, in groups of {_GROUP}, with a stand-in that takes {_REPLY_S:g} s a reply",
        ["Rollouts at once", "Turns", "Seconds", "Times the ideal"],
        _rows(at_once, lengths),
    )
