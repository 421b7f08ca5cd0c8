"""Every released import path, name, parameter, flag and route is still there."""

import importlib
import json
from pathlib import Path

import pytest

from tests.release import surface

RELEASES = {
    path.stem: json.loads(path.read_text())
    for path in Path(__file__).with_name("pinned").glob("*.json")
}
each_release = pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def broken_calls(old, new):
    """Yield each way in which a call that fitted the old parameters no longer means the same."""
    by_name = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    old_kinds, new_kinds = ({kind for _, kind, _ in one} for one in (old, new))
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            # `*args` may be spelt out, which is how a signature gains its types.
            if kind not in new_kinds and len(new) <= len(old):
                yield f"*{name} is gone"
        elif name not in by_name:
            yield f"{name} is gone"
        elif kind in POSITIONAL and by_name[name][:2] != (place, kind):
            yield f"{name} has moved"
        elif default is not None and by_name[name][2] != default:
            yield f"the default of {name} was {default}"
    for name, kind, default in new:
        added = name not in [one[0] for one in old] and "VAR_POSITIONAL" not in old_kinds
        if added and default is None and not kind.startswith("VAR_"):
            yield f"{name} is new and required"


def breaks(old, new):
    yield from broken_calls(old.get("parameters", []), new.get("parameters", []))
    if old.get("value") != new.get("value"):
        yield f"its value was {old['value']!r}"
    for name, member in old.get("members", {}).items():
        if name in new.get("members", {}):
            yield from (f"{name}: {one}" for one in breaks(member, new["members"][name]))
        else:
            yield f"{name} is gone"


@each_release
def test_names_and_parameters(release):
    found = [
        f"{path}.{name}: {problem}"
        for path, name, old in release["names"]
        for problem in breaks(old, surface.describe(getattr(importlib.import_module(path), name)))
    ]
    assert found == []


@each_release
def test_flags(release):
    for command, flags in release["flags"].items():
        assert set(flags) <= set(surface.flags(command)), command


@each_release
def test_routes(release):
    assert set(release["routes"]) <= set(surface.routes())


@pytest.mark.parametrize(
    "changed",
    [
        lambda b, a=1, *, c=2: None,
        lambda a, b=0, *, c=2: None,
        lambda a, b=1: None,
        lambda a, b=1, *, c=2, d: None,
        lambda a, *, b=1, c=2: None,
    ],
)
def test_a_changed_signature_is_noticed(changed):
    released = surface.describe(lambda a, b=1, *, c=2: None)
    assert list(breaks(released, surface.describe(changed)))
    assert not list(breaks(released, surface.describe(lambda a, b=1, e=0, *, c=2, d=3: None)))


def test_the_websocket_and_the_playground_are_routed():
    from starlette.testclient import TestClient

    from chess_env.server.app import app

    with TestClient(app, base_url="http://localhost") as client:
        assert [client.get(path).status_code for path in ("/docs", "/web")] == [200, 200]
        with client.websocket_connect("ws://localhost/ws") as sock:
            sock.send_json({"type": "reset"})
            assert sock.receive_json()["type"] == "observation"
