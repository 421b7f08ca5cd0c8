"""The same programs give the same results on OpenEnv 0.10.0 and on this runtime, in any mix."""

import json
import pkgutil

import pytest

from openenv.core import GenericEnvClient
from openenv.errors import SessionLost, Unsupported
from tests.support.servers import running_server, running_uvicorn

PROGRAMS = "tests.compat.programs"


def ours(name, *arguments):
    return json.loads(json.dumps(pkgutil.resolve_name(f"{PROGRAMS}.{name}")(*arguments)))


def agreed(reference, program, their_url, our_url):
    """Run both clients against both servers, and return what all four saw."""
    expected = reference(program, their_url)
    assert reference(program, our_url) == expected
    assert ours(program, our_url) == expected
    assert ours(program, their_url) == expected
    return expected


@pytest.fixture(scope="module")
def atari():
    with running_server("atari_env") as server:
        yield server.url


@pytest.fixture(scope="module")
def their_shelf(reference):
    return reference("remote:serve", f"{PROGRAMS}.tool_env:app")


@pytest.mark.parametrize("program", ["local:rubrics", "local:tools"])
def test_classes_behave_alike(reference, program):
    assert ours(program) == reference(program)


def test_a_generated_project_is_served_and_played_unchanged(reference, generated):
    theirs = reference("remote:serve", "parrot_env.server.app:app")
    with running_server(generated) as server:
        (_, echoed), steps = agreed(reference, "clients:play_generated", theirs, server.url)
    assert (echoed["echoed_message"], steps) == ("hello", 1)


@pytest.mark.slow
def test_a_generated_project_runs_as_its_dockerfile_starts_it(generated):
    with running_uvicorn("server.app:app", cwd=generated) as server:
        assert ours("clients:http", f"{server.url}/health")["status"] == "healthy"
        assert ours("clients:play_generated", server.url)[1] == 1


def test_rubrics_transforms_async_methods_and_tasks(reference):
    app = f"{PROGRAMS}.graded_env:app"
    with running_server(app) as server:
        seen = agreed(
            reference, "clients:play_guessing", reference("remote:serve", app), server.url
        )
        with GenericEnvClient(server.url) as env:
            env.reset()
            cut_short = env.step({"word": "giraffe"})
    observation, reward, done, _ = seen[0]["results"][-1]
    assert (observation["credit"], reward, done) == ([2, 4, 8], 8.75, True)
    assert cut_short.observation["truncated"] and not (cut_short.done or cut_short.truncated)


@pytest.mark.parametrize("program", ["clients:play_shelf", "clients:speak_json_rpc"])
def test_tool_environments(reference, their_shelf, shelf, program):
    agreed(reference, program, their_shelf, shelf)


def test_both_tool_clients_list_an_environments_own_tools(reference, shelf):
    names = ["put", "look", "shout", "topple", "wait", "doze", "visit", "price"]
    expected = [names, True, False, "List the shelf."]
    assert reference("clients:list_shelf", shelf) == ours("clients:list_shelf", shelf) == expected


@pytest.mark.parametrize("server", ["atari", "chess"])
def test_its_validator_passes(reference, request, server):
    url = request.getfixturevalue(server)
    status, output = reference("remote:command", "validate", "--url", url, "--json")
    report = json.loads(output)
    assert (status, report["mode"]) == (0, "simulation")
    assert [criterion["passed"] for criterion in report["criteria"]] == [True] * 6


@pytest.mark.slow
def test_its_validator_passes_in_production_mode(reference):
    with running_server("tests.support.counter:app", env={"OPENENV_MODE": "production"}) as server:
        status, output = reference("remote:command", "validate", "--url", server.url, "--json")
    assert (status, json.loads(output)["mode"]) == (0, "production")


def test_its_generic_client_plays_our_pong(reference, atari):
    game = ("clients:play_generic", atari, {"seed": 1}, [{"action_id": 2}] * 3)
    played = reference(*game)
    last = played["results"][-1][0]
    assert (last["screen_shape"], len(last["screen"])) == ([210, 160, 3], 100_800)
    assert (last["episode_frame_number"], played["state"]["step_count"]) == (12, 3)
    assert last == ours(*game)["results"][-1][0]


def test_its_typed_client_plays_our_chess(reference, chess):
    moves = reference("clients:play_chess", chess)
    assert len(moves) == 20
    assert ours("clients:play_chess", chess) == moves


def test_its_tool_client_plays_our_chess(reference, chess):
    names, fen = reference("clients:play_chess_by_tools", chess)
    assert names == ["reset", "step", "state"]
    assert fen.startswith("rnbqkbnr/pppppppp/8/8/4P3/")
    assert ours("clients:play_chess_by_tools", chess) == [names, fen]


def test_our_client_says_what_its_server_cannot_do(their_shelf):
    with GenericEnvClient(their_shelf) as env:
        env.reset()
        with pytest.raises(Unsupported, match="fork"):
            env.fork()
        env.disconnect()
        with pytest.raises(SessionLost):
            env.state()
