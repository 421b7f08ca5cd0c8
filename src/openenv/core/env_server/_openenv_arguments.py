"""Translates the arguments of OpenEnv's ``create_app`` into ours."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_OURS = ("factory", "action_cls", "observation_cls", "env_name", "max_concurrent_envs")
_GRADIO = (
    "gradio_builder",
    "custom_tab_name",
    "custom_tab_primary",
    "show_default_tab",
    "title_override",
)
_POSITIONS = (*_OURS, "concurrency_config", *_GRADIO, "state_cls")


def translate(args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    if len(args) > len(_POSITIONS):
        raise TypeError(f"create_app takes at most {len(_POSITIONS)} positional arguments.")
    named = dict(zip(_POSITIONS, args, strict=False))
    for given, value in keywords.items():
        name = "factory" if given == "env" else given
        if name in named:
            raise TypeError(f"create_app got more than one value for {given!r}.")
        named[name] = value

    if named.get("gradio_builder") is not None:
        warnings.warn(
            "gradio_builder is ignored, as this runtime has no Gradio. The playground plays any "
            "environment, and create_web_interface_app(view=...) gives it a view of its own.",
            stacklevel=3,
        )
    for name in _GRADIO:
        named.pop(name, None)

    config = named.pop("concurrency_config", None)
    if config is not None:
        if named.get("max_concurrent_envs") is not None:
            raise ValueError("Pass max_concurrent_envs or concurrency_config, not both.")
        if "max_concurrent_envs" in config.model_fields_set:
            named["max_concurrent_envs"] = config.max_concurrent_envs
        named.setdefault("session_timeout", config.session_timeout)
    return named


def takes_openenv_arguments(create: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(create)
    def translating(*args: Any, **keywords: Any) -> T:
        return create(**translate(args, keywords))

    return translating
