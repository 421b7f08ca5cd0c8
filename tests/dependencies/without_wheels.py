"""A pytest plugin that reports as skipped what failed for want of ale-py or OpenSpiel.

Neither has a wheel for the newest Python yet. Delete this once both have.
"""

import re

import pytest

_MISSING = re.compile(r"No module named '(ale_py|pyspiel)'|needs the '(atari|openspiel)' extra")


def _excused(report):
    if report.failed and (found := _MISSING.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, found[0])
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _excused((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _excused((yield))
