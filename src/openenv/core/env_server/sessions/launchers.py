"""The three ways to start a worker: fork the template, spawn an interpreter, or start a thread."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import msgspec

from openenv.core._util.interpreters import start_python, with_fixed_hashes
from openenv.core.env.definition import EnvDefinition
from openenv.core.env_server.sessions.async_channel import AsyncChannel
from openenv.core.loading.origin import Origin
from openenv.core.worker import processes
from openenv.core.worker.copying import descendants
from openenv.core.worker.files.folders import Root, SharedProcessFolder
from openenv.core.worker.ipc.channel import Channel, Kind, Message
from openenv.core.worker.ipc.status_table import StatusTable
from openenv.core.worker.loop import Worker
from openenv.core.worker.template import early_fork
from openenv.core.worker.template.boot import BootConfig
from openenv.errors import EnvError

logger = logging.getLogger("openenv")

#: Told a process's id and exit code, which is negative for a signal.
ExitListener = Callable[[int, int], None]


class Launched(NamedTuple):
    """The front's end of a new worker's channel, and its id if the front itself started it."""

    sock: socket.socket
    pid: int = 0


class Launcher(Protocol):
    """Starts and kills workers for the supervisor, in one of the ways that isolation allows."""

    #: "fork", "spawn" or "none".
    isolation: str

    async def launch(self) -> Launched:
        """Start a worker."""

    def kill(self, pid: int) -> None:
        """Kill a worker and what it started. Do nothing unless ``pid`` is provably ours."""

    def watched(self) -> list[int]:
        """Return the processes on which a call can wait: workers, snapshots and the template."""

    def kill_template(self, pid: int) -> bool:
        """Kill ``pid`` if it is the template, and return whether it was."""

    async def stop(self) -> None: ...


class CannotIsolate(Exception):
    """A fresh interpreter cannot serve this way. The arguments are a kind and a detail."""


def _without_token(argv: Sequence[str]) -> list[str]:
    """Hide the value of ``--token``, or of an abbreviation of it, from an environment."""

    def is_flag(text: str) -> bool:
        return len(text) > 2 and "--token".startswith(text)

    hidden = []
    for before, argument in zip(["", *argv], argv, strict=False):
        name, equals, _ = argument.partition("=")
        if is_flag(before):
            argument = "hidden"
        elif equals and is_flag(name):
            argument = f"{name}=hidden"
        hidden.append(argument)
    return hidden


def _boot_config(origin: Origin, status_table: StatusTable, **role: Any) -> BootConfig:
    table = (status_table.rows, status_table.location)
    argv = _without_token(sys.argv)
    return BootConfig(origin, sys.path, argv, *table, Root.choose(), **role)


def _interpreter(boot_config: BootConfig) -> subprocess.Popen[bytes]:
    shared = [
        fd for fd in (boot_config.table_location, boot_config.descriptor) if isinstance(fd, int)
    ]
    # Ctrl-C reaches the front alone, which ends the sessions in good order.
    process = start_python(
        ["-P", "-c", "from openenv.core.worker.template.boot import main; main()"],
        stdin=subprocess.PIPE,
        # An environment may run a model's code, which has no use for the server's token.
        env=with_fixed_hashes({k: v for k, v in os.environ.items() if k != "OPENENV_TOKEN"}),
        pass_fds=shared,
    )
    assert process.stdin is not None
    process.stdin.write(boot_config.encode())
    process.stdin.flush()
    return process


async def _await_ready(sock: socket.socket) -> None:
    """Wait for a fresh interpreter's first message, or raise ``CannotIsolate``."""
    first: asyncio.Future[Message | None] = asyncio.get_running_loop().create_future()

    def settle(message: Message | None = None) -> None:
        channel.close()
        if not first.done():
            first.set_result(message)

    channel = AsyncChannel(sock.dup(), settle, settle)
    try:
        message = await first
    finally:
        channel.close()
    if message is None:
        raise CannotIsolate("unreachable", "a fresh interpreter died while importing it")
    if message.kind is Kind.FAILED:
        raise CannotIsolate(*msgspec.msgpack.decode(message.payload))


