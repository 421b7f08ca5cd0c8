"""A rubric that asks a language model."""

from __future__ import annotations

import math
import re
from typing import Any

from openenv.core.rubrics.base import Rubric

__all__ = ["LLMJudge"]

#: OpenEnv's default, which saved states hold. It stands for the reading below.
_ANY_NUMBER = r"(\d+(?:\.\d*)?)"
_NUMBER = r"(?:\d+(?:[.,]\d+)?|\.\d+)(?:e-?\d+)?"
#: A number with its scale, which is no part of a range or of a longer word.
_SCORE = (
    rf"(?P<number>-?(?>{_NUMBER}))(?>[ *]*(?:/|out of) *(?P<top>{_NUMBER})| ?(?P<percent>%))?+"
    r"(?!\w|[./]\d| ?(?:-|to|or) ?\d)"
)
_LABEL = r"(?:score|rating|grade)(?: ?\([^()\n]{1,30}\))?(?:\W{1,4}(?:is|of|be|would|should))*"
#: What stands between a label and its score, unless a numbered list follows.
_GAP = r"""(?![*: ]*\s*\n *\d[.)] )[\s*_"'`:=>\[]{0,9}"""
#: Where a score may stand, the surest place first. "Step 1 is wrong" has none.
_PLACES = (
    rf"\b(?:final|overall|total)[ _]{_LABEL}{_GAP}{_SCORE}",
    rf"(?<![a-z]){_LABEL}{_GAP}{_SCORE}",
    rf"\b(?:rate|give|score|grade) (?:it|this|that)(?: \w+)??(?: an?| as| at)?{_GAP}{_SCORE}",
    rf"^[ *_`\[(]*{_SCORE}[ *_`\]).\r]*$",
    rf"\A[\s*]*(?=\d+[./]\d){_SCORE}",
    rf"(?<![\w.-])(?=0\.\d){_SCORE}",
)
_SCALE_ASKED = re.compile(
    r"(?:\b(?:scale|score|rate|rating|grade)\b[^.\n]{0,40}?\b[01](?:\.0)? ?(?:-|to|and) ?"
    r"|\b(?:score|rate|rating|grade)\b[^.\n]{0,40}?\bout of )(\d+)\b(?! (?:sentence|word|line))"
)


def _plain(text: str) -> str:
    return text.lower().replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")


def _read_score(answer: str) -> tuple[float, float | None] | None:
    """Return the score and the top of its scale, or None if the answer has no number."""
    for place in _PLACES:
        scores = {
            (
                float(one["number"].replace(",", ".")),
                100.0 if one["percent"] else one["top"] and float(one["top"].replace(",", ".")),
            )
            for one in re.finditer(place, _plain(answer), re.MULTILINE)
        }
        if len(scores) == 1:
            number, top = scores.pop()
            return number, None if top is None else float(top)
        if scores:
            break
    if re.search(r"\d", answer):
        raise ValueError(
            f"The judge's answer has no one clear score: {answer!r:.200}. Ask it to end with "
            "'Score: X', or give LLMJudge a score_pattern."
        )
    return None


class LLMJudge(Rubric):
    """Scores by a language model's answer. The call must be awaited.

    The score is the number that the answer labels as one, or that stands alone. ``2/10`` and
    ``20%`` are 0.2. What the model thinks between ``<think>`` tags does not count. An answer
    with numbers but no one clear score raises ``ValueError``.

    Args:
        prompt_template: The prompt, which may hold ``{action}`` and ``{observation}``.
        client: Anything with ``async def complete(prompt) -> str``.
        score_pattern: A regular expression that finds the number, in its first group.
        default_score: The score of an answer with no number.
        normalize: Divide the number by the scale that the answer gives. A score that is then not
            from 0 to 1 raises ``ValueError``, as does one whose larger scale only the prompt names.
    """

    def __init__(
        self,
        prompt_template: str,
        client: Any,
        *,
        score_pattern: str | None = None,
        default_score: float = 0.0,
        normalize: bool = True,
    ) -> None:
        self.prompt_template, self._client = prompt_template, client
        self.score_pattern = score_pattern or _ANY_NUMBER
        self.default_score, self.normalize = default_score, normalize

    async def forward(self, action: Any, observation: Any) -> float:
        """Ask the model and return its score. An error of ``client`` is not caught."""
        answer = await self._client.complete(self._render_prompt(action, observation))
        return self._parse_score(answer)

    def _render_prompt(self, action: Any, observation: Any) -> str:
        return self.prompt_template.format(action=action, observation=observation)

    def _parse_score(self, response: str) -> float:
        answer = response.rpartition("</think>")[2].partition("<think>")[0]
        read = _read_score if self.score_pattern == _ANY_NUMBER else self._read_by_pattern
        if (found := read(answer)) is None:
            return self.default_score
        score, top = found
        if not self.normalize:
            return score
        asked = _SCALE_ASKED.search(_plain(self.prompt_template))
        if top is None and score > 0 and asked and int(asked[1]) > 1:
            raise ValueError(
                f"The judge answered {score:g} on a scale up to {asked[1]}, and LLMJudge gives "
                f"scores up to 1. Ask for 'Score: X/{asked[1]}', or pass normalize=False."
            )
        top = 1 if top is None else top
        if not (top and 0 <= score <= top):
            raise ValueError(
                f"The judge's score, {score:g}, is outside the scale from 0 to {top:g}: "
                f"{answer!r:.200}. Ask for a score from 0 to 1 or for 'Score: X/10', or pass "
                "normalize=False."
            )
        return score / top

    def _read_by_pattern(self, answer: str) -> tuple[float, None] | None:
        found = re.search(self.score_pattern, answer)
        try:
            score = float(found[1 if found.lastindex else 0] if found else "")
        except ValueError:
            return None
        return (score, None) if math.isfinite(score) else None

    def state_dict(self) -> dict[str, Any]:
        """Return the arguments of the constructor, except ``client``."""
        names = ("prompt_template", "score_pattern", "default_score", "normalize")
        return {name: getattr(self, name) for name in names}
