"""Reads coding tasks: a file in HumanEval's or MBPP's form, or a folder of tasks for pytest."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from openenv.core.inputs import decode_text, json_records, tasks_text
from openenv.errors import InvalidRequest

SOLUTION = "solution.py"
_PROMPTS = ("prompt.md", "prompt.txt", "readme.md")
_FORMS = (
    "HumanEval's form has prompt, entry_point and test. MBPP's has text or prompt, code and "
    "test_list."
)
#: Such a task's ``test`` is HumanEval's own, so its score would be HumanEval's too.
_EVALPLUS = (
    "it has EvalPlus's inputs without their results, which only EvalPlus's program can check. "
    "Use the file that it publishes with whole tests: HumanEvalPlus-OriginFmt.jsonl.gz or "
    "MbppPlus-OriginFmt.jsonl.gz."
)


@dataclass(frozen=True)
class CodeTask:
    """One task.

    Attributes:
        name: Its id.
        statement: What the model is told.
        tests: Sources, or files and folders for pytest.
        setup: Runs before tests that are sources.
        names: What the tests take from the solution, where that is known.
        starter: The files that the workspace starts with.
        reference: The files of a right solution, if there is one.
        path: The file that an answer goes into.
        opening: Code that an answer continues.
    """

    name: str
    statement: str
    tests: list[str] | list[Path]
    setup: str = ""
    names: list[str] = field(default_factory=list)
    starter: Mapping[str, str | bytes] = field(default_factory=dict)
    reference: Mapping[str, str] = field(default_factory=dict)
    path: str = SOLUTION
    opening: str = ""

    @property
    def time_factor(self) -> int:
        """How many times the usual limit a test gets.

        Where results are too large to store, EvalPlus's test works them out with ``ref_func``.
        Even the reference may then take over 10 seconds.
        """
        sources = (one for one in (self.setup, *self.tests) if isinstance(one, str))
        return 4 if any("\ndef ref_func(" in f"\n{one}" for one in sources) else 1

    @property
    def modules(self) -> set[str]:
        """The modules and packages that are the solution's."""
        files = (one for one in (self.path, *self.starter, *self.reference) if one.endswith(".py"))
        tops = {one.partition("/")[0].removesuffix(".py") for one in files}
        return {one for one in tops if one not in ("tests", "conftest") and not _is_test(one)}

    def completed(self, answer: str) -> str:
        """Return the file for an answer, which may be a function's body, or lack its imports."""
        if not self.opening or (_parses(answer) and self.opening.strip() in answer):
            return answer
        if not _parses(answer):
            return self.opening + answer
        future = re.compile(r"(?m)^from __future__ import .*$")  # Python wants these first.
        return "\n".join([*future.findall(answer), _whole(self.opening), future.sub("", answer)])


def read_code_tasks(path: Path) -> list[CodeTask]:
    """Read every task.

    Raises:
        InvalidRequest: The path is missing or malformed. The message names the task or the line.
    """
    try:
        tasks = list(_folder_tasks(path) if path.is_dir() else _file_tasks(path))
    except OSError as error:
        raise InvalidRequest(f"Cannot read the tasks at {path}: {error}") from None
    if not tasks:
        raise InvalidRequest(f"{path} holds no task.")
    return tasks


