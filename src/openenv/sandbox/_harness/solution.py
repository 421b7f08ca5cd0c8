"""The solution's process. Nothing here is trusted once the solution has been imported."""

from __future__ import annotations

import io
import os
import sys

from openenv.sandbox._harness.link import Broken, Link

_MOST_PRINTED = 1 << 20


class _Printed(io.BytesIO):
    """Keeps the start of what a call prints, for tests that capture it."""

    def write(self, data: bytes) -> int:  # type: ignore[override]
        return super().write(data) if self.tell() < _MOST_PRINTED else len(data)

    def close(self) -> None:
        """Stay open, as programs wrap ``sys.stdout.buffer`` and drop the wrapper."""

    def take(self) -> str:
        text = self.getvalue().decode(errors="replace")
        self.seek(0)
        self.truncate()
        return text


class _Host(Link):
    def __init__(self, incoming: int, outgoing: int) -> None:
        super().__init__(incoming, outgoing, is_guarded=False)
        self._folder, self._streams = os.getcwd(), (_Printed(), _Printed())
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(one, "utf-8", "backslashreplace", write_through=True)
            for one in self._streams
        )
        self.operations |= {"greet": lambda: None, "import": self._import, "names": _names}
        self.operations["is_package"] = lambda module: "__path__" in vars(module)

    def _import(self, name: str) -> object:
        if self._folder not in sys.path:
            sys.path.insert(0, self._folder)
        __import__(name)
        return sys.modules[name]

    def printed(self) -> tuple[str, ...]:
        return tuple(one.take() for one in self._streams)

    def place_of(self, error: BaseException) -> str:
        place, cause, step = "the solution", "", error.__traceback__
        while step:
            file = step.tb_frame.f_code.co_filename
            if file.startswith(self._folder):
                place = f"{file[len(self._folder) + 1 :]}, line {step.tb_lineno}"
            elif file.endswith("multiprocessing/synchronize.py") and isinstance(error, OSError):
                cause = ". The locks of multiprocessing need /dev/shm, which the sandbox closes"
            step = step.tb_next
        return place + cause


def _names(module: object) -> tuple[str, ...]:
    found = vars(module)
    public = (name for name in found if not name.startswith("_"))
    return tuple(one for one in found.get("__all__", public) if type(found[one]) is not type(os))


def main(incoming: int, outgoing: int) -> None:
    """Do what the tests ask, until they end."""
    nothing = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nothing, 1)
    os.dup2(nothing, 2)
    for descriptor in (incoming, outgoing):
        os.set_inheritable(descriptor, False)
    try:
        _Host(incoming, outgoing).serve()
    except Broken:
        os._exit(0)
