"""Says why a server or a build failed, with the end of its log."""

from __future__ import annotations

LOG_LINES = 20


def with_log(problem: str, lines: list[str]) -> str:
    """Return ``problem``, followed by the log's lines if there are any."""
    shown = [f"  {line[:1000]}" for line in lines]
    return "\n".join([problem, "The last lines of its log:", *shown]) if lines else problem


def why_it_ended(failure: str, lines: list[str]) -> str:
    """A server that refused to start in one line of its own has said all there is to say."""
    said = [line for line in lines if line.strip() and not line.startswith("warning: ")]
    if len(said) == 1 and said[0].startswith("error: "):
        return said[0].removeprefix("error: ")
    return with_log(failure, lines)


def exited(code: int, *, out_of_memory: bool = False) -> str:
    """Word the failure of a server that ended with ``code``."""
    if out_of_memory:
        return "The server ran out of memory. Raise memory_limit."
    return f"The server exited with code {code}. Fix what its log reports."
