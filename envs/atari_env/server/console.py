"""One emulated console with one cartridge, and a quick way to switch it off and on."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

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

# A serialised ALEState starts with six numbers, then the length of the emulator's own state.
_INT32 = struct.Struct("<i")
_LENGTH_OFFSET = 6 * _INT32.size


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
        self._load(seed)

    def power_on(self, seed: int) -> None:
        """Leave ALE as ``loadROM`` would with this 32-bit ``random_seed``."""
        state = self._loaded_state
        # Sticky actions are all that ALE uses the generator for.
        if seed != self._loaded_seed and self.config.repeat_action_probability:
            old, new = _serialised_generator(self._loaded_seed), _serialised_generator(seed)
            if old not in state:
                # This ROM's start-up draws random numbers, so all of its state may depend on them.
                self._load(seed)
                return
            state = _replace_in_state(state, old, new)
        self.ale.restoreState(ale_py.ALEState(state))

    def _load(self, seed: int) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        ale = ale_py.ALEInterface()
        ale.setInt("random_seed", int(np.uint32(seed).view(np.int32)))
        ale.setFloat("repeat_action_probability", self.config.repeat_action_probability)
        ale.setInt("max_num_frames_per_episode", self.config.max_frames or 0)
        ale.loadROM(str(roms.get_rom_path(self.config.game_name)))
        self.ale = ale
        self._loaded_seed = seed
        self._loaded_state = ale.cloneState(include_rng=True).serialize()


def _replace_in_state(state: bytes, old: bytes, new: bytes) -> bytes:
    changed = bytearray(state.replace(old, new))
    (length,) = _INT32.unpack_from(state, _LENGTH_OFFSET)
    _INT32.pack_into(changed, _LENGTH_OFFSET, length + len(new) - len(old))
    return bytes(changed)


def _serialised_generator(seed: int) -> bytes:
    """A newly seeded ``std::mt19937`` as ALE saves it: 624 words and the position among them."""
    words = np.random.RandomState(seed).get_state()[1].tolist()  # type: ignore[index]
    text = " ".join(map(str, [*words, len(words)])).encode()
    return _INT32.pack(len(text)) + text


_spare: dict[ConsoleConfig, Console] = {}


def preload(config: ConsoleConfig) -> None:
    """Load a ROM now. Each session forked from this process then starts with its own copy."""
    _spare[config] = Console(config)


def take_console(config: ConsoleConfig, seed: int) -> Console:
    """Return a console that nothing else in this process uses."""
    return _spare.pop(config, None) or Console(config, seed)
