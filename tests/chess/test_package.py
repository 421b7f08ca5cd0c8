"""What the package imports, reads from its variables, and accepts from OpenEnv's server."""

import subprocess
import sys

import pytest

from chess_env import ChessAction, ChessEnv
from chess_env.server.chess_environment import default_settings

MATED = "rnb1kbnr/pppp1ppp/8/4p3/6Pq/5P2/PPPPP2P/RNBQKBNR w KQkq - 1 3"


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_the_client_imports_no_server_library():
    loaded = python("import sys; from chess_env import ChessEnv; print(*sys.modules)").stdout
    assert "chess_env.client" in loaded.split()
    assert not {"chess", "moonfish", "fastapi"} & set(loaded.split())


@pytest.mark.parametrize("library", ["chess", "moonfish"])
def test_a_missing_library_names_the_extra(library):
    run = python(f"import sys; sys.modules[{library!r}] = None; import chess_env.server.app")
    last_line = run.stderr.splitlines()[-1]
    assert last_line.startswith("ModuleNotFoundError: The chess server needs the 'chess' extra")


@pytest.mark.parametrize(
    ("variable", "text"),
    [("CHESS_OPPONENT", "me"), ("CHESS_MAX_MOVES", "many"), ("CHESS_OPPONENT_DEPTH", "9")],
)
def test_a_bad_variable_is_named(monkeypatch, variable, text):
    monkeypatch.setenv(variable, text)
    with pytest.raises(ValueError, match=f"^{variable}='{text}' is not valid: [^\n]*$"):
        default_settings()


def test_the_hooks_speak_openenvs_chess_payloads():
    client = ChessEnv(base_url="http://127.0.0.1:8000")  # It connects only on first use.
    metadata = {"evaluation": -12.5, "fullmove_number": 3, "halfmove_clock": 1, "gamma": 0.99}
    fields = {"fen": MATED, "legal_moves": [], "is_check": True, "result": "0-1"}
    result = client._parse_result(
        {
            "observation": {**fields, "metadata": metadata},
            "reward": -1.0,
            "done": True,
            "metadata": metadata,
        }
    )
    assert (result.reward, result.terminated, result.metadata) == (-1, True, metadata)
    assert result.observation.model_dump(include=set(fields)) == fields
    state = {"episode_id": "e", "step_count": 1, "fen": MATED, "move_history": ["f2f3"]}
    assert client._parse_state({**state, "current_player": "black"}).move_history == ["f2f3"]
    assert client._step_payload(ChessAction(move="e2e4")) == {"move": "e2e4"}
