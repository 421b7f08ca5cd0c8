"""ALE's serialised state, taken apart, and what can be read from it or written into it."""

from __future__ import annotations

import operator
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_INT = struct.Struct("<i")
#: Six counters come first, and then the length of all that follows but the paddles' two limits.
_COUNTERS, _LIMITS = 24, 8
#: Then come the cartridge's checksum, the name "System" and the processor's cycles.
_SYSTEM = 50
_FALSE, _TRUE = b"\xd2\xba\xd1\xba", b"\xb2\xfa\xb1\xfa"
_WORDS = 624

#: Run from RAM, this has the video chip work out where its objects are, and ends the frame.
_PROGRAM = bytes.fromhex(
    "852b 8502 852a"  # STA HMCLR, WSYNC, HMOVE
    "a902 8500 8502 8502"  # LDA #2; STA VSYNC, WSYNC, WSYNC
    "a900 8500"  # LDA #0; STA VSYNC
)
#: A generator whose next draw is its highest. The one word is 0xFFFFFFFF before it is tempered.
_HIGHEST_DRAW = b"0 " * 397 + b"316513203 " + b"0 " * 226 + b"624"
#: Chopper Command can end only once ALE has seen a 1 here, and ALE does not save that it has.
_STARTED_ADDRESS = 0x42


class Machine(NamedTuple):
    """One state. An empty generator leaves the emulator's own as it is."""

    #: All but the two generators. Every state of a game has the same layout here.
    body: bytes
    #: The generators of the console's noise and of sticky actions: ``std::mt19937`` as text.
    noise: bytes
    sticky: bytes

    def serialised(self) -> bytes:
        """Return the bytes that ``ALEState`` reads."""
        body, devices = self.body, _COUNTERS + _SYSTEM
        sticky = _TRUE + _text(self.sticky) if self.sticky else _FALSE
        inner = body[_COUNTERS:devices] + _text(self.noise) + body[devices:-_LIMITS] + sticky
        return body[:_COUNTERS] + _text(inner) + body[-_LIMITS:]


def _text(text: bytes) -> bytes:
    return _INT.pack(len(text)) + text


class Layout:
    """Where things are in the states of one game.

    Args:
        loaded: The state in which the game was loaded, with no generator of sticky actions.
    """

    def __init__(self, loaded: bytes) -> None:
        self._devices_size = len(loaded) - _LIMITS - len(_FALSE) - self._end_of_noise(loaded)
        self._loaded = self.split(loaded)
        body, self._checked_noise = self._loaded.body, self._loaded.noise
        names = (b"M6502Low", b"M6532", b"TIA", b"TIASound")
        places = [slice(at := body.index(_text(name)), at + 4 + len(name)) for name in names]
        cpu, ram, self._video, sound = (place.stop for place in places)
        self._cartridge = body.index(b"Cartridge", sound)
        places.append(slice(_COUNTERS, _COUNTERS + _SYSTEM - 4))
        places.append(slice(self._cartridge - 4, self._cartridge + 11))
        #: Gives the cartridge's checksum and the devices' names.
        self._names_in = operator.itemgetter(*places)
        self._names = self._names_in(body)
        primer = bytearray(body)
        _INT.pack_into(primer, cpu + 5 * 4, 0x80)  # The program counter.
        struct.pack_into(f"<{len(_PROGRAM)}i", primer, ram + 4, *_PROGRAM)
        _INT.pack_into(primer, ram + 4 + 4 * _STARTED_ADDRESS, 1)
        self._primer = bytes(primer)

    def split(self, state: bytes) -> Machine:
        """Take apart what ``ALEState.serialize`` returned."""
        noise, devices = _COUNTERS + 4 + _SYSTEM, self._end_of_noise(state)
        end = devices + self._devices_size
        body = state[:_COUNTERS] + state[_COUNTERS + 4 : noise] + state[devices:end]
        sticky = state[end + 8 : -_LIMITS]
        return Machine(body + state[-_LIMITS:], state[noise + 4 : devices], sticky)

    def fits(self, machine: Machine) -> bool:
        """Whether a state has this game's layout, so that ALE will read it to its end."""
        body, noise, sticky = machine
        fits = (
            len(body) == len(self._loaded.body)
            and self._names_in(body) == self._names
            and (noise == self._checked_noise or self._is_generator(noise))
            and (not sticky or self._is_generator(sticky))
        )
        if fits:  # It changes only in a reset, and checking it is a tenth of a search's time.
            self._checked_noise = noise
        return fits

    def is_between_frames(self, machine: Machine) -> bool:
        """ALE also returns in the middle of a very long frame, and does not save that it has."""
        last_frames_lines, lines = struct.unpack_from("<2i", machine.body, self._video + 20)
        return bool(last_frames_lines == lines)

    def digest(self, machine: Machine) -> int:
        """Return a checksum, short of the cartridge: ALE rounds Pitfall II's music as it saves."""
        return zlib.crc32(machine.sticky, zlib.crc32(machine.body[: self._cartridge]))

    def primer(self, machine: Machine) -> Machine:
        """Return a state in which one action sets what loading ``machine`` leaves as it was.

        That action becomes the held one, no frame is under way after it, and the video chip's
        pointers are those of ``machine``'s objects.
        """
        start, end = self._video + 8 * 4, self._video + 47 * 4  # Its registers, less the clocks.
        body = self._primer[:start] + machine.body[start:end] + self._primer[end:]
        return Machine(body, b"", machine.sticky and _HIGHEST_DRAW)

    def _is_generator(self, text: bytes) -> bool:
        return (
            len(text) <= 11 * (_WORDS + 1)
            and not text.translate(None, b"0123456789 ")
            and text.count(b" ") == self._loaded.noise.count(b" ")
        )

    @staticmethod
    def _end_of_noise(state: bytes) -> int:
        at = _COUNTERS + 4 + _SYSTEM
        return at + 4 + int(_INT.unpack_from(state, at)[0])


def past_draws(generator: bytes) -> Iterator[float]:
    """Yield the numbers from 0 to 1 that a Mersenne Twister has drawn, the latest first."""
    words = generator.split()
    # GCC's library adds how many of the words are used up. Others keep the last 624 in order.
    used = int(words.pop()) if len(words) > _WORDS else _WORDS
    for word in reversed(words[:used]):
        yield _tempered(int(word))
    state = list(map(int, words))
    while True:
        # A word was made of the top bit of one, the rest of the next, and the 397th after it.
        earlier = _untwisted(state[-1] ^ state[396]) & 0x80000000
        earlier |= _untwisted(state[-2] ^ state[395]) & 0x7FFFFFFF
        state = [earlier, *state[:-1]]
        yield _tempered(earlier)


def _untwisted(word: int) -> int:
    return (word ^ 0x9908B0DF) << 1 | 1 if word >> 31 else word << 1


def _tempered(word: int) -> float:
    word ^= word >> 11
    word ^= word << 7 & 0x9D2C5680
    word ^= word << 15 & 0xEFC60000
    return (word ^ word >> 18) / 2**32
