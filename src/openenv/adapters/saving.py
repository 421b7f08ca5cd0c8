"""The format of ``state_dict``: members' checkpoints, and what only the client knows of them.

It holds nothing but numbers, text and bytes, so that ``torch.load`` takes it with its defaults.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from openenv.core.protocol import codec, values
from openenv.errors import InvalidRequest

VERSION = 1
_KEYS = {"version", "checkpoints", "client", "sha256"}


class SavedMember(msgspec.Struct):
    """One member, whatever its group."""

    #: Its byte of a vector's phases, which says whether an autoreset is pending.
    phase: int
    fresh: bool
    #: The reset options that hold for every episode, and the settings in force.
    given: dict[str, Any]
    settings: dict[str, Any]
    #: The field that says which actions are legal, if there is one.
    mask: dict[str, Any]
    #: In a vector: its cell of each column that the trainer last saw, or None if it saw none.
    latest: list[Any] | None = None
    #: With ``on_crash="restart"``: whether it awaits a new environment, and that one's seed.
    crashed: bool = False
    seeds: tuple[int, int] | None = None
    #: The server's part. It is stored beside the rest, so that it can be used by itself.
    checkpoint: bytes | None = None


class Saved(msgspec.Struct):
    """An environment or a vector."""

    members: list[SavedMember]
    spaces: dict[str, Any]
    #: A vector's autoreset mode, or None for what ``make`` returns.
    mode: str | None
    #: The state of ``np_random``, from which Gymnasium's wrappers draw, and its seed.
    random: dict[str, Any] | None
    seed: int | None
    #: What ``set_wrapper_attr`` has set.
    assigned: dict[str, Any] = {}


def write(saved: Saved) -> dict[str, Any]:
    """Return the dict that a trainer stores."""
    checkpoints = [one.checkpoint for one in saved.members]
    members = [msgspec.structs.asdict(one) | {"checkpoint": None} for one in saved.members]
    fields = msgspec.structs.asdict(saved) | {"members": members}
    client = codec.encode(values.mark(fields, []), compress=True)
    parts = {"checkpoints": checkpoints, "client": client, "sha256": _digest(client, checkpoints)}
    return {"version": VERSION, **parts}


def read(state: object, count: int, mode: str | None) -> Saved:
    """Check and decode a dict, for ``count`` members in an autoreset ``mode``.

    Raises:
        InvalidRequest: It is damaged, in a later version, or of another kind of environment.
    """
    if not isinstance(state, Mapping) or "version" not in state:
        raise refused("is not what state_dict returns")
    if state["version"] != VERSION:
        raise refused(f"is in version {state['version']!r}, and this release reads {VERSION}")
    if missing := _KEYS - state.keys():
        raise refused(f"is damaged: it lacks {', '.join(sorted(missing))}")
    try:
        if _digest(state["client"], state["checkpoints"]) != state["sha256"]:
            raise ValueError("its checksum does not match")
        saved = msgspec.convert(codec.Decoder(object, 2**40).decode(state["client"]), Saved)
        for member, checkpoint in zip(saved.members, state["checkpoints"], strict=True):
            member.checkpoint = checkpoint and bytes(checkpoint)
    except (TypeError, ValueError, InvalidRequest, msgspec.ValidationError) as error:
        raise refused(f"is damaged: {str(error).rstrip('.')}") from None
    if (len(saved.members), saved.mode) != (count, mode):
        raise refused(f"is of {_kind(len(saved.members), saved.mode)}, not {_kind(count, mode)}")
    return saved


def refused(why: str) -> InvalidRequest:
    """Return the refusal of a state. ``why`` completes "The state ..."."""
    return InvalidRequest(f"The state {why}. Nothing was changed.")


def random_state(generator: np.random.Generator | None) -> dict[str, Any] | None:
    """Return the state of a generator, if there is one."""
    return None if generator is None else dict(generator.bit_generator.state)


def generator_from(state: dict[str, Any] | None) -> np.random.Generator | None:
    """Undo ``random_state``."""
    if state is None:
        return None
    kinds: dict[str, Any] = {one.__name__: one for one in np.random.BitGenerator.__subclasses__()}
    bits = kinds[state["bit_generator"]]()
    bits.state = state
    return np.random.Generator(bits)


def _digest(client: bytes, checkpoints: Sequence[bytes | None]) -> str:
    total = hashlib.sha256(client)
    for one in checkpoints:
        total.update(b"\0" if one is None else hashlib.sha256(one).digest())
    return total.hexdigest()


def _kind(count: int, mode: str | None) -> str:
    return "one environment" if mode is None else f"a vector of {count} with autoreset {mode}"
