"""Builds a tiny manual with the site's settings, to show that `make docs` can fail."""

import os
import subprocess
import sys

import pytest
from bs4 import BeautifulSoup

from tests.support.servers import ROOT

pytestmark = pytest.mark.extended

SOUND = {
    "README.md": "# Overview\n\n[A heading](docs/guide.md#the-envsreset-call)",
    "docs/index.md": "# Manual\n## Tutorial\n[Start](../README.md)\n## Guides\n[A job](guide.md)\n"
    "## Reference\n[API](api.md)\n## Design\n[Why](why.md)\n",
    "docs/guide.md": "# Guide\n## The `envs.reset` call\n[The source](../shown.py)",
    "docs/why.md": "# Why",
    "docs/api.md": "# API\n```{eval-rst}\n.. automodule:: shown\n   :members:\n```",
    "shown.py": "from pydantic import BaseModel, Field\n__all__ = ['Move']\n"
    "class Move(BaseModel):\n 'A move.'\n square: int = Field(description='Where it lands')",
}
FAULTY = {
    "docs/why.md": "# Why\n[a](gone.md) [b](guide.md#renamed) [c](#nowhere) [d](../gone.py)\n"
    "![e](gone.png)\n```mermaid\ngraph\n```",
    "docs/unlisted.md": "# Unlisted",
    "shown.py": "import dataclasses\nfrom math import pi\n__all__ = ['bare', 'Bare', 'pi']\n"
    "def bare(): ...\n"
    "@dataclasses.dataclass\nclass Bare:\n def method(self): ...",
}


def build(folder, files):
    (folder / "docs").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    # The flags are the Makefile's own, so that dropping one there fails here.
    recipe = (ROOT / "Makefile").read_text().partition("/sphinx-build ")[2].partition("\n")[0]
    flags = [ROOT / flag if flag == "docs/site" else flag for flag in recipe.split()]
    command = [sys.executable, "-m", "sphinx", *flags]
    variables = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def test_a_sound_manual_becomes_a_site_that_needs_no_network(tmp_path):
    done = build(tmp_path, SOUND)
    assert done.returncode == 0, done.stderr
    site = tmp_path / "build/docs/docs"
    page = BeautifulSoup((site / "guide.html").read_text(), "html.parser")
    parts = [one.text for one in page.select(".sidebar-tree .caption")]
    assert parts == ["Tutorial", "Guides", "Reference", "Design"]
    loaded = [one.get("src") or one["href"] for one in page.select("[src], link[href]")]
    assert loaded and all((site / path.partition("?")[0]).is_file() for path in loaded)
    assert (site / page.select_one("a.download")["href"]).read_text() == SOUND["shown.py"]
    assert "Where it lands" in (site / "api.html").read_text()


def test_each_fault_is_named_and_fails_the_build(tmp_path):
    done = build(tmp_path, SOUND | FAULTY)
    assert done.returncode == 1
    links = ["gone", "'renamed'", "'nowhere'", "gone.py", "gone.png"]
    bare = [f"shown.{name} is public" for name in ("bare", "Bare", "Bare.method", "pi")]
    faults = [*links, *bare, "'mermaid'", "unlisted.md: WARNING: document isn't included"]
    assert [fault for fault in faults if fault not in done.stderr] == [], done.stderr
