"""Prints tables as Markdown, and draws the README's chart."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as soon as it is measured."""
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def ratio_row(work: str, against: str, ours: Sequence[float], theirs: Sequence[float]) -> list[str]:
    """Return both medians, and the median and range of the rounds' ratios."""
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    median = statistics.median(ratios)
    return [
        work,
        against,
        *(f"{rate:,.{0 if rate > 20 else 2}f}" for rate in map(statistics.median, (ours, theirs))),
        f"**{median:.2f}** ({min(ratios):.2f} to {max(ratios):.2f})",
    ]


def draw_chart(path: Path, panels: Mapping[str, Sequence[tuple[str, float]]]) -> None:
    """Draw a bar for each contender's steps per second. Ours are in colour."""
    parts, y = [], 8
    for title, bars in panels.items():
        y += 26
        parts.append(f'<text x="16" y="{y}" font-weight="600">{escape(title)}</text>')
        longest = max(rate for _, rate in bars)
        for name, rate in bars:
            y += 26
            width = max(2.0, 380 * rate / longest)
            colour = "#2563eb" if name.startswith("openenv-runtime") else "#9aa5b1"
            parts += [
                f'<text x="240" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="250" y="{y - 14}" width="{width:.0f}" height="18" fill="{colour}"/>',
                f'<text x="{258 + width:.0f}" y="{y}">{rate:,.0f}</text>',
            ]
        y += 10
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y + 12}" role="img" '
        'font-family="system-ui, sans-serif" font-size="14" fill="#1f2933">\n'
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
