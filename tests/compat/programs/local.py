"""What the classes do with no server."""

import asyncio

from openenv.core import CallToolAction, CompositeTransform, ListToolsAction, NullTransform
from openenv.core.env_server import Action, Observation
from openenv.core.rubrics import (
    ExponentialDiscountingTrajectoryRubric,
    Gate,
    LLMJudge,
    Rubric,
    RubricDict,
    RubricList,
    Sequential,
    WeightedSum,
)


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return f"raised {type(error).__name__}"


class Fixed(Rubric):
    def __init__(self, score):
        super().__init__()
        self.score = score

    def forward(self, action, observation):
        return self.score


class Later(Fixed):
    async def forward(self, action, observation):
        return self.score


class Steps(ExponentialDiscountingTrajectoryRubric):
    def score_trajectory(self, trajectory):
        return len(trajectory)


class Model:
    async def complete(self, prompt):
        return prompt


def scored(rubric):
    events = []
    rubric.register_forward_pre_hook(lambda _, action, observation: events.append(action))
    rubric.register_forward_hook(lambda _, action, observation, score: events.append(score))
    score = rubric("act", "see")
    awaited = asyncio.iscoroutine(score)
    score = asyncio.run(score) if awaited else score
    parts = {name: part.last_score for name, part in rubric.named_rubrics()}
    return [score, awaited, rubric.last_score, events, parts]


def rubrics():
    facts = []
    for kind in (Fixed, Later):
        facts += map(
            scored,
            [
                kind(0.3),
                Sequential(Fixed(0.5), kind(0.25)),
                Sequential(kind(0), Fixed(1)),
                Sequential(Fixed(-1), Gate(kind(0.5), 0.5)),
                Gate(kind(0.9)),
                WeightedSum([Fixed(1), kind(0.5)], [0.25, 0.75]),
            ],
        )
    facts += [scored(Sequential()), Gate(Gate(Fixed(2))).get_rubric("rubric.rubric").score]
    facts += [outcome(WeightedSum, [Fixed(1)], weights) for weights in ([2], [0.5, 0.5])]
    facts += [outcome(Fixed(1).get_rubric, "a.b"), outcome(Steps, 2)]

    listed, named = RubricList([Fixed(1)]), RubricDict({"a": Fixed(1)})
    listed.append(Fixed(2))
    named["b"] = listed
    facts += [outcome(listed, 0, 0), outcome(named, 0, 0), len(listed), listed[-1].score]
    facts += [list(named), "b" in named, [name for name, _ in named.named_rubrics()]]

    steps = Steps(0.5, 0.125)
    facts += [steps.compute_step_rewards()]
    facts += [steps(0, Observation(done=done)) for done in (False, False, True)]
    facts += [steps.compute_step_rewards(), len(steps.trajectory), steps.state_dict()]
    steps.load_state_dict({"gamma": 1.0})
    steps.reset()
    facts += [steps.state_dict(), steps.trajectory]

    for answer in ("Score: 0.7", "1", "none"):
        facts.append(asyncio.run(LLMJudge("{action}", Model(), default_score=0.1)(answer, "")))
    judge = LLMJudge("{observation}", Model(), score_pattern=r"=(\d)", normalize=False)
    facts.append(asyncio.run(judge("", "1 + 2 =3")))
    facts.append(CompositeTransform([str.upper, NullTransform(), "<{}>".format])("a"))
    return facts


def tools():
    from tests.compat.programs.tool_env import Shelf

    shelf = Shelf()

    def call(name, timeout_s=None, **arguments):
        seen = shelf.step(CallToolAction(tool_name=name, arguments=arguments), timeout_s=timeout_s)
        return seen.error.error_type.value if seen.error else [seen.tool_name, seen.result.data]

    facts = [[tool.model_dump() for tool in shelf.step(ListToolsAction()).tools]]
    facts += [call("put", item="a"), call("look"), call("put"), call("topple"), call("nothing")]
    facts += [call("wait", 0.05, seconds=60), shelf.step(Action()).metadata]
    facts += [shelf.execute_code(code).metadata for code in ("result = put('b')", "1 / 0")]
    for shelf._mode in ("simulation", "production"):
        facts += [call("price", item="a"), list(shelf.get_callables())]
    facts.append(asyncio.run(shelf.step_async(CallToolAction(tool_name="look"))).result.data)

    def reset():
        pass

    facts += [outcome(shelf.tool(), reset), outcome(shelf.tool, "rehearsal")]
    shelf.close()
    return [*facts, call("look")]
