"""Runs the manual's code, and holds its tables against the source. `make docs` checks its links."""

import configparser
import re
import subprocess
import sys

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from starlette.testclient import TestClient

from openenv.cli import main
from tests.support import counter, manual
from tests.support.manual import PAGES, README
from tests.support.servers import ROOT


def each_page(language=None):
    pages = [page for page in PAGES if language is None or manual.code(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@each_page("python")
@pytest.mark.extended
def test_the_code_runs(page, tmp_path):
    manual.save_files(page, tmp_path)
    manual.run_python(manual.code(page, "python"), tmp_path)


@each_page("sh")
@pytest.mark.extended
def test_the_commands_run(page, tmp_path):
    manual.save_files(page, tmp_path)
    manual.run_shell(manual.code(page, "sh"), tmp_path)


@pytest.mark.slow
def test_make_run():
    command = ["make", "--assume-old", ".venv/.games", "run"]
    assert subprocess.check_output(command, cwd=ROOT, text=True).count("mean return") == 2


def test_the_playgrounds_app_serves_its_view(tmp_path):
    page = ROOT / "docs/reference/playground.md"
    (script,) = [block.code for block in manual.blocks(page) if block.language == "js"]
    (tmp_path / "view").mkdir()
    (tmp_path / "view/view.js").write_text(script)
    names = {**vars(counter), "__name__": "app", "__file__": str(tmp_path / "app.py")}
    del names["app"]
    exec(manual.code(page, "python", __file__), names)
    client = TestClient(names["app"], base_url="http://localhost")
    assert client.get("/web/view/view.js").text == script


@each_page()
def test_each_block_runs_or_says_why_not(page):
    for note, language, code in manual.blocks(page):
        if note.startswith("tests/"):
            assert (ROOT / note.split()[0]).is_file(), note
        elif note:
            assert note.startswith(("not run: ", "saved as ")), note
        else:
            assert language in ("python", "sh", "json", "text", ""), code


def test_the_readme_has_at_most_700_words_of_prose():
    page = BeautifulSoup(MarkdownIt().render(README.read_text()), "html.parser")
    for block in page("pre"):
        block.decompose()
    prose = page.get_text()
    assert 0 < len(prose.split()) <= 700


def test_the_api_page_has_every_module_that_the_manual_imports():
    imported = {
        module
        for page in PAGES
        for block in manual.blocks(page)
        for module in re.findall(r"from ((?:openenv|atari_env|chess_env)\S*) import", block.code)
    }
    listed = re.findall(r"automodule:: (\S+)", (ROOT / "docs/reference/api.md").read_text())
    assert imported and imported <= set(listed)


@pytest.mark.parametrize(
    ("command", "topic"),
    [
        ("run", "reference/serving"),
        ("eval", "reference/evaluating"),
        ("export", "reference/results"),
        ("compare", "reference/results"),
        ("serve", "reference/serving"),
        ("init", "reference/environments"),
        ("validate", "reference/environments"),
        ("build", "reference/deploying"),
        ("clean", "reference/deploying"),
        ("push", "reference/deploying"),
        ("replay", "reference/recordings"),
        ("view", "reference/recordings"),
    ],
)
def test_every_flag_is_documented(command, topic, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = re.findall(r"(?m)^  (?:-\w[^,\n]*, )?(--[\w-]+)", capsys.readouterr().out)
    documented = re.findall(r"--[\w-]+", (ROOT / f"docs/{topic}.md").read_text())
    assert set(flags).difference(documented) == {"--help"}


def test_the_layout_lists_the_layers_that_lint_checks():
    contracts = configparser.ConfigParser()
    contracts.read(ROOT / ".importlinter")
    checked = [
        line.split(" | ")
        for name in ("packages", "core")
        for line in contracts[f"importlinter:contract:{name}"]["layers"].strip().splitlines()
    ]
    layout = (ROOT / "docs/design/architecture.md").read_text().partition("## Layout")[2]
    listed = [re.findall(r"`(\w+)`", cell) for cell in re.findall(r"(?m)^\| (`[^|]*)", layout)]
    assert listed == checked


@pytest.mark.extended
def test_the_tree_search_example_finds_the_mate():
    output = subprocess.check_output([sys.executable, ROOT / "examples/tree_search.py"], text=True)
    assert output.strip() == "White mates with a1a6"
