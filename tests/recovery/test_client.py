"""`recover=True`: a client's episode goes on, or ends in an error that names the step."""

import logging
import tracemalloc

import pytest

from openenv.core import GenericEnvClient
from openenv.core.client import journal
from openenv.core.client_flows import ClientFlows
from openenv.core.containers.runtime.local_process import LocalProcessProvider
from openenv.errors import EnvError, InvalidRequest, SessionLost
from tests.recovery.mortal import ABORT, ABORT_ONCE, ENTROPY, RAISE, REFUSE
from tests.recovery.support import EXPORTED, REPLAYED, kill, kill_server_of
from tests.support.servers import running_server, wait_until


@pytest.fixture(params=[REPLAYED, EXPORTED], ids=lambda target: target.rpartition(":")[2])
def url(request, served):
    return served(request.param)


@pytest.fixture
def pair(url):
    """A client that recovers, and one that is left alone."""
    with GenericEnvClient(url, recover=True) as ours, GenericEnvClient(url) as calm:
        yield ours, calm


def kill_worker(env):
    kill(env.state()["pid"])


def agree(pair, *moves):
    ours, calm = pair
    for move in moves:
        assert ours.step({"move": move}) == calm.step({"move": move})


def reset_both(pair, **options):
    ours, calm = pair
    assert ours.reset(**options) == calm.reset(**options)


def test_a_workers_death_is_invisible_but_counted_and_logged(pair, caplog):
    ours, calm = pair
    reset_both(pair, seed=1, salt=5)
    reset_both(pair, seed=2)  # The salt stays.
    agree(pair, 0, 1, 1)
    with caplog.at_level(logging.WARNING, "openenv"):
        kill_worker(ours)
        agree(pair, 1, 0)
    assert "after step 3" in caplog.text and "SIGKILL" in caplog.text
    kill_worker(ours)
    reset_both(pair)  # With no seed, it goes on from the dead worker's stream.
    kill_worker(ours)
    assert ours.describe().settings == calm.describe().settings
    agree(pair, 1)
    assert (ours.recoveries, calm.recoveries) == (3, 0)


def test_a_first_reset_with_no_seed_is_random_and_recovered(url):
    with GenericEnvClient(url, recover=True) as ours, ours.new_session() as other:
        assert ours.reset() != other.reset()
        ours.step({"move": 1})
        with ours.fork() as calm:
            kill_worker(ours)
            agree((ours, calm), 0, 1)
        assert ours.recoveries == 1


def test_refused_and_failed_steps_are_replayed_as_they_went(pair):
    reset_both(pair, seed=1)
    for env in pair:
        with pytest.raises(InvalidRequest):
            env.step({"move": REFUSE})
        with pytest.raises(EnvError):
            env.step({"move": RAISE})
    kill_worker(pair[0])
    agree(pair, 1)


def test_a_step_that_was_cancelled_is_replayed(pair):
    ours, calm = pair
    reset_both(pair, seed=1)
    cancelled = ClientFlows(ours).play("step", {"move": 1})
    next(cancelled)  # It has been sent.
    cancelled.close()
    calm.step({"move": 1})
    kill_worker(ours)
    agree(pair, 1)


def test_a_step_that_kills_once_is_run_again(pair, tmp_path):
    reset_both(pair, seed=1, marker=str(tmp_path / "struck"))
    agree(pair, 1, ABORT_ONCE, 0)
    assert pair[0].recoveries == 1


def test_a_death_in_the_replay_starts_it_again(pair, tmp_path):
    marker = tmp_path / "struck"
    marker.touch()
    reset_both(pair, seed=1, marker=str(marker))
    agree(pair, 1, ABORT_ONCE, 0)
    marker.unlink()
    kill_worker(pair[0])
    agree(pair, 1)
    assert marker.exists() and pair[0].recoveries == 1


def test_a_step_that_kills_twice_is_named(pair):
    ours = pair[0]
    reset_both(pair, seed=1, salt=3)
    agree(pair, 1, 0)
    with pytest.raises(SessionLost, match=r"^Step 3 ended its session twice.*SIGABRT") as lost:
        ours.step({"move": ABORT})
    assert lost.value.details["step"] == 3
    with pytest.raises(SessionLost, match="Call reset"):
        ours.step({"move": 0})
    reset_both(pair, seed=4)
    kill_worker(ours)
    agree(pair, 1)


def test_a_draw_from_urandom_gets_the_error_and_never_another_episode(pair):
    ours = pair[0]
    ours.reset(seed=1)
    for move in (0, ENTROPY, 1):
        ours.step({"move": move})
    kill_worker(ours)
    with pytest.raises(SessionLost, match=r"^Step 2 gave another result") as lost:
        ours.step({"move": 0})
    assert (lost.value.details["step"], ours.recoveries) == (2, 0)
    for call in (ours.state, lambda: ours.step({"move": 0})):
        with pytest.raises(SessionLost, match="Step 2"):
            call()
    reset_both(pair, seed=2)
    ours.step({"move": ENTROPY})
    kill_worker(ours)
    reset_both(pair, seed=3)  # A reset needs nothing of the episode that is lost.


