"""Snapshots as data, and `expand` on both kinds of snapshot."""

import psutil
import pytest

from openenv.errors import CapacityReached, EnvError, InvalidRequest
from tests.state.playing import WALK, same, session
from tests.state.test_checkpoints import SMALL

BOTH_KINDS = pytest.mark.parametrize("target", [WALK, "tests.state.authored:longer"])


@BOTH_KINDS
def test_expand_gives_what_restoring_and_stepping_does(url_of, target):
    with session(url_of(target)) as env:
        env.reset(seed=1, stride=2)
        root = env.snapshot()
        here = env.reset(seed=2, stride=5)
        with env.fork() as untouched:
            children = env.expand((root, {"by": by}) for by in (1, 2))
            [(_, grandchild)] = env.expand([(children[0][0], {"by": 3})])
            assert env.expand([]) == []
            assert same(env.restore(env.snapshot()), here)
            assert env.describe().settings == {"stride": 5}
            assert same(env.step({"by": 1}), untouched.step({"by": 1}))
        for by, (handle, result) in zip((2, 1), children[::-1], strict=True):
            env.restore(root)
            assert same(env.step({"by": by}), result)
            assert same(env.restore(handle), result)
        assert same(env.step({"by": 3}), grandchild)
        assert env.describe().settings == {"stride": 2}


@BOTH_KINDS
@pytest.mark.parametrize(
    ("handle", "by", "error"),
    [(None, -1, InvalidRequest), (None, 0, EnvError), ("x", 1, InvalidRequest)],
)
def test_a_node_that_fails_is_named_and_the_session_is_unchanged(url_of, target, handle, by, error):
    with session(url_of(target)) as env:
        env.reset(seed=1)
        root = env.snapshot()
        env.step({"by": 1})
        with env.fork() as untouched:
            with pytest.raises(error) as caught:
                env.expand([(root, {"by": 2}), (handle or root, {"by": by})])
            assert caught.value.details["node"] == 1
            assert same(env.step({"by": 1}), untouched.step({"by": 1}))


def test_snapshots_as_data_make_no_process_and_pass_the_limit_of_those(url_of):
    with session(url_of(WALK)) as env:
        env.reset(seed=1)
        before = set(psutil.Process().children(recursive=True))
        children = env.expand([(env.snapshot(), {"by": 1})] * 300)
        assert len({handle for handle, _ in children}) == 300
        env.restore(children[-1][0])
        assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.extended
def test_a_limit_that_the_owner_has_chosen_counts_them_too(url_of):
    with session(url_of(WALK, "--max-snapshots", "2")) as env:
        env.reset()
        with pytest.raises(CapacityReached, match="limit of 2 snapshots"):
            env.expand([(env.snapshot(), {"by": 1})] * 2)


def test_memory_limits_them_and_a_refused_expand_keeps_none(url_of):
    def fill(env):
        handles = []
        with pytest.raises(CapacityReached, match="--max-snapshot-mb"):
            for _ in range(1000):
                handles.append(env.snapshot())
        return handles

    with session(url_of(WALK, *SMALL)) as env:
        env.reset(seed=1)
        root, *rest = fill(env)
        for handle in rest:
            env.release(handle)
        with pytest.raises(InvalidRequest, match="Unknown snapshot"):
            env.restore(rest[0])
        with pytest.raises(CapacityReached):
            env.expand([(root, {"by": 1})] * 100)
        assert len(fill(env)) == len(rest) > 10


def test_a_fork_has_the_earlier_snapshots_and_none_of_the_later(url_of):
    with session(url_of(WALK)) as env:
        first = env.reset(seed=1)
        earlier = env.snapshot()
        env.step({"by": 1})
        with env.fork() as twin:
            later, _ = env.snapshot(), twin.snapshot()
            assert same(twin.restore(earlier), first)
            with pytest.raises(InvalidRequest, match="Unknown snapshot"):
                twin.restore(later)
