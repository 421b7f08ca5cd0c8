"""What the Atari client and server exchange."""

from __future__ import annotations

from typing import Any

import numpy as np
from pydantic import (
    Field,
    SerializationInfo,
    TypeAdapter,
    ValidationInfo,
    field_serializer,
    field_validator,
)

from atari_env.settings import ObsType, SettingFields
from openenv.core.env_server import Action, NDArray, Observation, State

_ARRAY: TypeAdapter[NDArray] = TypeAdapter(NDArray)


def _is_none(value: object) -> bool:
    return value is None


def _restated_setting() -> Any:
    return Field(
        default=None,
        exclude_if=_is_none,
        description="Sent by OpenEnv's client. It changes nothing: choose it at reset",
    )


class AtariAction(Action):
    """One joystick position, held for ``frameskip`` frames."""

    action_id: int = Field(ge=0, description="An index into the observation's legal_actions")
    game_name: str | None = _restated_setting()
    obs_type: ObsType | None = _restated_setting()
    full_action_space: bool | None = _restated_setting()


class AtariObservation(Observation):
    """What the console shows, and the game's counters."""

    # Before `screen`, whose validator needs it.
    screen_shape: list[int] = Field(description="The shape of `screen`")
    screen: NDArray = Field(description="uint8 pixels or RAM; in JSON, a flat list")
    legal_actions: list[int] = Field(description="The values that action_id may take")
    lives: int = 0
    episode_frame_number: int = Field(default=0, description="Frames since this game began")
    frame_number: int = Field(default=0, description="Frames since the console was switched on")
    score: float | None = Field(
        default=None, description="The sum of this game's unclipped rewards, over all its lives"
    )
    game_over: bool | None = Field(
        default=None, description="The game itself has ended, not only a life, so `score` is final"
    )

    @field_validator("screen")
    @classmethod
    def _restore_pixels(cls, screen: NDArray, info: ValidationInfo) -> NDArray:
        if screen.dtype != np.uint8:
            pixels = screen.astype(np.uint8)
            if not np.array_equal(pixels, screen):
                raise ValueError("expected whole numbers from 0 to 255")
            screen = pixels
        shape = tuple(info.data.get("screen_shape", screen.shape))
        if screen.shape == shape:
            return screen
        if screen.ndim != 1:
            raise ValueError(f"its shape is {screen.shape}, but screen_shape is {shape}")
        return screen.reshape(shape)

    @field_serializer("screen", when_used="json")
    def _flatten_pixels(self, screen: NDArray, info: SerializationInfo) -> Any:
        # The context lets a server write the list out quickly.
        return _ARRAY.dump_python(screen.ravel(), mode="json", context=info.context)


class AtariState(SettingFields, State):
    """The episode's counters, and everything needed to say which protocol produced it."""

    seed: int | None = Field(default=None, description="The seed given when this game began")
    action_meanings: list[str] = Field(default_factory=list, description="Each action's name")
    ale_version: str | None = Field(default=None, description="The server's version of ale-py")
