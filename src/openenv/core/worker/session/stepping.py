"""Resets and steps a group's members one after another, straight into the arrays of the reply."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import Annotated, Any, Protocol, TypeAlias

import msgspec
import numpy as np

from openenv.core.env import columns
from openenv.core.env.bridge import Bridge
from openenv.core.env.games import GameSpaces, read_spaces
from openenv.core.env.plain_data import is_flat
from openenv.core.env.reading import INVALID_REPLY, FieldReader, Outcome
from openenv.core.env.spaces import Box, Discrete, Space
from openenv.core.protocol import codec, values
from openenv.core.protocol.fitting import write_observation
from openenv.core.protocol.messages import Reply, Request, error_to_wire
from openenv.core.protocol.rows import ENDED, FAILED, OVER_AT_RESET, RUNNING, Cell, RowFormat
from openenv.core.worker.ipc.status_table import STEP_SINCE, Row
from openenv.core.worker.session.runner import ENVIRONMENT_ERRORS, Runner
from openenv.errors import InvalidRequest, OpenEnvError

Index = Annotated[int, msgspec.Meta(ge=0)]
#: A member's runner, and what calls a function in that member's context.
Place: TypeAlias = tuple[Runner, Callable[..., Any] | None]
#: A step's reward, and whether it terminated or truncated its episode.
Ending: TypeAlias = tuple[float, bool, bool]

_MAX_BYTES = 2**31
_INTEGER = {int}
#: Some actions that are whole numbers, and the shape of those that are arrays.
_Plain: TypeAlias = tuple[frozenset[int], tuple[int, ...] | None]
#: A larger number is checked on its own, so that a huge space needs no huge set.
_MOST_LISTED = 8192


class Host(Protocol):
    """What a group needs of its session's dispatcher."""

    @property
    def clock(self) -> Row: ...
    def run_on(self, runner: Runner, request: Request) -> bytes: ...
    def failure(self, error: BaseException, op: str) -> OpenEnvError: ...


class Layout(msgspec.Struct):
    """The data of ``group_layout``, as docs/reference/protocol.md specifies it."""

    spaces: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    members: list[tuple[Index, dict[str, Any]]]
    cells: list[Cell] = []
    same_step: bool = False
    kinds: bool = False
    lone: bool = False
    lz4: bool = False


class Orders(msgspec.Struct, gc=False):
    """The data of ``group_step`` or ``group_reset``, likewise."""

    phases: bytes = b""
    actions: Any = None
    members: list[Index] | None = None
    seeds: list[Index | None] | None = None
    resets: list[dict[str, Any]] | None = None
    newest: bool = False


def own_hook(env: Any, name: str, replaces: str) -> Callable[..., Any] | None:
    """Return the hook ``name``, unless a subclass has changed the method that it stands in for."""
    for holder in (env, *type(env).__mro__):
        defined = getattr(holder, "__dict__", {})
        if name in defined:
            hook: Callable[..., Any] | None = getattr(env, name)
            return hook
        if replaces in defined or f"{replaces}_async" in defined:
            break
    return None


def freeze(value: Any, compress: bool = False) -> msgspec.Raw:
    """Encode a value at once, since a later step or reset may change it."""
    marked = value if values.needs_no_marks(value) else values.mark(value, [])
    return msgspec.Raw(codec.encode(marked, compress))


class _NotingCell(np.ndarray[Any, Any]):
    """The place of a ``Discrete``, which notes whether it was given one of NumPy's types."""

    kind: str | None = None

    def __setitem__(self, key: Any, value: Any) -> None:
        numpy = isinstance(value, np.integer)
        self.kind = value.dtype.name if numpy else "array" if type(value) is np.ndarray else None
        super().__setitem__(key, value)


