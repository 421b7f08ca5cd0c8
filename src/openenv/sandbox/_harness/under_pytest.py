"""Runs the test files of the working folder with pytest, in the tests' process."""

from __future__ import annotations

import os
import sys
import unittest
from collections.abc import Generator
from typing import Any

import pytest

from openenv.sandbox._harness.link import Link
from openenv.sandbox._harness.tester import Tester


class _Plugin:
    def __init__(self, tester: Tester, done: list[str]) -> None:
        self._tester, self._done = tester, set(done)
        self._error: BaseException | None = None
        self._asked = 0

    def _fail_all(self, error: BaseException) -> None:
        wrapped = type(error).__name__ in ("CollectError", "ConftestImportFailure")
        self._tester.judge(None, (wrapped and error.__cause__) or error)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        if failure := (yield).excinfo:
            self._fail_all(failure[1])

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        if report.when == "collect":
            self._fail_all(call.excinfo.value)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._fail_all(ImportError(report.longreprtext[-500:]))
        if report.skipped:
            self._tester.stop("error", f"{report.nodeid} was not run. {report.longrepr[2]}")

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [
            one
            for one in items
            if not (one.get_closest_marker("skip") or one.get_closest_marker("xfail"))
        ]
        self._tester.report("collected", [one.nodeid for one in items])
        items[:] = [one for one in items if one.nodeid not in self._done]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._error, self._asked = None, self._tester.link.asked
        self._tester.report("started", nodeid)

    def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
        # For a TestCase, pytest holds the exception apart until its own hook has run.
        found = call.excinfo or next(iter(getattr(item, "_excinfo", None) or ()), None)
        if found is None or self._error is not None:
            return
        self._error, kind = found.value, type(found.value).__name__
        is_skip = kind in ("Skipped", "SkipTest") and self._tester.link.asked == self._asked
        if (is_skip or kind == "FixtureLookupError") and "_raised_at" not in vars(found.value):
            if is_skip:
                why = f"it was skipped ({found.value}). To leave a test out, mark it with skip."
            else:
                why = f"There is no fixture {found.value.argname!r}."
            self._tester.stop("error", f"{item.nodeid} could not be run: {why}")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed and self._error is None:  # Such as a subtest.
            self._error = AssertionError(report.longreprtext[-500:])

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._tester.judge(nodeid, self._error)


def main(incoming: int, outgoing: int, modules: list[str], shared: str, done: list[str]) -> None:
    """Run the tests that are not ``done``. Their ``tmp_path`` is inside ``shared``."""
    tester = Tester(Link(incoming, outgoing, is_guarded=True), modules)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.path.insert(0, os.getcwd())
    # These leave a test out, as pytest's marks do. skipIf stays, as it may depend on the solution.
    vars(unittest).update(skip=pytest.mark.skip, expectedFailure=pytest.mark.xfail)
    tester.begin()
    options = ["-c", os.devnull, "--rootdir=.", "--confcutdir=.", "-p", "no:cacheprovider"]
    options += ["--capture=no", "--tb=no", f"--basetemp={shared}/tests"]
    status = pytest.main(options, [_Plugin(tester, done)])
    if tester.link.broken:
        tester.judge(None, None)
    if status not in (0, 1, 5):
        tester.stop("error", f"pytest ended with {status!r}.")
    tester.stop("finished", tester.link.asked)
