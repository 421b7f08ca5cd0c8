"""An environment with every kind of field, which says back what it was sent."""

import base64
import io
import os
import time
from typing import Any, Literal

import numpy as np
from fastapi import FastAPI
from PIL import Image
from pydantic import BaseModel, Field

from openenv.core.env_server import (
    Action,
    Description,
    Environment,
    EnvironmentMetadata,
    Observation,
    Settings,
    State,
)
from openenv.core.env_server.web_interface import create_web_interface_app

TARGET = "tests.web.showcase:app"
MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script><b>bold</b> &amp; "more"'
PICTURE = (np.arange(64 * 80 * 3).reshape(64, 80, 3) // 7 % 256).astype(np.uint8)


class Point(BaseModel):
    x: float = 0
    y: float = 0


class ShowcaseAction(Action):
    say: str = Field("", description=MARKUP)
    add: int = 1
    share: float | None = 0.5
    loud: bool = False
    mood: Literal["calm", "<i>wild</i>"] = "calm"
    point: Point = Point()
    numbers: list[int] = []  # noqa: RUF012
    anything: Any = None
    stunt: Literal["raise", "crash", "dawdle", "pictures", "flood"] | None = None


class ShowcaseObservation(Observation):
    total: int
    said: str = ""
    received: str = ""
    extras: dict[str, Any] = {}  # noqa: RUF012


class ShowcaseSettings(Settings):
    scale: int = Field(1, ge=1)


def _extras(stunt):
    if stunt == "flood":
        return {"text": "x" * 2_000_000, "rows": [{"n": [n] * 300} for n in range(3000)]}
    if stunt != "pictures":
        return {}
    file = io.BytesIO()
    Image.fromarray(PICTURE).save(file, "PNG")
    return {
        "array": PICTURE,
        "lists": PICTURE.tolist(),
        "file": file.getvalue(),
        "base64": base64.b64encode(file.getvalue()).decode(),
        "stack": np.stack([PICTURE[..., 0]] * 4),
        "vector": np.array([0.5, -2], np.float32),
    }


class Showcase(Environment):
    def __init__(self):
        self._state = State()

    def describe(self):
        return Description(settings=ShowcaseSettings)

    def get_metadata(self):
        return EnvironmentMetadata(name="showcase", description=MARKUP)

    def reset(self, seed=None, episode_id=None, start: int = 0, scale=1):
        self._state = State(total=start, scale=scale, seed=seed, said="")
        return ShowcaseObservation(total=start)

    def step(self, action):
        if action.stunt == "raise":
            raise ValueError(action.say)
        if action.stunt == "crash":
            os._exit(7)
        if action.stunt == "dawdle":
            time.sleep(6)
        state = self._state
        state.step_count += 1
        state.total += action.add * state.scale
        state.said = action.say
        return ShowcaseObservation(
            total=state.total,
            said=action.say,
            received=repr(action.model_dump(exclude_unset=True)),
            extras=_extras(action.stunt),
            metadata={action.say: "a key"} if action.say else {},
            reward=action.add,
        )

    @property
    def state(self):
        return self._state


app = create_web_interface_app(
    Showcase, ShowcaseAction, ShowcaseObservation, "showcase", view=os.environ.get("SHOWCASE_VIEW")
)

prefixed = FastAPI()
prefixed.mount("/team/games", app)
