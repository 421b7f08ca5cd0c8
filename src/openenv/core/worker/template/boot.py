"""The entry point of a fresh interpreter: the template, or one spawned worker."""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
import traceback
from typing import NoReturn

import msgspec

from openenv._logging import log_to_stderr
from openenv.core.loading.origin import Origin, rebuild
from openenv.core.worker.files.folders import Root
from openenv.core.worker.ipc.channel import Channel, Kind
from openenv.core.worker.ipc.status_table import StatusTable
from openenv.core.worker.template.hazards import ImportWatch
from openenv.core.worker.template.loop import run_template, run_worker

#: Set while a fresh interpreter imports the environment, which must not start a server.
BOOTING = "_OPENENV_BOOTING"


class BootConfig(msgspec.Struct):
    """The line that the front writes to the new interpreter's standard input."""

    origin: Origin
    path: list[str]
    argv: list[str]
    table_rows: int
    table_location: int | str
    #: Where its sessions' files go. The launcher removes it once the interpreter has ended.
    files_root: Root
    #: For the template: its end of the channel.
    descriptor: int | None = None
    #: Fork even if the import did something that makes that unsafe.
    force_fork: bool = False
    #: For a spawned worker: where to call the front, how to prove itself, and why it was spawned.
    port: int = 0
    secret: bytes = b""
    cannot_fork: str = ""

    def encode(self) -> bytes:
        return msgspec.json.encode(self, enc_hook=str) + b"\n"


def _exit_with_front(front_pipe: int, files_root: Root) -> None:
    os.read(front_pipe, 1)
    threading.Event().wait(2)  # An idle worker notices too, and closes its environment.
    files_root.remove()
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def main() -> None:
    boot(msgspec.json.decode(sys.stdin.buffer.readline(), type=BootConfig))


def boot(boot_config: BootConfig) -> NoReturn:
    front_pipe = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    sys.path[:], sys.argv[:] = boot_config.path, boot_config.argv
    if boot_config.descriptor is None:
        arguments = (front_pipe, boot_config.files_root)
        threading.Thread(target=_exit_with_front, args=arguments, daemon=True).start()
        sock = socket.create_connection(("127.0.0.1", boot_config.port))
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.sendall(boot_config.secret)
    else:
        os.close(front_pipe)
        sock = socket.socket(fileno=boot_config.descriptor)
        sock.set_inheritable(False)
    front = Channel(sock)
    status_table = StatusTable(boot_config.table_rows, boot_config.table_location)
    watch = None if boot_config.descriptor is None or boot_config.force_fork else ImportWatch()
    os.environ[BOOTING] = "1"
    why = "importing its module does not call create_app"
    try:
        definition = rebuild(boot_config.origin)
    except BaseException as error:
        traceback.print_exc()
        definition, why = None, f"importing it again raised {type(error).__name__}: {error}"
    del os.environ[BOOTING]
    if definition is None:
        front.send(Kind.FAILED, msgspec.msgpack.encode(["unreachable", why]))
        os._exit(1)
    log_to_stderr()
    if boot_config.descriptor is None:
        boot_config.files_root.create()
        front.send(Kind.READY)
        run_worker(definition, status_table, front, boot_config.files_root, boot_config.cannot_fork)
    if watch and (found := watch.hazard()):
        front.send(Kind.FAILED, msgspec.msgpack.encode(["unsafe", found]))
        os.killpg(0, signal.SIGKILL)  # With any program that the import started.
    run_template(definition, status_table, front, boot_config.files_root)
