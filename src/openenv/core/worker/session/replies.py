"""Encodes a session's replies, and warns of each value that the wire turns into another."""

from __future__ import annotations

from collections.abc import Callable

from openenv.core.protocol import codec, values
from openenv.core.protocol.dumping import untyped_conversions
from openenv.core.protocol.messages import Reply, Request
from openenv.core.worker.session.runner import Runner

_MAX_WARNINGS = 20
_FIX = "Send plain data, or give it a typed field."


class ReplyEncoder:
    """Encodes replies in the form that each request asks for.

    Args:
        runner: Returns the runner that answered the latest request.
    """

    def __init__(self, runner: Callable[[], Runner]) -> None:
        self._runner = runner
        self._seen_classes: set[type] = set()
        self._warned: set[str] = set()
        #: A search costs more than a step. So it is of results 1, 2, 4, 8..., and of any with
        #: a class that is new to the session.
        #: This many more go without one.
        self.unsearched, self._searches = 0, 0

    def encode(self, reply: Reply, request: Request, runner: Runner) -> bytes:
        """Return the bytes of ``reply``. Raise ``TypeError`` or ``ValueError`` if it has none."""
        if request.exact:
            new_class = False
            if request.op == "step":  # Its shape is known, which spares the search two levels.
                result = reply.data
                simple = request.plain or values.needs_no_marks(
                    result["reward"], *result["observation"].values()
                )
            elif request.op in (
                "group_step",
                "group_reset",
                "group_expand",
                "group_export",
                "expand",
            ):  # Their parts are encoded already.
                simple = True
            else:
                simple = values.needs_no_marks(reply.data, reply.settings)
            if not simple:
                others: list[type] = []
                reply.data = values.mark(reply.data, others)
                reply.settings = values.mark(reply.settings, [])
                new_class = not self._seen_classes.issuperset(others)
                self._seen_classes.update(others)
            if request.op in ("step", "reset", "group_step", "group_reset"):
                self.unsearched -= 1
                if due := self.unsearched < 0:
                    self.unsearched, self._searches = 2**self._searches - 1, self._searches + 1
                if due or new_class:
                    fix = "Pass arrays=True." if request.plain else _FIX
                    self._warn(reply, self._conversions(request.plain), fix)
                if request.converted:
                    self._warn(reply, self._converted_on_arrival(request), _FIX)
        encoded = codec.encode(reply, request.lz4)
        if request.op in ("step", "reset"):
            if request.plain:
                runner.latest.plain_reply = encoded
            else:
                runner.latest.reply = encoded
        return encoded

    def conversions(self, request: Request) -> Reply:
        """Answer with what the wire changes in the latest observation, each as a sentence."""
        return Reply(data=self._conversions(request.plain))

    def _conversions(self, plain: bool) -> list[str]:
        observation = self._runner().latest.observation
        found = () if observation is None else untyped_conversions(observation, plain)
        sentences = dict.fromkeys(f"The observation's {path} is {what}." for path, what in found)
        return list(sentences)[:_MAX_WARNINGS]

    def _converted_on_arrival(self, request: Request) -> list[str]:
        subject = "action's" if request.op == "step" else "reset option"
        return [
            f"The {subject} {what[:300]}."
            for name, what in (request.converted or {}).items()
            if self._runner().is_untyped(request.op, name)
        ]

    def _warn(self, reply: Reply, sentences: list[str], fix: str) -> None:
        for sentence in sentences:
            if sentence not in self._warned and len(self._warned) < _MAX_WARNINGS:
                self._warned.add(sentence)
                reply.warnings = [*(reply.warnings or ()), f"{sentence} {fix}"]
