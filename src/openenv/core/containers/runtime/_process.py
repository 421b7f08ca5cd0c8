"""A server as a child process, and the base of the providers that run servers on this machine."""

from __future__ import annotations

import functools
import json
import math
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from openenv.core._util.addresses import http_url, is_loopback
from openenv.core._util.interpreters import start_python, with_fixed_hashes
from openenv.core.containers.failures import exited, why_it_ended
from openenv.core.containers.runtime import _watchdog
from openenv.core.containers.runtime._managed import STOP_GRACE_S, ManagedRuntime, Replica
from openenv.core.containers.runtime._options import Options
from openenv.errors import ProviderError

_ANNOUNCEMENT = re.compile(rb"Serving .* at https?://\S+:(\d+)\b.*\n")
_TAIL_BYTES = 32 * 1024
_MAX_FAILED_STARTS = 3


class ServerProcess:
    """One replica: ``openenv serve TARGET`` under a watchdog, with its output in a temp file."""

    def __init__(
        self,
        target: str,
        options: Options,
        index: int,
        *,
        host: str,
        first_core: int,
        python: str = sys.executable,
        launcher: Sequence[str] = (),
        environ: Mapping[str, str] = os.environ,
        cwd: Path | None = None,
        scratch: Path | None = None,
        piped: bytes = b"",
    ) -> None:
        if (options.cpus or options.memory) and sys.platform != "linux":
            raise ProviderError("Only Linux can limit a process. Use LocalDockerProvider here.")
        self.name = str(index)
        self._host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self._url: str | None = None
        self._output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        address = ["--host", host, "--port", str(options.port_of(index))]
        config = {
            "command": [*launcher, python, "-m", "openenv", "serve", *address, "--", target],
            "memory": options.memory,
            "cores": _cores(options.cpus, first_core, index),
            "scratch": scratch and str(scratch),
            "grace_s": STOP_GRACE_S,
            "piped_bytes": len(piped),
        }
        # A token meant for this program's own server must not lock it out of the one it starts.
        inherited = {name: value for name, value in environ.items() if name != "OPENENV_TOKEN"}
        if is_loopback(host):  # It can then fork its template. Strangers could flood its dicts.
            inherited = with_fixed_hashes(inherited)
        # Interrupting a notebook's cell signals its whole group, and must spare the server.
        self._watchdog = start_python(
            ["-I", "-S", _watchdog.__file__, json.dumps(config)],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd=cwd,
            env={**inherited, "PYTHONUNBUFFERED": "1", **options.env_vars},
        )
        assert self._watchdog.stdin is not None
        unsent = memoryview(piped)
        with suppress(OSError):  # If the watchdog has ended, `describe` says so.
            while unsent:
                unsent = unsent[self._watchdog.stdin.write(unsent) :]

    def describe(self) -> Replica:
        """Return the replica's URL once it is announced, or why it ended."""
        if (code := self._watchdog.poll()) is not None:
            starved = _watchdog.OUT_OF_MEMORY in self.log()
            return Replica(self.name, failure=exited(code, out_of_memory=starved))
        kept = _watchdog.MAX_OUTPUT_BYTES
        if self._url is None and (found := _ANNOUNCEMENT.search(self._last_bytes(kept))):
            self._url = http_url(self._host, int(found[1]))
        return Replica(self.name, self._url)

    def has_served(self) -> bool:
        """Return whether the server was ever seen to listen."""
        return self._url is not None

    def log(self) -> str:
        """Return the end of the server's output."""
        return self._last_bytes(_TAIL_BYTES).decode(errors="replace")

    def _last_bytes(self, count: int) -> bytes:
        size = os.fstat(self._output.fileno()).st_size
        start = max(0, size - count)
        if sys.platform == "win32":
            self._output.seek(start)
            return self._output.read()
        # The server shares this file's position: a seek would make it overwrite its own output.
        return os.pread(self._output.fileno(), size - start, start)

    def ask_to_stop(self) -> None:
        """Tell the watchdog to stop the server, without waiting."""
        assert self._watchdog.stdin is not None
        with suppress(OSError, ValueError), self._watchdog.stdin as pipe:
            pipe.write(b"s")

    def stop(self) -> None:
        """Stop the server, and wait until it has ended."""
        self.ask_to_stop()
        self._watchdog.wait()
        self._output.close()


def _cores(cpus: float | None, first: int, index: int) -> Sequence[int]:
    """Choose whole cores for a replica, apart from its siblings' while there are enough."""
    if not cpus or sys.platform != "linux":
        return []
    allowed = sorted(os.sched_getaffinity(0))
    count = min(math.ceil(cpus), len(allowed))
    return [allowed[(first + index * count + n) % len(allowed)] for n in range(count)]


def any_core() -> int:
    """Pick where to start counting cores, so that separate providers do not all take the first."""
    return secrets.randbelow(2**16)  # Not `random`, whose sequence is the user's.


class ProcessProvider(ManagedRuntime):
    """The base of the providers whose replicas are processes on this machine."""

    _poll_s = 0.02

    def __init__(
        self,
        target: str | os.PathLike[str] | None = None,
        *,
        host: str = "127.0.0.1",
        **options: Any,
    ) -> None:
        super().__init__(target, **options)
        self._host = host
        self._servers: list[ServerProcess] = []
        self._scratch: Path | None = None

    def _spawn(self, target: str, **how: Any) -> None:
        if not is_loopback(self._host):
            self._require_token()
        how |= {"host": self._host, "first_core": any_core(), "scratch": self._scratch}
        self._start_server = functools.partial(ServerProcess, target, self._options, **how)
        self._failed_starts = [0] * self._options.replicas
        for index in range(self._options.replicas):
            self._servers.append(self._start_server(index=index))

    def _revive(self, replica: Replica) -> None:
        index = int(replica.name)
        dead = self._servers[index]
        self._failed_starts[index] = 0 if dead.has_served() else self._failed_starts[index] + 1
        if self._failed_starts[index] >= _MAX_FAILED_STARTS:
            raise ProviderError(why_it_ended(replica.failure or "", self._last_lines(replica)))
        self._servers[index] = self._start_server(index=index)
        dead.stop()

    def _replicas(self) -> list[Replica]:
        return [server.describe() for server in self._servers]

    def _log(self, replica: Replica) -> str:
        return self._servers[int(replica.name)].log()

    def _remove(self) -> None:
        for server in self._servers:
            server.ask_to_stop()
        while self._servers:
            self._servers[-1].stop()
            self._servers.pop()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch = None
