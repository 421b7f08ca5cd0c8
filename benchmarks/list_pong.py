"""Pong for OpenEnv's core, which has no array type: the screen is a list of ints."""

from __future__ import annotations

from typing import Any

from ale_py import ALEInterface, LoggerMode, roms

from openenv.core.env_server import Action, Environment, Observation, State, create_app


class Joystick(Action):
    action_id: int


class Screen(Observation):
    screen: list[int]
    screen_shape: list[int]
    legal_actions: list[int]


class ListPong(Environment):
    def __init__(self) -> None:
        super().__init__()
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._ale = ALEInterface()
        self._ale.setFloat("repeat_action_probability", 0.0)
        self._ale.loadROM(roms.get_rom_path("pong"))
        self._actions = self._ale.getMinimalActionSet()

    def reset(self, seed: int | None = None, **options: Any) -> Screen:
        self._ale.reset_game()
        return self._observe(0.0)

    def step(self, action: Joystick) -> Screen:
        return self._observe(sum(self._ale.act(self._actions[action.action_id]) for _ in range(4)))

    def _observe(self, reward: float) -> Screen:
        pixels = self._ale.getScreenRGB()
        return Screen(
            screen=pixels.ravel().tolist(),
            screen_shape=list(pixels.shape),
            legal_actions=list(range(len(self._actions))),
            reward=reward,
            done=self._ale.game_over(),
        )

    @property
    def state(self) -> State:
        return State()


app = create_app(ListPong, Joystick, Screen, env_name="list_pong")
