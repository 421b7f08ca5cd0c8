"""A rubric that asks a language model."""

from __future__ import annotations

import re
from typing import Any

from openenv.core.rubrics.base import Rubric

__all__ = ["LLMJudge"]


class LLMJudge(Rubric):
    """Scores by the first number in a language model's answer. The call must be awaited.

    Args:
        prompt_template: The prompt, which may hold ``{action}`` and ``{observation}``.
        client: Anything with ``async def complete(prompt) -> str``.
        score_pattern: A regular expression that finds the number, in its first group.
        default_score: The score of an answer with no number.
        normalize: Clamp the number to between 0 and 1.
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
        self.score_pattern = score_pattern or r"(\d+(?:\.\d*)?)"
        self.default_score, self.normalize = default_score, normalize

    async def forward(self, action: Any, observation: Any) -> float:
        """Ask the model and return its score. An error of ``client`` is not caught."""
        answer = await self._client.complete(self._render_prompt(action, observation))
        return self._parse_score(answer)

    def _render_prompt(self, action: Any, observation: Any) -> str:
        return self.prompt_template.format(action=action, observation=observation)

    def _parse_score(self, response: str) -> float:
        found = re.search(self.score_pattern, response)
        try:
            score = float(found[1 if found.lastindex else 0] if found else "")
        except ValueError:
            return self.default_score
        return min(max(score, 0.0), 1.0) if self.normalize else score

    def state_dict(self) -> dict[str, Any]:
        """Return the arguments of the constructor, except ``client``."""
        names = ("prompt_template", "score_pattern", "default_score", "normalize")
        return {name: getattr(self, name) for name in names}
