"""Each check, against servers that break it in one way each."""

import json
import re
import socket

import pytest

from tests.authoring import faulty_wire
from tests.authoring.support import openenv, write
from tests.support import manual
from tests.support.servers import running_server

pytestmark = pytest.mark.extended

TOKEN = "secret"


@pytest.fixture(scope="module")
def url():
    flags = ("--token", TOKEN, "--shutdown-timeout", "0")
    with running_server("tests.authoring.faulty:app", *flags) as server:
        yield server.url


def validate(*arguments):
    done = openenv("validate", *arguments, "--json")
    report = json.loads(done.out)
    assert done.status == (0 if report["passed"] else 1)
    return {one["id"]: one for one in report["checks"]}


def with_fault(url, fault, *more):
    return validate("--url", url, "--token", TOKEN, "--set", f"fault={fault}", *more)


def having(status, checks):
    return [name for name, one in checks.items() if one["status"] == status]


def assert_only_failure(checks, name, expected):
    assert having("failed", checks) == [name], checks
    assert re.search(expected, f"{checks[name]['detail']} Fix: {checks[name]['fix']}", re.DOTALL)


def test_a_sound_environment_passes_every_check(url):
    assert len(having("passed", with_fault(url, "sound"))) == 14


def test_the_readmes_example_passes(tmp_path, monkeypatch):
    manual.save_files(manual.README, tmp_path)
    monkeypatch.chdir(tmp_path)
    assert not having("failed", validate("guess:app"))


def test_an_action_may_contain_itself(tmp_path):
    (tmp_path / "trees.py").write_text("""
from openenv.core.env_server import *

class Tree(Action):
    size: int
    branches: list["Tree"]

class Sizes(Observation):
    sizes: list[int] = [1, 2]

class Forest(Environment):
    def describe(self):
        legal = LegalActions(observation_field="sizes", action_field="size")
        return Description(legal_actions=legal)

    def reset(self, seed=None, episode_id=None):
        return Sizes()

    def step(self, action):
        return Sizes(done=True)

app = create_app(Forest, Tree, Sizes)
""")
    with running_server("trees:app", cwd=tmp_path) as server:
        assert validate("--url", server.url)["description"]["status"] == "passed"


ENVIRONMENT_FAULTS = {
    "born done": ("reset", "done=False"),
    "wrong type at 0": ("reset", r"moves\.2: 'three' is not of type 'integer'"),
    "wrong field": ("description", "'legal', which the observation does not have.*moves"),
    "no picture": ("description", "render returned None"),
    "float picture": ("description", "float64.*uint8"),
    "step raises": ("step", "ZeroDivisionError: oops.*traceback"),
    "step exits": ("step", "ended the session"),
    "nan reward": ("step", "reward nan.*finite"),
    "wrong type at 3": ("step", "from step does not fit its schema"),
    "no moves": ("step", "offers no action"),
    "refuses legal moves": ("step", "only what step accepts"),
    "hides its moves": ("step", "Declare legal_actions"),
    "reset raises": ("reset", "KeyError: 'level'"),
    "own id": ("state", "Take episode_id in reset"),
    "never counts": ("state", "Add to step_count"),
    "keeps its count": ("state", "Clear it in reset"),
    "unseeded": ("determinism", r"seed 0, noise differs after reset: first \[0\..*generator"),
    "ignores zero": ("determinism", "seed 0.*is not None"),
    "seeded once": ("determinism", "seed again"),
    "remembers": ("determinism", "clear all that an episode changes"),
    "illegal move raises": ("errors", "IndexError.*illegal action 1101 with InvalidRequest"),
    "refusal counts": ("errors", "moved episode_id and step_count"),
    "refusal draws": ("errors", "noise differs at step 1.*before changing anything"),
    "path in metadata": ("values", r"metadata\['log'\] is a \w*Path.*declares its type"),
    "needs a seed": ("json_wire", "KeyError.*without a seed"),
}


@pytest.mark.parametrize("fault", ENVIRONMENT_FAULTS)
def test_a_fault_in_the_environment_fails_its_check(url, fault):
    assert_only_failure(with_fault(url, fault), *ENVIRONMENT_FAULTS[fault])


@pytest.mark.parametrize(
    ("fault", "failed", "words"),
    [
        ("reseeds at a fork", ["fork", "restore"], "noise differs.*after_fork"),
        ("notes", ["fork", "restore"], "played other actions.*noise differs.*workspace"),
        # The same actions in both would hide this one.
        ("notes one move", ["fork", "restore"], "played other actions.*noise differs"),
        ("notes, removed at close", ["fork"], "closed.*noise differs"),
        ("database", ["fork", "restore"], r"moves\.db has changed"),
    ],
)
def test_what_copies_share_fails_their_checks(url, fault, failed, words, tmp_path):
    checks = with_fault(url, fault, "--set", f"folder={tmp_path}")
    assert having("failed", checks) == failed, checks
    assert re.search(words, f"{checks['fork']['detail']} {checks['fork']['fix']}")


def test_files_in_the_temporary_folder_fail_nothing(url):
    assert having("failed", with_fault(url, "notes")) == []


@pytest.mark.parametrize("fault", ["no picture", "picture crashes"])
def test_a_failed_picture_skips_no_other_check(url, fault):
    checks = with_fault(url, fault)
    assert (having("failed", checks), having("skipped", checks)) == (["description"], [])


