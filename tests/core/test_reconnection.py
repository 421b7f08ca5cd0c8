import asyncio
import itertools
import sys
import threading
import time

import httpx
import pytest

from openenv.errors import CallTimeout, InvalidRequest, SessionLost
from tests.support.counter import TARGET, CounterEnv
from tests.support.relay import Relay
from tests.support.servers import running_server, running_uvicorn, wait_until

STEPS = 10_000


def check(number, result):
    observation = result.observation
    assert (observation.steps, observation.echo) == (number, number)
    assert observation.total == number * (number + 1) // 2


@pytest.mark.extended
def test_blocking_steps_are_all_right_through_random_cuts(server):
    with Relay(server.port, cut_within=30_000) as relay, CounterEnv(relay.url).sync() as env:
        env.reset()
        for number in range(1, STEPS + 1):
            check(number, env.step({"add": number, "echo": number}))
    assert relay.cuts > 80


@pytest.mark.extended
async def test_async_steps_are_all_right_through_random_cuts(server):
    with Relay(server.port, cut_within=30_000, seed=1) as relay:
        async with CounterEnv(relay.url) as env:
            await env.reset()
            for number in range(1, STEPS + 1):
                check(number, await env.step({"add": number, "echo": number}))
    assert relay.cuts > 80


@pytest.mark.extended
def test_every_operation_is_exact_when_handshakes_are_cut_too(route):
    server, keywords = route
    with Relay(server.port, cut_within=2_000) as relay:
        with CounterEnv(relay.url, **keywords).sync() as env:
            env.reset()
            for number in range(1, 61):
                handle = env.snapshot()
                env.step({"add": -1000})
                env.restore(handle)
                env.release(handle)
                check(number, env.step({"add": number, "echo": number}))
                if number % 10 == 0:
                    with env.fork() as twin:
                        assert twin.state().step_count == number
        assert relay.cuts > 30


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_step_runs_once_whichever_message_is_lost(route, relay, lost):
    with CounterEnv(relay.url, **route[1]).sync() as env:
        env.reset()
        relay.cut_at = lost
        assert env.step({}).observation.steps == 1
        assert (relay.cuts, env.state().step_count) == (1, 1)


@pytest.mark.parametrize("status", [403, 404, 429, 502])
def test_a_proxys_passing_refusal_neither_fails_nor_doubles_a_step(route, relay, status):
    with CounterEnv(relay.url, **route[1]).sync() as env:
        env.reset()
        relay.statuses = [status, status]
        relay.cut()
        assert env.step({}).observation.steps == env.state().step_count == 1
        assert not relay.statuses


def test_a_cut_during_a_step_does_not_run_it_again(route, relay, tmp_path):
    started = tmp_path / "started"
    cutter = threading.Thread(target=lambda: wait_until(started.exists) and relay.cut())
    with CounterEnv(relay.url, **route[1]).sync() as env:
        cutter.start()
        assert env.step({"stunt": "announce", "echo": [str(started), 0.5]}).observation.steps == 1
        assert env.state().step_count == 1
    cutter.join()


def test_a_link_that_goes_silent_is_replaced(route, relay):
    with CounterEnv(relay.url, websocket_ping_interval_s=0.1, **route[1]).sync() as env:
        env.reset()
        relay.stall()
        assert env.step({}).observation.steps == 1


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])
def test_an_exception_from_a_signal_is_harmless_wherever_it_strikes(handover_server, kind):
    """Python runs a signal's handler on entering a function, and on returning from one in C."""

    def strike(frame, event, argument):
        nonlocal countdown
        if event in ("call", "c_return") and "/openenv/core/" in frame.f_code.co_filename:
            countdown -= not frame.f_code.co_filename.endswith("polling.py")
            if not countdown:
                raise kind

    with CounterEnv(handover_server.url, message_timeout_s=10).sync() as env:
        for point in itertools.count(1):
            env.reset()
            countdown, struck = point, False
            try:
                sys.setprofile(strike)
                env.step({"add": 1})
            except kind:
                struck = True
            finally:
                sys.setprofile(None)
            assert struck == (countdown == 0), point
            after = [env.step({"add": 10, "echo": echo}).observation for echo in "ab"]
            assert [one.echo for one in after] == ["a", "b"], point
            assert after[1].total in (20, 21), point
            if not struck:
                break
    assert point > 30


