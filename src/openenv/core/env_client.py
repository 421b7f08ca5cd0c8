"""The client that an environment's author subclasses."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import os
import typing
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel

from openenv.core._util.threads import in_event_loop
from openenv.core.client import flow, short_path
from openenv.core.client.connection import Connection
from openenv.core.client.expanding import expand
from openenv.core.client.fifo_lock import Ticket
from openenv.core.client.flow import Flow, Offload
from openenv.core.client.lease import Lease
from openenv.core.client.options import Cert, ClientOptions, Route, Verify
from openenv.core.client.pending import (
    DeferredCalls,
    PendingCall,
    PendingClient,
    PendingResult,
    finish,
)
from openenv.core.client.results import read_result
from openenv.core.client.stream import Address
from openenv.core.client_types import StepResult
from openenv.core.containers.runtime.base import Provider, is_direct
from openenv.core.env.arrays import NDArray
from openenv.core.env.validation import read_reply
from openenv.core.loading.own_python import Python, Requires, with_python
from openenv.core.protocol.dumping import dump_action
from openenv.core.protocol.messages import MIB, Request
from openenv.core.sync_client import ActionT, ObservationT, StateT, SyncEnvClient
from openenv.errors import InvalidRequest

if TYPE_CHECKING:
    from openenv.core.env.description import ServedDescription

T = TypeVar("T")
_TYPE_PARAMETERS = (ActionT, ObservationT, StateT)


class EnvClient(Generic[ActionT, ObservationT, StateT]):
    """One session of a served environment: ``class MyEnv(EnvClient[Action, Observation, State])``.

    With no event loop running, each call blocks and returns its result. Inside a loop it returns
    something to await. ``sync()`` gives calls that block anywhere. The client connects on first
    use, and resumes its episode if the link drops. Any call may raise ``ConnectionFailed``,
    ``Unauthorized``, ``CapacityReached``, ``CallTimeout`` or ``SessionLost``.

    Args:
        base_url: The server's URL, or a function that returns the URLs of its replicas.
        connect_timeout_s: How long opening a session may take.
        message_timeout_s: How long to wait for a reply. None waits as long as the call runs.
        max_message_size_mb: The largest reply to accept, in MiB.
        websocket_ping_interval_s: The time between heartbeats. None turns them off.
        websocket_ping_timeout_s: How long a check on a silent link may take.
        provider: Starts the server if there is no ``base_url``, and stops it on closing.
        mode: Accepted for OpenEnv's sake, with no effect.
        headers: Extra HTTP headers for every request.
        token: The server's bearer token.
        transport: ``"ws"`` for a WebSocket, or ``"http"``.
        reconnect_timeout_s: How long to try to resume over a broken link.
        recover: If the worker or the server dies, rebuild the episode and go on. This repeats
            the side effects of the steps that are replayed.
        proxy: A proxy's URL, or False for none. By default ``HTTPS_PROXY`` and its like decide.
        verify: The file of the authorities to trust, an ``ssl.SSLContext``, or False to check
            no certificate.
        cert: The file of a client certificate and its key, or a pair of files.

    Raises:
        InvalidRequest: There is neither a URL nor a provider, or an argument is malformed.
    """

    #: The type arguments, from which the three hooks are derived.
    _models: ClassVar[tuple[Any, ...]] = (Any, Any, Any)
    #: Ask for observations and states in their JSON form.
    _plain = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for base in vars(cls).get("__orig_bases__", ()):
            origin = typing.get_origin(base)
            if isinstance(origin, type) and issubclass(origin, EnvClient):
                given = dict(zip(origin.__parameters__, typing.get_args(base), strict=False))  # type: ignore[attr-defined]
                inherited = _TYPE_PARAMETERS if origin is EnvClient else origin._models
                cls._models = tuple(given.get(model, model) for model in inherited)

    def __init__(
        self,
        base_url: str | Callable[[], Sequence[str]] | None = None,
        connect_timeout_s: float = 10.0,
        message_timeout_s: float | None = None,
        max_message_size_mb: float = 100.0,
        websocket_ping_interval_s: float | None = 20.0,
        websocket_ping_timeout_s: float | None = 20.0,
        provider: Provider | None = None,
        mode: str | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        token: str | None = None,
        transport: str = "ws",
        reconnect_timeout_s: float = 30.0,
        recover: bool = False,
        proxy: str | bool | None = None,
        verify: Verify = True,
        cert: Cert = None,
    ) -> None:
        if base_url is None and provider is None:
            raise InvalidRequest(
                f"{type(self).__name__} needs a base_url. Or let it start a server, with "
                f"{type(self).__name__}.local() or .from_docker_image()."
            )
        if isinstance(base_url, str):
            Address.parse(base_url)
        # It has no effect here, but subclasses written for OpenEnv read it.
        self._mode = (mode or os.environ.get("OPENENV_CLIENT_MODE") or "simulation").lower()
        self._provider = provider
        self._servers = base_url
        self._lease = None if provider is None else Lease(provider, started=base_url is not None)
        self._bind(
            ClientOptions(
                transport=transport,
                token=token and token.strip(),
                headers=dict(headers or {}),
                connect_timeout=connect_timeout_s,
                message_timeout=message_timeout_s or None,
                reconnect_timeout=reconnect_timeout_s,
                recover=recover,
                max_message_bytes=int(max_message_size_mb * MIB),
                ping_interval=websocket_ping_interval_s or None,
                ping_timeout=websocket_ping_timeout_s or None,
                route=Route.read(proxy, verify, cert),
            )
        )

    # Starting a server

    @classmethod
    def local(
        cls,
        target: str | os.PathLike[str] | None = None,
        *,
        python: Python = None,
        requires: Requires = None,
        **options: Any,
    ) -> PendingClient[Self]:
        """Start a private server process, and return a client whose closing stops it.

        Args:
            target: The environment to serve. It defaults to the client's own.
            python: As for ``openenv.make``.
            requires: As for ``openenv.make``.
            **options: As for ``from_docker_image``.
        """
        target = with_python(target, python, requires)
        if options.get("provider") is None:
            from openenv.core.containers.runtime.local_process import LocalProcessProvider

            options["provider"] = LocalProcessProvider()
        return PendingClient(cls._launch(target=target, **options), DeferredCalls())

    @classmethod
    def from_docker_image(
        cls, image: str | None = None, provider: Provider | None = None, **options: Any
    ) -> PendingClient[Self]:
        """Start a container, and return a client whose closing removes it.

        Args:
            image: The image to run. It defaults to the environment's own.
            provider: What runs it. It defaults to the local Docker.
            **options: The constructor's keywords. Others, such as ``env_vars``, go to the provider.
        """
        return PendingClient(cls._launch(provider, image=image, **options), DeferredCalls())

    @classmethod
    def _launch(cls, provider: Provider | None, **options: Any) -> Flow[Self]:
        from openenv.core.client.launching import start_server

        ours = {*inspect.signature(EnvClient).parameters, "arrays"} - {"base_url"}
        keywords = {name: options.pop(name) for name in ours & options.keys()}
        provider, lease, url = yield from start_server(
            cls, provider, keywords.get("token"), options
        )
        try:
            # A subclass's constructor may take no provider, so the lease is attached afterwards.
            client = cls(base_url=url, **keywords)
            client._provider, client._servers, client._lease = provider, None, lease
            client._bind(client._connection.options)
            yield from client._connection.connect()
        except BaseException:
            lease.end()
            raise
        return client

    @classmethod
    def from_env(cls, name: str | os.PathLike[str], **options: Any) -> PendingClient[Self]:
        """Start an environment from its source, and return a client whose closing stops it.

        Args:
            name: A folder, a git URL or a Hugging Face Space id.
            **options: ``revision``, ``use_docker`` and those of ``from_docker_image``.
                Downloaded code runs only with ``trust_remote_code=True``.
        """
        from openenv.core.client.from_source import start_from

        return PendingClient(start_from(cls, name, **options), DeferredCalls())

    # Playing

    def reset(self, **options: Any) -> PendingResult[ObservationT]:
        """Start an episode, in a new session if the last was lost, and return its first result.

        Args:
            **options: A ``seed``, and the environment's own. Settings stay for later resets.

        Raises:
            InvalidRequest: An option was refused, and nothing changed.
            EnvError: The environment raised an exception.
        """
        return self._dispatch(self._play("reset", options))  # type: ignore[return-value]

    def step(self, action: ActionT, **ignored: Any) -> PendingResult[ObservationT]:
        """Apply an action, exactly once, and return the result.

        Args:
            action: An action model, or a dict of its fields.
            **ignored: Ignored, as in OpenEnv.

        Raises:
            InvalidRequest: The action was refused, and nothing changed.
            EnvError: The environment raised an exception. The session goes on.
            StepTimeout: The step ran past the server's limit, which ended the session.
            SessionLost: The episode is gone. Call ``reset``.
        """
        fields = self._step_payload(action)
        if self._deferred.calls or in_event_loop() or self._connection.pid != os.getpid():
            return self._dispatch(self._play("step", fields))  # type: ignore[return-value]
        connections, ticket = (self._connection,), Ticket()
        requests = (Request("step", 0, fields, False, self._plain),)
        try:
            if replies := short_path.exchange(connections, requests, ticket, False):
                payload = replies[0].data
            else:
                work = self._connection.call(requests[0])
                held = ticket in self._connection.lock.queue
                payload = flow.run(work) if held else self._deferred.block_on(work)
        except BaseException:
            short_path.abandon(connections, requests, ticket)
            raise
        return self._read(payload)  # type: ignore[return-value]

    def state(self) -> PendingCall[StateT]:
        """Return the episode's state, such as its id and its number of steps."""
        return self._dispatch(self._ask("state", then=self._parse_state))

    def describe(self) -> PendingCall[ServedDescription]:
        """Return the environment's description, with this session's settings."""
        from openenv.core.env.description import ServedDescription

        return self._dispatch(self._ask("describe", then=ServedDescription.model_validate))

    def render(self) -> PendingCall[NDArray]:
        """Return a picture of this moment: uint8, of shape (height, width, 3).

        Raises:
            Unsupported: The environment draws nothing.
        """
        return self._dispatch(self._connection.call(Request("render")))

    def splits(self) -> PendingCall[list[str]]:
        """Return the names of the splits into which the environment's own tasks fall.

        Raises:
            Unsupported: The environment has no ``list_splits``.
        """

        def names(splits: list[Any]) -> list[str]:
            return [str(one["name"] if isinstance(one, dict) else one) for one in splits]

        return self._dispatch(self._ask("tasks", ["list_splits"], then=names))

    def tasks(self, split: str) -> PendingCall[list[Any]]:
        """Return the tasks of one split, as the environment lists them.

        Raises:
            Unsupported: The environment has no ``list_tasks``.
        """
        return self._dispatch(self._ask("tasks", ["list_tasks", split]))

    # Branching

    def fork(self) -> PendingClient[Self]:
        """Return a new client whose session continues from exactly this state, independently.

        Raises:
            Unsupported: The server cannot copy this session.
        """

        def adopt(session: Any) -> Any:
            client = self._sibling()
            client._connection.adopt(session)
            return client

        return self._dispatch_client(self._ask("fork", then=adopt))

    def snapshot(self) -> PendingCall[str]:
        """Have the server keep this exact state, and return a handle for ``restore``.

        Raises:
            Unsupported: The server cannot copy this session.
        """
        return self._dispatch(self._ask("snapshot"))

    def checkpoint(self) -> PendingCall[bytes]:
        """Return this exact state as bytes, for ``restore`` in any session of the environment.

        Raises:
            Unsupported: The environment does not export its state.
        """
        return self._dispatch(self._ask("checkpoint"))

    def restore(self, handle: str | bytes) -> PendingResult[ObservationT]:
        """Return to a snapshot or a checkpoint, and return that moment's result, if it had one.

        Args:
            handle: What ``snapshot`` or ``checkpoint`` returned. It can be restored many times.

        Raises:
            InvalidRequest: There is no such snapshot, or the checkpoint is refused.
            Unsupported: The checkpoint's episode went differently when it was played again.
        """
        return self._dispatch(self._play("restore", finish(handle)))  # type: ignore[return-value]

    def expand(
        self, nodes: Iterable[tuple[str, ActionT]]
    ) -> PendingCall[list[tuple[str, StepResult[ObservationT]]]]:
        """Play each action from its snapshot, and return a new handle and the result for each.

        The session's own state is unchanged. If a node fails, no snapshot is kept, and the
        error's ``details["node"]`` is its index.

        Args:
            nodes: Pairs of a handle and an action.

        Raises:
            InvalidRequest: There is no such snapshot, or an action was refused.
            CapacityReached: The session has no room for so many snapshots.
        """
        pairs = [[finish(handle), self._step_payload(action)] for handle, action in nodes]
        return self._dispatch(self._expand(pairs))

    def release(self, handle: str | Iterable[str]) -> PendingCall[None]:
        """Free a snapshot, or any number of them in one request.

        Raises:
            InvalidRequest: There is no such snapshot. None is then freed.
        """
        given: Any = finish(handle)
        if isinstance(given, Iterable) and not isinstance(given, str | bytes):
            given = list(dict.fromkeys(map(finish, given)))
        return self._dispatch(self._ask("release", given))

    # Connecting and closing

    @property
    def base_url(self) -> str | None:
        """The server of the present session, or else the URL that the client was given."""
        session = self._connection.session
        if isinstance(self._servers, str):
            return self._servers
        return None if session is None else str(session.address)

    _base_url = base_url

    @property
    def recoveries(self) -> int:
        """How many times ``recover`` has rebuilt this client's session."""
        recovery = self._connection.recovery
        return 0 if recovery is None else recovery.count

    def connect(self) -> PendingClient[Self]:
        """Open the session now, rather than on first use."""
        return self._dispatch_client(self._connected())

    def new_session(self) -> PendingClient[Self]:
        """Return a client with a new session, on the same server or on the next replica."""
        return self._dispatch_client(self._sibling()._connected(or_leave=True))

    def disconnect(self) -> PendingCall[None]:
        """End the session, and leave a server that this client started running."""
        return self._dispatch(self._connection.close())

    def close(self) -> PendingCall[None]:
        """End the session. A server that was started for it stops once no client uses it."""
        return self._dispatch(self._close())

    def sync(self) -> SyncEnvClient[ActionT, ObservationT, StateT, Self]:
        """Return this client with calls that block, inside an event loop too."""
        return SyncEnvClient(self)

    async def __aenter__(self) -> Self:
        if inspect.iscoroutinefunction(self.connect):
            await self._enter_by_override()
        else:
            await PendingCall(self._connected(or_leave=True), self._deferred)
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        if inspect.iscoroutinefunction(self.connect):
            finish(self._enter_by_override())
        else:
            self._deferred.block_on(self._connected(or_leave=True))
        return self

    def __exit__(self, *error: object) -> None:
        finish(self.close())

    # The hooks

    def _step_payload(self, action: ActionT) -> dict[str, Any]:
        """Turn an action into the fields to send."""
        if isinstance(action, dict):
            return dict(action)
        if not isinstance(action, BaseModel) and not dataclasses.is_dataclass(action):
            if isinstance(action, Mapping):
                return dict(action)
            expected = getattr(self._models[0], "__name__", "Any").replace("Any", "action model")
            raise InvalidRequest(
                f"step takes an {expected} or a dict of its fields, not {action!r}."
            )
        return dump_action(action)

    def _parse_result(self, payload: dict[str, Any]) -> StepResult[ObservationT]:
        """Turn ``{"observation": {...}, "reward": ..., "done": ...}`` into a result."""
        return read_result(payload, self._models[1])

    def _parse_state(self, payload: dict[str, Any]) -> StateT:
        """Turn the state's fields into a state."""
        state: StateT = read_reply(self._models[2], payload, "state")
        return state

    # Flows. Other packages reach them through `ClientFlows`.

    def _dispatch(self, work: Flow[T], kind: type[PendingCall[T]] = PendingCall) -> PendingCall[T]:
        """Run a flow now or, inside an event loop, return it as something to await."""
        if in_event_loop():
            return kind(work, self._deferred)
        return typing.cast("PendingCall[T]", self._deferred.block_on(work))

    def _dispatch_client(self, work: Flow[Self]) -> PendingClient[Self]:
        return typing.cast("PendingClient[Self]", self._dispatch(work, PendingClient))

    def _play(self, op: str, data: Any) -> Flow[StepResult[ObservationT]]:
        """Send a reset, step or restore, and parse its result with the subclass's hook."""
        payload = yield from self._connection.call(Request(op, 0, data, False, self._plain))
        if payload is None:
            return typing.cast("StepResult[ObservationT]", None)
        return self._read(payload)

    def _expand(self, pairs: list[list[Any]]) -> Flow[list[tuple[str, StepResult[ObservationT]]]]:
        children = yield from expand(self._ask, pairs)
        return [(handle, self._read(payload)) for handle, payload in children]

    def _read(self, payload: dict[str, Any]) -> StepResult[ObservationT]:
        if metadata := payload["observation"].get("metadata"):
            payload["metadata"] = metadata
        result = self._parse_result(payload)
        # A hook written for OpenEnv knows nothing of truncation, and may drop the metadata.
        if isinstance(result, StepResult):
            result.truncated = result.truncated or payload.get("truncated", False)
            result.metadata = result.metadata or payload.get("metadata")
        return result

    def _ask(
        self, op: str, data: Any = None, then: Callable[[Any], Any] | None = None
    ) -> Flow[Any]:
        reply = yield from self._connection.call(Request(op, data=data, plain=self._plain))
        return reply if then is None else then(reply)

    def _connected(self, or_leave: bool = False) -> Flow[Self]:
        """Connect. With ``or_leave``, nobody will close this client if that fails."""
        try:
            yield from self._connection.connect()
        except BaseException:
            if or_leave:
                self._leave_lease()
            raise
        return self

    async def _enter_by_override(self) -> None:
        """A client written for OpenEnv may do more in its own ``async def connect``."""
        try:
            await self.connect()
        except BaseException:
            await self.close()
            raise

    def _close(self) -> Flow[None]:
        try:
            yield from self._connection.close()
        except BaseException:
            self._leave_lease()
            raise
        if self._lease is not None:
            yield Offload(self._leave_lease)

    def _bind(self, options: ClientOptions) -> None:
        """Give this client a connection of its own, and a share in the lease."""
        servers, lease = self._servers, self._lease
        if servers is None and is_direct(self._provider) and options.route.proxy is True:
            options = dataclasses.replace(
                options, route=dataclasses.replace(options.route, proxy=False)
            )
        self._connection = Connection(servers or typing.cast(Lease, lease).urls, lease, options)
        self._deferred = DeferredCalls(self._connection.lock.would_deadlock)
        # Finalizers run last-made first: the session ends before its server does.
        self._leave_lease: Callable[[], object] = lease.hold(self) if lease else bool
        weakref.finalize(self, self._connection.abandon)

    def _sibling(self) -> Self:
        """Return a copy of this client with a connection of its own, and no session yet."""
        client = copy.copy(self)
        client._bind(self._connection.options)
        return client
