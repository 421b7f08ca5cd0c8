"""OpenEnv's interface to other evaluation libraries. ``openenv eval`` does not use it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from openenv.compat.messages import BaseMessage

__all__ = ["EvalConfig", "EvalHarness", "EvalResult", "InspectAIHarness"]

_INSPECT_OPTIONS = (
    *("epochs", "max_connections", "max_samples", "max_tokens", "model_args", "model_base_url"),
    *("scorer", "solver", "task_args", "temperature"),
)


class EvalConfig(BaseMessage):
    """What to evaluate, and with which versions."""

    harness_name: str
    harness_version: str
    library_versions: dict[str, str]
    dataset: str
    eval_parameters: dict[str, Any]


class EvalResult(BaseMessage):
    """An evaluation's scores, with what produced them."""

    config: EvalConfig
    scores: dict[str, Any]


class EvalHarness(ABC):
    """Runs evaluations. Implement ``run``."""

    @property
    def name(self) -> str:
        """The name of the class."""
        return type(self).__name__

    @abstractmethod
    def run(
        self,
        harness_version: str,
        library_versions: dict[str, str],
        dataset: str,
        eval_parameters: dict[str, Any],
    ) -> dict[str, Any]:
        """Evaluate, and return the scores by name."""

    def run_from_config(self, config: EvalConfig) -> EvalResult:
        """Call ``run`` with the fields of ``config``."""
        arguments = {name: value for name, value in config if name != "harness_name"}
        return EvalResult(config=config, scores=self.run(**arguments))


class InspectAIHarness(EvalHarness):
    """Runs a task of Inspect, which writes its logs to ``log_dir``."""

    def __init__(self, *, log_dir: str | None = None) -> None:
        self.log_dir = log_dir

    def run(
        self,
        harness_version: str,
        library_versions: dict[str, str],
        dataset: str,
        eval_parameters: dict[str, Any],
    ) -> dict[str, Any]:
        """Evaluate the parameters' ``model`` on their ``task``, or else on ``dataset``."""
        try:
            import inspect_ai  # type: ignore[import-not-found,unused-ignore]
        except ImportError:
            raise ImportError("inspect-ai is required here: run pip install inspect-ai.") from None
        if (model := eval_parameters.get("model")) is None:
            raise ValueError("Name the model in eval_parameters, as Inspect does: PROVIDER/NAME.")
        given = {name: eval_parameters.get(name) for name in _INSPECT_OPTIONS}
        given["log_dir"] = self.log_dir
        options = {name: value for name, value in given.items() if value not in (None, {})}
        task = eval_parameters.get("task", dataset)
        match inspect_ai.eval(task, model=model, **options):
            case [log, *_] if log.status == "success":
                scores = log.results.scores if log.results else ()
                return {name: one.value for score in scores for name, one in score.metrics.items()}
            case [log, *_]:
                raise RuntimeError(f"The task {task!r} failed with status {log.status}.")
        raise RuntimeError(f"Inspect returned no logs. Is {task!r} one of its tasks?")
