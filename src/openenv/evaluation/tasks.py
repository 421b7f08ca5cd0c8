"""Where an evaluation's tasks come from: a JSONL or CSV file, or the environment's own splits."""

from __future__ import annotations

import collections
import contextlib
import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from openenv.adapters.columns import as_options, letters, option_name, option_schemas, value_types
from openenv.core.env.description import ServedDescription
from openenv.core.inputs import MAX_TASKS_BYTES, json_records, tasks_text
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import InvalidRequest

#: Reset options and, for a model, a ``prompt``.
Task = Mapping[str, Any]

#: The columns that name a task, the best first.
NAME_COLUMNS = ("task_id", "name", "task_name", "id")

_DELIMITERS = ",;\t|"
_TITLE_LINES = 10
_SCALARS: dict[str, tuple[TypeAdapter[Any], str]] = {
    "integer": (TypeAdapter(int), "a whole number such as 1200"),
    "number": (TypeAdapter(float), "a number such as 1200.5"),
    "boolean": (TypeAdapter(bool), "true or false"),
}


class _Named(dict[str, Any]):
    """A task of a split, whose name is none of its reset options."""

    name: str | None = None


def task_name(task: Task) -> str | None:
    """Return what a task is called, if one of its columns says so."""
    if isinstance(task, _Named):
        return task.name
    given = {option_name(str(column), NAME_COLUMNS): value for column, value in task.items()}
    names = (given.get(column) for column in NAME_COLUMNS)
    return next((str(one)[:200] for one in names if isinstance(one, str | int) and one != ""), None)


def matched(task: Task, description: ServedDescription) -> Task:
    """Return a task with its columns named and typed as the environment's options."""
    if isinstance(task, _Named) or not isinstance(task, Mapping):
        return task
    return as_options(task, description)


def typed_value(text: str, schema: Mapping[str, Any]) -> Any:
    """Return ``text`` where its schema takes text, and otherwise the JSON value that it spells."""
    options = [schema, *schema.get("anyOf", ())]
    if not any(one.get("type") == "string" for one in options):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def read_tasks(path: Path, description: ServedDescription) -> list[Task]:
    """Read a file of JSON objects, or a table with a header.

    Raises:
        InvalidRequest: The file is over 1 GiB or malformed. The message names the line.
    """
    text = tasks_text(path)
    if text.lstrip().startswith(("{", "[")) or re.search(r"(?i)\.jsonl?(\.gz)?$", path.name):
        return list(_json_tasks(text, path, description))
    return list(_table_tasks(text, path, option_schemas(description) | {"prompt": {}}))


def _json_tasks(text: str, path: Path, description: ServedDescription) -> Iterator[Task]:
    as_written = json_records(text, path, parse_float=str)  # To a text option, 3.10 is not 3.1.
    for (line, task), (_, spelled) in zip(json_records(text, path), as_written, strict=True):
        if not isinstance(task, dict):
            raise InvalidRequest(f"Line {line} of {path} is not an object of reset options.")
        texts = as_options(spelled, description)
        yield {
            name: texts[name] if isinstance(one, str) else one
            for name, one in as_options(task, description).items()
        }


def _table_tasks(text: str, path: Path, schemas: Mapping[str, Mapping[str, Any]]) -> Iterator[Task]:
    csv.field_size_limit(MAX_TASKS_BYTES)
    lines = io.StringIO(text, newline=None).readlines()
    spellings = set(map(letters, schemas))
    # The header is the first line that names an option. Any before it are titles.
    naming = (
        index
        for index, line in enumerate(lines[:_TITLE_LINES])
        if any(letters(cell) in spellings for cell in re.split(f"[{_DELIMITERS}]", line))
    )
    skipped = next(naming, next((index for index, one in enumerate(lines) if one.strip()), 0))
    delimiter = max(_DELIMITERS, key="".join(lines[skipped : skipped + 1]).count)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    names: list[str] = []
    start = skipped
    try:
        for row in reader:
            source, start = lines[start : skipped + reader.line_num], skipped + reader.line_num
            cells = list(_trimmed(row, "".join(source)))
            if not "".join(cells).strip() or cells == [
                "```"
            ]:  # A table pasted from a chat ends so.
                continue
            header = [option_name(one.strip(), schemas) for one in cells]
            if not names:
                names = header
                if twice := [n for n, k in collections.Counter(names).items() if n and k > 1]:
                    raise csv.Error(f"the header has the column {twice[0]!r} twice")
            elif any(cells[len(names) :]):
                raise csv.Error(
                    f"it has {len(cells)} cells, and the header has {len(names)}. Quote a cell "
                    f"that holds {delimiter!r}"
                )
            elif letters(cells[0]) in ("total", "grandtotal") and not all(cells):
                raise csv.Error("it looks like a row of totals, and not a task. Delete it")
            elif header != names:  # Files that were joined repeat their header.
                yield {
                    name: cell if name == "prompt" else _cell_value(name, cell, schemas.get(name))
                    for name, cell in zip(names, cells, strict=False)
                    if name and cell
                }
    except csv.Error as error:
        raise InvalidRequest(f"Line {skipped + reader.line_num} of {path}: {error}.") from None


def _trimmed(row: list[str], source: str) -> Iterator[str]:
    """Strip the cells that had no quotes in ``source``. The csv module does not say which had."""
    place = 0
    for cell in row:
        while source.startswith(" ", place):
            place += 1
        quoted = source.startswith('"', place)
        place += len(cell) + 1 + (cell.count('"') + 2 if quoted else 0)
        yield cell if quoted else cell.strip()


def _cell_value(name: str, cell: str, schema: Mapping[str, Any] | None) -> Any:
    """Read a cell as its option's type, where that is one kind of number or a truth value."""
    kinds = value_types(schema or {})
    if len(kinds) != 1 or (kind := kinds.pop()) not in _SCALARS or cell == "null":
        return typed_value(cell, schema or {})
    reader, form = _SCALARS[kind]
    # As a whole number, 1.000 may be one or a thousand.
    if not (kind == "integer" and re.fullmatch(r"\s*\d{1,3}\.000\s*", cell)):
        with contextlib.suppress(ValidationError):
            return reader.validate_python(unicodedata.normalize("NFKC", cell).strip())
    raise csv.Error(f"its {name} is {cell!r:.40}. Write {form}, or leave the cell empty")


def split_tasks(env: SyncEnvClient, split: str, description: ServedDescription) -> list[Task]:
    """Return the reset options that choose each task of one of the environment's splits.

    Raises:
        Unsupported: The environment has no tasks of its own.
        InvalidRequest: It has no such split.
    """
    if split not in (splits := env.splits()):
        raise InvalidRequest(f"There is no split {split!r}. Choose one of: {', '.join(splits)}.")
    named = option_schemas(description)
    chosen: list[Task] = []
    for index, task in enumerate(env.tasks(split)):
        fields = task if isinstance(task, dict) else {"task": task}
        options = _Named()
        if "index" in named:
            options |= {"split": split, "index": index} if "split" in named else {"index": index}
        elif "task" in named and "task" not in fields:
            options["task"] = task
        else:
            # A server that names no options, as OpenEnv's, drops those that reset does not take.
            place = {"split": split, "index": index}
            options |= {k: v for k, v in place.items() if k in named or not named}
            options |= as_options(fields, description)
        options.name = task_name(fields)
        chosen.append(options)
    return chosen
