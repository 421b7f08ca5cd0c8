"""`openenv validate` holds an author's two methods to a copy of the process."""

import re

import pytest

from openenv.conformance.probe import Plan
from openenv.conformance.suite import run_checks
from tests.authoring.support import openenv
from tests.state.playing import DICE, WALK

pytestmark = pytest.mark.extended


def export_outcome(url):
    outcomes = run_checks(url, Plan(max_steps=8))
    return next((one for one in outcomes if one.id == "export"), None)


@pytest.mark.parametrize("target", [WALK, "tests.state.authored:automatic", DICE, "chess_env"])
def test_a_whole_export_passes(url_of, target):
    # The random opponent has a generator to save, and does not think for minutes.
    flags = ("--set", "opponent=random") if target == "chess_env" else ()
    outcome = export_outcome(url_of(target, *flags))
    assert (outcome.status, outcome.detail) == ("passed", "It can be saved, whole.")


def test_it_says_that_an_environment_cannot_be_saved(url_of):
    done = openenv("validate", "--url", url_of("tests.state.authored:longer"), "--max-steps", 3)
    assert "It cannot be saved. For checkpoints, set auto_checkpoint" in done.out


@pytest.mark.parametrize(
    ("app", "words"),
    [
        ("forgetful", "checkpoint of step 0, in a new session.*place differs at step"),
        ("unseeded", "next reset with no seed starts another episode"),
        ("objects", r"state\['random'\] is a Random"),
    ],
)
def test_what_an_export_leaves_out_is_found(url_of, app, words):
    outcome = export_outcome(url_of(f"tests.state.authored:{app}"))
    assert outcome.status == "failed"
    assert re.search(words, outcome.detail)
    assert "export_state" in outcome.fix


def test_it_names_the_object_that_cannot_be_saved(url_of):
    outcome = export_outcome(url_of("tests.state.authored:logging_walk"))
    assert outcome.status == "failed"
    assert "env.log is a _io.TextIOWrapper" in outcome.detail
