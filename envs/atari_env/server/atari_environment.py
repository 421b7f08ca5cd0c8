"""The Atari environment: what may be asked, and when."""

from __future__ import annotations

import numbers
import re
import secrets
import uuid
import warnings
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from atari_env.games import parse_game
from atari_env.models import AtariAction, AtariObservation, AtariState
from atari_env.scores import describe_score
from atari_env.server.console import ALE_VERSION
from atari_env.server.game import Game, SavedGame
from atari_env.settings import AtariSettings, resolve_settings
from openenv.core import spaces
from openenv.core.env_server import (
    Description,
    Environment,
    EnvironmentMetadata,
    LegalActions,
    NDArray,
    Spaces,
)
from openenv.core.inputs import settings_from_variables
from openenv.errors import InvalidRequest

_FRAMES_PER_SECOND = 60
_INFO_FIELDS = "lives", "episode_frame_number", "frame_number", "score", "game_over"

# OpenEnv's typed client sends these with every action unless told otherwise, whatever is running.
_UNSTATED = {"game_name": "pong", "obs_type": "rgb", "full_action_space": False}
#: A state is the emulator's own, so it holds for one version. The number is that of our layout.
_SIMULATOR = f"ale-py {ALE_VERSION}, layout 1"


class _Saved(msgspec.Struct):
    settings: bytes
    game: SavedGame | None
    seed: int | None
    episode_id: str | None
    step_count: Annotated[int, msgspec.Meta(ge=0)]


class AtariEnvironment(Environment[AtariAction, AtariObservation, AtariState]):
    """Atari 2600 games on the Arcade Learning Environment.

    ``defaults`` are settings that hold until a reset chooses others.
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        ours = AtariEnvironment
        if cls.describe is not ours.describe and cls.reset_into is ours.reset_into:
            cls.reset_into = None  # type: ignore[assignment]  # It may declare other spaces.

    def __init__(self, **defaults: Any) -> None:
        self._defaults = resolve_settings({}, defaults)
        self._settings_cls = _starting_from(self._defaults)
        self._game: Game | None = None
        self._screen_shape: tuple[int, ...] = ()
        self._seed: int | None = None
        self._episode_id: str | None = None
        self._step_count = 0

    def reset(
        self,
        seed: int | None = None,
        episode_id: str | None = None,
        continue_game: bool = False,
        **settings: Any,
    ) -> AtariObservation:
        """Start a new game, or with ``continue_game`` the next life if one has just been lost."""
        # A server has resolved them already. A caller in this process gets the same rules.
        chosen = resolve_settings(dict(self._settings), settings) if settings else self._settings
        for warning in AtariSettings.warnings_for(settings):
            warnings.warn(warning, stacklevel=2)
        if seed is not None and not (isinstance(seed, numbers.Integral) and seed >= 0):
            raise InvalidRequest(f"The seed must be a whole number, 0 or more, not {seed!r}.")
        if continue_game and seed is not None:
            raise InvalidRequest("A seed starts a new game, so it cannot go with continue_game.")
        game = self._game
        if continue_game and game is not None and game.done and not game.over:
            if chosen != game.settings:
                raise InvalidRequest("continue_game cannot change the settings of a running game.")
            observation = game.start_life()
        else:
            game, observation = self._start_game(chosen, seed)
            self._game, self._seed = game, None if seed is None else int(seed)
        self._screen_shape = observation.screen.shape
        self._episode_id = str(uuid.uuid4()) if episode_id is None else episode_id
        self._step_count = 0
        observation.metadata.update(
            game_name=chosen.game_name, action_meanings=list(game.action_meanings)
        )
        return observation

    def step(self, action: AtariAction) -> AtariObservation:
        """Hold an action for ``frameskip`` frames.

        Raises:
            InvalidRequest: No episode is running, or the game does not offer the action.
        """
        game = self._game_for(action.action_id)
        if action.game_name or action.obs_type or action.full_action_space:
            _check_restated_settings(action, game.settings)
        self._step_count += 1
        return game.step(action.action_id)

    def step_into(self, action: int, out: NDArray) -> tuple[float, bool, bool, dict[str, Any]]:
        """Take a vector's step: as ``step``, with the screen written to ``out``."""
        game = self._game
        if game is None or game.done:  # A vector has checked the action.
            game = self._game_for(action)
        self._step_count += 1
        return game.step_into(action, out)

    def stacks_frames(self) -> bool:
        """Whether the screen is a stack. If so, ``step_into`` can write just its newest frame."""
        return self._game is not None and self._game.stacks

    def reset_into(self, out: NDArray, seed: int | None = None) -> dict[str, Any]:
        """Take a vector's autoreset: as ``reset``, with the screen written to ``out``."""
        first = self.reset(seed)
        out[...] = first.screen
        return {name: getattr(first, name) for name in _INFO_FIELDS} | first.metadata

    def export_state(self) -> dict[str, Any]:
        """Return the whole state: the emulator, its held action, the frames and the counters."""
        game = self._game
        return {
            "simulator": _SIMULATOR,
            "settings": game.settings_json if game else b"",
            "game": game and game.export(),
            "seed": self._seed,
            "episode_id": self._episode_id,
            "step_count": self._step_count,
        }

    def import_state(self, data: dict[str, Any]) -> None:
        """Continue from what ``export_state`` returned.

        Raises:
            InvalidRequest: It is of another version of ALE, or it is no such state.
        """
        if (theirs := data["simulator"]) != _SIMULATOR:
            raise InvalidRequest(
                f"The checkpoint is of another simulator: {str(theirs)[:80]}, and this server has "
                f"{_SIMULATOR}. The session is as it was.",
                details={"checkpoint": "simulator"},
            )
        saved, game = msgspec.convert(data, _Saved), self._game
        self._game = None  # If the rest fails, the console is in no state to play on from.
        if saved.game is not None:
            if game is None or game.settings_json != saved.settings:
                game = Game(AtariSettings.model_validate_json(saved.settings), 0, game)
                # ALE learns some of a mode's rules only in a reset.
                self._screen_shape = game.start(0).screen.shape
            game.load(saved.game)
            self._game = game
        self._seed, self._episode_id = saved.seed, saved.episode_id
        self._step_count = saved.step_count

    @property
    def state(self) -> AtariState:
        """The episode's counters, seed and settings."""
        return AtariState(
            episode_id=self._episode_id,
            step_count=self._step_count,
            seed=self._seed,
            action_meanings=self._game.action_meanings if self._game else [],
            ale_version=ALE_VERSION,
            **dict(self._settings),
        )

    def describe(self) -> Description:
        """Return the settings, legal actions and spaces that tools play by."""
        return Description(
            settings=self._settings_cls,
            legal_actions=LegalActions(observation_field="legal_actions", action_field="action_id"),
            action_names=list(self._game.action_meanings) if self._game else None,
            score=describe_score(self._settings.game_name),
            spaces=self._spaces(),
            continue_options={"continue_game": True} if self._settings.episodic_life else {},
            render_fps=_FRAMES_PER_SECOND / self._settings.frameskip,
            shares_process=True,
        )

    def render(self) -> NDArray | None:
        """The console's current frame, in colour and at full size whatever ``screen`` holds."""
        return self._game.picture() if self._game else None

    def get_metadata(self) -> EnvironmentMetadata:
        """Return the environment's name, description and version."""
        return EnvironmentMetadata(
            name="atari_env",
            description="Atari 2600 games on the Arcade Learning Environment",
            version="1.0.0",
        )

    def close(self) -> None:
        """Release the emulator."""
        self._game = None

    @property
    def _settings(self) -> AtariSettings:
        return self._game.settings if self._game else self._defaults

    def _game_for(self, action_id: int) -> Game:
        """Return the running game, or refuse a step that it cannot take."""
        game = self._game
        if game is None:
            raise InvalidRequest("No episode is running. Call reset first.")
        if game.done:
            next_life = "" if game.over else ", or reset(continue_game=True) for the next life"
            raise InvalidRequest(f"The episode has ended. Call reset for a new game{next_life}.")
        if action_id >= len(game.legal_actions):
            raise InvalidRequest(
                f"action_id {action_id} is out of range: {game.settings.game_name} takes "
                f"0 to {game.legal_actions[-1]} ({', '.join(game.action_meanings)})."
            )
        return game

    def _spaces(self) -> Spaces | None:
        """Only a loaded game can say how large its screen is and how many actions it takes."""
        if self._game is None:
            return None
        return Spaces(
            observation=spaces.Box(low=0, high=255, shape=self._screen_shape, dtype="uint8"),
            observation_field="screen",
            action=spaces.Discrete(n=len(self._game.legal_actions)),
            action_field="action_id",
            info_fields=list(_INFO_FIELDS),
        )

    def _start_game(
        self, settings: AtariSettings, seed: int | None
    ) -> tuple[Game, AtariObservation]:
        previous = self._game
        if previous is not None and settings == previous.settings:
            return previous, previous.start(seed)
        if seed is None:
            seed = previous.successor_seed() if previous else secrets.randbits(63)
        game = Game(settings, seed, previous)
        return game, game.start(seed)


