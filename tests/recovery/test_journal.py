"""When a journal asks for a checkpoint, on a clock that the test moves."""

import types

import pytest

from openenv.core.client import journal
from openenv.core.protocol import codec
from openenv.core.protocol.messages import Reply, Request

STEP = Request("step", 1, {"action": 0})


@pytest.mark.parametrize(
    ("checkpoint_seconds", "steps"),
    [(1 / 1024, 1000), (1 / 8, 6401), (3, 30 * 1024 + 1)],
)
def test_a_slow_checkpoint_is_taken_less_often(monkeypatch, checkpoint_seconds, steps):
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(journal, "monotonic", lambda: clock.now)
    kept = journal.Journal()
    sent, received = codec.encode(STEP), codec.encode(Reply(1, bytes(1000)))

    def steps_until_due():
        start, due = kept.steps, False
        while not due:
            clock.now += 1 / 1024
            due = kept.add_step(STEP, sent, received)
        return kept.steps - start

    assert steps_until_due() == 1000
    clock.now += checkpoint_seconds
    kept.start_from([(0, "restore", b"state")], 2**20)
    assert steps_until_due() == steps