class Stepper:
    """Steps and resets one member: by its ``step_into`` and ``reset_into``, or by its models.

    Args:
        place: The member's runner and context.
        reader: Has the spaces that the client sees.
        options: The options of an autoreset.
        cells: The member's item of each column.
        out: The same, in the form of the observation space.
    """

    def __init__(
        self, place: Place, reader: FieldReader, options: dict[str, Any], cells: list[Any], out: Any
    ) -> None:
        self.runner, self._run = place
        self.reader, self._options = reader, options
        self.cells, self.out, self.latest = cells, out, self.runner.latest
        #: Takes an action and ``out``. Only an environment that has been reset knows its spaces.
        self.step: Callable[[Any, Any], Outcome]
        self.hooks_known = False
        #: Turns the ``info`` of a hook into data, where the environment leaves that for later.
        self._info_as_data: Callable[[Any], dict[str, Any]] | None = None
        self.refusal_field: str | None = None
        self._game = reader.spaces if isinstance(reader.spaces, GameSpaces) else None
        #: The actions that ``step_into`` takes just as they arrive. None if it is not in use.
        self.plain_actions: range | None = None
        #: The shape of the arrays of numbers that it takes likewise, if it takes any.
        self.plain_shape: tuple[int, ...] | None = None
        #: Tells the environment its next action early, so that it can step several at once.
        self.queue: Callable[[Any], None] | None = None
        #: Says whether ``step`` can be given ``frame``, the place of the newest one, as ``out``.
        self.stacks_frames: Callable[[], bool] | None = None
        self.frame: Any = None
        self._reset_into: Callable[..., dict[str, Any]] | None = None
        self._takes_seed = False

    def checked(self, action: Any) -> Any:
        """Return the value of an action's field as a member of the action space."""
        try:
            return self.reader.spaces.action.from_field(action, True)
        except ValueError as error:
            raise InvalidRequest(f"Invalid action: {error}") from None

    def prepare(self) -> None:
        """Build the environment and find its hooks, if that has yet to be done."""
        if not self.hooks_known:
            self._find_hooks()

    def step_checking(self, action: Any, out: Any, shape: tuple[int, ...] = ()) -> Outcome:
        """Step with the value of an action's field, or with an array of numbers of ``shape``."""
        self.prepare()
        if (plain := self.plain_actions) is not None:
            if (type(action) is not int or action not in plain) and self.plain_shape != shape:
                action = self.checked(action)
            self.latest.bypassed = True
        return self.step(action, out)

    def as_data(self, info: dict[str, Any] | None) -> dict[str, Any]:
        """Return the ``info`` of a step or an autoreset as data."""
        return self._info_as_data(info) if info and self._info_as_data else info or {}

    def skips_models(self) -> bool:
        """Whether both its steps and its autoresets are written straight into arrays."""
        self.prepare()
        return self.plain_actions is not None and self._reset_into is not None

    def autoreset(self, seed: int | None) -> tuple[int, dict[str, Any]]:
        """Start the next episode, and return the member's phase and its ``info``."""
        self.prepare()
        if (hook := self._reset_into) is not None and (seed is None or self._takes_seed):
            self.latest.bypassed = True
            return RUNNING, hook(self.out) if seed is None else hook(self.out, seed=seed)
        options = self._options if seed is None else self._options | {"seed": seed}
        return self.reset(Request("reset", 0, options))[:2]

    def reset(self, request: Request) -> tuple[int, dict[str, Any], Reply]:
        """Return the same after any reset, and the runner's reply."""
        reply = self.in_context(self._call)(request)
        phase = OVER_AT_RESET if reply.data["done"] else RUNNING
        result = self._game.as_one(reply.data, ()) if self._game else reply.data
        return phase, self._read(result, self.out)[3], reply

    def _find_hooks(self) -> None:
        runner, reader = self.runner, self.reader
        self.in_context(runner.build)()
        described = self.in_context(runner.description)()
        self.step, self.hooks_known = self._step_game if self._game else self._step_by_models, True
        self.refusal_field = described.refusal_field
        if self._game:
            usable = self._game.fits(described.agents)
        else:
            usable = not reader.sends_mask and described.spaces == reader.spaces
        if usable and isinstance(runner.env, Bridge):
            self._info_as_data = runner.env.info_as_data
        if usable and not self._options and not runner.has_episode_defaults():
            hook = own_hook(runner.env, "reset_into", "reset")
            self._reset_into = hook and self.in_context(hook)
            with contextlib.suppress(ValueError):  # Compiled code may not say.
                self._takes_seed = hook is not None and "seed" in inspect.signature(hook).parameters
        if usable and (hook := own_hook(runner.env, "step_into", "step")):
            acted, self.step = reader.spaces.action, self.in_context(hook)
            self.plain_actions = range(0)
            self.queue = own_hook(runner.env, "queue_step", "step_into")
            seen = reader.spaces.observation
            if isinstance(seen, Box) and len(seen.shape) > 1 and seen.shape[0] > 1:
                self.stacks_frames = own_hook(runner.env, "stacks_frames", "step_into")
            if isinstance(acted, Discrete) and acted.dtype == "int64":
                self.plain_actions = range(acted.start, acted.start + acted.n)
            elif isinstance(acted, Box):
                self.plain_shape = acted.shape or None

    def _step_by_models(self, action: Any, out: Any) -> Outcome:
        field = self.reader.spaces.action_field
        request = Request("step", 0, action if field is None else {field: action})
        return self._read(self.in_context(self._call)(request).data, out)

    def _step_game(self, action: Any, out: Any) -> Outcome:
        assert self._game is not None
        if (before := self.latest.data(Request("result"))) is None:
            raise InvalidRequest("No episode is running. Call reset first.")
        to_act = before["observation"]["to_act"]
        request = Request("step", 0, self._game.actions(action, to_act))
        result = self.in_context(self._call)(request).data
        return self._read(self._game.as_one(result, to_act), out)

    def _read(self, result: dict[str, Any], out: Any) -> Outcome:
        spaces, fields = self.reader.spaces, result["observation"]
        name = spaces.observation_field
        write_observation(spaces.observation, fields.get(name) if name else fields, out, name)
        return self.reader.outcome(result)

    def _call(self, request: Request) -> Reply:
        self.runner.build()
        return self.runner.operations[request.op](request)

    def in_context(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return what calls ``function`` in the member's context."""
        return function if self._run is None else functools.partial(self._run, function)


class Members:
    """A group's members under one layout.

    Args:
        layout: What the client asked for.
        place: Gives a member's runner and context, by its number.
        host: The session's dispatcher.

    Raises:
        InvalidRequest: The layout is malformed, or the observations would be too large.
    """

    def __init__(self, layout: Layout, place: Callable[[int], Place], host: Host) -> None:
        try:
            self._readers = [FieldReader(read_spaces(one)) for one in layout.spaces]
            self.format = RowFormat(layout.cells)
        except (ValueError, KeyError) as error:
            raise InvalidRequest(f"Invalid spaces or cells: {error}") from None
        if any(at >= len(self._readers) for at, _ in layout.members):
            raise InvalidRequest(f"A member names spaces beyond the {len(self._readers)} given.")
        self.layout, self._place, self._host = layout, place, host
        self._bare = self.format.pack_bare
        self.space: Space = self._readers[0].spaces.observation
        self._leaves, size = columns.leaves(self.space), len(layout.members)
        self._columns = self.new_columns(size)
        #: The columns as they are sent, unless any needs work first.
        self._ready = None
        if not layout.lz4 and not any(one.dtype == object for one in self._columns):
            self._ready = [columns.to_wire(one, False) for one in self._columns]
        self._noting = layout.kinds and Discrete in map(type, self._leaves)
        self.steppers = [self._new_stepper(index) for index in range(size)]
        #: A group of games may have a hook that steps them all, which is looked for once.
        self._at_once = isinstance(self._readers[0].spaces, GameSpaces) and not layout.same_step
        self._at_once &= [one[0] for one in layout.cells] == ["to_play", "rewards"]
        self._envs: list[Any] = []
        #: The ``plain_actions`` and ``plain_shape`` that all members have, once that is known.
        self._plain: _Plain | None = None
        self._stacks = False
        self._notes: dict[str, Any] = {}

    def new_columns(self, size: int) -> list[Any]:
        """Return an array for each leaf of the observation space, with ``size`` items."""
        types = [columns.array_type(leaf) or ((), "object") for leaf in self._leaves]
        each = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in types)
        if (each + self.format.packer.size) * size > _MAX_BYTES:
            raise InvalidRequest(
                f"The observations of {size} members are over a group's limit of 2 GiB. "
                "Raise num_workers."
            )
        return [np.zeros((size, *shape), dtype) for shape, dtype in types]

    def places_in(self, arrays: list[Any]) -> Iterator[Any]:
        """Yield each item of such arrays in the form of the observation space, to be written."""
        for at in range(len(arrays[0])):
            yield columns.unflatten(self.space, iter([one[at, ...] for one in arrays]))

    def renew(self, index: int) -> None:
        """Note that a member's environment has been replaced."""
        self.steppers[index], self._envs, self._plain = self._new_stepper(index), [], None
        self._stacks = False

    def step(self, orders: Orders) -> Reply:
        """Step members, and reset those whose episode has ended. Each autoreset is made here."""
        actions, phases = orders.actions, bytearray(orders.phases)
        shape: tuple[int, ...] = ()
        if type(actions) is not list:
            if actions.ndim == 1:
                actions = actions.tolist()
            elif actions.dtype.kind in "biuf":
                shape = actions.shape[1:]
        if self._at_once and (reply := self._step_at_once(orders, actions)):
            return reply
        numbers, plain_shape = self._plain or self._find_plain()
        if numbers and _INTEGER.issuperset(map(type, actions)):
            plain = numbers.issuperset(actions)
        else:
            plain = shape == plain_shape
        steppers = self.steppers if orders.members is None else self._chosen(orders)
        if len(steppers) > 1 and steppers[0].queue:
            _queue(steppers, actions, phases)
        newest = orders.newest and ENDED not in phases and orders.members is None
        newest = newest and (self._stacks or self._find_stacks())
        status, usual, bare = self._host.clock.cells, self.format.pack_usual, self._bare
        rows: list[bytes] = []
        for member, action, phase in zip(steppers, actions, orders.phases):  # noqa: B905
            try:
                if phase == ENDED:
                    rows.append(self._next_episode(len(rows), member, orders, phases, None))
                    continue
                status[STEP_SINCE] = monotonic()
                out = member.frame if newest else member.out
                if plain:
                    step, member.latest.bypassed = member.step, True
                    reward, terminated, truncated, info = step(action, out)
                else:
                    reward, terminated, truncated, info = member.step_checking(action, out, shape)
                if terminated or truncated:
                    if self.layout.same_step:
                        at, ending = len(rows), (reward, terminated, truncated)
                        self._note(
                            "finals", at, *self._final(member), sendable(member.as_data(info))
                        )
                        rows.append(self._next_episode(at, member, orders, phases, ending))
                        continue
                    phases[len(rows)] = ENDED
                if not info:
                    rows.append(bare(reward, terminated, truncated))
                elif row := usual(reward, terminated, truncated, info):
                    rows.append(row)
                else:
                    ending = reward, terminated, truncated
                    rows.append(self._row(len(rows), ending, member.as_data(info)))
            except ENVIRONMENT_ERRORS as error:
                phases[len(rows)] = FAILED
                self._fail(len(rows), member, "step", error)
                rows.append(bare(0.0, False, False))
        if newest:
            notes, self._notes = self._notes, {}
            shown = columns.to_wire(self._newest, True) if self.layout.lz4 else self._newest_bytes
            return Reply(0, (phases, b"".join(rows), [shown], notes or None))
        if orders.newest or self.steppers[0].stacks_frames:
            stacks = orders.members is None and FAILED not in phases and self._find_stacks()
            if stacks or orders.newest:
                self._notes["stacks"] = stacks
        if self._ready is None or self._notes or self._noting or orders.members is not None:
            return self._reply(orders, steppers, phases, rows)
        return Reply(0, (phases, b"".join(rows), self._ready, None))

    def _find_plain(self) -> _Plain:
        """Return actions that every member's ``step_into`` takes just as they arrive."""
        found: _Plain = frozenset(), None
        if all(member.hooks_known for member in self.steppers):
            (numbers, shape), *others = {(m.plain_actions, m.plain_shape) for m in self.steppers}
            if numbers is not None and not others:
                found = frozenset(numbers[:_MOST_LISTED]), shape
            self._plain = found
        return found

    def _find_stacks(self) -> bool:
        """Return whether every member stacks frames, and if so give each a place for its newest."""
        self._stacks = False
        for member in self.steppers:
            try:
                member.prepare()
                if self.layout.same_step or not (member.stacks_frames and member.stacks_frames()):
                    return False
            except ENVIRONMENT_ERRORS:  # Members may have stepped, and whole stacks are right too.
                return False
        if any(member.frame is None for member in self.steppers):
            self._newest = np.zeros_like(self._columns[0][:, 0])
            self._newest_bytes = columns.to_wire(self._newest, False)
            for member, frame in zip(self.steppers, self._newest, strict=True):
                member.frame = frame
        self._stacks = True
        return True

    def _next_episode(
        self, at: int, member: Stepper, orders: Orders, phases: bytearray, ending: Ending | None
    ) -> bytes:
        """Reset a member, and return its row, which has the ``ending`` of a step just taken."""
        outcome = ending or (0.0, False, False)
        if not (ending or self.layout.lone):
            self._host.clock.step_started()
        try:
            phases[at], info = member.autoreset(orders.seeds[at] if orders.seeds else None)
            return self._row(at, outcome, member.as_data(info)) if info else self._bare(*outcome)
        except ENVIRONMENT_ERRORS as error:
            phases[at] = FAILED
            self._fail(at, member, "reset", error)
            return self._bare(*outcome)

    def _row(self, at: int, ending: Ending, info: dict[str, Any]) -> bytes:
        row, rest = self.format.pack(*ending, info)
        if rest:
            self._note_info(at, rest)
        return row

    def reset(self, orders: Orders, earlier: dict[str, Any]) -> Reply:
        """Reset members, each with its options, and with its ``earlier`` settings if it has any."""
        steppers, phases, rows = self._chosen(orders), bytearray(), []
        settings, warnings = {}, dict[str, None]()
        for at, (member, options) in enumerate(zip(steppers, orders.resets or (), strict=True)):
            request = Request("reset", 0, options, settings=earlier.get(str(at)))
            try:
                phase, info, answer = member.reset(request)
                row = self._row(at, (0.0, False, False), info)
                settings[str(at)] = freeze(answer.settings)
                warnings |= dict.fromkeys(answer.warnings or ())
            except ENVIRONMENT_ERRORS as error:
                phase, row = FAILED, self._bare(0.0, False, False)
                self._fail(at, member, "reset", error)
            phases.append(phase)
            rows.append(row)
        reply = self._reply(orders, steppers, phases, rows)
        reply.settings, reply.warnings = settings, list(warnings) or None
        return reply

    def _step_at_once(self, orders: Orders, actions: Any) -> Reply | None:
        """Step everyone by ``step_all_into``, where a call for each would cost more than a move."""
        if orders.members is not None or orders.seeds:
            return None
        if not self._envs:
            for member in self.steppers:
                if not hasattr(member.runner.env, "step_all_into") or not member.skips_models():
                    self._at_once = False
                    return None
            self._envs = [member.runner.env for member in self.steppers]
        pairs = zip(actions, orders.phases, strict=True)
        moves = [None if phase == ENDED else action for action, phase in pairs]
        if moves.count(None) != orders.phases.count(ENDED):
            return None
        out = columns.unflatten(self.space, iter(self._columns))
        outcome = self._envs[0].step_all_into(self._envs, moves, out, self._host.clock.step_started)
        if outcome is None:
            return None
        for member in self.steppers:
            member.latest.bypassed = True
        phases, rows = self.rows_of(outcome, len(moves))
        return self._reply(orders, self.steppers, phases, [rows])

    def rows_of(self, outcome: Sequence[Any], count: int) -> tuple[bytearray, bytes]:
        """Return the phases and the rows of many steps, whose outcome is given as columns."""
        table = np.empty(count, self.format.dtype)
        table["reward"], table["terminated"], table["truncated"], info = outcome
        for key, _, field, _ in self.format.names:
            table[field], table[f"_{field}"] = info[key], True
        ended = table["terminated"] | table["truncated"]
        return bytearray(ended.tobytes()), table.tobytes()  # ENDED is 1.

    def _chosen(self, orders: Orders) -> Sequence[Stepper]:
        every = self.steppers
        return every if orders.members is None else [every[index] for index in orders.members]

    def _reply(
        self, orders: Orders, steppers: Sequence[Stepper], phases: bytearray, rows: list[bytes]
    ) -> Reply:
        shown = self._ready
        if shown is None or orders.members is not None:
            some = slice(None) if orders.members is None else orders.members
            shown = [columns.to_wire(one[some], self.layout.lz4) for one in self._columns]
            shown = [freeze(one) if type(one) is list else one for one in shown]
        if self._noting:
            for at, member in enumerate(steppers):
                if phases[at] != FAILED and any(kinds := _kinds(member)):
                    self._note("kinds", at, kinds)
        notes, self._notes = self._notes, {}
        return Reply(data=(phases, b"".join(rows), shown, notes or None))

    def _note(self, kind: str, *item: Any) -> None:
        frozen = freeze(list(item), self.layout.lz4)
        self._notes.setdefault(kind, []).append(frozen)

    def _note_info(self, at: int, info: dict[str, Any]) -> None:
        if is_flat(info):
            self._notes.setdefault("infos", []).append(msgspec.Raw(codec.encode((at, info))))
        else:
            self._note("infos", at, sendable(info))

    def _final(self, member: Stepper) -> tuple[list[Any], list[str | None]]:
        cells = [one[()] if one.dtype == object else np.asarray(one) for one in member.cells]
        return cells, _kinds(member)

    def _fail(self, at: int, member: Stepper, op: str, error: BaseException) -> None:
        for cell in member.cells:  # What an earlier step left there would differ in a replay.
            cell[()] = 0
        if member.frame is not None:
            member.frame[...] = 0
        misfit = isinstance(error, OpenEnvError) and error.code == INVALID_REPLY
        body = error_to_wire(error if misfit else self._host.failure(error, op))  # type: ignore[arg-type]
        try:
            self._note("errors", at, op, body)
        except (TypeError, ValueError, RecursionError):  # An environment attached odd details.
            self._note("errors", at, op, {key: body[key] for key in ("code", "message")})

    def _new_stepper(self, index: int) -> Stepper:
        cells = [one[index, ...] for one in self._columns]
        for at, leaf in enumerate(self._leaves):
            if self._noting and isinstance(leaf, Discrete):
                cells[at] = cells[at].view(_NotingCell)
        place, options = self.layout.members[index]
        out = columns.unflatten(self.space, iter(cells))
        return Stepper(self._place(index), self._readers[place], options, cells, out)


def _queue(steppers: Sequence[Stepper], actions: Any, phases: bytearray) -> None:
    for member, action, phase in zip(steppers, actions, phases, strict=True):
        if member.queue and phase != ENDED:
            if type(action) is int and action in (member.plain_actions or ()):
                member.queue(action)
            else:
                with contextlib.suppress(InvalidRequest):  # Its own step says so.
                    member.queue(member.checked(action))


def _kinds(member: Stepper) -> list[str | None]:
    return [getattr(cell, "kind", None) for cell in member.cells]


def sendable(info: dict[str, Any] | None) -> dict[str, Any]:
    """Return ``info`` with NumPy's scalars as arrays of no axes, in which they keep their dtype."""
    return {
        key: np.asarray(one) if isinstance(one, np.number | np.bool_) else one
        for key, one in (info or {}).items()
    }
