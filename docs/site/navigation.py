"""Makes the navigation from the front page's links, so that no page needs Sphinx's syntax."""

import re

from sphinx.application import Sphinx

PARTS = ("Tutorial", "Guides", "Reference", "Design")


def _add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    if page != app.config.root_doc:
        return
    sections = dict(re.findall(r"(?ms)^## (.*?)$(.*?)(?=^## |\Z)", source[0]))
    for part in PARTS:
        links = re.findall(r"\[([^]]+)\]\(([^)#]+\.md)\)", sections[part])
        entries = "\n".join(f"{' '.join(title.split())} <{path}>" for title, path in links)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {part}\n\n{entries}\n```\n"


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", _add_navigation)
    return {"parallel_read_safe": True}
