"""The hook for an environment's own view, and the files that the server gives out."""

import re

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect
from starlette.testclient import TestClient

from openenv.core.env_server import create_app
from openenv.core.env_server.web_interface import add_playground
from tests.support.servers import ROOT, running_server
from tests.web.browsing import button, expect_steps, shown, submit
from tests.web.showcase import TARGET, Showcase, ShowcaseAction, ShowcaseObservation


def test_the_documented_view_and_a_broken_one(visitor, tmp_path):
    manual = (ROOT / "docs/reference/playground.md").read_text(encoding="utf-8")
    script = tmp_path / "view.js"
    script.write_text(re.search(r"```js\n(.*?)```", manual, re.S)[1], encoding="utf-8")
    (tmp_path / "view.css").write_text("output { font-size: 50px; }")
    with running_server(TARGET, env={"SHOWCASE_VIEW": str(tmp_path)}) as server:
        page = visitor.open(server.url)
        button(page, "Add 5").click()
        expect(page.locator("output")).to_have_text("10")
        expect(page.locator("output")).to_have_css("font-size", "50px")
        expect_steps(page, 1)

        script.write_text("export default function mount() { throw new Error('no canvas'); }")
        visitor.expected = "view failed to load"
        page.reload()
        expect(page.locator("#notices")).to_contain_text("view failed to load: no canvas")
        submit(page, "action", add=3)
        expect(shown(page, "total")).to_have_text("3")
        page.close()


@pytest.fixture
def app():
    return create_app(Showcase, ShowcaseAction, ShowcaseObservation, isolation="none")


def client(app):
    return TestClient(app, base_url="http://localhost")


def test_only_the_pages_files_are_open(app, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENENV_TOKEN", "s3cret")
    view = tmp_path / "view"
    view.mkdir()
    for name in ("view/view.js", "view/rules.py", "view/.hidden.json", "outside.json"):
        (tmp_path / name).write_text("{}")
    add_playground(app)
    add_playground(app, view)
    get = client(app).get

    assert get("/web/view/view.js").headers["content-type"].startswith("text/javascript")
    assert get("/web/config.json").json()["has_view"]
    for name in ("rules.py", ".hidden.json", "%2E%2E/outside.json", "missing.js", "%00.js"):
        assert get(f"/web/view/{name}").status_code == 404, name
    assert get("/schema").status_code == 401
    policy = get("/web").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_the_root_leads_to_the_page_unless_the_author_has_one(app):
    add_playground(app)
    assert client(app).get("/").url.path == "/web/"
    assert client(app).get("/other").status_code == 404
    app.get("/")(lambda: "mine")
    assert client(app).get("/").json() == "mine"


def test_mistakes_are_named(app, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"view\.js"):
        add_playground(app, tmp_path)
    with pytest.raises(TypeError, match="create_app"):
        add_playground(FastAPI())