def _starting_from(defaults: AtariSettings) -> type[AtariSettings]:
    """A server passes every setting to ``reset``, so it has to learn the constructor's too."""
    chosen = defaults.model_dump(exclude_unset=True)
    if not chosen:
        return AtariSettings

    class AtariSettingsWithDefaults(AtariSettings):
        @classmethod
        def merge(cls, earlier: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
            return super().merge(earlier or chosen, new)

    return AtariSettingsWithDefaults


def _check_restated_settings(action: AtariAction, running: AtariSettings) -> None:
    """Refuse an action that asks for something other than what is being played."""
    for name, unstated in _UNSTATED.items():
        asked, actual = getattr(action, name), getattr(running, name)
        if name == "game_name" and asked is not None:
            try:
                asked = parse_game(asked).game
            except ValueError as error:
                raise InvalidRequest(str(error)) from None
        if asked not in (None, unstated, actual):
            raise InvalidRequest(
                f"The action asks for {name}={asked!r}, but this episode has {actual!r}. "
                f"An action cannot change that: call reset({name}={asked!r})."
            )


def read_defaults(environ: Mapping[str, str]) -> dict[str, Any]:
    """Return the settings that ``ATARI_*`` variables name, or raise a one-line ``ValueError``."""
    # OpenEnv's shorter names.
    aliases = {"ATARI_GAME": "game_name", "ATARI_REPEAT_ACTION_PROB": "repeat_action_probability"}
    return settings_from_variables(
        AtariSettings, "ATARI_", environ, aliases=aliases, parse=_parse_variable
    )


def _parse_variable(text: str) -> Any:
    text = text.lower()
    if text in {"none", "null"}:
        return None
    if size := re.fullmatch(r"[(\[]?(\d+) *[,x] *(\d+)[)\]]?", text):
        return size.groups()
    return text
