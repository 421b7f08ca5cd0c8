"""One suite for all the providers, each on its real engine."""

import hashlib
import random
import signal
from urllib.parse import urlsplit

import psutil
import pytest

from atari_env import AtariAction, AtariEnv
from atari_env.server.atari_environment import AtariEnvironment
from openenv.core import GenericEnvClient
from openenv.core.containers.runtime import LocalProcessProvider
from openenv.errors import ProviderError, SessionLost, Unauthorized
from tests.containers import engines
from tests.providers.support import (
    PROBE,
    ask,
    await_playing,
    eventually,
    marked_processes,
    openenv,
    owner_program,
    start_probe,
    where,
)

EPISODE = {"game_name": "breakout", "repeat_action_probability": 0.25, "noop_max": 30}
AWKWARD_TEXT = """a "b" 'c' $HOME $(PROBE_MARK) $$ {{.Node.ID}} \\n é=1\nsecond line """


def play(reset, step, seed):
    """Return a whole episode: a digest of each frame, with its reward and lives."""
    actions = random.Random(0)
    seen = [reset(seed=seed, **EPISODE)]
    while not seen[-1].done:
        seen.append(step(AtariAction(action_id=actions.choice(seen[-1].legal_actions))))
    return [(hashlib.sha256(o.screen.tobytes()).hexdigest(), o.reward or 0, o.lives) for o in seen]


@pytest.fixture(scope="module")
def episode_in_process():
    env = AtariEnvironment()
    episode = play(env.reset, env.step, seed=7)
    assert len(episode) > 100
    assert episode != play(env.reset, env.step, seed=8)
    return episode


def test_a_seeded_episode_is_identical(kind, atari_image, episode_in_process, leftovers):
    starting = AtariEnv.from_docker_image(
        kind.image(atari_image), provider=kind.cls(), env_vars=leftovers.env_vars
    )
    with starting.sync() as env:
        episode = play(
            lambda **options: env.reset(**options).observation,
            lambda action: env.step(action).observation,
            seed=7,
        )
        assert leftovers()
    assert episode == episode_in_process


def test_sessions_spread_over_replicas_and_outlive_one(kind, probe_image, leftovers):
    provider = kind.for_probe(replicas=2, env_vars=leftovers.env_vars)
    with start_probe(provider, kind.image(probe_image), reconnect_timeout_s=5) as first:
        endpoints = provider.endpoints()
        assert len(set(endpoints)) == 2
        sessions = [first, *(first.new_session() for _ in range(3))]
        places = [where(session) for session in sessions]
        assert sorted(map(places.count, places)) == [2, 2, 2, 2]

        with pytest.raises(SessionLost):
            ask(first, "kill_server")
        for session, place in zip(sessions[1:], places[1:], strict=True):
            if place == places[0]:
                with pytest.raises(SessionLost):
                    ask(session, "count")
            else:
                assert ask(session, "count") == 1
        sessions += [first.new_session() for _ in range(2)]
        for session in sessions:
            where(session)
            assert ask(session, "count") == 1
        for session in sessions[1:]:
            session.close()


def test_variables_and_limits_reach_the_server(kind, probe_image, leftovers):
    provider = kind.for_probe(
        replicas=1, cpu_limit=1, memory_limit="400m", env_vars={"KEPT": 1, "TEXT": "replaced"}
    )
    env_vars = {**leftovers.env_vars, "TEXT": AWKWARD_TEXT}
    with start_probe(provider, kind.image(probe_image), env_vars=env_vars) as env:
        env.reset()
        assert ask(env, "variable", "TEXT") == AWKWARD_TEXT
        assert ask(env, "variable", "KEPT") == "1"
        assert ask(env, "cores") == 1
        if kind.runs_images:
            assert ask(env, "privileges") == {"uid": 1000, "capabilities": 0}
        ask(env, "start_daemon")
        with pytest.raises(SessionLost):
            ask(env, "hold_memory", 600)


def listening_at(url):
    """Return the addresses to which this machine's sockets on the URL's port are bound."""
    port = urlsplit(url).port
    sockets = [one for one in psutil.net_connections() if one.status == psutil.CONN_LISTEN]
    return {one.laddr.ip for one in sockets if one.laddr.port == port}


