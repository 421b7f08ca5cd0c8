import sys
from pathlib import Path

import pytest

from openenv.core.loading.targets import find_folder, import_folder, installed_folder, load_app
from openenv.errors import InvalidRequest
from tests.authoring.support import python, write

MODELS = """
from openenv.core.env_server import Action, Observation
class Move(Action): pass
class View(Observation): pass
"""
GAME = "from {models} import Move\nclass Game:\n    accepts = Move\n"
APP = """
from openenv.core.env_server import create_app
from {models} import Move, View
from {game} import Game
app = create_app(Game, Move, View)
"""


@pytest.fixture(autouse=True)
def own_imports(tmp_path, monkeypatch):
    """Undo what loading a folder does to this interpreter."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        if spec and str(tmp_path) in f"{spec.origin}{vars(module).get('__path__')!r}":
            del sys.modules[name]


def make(folder, name="maze", app="..models", game="..models", via=".game", **more):
    files = {
        "openenv.yaml": f"name: {name}",
        "__init__.py": "from .models import Move",
        "models.py": MODELS,
        "server/__init__.py": "",
        "server/game.py": GAME.format(models=game),
        "server/app.py": APP.format(models=app, game=via),
    }
    return str(write(Path(folder), files | {f"{key}.py": text for key, text in more.items()}))


def definition(target):
    return load_app(target).state.openenv.definition


@pytest.mark.parametrize("app", ["..models", "models", "maze.models"])
@pytest.mark.parametrize("game", ["..models", "models", "maze.models"])
@pytest.mark.parametrize("via", [".game", "server.game"])
def test_every_style_of_import_gives_one_copy_of_each_class(app, game, via):
    loaded = definition(make("checkout-1", app=app, game=game, via=via))
    assert loaded.factory.accepts is loaded.action_cls


def test_the_folders_name_works_where_the_manifest_has_a_title():
    loaded = definition(make("maze", name="The Maze!", game="maze.models"))
    assert loaded.factory.accepts is loaded.action_cls


def test_the_manifests_port_is_the_servers_default(monkeypatch):
    monkeypatch.delenv("OPENENV_PORT", raising=False)
    assert load_app(make("maze", name="maze\nport: '8123'")).state.openenv.config.port == 8123


def test_a_safe_path_keeps_the_working_directory_out(tmp_path):
    write(tmp_path, {"nearby.py": "value = 1"})
    script = "from openenv.core.loading.targets import import_object\n"
    script += "print(import_object('nearby:value'))"
    with pytest.raises(AssertionError, match="Cannot import nearby"):
        python("-P", "-c", script, cwd=tmp_path)


def test_bare_modules_may_import_each_other():
    models = f"{MODELS}\nimport left\nassert left.right.left is left"
    assert definition(make("maze", models=models, left="import right", right="import left"))


def test_loading_twice_gives_the_same_app():
    assert load_app(make("maze")) is load_app("./maze/openenv.yaml")
    assert import_folder(Path("maze")) == "maze"


def test_two_folders_with_one_name_stay_apart():
    first, second = (definition(make(one, app="models", game="models")) for one in ("a", "b"))
    assert first.action_cls is not second.action_cls
    assert second.factory.accepts is second.action_cls


def test_a_second_folder_never_silently_gets_the_first_ones_code():
    load_app(make("a"))
    with pytest.raises(InvalidRequest, match="already loaded from"):
        load_app(make("b", game="maze.models"))


@pytest.mark.parametrize(("name", "member"), [("colorsys", "rgb_to_hsv"), ("chess", "Board")])
def test_a_folder_named_after_a_library_can_import_it(name, member):
    assert definition(make(name, name=name, models=f"from {name} import {member}\n{MODELS}"))


def test_one_file_named_like_its_folder():
    app = f"{MODELS}\nfrom openenv.core.env_server import create_app\n"
    app += "app = create_app(object, Move, View, 'one file')"
    write(Path("maze"), {"openenv.yaml": "name: maze\napp: maze:app", "maze.py": app})
    assert definition("maze").name == "one file"


def test_a_server_does_without_its_clients_dependencies():
    folder = make("maze", __init__="import a_client_library")
    assert definition(folder)
    with pytest.raises(InvalidRequest, match="a_client_library"):
        import_folder(Path(folder))


def test_a_mistake_is_reported_with_its_file_and_line():
    with pytest.raises(InvalidRequest, match=r"NameError: .*'oops'.*models\.py, line 2\)"):
        load_app(make("maze", models="\noops"))


def test_a_folder_wins_over_an_installed_name(tmp_path):
    installed = find_folder("atari-env")
    assert installed == installed_folder("atari_env")
    Path("atari_env").mkdir()
    assert find_folder("atari_env") == installed
    make("atari_env")
    assert find_folder("atari_env") == find_folder("atari-env") == tmp_path / "atari_env"


def test_a_folders_name_finds_it_from_inside(tmp_path, monkeypatch):
    monkeypatch.chdir(make("maze"))
    assert find_folder("maze") == tmp_path / "maze"


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("mazes", "Did you mean 'maze'"),
        ("atari_en", "Did you mean 'atari_env'"),
        ("maze/server", "has no openenv.yaml"),
        ("maze/models.py", "is a file"),
        ("short", r"Rename .*openenv\.yml"),
        ("~nobody_at_all/x", "Unknown target"),
        ("x" * 5000, "Unknown target"),
        ("gym:", "needs an id"),
        ("json:loads", "not an app"),
        ("docker:image", "served elsewhere"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_target_says_why(target, cause):
    make("maze")
    write(Path("short"), {"openenv.yml": "name: x"})
    with pytest.raises(InvalidRequest, match=cause):
        load_app(target)


def test_listing_environments_imports_and_warns_of_nothing(tmp_path):
    script = """
import importlib.metadata, sys
from openenv.core.loading.targets import installed_environments
next(importlib.metadata.distributions())
before = set(sys.modules)
print(*installed_environments(), set(sys.modules) - before)
"""
    assert python("-W", "error", "-c", script, cwd=tmp_path) == "atari_env chess_env set()\n"
