"""The base of every rubric."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

from openenv._hints import unknown_name
from openenv.core.rubrics._scoring import Scoring, conclude

__all__ = ["Rubric"]


class Rubric(ABC):
    """Scores one step. Implement ``forward``, async or not, and call the rubric itself.

    A rubric that is assigned to an attribute becomes a child, under that name. The call returns
    a number, or something to await if any part of the scoring is async.
    """

    #: The result of the latest call.
    last_score: float | None = None
    _rubric_children: dict[str, Rubric]
    _forward_pre_hooks: list[Callable[..., Any]]
    _forward_hooks: list[Callable[..., Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here, so that a subclass may assign children before it calls `super().__init__()`.
        rubric = super().__new__(cls)
        vars(rubric).update(_rubric_children={}, _forward_pre_hooks=[], _forward_hooks=[])
        return rubric

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Rubric):
            self._rubric_children[name] = value
        else:
            self._rubric_children.pop(name, None)
        super().__setattr__(name, value)

    @abstractmethod
    def forward(self, action: Any, observation: Any) -> Any:
        """Score one step. Subclasses implement this, async or not.

        Args:
            action: The step's action.
            observation: The observation that it led to.

        Returns:
            The reward.
        """

    def __call__(self, action: Any, observation: Any) -> Any:
        return conclude(self._with_hooks(action, observation))

    def _with_hooks(self, action: Any, observation: Any) -> Scoring:
        for hook in self._forward_pre_hooks:
            yield hook(self, action, observation)
        self.last_score = score = yield self.forward(action, observation)
        for hook in self._forward_hooks:
            yield hook(self, action, observation, score)
        return score

    def register_forward_pre_hook(self, hook: Callable[[Rubric, Any, Any], Any]) -> None:
        """Call ``hook(rubric, action, observation)`` before each scoring."""
        self._forward_pre_hooks.append(hook)

    def register_forward_hook(self, hook: Callable[[Rubric, Any, Any, float], Any]) -> None:
        """Call ``hook(rubric, action, observation, score)`` after each scoring."""
        self._forward_hooks.append(hook)

    def named_children(self) -> Iterator[tuple[str, Rubric]]:
        """Yield each direct child with its name."""
        return iter(self._rubric_children.items())

    def children(self) -> Iterator[Rubric]:
        """Yield each direct child."""
        return iter(self._rubric_children.values())

    def named_rubrics(self, prefix: str = "") -> Iterator[tuple[str, Rubric]]:
        """Yield every descendant, depth first, with its dotted path.

        Args:
            prefix: Put before each path.
        """
        for name, child in self.named_children():
            path = f"{prefix}.{name}" if prefix else name
            yield path, child
            yield from child.named_rubrics(path)

    def rubrics(self) -> Iterator[Rubric]:
        """Yield every descendant, depth first."""
        return (rubric for _, rubric in self.named_rubrics())

    def get_rubric(self, path: str) -> Rubric:
        """Return a descendant.

        Args:
            path: Its dotted path, as ``named_rubrics`` gives it.

        Raises:
            KeyError: No descendant has that path.
        """
        known = dict(self.named_rubrics())
        if path not in known:
            raise KeyError(unknown_name("rubric", path, known))
        return known[path]

    def reset(self) -> None:
        """Forget the episode, in every child too."""
        for child in self.children():
            child.reset()

    def state_dict(self) -> dict[str, Any]:
        """Return the configuration, for a checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what ``state_dict`` returned."""
        for name in self.state_dict().keys() & state.keys() & vars(self).keys():
            setattr(self, name, state[name])
