"""Digests of an environment's and a policy's code, by which resuming notices a change."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from openenv.core.client import flow
from openenv.core.client.http import fetch
from openenv.core.client.opening import Session
from openenv.core.client.stream import Address, LinkDown
from openenv.core.loading.digests import Digests as Digests
from openenv.core.loading.digests import combined, digest, module_digests, target_digests
from openenv.core.loading.targets import is_remote
from openenv.errors import OpenEnvError

_CONSTANTS = (bool, int, float, str, bytes, type(None))
_UNKNOWN = "unknown"
#: A server reads its files to answer.
_WAIT_S = 120


def code_digests(target: object, **players: object) -> dict[str, Digests]:
    """Return the digests of the ``environment`` and of each player, under its keyword.

    Args:
        target: As for ``evaluate``. A running server or an image has no files here.
        **players: Each is a function or its ``module:function``. Anything else has no code.
    """
    code = {}
    if isinstance(target, str | os.PathLike) and not is_remote(name := os.fspath(target)):
        code["environment"] = target_digests(name)
    for role, player in players.items():
        code[role] = {}
        if callable(player):
            _add_object(code[role], player, set())
        elif isinstance(player, str) and ":" in player and not player.startswith("model:"):
            code[role] = module_digests(player.partition(":")[0], named=True)
    return {role: digests for role, digests in code.items() if digests}


def ask_servers(session: Session, replicas: Sequence[str] = ()) -> set[str]:
    """Return what a session's server, and each replica that is up, says of its code."""
    said = set()
    for address in dict.fromkeys([session.address, *map(Address.parse, replicas)]):
        try:
            answer = flow.run(fetch(address, session.options, "GET", "/description/code", _WAIT_S))
        except (OpenEnvError, LinkDown) as error:
            if isinstance(error, LinkDown) and address != session.address:
                continue
            answer = None
        found = answer.get("digest") if isinstance(answer, dict) else None
        said.add(found if isinstance(found, str) and found else _UNKNOWN)
    return said


def with_servers(code: dict[str, Digests], said: set[str]) -> dict[str, Digests]:
    """Add what ``ask_servers`` returned, unless the servers run just the files that are here."""
    served = _UNKNOWN if _UNKNOWN in said else " ".join(sorted(said))
    return code if served == _served(code) else code | {"server": {"code": served}}


def _served(code: Mapping[str, Digests]) -> str | None:
    if "server" in code:
        return code["server"]["code"]
    return combined(code["environment"]) if "environment" in code else None


def code_changes(old: Mapping[str, Digests], new: Mapping[str, Digests]) -> Iterator[str]:
    """Name each difference that may change a score, or that cannot be ruled out."""
    for role in (one for one in old if one in new and one != "server"):
        before, now = old[role], new[role]
        whose = "the others'" if role == "others" else f"the {role}'s"
        for name in sorted({*before, *now}):
            if name not in now:
                yield f"{whose} {name} is gone"
            elif name in before and before[name] != now[name]:
                yield f"{whose} {name} has changed"
            # Any other new file is an export or a script, unless a changed file uses it.
            elif name not in before and name.endswith(".py") and ("/" in name or "test" in name):
                yield f"{whose} {name} is new"
    if _UNKNOWN in (served := (_served(old), _served(new))):
        yield f"the server {'does' if served[1] == _UNKNOWN else 'did'} not say what code it runs"
    elif "server" in {*old, *new} and served[0] not in (None, served[1]):
        yield "the server's code has changed"


def _add_object(digests: Digests, value: Any, seen: set[int], label: str = "") -> None:
    """Add a policy, and the functions and constants that it was made with.

    The file of a script also holds the call of ``evaluate``, and a notebook has none. So there,
    the functions count, with the globals that they name.
    """
    if (text := _constant(value)) is not None:
        digests[label] = digest(f"{digests.get(label, '')}{text}".encode(errors="replace"))
        return
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: dict[str, Any] = {}
    if isinstance(value, types.ModuleType):
        digests |= module_digests(value.__name__)
    elif isinstance(value, functools.partial):
        parts = {"function": value.func, "arguments": value.args, **value.keywords}
    elif isinstance(value, types.MethodType):
        parts = {"function": value.__func__, "class": type(value.__self__)}
    elif isinstance(value, types.FunctionType):
        parts = {"defaults": value.__defaults__, **(value.__kwdefaults__ or {})}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has no value yet.
                parts[name] = cell.cell_contents
        if value.__module__ == "__main__":
            blocks = list(_blocks(value.__code__))
            facts = [
                (one.co_code, one.co_names, [*map(_constant, one.co_consts)]) for one in blocks
            ]
            parts[value.__qualname__] = repr(facts)
            names = [name for one in blocks for name in one.co_names if name in value.__globals__]
            parts |= {name: value.__globals__[name] for name in names if name not in parts}
        digests |= module_digests(value.__module__ or "", named=not label)
    elif isinstance(value, type):
        digests |= module_digests(value.__module__, named=not label)
        if value.__module__ == "__main__":
            members = {name: one for name, one in vars(value).items() if callable(one)}
            parts = {one.__name__: one for one in value.__bases__} | members
    elif callable(value) or type(value).__module__ == "__main__":
        _add_object(digests, type(value), seen, label)
        parts = {"function": inspect.getattr_static(value, "__wrapped__", None)}
    for name, part in parts.items():
        if part is not None:
            _add_object(digests, part, seen, name)


def _constant(value: Any) -> str | None:
    """Return an unchangeable value as text that is the same in every process."""
    if isinstance(value, tuple | frozenset):
        parts = [str(_constant(one)) for one in value]
        return str(sorted(parts) if isinstance(value, frozenset) else parts)
    return repr(value) if isinstance(value, _CONSTANTS) else None


def _blocks(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _blocks(constant)
