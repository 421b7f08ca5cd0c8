"""An environment with a closure for a factory, async methods, a rubric, a transform and tasks."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from openenv.core.env_server import Action, Environment, Observation, State, Transform, create_app
from openenv.core.env_server.types import ConcurrencyConfig, EnvironmentMetadata
from openenv.core.rubrics.base import Rubric
from openenv.core.rubrics.trajectory import ExponentialDiscountingTrajectoryRubric


class Guess(Action):
    word: str


class Verdict(Observation):
    echo: str
    credit: list[float] = []  # noqa: RUF012
    truncated: bool = False


class Stamp(Transform):
    def __call__(self, observation):
        observation.metadata["stamped"] = True
        return observation


class Won(ExponentialDiscountingTrajectoryRubric):
    def score_trajectory(self, trajectory):
        return 8.0


class Length(Rubric):
    async def forward(self, action, observation):
        return len(action.word) / 4


class Both(Rubric):
    def __init__(self):
        super().__init__()
        self.won, self.length = Won(gamma=0.5), Length()

    async def forward(self, action, observation):
        return self.won(action, observation) + await self.length(action, observation)

    def reset(self):
        self.won.reset()


class Guessing(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, secret):
        super().__init__(transform=Stamp(), rubric=Both())
        self.secret, self.steps = secret, 0
        self.pool = ThreadPoolExecutor(1)

    def reset(self, seed=None, episode_id=None, **kwargs):
        raise AssertionError("reset_async comes first")

    def step(self, action, timeout_s=None, **kwargs):
        raise AssertionError("step_async comes first")

    async def reset_async(self, seed=None, episode_id=None, **kwargs):
        await self._reset_rubric_async()
        self.steps = 0
        return Observation(metadata={"seed": seed, **kwargs})

    async def step_async(self, action, timeout_s=None, **kwargs):
        self.steps += 1
        command = [sys.executable, "-S", "-c", "import sys; print(sys.argv[1])", action.word]
        echo = await asyncio.wrap_future(self.pool.submit(subprocess.check_output, command))
        echo = echo.decode().strip()
        verdict = Verdict(echo=echo[:4], truncated=len(echo) > 4, done=echo == self.secret)
        verdict.reward = await self._apply_rubric_async(action, verdict)
        if verdict.done:
            verdict.credit = self.rubric.won.compute_step_rewards()
        return self._apply_transform(verdict)

    @property
    def state(self):
        return State(step_count=self.steps, secret_length=len(self.secret))

    def get_metadata(self):
        return EnvironmentMetadata(name="guessing", description="Guess the word", version="2")

    def list_splits(self):
        return ["train", "dev", {"name": "final", "type": "test"}]

    def list_tasks(self, split):
        return [{"id": f"{split}-{index}"} for index in range(3)]

    async def num_tasks(self, split):
        return 3

    def get_task(self, split, index):
        return self.list_tasks(split)[index]

    def get_task_range(self, split, start=None, stop=None):
        return self.list_tasks(split)[start:stop]


def make_app(secret):
    config = ConcurrencyConfig(max_concurrent_envs=6)
    return create_app(lambda: Guessing(secret), Guess, Verdict, "guessing", None, config)


app = make_app("cat")
