"""Rules on imports that import-linter cannot state. Lazy and type-only imports count too."""

import graphlib

import grimp
import pytest

import openenv

GAMES = ("atari_env", "chess_env")
#: All of the runtime that a game may import. Each is open to users' environments too.
OPEN_TO_GAMES = {
    "openenv",
    "openenv.adapters.pettingzoo",
    "openenv.core",
    "openenv.core.env_server",
    "openenv.core.env_server.web_interface",
    "openenv.core.inputs",
    "openenv.core.spaces",
    "openenv.errors",
    "openenv.evaluation",
}


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("openenv", *GAMES, cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


@pytest.mark.parametrize("game", GAMES)
def test_a_game_imports_only_what_is_open_to_it(imports, game):
    used = {name for module in imports if module.startswith(game) for name in imports[module]}
    assert "openenv.errors" in used
    assert not {name for name in used if not name.startswith(game)} - OPEN_TO_GAMES


def test_a_private_module_is_imported_only_within_its_package(imports):
    def is_open(name, importer):
        if name.startswith("openenv.core._util."):  # The whole runtime shares these.
            return importer.startswith("openenv.")
        package, private, _ = name.rpartition("._")
        return not private or f"{importer}.".startswith(f"{package}.")

    pairs = [(module, name) for module in imports for name in imports[module]]
    assert not [(module, name) for module, name in pairs if not is_open(name, module)]


def test_no_modules_import_each_other_in_a_circle(imports):
    # The top package holds the version, and names the rest only for its lazy exports.
    graphlib.TopologicalSorter(
        imports | {"openenv": set()}
    ).prepare()  # Its CycleError names the circle.


def test_dir_lists_the_names_that_load_on_first_use():
    assert {"make", "make_vec", "AutoEnv"} <= set(dir(openenv))
