"""One console played under one protocol, frame for frame as Gymnasium or SB3 plays it."""

from __future__ import annotations

import copy
import json
from typing import Any

import msgspec
import numpy as np

from atari_env.models import AtariObservation
from atari_env.server.console import Console, ConsoleConfig, take_console
from atari_env.server.history import History, SavedHistory
from atari_env.server.resize import Pixels
from atari_env.server.screens import Screens
from atari_env.settings import AtariSettings
from openenv.errors import InvalidRequest

_NOOP = 0


def console_config(settings: AtariSettings) -> ConsoleConfig:
    """Return the settings that are fixed once an emulator has loaded its game."""
    return ConsoleConfig(
        settings.game_name, settings.repeat_action_probability, settings.max_frames
    )


def _split_seed(seed: int) -> tuple[int, int]:
    """The seeds that Gymnasium derives for the no-op starts and for ALE."""
    noop_seed, ale_seed = np.random.SeedSequence(seed).generate_state(2)
    return int(noop_seed), int(ale_seed)


class SavedGame(msgspec.Struct, array_like=True):
    """What ``Game.export`` returns."""

    history: SavedHistory
    screens: tuple[list[Any], list[Any]]
    #: The state of the generator of no-op starts, as JSON.
    random: bytes
    done: bool
    over: bool
    score: float
    lives: int


