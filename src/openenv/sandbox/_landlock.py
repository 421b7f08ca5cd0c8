"""Landlock, with which the kernel limits the files and ports that a process can open.

See https://docs.kernel.org/userspace-api/landlock.html for the constants.
"""

from __future__ import annotations

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Collection, Iterable

from openenv.errors import Unsupported
from openenv.sandbox._linux import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_RULE_PATH, _RULE_PORT = 1, 2
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE = 1 << 6, 1 << 11, 1 << 14
_MAKE_LINK, _MOVE_IN = 1 << 12, 1 << 13
_EVERY_RIGHT = (1 << 15) - 1
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_CONNECT_TCP = 2
_SCOPE_SOCKETS_AND_SIGNALS = 3

LIST = _READ_DIR
READ = _EXECUTE | _READ_FILE | _READ_DIR
WRITE = _EVERY_RIGHT & ~(_MAKE_CHAR | _MAKE_BLOCK)
#: For a folder that another command reads, which would follow a link to its own files.
SHARE = WRITE & ~(_MAKE_LINK | _MOVE_IN)


def version() -> int:
    """Return the kernel's version of Landlock.

    Raises:
        Unsupported: There is none that this process may use.
    """
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError as error:
        if error.errno == errno.EOPNOTSUPP:
            fix = "It is turned off: add landlock to the kernel's lsm= option."
        else:
            fix = "Use Linux 6.2 or later, and a seccomp profile that allows the landlock calls."
        raise Unsupported(f"The sandbox needs Landlock ({error.strerror}). {fix}") from None


def ruleset(grants: Iterable[tuple[str, int]], closed_ports: Collection[int]) -> int:
    """Return the descriptor of a ruleset that allows only the given rights beneath each path.

    Paths that do not exist are skipped. TCP connections to ``closed_ports`` are denied.

    Raises:
        Unsupported: The kernel cannot enforce that.
    """
    found = version()
    if found < 3:
        raise Unsupported(
            f"The sandbox needs Landlock 3 (Linux 6.2), and this kernel has {found}, "
            "under which a command could truncate any of the user's files."
        )
    if closed_ports and found < 4:
        raise Unsupported(
            f"network=True needs Landlock 4 (Linux 6.7), and this kernel has {found}, "
            "under which a command could reach the server's port."
        )
    # The supervisor checks signals on every kernel. Newer ones can do so too.
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if found >= 6 else 0
    handled = struct.pack("3Q", _EVERY_RIGHT, _CONNECT_TCP if closed_ports else 0, scopes)
    rules = call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        for path, rights in grants:
            _allow_path(rules, path, rights)
        if closed_ports:
            _allow_other_ports(rules, closed_ports)
    except BaseException:
        os.close(rules)
        raise
    return rules


def _allow_path(rules: int, path: str, rights: int) -> None:
    try:
        opened = os.open(path, os.O_PATH)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    try:
        if not stat.S_ISDIR(os.fstat(opened).st_mode):
            rights &= _FILE_RIGHTS
        call("syscall", _ADD_RULE, rules, _RULE_PATH, struct.pack("=Qi", rights, opened), 0)
    finally:
        os.close(opened)


def _allow_other_ports(rules: int, closed: Collection[int]) -> None:
    """Landlock can only allow, a port at a time, so this loop bypasses ``call`` for speed."""
    syscall = ctypes.PyDLL(None).syscall
    rule = (ctypes.c_uint64 * 2)(_CONNECT_TCP)
    for port in range(1, 1 << 16):
        rule[1] = port
        if port not in closed and syscall(_ADD_RULE, rules, _RULE_PORT, rule, 0):
            call("syscall", _ADD_RULE, rules, _RULE_PORT, rule, 0)  # Raises the cause.


def enforce(rules: int) -> None:
    """Bind this thread, and all that it starts, to a ruleset for good."""
    call("syscall", _RESTRICT_SELF, rules, 0)
