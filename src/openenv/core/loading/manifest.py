"""Reads ``openenv.yaml``. Keys that the runtime does not use, such as OpenEnv's, are ignored."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from openenv.core._util.text_files import decode_unicode
from openenv.errors import InvalidRequest

MANIFEST_NAME = "openenv.yaml"
SPEC_VERSION = 1
OBJECT_NAME = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*(\.\w+)*")

_MAX_KIB = 256
_MAX_DEPTH = 32
_MAX_VALUES = 10_000
_MAX_NAME_LENGTH = 200
_KEYS = ("spec_version", "name", "app", "port")


@dataclass(frozen=True)
class Manifest:
    """The keys of ``openenv.yaml`` that the runtime uses."""

    name: str
    app: str = "server.app:app"
    port: int = 8000


class _Fault(Exception):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class _Entry:
    text: str
    line: int


def load_manifest(folder: Path) -> Manifest:
    """Read the folder's manifest, or raise ``InvalidRequest`` with the line and the cause."""
    path = Path(folder, MANIFEST_NAME)
    try:
        return _manifest_from(_entries(_parse(_read(path))))
    except _Fault as fault:
        place = "" if fault.line is None else f", line {fault.line}"
        raise InvalidRequest(f"{path}{place}: {fault}") from None


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_KIB * 1024 + 1)
    except OSError as error:
        raise _Fault(f"{error.strerror}.") from None
    if len(data) > _MAX_KIB * 1024:
        raise _Fault(f"it is larger than {_MAX_KIB} KiB, the limit for a manifest.")
    # A comment in a legacy encoding does no harm. In a value, the replacement mark is refused.
    text = decode_unicode(data)
    text = re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
    # YAML allows tabs anywhere but in an indentation, and PyYAML nowhere.
    return re.sub(r"(?m)^([ \t]*(?=[^\s#]))?(.*)", _without_inner_tabs, text)


def _without_inner_tabs(line: re.Match[str]) -> str:
    return (line[1] or "") + line[2].replace("\t", " ")


def _parse(text: str) -> yaml.Node:
    """Return the document's nodes. No object is built, so no tag or alias can cost anything."""
    try:
        _check_extent(text)
        documents = [one for one in yaml.compose_all(text, yaml.SafeLoader) if not _is_null(one)]
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _Fault("it has a control character. Save it as UTF-8 text.", line) from None
    if not documents:
        raise _Fault("it is empty. It needs at least a line such as `name: my_env`.")
    if documents[1:]:
        raise _Fault("a second document starts here. Remove the `---`.", _line(documents[1]))
    document: yaml.Node = documents[0]
    return document


def _check_extent(text: str) -> None:
    """Refuse deep nesting, and count each alias as the values for which it stands."""
    count = 0
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = count - before
            continue
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(unclosed) > _MAX_DEPTH:
            raise _Fault(f"it is nested more than {_MAX_DEPTH} levels deep.", _line(event))
        if count > _MAX_VALUES:
            cause = f"with its aliases expanded, it has more than {_MAX_VALUES:,} values."
            raise _Fault(cause, _line(event))


def _syntax_fault(text: str, error: yaml.MarkedYAMLError) -> _Fault:
    # The scanner notices an open quote or a missing colon only on a later line.
    began_earlier = error.context_mark and "block" not in (error.context or "")
    mark = error.context_mark if began_earlier else error.problem_mark
    number = mark.line + 1 if mark else 1
    lines = text.split("\n")
    if re.match(r" *\t", "".join(lines[number - 1 : number])):
        return _Fault("it is indented with a tab. Use spaces.", number)
    for suspect, line in enumerate(lines[:number], 1):
        if found := re.match(r"(\w+)(:(?=\S)|\s*=)", line):
            return _Fault(f"write `{found[1]}: VALUE`, with a colon and a space.", suspect)
    cause = ", ".join(filter(None, (error.context, error.problem)))
    return _Fault(f"this is not valid YAML ({cause}). Check its indentation and quotes.", number)


def _line(item: yaml.Node | yaml.Event) -> int:
    return int(item.start_mark.line + 1) if item.start_mark else 1


def _is_null(node: yaml.Node) -> bool:
    return bool(node.tag.endswith(":null"))


def _entries(document: yaml.Node) -> dict[str, _Entry]:
    """Return each used key's value as text, so that quotes make no difference."""
    if not isinstance(document, yaml.MappingNode):
        raise _Fault("it must be lines of `key: value`, as in `name: my_env`.", _line(document))
    pairs = [
        (str(key.value).lower().replace("-", "_"), _line(key), value)
        for key, value in document.value
        if isinstance(key, yaml.ScalarNode)
    ]
    entries: dict[str, _Entry] = {}
    # The version comes first: a later format may give the other keys another shape.
    for key, line, value in sorted(pairs, key=lambda pair: pair[0] != "spec_version"):
        if key == "<<":
            raise _Fault("write the top-level keys out, in place of merging with `<<`.", line)
        if key not in _KEYS or _is_null(value):
            continue
        if not isinstance(value, yaml.ScalarNode):
            raise _Fault(f"{key} must be one value, not a list or a mapping.", line)
        entry = _Entry(value.value.strip().strip("\u201c\u201d\u2018\u2019"), line)
        if (first := entries.setdefault(key, entry)).text != entry.text:
            raise _Fault(f"{key} already has another value on line {first.line}. Keep one.", line)
        if key == "spec_version":
            _check_version(entry)
    return entries


def _check_version(version: _Entry) -> None:
    if not re.fullmatch(r"[1-9][0-9]{0,8}(\.[0-9]{1,9})?", version.text):
        raise _Fault(f"spec_version must be {SPEC_VERSION}, not {_shown(version)}.", version.line)
    if float(version.text) > SPEC_VERSION:
        raise _Fault(
            f"spec_version {version.text} is newer than this release reads ({SPEC_VERSION}). "
            "Upgrade openenv-runtime.",
            version.line,
        )


def _manifest_from(entries: dict[str, _Entry]) -> Manifest:
    name, app, port = (entries.get(key) for key in ("name", "app", "port"))
    if name is None or not name.text:
        raise _Fault("it has no name. Add an unindented line such as `name: my_env`.")
    if not name.text.isprintable() or "\ufffd" in name.text or len(name.text) > _MAX_NAME_LENGTH:
        cause = f"name must be a line of UTF-8 text, of at most {_MAX_NAME_LENGTH} characters."
        raise _Fault(cause, name.line)
    if app and not OBJECT_NAME.fullmatch(app.text):
        raise _Fault(f"app must be module:name, as in {Manifest.app}, not {_shown(app)}.", app.line)
    if port and not (re.fullmatch("[0-9]{1,9}", port.text) and 0 < int(port.text) < 2**16):
        raise _Fault(f"port must be a number from 1 to 65535, not {_shown(port)}.", port.line)
    return Manifest(
        name.text, app.text if app else Manifest.app, int(port.text) if port else Manifest.port
    )


def _shown(entry: _Entry) -> str:
    return repr(entry.text[:80])
