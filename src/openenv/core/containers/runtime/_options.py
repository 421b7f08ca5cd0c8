"""The options that every built-in provider takes, checked once and in one way."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from openenv.errors import ProviderError

MAX_REPLICAS = 1024
_LEAST_MEMORY = 16 * 2**20
_NUMBER = r"(\d+\.?\d*|\.\d+)"


@dataclass(frozen=True)
class Options:
    """``cpus`` and ``memory`` (bytes) limit each replica. ``port`` is the first replica's."""

    replicas: int = 1
    cpus: float | None = None
    memory: int | None = None
    env_vars: Mapping[str, str] = field(default_factory=dict)
    port: int | None = None

    def updated(
        self,
        replicas: int | None = None,
        cpu_limit: float | str | None = None,
        memory_limit: int | str | None = None,
        env_vars: Mapping[str, Any] | None = None,
        port: int | None = None,
    ) -> Self:
        """Return a copy with the given values, as users write them, in place of these."""
        count = self.replicas if replicas is None else _whole("replicas", replicas, MAX_REPLICAS)
        return replace(
            self,
            replicas=count,
            cpus=self.cpus if cpu_limit is None else _cpus(cpu_limit),
            memory=self.memory if memory_limit is None else _bytes(memory_limit),
            env_vars={**self.env_vars, **_variables(env_vars or {})},
            port=_whole("port", port, 65536 - count) if port else self.port,
        )

    def port_of(self, replica: int) -> int:
        """Return the port that a replica should be reached on, or 0 for any free one."""
        return self.port + replica if self.port else 0


def _whole(name: str, value: Any, most: int) -> int:
    try:
        number = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        number = 0
    if isinstance(value, bool) or not 1 <= number <= most:
        raise ProviderError(f"{name} must be a whole number from 1 to {most}, not {value!r}.")
    return number


def _cpus(value: float | str) -> float:
    match = re.fullmatch(rf"{_NUMBER}\s*(m?)", str(value).strip())
    cpus = float(match[1]) / (1000 if match[2] else 1) if match else 0
    if cpus < 0.01:
        raise ProviderError(
            f"cpu_limit must be at least 0.01 cores, written like 2, 0.5 or '500m', not {value!r}."
        )
    return cpus


def _bytes(value: int | str) -> int:
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if size < _LEAST_MEMORY:
        raise ProviderError(
            "memory_limit must be at least 16 MiB, in bytes or written like '512m' or '2Gi', "
            f"not {value!r}."
        )
    return size


def _variables(given: Mapping[str, Any]) -> dict[str, str]:
    for name, value in given.items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name):
            raise ProviderError(f"{name!r} in env_vars is not a name that a variable can have.")
        if value is None or "\0" in str(value):
            raise ProviderError(f"env_vars[{name!r}] must be text without a NUL, or a number.")
    return {name: str(value) for name, value in given.items()}