class Game:
    """Plays games in a row under fixed settings. Building one leaves ``previous`` unharmed."""

    console: Console

    def __init__(self, settings: AtariSettings, seed: int, previous: Game | None) -> None:
        self.settings, self.settings_json = settings, settings.model_dump_json().encode()
        config = console_config(settings)
        if previous is not None and previous.console.config == config:
            self.console = previous.console
        else:
            self.console = take_console(config, _split_seed(seed)[1])
        self.ale = ale = self.console.ale
        self._history = History(self.console)
        self._check_offered("mode", settings.mode, ale.getAvailableModes())
        self._check_offered("difficulty", settings.difficulty, ale.getAvailableDifficulties())
        actions = (
            ale.getLegalActionSet() if settings.full_action_space else ale.getMinimalActionSet()
        )
        self._actions = [action.value for action in actions]
        self.action_meanings = [action.name for action in actions]
        self.legal_actions = list(range(len(actions)))
        # FIRE, then the next action, which some games wait for instead.
        can_fire = settings.fire_reset and "FIRE" in self.action_meanings
        self._starting_actions = self._actions[1:3] if can_fire else []
        # Under lives or clipping, a trainer cannot add the score up from the steps that it sees.
        self._reports_games = settings.fire_reset and (
            settings.episodic_life or settings.clip_rewards
        )
        self._screens = Screens(ale, settings)
        # A step reads the settings from here, as a model's fields are slow to get.
        self._clips, self.stacks = settings.clip_rewards, settings.frame_stack > 1
        self._watching = settings.max_pool or settings.episodic_life or settings.fire_reset
        self._watch_lives = settings.episodic_life and not settings.fire_reset
        self._counts_lives = settings.episodic_life and settings.fire_reset
        #: For each frame of a step, how many have then been played, and any slot in the pool.
        self._slots = [
            (settings.frameskip - left, left if left < 2 and settings.max_pool else None)
            for left in reversed(range(settings.frameskip))
        ]
        self._capture: Any = self._screens.pool and self._screens.pool.capture
        self.done = self.over = False
        self._saved_random: bytes | None = None
        self._score = 0.0
        self._lives = 0

    def export(self) -> list[Any]:
        """Return the fields of a ``SavedGame``."""
        screens, random = list(self._screens.export()), self._random_state()
        counters = self.done, self.over, self._score, self._lives
        return [self._history.export(), screens, random, *counters]

    def load(self, saved: SavedGame) -> None:
        """Go to a moment of a game under these settings. This one must have been started."""
        self._screens.load(*saved.screens)
        if saved.random != self._random_state():
            self._random.bit_generator.state = json.loads(saved.random)
            self._saved_random = saved.random
        self._history.load(saved.history)
        self.done, self.over = saved.done, saved.over
        self._score, self._lives = saved.score, saved.lives

    def picture(self) -> Pixels:
        """Return the console's frame, in colour."""
        self._history.draw()
        return self.ale.getScreenRGB()

    def successor_seed(self) -> int:
        """A seed for a game under other settings, so that one seed fixes a whole session."""
        # Drawn from a copy: if those settings are refused, nothing here may have changed.
        return int(copy.deepcopy(self._random).integers(2**63))

    def start(self, seed: int | None) -> AtariObservation:
        """Start a new game. The first needs a seed; later ones may carry on from its streams."""
        self._new_game(seed)
        return self._start_episode()

    def start_life(self) -> AtariObservation:
        """Begin the episode that follows a lost life. Only ``fire_reset`` emulates frames here."""
        self._history.draw()
        self._screens.start(self.ale)
        if self.settings.fire_reset:
            self._pass_lost_life()
        return self._start_episode()

    def step(self, action_id: int) -> AtariObservation:
        """Play one action, by its index in ``legal_actions``, and return what follows."""
        screen = np.empty(self._screens.shape, np.uint8)
        reward, _, truncated, info = self.step_into(action_id, screen)
        report = {"episode": info.pop("episode")} if "episode" in info else {}
        return self._observation(screen, info, reward=reward, truncated=truncated, metadata=report)

    def step_into(self, action_id: int, screen: Pixels) -> tuple[float, bool, bool, dict[str, Any]]:
        """Like ``step``, but fill ``screen`` and return the rest of Gymnasium's five values."""
        reward, life_lost, over = self._play(self._actions[action_id])
        self._screens.observe(screen)
        if self._clips and reward:
            reward = 1 if reward > 0 else -1
        self.over, self.done = over, over or life_lost
        info = self._counters()
        if not over:
            return reward, life_lost, False, info
        if self._reports_games:
            info["episode"] = {"r": self._score, "l": info["episode_frame_number"]}
        # An ending of the game's own on the very frame of the cap is still a termination.
        truncated = not life_lost and not self.ale.game_over(with_truncation=False)
        return reward, not truncated, truncated, info

    def _counters(self) -> dict[str, Any]:
        ale = self.ale
        return {
            "lives": ale.lives(),
            "episode_frame_number": ale.getEpisodeFrameNumber(),
            "frame_number": ale.getFrameNumber(),
            "score": self._score,
            "game_over": self.over,
        }

    def _random_state(self) -> bytes:
        if self._saved_random is None:
            self._saved_random = json.dumps(self._random.bit_generator.state).encode()
        return self._saved_random

    def _new_game(self, seed: int | None) -> None:
        self._press_reset(seed)
        self._saved_random = None
        points = 0
        if self.settings.noop_max:
            for _ in range(self._random.integers(1, self.settings.noop_max + 1)):
                points += self.ale.act(_NOOP)
                self._history.played(_NOOP, 1)
                if self.ale.game_over():
                    self._press_reset(seed)
                    points = 0
        # SB3 counts what is scored during the no-ops, and Gymnasium does not.
        self._score = float(points) if self.settings.fire_reset else 0.0
        self._screens.start(self.ale)

    def _start_episode(self) -> AtariObservation:
        self._lives = self.ale.lives()
        for action in self._starting_actions:
            _, life_lost, over = self._play(action)
            if over:
                self._new_game(None)
            elif life_lost:
                self._pass_lost_life()
            self._lives = self.ale.lives()
        self.done = self.over = False
        screen = self._screens.observe(np.empty(self._screens.shape, np.uint8))
        return self._observation(screen, self._counters(), reward=0.0)

    def _pass_lost_life(self) -> None:
        """Idle for one step, and start a new game if that ends this one."""
        if self._play(_NOOP)[2]:
            self._new_game(None)

    def _play(self, action: int) -> tuple[int, bool, bool]:
        """Hold an action for one step. Return its reward, a life's loss and the game's end.

        As in Gymnasium's AtariPreprocessing, a frame that ends the step early is not pooled.
        """
        ale, watching, watch_lives = self.ale, self._watching, self._watch_lives
        reward, life_lost = 0, False
        for frames, slot in self._slots:  # noqa: B007
            reward += ale.act(action)
            if watch_lives:
                lives_before, self._lives = self._lives, ale.lives()
                if life_lost := self._lives < lives_before:
                    break
            if watching and ale.game_over():
                break
            if slot is not None:
                self._capture(slot)
        self._history.played(action, frames)
        if self._counts_lives:
            # SB3 looks once a step, and leaves the last life's end to the game.
            lives_before, self._lives = self._lives, ale.lives()
            life_lost = 0 < self._lives < lives_before
        if reward:
            self._score += reward
        return reward, life_lost, ale.game_over()

    def _press_reset(self, seed: int | None) -> None:
        if seed is not None:
            noop_seed, ale_seed = _split_seed(seed)
            self._random = np.random.default_rng(noop_seed)
            self.console.power_on(ale_seed)
            self.ale = self.console.ale
            if self.settings.mode is not None:
                self.ale.setMode(self.settings.mode)
            if self.settings.difficulty is not None:
                self.ale.setDifficulty(self.settings.difficulty)
        self._history.reset_game()

    def _observation(self, screen: Pixels, info: dict[str, Any], **rest: Any) -> AtariObservation:
        return AtariObservation(
            screen=screen,
            screen_shape=list(screen.shape),
            legal_actions=self.legal_actions,
            done=self.done,
            **info,
            **rest,
        )

    def _check_offered(self, setting: str, value: int | None, offered: list[int]) -> None:
        if value is not None and value not in offered:
            raise InvalidRequest(
                f"{self.settings.game_name} has no {setting} {value}. "
                f"Choose from {', '.join(map(str, offered))}."
            )
