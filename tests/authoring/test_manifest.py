from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from openenv.core.loading.manifest import Manifest, load_manifest
from openenv.errors import InvalidRequest

STORED = Path(__file__).with_name("manifests") / "version_1"
TEXT = (STORED / "openenv.yaml").read_text()
MAZE = Manifest("maze_env", "server.main:application", 8123)
BOMB = "name: x\na0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 30)
)


def load(folder, content):
    (folder / "openenv.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_manifest(folder)


def test_the_stored_first_version_opens():
    assert load_manifest(STORED) == MAZE


SAVED = {
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "legacy comment": f"# café\n{TEXT}".encode("cp1252"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "quoted numbers": TEXT.replace("8123", '"8123"').replace("version: 1", "version: '1'"),
    "decimal version": TEXT.replace("version: 1", "version: 1.0"),
    "curly quotes": TEXT.replace("maze_env", "\u201cmaze_env\u201d"),
    "tabs": TEXT.replace(": ", ":\t").replace("\n", "\t\n\t\n"),
    "no-break spaces": TEXT.replace(" ", "\u00a0"),
    "capitals": TEXT.replace("port:", "Port:"),
    "document marks": f"---\n{TEXT}---\n",
    "repeated line": f"{TEXT}port: 8123",
    "foreign tag": f"{TEXT}hook: !!python/object/apply:os.getcwd []",
    "alias": TEXT.replace("port: 8123", "usual: &usual 8123\nport: *usual"),
}


@pytest.mark.parametrize("how", SAVED)
def test_it_loads_the_same_however_it_was_saved(tmp_path, how):
    assert load(tmp_path, SAVED[how]) == MAZE


def test_openenvs_other_form_gets_the_defaults(tmp_path):
    text = 'name: maze_env\nversion: "0.1"\ndescription: |\n  A maze.\naction: A\nobservation: O\n'
    assert load(tmp_path, text) == Manifest("maze_env", "server.app:app", 8000)


@pytest.mark.parametrize("name", ["2048", "no", "010", "2024-01-01"])
def test_a_name_stays_text(tmp_path, name):
    assert load(tmp_path, f"name: {name}").name == name


BROKEN = [
    ("", "yaml: it is empty"),
    ("port: 1", "yaml: it has no name"),
    ("env:\n  name: x", "Add an unindented line"),
    ("- name: x", "line 1: it must be lines of `key: value`"),
    ("name: x\nport:8000\napp: a:b", "line 2: write `port: VALUE`"),
    ("name = x\nport: 1", "line 1: write `name: VALUE`"),
    ('port: 1\nname: "x\napp: a:b', "line 2: this is not valid YAML"),
    ("name: x\nport: 1\n  app: a:b", "line 3: this is not valid YAML"),
    ("name: x\nmore:\n\tkey: 1", "line 3: it is indented with a tab"),
    ("name: x\nport: eighty", "line 2: port must be a number from 1 to 65535, not 'eighty'"),
    ("name: x\nport: 65536", "line 2: port must be"),
    ("name: x\nport: 1\nport: 2", "line 3: port already has another value on line 2"),
    ("name: x\napp: server/app.py", "line 2: app must be module:name"),
    ("name: [x]", "line 1: name must be one value"),
    ("name: café".encode("cp1252"), "line 1: name must be a line of UTF-8"),
    ("name: x\nport: \0", "line 2: it has a control character"),
    ("name: x\n---\nname: y", "line 3: a second document"),
    ("a: &a {port: 1}\nname: x\n<<: *a", "line 3: write the top-level keys out"),
    ("name: {id: x}\nspec_version: 2", "line 2: spec_version 2 is newer .* Upgrade"),
    ("name: x\nspec_version: one", "line 2: spec_version must be 1"),
    ("name: x\na: " + "[" * 100_000, "line 2: it is nested more than 32 levels"),
    (BOMB, "line 6: with its aliases expanded, it has more than 10,000 values"),
    ("name: x\n#" + "x" * 2**20, "larger than 256 KiB"),
]


@pytest.mark.parametrize(("content", "cause"), BROKEN, ids=[cause for _, cause in BROKEN])
def test_a_broken_one_gets_its_line_and_cause(tmp_path, content, cause):
    with pytest.raises(InvalidRequest, match=cause) as caught:
        load(tmp_path, content)
    assert str(caught.value).startswith(str(tmp_path / "openenv.yaml"))
    assert "\n" not in str(caught.value)


PIECES = [*":-?[]{}&*!|>'\"%#,\n\t\\ ", "name", "port", ": ", "\n  ", "1", "!!null", "\\U9", "é"]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_text_loads_or_is_refused(tmp_path_factory, pieces):
    try:
        manifest = load(tmp_path_factory.mktemp("manifest"), "name: x\n" + "".join(pieces))
    except InvalidRequest as error:
        assert "\n" not in str(error)
    else:
        assert manifest.name and 0 < manifest.port < 2**16
