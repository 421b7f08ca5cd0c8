"""``snapshot``, ``expand``, ``restore`` and ``release`` on a vector."""

import numpy as np
import psutil
import pytest

import openenv
from chess_env import ChessAction, ChessEnv
from openenv.errors import CapacityReached, InvalidRequest, SessionLost
from openenv.recording import record, replay
from tests.multi_agent.test_vectors import GAMES
from tests.recovery.support import flows_of, kill_worker_of, worker_of

KIWIPETE = "r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R3K2R w KQkq - 0 1"
TIC_TAC_TOE = "openspiel:tic_tac_toe"
SEARCHED = {name: game[:2] for name, game in GAMES.items()} | {
    "pig": ("openspiel:pig", {"winscore": 10}),
    "chess": ("chess_env", {"opponent": None, "max_moves": 8}),
    "chess-opponent": ("chess_env", {"opponent": "random", "max_moves": 12}),
    "cartpole": ("gym:CartPole-v1", {}),
}


def choose(envs, seen, rng):
    if not isinstance(seen, dict):
        return rng.integers(2, size=len(seen))
    return (seen["action_mask"] * (1 + rng.random(seen["action_mask"].shape))).argmax(1)


@pytest.mark.parametrize("kind", SEARCHED)
def test_a_node_is_what_its_member_would_have_become(served, kind):
    (target, settings), rng = SEARCHED[kind], np.random.default_rng(0)
    with openenv.make_vec(served(target), 3, num_workers=2, **settings) as envs:
        seen, _ = envs.reset(seed=3)
        seen = envs.step(choose(envs, seen, rng))[0]
        path, moves, results = [envs.snapshot()], [], []
        while not (results and (results[-1][2] | results[-1][3]).any()):
            moves.append(choose(envs, results[-1][0] if results else seen, rng))
            handles, *result = envs.expand(path[-1], moves[-1])
            path.append(handles)
            results.append(result)
        for move, result in zip(moves, results, strict=True):  # The members have not moved.
            np.testing.assert_equal(list(envs.step(move)), result)
        with pytest.raises(InvalidRequest, match="episode has ended"):
            ended = (results[-1][2] | results[-1][3]).reshape(3, -1)[:, 0]
            envs.expand(path[-1][ended], moves[-1].reshape(3, -1)[ended].ravel())

        np.testing.assert_equal(envs.restore(path[0])[0], seen)
        np.testing.assert_equal(list(envs.step(moves[0])), results[0])
        # Each member takes up a node that another worker holds.
        envs.restore(path[-2][::-1])
        by_game = moves[-1].reshape(3, -1)[::-1].ravel()
        stepped, expected = envs.step(by_game), results[-1]
        for ours, theirs in zip(stepped[:4], expected[:4], strict=True):
            if isinstance(ours, dict):
                ours, theirs = ours["action_mask"], theirs["action_mask"]
            np.testing.assert_equal(ours.reshape(3, -1)[::-1], theirs.reshape(3, -1))


