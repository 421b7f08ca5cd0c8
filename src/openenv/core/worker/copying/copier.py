"""The one place that copies a session's state: the environment's hooks, then its process."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
from collections.abc import Iterable, Iterator

from openenv.core.worker.copying import process
from openenv.core.worker.session.runner import Runner
from openenv.errors import Unsupported

logger = logging.getLogger("openenv")


class SessionCopier:
    """Copies the environment of ``runner``. It knows nothing of requests or of the front.

    A copy is made by ``copy`` inside ``prepared``, or by a sleeping snapshot, which is prepared
    already. It calls ``resume_copy`` before it serves, and a worker that it replaces ``retire``.

    Args:
        runner: Holds the environment and its event loop.
        cannot_fork: Why this worker can make no copies, if it cannot.
    """

    def __init__(self, runner: Runner, cannot_fork: str | None) -> None:
        self._runner = runner
        self._cannot_fork = cannot_fork

    def check_supported(self) -> None:
        """Raise ``Unsupported`` if this worker can make no copies at all."""
        if self._cannot_fork:
            raise Unsupported(self._cannot_fork)

    @contextlib.contextmanager
    def prepared(self, own_sockets: Iterable[socket.socket]) -> Iterator[None]:
        """Run ``before_fork``, and after the block run ``after_fork`` in the original.

        Args:
            own_sockets: The worker's sockets, as opposed to the environment's.

        Raises:
            Unsupported: The environment holds something that a copy would lose or share.
        """
        self.check_supported()
        original = os.getpid()
        self._runner.call_hook("before_fork")
        try:
            awaiter = self._runner.awaiter
            harmless = {*awaiter.descriptors(), *(one.fileno() for one in own_sockets)}
            held = "a running asyncio task" if awaiter.has_tasks() else process.obstacle(harmless)
            if held:
                raise Unsupported(
                    f"This environment cannot be copied, because it holds {held}. Its author "
                    "can release that in before_fork and reopen it in after_fork."
                )
            awaiter.close()
            yield
        finally:
            if os.getpid() == original:
                self._runner.call_hook("after_fork")

    def copy(self) -> bool:
        """Copy the session's state, and return whether this is the copy.

        Raises:
            OSError: The system refused to start another process.
        """
        return process.clone()

    def resume_copy(self, label: str) -> None:
        """In a copy of the session ``label``: run ``after_fork``, and exit if that raises."""
        try:
            self._runner.call_hook("after_fork")
        except Exception:
            logger.exception("session %s: after_fork raised in a copy", label)
            os._exit(1)

    def retire(self, label: str) -> None:
        """In a worker that a restore has replaced: release what the replacement has reopened."""
        try:
            self._runner.call_hook("before_fork")
        except Exception:
            logger.exception("session %s: before_fork raised", label)
