"""Starts the tests' process and the solution's, joined by pipes, and follows them to the end."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import marshal
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from openenv.errors import EnvError
from openenv.sandbox._clock import Clock
from openenv.sandbox._launch import own_thread
from openenv.sandbox._run import CommandResult, confine
from openenv.sandbox._supervisor import Supervisor

_HARNESS = "openenv.sandbox._harness"
_LOADER = """
import marshal, sys
modules, arguments = marshal.loads(sys.stdin.buffer.read())
for name, code in modules:
    sys.modules[name] = module = type(sys)(name)
    exec(marshal.loads(code), vars(module))
module.main(*arguments)
"""
#: The least that the interpreters and pytest get for starting.
_START_SECONDS = 30
#: A test is given up after this many times its limit on the wall's clock, and a minute.
_PATIENCE = 20


@dataclass(frozen=True)
class Setting:
    """What stays the same for each round of one grading. The first three are folders."""

    workspace: str
    tests: str
    shared: str
    timeout: float
    memory_mb: float
    readable: Sequence[str]
    hidden: Sequence[str]


@functools.cache
def _compiled(module: str) -> tuple[str, bytes]:
    spec: Any = importlib.util.find_spec(f"{_HARNESS}.{module}")
    return spec.name, marshal.dumps(spec.loader.get_code(spec.name))


class Round:
    """One life of the two processes, which lasts until the tests are over or either has ended.

    Attributes:
        events: What the tests' process reported.
        timed_out: A test, or what precedes the tests, passed the limit.
    """

    def __init__(self, setting: Setting) -> None:
        self._setting, self._clock = setting, Clock()
        self._solution: Supervisor | None = None
        self._read = 0
        self._is_over = self._gave_up = self.timed_out = False
        self.events: list[tuple[Any, ...]] = []

    def play(self, modules: Sequence[str], *arguments: Any) -> tuple[CommandResult, CommandResult]:
        """Call ``main`` of the last of ``modules``, and return how the tests and solution ended.

        Raises:
            EnvError: The machine is too busy for a test to get its time.
        """
        from_tests, to_solution = os.pipe()
        from_solution, to_tests = os.pipe()
        setting = self._setting

        def solve() -> CommandResult:
            ends = from_tests, to_tests
            return self._run(setting.workspace, ends, self._watch_solution, ["solution"], ())

        with own_thread(solve) as solved:
            try:
                ends = from_solution, to_solution
                tested = self._run(setting.tests, ends, self._watch_tests, modules, arguments)
            finally:
                self._is_over = True
        if self._gave_up:
            raise EnvError(
                f"The machine is too busy to grade: a test got less than its {setting.timeout:g} s "
                f"in {time.monotonic() - self._clock.started:.0f} s."
            )
        self._take(tested.stdout.encode())
        return tested, solved.result()

    def _run(
        self, folder: str, ends: Sequence[int], watch: Any, modules: Sequence[str], arguments: Any
    ) -> CommandResult:
        with contextlib.ExitStack() as stack:
            for descriptor in ends:  # The other process then reads the end of its input.
                stack.callback(os.close, descriptor)
            code = [_compiled(one) for one in ("values", "remote", "link", *modules)]
            return confine(
                [sys.executable, "-I", "-B", "-c", _LOADER],
                marshal.dumps((code, (*ends, *arguments))),
                folder=folder,
                shared=self._setting.shared,
                descriptors=ends,
                watch=watch,
                memory_mb=self._setting.memory_mb,
                output_mb=64,
                readable=self._setting.readable,
                hidden=self._setting.hidden,
            )

    def _watch_solution(self, supervisor: Supervisor, output: bytearray) -> None:
        self._solution = supervisor
        if self._is_over:
            supervisor.stop(None)

    def _watch_tests(self, supervisor: Supervisor, output: bytearray) -> None:
        solving = self._solution.tasks() if self._solution else ()
        self._clock.sample([*supervisor.tasks(), *solving])
        if self.timed_out or self._gave_up:
            return
        if self._take(output):
            self._clock.restart()
        limit = self._setting.timeout
        if not self.events:
            limit = max(limit, _START_SECONDS)
        elif self.events[-1][0] == "ready":  # Imports may well take longer than a short test.
            limit = max(limit, 2)
        self.timed_out = self._clock.seconds > limit
        self._gave_up = time.monotonic() - self._clock.started > 60 + _PATIENCE * limit
        if self.timed_out or self._gave_up:
            supervisor.stop("time")

    def _take(self, output: bytes | bytearray) -> bool:
        """Read the new reports, and return whether there were any."""
        lines = output[self._read : output.rfind(b"\n") + 1]
        self._read += len(lines)
        self.events += (ast.literal_eval(one.decode()) for one in lines.splitlines())
        return bool(lines)
