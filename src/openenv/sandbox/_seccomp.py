"""The system calls that a command may make, compiled by libseccomp.

Any call that is not listed fails with ENOSYS, so one that a later kernel adds is denied too.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from openenv.core._util.memory_file import memory_file
from openenv.errors import Unsupported
from openenv.sandbox import _linux

_ALLOW, _TRACE, _ERRNO = 0x7FFF0000, 0x7FF00000, 0x00050000
_NOT_EQUAL, _EQUAL, _MASKED_EQUAL = 1, 4, 7

#: These touch only the caller's own memory and descriptors, or Landlock checks them.
_ALLOWED = """
    access alarm arch_prctl brk capget chdir clock_getres clock_gettime clock_nanosleep close
    close_range copy_file_range creat dup dup2 dup3 epoll_create epoll_create1 epoll_ctl
    epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 execve execveat exit exit_group faccessat
    faccessat2 fadvise64 fchdir fdatasync flock fork fstat fstatfs fsync ftruncate futex
    futex_waitv get_mempolicy getcpu getcwd getdents getdents64 getegid geteuid getgid getgroups
    getitimer getpeername getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid
    getrlimit getrusage getsid getsockname getsockopt gettid gettimeofday getuid link linkat lseek
    lstat madvise membarrier mincore mkdir mkdirat mknod mknodat mprotect mremap msync munmap
    nanosleep newfstatat open openat openat2 pause pidfd_send_signal pipe pipe2 poll ppoll prctl
    pread64 preadv preadv2 pselect6 pwrite64 pwritev pwritev2 read readahead readlink readlinkat
    readv recvfrom recvmmsg recvmsg rename renameat renameat2 restart_syscall rmdir rseq
    rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait
    sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getparam
    sched_getscheduler sched_yield select sendfile set_robust_list set_tid_address setgid
    setitimer setpgid setregid setresgid setresuid setreuid setrlimit setsid setsockopt setuid
    shutdown sigaltstack signalfd signalfd4 splice stat statfs statx symlink symlinkat sysinfo tee
    time timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create
    timerfd_gettime timerfd_settime times truncate umask uname unlink unlinkat vfork wait4 waitid
    write writev
