"""Real servers, in processes of their own, for tests."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]


def wait_until(condition, timeout=60, what="the condition"):
    """Return the first truthy value of ``condition()``."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}"
        time.sleep(0.01)
    return value


def stay_on_loopback(monkeypatch):
    """Keep loopback from the machine's proxy, and fail this process's look-ups of others."""
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **keywords):
        if host not in ("127.0.0.1", "localhost"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return look_up(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@dataclass
class Server:
    process: subprocess.Popen
    log_path: Path
    url: str = ""

    @property
    def pid(self):
        return self.process.pid

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def log(self):
        return self.log_path.read_text(errors="replace")

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)


@contextlib.contextmanager
def running_command(command, env=None, cwd=ROOT):
    """Run a command that prints the URL at which it serves."""
    with tempfile.TemporaryDirectory() as folder:
        log_path = Path(folder, "server.log")
        with log_path.open("ab") as log:
            process = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=cwd,
                env={**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONHASHSEED": "0", **(env or {})},
            )
        server = Server(process, log_path)

        def announced():
            assert process.poll() is None, f"The server exited:\n{server.log()}"
            return re.search(r"(https?)://[\d.]+:(\d+)\s", server.log())

        try:
            scheme, port = wait_until(announced, 120, "the server to start").groups()
            server.url = f"{scheme}://127.0.0.1:{port}"
            yield server
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            if "PYTEST_CURRENT_TEST" in os.environ:  # Pytest shows it beside a failure.
                print(server.log()[-4000:])


def running_server(target, *flags, env=None, relay=False, cwd=ROOT):
    """Run ``openenv serve`` on a free port. With ``relay``, sockets are not handed over."""
    handover = ["--handover", "false"] if relay else []
    command = [sys.executable, "-m", "openenv", "serve", target, "--port", "0", *handover, *flags]
    return running_command(command, env, cwd)


def running_uvicorn(app, *flags, env=None, cwd=ROOT):
    """Run plain ``uvicorn module:app`` on a free port."""
    return running_command([sys.executable, "-m", "uvicorn", app, "--port", "0", *flags], env, cwd)
