"""Exports another library's environment as its current episode, and plays that again to import it.

The replay is in a new instance, and is held to checksums: of each step, of the random generators
at the end, and of the attributes that no observation may have shown yet.
"""

from __future__ import annotations

import contextlib
import copy
import random
import struct
from array import array
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self
from zlib import crc32

import msgspec
import numpy as np

from openenv.bridges import fingerprints
from openenv.bridges.carried import Carried, number_checksums
from openenv.core.env.plain_data import other_objects
from openenv.core.protocol import codec
from openenv.errors import InvalidRequest, Unsupported

#: The memory that an episode's actions may take, and what Python adds to each.
_MAX_BYTES, _OVERHEAD = 64 * 2**20, 120
#: Of a larger observation, each step's checksum takes a sample. The last is read whole.
_SAMPLED_FROM, _STRIDE = 8192, 61
_REHEARSED, _BATCH = 4, 256
_FAILED = "its latest reset failed"
_OUTCOME = struct.Struct("<d??").pack

_Seed = Annotated[int, msgspec.Meta(ge=0)] | None
#: How many steps came before it, "set" or "call", the attribute's name, and the arguments.
Access = tuple[int, str, str, list[Any], dict[str, Any]]


class _Episode(msgspec.Struct):
    episode_id: str | None
    seed: _Seed
    options: dict[str, Any] | None
    #: An earlier episode's seed, options and first actions. Playing them makes the generators that
    #: only a seeded reset makes, and shows which numbers the environment itself changes.
    rehearsal: tuple[_Seed, dict[str, Any] | None, list[Any]] | None
    #: What this episode's reset found: those numbers and, if it had no seed, the generators.
    carried: dict[str, Any]
    generators: dict[str, Any]
    actions: list[Any]
    #: A running checksum, after the reset and after each step.
    checksums: bytes
    accesses: list[Access]
    streams: dict[str, int]
    last_observation: int
    attributes: dict[str, int]


class _Saved(msgspec.Struct):
    settings: dict[str, Any] | None
    #: From before the episode, the latest access to each name, and whether that left a call out.
    accesses: list[Access]
    lost_calls: bool
    episode: _Episode | None