def test_sessions_that_share_a_file_fail(url, tmp_path):
    checks = with_fault(url, "sound", "--set", f"shared={tmp_path / 'file'}")
    assert_only_failure(checks, "sessions", "share no variable, file or port")


WIRE_FAULTS = {
    "unhealthy": ("routes", '"healthy"'),
    "no metadata": ("routes", "GET /metadata failed"),
    "nameless": ("routes", "Return a name"),
    "no state schema": ("schemas", "has no state"),
    "invalid schema": ("schemas", r"action's schema is not valid at \$\.type"),
    "dangling reference": ("reset", "does not define"),
    "no observation": ("reset", "no observation object"),
    "done inside": ("reset", "done=None"),
    "text reward": ("reset", "reward '1'"),
    "truncated alone": ("reset", "truncated but not done"),
    "bad description": ("description", "wrong at legal_actions"),
    "state unlike schema": ("state", "'level' is a required property"),
    "takes any field": ("errors", "accepted an action with an unknown field"),
    "takes any option": ("errors", "accepted a reset with an unknown option"),
    "closes on bad action": ("errors", "ended the session"),
    "closes before reset": ("errors", "ended the session"),
    "one game for all": ("sessions", "an environment of its own"),
    "closes on bad JSON": ("json_wire", "keep the socket open"),
    "wrong code": ("json_wire", "UNKNOWN_TYPE"),
    "wrong type": ("json_wire", '"type": "observation"'),
    "answers close": ("json_wire", "Only close the socket"),
}


@pytest.mark.parametrize("fault", WIRE_FAULTS)
def test_a_fault_in_another_server_fails_its_check(fault):
    with faulty_wire.running(fault) as url:
        assert_only_failure(validate(url), *WIRE_FAULTS[fault])


def test_a_state_of_the_wrong_shape_is_a_failure_and_no_crash():
    with faulty_wire.running("state is a list") as url:
        assert "Return an object" in validate(url)["state"]["fix"]


def test_an_endless_episode_is_cut_short_and_passes():
    with faulty_wire.running("endless") as url:
        checks = validate("--url", url.removeprefix("http://"), "--max-steps", 2)
    assert (having("failed", checks), having("skipped", checks)) == (
        [],
        ["values", "fork", "restore"],
    )
    assert checks["step"]["detail"] == "6 steps; 0 of 3 episodes reached their end"


def test_a_tool_environments_reset_need_not_look_like_a_tools_result():
    with faulty_wire.running("tools") as url:
        checks = validate(url)
    assert having("failed", checks) == []
    assert "called no tool" in checks["step"]["detail"]


def test_a_hang_fails_its_check_and_ends_the_run(url):
    checks = with_fault(url, "hangs", "--timeout", 3)
    assert_only_failure(checks, "step", "no reply within 3 s.*--timeout")
    assert having("skipped", checks) == list(checks)[6:]


def test_a_policy_plays_what_random_actions_cannot(url, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(write(tmp_path, {"hundred.py": "act = lambda observation: 100"}))
    assert having("failed", with_fault(url, "hides its moves", "--policy", "hundred:act")) == []


def test_a_missing_token_is_named(url):
    assert_only_failure(validate(url), "server", "--token")


def test_a_server_that_is_down():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        checks = validate(f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert_only_failure(checks, "server", "Start the server")


def test_a_broken_manifest_is_shown_with_its_line(tmp_path):
    done = openenv("validate", write(tmp_path, {"openenv.yaml": "name: x\nport: eighty"}))
    lines = done.out.splitlines()
    assert re.match(r"FAIL server .*line 2: port must be", lines[0])
    assert (done.status, lines[1].split()[0], lines[-1]) == (1, "Fix:", "1 failed, 13 skipped")


def test_an_app_that_does_not_import(tmp_path):
    write(tmp_path, {"openenv.yaml": "name: x", "server/app.py": "\nimport not_installed"})
    assert_only_failure(validate(tmp_path), "server", r"not_installed.*app\.py, line 2")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["x", "--url", "y"], "not both"),
        (["atari_en"], "Did you mean"),
        (["atari_env", "--set", "seed=1"], "their own seed"),
    ],
)
def test_a_wrong_command_is_one_line(arguments, cause):
    done = openenv("validate", *arguments)
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1)
    assert cause in done.err


@pytest.mark.slow
@pytest.mark.parametrize("target", ["atari_env", "chess_env", "gym:Pendulum-v1"])
def test_the_shipped_environments_pass(target):
    checks = validate(target)
    assert having("passed", checks) == list(checks), checks


@pytest.fixture(scope="module")
def stacking():
    with running_server("tests.authoring.stacking:app", "--token", TOKEN) as server:
        yield server.url


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("refills", "at step 4, the observation differs.*axis 0"),
        ("always newest", "at step 1, the observation differs"),
        ("always whole", "at step 2, step_into failed.*broadcast.*stacks_frames"),
        ("reward", "at step 1, the reward differs"),
    ],
)
def test_a_step_into_that_differs_from_step_fails(stacking, fault, expected):
    assert_only_failure(with_fault(stacking, fault), "step_into", expected)


def test_one_that_agrees_passes_and_one_that_is_never_called_is_named(stacking):
    assert with_fault(stacking, "sound")["step_into"]["status"] == "passed"
    assert "declares no spaces" in with_fault(stacking, "derived")["step_into"]["detail"]
