"""The tests' process. It imports stand-ins for the solution's modules, and reports each test."""

from __future__ import annotations

import builtins
import os
import sys
from _frozen_importlib import ModuleSpec

from openenv.sandbox._harness.link import Broken, Link
from openenv.sandbox._harness.remote import reference

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any, NoReturn

_LONGEST_REASON = 1000
#: What pytest and unittest would run or obey, if ``import *`` brought it.
_OF_TESTS = ("test", "pytest", "setup_", "teardown_", "setupmodule", "teardownmodule")


class Tester:
    """Finds the solution's ``modules`` for ``import``, and writes reports to standard output."""

    def __init__(self, link: Link, modules: list[str]) -> None:
        self.link, self._modules = link, modules
        self._reports = os.dup(1)
        nothing = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nothing, 1)
        os.dup2(nothing, 2)

    def report(self, *event: Any) -> None:
        """Tell the grader, whose clock starts again."""
        os.write(self._reports, f"{event!a}\n".encode())

    def stop(self, *event: Any) -> NoReturn:
        """Make a last report."""
        self.report(*event)
        os._exit(0)

    def begin(self) -> None:
        """Wait for the solution's interpreter. From here on, the solution has a part in things."""
        try:
            self.link.ask("greet")
        except Broken:
            self.stop("error", "The solution's interpreter did not start.")
        self.link.asked = 0
        sys.meta_path.insert(0, self)
        self.report("ready")

    def judge(self, name: str | None, error: BaseException | None, said: str = "") -> None:
        """Report how a test ended or, without a name, what stands before all of them."""
        if self.link.broken:
            self.stop("lost", name, self.link.broken)
        if error is None:
            self.report("passed", name, "")
            return
        place = vars(error).get("_raised_at")
        try:
            text = f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST_REASON]
        except (Exception, Broken):
            text = type(error).__name__
        reason = " ".join(filter(None, (text, place and f"(in {place[:300]})", said)))
        own_faults = ModuleNotFoundError if name else (ModuleNotFoundError, SyntaxError)
        if (isinstance(error, own_faults) and place is None) or not self.link.asked:
            self.stop("error", f"{name or 'The tests'} could not be run: {reason}")
        self.report("failed", name, reason)
        if name is None:
            os._exit(0)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name.partition(".")[0] not in self._modules:
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        remote = self.link.ask("import", module.__name__)

        def attribute(name: str) -> Any:
            if name == "__all__":  # It must not replace what the tests check with.
                taken = {*vars(builtins), *sys._getframe(1).f_globals}  # noqa: SLF001
                names = (one for one in self.link.ask("names", remote) if type(one) is str)
                return [n for n in names if n not in taken and not n.lower().startswith(_OF_TESTS)]
            if name.startswith("__"):
                raise AttributeError(name)
            value = getattr(remote, name)
            if name[0].isupper() and (known := reference(value)) and known.of_class is None:
                known.is_named = True
            return value

        def change(_: ModuleType, name: str, value: Any) -> None:
            if name.startswith("__") or isinstance(value, type(os)):  # The import system's own.
                vars(module)[name] = value
            else:
                setattr(remote, name, value)

        vars(module)["__getattr__"] = attribute
        if self.link.ask("is_package", remote):
            module.__path__ = []
        patching = {"__setattr__": change, "__delattr__": lambda _, name: delattr(remote, name)}
        docstring = {"__doc__": property(lambda _: remote.__doc__)}
        module.__class__ = type("module", (type(os),), patching | docstring)

    def run_sources(self, setup: str, tests: list[tuple[str, str]]) -> None:
        """Run ``setup`` and then each test, all with the same variables."""
        sources = {"<setup>": setup} | {f"<test {n}>": one for n, (_, one) in enumerate(tests)}
        try:
            prepare, *compiled = (
                compile(source, file, "exec", dont_inherit=True) for file, source in sources.items()
            )
        except (SyntaxError, ValueError) as error:
            self.stop("error", f"The tests are not Python: {error}")
        self.begin()
        variables = {"__name__": "tests"}
        for name, code in zip([None, *dict(tests)], [prepare, *compiled], strict=True):
            if name is not None:
                self.report("started", name)
            try:
                exec(code, variables)
            except BaseException as error:
                self.judge(name, error, _last_line(error, sources))
            else:
                if name is not None or self.link.broken:
                    self.judge(name, None)


def _last_line(error: BaseException, sources: dict[str, str]) -> str:
    line, step = "", error.__traceback__
    while step:
        if source := sources.get(step.tb_frame.f_code.co_filename):
            line = "".join(source.split("\n")[step.tb_lineno - 1 : step.tb_lineno])
        step = step.tb_next
    return line and f"at: {line.strip()[:_LONGEST_REASON]}"


def main(incoming: int, outgoing: int, modules: list[str], setup: str, tests: Any) -> None:
    """Run tests that are given as source."""
    tester = Tester(Link(incoming, outgoing, is_guarded=True), modules)
    tester.run_sources(setup, tests)
    tester.stop("finished", tester.link.asked)
