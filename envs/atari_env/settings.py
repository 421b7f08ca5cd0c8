"""The reset settings, their presets, and how a new choice combines with earlier ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from atari_env.games import is_envpool_id, parse_game
from openenv.core.env_server import Settings
from openenv.errors import InvalidRequest

ObsType = Literal["rgb", "grayscale", "ram"]

# Screens only shrink, and no game's is smaller than this.
_Width = Annotated[int, Field(ge=1, le=160)]
_Height = Annotated[int, Field(ge=1, le=210)]

#: What each preset changes from the defaults. docs/reference/atari.md gives each value's source.
PRESETS: dict[str, dict[str, Any]] = {
    "v5": {"repeat_action_probability": 0.25},
    "dqn": {
        "obs_type": "grayscale",
        "noop_max": 30,
        "max_pool": True,
        "screen_size": 84,
        "frame_stack": 4,
    },
}
PRESETS["envpool"] = PRESETS["dqn"] | {"fire_reset": True}

# These say what is played. All the other settings are the protocol, which says how.
_GAME_SETTINGS = ("game_name", "mode", "difficulty")


class SettingFields(BaseModel):
    """The fields that ``AtariSettings`` checks and ``AtariState`` reports."""

    game_name: str = Field(default="pong", description="A game's name or Gymnasium id")
    preset: Literal["v5", "dqn", "envpool"] | None = Field(
        default=None, description="A named protocol; settings given with it override it"
    )
    obs_type: ObsType = Field(default="rgb", description="What `screen` holds")
    frameskip: int = Field(default=4, ge=1, le=1000, description="Frames for each step")
    repeat_action_probability: float = Field(
        default=0.0, ge=0, le=1, description="The chance that a frame repeats the last action"
    )
    full_action_space: bool = Field(
        default=False, description="Offer all 18 actions, not only those that the game uses"
    )
    mode: int | None = Field(default=None, ge=0, description="The game's variation")
    difficulty: int | None = Field(default=None, ge=0, description="The difficulty switches")
    max_frames: Annotated[int, Field(ge=1, lt=2**31)] | None = Field(
        default=108_000, description="Truncate a game at this many frames; null for no limit"
    )
    noop_max: int = Field(
        default=0, ge=0, le=1000, description="Start a game with 1 to this many idle frames"
    )
    max_pool: bool = Field(
        default=False, description="Show the brighter of each pixel in a step's last two frames"
    )
    screen_size: _Width | tuple[_Width, _Height] | None = Field(
        default=None, description="Shrink the screen to this square, or to (width, height)"
    )
    frame_stack: int = Field(
        default=1, ge=1, le=64, description="Stack this many observations, oldest first"
    )
    episodic_life: bool = Field(default=False, description="End the episode when a life is lost")
    clip_rewards: bool = Field(default=False, description="Clip each step's reward to [-1, 1]")
    fire_reset: bool = Field(
        default=False, description="Press FIRE to start each episode, as Stable-Baselines3 does"
    )


class AtariSettings(SettingFields, Settings):
    """A game and the protocol it is played under, with presets and ids written out."""

    @classmethod
    def merge(cls, earlier: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
        """Combine a reset's settings with the session's earlier ones.

        A preset or id replaces the earlier protocol. Another game drops mode and difficulty.

        Args:
            earlier: The settings in force.
            new: The settings given to this reset.

        Returns:
            The combined settings, not yet validated.

        Raises:
            ValueError: The game is unknown, or its id and the preset name different protocols.
        """
        kept, chosen = _written_out(earlier), _written_out(new)
        is_id = chosen.keys() != new.keys()
        leaves_preset = "preset" in chosen and kept.get("preset")
        if chosen.get("preset") or is_id or leaves_preset:
            kept = {name: kept[name] for name in _GAME_SETTINGS if name in kept}
        game = kept.get("game_name", cls.model_fields["game_name"].default)
        if chosen.get("game_name", game) != game:
            kept.pop("mode", None)
            kept.pop("difficulty", None)
        return kept | chosen

    @classmethod
    def warnings_for(cls, new: Mapping[str, Any]) -> list[str]:
        """Warn where EnvPool's id for a game is read as Gymnasium's, which has sticky actions."""
        name = new.get("game_name")
        settled = new.get("preset") in ("v5", "envpool") or "repeat_action_probability" in new
        if settled or not (isinstance(name, str) and is_envpool_id(name)):
            return []
        return [
            f"{name!r} is read as Gymnasium's 'ALE/{name.strip()}', with sticky actions at 0.25. "
            'EnvPool has none under that id: pass preset="envpool" for its defaults.'
        ]

    @model_validator(mode="before")
    @classmethod
    def _write_out_names(cls, values: Any) -> Any:
        return _written_out(values) if isinstance(values, Mapping) else values

    @model_validator(mode="after")
    def _refuse_image_settings_for_ram(self) -> Self:
        if self.obs_type == "ram" and (self.max_pool or self.screen_size):
            raise ValueError(
                "obs_type='ram' is not an image, so it cannot be pooled or resized. "
                "Pass max_pool=False and screen_size=None with it."
            )
        return self


def resolve_settings(earlier: dict[str, Any], new: dict[str, Any]) -> AtariSettings:
    """Merge and validate, as a server does at a reset. A fault is an ``InvalidRequest``."""
    try:
        return AtariSettings.model_validate(AtariSettings.merge(earlier, new))
    except ValidationError as error:
        faults = (
            ": ".join([*map(str, fault["loc"][:1]), fault["msg"].removeprefix("Value error, ")])
            for fault in error.errors()
        )
        raise InvalidRequest("; ".join(faults)) from None
    except ValueError as error:
        raise InvalidRequest(str(error)) from None


def _written_out(values: Mapping[str, Any]) -> dict[str, Any]:
    """Give the game its plain name, and add the values that its id and the preset stand for."""
    written = dict(values)
    name, preset = written.get("game_name"), written.get("preset")
    implied: dict[str, Any] = {}
    if isinstance(name, str):
        written["game_name"], implied = parse_game(name)
        if preset == "envpool" and is_envpool_id(name):
            implied = {}
    if implied:
        if preset == "v5" and "preset" not in implied:
            raise ValueError(f"{name!r} and preset='v5' name different protocols. Give only one.")
        written["preset"] = implied.get("preset") if preset is None else preset
        implied = PRESETS.get(implied.get("preset", ""), implied)
        if preset in ("dqn", "envpool"):
            # As when Gymnasium's preprocessing wraps the id: the wrapper does the skipping.
            implied = {"repeat_action_probability": implied["repeat_action_probability"]}
    named = PRESETS.get(preset, {}) if isinstance(preset, str) else {}
    return named | implied | written
