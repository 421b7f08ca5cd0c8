"""A server's options. Each is a flag, an ``OPENENV_*`` variable and a field here."""

from __future__ import annotations

import argparse
import os
import shlex
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from openenv.core._util.assignments import parse_assignments
from openenv.core.loading.manifest import OBJECT_NAME
from openenv.core.protocol.messages import MIB
from openenv.errors import InvalidRequest


class ServerConfig(BaseModel):
    """A server's options, after flags, variables and ``create_app``'s arguments are merged."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    host: str = Field("127.0.0.1", description="the address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="the port; 0 picks a free one")
    max_sessions: int = Field(256, ge=1, le=1_000_000, description="sessions at once, with forks")
    step_timeout: float | None = Field(None, gt=0, description="seconds until a step is killed")
    session_timeout: float = Field(
        60, gt=0, description="seconds until a vanished client's session is reclaimed"
    )
    shutdown_timeout: float = Field(
        30, ge=0, description="seconds that running steps get to finish on SIGTERM"
    )
    token: str | None = Field(None, repr=False, description="the bearer token that clients need")
    allow_anonymous: bool = Field(False, description="true needs no token, even to run code")
    allowed_hosts: list[str] = Field([], description="names of proxies, separated by commas")
    allowed_origins: list[str] = Field([], description="other web origins, separated by commas")
    max_message_mb: float = Field(100, gt=0, description="the largest request, in MiB")
    max_snapshots: int = Field(
        256, ge=0, description="snapshots in a session; unset, only those that are processes count"
    )
    max_snapshot_mb: float = Field(
        1024, ge=0, description="memory for one session's snapshots as data, in MiB"
    )
    max_copy_mb: float = Field(
        1024, gt=0, description="the most files that a fork or snapshot copies, in MiB"
    )
    isolation: Literal["auto", "fork", "spawn", "none"] = Field(
        "auto", description="how sessions run: auto, fork, spawn, or none for in process"
    )
    handover: bool = Field(True, description="false relays every step through the front")
    expose: list[str] = Field([], description="attributes that clients may use, with commas")
    mcp_allow: list[str] = Field(
        [], description="state, and reset options such as seed, that MCP clients may use"
    )
    seat: str | None = Field(None, description="the agent that an MCP client plays in a game")
    others: str = Field(
        "random",
        description="who plays an MCP client's other seats: random, self or MODULE:FUNCTION",
    )
    #: Defaults for reset options. The flag is --set, and the variable OPENENV_SET.
    settings: dict[str, Any] = {}

    @field_validator("allowed_hosts", "allowed_origins", mode="before")
    @classmethod
    def _split_names(cls, names: Any) -> Any:
        return names.replace(",", " ").lower().split() if isinstance(names, str) else names

    @field_validator("expose", "mcp_allow", mode="before")
    @classmethod
    def _split_attributes(cls, names: Any) -> Any:
        return names.replace(",", " ").split() if isinstance(names, str) else names

    @field_validator("others")
    @classmethod
    def _check_others(cls, who: str) -> str:
        if who not in ("random", "self") and not OBJECT_NAME.fullmatch(who):
            raise ValueError("it must be random, self or MODULE:FUNCTION")
        if who.startswith("model:"):
            raise ValueError("a server asks no model. Name a MODULE:FUNCTION that does")
        return who

    @field_validator("token")
    @classmethod
    def _check_token(cls, token: str | None) -> str | None:
        if token is None:
            return None
        token = token.strip()  # A token read from a file ends in a newline.
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("it must be printable ASCII, and not empty")
        return token

    @property
    def max_message_bytes(self) -> int:
        return int(self.max_message_mb * MIB)


_OPTIONS = [name for name in ServerConfig.model_fields if name != "settings"]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_flags(parser: argparse.ArgumentParser) -> None:
    for name in _OPTIONS:
        field = ServerConfig.model_fields[name]
        default = "" if field.default in (None, []) else f" (default {field.default})"
        short = ["-p"] if name == "port" else []
        parser.add_argument(*short, _flag(name), help=f"{field.description}{default}")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a reset option's default"
    )


def read_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    flags = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    return flags | {"settings": parse_assignments(arguments.set)}


def resolve_config(authored: Mapping[str, Any], flags: Mapping[str, Any]) -> ServerConfig:
    """Combine the options: a flag wins over its variable, which wins over the author's value."""
    variables: dict[str, Any] = {
        name: value for name in _OPTIONS if (value := os.environ.get(f"OPENENV_{name.upper()}"))
    }
    try:
        variables["settings"] = parse_assignments(shlex.split(os.environ.get("OPENENV_SET", "")))
    except ValueError as error:
        raise InvalidRequest(f"OPENENV_SET cannot be read: {error}.") from None
    values = {**authored, **variables, **flags}
    values["settings"] = {
        name: value
        for layer in (authored, variables, flags)
        for name, value in layer.get("settings", {}).items()
    }
    try:
        return ServerConfig(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        source = f"OPENENV_{name.upper()}" if name in variables else name
        message = problem["msg"].removeprefix("Value error, ")
        raise InvalidRequest(
            f"Invalid {_flag(name) if name in flags else source}: {message}."
        ) from None
