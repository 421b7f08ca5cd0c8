"""Encodes a session's replies, and warns of each value that the wire turns into another."""

from __future__ import annotations

from collections.abc import Callable

from openenv.core.protocol import codec, values
from openenv.core.protocol.dumping import untyped_conversions
from openenv.core.protocol.messages import Reply, Request
from openenv.core.protocol.plain import to_plain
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
        self._results = 0
        self._next_search = 1
        #: The latest reset or step, and the bytes of its reply.
        self._sent: tuple[Request, bytes] | None = None

    def encode(self, reply: Reply, request: Request) -> bytes:
        """Return the bytes of ``reply``. Raise ``TypeError`` or ``ValueError`` if it has none."""
        if request.op in ("restore", "result"):
            self._repeat_sent(reply, request)
        if request.exact:
            new_class = False
            if request.op == "step":  # Its shape is known, which spares the search two levels.
                result = reply.data
                simple = request.plain or values.needs_no_marks(
                    result["reward"], *result["observation"].values()
                )
            else:
                simple = values.needs_no_marks(reply.data, reply.settings)
            if not simple:
                others: list[type] = []
                reply.data = values.mark(reply.data, others)
                reply.settings = values.mark(reply.settings, [])
                new_class = not self._seen_classes.issuperset(others)
                self._seen_classes.update(others)
            if request.op in ("step", "reset", "group_step"):
                self._results += 1
                if self._results >= self._next_search or new_class:
                    self._next_search = 2 ** self._results.bit_length()
                    fix = "Pass arrays=True." if request.plain else _FIX
                    self._warn(reply, self._conversions(request.plain), fix)
                if request.converted:
                    self._warn(reply, self._converted_on_arrival(request), _FIX)
        encoded = codec.encode(reply, request.lz4)
        if request.op in ("step", "reset"):
            self._sent = request, encoded
        elif request.op == "mcp":  # It may have stepped, and answers in another form.
            self._sent = None
        return encoded

    def _repeat_sent(self, reply: Reply, request: Request) -> None:
        """Give the result as it was sent. The environment may have reused its buffers since."""
        if self._sent is not None and self._sent[0].plain == request.plain:
            reply.data = codec.Decoder(Reply, 2**40).decode(self._sent[1]).data
            if request.plain and self._sent[0].pixels and not request.pixels:
                reply.data = to_plain(reply.data)

    def conversions(self, request: Request) -> Reply:
        """Answer with what the wire changes in the latest observation, each as a sentence."""
        return Reply(data=self._conversions(request.plain))

    def _conversions(self, plain: bool) -> list[str]:
        observation = self._runner().last_observation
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