def test_it_listens_on_loopback_or_asks_for_a_token(kind, probe_image):
    provider = kind.for_probe(replicas=1)
    with start_probe(provider, kind.image(probe_image)) as env:
        env.reset()
        (url,) = provider.endpoints()
        eventually(lambda: "Serving probe_env" in provider.logs()[0])
        if kind.name in ("process", "uv", "docker"):
            # The URL would say 127.0.0.1 of a server on 0.0.0.0 too.
            assert listening_at(url) == {"127.0.0.1"}
        else:
            if kind.name == "kubernetes":  # The port that is forwarded to the pod.
                assert listening_at(url) == {"127.0.0.1"}
            assert len(provider.token) >= 32
            with pytest.raises(Unauthorized):
                GenericEnvClient(base_url=url).reset()


def test_a_process_that_listens_beyond_loopback_asks_for_a_token():
    provider = LocalProcessProvider(PROBE, host="0.0.0.0")
    with start_probe(provider):
        assert listening_at(provider.base_url) == {"0.0.0.0"}
        with pytest.raises(Unauthorized):
            GenericEnvClient(base_url=provider.base_url).reset()


def test_a_server_that_dies_at_start_is_reported_at_once(kind, probe_image, leftovers):
    provider = kind.for_probe(env_vars={**leftovers.env_vars, "PROBE_START": "die"})
    with pytest.raises(ProviderError, match=r"(?s)exited with code 3.*cannot find its data"):
        start_probe(provider, kind.image(probe_image)).reset()


def test_a_server_that_never_answers_is_removed(kind, probe_image, leftovers):
    env_vars = {**leftovers.env_vars, "PROBE_START": "hang"}
    provider = kind.for_probe(env_vars=env_vars, start_timeout_s=3)
    with pytest.raises(ProviderError, match=r"not ready after 3 s.*start_timeout_s"):
        start_probe(provider, kind.image(probe_image)).reset()


def test_a_missing_image_or_target_is_reported_at_once(kind):
    # The name points at a closed port on loopback, so that no registry is asked.
    image = "127.0.0.1:9/no-such-env:latest"
    provider = kind.cls() if kind.runs_images else kind.cls("no_such_env")
    fix = "openenv build|Push it" if kind.runs_images else "Unknown target 'no_such_env'"
    with pytest.raises(ProviderError, match=fix) as raised:
        start_probe(provider, image).reset()
    assert not isinstance(raised.value, TimeoutError)


def test_an_exit_without_close_leaves_nothing(kind, probe_image, leftovers):
    with owner_program(kind.source_for_probe(), leftovers.env_vars, kind.image(probe_image)) as run:
        await_playing(run)
        assert leftovers()
        run.stdin.close()
        assert run.wait(120) == 0


@pytest.mark.parametrize("moment", ["starting", "playing"])
def test_ctrl_c_leaves_nothing(kind, probe_image, leftovers, moment):
    env_vars = {**leftovers.env_vars, "PROBE_START": "hang" if moment == "starting" else ""}
    with owner_program(kind.source_for_probe(), env_vars, kind.image(probe_image)) as run:
        if moment == "playing":
            await_playing(run)
        eventually(
            lambda: (
                engines.pods()
                or marked_processes(env_vars["PROBE_MARK"])
                or (
                    engines.HAS_DOCKER
                    and engines.docker().containers.list(filters={"label": engines.OWNED})
                )
            )
        )
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 130


def test_clean_removes_what_a_killed_program_left(kind, probe_image, leftovers):
    with owner_program(kind.source_for_probe(), leftovers.env_vars, kind.image(probe_image)) as run:
        await_playing(run)
        running = {one for one in leftovers() if not one.startswith("process")}
        openenv("clean")
        assert leftovers() and running <= leftovers()
        run.kill()
        run.wait()
    if kind.runs_images:
        assert "Would remove" in openenv("clean", "--dry-run").stdout
        assert "Removed" in openenv("clean").stdout
    elif kind.name == "ray":
        # The servers end by themselves, but Ray gives the actor no time to delete its folder.
        eventually(lambda: not marked_processes(leftovers.env_vars["PROBE_MARK"]))
        eventually(lambda: openenv("clean") and not leftovers())
    eventually(lambda: not leftovers())