def test_forks_and_restored_snapshots_are_recovered(pair):
    reset_both(pair, seed=1)
    agree(pair, 1)
    handles = [env.snapshot() for env in pair]
    agree(pair, 0, 0)
    with pair[0].fork() as ours, pair[1].fork() as calm:
        kill_worker(ours)
        agree((ours, calm), 1)
        assert (ours.recoveries, pair[0].recoveries) == (1, 0)
    for env, handle in zip(pair, handles, strict=True):
        env.restore(handle)
    agree(pair, 1)
    kill_worker(pair[0])
    agree(pair, 1)
    assert pair[0].restore(handles[0]) == pair[1].restore(handles[1])  # It outlives its worker.
    agree(pair, 0)
    pair[0].release(handles[0])
    with pytest.raises(InvalidRequest, match="snapshot"):
        pair[0].restore(handles[0])


def test_a_death_in_expand_leaves_the_sessions_own_state(pair, tmp_path):
    reset_both(pair, seed=1, marker=str(tmp_path / "struck"))
    roots = [env.snapshot() for env in pair]
    agree(pair, 1)
    moves = 0, ABORT_ONCE, 1

    def expand(at):
        nodes = [(roots[at], {"move": move}) for move in moves]
        return [result for _, result in pair[at].expand(nodes)]

    if pair[0].describe().export:  # It needs the server's own snapshots.
        with pytest.raises(InvalidRequest, match="snapshot"):
            expand(0)
    else:
        assert expand(0) == expand(1)
    agree(pair, 0)


def test_a_closed_session_is_not_recovered(pair):
    ours = pair[0]
    ours.reset(seed=1)
    ours.disconnect()
    with pytest.raises(SessionLost, match="closed its session"):
        ours.step({"move": 0})
    reset_both(pair, seed=2)
    assert ours.recoveries == 0


def test_a_session_that_was_opened_after_a_loss_takes_no_step_before_a_reset(pair):
    reset_both(pair, seed=1)
    for env in pair:
        env.disconnect()
        env.describe()  # It needs no episode, and opens a session.
        with pytest.raises(SessionLost, match=r"closed its session. Call reset"):
            env.step({"move": 1})
    reset_both(pair, seed=1)
    agree(pair, 1)


def test_with_no_export_a_replay_starts_at_the_latest_seeded_reset(served):
    with GenericEnvClient(served(REPLAYED), recover=True) as env:
        for seed in range(3):
            env.reset(seed=seed)
            for _ in range(5):
                env.step({"move": 1})
        kill_worker(env)
        assert env.state()["ran"] == 5


def test_an_endless_episode_keeps_and_replays_a_bounded_number_of_steps(served, monkeypatch):
    monkeypatch.setattr(journal, "PLAY_PER_CHECKPOINT", 0)  # Or the machine's load would decide.
    with GenericEnvClient(served(EXPORTED), arrays=True, recover=True) as env:
        env.reset(seed=1)
        for _ in range(2100):
            env.step({"move": 1})
        kill_worker(env)
        state = env.state()
        assert state["step_count"] == 2100 and state["ran"] < 1000

        tracemalloc.start()
        try:
            for _ in range(50):
                env.step({"move": 1, "padding": bytes(2**20)})
            assert tracemalloc.get_traced_memory()[0] < 16 * 2**20
        finally:
            tracemalloc.stop()


def test_a_restored_checkpoint_is_recovered_and_follows_a_loss(served):
    url = served(EXPORTED)
    with GenericEnvClient(url, recover=True) as ours, GenericEnvClient(url) as calm:
        calm.reset(seed=1, salt=2)
        ours.restore(calm.checkpoint())
        kill_worker(ours)
        agree((ours, calm), 1)
        with pytest.raises(SessionLost):
            ours.step({"move": ABORT})
        ours.restore(calm.checkpoint())
        agree((ours, calm), 1)


def test_with_no_export_the_journal_stops_at_its_limit(served, monkeypatch):
    monkeypatch.setattr(journal, "MAX_BYTES", 2**20)
    with GenericEnvClient(served(REPLAYED), arrays=True, recover=True) as env:
        env.reset(seed=1)
        for _ in range(9):
            env.step({"move": 1, "padding": bytes(2**20)})
        kill_worker(env)
        with pytest.raises(SessionLost, match=r"^Step 10 .* limit of 1 MiB"):
            env.step({"move": 1})


@pytest.mark.extended
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_server_that_we_started_is_started_again(served, replicas):
    provider = LocalProcessProvider(replicas=replicas)
    ours = GenericEnvClient.local(REPLAYED, provider=provider, recover=True)
    with ours, GenericEnvClient(served(REPLAYED)) as calm:
        reset_both((ours, calm), seed=1)
        dead = ours.base_url
        kill_server_of(ClientFlows(ours.sync().async_client))
        agree((ours, calm), 1, 0)
        assert ours.recoveries == 1

        def all_are_back():
            agree((ours, calm), 1)
            return len(provider.endpoints()) == replicas and dead not in provider.endpoints()

        wait_until(all_are_back)


@pytest.mark.extended
def test_a_listed_replica_takes_over_and_with_none_the_error_says_so():
    with running_server(REPLAYED) as first, running_server(REPLAYED) as second:
        urls = [first.url, second.url]
        ours = GenericEnvClient(lambda: urls, recover=True, transport="http", reconnect_timeout_s=1)
        with ours, GenericEnvClient(second.url) as calm:
            reset_both((ours, calm), seed=1)
            kill(first.pid)
            agree((ours, calm), 1, 0)
            kill(second.pid)
            with pytest.raises(SessionLost, match=r"^Step 3 .* no server gave a session"):
                ours.step({"move": 0})