class ForkLauncher:
    """Starts the template, and has it fork a worker for each session."""

    isolation = "fork"

    def __init__(
        self, origin: Origin, status_table: StatusTable, on_exit: ExitListener, force_fork: bool
    ) -> None:
        self._origin, self._status_table, self._on_exit = origin, status_table, on_exit
        self._force_fork = force_fork
        self._channel: AsyncChannel | None = None
        self._process: subprocess.Popen[bytes] | early_fork.EarlyFork | None = None
        #: Each template so far, by id. Its descendants have that id as the kernel's session.
        #: None is reaped until the server stops, so that no stranger can come to have its id.
        self._templates: dict[int, subprocess.Popen[bytes] | early_fork.EarlyFork] = {}
        self._starting = asyncio.Lock()
        self._files_root = Root("")

    async def start(self) -> AsyncChannel:
        async with self._starting:
            if self._channel is not None and not self._channel.closed:
                return self._channel
            ours, theirs = socket.socketpair()
            with theirs:
                boot_config = _boot_config(
                    self._origin,
                    self._status_table,
                    descriptor=theirs.fileno(),
                    force_fork=self._force_fork,
                )
                self._files_root = boot_config.files_root
                self._process = early_fork.take(boot_config) or _interpreter(boot_config)
            try:
                await _await_ready(ours)
            except BaseException:
                ours.close()
                self._process.kill()
                self._process.communicate()
                self._process = None
                raise
            self._templates[self._process.pid] = self._process
            self._channel = AsyncChannel(ours, self._report, self._warn)
            return self._channel

    async def launch(self) -> Launched:
        try:
            channel = await self.start()
        except CannotIsolate as error:
            raise EnvError(f"The template process could not restart: {error.args[1]}") from None
        ours, theirs = socket.socketpair()
        channel.send(Kind.SPAWN, sockets=[theirs])
        return Launched(ours)

    def kill(self, pid: int) -> None:
        def is_ours(found: processes.Status) -> bool:
            return found.group == pid and found.session in self._templates

        if pid in self._templates:
            return
        processes.kill_tree(pid, is_ours)
        if len(self._templates) > 1 or self._channel is None or self._channel.closed:
            # The template that would end the rest of the worker's group is gone.
            for member, found in processes.everyone():
                if is_ours(found):
                    processes.kill_tree(member, is_ours)

    def watched(self) -> list[int]:
        return [pid for one in self._templates for pid in (one, *processes.children(one))]

    def kill_template(self, pid: int) -> bool:
        if pid in self._templates:
            os.kill(pid, signal.SIGKILL)
        return pid in self._templates

    async def stop(self) -> None:
        if self._channel is not None:
            self._channel.close()
        self._process = None
        while self._templates:
            pid, process = self._templates.popitem()
            while process.poll() is None:
                if processes.is_stopped(pid):
                    os.kill(pid, signal.SIGCONT)  # It has its descendants to end.
                await asyncio.sleep(0.005)
            process.communicate()
            await asyncio.to_thread(self._files_root.remove)

    def _report(self, message: Message) -> None:
        self._on_exit(*msgspec.msgpack.decode(message.payload))

    def _warn(self) -> None:
        logger.error("The template process died. The next session will start another.")


