"""``play_episodes`` on a scripted game of two lives, each two steps long, and the policies."""

import random
from typing import Literal

import pytest
from pydantic import BaseModel, Field, create_model

from openenv.cli import main
from openenv.core.client_types import StepResult
from openenv.core.env.description import Score, ServedDescription
from openenv.core.env.models import Action
from openenv.errors import InvalidRequest
from openenv.evaluation.episodes import play_episodes
from openenv.evaluation.policies import Fields, choose_action, random_policy


class TwoLives:
    def describe(self):
        score = Score(observation_field="points", final_field="over", baseline=0, reference=8)
        return ServedDescription(score=score, continue_options={"next_life": True})

    def reset(self, next_life=False):
        self.points = self.points if next_life else 0
        return StepResult({"points": self.points, "over": False})

    def step(self, action):
        self.points += 1
        observation = {"points": self.points, "over": self.points == 4}
        return StepResult(observation, reward=1.0, done=self.points % 2 == 0)


@pytest.mark.parametrize(
    ("max_steps", "expected"),
    [
        (1, (1, "stopped", None)),
        (2, (2, "stopped", None)),
        (4, (4, "terminated", 0.5)),
        (None, (4, "terminated", 0.5)),
    ],
)
def test_only_a_whole_game_ends_and_has_a_normalised_score(max_steps, expected):
    (episode,) = play_episodes(TwoLives(), 1, max_steps=max_steps)
    assert (episode.score, episode.end, episode.normalised_score) == expected


@pytest.mark.parametrize("command", ["run", "validate"])
def test_a_policy_that_is_no_function_is_refused_before_anything_starts(command, capsys):
    assert main([command, "no_such_env", "--policy", "math:pi"]) == 1
    assert capsys.readouterr().err == "error: The policy math:pi is not a function.\n"


class Tree(Action):
    leaf: Literal[7]
    children: list["Tree"]


class Chain(Action):
    leaf: Literal[7]
    rest: list["Chain"] = Field(default_factory=list)


class Sum(BaseModel):
    terms: tuple["Sum | Literal[1]", "Sum | Literal[1]"]


class Calculation(Action):
    expression: Sum


class Loose(Action):
    inner: list["Loose"] = Field(default_factory=list, min_length=1)


class Nothing(Action):
    items: list[int] = Field(max_length=0)


class Bottomless(Action):
    inner: "Bottomless"


def described(action_cls):
    return ServedDescription(schemas={"action": action_cls.model_json_schema()})


@pytest.mark.parametrize(
    ("action_cls", "expected"),
    [
        (Tree, {"leaf": 7, "children": [{"leaf": 7, "children": []}]}),
        (Chain, {"leaf": 7}),
        (Calculation, {"expression": {"terms": [1, 1]}}),
        (Loose, {"inner": [{}]}),
        (Nothing, {"items": []}),
    ],
)
def test_a_random_action_is_finite_and_fits_its_model(action_cls, expected):
    act = random_policy(described(action_cls), random.Random(0))
    assert [act(Fields()) for _ in range(20)] == [expected] * 20
    action_cls.model_validate(expected)


@pytest.mark.parametrize(
    ("kind", "limits", "expected"),
    [
        (int, {}, set(range(10))),
        (int, {"gt": 2, "lt": 5}, {3, 4}),
        (int, {"ge": 2**60 + 1, "le": 2**60 + 2}, {2**60 + 1, 2**60 + 2}),
        (int, {"multiple_of": 25, "gt": 0, "le": 100}, {25, 50, 75, 100}),
        (int, {"multiple_of": 5, "ge": -7, "lt": 10}, {-5, 0, 5}),
        (int, {"multiple_of": 100}, set(range(0, 1000, 100))),
        (float, {"multiple_of": 0.1, "ge": 0.1, "le": 0.3}, {0.1, 0.2, 0.3}),
        (float, {"multiple_of": 0.25, "gt": -0.5, "lt": 0.5}, {-0.25, 0, 0.25}),
    ],
)
def test_a_random_number_takes_each_value_that_its_field_allows(kind, limits, expected):
    action_cls = create_model("Bet", __base__=Action, amount=(kind, Field(**limits)))
    act = random_policy(described(action_cls), random.Random(0))
    drawn = {action_cls.model_validate(act(Fields()), strict=True).amount for _ in range(200)}
    assert drawn == expected


def test_a_field_that_no_number_fits_is_refused_by_name():
    action_cls = create_model(
        "Bet", __base__=Action, amount=(int, Field(multiple_of=5, gt=0, lt=5))
    )
    act = random_policy(described(action_cls), random.Random(0))
    with pytest.raises(InvalidRequest, match=r"no number fits .*Amount"):
        act(Fields())


def test_an_action_with_no_finite_value_is_refused_by_name():
    act = random_policy(described(Bottomless), random.Random(0))
    with pytest.raises(InvalidRequest, match="Bottomless always contains itself"):
        act(Fields())


def test_a_bare_answer_fills_the_one_required_field_of_a_model_that_contains_itself():
    assert choose_action(lambda _: 7, StepResult({}), described(Chain)) == {"leaf": 7}