def test_perft_gives_the_published_counts(served):
    """The counts are those of https://www.chessprogramming.org/Perft_Results."""
    counts, checks, mates = np.zeros((4, 2), int), np.zeros((3, 2), int), np.zeros((3, 2), int)

    def descend(handles, masks, roots, depth):
        parents, actions = np.nonzero(masks)
        for some in np.array_split(np.arange(len(parents)), len(parents) // 500 + 1):
            made, seen, rewards, _, _, info = envs.expand(handles[parents[some]], actions[some])
            own, legal = roots[parents[some]], seen["action_mask"]
            np.add.at(counts[depth], own, 1)
            np.add.at(checks[depth], own, info["is_check"])
            np.add.at(mates[depth], own, rewards == 1)
            if depth < 2:
                descend(made, legal, own, depth + 1)
            else:
                np.add.at(counts[3], own, [np.count_nonzero(mask) for mask in legal])
            envs.release(made)

    with openenv.make_vec(served("chess_env"), 2, num_workers=2, opponent=None, text=False) as envs:
        seen, _ = envs.reset(options=[None, {"fen": KIWIPETE}])
        descend(envs.snapshot(), seen["action_mask"], np.arange(2), 0)
    assert counts.T.tolist() == [[20, 400, 8902, 197_281], [48, 2039, 97_862, 4_085_603]]
    assert checks.T.tolist() == [[0, 0, 12], [0, 3, 993]]
    assert mates.T.tolist() == [[0, 0, 0], [0, 0, 1]]


def test_every_game_of_tic_tac_toe_that_ends_in_five_moves(served):
    with openenv.make_vec(served(TIC_TAC_TOE), 1) as envs:
        seen, handles = envs.reset()[0], envs.snapshot()
        for _ in range(5):  # The last level takes several messages.
            parents, actions = np.nonzero(seen["action_mask"])
            handles, seen, rewards, ended, _, info = envs.expand(handles[parents], actions)
        assert len(set(handles.tolist())) == 15120 and rewards.sum() == ended.sum() == 1440
        assert info["rewards"].sum(0).tolist() == [1440, -1440] and info["to_play"].all()


@pytest.mark.parametrize("kind", ["turns", "zoo-turns", "chess", "chess-opponent"])
def test_an_illegal_action_names_its_node(served, kind):
    target, settings = SEARCHED[kind]
    with openenv.make_vec(served(target), 2, num_workers=2, **settings) as envs:
        seen, handles = envs.reset(seed=0)[0], envs.snapshot()
        while seen["action_mask"].all():
            handles, seen, *_ = envs.expand(handles, [0, 0])
        legal, illegal = seen["action_mask"][0].argmax(), seen["action_mask"][1].argmin()
        with pytest.raises(InvalidRequest, match=r"^Node 2: ") as caught:
            envs.expand(handles[[0, 0, 1]], [legal, legal, illegal])
        assert caught.value.details == {"node": 2, "handle": handles[1]}
        with pytest.raises(InvalidRequest, match=r"^Node 1: Invalid action"):
            envs.expand(handles, [legal, 10**6])


def test_a_stale_handle_is_never_another_node(served):
    url = served(TIC_TAC_TOE)
    with openenv.make_vec(url, 2, num_workers=2, on_crash="recover") as envs:
        envs.reset()
        released = envs.snapshot()
        envs.release(released)
        envs.release(released)
        lost = envs.snapshot()
        kill_worker_of(flows_of(envs, 1))
        live = envs.snapshot()
        with openenv.make_vec(url, 2, num_workers=2) as other:
            other.reset()
            foreign = other.snapshot()
        for stale in (released[0], lost[1], foreign[0], 0, -1):
            with pytest.raises(InvalidRequest, match=r"^Node 1: Its handle is stale"):
                envs.expand([lost[0], stale], [0, 0])
            with pytest.raises(InvalidRequest, match=r"^Node 0: Its handle is stale"):
                envs.restore([stale, live[1]])
        with pytest.raises(InvalidRequest, match="64-bit integers"):
            envs.release(live.astype(float))
        assert envs.step([0, 1])[4]["to_play"].tolist() == [1, 1]
        made, seen, *_ = envs.expand([], [])
        assert made.shape == (0,) and seen["action_mask"].shape == (0, 9)


@pytest.mark.parametrize("call", ["expand", "restore", "release"])
def test_a_node_whose_worker_has_died_is_named(served, call):
    with openenv.make_vec(served(TIC_TAC_TOE), 2, num_workers=2) as envs:
        envs.reset()
        handles = envs.snapshot()
        kill_worker_of(flows_of(envs, 1))
        if call == "release":
            envs.release(handles[1])
        else:
            with pytest.raises(SessionLost, match=r"^Node 1: It was lost .* SIGKILL") as caught:
                envs.expand(handles, [0, 0]) if call == "expand" else envs.restore(handles)
            assert caught.value.details["handle"] == handles[1]
        assert envs.expand(handles[:1], [4])[1]["action_mask"].sum() == 8
        with pytest.raises(SessionLost, match=r"^Member 1: "):
            envs.step([0, 0])


def test_a_snapshot_reports_the_death_of_a_worker_that_is_not_the_first(served):
    with openenv.make_vec(served(TIC_TAC_TOE), 2, num_workers=2) as envs:
        envs.reset()
        kill_worker_of(flows_of(envs, 1))
        with pytest.raises(SessionLost, match="SIGKILL"):
            envs.snapshot()


def test_a_worker_does_not_grow_while_its_nodes_are_released(served):
    with openenv.make_vec(served("chess_env"), 1, opponent=None, text=False) as envs:
        first, root = envs.reset()[0]["action_mask"], envs.snapshot()
        worker = psutil.Process(worker_of(flows_of(envs)))

        def grow(release):
            """Make the same 3,000 nodes or so, and return the worker's size."""
            rng, handles, masks, made = np.random.default_rng(0), root.repeat(100), first, []
            for _ in range(30):
                actions = (masks * rng.random((len(handles), masks.shape[1]), "f")).argmax(1)
                handles, seen, _, ended, *_ = envs.expand(handles, actions)
                made.append(handles)
                handles, masks = handles[~ended], seen["action_mask"][~ended]
            if release:
                envs.release(np.concatenate(made))
            return worker.memory_info().rss

        freed, kept = ([grow(release) for _ in range(6)] for release in (True, False))
        assert freed[-1] - freed[1] < (kept[-1] - kept[1]) / 4


def test_released_nodes_and_those_of_a_failed_call_leave_their_room(served):
    with openenv.make_vec(served(TIC_TAC_TOE, "--max-snapshots", "10"), 1) as envs:
        envs.reset()
        roots = envs.snapshot().repeat(9)
        for _ in range(3):
            made = envs.expand(roots, np.arange(9))[0]
            envs.release(made[1:])
            with pytest.raises(CapacityReached, match=r"^Node 8: .*--max-snapshots"):
                envs.expand(roots, np.arange(9))
            envs.release(made[0])


@pytest.mark.parametrize(("game", "moves"), [("go", 300), ("backgammon", 40), ("connect_four", 3)])
def test_openspiels_nodes_take_no_more_memory_than_they_count_for(served, game, moves):
    rng, target = np.random.default_rng(0), served(f"openspiel:{game}", "--max-snapshot-mb", "40")
    with openenv.make_vec(target, 1) as envs:
        seen, _ = envs.reset(seed=0)
        handles = envs.snapshot()
        for _ in range(moves):  # They grow on the way down a tree.
            handles, seen, *_ = envs.expand(handles, choose(envs, seen, rng))
        move = choose(envs, seen, rng)
        worker = psutil.Process(worker_of(flows_of(envs)))
        envs.release(envs.expand(handles.repeat(200), move.repeat(200))[0])
        before = worker.memory_info().rss
        with pytest.raises(CapacityReached, match="max-snapshot-mb"):
            for _ in range(1000):
                envs.expand(handles.repeat(200), move.repeat(200))
        assert 8 << 20 < worker.memory_info().rss - before < 40 << 20


def test_a_client_names_an_illegal_move_and_releases_many(served, tmp_path):
    with ChessEnv(served("chess_env"), recover=True).sync() as env:
        env.reset(opponent=None)
        root = env.snapshot()
        with pytest.raises(InvalidRequest, match=r"^Node 1: .*e2e5") as caught:
            env.expand([(root, ChessAction(move=move)) for move in ("e2e4", "e2e5")])
        assert caught.value.details["node"] == 1
        handles = [one for one, _ in env.expand([(root, ChessAction(move="e2e4"))] * 3)]
        with pytest.raises(InvalidRequest, match="Unknown snapshot"):
            env.release([handles[0], "unknown"])
        env.restore(handles[0])
        with record(env, tmp_path / "run"):
            env.reset()
            handles += [env.snapshot(), env.snapshot()]
            env.release(one for one in [*handles, handles[0]])
        for handle in handles:
            with pytest.raises(InvalidRequest, match="Unknown snapshot"):
                env.restore(handle)
    assert replay(tmp_path / "run", target=served("chess_env")).calls == 5
