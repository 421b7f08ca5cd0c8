"""Runs Python in smolagents' interpreter. That is no sandbox, as ``openenv.sandbox`` is."""

from __future__ import annotations

import json
import traceback
from typing import Any

from openenv.core.env_server.types import CodeExecResult

__all__ = ["PyExecutor"]


def _as_json(value: Any) -> str:
    return json.dumps(value, default=repr)


class PyExecutor:
    """Keeps variables from one ``run`` to the next. The code may import ``additional_imports``."""

    def __init__(self, additional_imports: list[str] | None = None) -> None:
        try:
            import smolagents  # type: ignore[import-not-found,import-untyped,unused-ignore]
        except ModuleNotFoundError:
            raise ImportError("PyExecutor needs smolagents: run pip install smolagents.") from None
        self._interpreter = smolagents.LocalPythonExecutor(additional_imports or [])
        helpers = {"format_exc": traceback.format_exc, "safe_json_dumps": _as_json}
        self._interpreter.send_tools(helpers)

    def run(self, code: str) -> CodeExecResult:
        """Return what the code printed and its last value, or its traceback and the status 1."""
        try:
            ran = self._interpreter(code)
        except Exception:
            return CodeExecResult(stdout="", stderr=traceback.format_exc(), exit_code=1)
        try:
            value = "" if ran.output is None else json.dumps(ran.output)
        except (TypeError, ValueError):
            value = repr(ran.output)
        stdout = "\n".join(filter(None, (ran.logs, value)))
        return CodeExecResult(stdout=stdout, stderr="", exit_code=0)
