"""What a server tells an environment that stands in front of another library's."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Protocol

from openenv.core.env.models import Settings

#: In ``--expose``, this stands for every name.
EVERYTHING = "*"
#: Called behind the session's back, these would leave it wrong about its episode.
OWN_OPERATIONS = ("reset", "step", "close")


def is_exposed(name: str, exposed: Collection[str]) -> bool:
    """Whether the server's owner has opened ``name`` to clients."""
    return name in exposed or EVERYTHING in exposed


class AttributeHolder(Protocol):
    """Gymnasium's way to reach an attribute through any wrappers."""

    def has_wrapper_attr(self, name: str) -> bool: ...
    def get_wrapper_attr(self, name: str) -> Any: ...
    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool: ...


class Bridge:
    """A base for an environment whose settings are another library's constructor arguments."""

    def prepare(self, defaults: Mapping[str, Any], exposed: Collection[str]) -> type[Settings]:
        """Take the owner's ``--set`` and ``--expose``, build nothing, and return the settings."""
        raise NotImplementedError

    def reset_warnings(self) -> list[str]:
        """Return what the client must be told about the reset that has just run."""
        return []

    def info_as_data(self, info: Any) -> dict[str, Any]:
        """Return the ``info`` that ``step_into`` or ``reset_into`` gave, as data."""
        return info  # type: ignore[no-any-return]

    def real_environment(self, settings: Mapping[str, Any]) -> AttributeHolder:
        """Return the library's environment as these settings make it, with no reset.

        Raises:
            InvalidRequest: The settings are refused.
        """
        raise NotImplementedError
