"""Finds the fields in which a replayed call differs from its row."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from openenv.core.client_types import StepResult
from openenv.recording._format import Failure, Row
from openenv.recording._values import digest, fields_of

#: A field's name, and how it differs.
Mismatch: TypeAlias = tuple[str, str]

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 100


@dataclass(frozen=True)
class Difference:
    """The first call whose outcome is not the recorded one. Step 0 is the reset."""

    episode: int
    step: int
    #: ``reward``, ``done``, ``truncated``, ``error``, ``settings.NAME`` or ``observation.NAME``.
    field: str
    detail: str
    #: The line of ``steps.jsonl``.
    line: int
    #: The other fields that differ in the same call.
    other_fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        others = f" So do {', '.join(self.other_fields)}." if self.other_fields else ""
        return (
            f"Episode {self.episode}, step {self.step} (line {self.line}): "
            f"{self.field} differs: {self.detail}.{others}"
        )


def compare_failures(recorded: Failure | None, now: Failure | None) -> Iterator[Mismatch]:
    """A later release may word a message differently, so messages are not compared."""
    if (recorded and (recorded.kind, recorded.type)) != (now and (now.kind, now.type)):
        yield "error", f"recorded {_show_failure(recorded)}, now {_show_failure(now)}"


def compare_settings(recorded: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[Mismatch]:
    for name, value in recorded.items():
        if name in now and digest(value) != digest(now[name]):
            yield f"settings.{name}", _contrast(value, now[name])


def compare_result(row: Row, result: StepResult[dict[str, Any]]) -> Iterator[Mismatch]:
    for name in ("reward", "done", "truncated"):
        recorded, now = getattr(row, name), getattr(result, name)
        if digest(recorded) != digest(now):
            yield name, _contrast(recorded, now)
    fields, stored = fields_of(result.observation), fields_of(row.observation or {})
    for name, expected in (row.digests or {}).items():
        field = f"observation.{name}"
        if name not in fields:
            yield field, "it was recorded, and is now missing"
            continue
        actual = digest(fields[name])
        if name in stored and digest(stored[name]) != actual:
            yield field, _contrast(stored[name], fields[name])
        elif expected != actual:
            yield field, f"now {_show(fields[name])}, with digest {actual}, not {expected:.16}"


def _show_failure(failure: Failure | None) -> str:
    return "no error" if failure is None else f"{failure.kind} with {failure.message[:300]!r}"


def _show(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"a {value.dtype.name} array of shape {value.shape}"
    if isinstance(value, int) and value.bit_length() > 256:
        return "a very large integer"
    return _brief.repr(value)


def _contrast(recorded: Any, now: Any) -> str:
    if isinstance(recorded, np.ndarray) and _show(recorded) == _show(now):
        unequal = (recorded != now) & ~(np.isnan(recorded) & np.isnan(now))
        if count := np.count_nonzero(unequal):
            first = [int(n) for n in np.unravel_index(np.argmax(unequal), recorded.shape)]
            return (
                f"{count:,} of {recorded.size:,} values, first at {first}: "
                f"recorded {recorded[*first]}, now {now[*first]}"
            )
    if isinstance(recorded, list | tuple) and isinstance(now, list | tuple):
        for index, (old, new) in enumerate(zip(recorded, now, strict=False)):
            if digest(old) != digest(new):
                return f"at [{index}], {_contrast(old, new)}"
        return f"recorded {len(recorded):,} items, now {len(now):,}"
    return f"recorded {_show(recorded)}, now {_show(now)}"