"""
_NETWORK = "accept accept4 bind connect listen"
#: Programs that copy files expect this answer of a file system without extended attributes.
_ATTRIBUTES = "getxattr listxattr removexattr setxattr"
#: The first argument of each names a process, and the supervisor checks which.
ON_A_PROCESS = (
    *("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_open"),
    *("prlimit64", "sched_setaffinity", "sched_setparam", "sched_setscheduler"),
)
#: Landlock does not cover a file's mode, owner and times, so the supervisor does.
ON_A_FILE = ("chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat", "utimensat")

#: Copying, flags, locks and a pipe's size. F_SETOWN is absent, as it aims signals at any process.
_FCNTL = (0, 1, 2, 3, 4, 5, 6, 7, 36, 37, 38, 1030, 1032)
#: TCGETS, TIOCGPGRP, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX and TCGETS2.
_IOCTL = (0x5401, 0x540F, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451, 0x802C542A)
#: Every CLONE_NEW* flag, and CLONE_UNTRACED, which would slip past the supervisor.
_CLONE_ESCAPES = 0x7E020000 | 0x00800000
_SHARED_ANONYMOUS = 0x21
#: It connects without the call that Landlock checks.
_MSG_FASTOPEN = 0x20000000
_SOCKET_TYPE = 0xF


class _Rule(NamedTuple):
    action: int
    name: str
    #: Each is an argument's index, a comparison and its operands.
    conditions: tuple[tuple[int, int, int, int], ...] = ()


def _equals(index: int, value: int) -> tuple[int, int, int, int]:
    return index, _EQUAL, value, 0


def _masked(index: int, mask: int, value: int) -> tuple[int, int, int, int]:
    return index, _MASKED_EQUAL, mask, value


def _rules(network: bool) -> Iterator[_Rule]:
    yield from (_Rule(_ALLOW, name) for name in _ALLOWED.split())
    yield from (_Rule(_TRACE, name) for name in ON_A_FILE)
    for name in _ATTRIBUTES.split():
        yield from (_Rule(_ERRNO | errno.ENOTSUP, first + name) for first in ("", "f", "l"))
    for name in ON_A_PROCESS:
        yield _Rule(_ALLOW, name, (_equals(0, 0),))
        yield _Rule(_TRACE, name, ((0, _NOT_EQUAL, 0, 0),))
    yield from (_Rule(_ALLOW, "fcntl", (_equals(1, one),)) for one in _FCNTL)
    yield from (_Rule(_ALLOW, "ioctl", (_equals(1, one),)) for one in _IOCTL)
    yield _Rule(_ALLOW, "setpriority", (_equals(0, os.PRIO_PROCESS), _equals(1, 0)))
    yield _Rule(_ALLOW, "fallocate", (_equals(1, 0),))  # Other modes ignore the limit on size.
    yield _Rule(_ALLOW, "clone", (_masked(0, _CLONE_ESCAPES, 0),))
    for flags in (0x00, 0x01, 0x20, _SHARED_ANONYMOUS):
        action = _TRACE if flags == _SHARED_ANONYMOUS else _ALLOW
        yield _Rule(action, "mmap", (_masked(3, _SHARED_ANONYMOUS, flags),))
    for name, index in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        yield _Rule(_ALLOW, name, (_masked(index, _MSG_FASTOPEN, 0),))
    # A pair of datagram sockets could still send to any path.
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        unix = _equals(0, socket.AF_UNIX), _masked(1, _SOCKET_TYPE, kind)
        yield _Rule(_ALLOW, "socketpair", unix)
    if not network:
        yield _Rule(_ERRNO | errno.EACCES, "socket")
        return
    yield from (_Rule(_ALLOW, name) for name in _NETWORK.split())
    yield _Rule(_ERRNO | errno.EACCES, "socket", (_equals(0, socket.AF_UNIX),))
    protocols = {socket.SOCK_STREAM: socket.IPPROTO_TCP, socket.SOCK_DGRAM: socket.IPPROTO_UDP}
    for family in (socket.AF_INET, socket.AF_INET6):
        for kind, protocol in protocols.items():
            internet = _equals(0, family), _masked(1, _SOCKET_TYPE, kind)
            for spelling in (0, protocol):
                yield _Rule(_ALLOW, "socket", (*internet, _equals(2, spelling)))


class Filter(NamedTuple):
    """A compiled filter, and the name of each call that it passes to the supervisor."""

    program: bytes
    traced: dict[int, str]

    def enforce(self) -> None:
        """Bind this thread, and all that it starts, to the filter for good."""
        code = ctypes.create_string_buffer(self.program)
        header = struct.pack("HP", len(self.program) // 8, ctypes.addressof(code))
        _linux.prctl(_linux.PR_SET_SECCOMP, 2, header)


@functools.cache
def compile_filter(network: bool) -> Filter:
    """Return the filter for commands with or without the network.

    Raises:
        Unsupported: libseccomp is missing, or refuses a rule.
    """
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise Unsupported(
            "The sandbox needs libseccomp. Install the system's package libseccomp2 or libseccomp."
        ) from None

    def check(status: int, what: str) -> None:
        if status < 0:
            raise Unsupported(f"libseccomp refused {what}: {os.strerror(-status)}.")

    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ERRNO | errno.ENOSYS))
    traced = {}
    try:
        for action, name, conditions in _rules(network):
            number = library.seccomp_syscall_resolve_name(name.encode())
            if number < 0:  # This processor, or this libseccomp, has no such call.
                continue
            packed = b"".join(struct.pack("IIQQ", *one) for one in conditions)
            add = library.seccomp_rule_add_array
            check(add(context, action, number, len(conditions), packed), f"the rule for {name}")
            if action == _TRACE:
                traced[number] = name
        with open(memory_file("filter"), "rb") as file:
            check(library.seccomp_export_bpf(context, file.fileno()), "to compile the filter")
            file.seek(0)
            return Filter(file.read(), traced)
    finally:
        library.seccomp_release(context)
