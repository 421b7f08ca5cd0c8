"""One emulated console with one cartridge, and a quick way to switch it off and on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from atari_env.server.machine import Layout, Machine

try:
    import ale_py
    from ale_py import roms
except ModuleNotFoundError as error:
    if error.name != "ale_py":
        raise
    raise ModuleNotFoundError(
        "The Atari server needs the 'atari' extra of openenv-runtime: "
        "run pip install '.[atari]' in its checkout.",
        name="ale_py",
    ) from None

ALE_VERSION: str = ale_py.__version__
#: Each action, at its number.
ACTIONS = [ale_py.Action(number) for number in range(18)]


class ConsoleConfig(NamedTuple):
    """The settings that ALE reads only while it loads a ROM."""

    game_name: str
    repeat_action_probability: float
    max_frames: int | None


class Console:
    """An ALE with a ROM loaded.

    ALE takes a seed only in ``loadROM``, which lasts as long as hundreds of steps. So the console
    keeps the state that loading left, and ``power_on`` restores it with a newly seeded generator.
    """

    def __init__(self, config: ConsoleConfig, seed: int = 0) -> None:
        self.config = config
        #: The state of the console's own generator, where known. Whoever plays a frame clears it.
        self.noise: bytes | None = None
        self._load(seed)

    def power_on(self, seed: int) -> None:
        """Leave ALE as ``loadROM`` would with this 32-bit ``random_seed``."""
        state = self._loaded_state
        # Sticky actions are all that ALE uses the generator for.
        if seed != self._loaded_seed and state.sticky:
            if state.sticky != _seeded_generator(self._loaded_seed):
                # This ROM's start-up draws random numbers, so all of its state may depend on them.
                self._load(seed)
                return
            state = state._replace(sticky=_seeded_generator(seed))
        self.restore(state)

    def reset_game(self) -> None:
        """Start a game."""
        self.ale.reset_game()
        self.noise = None

    def save(self) -> Machine:
        """Return what ALE saves of its state."""
        state = self.ale.cloneState(include_rng=self.stickiness > 0)
        machine = self.layout.split(state.serialize())
        self.noise = machine.noise
        return machine

    def restore(self, machine: Machine, held: int | None = None) -> None:
        """Load a state. With a ``held`` action, first set what ALE's loading leaves as it was."""
        ale = self.ale
        if held is not None:
            ale.restoreState(ale_py.ALEState(self.layout.primer(machine).serialised()))
            ale.act(ACTIONS[held])
        # Reading a generator's text takes most of the time.
        shorter = machine._replace(noise=b"") if machine.noise == self.noise else machine
        ale.restoreState(ale_py.ALEState(shorter.serialised()))
        self.noise = machine.noise

    def _load(self, seed: int) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        ale = ale_py.ALEInterface()
        ale.setInt("random_seed", int(np.uint32(seed).view(np.int32)))
        ale.setFloat("repeat_action_probability", self.config.repeat_action_probability)
        ale.setInt("max_num_frames_per_episode", self.config.max_frames or 0)
        ale.loadROM(str(roms.get_rom_path(self.config.game_name)))
        self.ale = ale
        self._loaded_seed = seed
        #: The chance of a sticky action, as ALE has rounded it.
        self.stickiness = ale.getFloat("repeat_action_probability")
        self.layout = Layout(ale.cloneState(include_rng=False).serialize())
        self._loaded_state = self.save()


def _seeded_generator(seed: int) -> bytes:
    """A newly seeded ``std::mt19937`` as ALE saves it: 624 words and the position among them."""
    words = np.random.RandomState(seed).get_state()[1].tolist()  # type: ignore[index]
    return " ".join(map(str, [*words, len(words)])).encode()


_spare: dict[ConsoleConfig, Console] = {}


def preload(config: ConsoleConfig) -> None:
    """Load a ROM now. Each session forked from this process then starts with its own copy."""
    _spare[config] = Console(config)


def take_console(config: ConsoleConfig, seed: int) -> Console:
    """Return a console that nothing else in this process uses."""
    return _spare.pop(config, None) or Console(config, seed)
