"""The format of ``state_dict``: members' checkpoints, and what only the client knows of them.

It holds nothing but numbers, text and bytes, so that ``torch.load`` takes it with its defaults.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from openenv.core.client.flow import Flow
from openenv.core.env.arrays import equal
from openenv.core.env.plain_data import to_data, with_scalars
from openenv.core.env.reading import MASK
from openenv.core.env.spaces import Spaces
from openenv.core.protocol import codec, values
from openenv.core.protocol.rows import FAILED, cell_for
from openenv.errors import InvalidRequest, Unsupported
from openenv.vector.group import Group
from openenv.vector.member import NEW, REFUSALS, Layout, ResetNeeded, Roster
from openenv.vector.pool import Pool
from openenv.vector.results import Chunk, Transition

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
    #: The attributes that the trainer has set, and the seed that a recording drew for it.
    assigned: dict[str, Any] = {}
    next_seed: int | None = None
    #: The numbers and arrays in the ``info`` that the trainer last saw, which a search shows again.
    info: dict[str, Any] = {}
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
    #: What ``set_wrapper_attr`` had set, in a state whose member does not say.
    assigned: dict[str, Any] = {}


def save(pool: Pool, generator: np.random.Generator | None, seed: int | None) -> dict[str, Any]:
    """Return the dict that a trainer stores, with the state of its ``np_random`` and its seed.

    Raises:
        InvalidRequest: A result is owed, or a session may be ahead of what the trainer saw.
        Unsupported: The environment gives no checkpoints.
    """
    roster, members = pool.roster, []
    with pool.idle():
        if pool.owed:
            raise InvalidRequest("Some results have not been collected. Call recv, and then save.")
        why = ResetNeeded(f"{REFUSALS[FAILED]}, or saved. Call reset.")
        pool.raise_any({at: why for at, phase in enumerate(roster.phases) if phase == FAILED})
        live = [index for index in pool.everyone if not roster.members[index].crashed]
        taken = dict(zip(live, pool.ask(dict.fromkeys(live, ("checkpoint", None))), strict=True))
        for index, one in enumerate(roster.members):
            field, chunk = one.layout.spaces.action_mask_field, roster.seen[index]
            saved = SavedMember(
                phase=roster.phases[index],
                fresh=one.fresh,
                given=one.given,
                settings=one.layout.description.settings,
                mask={field: roster.masks([index])[0]} if field and chunk else {},
                crashed=one.crashed,
                seeds=one.seeds,
                assigned=to_data(one.assigned, repr),
                next_seed=roster.next_seeds.get(index),
            )
            if chunk and not roster.lone:
                seen, info = chunk.transition(chunk.ids.index(index))[:2]
                saved.latest = roster.form.cells(seen)
                saved.info = to_data({k: v for k, v in info.items() if cell_for(k, v)}, repr)
            members.append(saved)
    spaces, mode = roster.members[0].layout.spaces.model_dump(), _mode(roster)
    random = None if generator is None else dict(generator.bit_generator.state)
    fields = msgspec.structs.asdict(Saved(members, spaces, mode, random, seed))
    fields["members"] = list(map(msgspec.structs.asdict, members))
    return seal(fields, list(map(taken.get, pool.everyone)))


def load(pool: Pool, state: object) -> tuple[np.random.Generator | None, int | None]:
    """Undo ``save``, dropping any result that is owed. Unless all load, none can be stepped.

    Raises:
        InvalidRequest: It is damaged, or is of another environment, size or autoreset mode.
        Unsupported: The environment cannot be restored exactly.
    """
    roster, refusals = pool.roster, list[int]()
    saved, layout = _read(state, len(roster.members), _mode(roster)), roster.members[0].layout
    if unlike := layout.difference(Layout(layout.description, Spaces.model_validate(saved.spaces))):
        raise refused(f"was saved with {unlike}")
    if roster.observer is not None:
        roster.observer.check("restore")
    saved.members[0].assigned |= saved.assigned

    def load_group(group: Group, ids: Sequence[int]) -> Flow[dict[int, Any]]:
        group.forget_layout()
        own = {index: saved.members[index] for index in ids}
        new = [at for at, one in own.items() if not one.checkpoint or roster.members[at].lost]
        for index in new:
            before[index] = NEW if before[index] == NEW else FAILED
        yield from group.host.renew(new)
        calls = {at: ("restore", one.checkpoint) for at, one in own.items() if one.checkpoint}
        answers, changed = (yield from group.host.call(calls)), []
        for index, one in own.items():
            if isinstance(answers.get(index), InvalidRequest | Unsupported):
                refusals.append(index)
            elif not isinstance(answers.get(index), Exception):
                settings = roster.members[index].layout.description.settings
                changed += [index] * (
                    not (one.fresh or one.crashed or equal(one.settings, settings))
                )
                _take_up(roster, index, one)
        faults = (yield from group.follow_settings(changed)) if changed else {}
        return answers | {index: fault.error for index, fault in faults.items()}

    with pool.idle():
        pool.drop_results()
        before = roster.phases.copy()
        roster.phases[:] = bytes([FAILED]) * len(before)
        try:
            pool.raise_any(pool.each(pool.everyone, load_group))
        except BaseException as error:
            if len(refusals) == len(before) or pool.is_batch:
                roster.phases[:] = before
            elif not roster.lone:
                error.add_note("Other members may have changed. Load a state again, or reset.")
            raise
        roster.phases[:] = bytes([one.phase for one in saved.members])
    return _generator_from(saved.random), saved.seed


def _take_up(roster: Roster, index: int, saved: SavedMember) -> None:
    member, form = roster.members[index], roster.form
    member.fresh, member.given, member.crashed = saved.fresh, saved.given, saved.crashed
    member.seeds, member.assigned = saved.seeds, with_scalars(saved.assigned)
    roster.seen[index] = None
    roster.next_seeds.pop(index, None)
    if saved.next_seed is not None:
        roster.next_seeds[index] = saved.next_seed
    mask = next((np.asarray(one, bool) for one in saved.mask.values()), None)
    if saved.latest is not None:
        mask = mask if member.layout.reader.sends_mask else None
        seen = Transition(form.observation(saved.latest), with_scalars(saved.info), mask=mask)
        roster.seen[index] = Chunk.of(form, {index: seen})
    elif mask is not None:  # Of what `make` last returned, only the mask is ever read again.
        blank = [[None] if dtype is None else bytes(size) for *_, dtype, size in form.parts]
        row = form.format.pack(0, False, False, {})[0]
        roster.seen[index] = Chunk([index], form, row, blank, True, {0: {MASK: mask}})


def _mode(roster: Roster) -> str | None:
    return None if roster.lone else str(roster.mode.value)


def seal(fields: Mapping[str, Any], checkpoints: list[Any]) -> dict[str, Any]:
    """Return the ``state_dict`` that holds the client's fields and the server's checkpoints."""
    client = codec.encode(values.mark(fields, []), compress=True)
    parts = {"checkpoints": checkpoints, "client": client, "sha256": _digest(client, checkpoints)}
    return {"version": VERSION, **parts}


def unseal(state: object) -> tuple[dict[str, Any], list[Any]]:
    """Undo ``seal``, or raise ``InvalidRequest`` if it is damaged or in a later version."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise refused("is not what state_dict returns")
    if state["version"] != VERSION:
        raise refused(f"is in version {state['version']!r}, and this release reads {VERSION}")
    if missing := _KEYS - state.keys():
        raise refused(f"is damaged: it lacks {', '.join(sorted(missing))}")
    try:
        if _digest(state["client"], state["checkpoints"]) != state["sha256"]:
            raise ValueError("its checksum does not match")
        fields: Any = codec.Decoder(object, 2**40).decode(state["client"])
        return dict(fields), [one and bytes(one) for one in state["checkpoints"]]
    except (TypeError, ValueError, InvalidRequest) as error:
        raise refused(f"is damaged: {str(error).rstrip('.')}") from None


def _read(state: object, count: int, mode: str | None) -> Saved:
    """Check and decode a dict, for ``count`` members in an autoreset ``mode``."""
    fields, checkpoints = unseal(state)
    if "form" in fields:
        raise refused(f"is of what make_{fields['form']} returns, not {_kind(count, mode)}")
    try:
        saved = msgspec.convert(fields, Saved)
        for member, checkpoint in zip(saved.members, checkpoints, strict=True):
            member.checkpoint = checkpoint
    except (ValueError, msgspec.ValidationError) as error:
        raise refused(f"is damaged: {str(error).rstrip('.')}") from None
    if (len(saved.members), saved.mode) != (count, mode):
        raise refused(f"is of {_kind(len(saved.members), saved.mode)}, not {_kind(count, mode)}")
    return saved


def refused(why: str) -> InvalidRequest:
    """Return the refusal of a state. ``why`` completes "The state ..."."""
    return InvalidRequest(f"The state {why}. Nothing was changed.")


def _generator_from(state: dict[str, Any] | None) -> np.random.Generator | None:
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
