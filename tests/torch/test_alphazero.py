"""The single-file AlphaZero example."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import openenv
from chess_env.encoding import index_to_move
from tests.support.servers import ROOT

pytestmark = pytest.mark.slow

SHORT = (
    "--game chess_env --set max_moves=6 --games 2 --test-games 2 --simulations 4 --updates 2 "
    "--batch-size 8 --width 8"
)
MATES = {"6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1": "a1a8", "r3k3/8/8/8/8/8/5PPP/6K1 b - - 0 1": "a8a1"}


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "alphazero.py")))


def test_a_resumed_run_on_chess_is_the_same_run(example, tmp_path, monkeypatch, capsys):
    import torch

    monkeypatch.setenv("OPENENV_EXPOSE", "")  # The example sets it.

    def run(folder, flags):
        command = ["alphazero.py", *f"{SHORT} {flags}".split(), "--out", str(tmp_path / folder)]
        monkeypatch.setattr("sys.argv", command)
        example.main()
        return torch.load(tmp_path / folder / "checkpoint.pt", weights_only=True)

    whole, half = run("whole", "--iterations 2"), run("resumed", "--iterations 1")
    capsys.readouterr()
    resumed = run("resumed", "--iterations 2")
    assert [line[:12] for line in capsys.readouterr().out.splitlines()] == ["iteration 2:"]
    assert resumed["curve"] == whole["curve"] and len(whole["replay"][0]) == 2 * 2 * 6
    for name, weights in whole["network"].items():
        assert weights.equal(resumed["network"][name]) and not weights.equal(half["network"][name])


def test_the_search_finds_either_players_mate(example):
    import torch

    torch.manual_seed(0)
    with openenv.make_vec("chess_env", 2, opponent=None, text=False) as envs:
        seen, info = envs.reset(options=[{"fen": fen} for fen in MATES])
        boards, masks = example.inputs_of(seen, info)
        network = example.Network(boards.shape[1], masks.shape[1], 8)
        torch.nn.init.zeros_(network.value.weight), torch.nn.init.zeros_(network.value.bias)
        args = SimpleNamespace(simulations=60, exploration=1.5, dice=False)
        visits = example.search(envs, network, seen, info, np.zeros(2, bool), args)
    assert visits.sum(1).tolist() == [60, 60]
    assert list(map(index_to_move, visits.argmax(1), MATES)) == list(MATES.values())


def test_the_search_does_not_see_the_rolls_to_come(example, monkeypatch):
    monkeypatch.setenv("OPENENV_EXPOSE", "reseed")
    args = SimpleNamespace(
        simulations=2, exploration=1.5, dice=example.has_dice("openspiel:pig", {})
    )
    with openenv.make_vec("openspiel:pig", 60, num_workers=1) as envs:
        seen, info = envs.reset(seed=0)
        boards, masks = example.inputs_of(seen, info)
        network, roll = example.Network(boards.shape[1], masks.shape[1], 8), np.zeros(60, int)
        foreseen = envs.expand(envs.snapshot(), roll)[1]["observation"]
        example.search(envs, network, seen, info, np.zeros(60, bool), args)
        rolled = envs.step(roll)[0]["observation"]
    assert 3 < (foreseen == rolled).reshape(60, -1).all(1).sum() < 20  # It is one in six.


@pytest.mark.parametrize(
    ("game", "why"), [("kuhn_poker", "do not see everything"), ("2048", "what the other loses")]
)
def test_a_game_that_the_method_does_not_fit_is_refused(example, game, why):
    with pytest.raises(SystemExit, match=why):
        example.has_dice(f"openspiel:{game}", {})
