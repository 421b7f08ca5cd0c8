"""Naming a Python, and building it. The builds here install one wheel that the test makes."""

import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import openenv
from openenv.bridges.child import Child
from openenv.cli import main
from openenv.core.loading.builds import builds, in_use, interpreter_of
from openenv.core.loading.own_python import OwnPython, split_python, with_python
from openenv.errors import InvalidRequest, Unsupported

LINES = ("gym==0.23.1", "numpy<2", "x[a,b] @ git+https://example.com/x@v1", 'y; os_name=="a&b"')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_file_gives_the_same_as_a_list(tmp_path, encoding, end):
    (tmp_path / "more").write_text("\n".join(LINES[2:]))
    lines = ["# Pins", f"  {LINES[0]}  # old", "", LINES[1], "-r more"]
    (tmp_path / "my requirements.txt").write_bytes(end.join(lines).encode(encoding))
    target = with_python("gym:m:f", "3.10", tmp_path / "my requirements.txt")
    assert target == with_python("gym:m:f", "3.10", LINES)
    assert "://" not in target
    assert split_python(target) == ("gym:m:f", OwnPython("3.10", LINES))


@pytest.mark.parametrize(
    ("target", "keywords", "message"),
    [
        ("gym:m:f", {"python": 3.10}, "must be text"),
        ("gym:m:f", {"python": "3.7"}, "3.8 or later"),
        ("gym:m:f", {"python": sys.prefix, "requires": ["gym"]}, "used as it is"),
        ("gym:m:f", {"python": "/no/such/python"}, "is no interpreter"),
        ("gym:m:f", {"requires": "absent.txt"}, "does not exist"),
        ("http://127.0.0.1:1", {"requires": ["gym"]}, "running server"),
        (dict, {"requires": ["gym"]}, "gym:MODULE:FUNCTION"),
    ],
)
def test_what_is_refused(target, keywords, message):
    with pytest.raises(InvalidRequest, match=message):
        openenv.make(target, **keywords)


def test_an_interpreter_with_no_numpy_says_so(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    with pytest.raises(Unsupported, match="it has no NumPy"):
        Child(OwnPython(str(tmp_path), ()))


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """Returns the lines with which uv finds packages only in a folder of empty wheels."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name, version in (("numpy", "2.0"), ("setuptools", "80.0")):
        info = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(tmp_path / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            wheel.writestr(f"{info}/METADATA", metadata)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    return "--no-index", f"-f {tmp_path}"


def test_a_build_is_shared_kept_and_cleaned(offline, capfd, tmp_path):
    own = OwnPython(None, offline)
    with ThreadPoolExecutor() as pool:
        (python,) = set(pool.map(interpreter_of, [own] * 3))
    said = capfd.readouterr().err
    assert (said.count("Building a Python"), said.count("+ numpy==2.0")) == (1, 1)

    (build,) = builds()
    (build.folder / "openenv-build.json").unlink()  # As a kill leaves it.
    (build.folder / "half-written").touch()
    assert interpreter_of(own) == python
    assert not (build.folder / "half-written").exists()

    for wheel in tmp_path.glob("*.whl"):
        wheel.unlink()
    assert interpreter_of(own) == python
    with in_use(python):
        main(["clean", "--pythons"])
        assert "in use" in capfd.readouterr().out
    main(["clean", "--pythons", "--dry-run"])
    assert str(build.folder) in capfd.readouterr().out
    assert os.path.exists(python)
    main(["clean", "--pythons"])
    assert list(builds()) == []


def test_a_failure_has_the_resolvers_reason(offline):
    with pytest.raises(InvalidRequest, match=r"(?s)No solution.*numpy>=3"):
        interpreter_of(OwnPython(None, (*offline, "numpy>=3")))
    assert list(builds()) == []