class EpisodeLog:
    """What one instance of a library's environment has been asked since its latest reset."""

    def __init__(self) -> None:
        self._checksums = array("I")
        #: Results that are not in `_checksums` yet. Most episodes end with no checkpoint.
        self._unread: list[tuple[bytes, float, Any, Any]] = []
        self._reset: dict[str, Any] | None = None
        self._rehearsal: tuple[int | None, Any, list[Any]] | None = None
        self.carried = Carried()
        self._actions: list[Any] = []
        self._accesses: list[Access] = []
        self._earlier: dict[str, Access] = {}
        self._lost_calls = False
        self._observation: Any = None
        self._most_steps = 0
        #: Why the episode cannot be played again, if it cannot.
        self._gap: str | None = None

    def resetting(self, env: Any, seed: int | None, options: Any) -> None:
        """Call this before a reset, and ``started`` after it."""
        if self._accesses:
            self._keep_latest_accesses()
        options = options and copy.deepcopy(options)
        last, actions = self._reset, self._rehearsal[2] if self._rehearsal else []
        if last and self._gap is not _FAILED and (last["seed"] is not None or not actions):
            self._rehearsal = last["seed"], last["options"], self._actions[:_REHEARSED] or actions
        self.carried.resetting(env)
        generators = fingerprints.generator_states(env) if seed is None else {}
        self._reset = {"seed": seed, "options": options, "generators": generators}
        del self._checksums[:]
        self._actions, self._unread, self._gap = [], [], _FAILED

    def started(self, observation: Any) -> None:
        """Note the first observation."""
        self._observation, self._gap = observation, None
        self._unread.append((_shown(observation), 0.0, False, False))

    @staticmethod
    def kept(action: Any) -> Any:
        """Return a copy of an action, for ``stepped``. The environment may change the original."""
        if type(action) is int:
            return action
        return action.copy() if type(action) is np.ndarray else copy.deepcopy(action)

    def stepped(
        self, action: Any, observation: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        """Note a step."""
        self._actions.append(action)
        self._observation, unread = observation, self._unread
        unread.append((_shown(observation), reward, terminated, truncated))
        if len(unread) >= _BATCH:
            self.checksums()

    def checksums(self) -> array[int]:
        """Return a running checksum for the reset and each step, unless they are too many."""
        checksums, actions = self._checksums, self._actions
        for shown, *outcome in self._unread:
            checksums.append(crc32(shown + _OUTCOME(*outcome), checksums[-1] if checksums else 0))
        self._unread.clear()
        if actions and not self._most_steps:
            self._most_steps = _MAX_BYTES // (len(codec.encode(actions[0])) + _OVERHEAD) + 1
        if len(actions) > self._most_steps:
            self._gap = (
                f"its episode is past the {self._most_steps:,} steps that are kept to replay"
            )
            del actions[_REHEARSED:], checksums[:]
        return checksums

    def accessed(self, verb: str, name: str, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Note that a client has set an attribute, or called a method."""
        self._accesses.append((len(self._actions), verb, name, *copy.deepcopy((args, kwargs))))
        if len(self._accesses) > _MAX_BYTES // (4 * _OVERHEAD):
            self._gap = f"its episode has had over {len(self._accesses) - 1:,} calls"
            self._keep_latest_accesses()

    def export(
        self, env: Any, settings: Mapping[str, Any] | None, episode_id: str | None
    ) -> dict[str, Any]:
        """Return the fields of a ``_Saved``, or raise ``Unsupported``."""
        checksums = self.checksums()
        if self._gap:
            raise Unsupported(f"This environment has no checkpoint until a reset: {self._gap}.")
        earlier, episode = list(self._earlier.values()), None
        if self._reset is None:
            earlier += self._accesses
        else:
            episode = self._reset | self.ending(env)
            episode |= {"episode_id": episode_id, "actions": self._actions}
            episode |= {"accesses": self._accesses, "rehearsal": self._rehearsal}
            episode["carried"] = self.carried.export()
            episode["checksums"] = np.asarray(checksums, "<u4").tobytes()
        if others := other_objects(settings):
            raise Unsupported(f"A checkpoint cannot hold a setting's {type(others[0]).__name__}.")
        saved = {"settings": settings, "accesses": earlier, "episode": episode}
        return saved | {"lost_calls": self._lost_calls}

    def ending(self, env: Any) -> dict[str, Any]:
        """Return the checksums that are taken only at the end."""
        return {
            "streams": fingerprints.streams(env),
            "last_observation": fingerprints.checksum(self._observation),
            "attributes": fingerprints.attributes(env) | number_checksums(env),
        }

    def follow(self, saved: _Saved) -> None:
        """Take over what a replay does not leave behind."""
        self._lost_calls = saved.lost_calls

    def _keep_latest_accesses(self) -> None:
        for access in self._accesses:
            replaced = self._earlier.pop(access[2], None)
            self._lost_calls |= replaced is not None and replaced[1] == "call"
            self._earlier[access[2]] = access
        self._accesses = []


def _shown(observation: Any) -> bytes:
    """Return an observation's bytes, or a checksum if it is large or has parts."""
    if type(observation) is list:  # Several agents' observations.
        number = crc32(b"".join(map(_shown, observation)))
    elif type(observation) is not np.ndarray or observation.dtype.hasobject:
        number = fingerprints.checksum(observation)
    elif observation.nbytes < _SAMPLED_FROM:
        return observation.tobytes()
    else:
        number = crc32(observation.reshape(-1)[::_STRIDE].tobytes())
    return number.to_bytes(4)


class Replayed:
    """A base for a bridge that keeps an ``EpisodeLog``. Its ``import_state`` is ``_import``."""

    imports_by_replay = True
    _env: Any
    _log: EpisodeLog
    close: Callable[[], None]
    reset: Callable[..., Any]

    def _twin(self, settings: Mapping[str, Any] | None) -> Self:
        """Return a new instance, under settings that a client has sent. None builds nothing."""
        raise NotImplementedError

    def _repeat_step(self, action: Any) -> None:
        raise NotImplementedError

    def _repeat_access(self, access: Access) -> None:
        raise InvalidRequest("This environment's attributes cannot be used.")

    def _import(self, data: Any) -> list[str]:
        """Become a new instance that has played the episode again, and return any warning."""
        saved = msgspec.convert(data, _Saved)
        outside = random.getstate(), np.random.get_state()
        with contextlib.ExitStack() as undo:
            undo.callback(random.setstate, outside[0])
            undo.callback(np.random.set_state, outside[1])
            twin = self._twin(saved.settings)
            undo.callback(twin.close)
            warnings = self._judge(saved, twin._replay(saved))  # noqa: SLF001
            undo.pop_all()
        with contextlib.suppress(Exception):  # The new one is whole, whatever the old one does.
            self.close()
        vars(self).update(vars(twin))
        return warnings

    def _replay(self, saved: _Saved) -> dict[str, int]:
        """Play the episode in this new instance, and return its attributes' checksums."""
        episode, settings = saved.episode, saved.settings or {}
        if episode and episode.rehearsal:
            seed, options, actions = episode.rehearsal
            self.reset(seed, None, options, **settings)
            with contextlib.suppress(Exception):  # With no seed, this is another episode.
                for action in actions:
                    self._repeat_step(action)
        for access in saved.accesses:
            self._repeat_access(access)
        self._log.follow(saved)
        if episode is None:
            return {}
        expected = np.frombuffer(episode.checksums, "<u4").tolist()
        if episode.rehearsal:
            self._log.carried.load(self._env, episode.carried)
        fingerprints.set_generator_states(self._env, episode.generators)
        self.reset(episode.seed, episode.episode_id, episode.options, **settings)
        accesses, last = episode.accesses[::-1], len(episode.actions)
        if len(expected) != last + 1:
            raise ValueError("its checksums are not as many as its steps")
        for step, checksum in enumerate(expected):
            if step:
                self._repeat_step(episode.actions[step - 1])
            if self._log.checksums()[-1:].tolist() != [checksum]:
                raise _differs(step, f"step {step}" if step else "its reset", "gave another result")
            while accesses and accesses[-1][0] <= step:
                self._repeat_access(accesses.pop())
        ending = self._log.ending(self._env)
        if ending["last_observation"] != episode.last_observation:
            raise _differs(last, f"step {last}", "gave another result")
        if names := _changed(episode.streams, ending["streams"]):
            raise _differs(
                last, f"step {last}", f"left other random numbers to come, in {_listed(names)}"
            )
        attributes: dict[str, int] = ending["attributes"]
        return attributes

    def _judge(self, saved: _Saved, attributes: dict[str, int]) -> list[str]:
        """An attribute that differs is drawn at random, or else left by earlier episodes."""
        if saved.episode is None or not (names := _changed(saved.episode.attributes, attributes)):
            return []
        last = len(saved.episode.actions)
        after = random.getstate(), np.random.get_state()
        with contextlib.closing(self._twin(saved.settings)) as second:
            drawn = _changed(attributes, second._replay(saved))  # noqa: SLF001
        random.setstate(after[0])
        np.random.set_state(after[1])
        # In a wrapper or another object, it is more often a logger's time of starting.
        secrets = [name for name in drawn if ":" not in name]
        if secrets or (saved.lost_calls and set(names) - set(drawn)):
            raise _differs(
                last, f"step {last}", f"left another value in {_listed(secrets or names)}"
            )
        warning = (
            f"The episode was restored, but with another value in {_listed(names)}, which the "
            "replay did not repeat. If steps depend on it, they will differ."
        )
        return [warning]


def _changed(first: Mapping[str, int], second: Mapping[str, int]) -> list[str]:
    return sorted(name for name in {*first, *second} if first.get(name) != second.get(name))


def _listed(names: list[str]) -> str:
    """The environment's own attributes are also among the numbers, under their longer paths."""
    own = [name for name in names if ":" not in name]
    return ", ".join(name.rpartition(":")[2][:80] for name in (own or names)[:5])


def _differs(step: int, when: str, what: str) -> Unsupported:
    return Unsupported(
        f"This environment cannot be restored exactly: when its episode was played again, {when} "
        f"{what}. It must draw only from generators that its seed decides, and carry nothing else "
        "from one episode to the next. The session is as it was.",
        details={"checkpoint": "replay", "step": step},
    )
