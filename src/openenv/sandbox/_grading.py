"""Grades the code in the session's workspace, with tests that it cannot read, change or end."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from openenv.core.worker.files import tree
from openenv.errors import EnvError
from openenv.sandbox import _run
from openenv.sandbox._workspace import workspace

if TYPE_CHECKING:
    from openenv.sandbox._rounds import Round

_Status: TypeAlias = Literal["passed", "failed", "timeout"]
_Path: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class GradedTest:
    """How one test ended.

    Attributes:
        name: Its key, its source, or its id in pytest.
        status: ``"passed"``, ``"failed"`` or ``"timeout"``.
        reason: Why it did not pass. It may hold the right answer, so keep it from the model.
    """

    name: str
    status: _Status
    reason: str = ""


@dataclass(frozen=True)
class Verdict:
    """What ``grade`` found.

    Attributes:
        tests: Each test, in order. If pytest could not even list them, one stands for all.
    """

    tests: list[GradedTest]

    @property
    def passed(self) -> int:
        """How many tests passed."""
        return sum(one.status == "passed" for one in self.tests)

    @property
    def share(self) -> float:
        """The share of the tests that passed, from 0 to 1."""
        return self.passed / len(self.tests)


def grade(
    tests: Sequence[str] | Mapping[str, str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    setup: str = "",
    modules: Iterable[str] = ("solution",),
    timeout: float = 10,
    memory_mb: float = 1024,
    restart: bool = True,
    readable: Iterable[_Path] = (),
    hidden: Iterable[_Path] = (),
) -> Verdict:
    """Run tests in one confined process, and the workspace's code in another.

    The tests import the solution as usual. Values cross between the two as data.

    Args:
        tests: Each test's Python source, in a list or by name. Or, for pytest, the ``Path`` of a
            file or a folder, or a list of them.
        setup: Source that runs before tests given as source, and shares their variables.
        modules: The modules and packages that the tests import from the workspace.
        timeout: Seconds for each test, not counting any wait for a busy machine.
        memory_mb: MiB of memory for the solution, and as many for the tests.
        restart: Whether the solution starts again after a test that ended it or timed out.
            Otherwise the remaining tests fail, which is quicker where all must pass.
        readable: More files and folders that both processes may read.
        hidden: Files and folders that neither may read. Test files always are.

    Raises:
        EnvError: A test could not be run, through no fault of the solution's. That includes a
            machine so busy that a test gets less than a twentieth of a processor.
        Unsupported: This machine cannot confine a command.
        TypeError: An argument has the wrong type, as tests in one string have.
        ValueError: There is no test, or a limit is not a positive number.
        FileNotFoundError: A path does not exist.
    """
    sources, paths = _sources_or_paths(tests)
    if paths and setup:
        raise ValueError("setup is for tests given as source. Use a conftest.py with pytest.")
    _run.check_limits(timeout=timeout, memory_mb=memory_mb)
    names, shown = _run.words("modules", modules), _run.real_paths("readable", readable)
    unseen = _run.real_paths("hidden", hidden) + _run.real_paths("tests", paths)
    _run.check_machine()
    from openenv.sandbox._rounds import Round, Setting  # Windows lacks some of what it imports.

    folder = workspace().resolve()
    private = folder.with_name(f"grading-{secrets.token_hex(4)}")
    own, shared = private / "tests", private / "shared"
    setting = Setting(str(folder), str(own), str(shared), timeout, memory_mb, shown, unseen)
    tally = _Tally(list(sources), names, timeout)
    private.mkdir(0o700)
    try:
        own.mkdir()
        shared.mkdir()
        for path in paths:  # A folder that is given alone is the tests' working folder.
            if path.is_dir():
                copy = own if isinstance(tests, os.PathLike) else own / path.name
                shutil.copytree(path, copy, dirs_exist_ok=True)
            else:
                shutil.copy(path, own)
        while not tally.is_whole:
            played = Round(setting)
            if paths:
                ends = played.play(["tester", "under_pytest"], names, str(shared), [*tally.graded])
            else:
                left = [one for one in sources.items() if one[0] not in tally.graded]
                ends = played.play(["tester"], names, setup, left)
            tally.add(played, *ends)
            if not restart:
                tally.fail_rest("failed", "It was not run, as an earlier test ended the solution.")
    finally:
        tree.remove(str(private))
    return Verdict([tally.graded[name] for name in tally.names])


def _sources_or_paths(tests: object) -> tuple[dict[str, str], list[Path]]:
    if isinstance(tests, os.PathLike):
        return {}, [Path(tests)]
    if isinstance(tests, str | bytes) or not isinstance(tests, Iterable):
        raise TypeError("tests must be a list of sources, a dict of them, or a pathlib.Path.")
    given = list(tests.values() if isinstance(tests, Mapping) else tests)
    if not given:
        raise ValueError("There is no test, so any solution would pass.")
    if all(isinstance(one, os.PathLike) for one in given):
        return {}, [Path(one) for one in given]
    if not all(isinstance(one, str) for one in given):
        raise TypeError("tests must hold only sources, or only paths.")
    if isinstance(tests, Mapping):
        return {str(name): source for name, source in tests.items()}, []
    named: dict[str, str] = {}
    for number, source in enumerate(given, 1):
        name = " ".join(source.split())[:200]
        named[f"{name} ({number})" if name in named else name] = source
    return named, []


class _Tally:
    """Turns the rounds' reports into a result for each test."""

    def __init__(self, names: list[str], modules: Sequence[str], timeout: float) -> None:
        self.names, self._modules, self._timeout = names, modules, timeout
        self.graded: dict[str, GradedTest] = {}

    @property
    def is_whole(self) -> bool:
        return bool(self.names) and all(name in self.graded for name in self.names)

    def fail_rest(self, status: _Status, reason: str) -> None:
        self.names = self.names or ["The tests"]
        for name in self.names:
            self.graded.setdefault(name, GradedTest(name, status, reason))

    def _note(self, name: str | None, status: _Status, reason: str) -> None:
        reason = reason.encode(errors="replace").decode()
        if name is None:
            self.fail_rest(status, reason)
        else:
            self.graded[name] = GradedTest(name, status, reason)

    def add(self, played: Round, tested: _run.CommandResult, solved: _run.CommandResult) -> None:
        """Take in a round, which settles at least one test, or raise ``EnvError``."""
        running, settled = None, len(self.graded)
        for event in played.events:
            match event:
                case "error", why:
                    raise EnvError(f"{why} {solved.stderr[-500:]}".strip())
                case "collected", []:
                    raise EnvError("pytest found no test to run. Name the files test_*.py.")
                case "collected", names:
                    self.names = self.names or names
                case "started", name:
                    running = name
                case (("passed" | "failed") as status, name, reason):
                    self._note(name, status, reason)
                    running = None
                case "lost", name, why:
                    self._note(name, "failed", f"The solution {_ending(why, solved)}.")
                    return
                case "finished", 0 if not settled:
                    raise EnvError(
                        f"The tests never import {' or '.join(sorted(self._modules))}, so no "
                        "solution could change their result."
                    )
                case "finished", _:
                    self.fail_rest("failed", "pytest did not run it.")
                    return
        if self.is_whole or (running is None and len(self.graded) > settled):
            return
        if played.events and played.timed_out:
            self._note(running, "timeout", f"It took more than {self._timeout:g} s.")
        elif played.events and tested.limit:  # The solution's values are in that process too.
            self._note(running, "failed", f"The tests passed the limit on {tested.limit}.")
        else:
            how = _ending("ended", tested)
            raise EnvError(f"The tests' process {how}. {tested.stderr[-500:]}".strip())


def _ending(why: str, result: _run.CommandResult) -> str:
    if result.limit:
        return f"passed the limit on {result.limit}"
    return f"ended early, with status {result.returncode}" if why == "ended" else why
