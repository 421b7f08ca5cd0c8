"""When a journal asks for a checkpoint, on a clock that the test moves."""

import types

import pytest

from openenv.core.client import journal
from openenv.core.protocol import codec, rows
from openenv.core.protocol.messages import Reply, Request

STEP = Request("step", 1, {"action": 0})


@pytest.mark.parametrize(
    ("checkpoint_seconds", "steps"),
    [(1 / 1024, 1000), (1 / 8, 6401), (3, 150 * 1024 + 1)],
)
def test_a_slow_checkpoint_is_taken_less_often(monkeypatch, checkpoint_seconds, steps):
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(journal, "monotonic", lambda: clock.now)
    monkeypatch.setattr(journal.Journal, "_booked", 0.0)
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


@pytest.mark.parametrize("sessions", [1, 16])
def test_the_sessions_of_a_vector_together_spend_a_fiftieth_on_checkpoints(monkeypatch, sessions):
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(journal, "monotonic", lambda: clock.now)
    monkeypatch.setattr(journal.Journal, "_booked", 0.0)
    taken = {journal.Journal(): 0 for _ in range(sessions)}
    sent, received = codec.encode(STEP), codec.encode(Reply(1, b""))
    while clock.now < 4000:
        clock.now += 1
        for kept in taken:
            if kept.add_step(STEP, sent, received):
                clock.now += 1
                kept.start_from([(0, "restore", b"state")], 2**20)
                taken[kept] += 1
    assert 70 <= sum(taken.values()) <= 4000 / 50 + sessions
    assert max(taken.values()) - min(taken.values()) <= 1


@pytest.mark.parametrize(
    ("orders", "notes", "compared"),
    [
        ({"resets": [{}, {}]}, {}, [False, False]),
        ({"phases": bytes([rows.RUNNING, rows.ENDED])}, {}, [True, False]),
        ({"phases": bytes(2)}, {"finals": [[0, [], [], {}]]}, [False, True]),
        ({"phases": bytes(2)}, {}, [True, True]),
    ],
)
def test_a_replay_compares_everything_but_the_info_of_a_reset(orders, notes, compared):
    request = Request("group_reset" if "resets" in orders else "group_step", 1, orders)
    form = rows.RowFormat([("drawn", "int", None)])

    def digest(at=0, reward=0.0, drawn=0, text="", shown=b"ab"):
        table = [form.pack(0.0, False, False, {"drawn": 0})[0]] * 2
        table[at] = form.pack(reward, False, False, {"drawn": drawn})[0]
        infos = [[one, {"text": text if one == at else ""}] for one in range(2)]
        data = bytes(2), b"".join(table), [shown], notes | {"infos": infos}
        return journal.digest(request, codec.encode(Reply(1, data)))

    assert [digest(at, drawn=1) != digest() for at in range(2)] == compared
    assert [digest(at, text="x") != digest() for at in range(2)] == compared
    assert digest() not in (digest(0, reward=1.0), digest(1, reward=1.0), digest(shown=b"ac"))
