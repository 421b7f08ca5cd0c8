"""Writes values as Python source, laid out as ruff would."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

LINE_LENGTH = 100


@dataclass(frozen=True)
class Group:
    """Brackets and their items. Each item is a label, such as ``low=``, and its source."""

    opening: str
    items: list[tuple[str, Source]]
    closing: str


Source = str | Group


def call(function: str, **arguments: Source) -> Group:
    """Return the source of a call with keyword arguments."""
    return Group(f"{function}(", [(f"{name}=", one) for name, one in arguments.items()], ")")


def sequence(opening: str, items: list[Source], closing: str) -> Group:
    """Return the source of items between two brackets."""
    return Group(opening, [("", one) for one in items], closing)


def mapping(items: dict[str, Source]) -> Group:
    """Return the source of a dict."""
    return Group("{", [(f"{text(key)}: ", one) for key, one in items.items()], "}")


def text(value: str) -> str:
    """A string literal that holds ``value`` whatever is in it."""
    quote = "'" if value.count('"') > value.count("'") else '"'
    escaped = (f"\\{one}" if one == quote else repr(one)[1:-1] for one in value)
    return f"{quote}{''.join(escaped)}{quote}"


def literal(value: Any) -> Source:
    """Return the source of a string, number or list."""
    if isinstance(value, str):
        return text(value)
    if isinstance(value, list):
        return sequence("[", [literal(one) for one in value], "]")
    if isinstance(value, float) and math.isinf(value):
        return f'float("{value}")'
    return repr(value).replace("e+", "e")


def lay_out(label: str, source: Source, indent: str = "", ending: str = "") -> str:
    """Put it on one line if it fits there, and otherwise give each item a line."""
    line = f"{indent}{label}{_flat(source)}{ending}"
    if isinstance(source, str) or len(line) <= LINE_LENGTH or not source.items:
        return line
    inner = [lay_out(name, item, f"{indent}    ", ",") for name, item in source.items]
    return "\n".join(
        [f"{indent}{label}{source.opening}", *inner, f"{indent}{source.closing}{ending}"]
    )


def _flat(source: Source) -> str:
    if isinstance(source, str):
        return source
    items = ", ".join(label + _flat(item) for label, item in source.items)
    return f"{source.opening}{items}{source.closing}"
