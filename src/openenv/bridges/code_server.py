"""Serves ``code:PATH``: coding tasks, of which a solution must pass every test."""

from __future__ import annotations

import functools
import random
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from openenv import sandbox
from openenv.bridges.code_tasks import SOLUTION, CodeTask, read_code_tasks
from openenv.core.env.description import CodeBlock, Description
from openenv.core.env.environment import Environment
from openenv.core.env.models import Action, EnvironmentMetadata, Observation, Settings, State
from openenv.core.env_server.web_interface import create_web_interface_app
from openenv.errors import InvalidRequest
from openenv.sandbox import tools

if TYPE_CHECKING:
    from fastapi import FastAPI

_SPLIT = "test"


class CodeAction(Action):
    """Write a file, read one, run a shell command, or submit the solution to the hidden tests."""

    tool: Literal["write", "read", "run", "submit"] = Field(description="What to do")
    path: str = Field(default=SOLUTION, description="The file to write or read")
    content: str = Field(default="", description="The whole text to write, also before a submit")
    command: str = Field(default="", description="The shell command to run")


class CodeObservation(Observation):
    """What the model reads."""

    output: str = Field(description="The task after a reset, and then each tool's answer")
    returncode: int | None = None
    steps_left: int


class CodeState(State):
    """The task, and once it is graded, how each test ended."""

    task: str | None = None
    tests: list[sandbox.GradedTest] = Field(default_factory=list)


class CodeSettings(Settings):
    """The limits of an episode."""

    max_steps: int = Field(default=20, ge=1, description="The last step also submits")
    timeout: float = Field(default=10, gt=0, le=600, description="Seconds for a command or a test")


class CodeEnvironment(Environment[CodeAction, CodeObservation, CodeState]):
    """Plays ``tasks``, which came from ``source``."""

    def __init__(self, source: Path, tasks: Sequence[CodeTask]) -> None:
        self._source, self._tasks = source, tasks
        self._task, self._settings = tasks[0], CodeSettings()
        self._random, self._state, self._steps_left = random.Random(), CodeState(), 0

    def describe(self) -> Description:
        return Description(
            settings=CodeSettings,
            lowest_return=0,
            highest_return=1,
            code_block=CodeBlock(action_field="content", action={"tool": "submit"}),
            verdict_field="tests",
        )

    def get_metadata(self) -> EnvironmentMetadata:
        about = "Write Python code that passes hidden tests."
        return EnvironmentMetadata(name=f"code:{self._source.name}", description=about)

    def list_splits(self) -> list[str]:
        return [_SPLIT]

    def list_tasks(self, split: str) -> list[dict[str, Any]]:
        if split != _SPLIT:
            raise InvalidRequest(f"The only split is {_SPLIT!r}, not {split!r}.")
        return [{"index": index, "task_id": one.name} for index, one in enumerate(self._tasks)]

    def num_tasks(self, split: str) -> int:
        return len(self.list_tasks(split))

    def get_task(self, split: str, index: int) -> dict[str, Any]:
        return self.list_tasks(split)[index]

    def get_task_range(
        self, split: str, start: int | None = None, stop: int | None = None
    ) -> list[dict[str, Any]]:
        return self.list_tasks(split)[start:stop]

    def audit_answers(self) -> dict[str, list[dict[str, str]]]:
        return tools.audit_answers(self._task.reference, self._task.names, self._task.path)

    def reset(
        self,
        seed: int | None = None,
        episode_id: str | None = None,
        index: int | None = None,
        task_id: str | None = None,
        **settings: Any,
    ) -> CodeObservation:
        """Start the task of that index or id. Otherwise seeds take the tasks in turn."""
        task, self._settings = self._choose(seed, index, task_id), CodeSettings(**settings)
        self._task, self._steps_left = task, 0
        tools.start(task.starter)
        self._steps_left = self._settings.max_steps
        self._state = CodeState(episode_id=episode_id or str(uuid.uuid4()), task=task.name)
        return CodeObservation(output=task.statement, steps_left=self._steps_left)

    def step(self, action: CodeAction) -> CodeObservation:
        if not self._steps_left:
            raise InvalidRequest("No episode is under way. Call reset.")
        self._state.step_count += 1
        self._steps_left -= 1
        submits = action.tool == "submit"
        if submits and action.content and action.path in (SOLUTION, self._task.path):
            answer = {"path": self._task.path, "content": self._task.completed(action.content)}
            action = action.model_copy(update=answer)
        output, returncode = tools.use(action, self._settings.timeout, [self._source])
        if submits or not self._steps_left:
            return self._grade(truncated=not submits)
        return CodeObservation(
            output=output, returncode=returncode, steps_left=self._steps_left, reward=0
        )

    @property
    def state(self) -> CodeState:
        return self._state

    def _choose(self, seed: int | None, index: int | None, task_id: str | None) -> CodeTask:
        count = len(self._tasks)
        if seed is not None:
            self._random.seed(seed)
        if index is not None and not 0 <= index < count:
            raise InvalidRequest(f"index must be from 0 to {count - 1}, not {index}.")
        if task_id is not None:
            among = self._tasks if index is None else [self._tasks[index]]
            if len(found := [one for one in among if one.name == task_id]) != 1:
                where = "" if index is None else f" at index {index}"
                raise InvalidRequest(f"{len(found)} tasks have the id {task_id!r}{where}.")
            return found[0]
        if index is None:
            index = self._random.randrange(count) if seed is None else seed % count
        return self._tasks[index]

    def _grade(self, truncated: bool) -> CodeObservation:
        self._steps_left = 0
        verdict = sandbox.grade(
            self._task.tests,
            setup=self._task.setup,
            modules=self._task.modules,
            timeout=self._settings.timeout * self._task.time_factor,
            restart=False,
            hidden=[self._source],
        )
        self._state.tests = verdict.tests
        return CodeObservation(
            output=f"Passed {verdict.passed} of {len(verdict.tests)} hidden tests.",
            steps_left=0,
            reward=float(verdict.share == 1),
            done=True,
            truncated=truncated,
        )


def create_code_app(path: str) -> FastAPI:
    """Return an app that serves the coding tasks of a file or a folder."""
    source = Path(path).expanduser().resolve()
    return create_web_interface_app(
        functools.partial(CodeEnvironment, source, read_code_tasks(source)),
        CodeAction,
        CodeObservation,
        env_name=f"code:{source.name}",
        state_cls=CodeState,
    )
