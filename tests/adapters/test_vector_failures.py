"""Crashes, errors and Ctrl-C in the middle of a batch."""

import os
import re
import signal
import sys
import threading

import numpy as np
import pytest

import openenv
from openenv.errors import EnvError, InvalidRequest, SessionLost
from tests.adapters.zoo import Clock
from tests.support.servers import wait_until

WALK = Clock.WALK


def counts(result):
    return result[0][:, 0].tolist()


@pytest.fixture
def clocks(served, closing, tmp_path):
    def build(*arguments, **keywords):
        url = served("Clock-v0")
        envs = closing(openenv.make_vec(url, 3, *arguments, gate=str(tmp_path), **keywords))
        envs.reset(seed=0)
        return envs

    return build


@pytest.mark.parametrize(
    ("action", "error", "cause"),
    [(Clock.CRASH, SessionLost, "SIGABRT"), (Clock.RAISE, EnvError, "no dividing today")],
)
def test_a_crash_names_its_member_and_loses_no_other_result(clocks, action, error, cause):
    envs = clocks(stride=10)
    with pytest.raises(error, match=f"Member 1: .*{cause}") as raised:
        envs.step([WALK, action, WALK])
    assert raised.value.details["member"] == 1
    with pytest.raises(InvalidRequest, match="not collected: 0, 2"):
        envs.step([WALK] * 3)
    others = envs.recv()
    assert (others[4]["env_id"].tolist(), counts(others)) == ([0, 2], [10, 10])
    with pytest.raises(InvalidRequest, match=r"Member 1: .*cannot be trusted"):
        envs.step([WALK] * 3)
    assert counts(envs.reset(options={"reset_mask": np.array([False, True, False])})) == [10, 0, 10]
    assert counts(envs.step([WALK] * 3)) == [20, 10, 20]


def test_a_full_reset_recovers_from_several_crashes(clocks):
    envs = clocks()
    with pytest.raises(SessionLost, match=r"Member 0: .*failed too: 2"):
        envs.step([Clock.CRASH, WALK, Clock.RAISE])
    assert counts(envs.reset()) == [0, 0, 0]
    assert counts(envs.step([WALK] * 3)) == [1, 1, 1]


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
@pytest.mark.parametrize(("action", "cause"), [(Clock.CRASH, "SIGABRT"), (Clock.RAISE, "dividing")])
def test_a_restart_is_a_truncation_while_the_others_carry_on(clocks, mode, action, cause):
    envs = clocks(mode, on_crash="restart", stride=10, max_episode_steps=9)
    envs.step([WALK] * 3)
    _, rewards, terminated, truncated, info = result = envs.step([WALK, action, WALK])
    assert (rewards.tolist(), terminated.any()) == ([1, 0, 1], False)
    assert truncated.tolist() == info["_crash"].tolist() == [False, True, False]
    assert cause in info["crash"][1]
    if mode == "same_step":
        assert (counts(result), info["final_obs"][1][0]) == ([20, 0, 20], 10)
        assert cause in info["final_info"]["crash"][1]
    else:
        assert counts(result) == [20, 10, 20]
    if mode == "disabled":
        envs.reset(options={"reset_mask": truncated})
    after = envs.step([WALK] * 3)
    assert counts(after) == [30, 0 if mode == "next_step" else 10, 30]
    assert "crash" not in after[4]
    assert counts(envs.step([WALK] * 3))[1] == (10 if mode == "next_step" else 20)


def test_a_seeded_run_stays_seeded_through_a_restart(clocks):
    runs = [clocks("same_step", on_crash="restart") for _ in range(2)]
    np.testing.assert_array_equal(*(envs.step([WALK, Clock.CRASH, WALK])[0] for envs in runs))


def test_a_crash_in_an_autoreset_is_restarted_too(clocks):
    envs = clocks("same_step", on_crash="restart")
    _, _, terminated, _, info = result = envs.step([WALK, Clock.SPOIL, WALK])
    assert (counts(result), terminated[1]) == ([1, 0, 1], True)
    assert "SIGABRT" in info["crash"][1]


def test_a_member_that_cannot_restart_raises(clocks, tmp_path):
    envs = clocks("same_step", on_crash="restart")
    (tmp_path / "broken").touch()
    with pytest.raises(SessionLost, match="Member 2"):
        envs.step([WALK, WALK, Clock.CRASH])


def test_after_ctrl_c_no_reply_reaches_a_later_call(clocks, tmp_path):
    envs = clocks()

    def press_ctrl_c():
        wait_until((tmp_path / "waiting").exists)
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=press_ctrl_c).start()
        envs.step([WALK, WALK, Clock.WAIT])
    with pytest.raises(InvalidRequest, match="interrupted"):
        envs.step([WALK] * 3)
    (tmp_path / "open").touch()
    assert counts(envs.reset()) == [0, 0, 0]
    assert counts(envs.step([WALK] * 3)) == [1, 1, 1]


def interrupt_at(line, call):
    """Raise KeyboardInterrupt at the adapters' nth line. Return whether the call got that far."""
    left = line

    def trace(frame, event, argument):
        nonlocal left
        if not re.search(
            r"openenv.(adapters|vector|core.client.short_path)", frame.f_code.co_filename
        ):
            return None
        left -= event == "line"
        if left == 0:
            left = -1
            raise KeyboardInterrupt
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


def test_wherever_ctrl_c_strikes_no_step_goes_missing_unnoticed(clocks):
    envs = clocks(max_episode_steps=None)
    line = 1
    while interrupt_at(line, lambda: envs.step([WALK] * 3)):
        try:
            seen = counts(envs.step([WALK] * 3))
        except InvalidRequest:
            seen = None
        assert seen in (None, [1, 1, 1]), f"line {line}"
        assert counts(envs.reset()) == [0, 0, 0], f"line {line}"
        line += 1
    assert line > 50
