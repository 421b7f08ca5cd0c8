"""Runs the manual's code, and follows its links."""

import re
import subprocess
import sys

import pytest

from tests.support.servers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^(<!-- not run: .*? -->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def program(page):
    """A page's Python blocks as one script, less those that say why they cannot run here."""
    return "\n".join(code for excuse, code in _BLOCK.findall(page.read_text()) if not excuse)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [one for one in PAGES if program(one)], ids=lambda one: one.name)
def test_the_code_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(program(page))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda one: one.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_tree_search_example_finds_the_mate():
    output = subprocess.check_output([sys.executable, ROOT / "examples/tree_search.py"], text=True)
    assert output.strip() == "White mates with a1a6"
