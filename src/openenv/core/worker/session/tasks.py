"""OpenEnv's task API: the methods with which an environment lists the tasks that it holds."""

from __future__ import annotations

import os
from typing import Any

from openenv.core._util.awaiting import Awaiter
from openenv.core.protocol.plain import to_plain
from openenv.errors import InvalidRequest, Unsupported

_METHODS = ("list_splits", "list_tasks", "num_tasks", "get_task", "get_task_range")
NO_SUCH_TASK = "NO_SUCH_TASK"
#: It tells the right answers, so it is only for a server that `openenv validate` started.
_AUDIT = "audit_answers"


def ask_about_tasks(env: Any, awaiter: Awaiter, question: Any) -> Any:
    """Answer ``[method, *arguments]``."""
    if not (isinstance(question, list) and question and question[0] in (*_METHODS, _AUDIT)):
        raise InvalidRequest(f"Ask for one of {', '.join(_METHODS)}, with its arguments.")
    name, *arguments = question
    unsupported = Unsupported(f"This environment does not implement {name}.")
    method = getattr(env, name, None)
    if not callable(method):
        raise unsupported
    if name == _AUDIT and os.environ.get("OPENENV_AUDIT") != "1":
        raise Unsupported(
            "The server keeps its answers to itself, unless it has OPENENV_AUDIT=1.",
            details={"withheld": True},
        )
    try:
        return to_plain(awaiter.finish(method(*arguments)))
    except NotImplementedError:
        raise unsupported from None
    except IndexError as error:
        raise InvalidRequest(f"There is no such task: {error}", code=NO_SUCH_TASK) from None
