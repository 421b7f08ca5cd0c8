"""What the grader costs, against running a solution and its tests in one unconfined interpreter."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.racing import options
from benchmarks.report import ratio_row, table
from openenv.bridges.code_tasks import SOLUTION, CodeTask, read_code_tasks
from openenv.sandbox import grade, workspace


def _made_up_tasks() -> list[CodeTask]:
    """Return tasks of HumanEval's size. An eighth of its prompts import ``typing``, as here."""
    checks = "".join(f"    assert candidate([{n}, 1]) == [{2 * n}, 2]\n" for n in range(8))
    records = [
        {
            "prompt": "from typing import List\n" * (n % 8 == 0)
            + 'def double(xs):\n    """Double."""\n',
            "entry_point": "double",
            "canonical_solution": "    return [2 * x for x in xs]\n",
            "test": f"def check(candidate):\n{checks}",
        }
        for n in range(40)
    ]
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps(records), file=file, flush=True)
        return read_code_tasks(Path(file.name))


def _milliseconds(task: CodeTask) -> tuple[float, float]:
    (workspace() / SOLUTION).write_text(solution := task.reference[SOLUTION])
    # The tests' own copy of the prompt, and their import of the solution, are the grader's cost.
    tests = task.setup.removeprefix(task.opening).rpartition("from solution import")[0]
    program = "\n".join([solution, tests, *map(str, task.tests)])
    start = time.perf_counter()
    assert grade(task.tests, setup=task.setup).share == 1
    middle = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    return 1000 * (middle - start), 1000 * (time.perf_counter() - middle)


def grading() -> None:
    """Time each reference solution both ways in turn. HUMANEVAL names that data set's file."""
    path = os.environ.get("HUMANEVAL")
    tasks = read_code_tasks(Path(path)) if path else _made_up_tasks()
    _milliseconds(tasks[0])
    means = [
        [sum(side) / len(tasks) for side in zip(*map(_milliseconds, tasks), strict=True)]
        for _ in range(1 if options.short else 3)
    ]
    work = f"{len(tasks)} tasks {'of HumanEval' if path else 'in the form of HumanEval'}"
    ours, theirs = zip(*means, strict=True)
    row = ratio_row(work, "a new interpreter", ours, theirs)
    table("Grading", ("Work", "Against", "Ours, ms", "Theirs, ms", "Ratio"), [row])
