"""A transport wrapper that writes a row for each call that matters."""

from __future__ import annotations

import contextlib
from typing import Any

import msgspec

from openenv.core._util.seeds import draw_seed
from openenv.core.client.flow import Flow
from openenv.core.client.results import read_result
from openenv.core.client.session_transport import SessionTransport
from openenv.core.client.transport import Transport
from openenv.core.env.description import ServedDescription
from openenv.core.protocol import codec, values
from openenv.core.protocol.messages import Reply, Request, check_nesting, too_deep
from openenv.errors import CapacityReached, InvalidRequest, OpenEnvError, Unsupported
from openenv.recording._format import Failure, Row, write_row
from openenv.recording._values import MAX_ARRAY_BYTES, digest, fields_of
from openenv.recording._writing import Writer

_RECORDED = ("reset", "step", "snapshot", "restore", "release")
#: These leave the session as it was. A fork's own calls are not recorded.
_PASSED_ON = ("state", "describe", "render", "metadata", "result", "fork", "checkpoint")


def as_sent(request: Request) -> Any:
    """Copy a request's data into the types that the server will see."""
    try:
        message = codec.encode(values.mark(request.data, []))
        data = codec.Decoder(object, MAX_ARRAY_BYTES).decode(message)
    except RecursionError:
        raise too_deep() from None
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"The {request.op} request cannot be sent: {error}") from None
    check_nesting(data)
    return data


def servers_seed(description: ServedDescription) -> Any:
    """Return the seed that the server gives a reset with none. A replay's server lacks it."""
    return description.episode_options.get("seed", {}).get("default")


class ReplayTransport(Transport):
    """Asks for values in the form in which a recording holds them."""

    def __init__(self, exact_values: bool) -> None:
        self._exact_values = exact_values

    def call(self, request: Request) -> Flow[Reply]:
        request.exact = self._exact_values
        if request.op == "describe":
            request.data = {"exact_settings": True}
        return self.inner.call(request)


class RecordingTransport(Transport):
    """Passes each call on, and writes a row for those that a replay must make again.

    Args:
        writer: Takes the rows.
        observations: Whether rows hold whole observations beside their digests.
        base: Holds the client's session, unless a failed call has lost it.
    """

    def __init__(self, writer: Writer, observations: bool, base: SessionTransport) -> None:
        self._base = base
        self.has_stepped = False
        self._writer, self._observations = writer, observations
        self._description = ServedDescription()
        self._episodes = self._episode = self._step = 0
        self._seed: object = None
        #: For each handle, the call that made it, its episode and its step.
        self._snapshots: dict[str, tuple[int, int, int]] = {}

    def call(self, request: Request) -> Flow[Reply]:
        if request.op in _PASSED_ON or not self._writer.is_open:
            return self.inner.call(request)
        return self._recorded(request)

    def _recorded(self, request: Request) -> Flow[Reply]:
        if self._writer.failure is not None:
            raise self._writer.error("The call was not made")
        if request.op == "release" and isinstance(request.data, list):
            held = [one for one in request.data if one in self._snapshots]
            rest = [one for one in request.data if one not in self._snapshots]
            reply = yield from self.inner.call(Request("release", data=rest))
            for handle in held:  # Each has a row of its own.
                yield from self._recorded(Request("release", data=handle))
            return reply
        if request.op == "release" and request.data not in self._snapshots:
            return (yield from self.inner.call(request))
        row = self._begin(request)
        try:
            if request.op == "reset":
                reply = yield from self._reset(request, row)
            else:
                reply = yield from self.inner.call(request)
            yield from self._note_reply(request, reply.data, row)
        except CapacityReached:
            raise  # Nothing changed, and another server may have room.
        except BaseException as error:
            if self._episodes:
                with contextlib.suppress(OpenEnvError):  # The next call reports a failed write.
                    failure = Failure.of(error, lost=self._base.session is None)
                    self._append(row.model_copy(update={"error": failure}))
            raise
        self._append(row)
        return reply

    def _begin(self, request: Request) -> Row:
        """Start a call's row, or refuse a call that a replay could not make."""
        op: Any = request.op
        if op not in _RECORDED:
            raise Unsupported(f"A recording cannot hold {op} calls. Close the recorder first.")
        if op != "reset" and not self._episodes:
            raise InvalidRequest(f"A recording starts with a reset. Call reset before {op}.")
        call = self._writer.calls + 1
        columns: dict[str, Any] = {"episode": self._episode, "step": self._step}
        if op == "reset":
            options = as_sent(request) or {}
            columns = {"episode": self._episodes + 1, "step": 0, "seed": options.pop("seed", None)}
            columns["options"] = options
        elif op == "step":
            columns |= {"step": self._step + 1, "action": as_sent(request)}
        elif op == "snapshot":
            columns["snapshot"] = call
        elif request.data not in self._snapshots:
            raise InvalidRequest("A recording can restore only a snapshot that it holds.")
        else:
            columns["snapshot"], episode, step = self._snapshots[request.data]
            if op == "restore":
                columns |= {"episode": episode, "step": step}
        return Row.model_construct(call=call, op=op, **columns)

    def _reset(self, request: Request, row: Row) -> Flow[Reply]:
        if not self._episodes:
            yield from self._describe()
        options, description = row.options or {}, self._description
        marks = description.continue_options
        continues = bool(marks) and all(options.get(name) == marks[name] for name in marks)
        if continues and not self._episodes:
            raise InvalidRequest("A recording cannot start in the middle of a game. Reset anew.")
        if row.seed is None and not continues:
            row.seed = (
                draw_seed(self._seed) if description.needs_seed else servers_seed(description)
            )
            if row.seed is None:
                return (yield from self.inner.call(request))
            seeded = msgspec.structs.replace(request, data={**options, "seed": row.seed})
            try:
                return (yield from self.inner.call(seeded))
            except InvalidRequest:
                row.seed = None  # The seed may be what was refused, and the caller gave none.
        return (yield from self.inner.call(request))

    def _describe(self) -> Flow[None]:
        reply = yield from self.inner.call(Request("describe", data={"exact_settings": True}))
        self._description = ServedDescription.model_validate(reply.data)
        self._writer.header.environment = self._description.name
        self._writer.header.versions = self._description.versions

    def _note_reply(self, request: Request, reply: Any, row: Row) -> Flow[None]:
        if row.op == "snapshot":
            self._snapshots[reply] = row.call, row.episode, row.step
            return
        if row.op == "release":
            del self._snapshots[request.data]
            return
        if request.plain:
            # The JSON form has lost dtypes and shapes. OpenEnv's wire has no other.
            with contextlib.suppress(Unsupported):
                reply = (yield from self.inner.call(Request("result"))).data
        if row.op != "step":
            yield from self._describe()
        if row.op == "reset":
            row.settings = settings = self._description.settings
            row.options = {k: v for k, v in (row.options or {}).items() if k not in settings}
            self._episodes = row.episode
            self._seed = self._seed if row.seed is None else row.seed
        result = read_result(reply)
        row.reward, row.done, row.truncated = (
            result.reward,
            bool(result.done),
            bool(result.truncated),
        )
        observation = result.observation
        row.digests = {name: digest(value) for name, value in fields_of(observation).items()}
        row.observation = observation if self._observations else None
        self._episode, self._step = row.episode, row.step

    def _append(self, row: Row) -> None:
        if not self._writer.is_open:
            return  # The recorder was closed while this call was under way.
        try:
            self._writer.append(write_row(row))
        except OSError as error:
            raise self._writer.error("The call ran") from error
        self.has_stepped |= row.op == "step"
