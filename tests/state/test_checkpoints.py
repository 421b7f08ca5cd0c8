"""Checkpoints of an author's environment: what they hold, and which are refused."""

import asyncio
import pickle

import numpy as np
import pytest

from openenv import GenericEnvClient
from openenv.core.client import flow
from openenv.core.client_flows import ClientFlows
from openenv.core.protocol import checkpoint
from openenv.errors import EnvError, InvalidRequest, Unsupported
from tests.state.playing import WALK, continues, same, session

SMALL = ("--max-message-mb", "0.5", "--max-snapshot-mb", "0.1", "--isolation", "none")


def test_a_checkpoint_holds_the_settings_and_the_last_result(url_of):
    with session(url_of(WALK)) as env, session(url_of(WALK, *SMALL), transport="http") as other:
        assert env.describe().export == "direct"
        assert other.restore(env.checkpoint()) is None
        env.reset(seed=1, stride=3)
        result = env.step({"by": 2})
        assert type(result.observation["trail"]) is tuple
        assert same(other.restore(bytearray(env.checkpoint())), result)
        assert other.describe().settings == {"stride": 3}
        continues(env, other, lambda _: {"by": 1}, 35)


@pytest.mark.parametrize("saver_has_arrays", [False, True])
def test_each_client_gets_the_result_in_its_own_form(url_of, saver_has_arrays):
    with session(url_of(WALK), arrays=saver_has_arrays) as env:
        env.reset(seed=1)
        trail = env.step({"by": 2}).observation["trail"]
        for arrays, kind in ((False, list), (True, tuple)):
            with session(url_of(WALK), arrays=arrays) as other:
                assert other.restore(env.checkpoint()).observation["trail"] == kind(trail)


def test_the_async_client_has_the_same_calls(url_of):
    async def play():
        async with GenericEnvClient(url_of(WALK)) as env:
            await env.reset(seed=1)
            data = await env.checkpoint()
            [(_, child)] = await env.expand([(await env.snapshot(), {"by": 1})])
            await env.step({"by": 3})
            await env.restore(data)
            assert same(await env.step({"by": 1}), child)

    asyncio.run(play())


def changed(data, **fields):
    saved = checkpoint.read(data, 2**30)
    for name, value in fields.items():
        setattr(saved, name, value)
    return checkpoint.write(saved)


REFUSED = {
    "empty": (lambda data: b"", "damaged", "ends after 0 bytes"),
    "cut": (lambda data: data[:-1], "damaged", r"has [\d,]+ bytes, and not"),
    "longer": (lambda data: data + b"\n", "damaged", r"has [\d,]+ bytes, and not"),
    "one bit": (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "damaged", "checksum"),
    "as text": (lambda data: data.replace(b"\r\n", b"\n"), "damaged", "does not start as one"),
    "pickle": (lambda data: pickle.dumps(data), "damaged", "is no checkpoint"),
    "no result": (lambda data: changed(data, result={"done": 1}), "damaged", "observation"),
    "later": (lambda data: data[:8] + b"\2" + data[9:], "format", "version 2 of the format"),
    "unpacks": (lambda data: changed(data, state=np.zeros(2**20)), "too_large", "limit of 0.5 MiB"),
    "other": (lambda data: changed(data, environment="go"), "environment", "'go', and not 'walk'"),
    "class": (lambda data: changed(data, environment_class="Run"), "environment", "'Run'"),
    "setting": (lambda data: changed(data, settings={"stride": "x"}), "state", "stride"),
    "halfway": (
        lambda data: changed(data, state={"trail": [9], "stride": 9}),
        "state",
        "KeyError: 'random'",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_checkpoint_is_refused_by_name_and_the_session_is_unchanged(url_of, case):
    spoil, cause, words = REFUSED[case]
    with session(url_of(WALK, *SMALL)) as env:
        env.reset(seed=1, stride=5)
        bad = spoil(env.checkpoint())
        env.reset(seed=2, stride=2)
        env.step({"by": 1})
        before = env.checkpoint()
        with pytest.raises(InvalidRequest, match=words) as caught:
            env.restore(bad)
        assert caught.value.details["checkpoint"] == cause
        assert env.checkpoint() == before


def test_a_checkpoint_over_the_limit_of_a_message_is_refused(url_of):
    with session(url_of(WALK, *SMALL)) as env:
        env.reset()
        before = env.checkpoint()
        with pytest.raises(InvalidRequest, match="over the limit of 0.5 MiB"):  # noqa: RUF043
            env.restore(changed(before, state=bytes(2**20)))
        assert env.checkpoint() == before


def test_inherited_methods_do_not_count(url_of):
    with session(url_of("tests.state.authored:longer")) as env:
        env.reset()
        assert env.describe().export is None
        with pytest.raises(Unsupported, match="LongerWalk only inherits export_state"):
            env.checkpoint()


@pytest.mark.extended
def test_a_state_that_is_not_data_is_named(url_of):
    with session(url_of("tests.state.authored:objects")) as env:
        env.reset()
        for call in (env.checkpoint, env.snapshot):
            with pytest.raises(EnvError, match=r"state\['random'\] is a Random"):
                call()


def test_each_member_of_a_group_has_its_own_checkpoint(url_of):
    def call(env, *calls):
        asked = ClientFlows(env.async_client).ask("group_call", {"size": 2, "calls": list(calls)})
        return [reply["data"] for reply in flow.run(asked)]

    with session(url_of(WALK)) as env, session(url_of(WALK)) as other:
        call(env, [0, "reset", {"seed": 0}], [1, "reset", {"seed": 1, "stride": 7}])
        steps = [0, "step", {"by": 1}], [1, "step", {"by": 2}]
        results = call(env, *steps)
        saved = call(env, [0, "checkpoint", None], [1, "checkpoint", None])
        assert call(other, [0, "restore", saved[0]], [1, "restore", saved[1]]) == results
        assert call(other, *steps) == call(env, *steps)
