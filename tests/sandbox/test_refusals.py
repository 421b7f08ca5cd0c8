"""Bad arguments, and machines on which a guarantee cannot be enforced. Nothing may run."""

import errno
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from openenv import sandbox
from openenv.core.worker import server_port
from openenv.core.worker.files import folders
from openenv.errors import Unsupported
from openenv.sandbox import _landlock

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux"),
]

#: Takes a system call away for real, as a container's profile would, and then tries a command.
WITHOUT_A_CALL = """
import ctypes, os, sys
from openenv import sandbox
from openenv.errors import Unsupported

library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p
for name, code in zip(sys.argv[1::2], sys.argv[2::2]):
    if os.fork() == 0:
        context = ctypes.c_void_p(library.seccomp_init(0x7FFF0000))
        number = library.seccomp_syscall_resolve_name(name.encode())
        assert library.seccomp_rule_add_array(context, 0x50000 | int(code), number, 0, None) == 0
        assert library.seccomp_load(context) == 0
        try:
            print(sandbox.run(["touch", "ran"]))
        except Unsupported as error:
            print(os.listdir(sandbox.workspace()), error)
        sys.exit()
    os.wait()
"""


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Give this process a session's folder, so that it starts no process to remove one."""
    root = folders.Root(str(tmp_path.resolve()))
    folders.make_folder(root.sessions)
    monkeypatch.setattr(folders, "_own", folders.SessionFolder(root, "test"))
    monkeypatch.setattr(folders, "_open_scopes", set())


def refused(error, message, command=("touch", "ran"), **options):
    with pytest.raises(error, match=message):
        sandbox.run(command, **options)
    assert [one.name for one in sandbox.workspace().parent.rglob("*")] == ["workspace"]


def test_a_missing_system_call_is_named():
    cases = [
        ("landlock_create_ruleset", errno.ENOSYS, "Use Linux 6.2 or later"),
        ("landlock_create_ruleset", errno.EOPNOTSUPP, "lsm="),
        ("landlock_restrict_self", errno.EPERM, "needs Landlock"),
        ("capset", errno.EPERM, "drop its capabilities"),
        ("ptrace", errno.EPERM, "ptrace_scope"),
    ]
    arguments = [str(word) for case in cases for word in case[:2]]
    command = [sys.executable, "-c", WITHOUT_A_CALL, *arguments]
    lines = subprocess.check_output(command, text=True).splitlines()
    for line, (_, _, expected) in zip(lines, cases, strict=True):
        assert line.startswith("[] The sandbox needs")
        assert expected in line


def test_an_old_landlock_is_refused(monkeypatch):
    monkeypatch.setattr(server_port, "known", {8000})
    monkeypatch.setattr(_landlock, "version", lambda: 2)
    refused(Unsupported, "Landlock 3 .* has 2")
    monkeypatch.setattr(_landlock, "version", lambda: 3)
    refused(Unsupported, "network=True needs Landlock 4", network=True)
    assert sandbox.run(["true"]).returncode == 0


def test_another_system_is_refused(monkeypatch):
    sandbox.workspace()
    monkeypatch.setattr(sys, "platform", "darwin")
    refused(Unsupported, "needs Linux, and this is darwin")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"command": "touch ran"}, TypeError, r'\["sh", "-c", text\]'),
        ({"command": []}, ValueError, "command is empty"),
        ({"command": ["touch", 1]}, TypeError, "only text and paths, not 1"),
        ({"network": "false"}, TypeError, "network must be True or False"),
        ({"input": 1}, TypeError, "input must be text or bytes"),
        ({"env": {"A": 1}}, TypeError, "env must map text to text"),
        ({"env": {"A-B": ""}}, ValueError, "unlike 'A-B'"),
        ({"timeout": None}, ValueError, "timeout must be a number"),
        ({"timeout": math.nan}, ValueError, "timeout must be a number"),
        ({"memory_mb": 0}, ValueError, "memory_mb must be a number above 0"),
        ({"readable": "/usr"}, TypeError, "readable must be a list"),
        ({"hidden": ["/no-such-folder"]}, FileNotFoundError, "no-such-folder"),
        ({"readable": ["/"]}, Unsupported, "workspaces are inside it"),
    ],
)
def test_a_bad_argument_is_named(options, error, message):
    refused(error, message, **options)


def test_threads_may_run_commands_at_once():
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda text: sandbox.run(["cat"], input=text).stdout, "abcdefgh")
    assert "".join(results) == "abcdefgh"
