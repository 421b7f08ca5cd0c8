"""What we ask of Windows and macOS. Neither is here, so these check only the asking."""

import socket
import subprocess
import sys

from openenv.core._util import polling
from openenv.core._util.interpreters import start_python


def test_on_windows_the_real_interpreter_starts_in_a_group_of_its_own(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(sys, "_base_executable", "real.exe")
        patch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 512, raising=False)
        patch.setattr(subprocess, "Popen", lambda command, **how: (command, how))
        asked = start_python(["-V"], {"A": "1"})
    env = {"A": "1", "__PYVENV_LAUNCHER__": sys.executable}
    assert asked == (["real.exe", "-V"], {"env": env, "creationflags": 512})


def test_keepalive_starts_after_a_minute_under_the_name_that_macos_gives_it(monkeypatch):
    option = getattr(socket, "TCP_KEEPALIVE", None) or socket.TCP_KEEPIDLE
    monkeypatch.delattr(socket, "TCP_KEEPIDLE", raising=False)
    monkeypatch.setattr(socket, "TCP_KEEPALIVE", option, raising=False)
    with socket.socket() as sock:
        polling.tune(sock)
        assert sock.getsockopt(socket.IPPROTO_TCP, option) == 60