def test_a_long_step_keeps_its_link(handover_server):
    options = {"websocket_ping_interval_s": 0.1, "reconnect_timeout_s": 0.2}
    with CounterEnv(handover_server.url, **options).sync() as env:
        env.reset()
        link = env.async_client._connection.session.link
        assert env.step({"stunt": "hold_gil", "echo": 1}).observation.steps == 1
        assert env.async_client._connection.session.link is link


def test_past_the_reconnect_timeout_only_a_reset_carries_on(route, relay):
    with CounterEnv(relay.url, reconnect_timeout_s=0.2, **route[1]).sync() as env:
        env.reset(scale=3)
        relay.refusing = True
        relay.cut()
        with pytest.raises(SessionLost, match=r"not back within 0\.2 s"):
            env.step({})
        relay.refusing = False
        with pytest.raises(InvalidRequest):
            env.reset(start=-1)
        for call in (lambda: env.step({}), env.state, env.fork):
            with pytest.raises(SessionLost, match="Call reset"):
                call()
        env.reset()
        assert env.step({}).observation.total == 3


def test_a_restarted_server_is_never_stepped_unannounced():
    with running_server(TARGET) as first:
        stepping, resetting = CounterEnv(first.url), CounterEnv(first.url, transport="http")
        stepping.reset(scale=4)
        resetting.reset(scale=5)
        first.process.kill()
    with running_server(TARGET, "--port", first.port), stepping, resetting:
        with pytest.raises(SessionLost, match="restarted"):
            stepping.step({})
        assert "restarted" in httpx.post(f"{first.url}/step", json={"action": {}}).text
        for env, scale in ((stepping, 4), (resetting, 5)):
            env.reset()
            assert env.step({}).observation.total == scale


def test_a_timed_out_call_cannot_leak_its_reply(route):
    with CounterEnv(route[0].url, message_timeout_s=1, **route[1]).sync() as env:
        with pytest.raises(CallTimeout) as caught:
            env.step({"sleep": 1.2, "echo": "late"})
        assert isinstance(caught.value, TimeoutError)
        while True:
            try:
                observation = env.step({"echo": "mine"}).observation
                break
            except CallTimeout:  # On a busy machine, the late step may take longer still.
                pass
        assert observation.echo == "mine"
        assert observation.steps == env.state().step_count >= 2


async def test_a_cancelled_call_cannot_leak_its_reply(route):
    async with CounterEnv(route[0].url, **route[1]) as env:
        await env.reset()
        running = asyncio.create_task(env.step({"sleep": 0.3, "echo": "late"}))
        queued = asyncio.create_task(env.step({"add": 100}))
        await asyncio.sleep(0.05)
        running.cancel()
        queued.cancel()
        observation = (await env.step({"echo": "mine"})).observation
        assert (observation.echo, observation.total) == ("mine", 2)


@pytest.mark.extended
async def test_idle_and_blocked_clients_keep_their_episodes():
    """The server's patience is cut to a second or two, so a short wait stands for an hour."""
    pings = ("--ws-ping-interval", "0.2", "--ws-ping-timeout", "0.2")
    with running_uvicorn(TARGET, *pings, env={"OPENENV_SESSION_TIMEOUT": "2"}) as server:
        clients = [CounterEnv(server.url, transport=way) for way in ("ws", "http", "ws")]
        for env in clients:
            await env.reset(start=7)
        under_way = asyncio.create_task(clients[2].step({"add": 0, "sleep": 0.1}))
        await asyncio.sleep(0)
        time.sleep(5)
        await under_way
        for env in clients:
            assert (await env.step({})).observation.total == 8
            await env.close()


def test_with_pings_off_an_open_link_keeps_the_episode_and_nothing_else_is_sent():
    with running_server(TARGET, "--session-timeout", "0.3") as server, Relay(server.port) as relay:
        with CounterEnv(relay.url, websocket_ping_interval_s=None).sync() as env:
            env.reset(start=7)
            time.sleep(1)
            assert env.step({"sleep": 0.5}).observation.total == 8
            assert relay.connections == 1