def _parse(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # Published code has escapes such as "\d".
        return ast.parse(source)


def _parses(source: str) -> bool:
    try:
        _parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _whole(opening: str) -> str:
    """Give a body to a prompt that ends at its function's colon."""
    return opening if _parses(opening) else f"{opening.rstrip()}\n    pass\n"


def _file_tasks(path: Path) -> Iterator[CodeTask]:
    for index, (line, record) in enumerate(json_records(tasks_text(path), path)):
        try:
            if not isinstance(record, dict):
                raise ValueError(f"it is not an object. {_FORMS}")
            if "plus_input" in record:
                raise ValueError(_EVALPLUS)
            given = index if record.get("task_id") is None else record["task_id"]
            # A table's export writes 12 as 12.0.
            name = str(given).removesuffix(".0" if isinstance(given, float) else "")
            yield (_of_mbpp if "test_list" in record else _of_humaneval)(name, record)
        except (ValueError, SyntaxError) as error:
            cause = f"its code is not Python: {error}" if isinstance(error, SyntaxError) else error
            raise InvalidRequest(f"Task {index}, from line {line} of {path}: {cause}") from None


def _text(record: Mapping[str, Any], key: str, needed: bool = True) -> str:
    value = record.get(key)
    if isinstance(value, str) and value.strip():
        return re.sub(r"\r\n?", "\n", value)
    if needed or (value and not isinstance(value, str)):
        raise ValueError(f"it has no text under {key!r}. {_FORMS}")
    return ""


def _texts(record: Mapping[str, Any], key: str) -> list[str]:
    values = record.get(key) or []
    if not (isinstance(values, list) and all(isinstance(one, str) for one in values)):
        raise ValueError(f"its {key} is not a list of texts.")
    return [one.strip() for one in values if one.strip()]


def _of_humaneval(name: str, record: Mapping[str, Any]) -> CodeTask:
    opening, test = _text(record, "prompt"), _text(record, "test")
    if not (entry := _text(record, "entry_point").strip()).isidentifier():
        raise ValueError(f"its entry_point, {entry!r}, is not a function's name.")
    body = _text(record, "canonical_solution", needed=False)
    if entry not in re.findall(r"\w+", f"{opening} {body}"):
        raise ValueError(f"its entry_point, {entry!r}, is not in its prompt, so none could pass.")
    # HumanEvalPack's tests end with the call, which must wait for the solution.
    test = re.sub(rf"(?m)^check\( *{entry} *\)[ \t]*(#.*)?$", "", test)
    # The tests have the prompt's helpers to themselves, so a solution cannot swap those.
    setup = f"{_whole(opening)}\n{test}\n"
    if "check" not in _bound(_parse(setup).body):
        raise ValueError("its test defines no function named check.")
    return CodeTask(
        name,
        f"Complete this function in {SOLUTION}, then submit.\n\n{opening.strip()}\n",
        [f"check({entry})"],
        f"{setup}from solution import {entry}",
        [entry],
        starter={SOLUTION: opening},
        reference={SOLUTION: opening + body} if body else {},
        opening=opening,
    )


def _bound(statements: list[ast.stmt]) -> set[str]:
    """Return the names that statements define, import or assign."""
    names: set[str] = set()
    for one in statements:
        if isinstance(one, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(one.name)
        elif isinstance(one, ast.Import | ast.ImportFrom):
            names.update((each.asname or each.name).partition(".")[0] for each in one.names)
        elif isinstance(one, ast.Assign):
            names.update(each.id for each in one.targets if isinstance(each, ast.Name))
    return names


def _mentioned(code: ast.Module) -> set[str]:
    return {one.id for one in ast.walk(code) if isinstance(one, ast.Name)}


def _of_mbpp(name: str, record: Mapping[str, Any]) -> CodeTask:
    statement = _text(record, "text" if "text" in record else "prompt").strip()
    code, before = _text(record, "code"), _text(record, "test_setup_code", needed=False)
    imports = _texts(record, "test_imports")
    if not (tests := _texts(record, "test_list")):
        raise ValueError("its test_list is empty, so any solution would pass.")
    # As published, the tests follow the reference in one file, and use its names and imports.
    testing, solving = _parse("\n".join([*imports, before, *tests])), _parse(code).body
    used = _mentioned(testing) - _bound(testing.body)
    # MBPP+ keeps MBPP's three tests in test_list, and has its own in one program.
    program = _text(record, "test", needed=False)
    importing = [one for one in solving if isinstance(one, ast.Import | ast.ImportFrom)]
    needed = {"*", *used, *_mentioned(_parse(program))}
    imports += [ast.unparse(one) for one in importing if _bound([one]) & needed]
    names = sorted(used & _bound([one for one in solving if one not in importing]))
    if not names:
        raise ValueError("its tests use nothing that its code defines.")
    example = "\n".join(filter(None, (before.strip(), tests[0])))
    return CodeTask(
        name,
        f"{statement}\nPut it in {SOLUTION}, then submit. It must pass tests like:\n\n{example}\n",
        [*tests, program] if program else tests,
        "\n".join([*imports, f"from solution import {', '.join(names)}", before]),
        names,
        starter={SOLUTION: ""},
        reference={SOLUTION: code},
    )


def _is_test(stem: str) -> bool:
    return stem.startswith("test_") or stem.endswith("_test")


def _entries(folder: Path) -> list[Path]:
    """List a folder in natural order, without what editors, archives and Python leave in it."""
    kept = (one for one in folder.iterdir() if not one.name.startswith((".", "__MACOSX", "__pyc")))
    return sorted(kept, key=lambda one: re.sub(r"\d+", lambda n: n[0].zfill(20), one.name))


def _files(folder: Path) -> Iterator[Path]:
    for one in _entries(folder) if folder.is_dir() else ():
        yield from _files(one) if one.is_dir() else [one]


def _prompt_of(folder: Path) -> Path | None:
    named = {one.name.lower(): one for one in _entries(folder)}
    return next((named[name] for name in _PROMPTS if name in named), None)


def _folder_tasks(root: Path) -> Iterator[CodeTask]:
    folders = [one for one in _entries(root) if one.is_dir()]
    is_one_task = _prompt_of(root) and not any(map(_prompt_of, folders))
    yield from map(_of_folder, [root] if is_one_task else folders)


def _of_folder(folder: Path) -> CodeTask:
    if (prompt := _prompt_of(folder)) is None:
        raise InvalidRequest(f"The task {folder} has no prompt.md, to say what the model must do.")
    apart = (prompt.name, SOLUTION, "starter", "reference")
    tests = [one for one in _entries(folder) if one.name not in apart]
    files = (file for one in tests for file in (one, *_files(one)))
    if not any(one.suffix == ".py" and _is_test(one.stem) for one in files):
        raise InvalidRequest(f"The task {folder} has no file named test_*.py or *_test.py.")
    starter, right = (
        {one.relative_to(part).as_posix(): one.read_bytes() for one in _files(part)}
        for part in (folder / "starter", folder / "reference")
    )
    if (folder / SOLUTION).is_file():
        right[SOLUTION] = (folder / SOLUTION).read_bytes()
    reference = {name: decode_text(data) for name, data in right.items()}
    sources = [name for name in reference or starter if name.endswith(".py")]
    path = SOLUTION if SOLUTION in sources or not sources else sources[0]
    text = re.sub(r"\r\n?", "\n", decode_text(prompt.read_bytes())).strip()
    if not text:
        raise InvalidRequest(f"{prompt} is empty. Say there what the model must do.")
    statement = f"{text}\n\nPut your code in {path}, then submit.\n"
    if path in starter:
        statement += f"It now holds:\n\n{decode_text(starter[path])}"
    defined = re.findall(r"(?m)^(?:def|class) (\w+)", reference.get(path, ""))
    return CodeTask(folder.name, statement, tests, "", defined, starter, reference, path)
