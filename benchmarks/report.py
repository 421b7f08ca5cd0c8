"""Prints tables as Markdown, and draws the README's chart."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as soon as it is measured."""
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def draw_chart(path: Path, panels: Mapping[str, Sequence[tuple[str, float]]]) -> None:
    """Draw a bar for each contender's steps per second. The first in each panel is ours."""
    parts, y = [], 8
    for title, bars in panels.items():
        y += 26
        parts.append(f'<text x="16" y="{y}" font-weight="600">{escape(title)}</text>')
        longest = max(rate for _, rate in bars)
        for place, (name, rate) in enumerate(bars):
            y += 26
            width, colour = max(2.0, 400 * rate / longest), "#9aa5b1" if place else "#2563eb"
            parts += [
                f'<text x="220" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="230" y="{y - 14}" width="{width:.0f}" height="18" fill="{colour}"/>',
                f'<text x="{238 + width:.0f}" y="{y}">{rate:,.0f}</text>',
            ]
        y += 10
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y + 12}" role="img" '
        'font-family="system-ui, sans-serif" font-size="14" fill="#1f2933">\n'
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