class SpawnLauncher:
    """Uses only what every platform has: a subprocess and a loopback connection."""

    isolation = "spawn"

    def __init__(
        self, origin: Origin, status_table: StatusTable, on_exit: ExitListener, reason: str
    ) -> None:
        self._origin, self._status_table, self._on_exit = origin, status_table, on_exit
        self._cannot_fork = f"This server cannot fork or snapshot sessions, because {reason}."
        #: The workers that have not been reaped, so that their ids are still theirs.
        self._workers: dict[int, subprocess.Popen[bytes]] = {}
        self._reaping = threading.Lock()

    async def start(self) -> None:
        (await self._spawn()).sock.close()

    async def launch(self) -> Launched:
        try:
            return await self._spawn()
        except CannotIsolate as error:
            raise EnvError(f"The worker could not start: {error.args[1]}") from None

    def kill(self, pid: int) -> None:
        with self._reaping:
            if pid not in self._workers:
                return
            processes.kill_descendants(pid)
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    self._workers[pid].kill()
                else:
                    os.killpg(pid, signal.SIGKILL)

    def watched(self) -> list[int]:
        return list(self._workers)

    def kill_template(self, pid: int) -> bool:
        return False

    async def stop(self) -> None:
        """Each worker ends with its own session."""

    async def _spawn(self) -> Launched:
        loop, secret = asyncio.get_running_loop(), secrets.token_bytes(32)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            boot_config = _boot_config(
                self._origin,
                self._status_table,
                port=listener.getsockname()[1],
                secret=secret,
                cannot_fork=self._cannot_fork,
            )
            process = _interpreter(boot_config)
            arguments = (process, boot_config.files_root, loop)
            self._workers[process.pid] = process
            threading.Thread(target=self._reap, args=arguments, daemon=True).start()
            try:
                async with asyncio.timeout(120):
                    while True:
                        sock, _ = await loop.sock_accept(listener)
                        if secrets.compare_digest(await loop.sock_recv(sock, 32), secret):
                            break
                        sock.close()
            except TimeoutError:
                self.kill(process.pid)
                raise CannotIsolate("unreachable", "a fresh interpreter did not start") from None
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            await _await_ready(sock)
        except BaseException:
            sock.close()
            self.kill(process.pid)
            raise
        return Launched(sock, process.pid)

    def _reap(
        self, process: subprocess.Popen[bytes], root: Root, loop: asyncio.AbstractEventLoop
    ) -> None:
        if hasattr(os, "waitid"):  # Until it is reaped, its group's id can be no stranger's.
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
                self.kill(process.pid)
                if sys.platform == "linux":
                    descendants.kill_strays(process.pid)
        else:
            process.wait()
        with self._reaping:
            del self._workers[process.pid]
        code = process.wait()
        process.communicate()
        with contextlib.suppress(RuntimeError):  # The server has stopped.
            loop.call_soon_threadsafe(self._on_exit, process.pid, code)
        root.remove()


class ThreadLauncher:
    """Runs each worker as a thread of the front, which isolates nothing and cannot be killed."""

    isolation = "none"

    def __init__(self, definition: EnvDefinition, status_table: StatusTable) -> None:
        self._definition, self._status_table = definition, status_table

    async def launch(self) -> Launched:
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._serve, args=(theirs,), daemon=True).start()
        return Launched(ours)

    def kill(self, pid: int) -> None:
        """A thread cannot be killed."""

    def watched(self) -> list[int]:
        return []

    def kill_template(self, pid: int) -> bool:
        return False

    async def stop(self) -> None:
        """Each thread ends with its own session."""

    def _serve(self, sock: socket.socket) -> None:
        reason = "This server cannot fork or snapshot sessions, because it runs them in process."
        folder = SharedProcessFolder()
        with sock, contextlib.suppress(EOFError), contextlib.closing(folder), folder.active():
            Worker(
                self._definition,
                self._status_table,
                Channel(sock),
                own_process=False,
                cannot_fork=reason,
            ).run()


async def start_launcher(
    isolation: str,
    definition: EnvDefinition,
    origin: Origin,
    status_table: StatusTable,
    on_exit: ExitListener,
) -> Launcher:
    """Start the launcher for ``isolation``. "auto" takes the best one that works."""
    if isolation in ("none", "spawn") or not origin.reachable:
        early_fork.discard()
    if isolation == "none":
        return ThreadLauncher(definition, status_table)
    reason = "it was started with --isolation spawn"
    try:
        if not origin.reachable:
            raise CannotIsolate("unreachable", "its factory exists only in this process")
        if sys.platform != "linux":
            reason = "that needs Linux"
        elif isolation != "spawn":
            forker = ForkLauncher(origin, status_table, on_exit, force_fork=isolation == "fork")
            try:
                await forker.start()
                return forker
            except CannotIsolate as error:
                if error.args[0] != "unsafe":
                    raise
                reason = f"importing the environment {error.args[1]}"
                logger.warning(
                    "Each session starts a new interpreter, because %s. "
                    "If sessions can do without that, or share it, pass --isolation fork.",
                    reason,
                )
        spawner = SpawnLauncher(origin, status_table, on_exit, reason)
        await spawner.start()
        return spawner
    except CannotIsolate as error:
        problem = (
            f"{definition.name} cannot run in worker processes: {error.args[1]}. "
            "Call create_app at the top level of a module."
        )
        if isolation != "auto":
            raise EnvError(problem) from None
        logger.warning("%s Its sessions run in this process, where one crash ends all.", problem)
        return ThreadLauncher(definition, status_table)
