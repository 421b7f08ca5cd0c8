"""What ``LLMJudge`` reads as a score, and what it refuses to guess."""

import pytest

from openenv.core.rubrics import LLMJudge


class Echo:
    async def complete(self, prompt):
        return prompt.rpartition("|")[2]


async def judged(answer, prompt="", **keywords):
    return await LLMJudge(prompt + "|{action}", Echo(), **keywords)(answer, None)


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        ("2/10", 0.2),
        ("1. It is wrong. Score: 0", 0),
        ("1", 1),
        ("0.75\n", 0.75),
        (".5", 0.5),
        ("0,5", 0.5),
        ("1e-2", 0.01),
        ("20%", 0.2),
        ("**Score:** 3 out of 5", 0.6),
        ("Score (0-1): 0.3", 0.3),
        ("Rating: [[0.4]]", 0.4),
        ('{"errors": 3, "score": 0.1}', 0.1),
        ("<score>0.6</score>", 0.6),
        ("On a scale of 0 to 1, the score is 0.25.", 0.25),
        ("I would rate this a 2/10.", 0.2),
        ("Style score: 1\nLogic score: 0\nFinal score: 0.5", 0.5),
        ("It fails 3 tests.\n\n0.1", 0.1),
        ("Score:\n1. Step 2 is wrong.\n\n0", 0),
        ("0.8, since 2 of the steps are right", 0.8),
        ("About 0.7, I think", 0.7),
        ("<think>Score: 1? No.</think>0", 0),
        ("<think>Score: 1, unless", -5),
        ("No idea.", -5),
    ],
)
async def test_a_score_is_read(answer, score):
    assert await judged(answer, default_score=-5) == pytest.approx(score)


@pytest.mark.parametrize(
    "answer",
    [
        "Step 1 is wrong.",
        "1. It is wrong.",
        "It passes 3/3 checks of style, but is wrong.",
        "Score: 1 or 0",
        "Score: 1-2",
        "Style score: 1\nLogic score: 0",
        "12/10",
        "1/0",
        "1/2/2024",
    ],
)
async def test_an_unclear_answer_is_an_error(answer):
    with pytest.raises(ValueError, match="The judge's"):
        await judged(answer)


@pytest.mark.parametrize(
    ("answer", "number"),
    [("7", 7), ("Score: 1.5", 1.5), ("85", 85), ("-1", -1), ("\N{MINUS SIGN}1", -1), ("-2/10", -2)],
)
async def test_a_score_out_of_range_is_an_error_and_is_not_clamped(answer, number):
    with pytest.raises(ValueError, match=f"score, {number}, is outside the scale from 0 to 1"):
        await judged(answer)
    assert await judged(answer, normalize=False) == number


async def test_nor_is_one_that_a_pattern_finds():
    with pytest.raises(ValueError, match="outside the scale"):
        await judged("mark=7", score_pattern=r"=(\d)")


@pytest.mark.parametrize("prompt", ["Rate it from 1 to 10.", "Score (0-10):", "Grade out of 10"])
async def test_a_low_mark_on_the_prompts_own_scale_is_not_full_marks(prompt):
    for keywords in ({}, {"score_pattern": r"(\d+)"}):
        with pytest.raises(ValueError, match="scale up to 10"):
            await judged("2", prompt, **keywords)
    assert await judged("2/10", prompt) == 0.2
    assert await judged("2", prompt, normalize=False) == 2
    assert await judged("1", "Score it from 0 to 1, in 1-2 sentences.") == 1
