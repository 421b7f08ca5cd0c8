"""Finds and kills the workers and servers that a test started."""

import contextlib
import os
import signal

import psutil

from tests.support.servers import alive, wait_until

REPLAYED, EXPORTED = "tests.recovery.mortal:replayed", "tests.recovery.mortal:exported"


def kill(pid):
    assert pid in {one.pid for one in psutil.Process().children(recursive=True)}
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not alive(pid))


def holder(port, peer=None):
    """Return this test's descendant that listens on `port`, or that holds the link from `peer`."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            for one in process.net_connections("tcp"):
                if one.laddr.port == port and (one.raddr.port if one.raddr else None) == peer:
                    return process.pid
    return None


def server_of(flows):
    return holder(flows.session.address.port)


def worker_of(flows):
    link = flows.session.link
    return link and holder(flows.session.address.port, link.sock.getsockname()[1])
