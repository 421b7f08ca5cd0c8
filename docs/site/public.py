"""Tells autodoc which names are public, and warns of one that has no entry or docstring."""

import importlib
import inspect
import pkgutil
import re
from typing import Any

from pydantic import BaseModel
from sphinx.application import Sphinx
from sphinx.ext.autodoc.mock import mock
from sphinx.pycode import ModuleAnalyzer
from sphinx.util import logging

_logger = logging.getLogger(__name__)
_exported: set[str] = set()


def _import_first(app: Sphinx, page: str, source: list[str]) -> None:
    """Reading one pydantic model, autodoc alters BaseModel so that no more can be defined."""
    for name in re.findall(r"automodule:: (\S+)", source[0]):
        with mock(app.config.autodoc_mock_imports):
            names = vars(importlib.import_module(name))
            # A lazy package's `__all__` also has OpenEnv's names, which another page lists.
            if "_EXPORTS" in names:
                names["__all__"] = list(names["_EXPORTS"])
            for public in names.get("__all__", ()):
                pkgutil.resolve_name(f"{name}:{public}")
            if f"automodule:: {name}\n   :members:\n" in source[0]:
                _exported.update(f"{name}.{public}" for public in names.get("__all__", ()))


def _is_plain_override(member: Any, name: str) -> bool:
    """An override with no text of its own keeps the contract that its base states."""
    function = inspect.unwrap(getattr(member, "fget", None) or getattr(member, "__func__", member))
    if not inspect.isfunction(function) or function.__doc__:
        return False
    owner = function.__globals__.get(function.__qualname__.partition(".")[0])
    return inspect.isclass(owner) and any(hasattr(base, name) for base in owner.__mro__[1:])


def _skip(app: Sphinx, what: str, name: str, member: Any, skip: bool, options: Any) -> bool:
    return skip or name in ("model_config", "model_post_init") or _is_plain_override(member, name)


def _describe_fields(
    app: Sphinx, what: str, name: str, member: Any, options: Any, signature: str, returns: str
) -> tuple[str, str] | None:
    """Show a model's defaults and descriptions at its fields, instead of in one long signature."""
    if what != "class" or not issubclass(member, BaseModel):
        return ("", "") if "<factory>" in (signature or "") else None
    source = ModuleAnalyzer.for_module(member.__module__)
    source.analyze()
    for key, field in member.model_fields.items():
        if (member.__qualname__, key) in source.annotations:
            lines = source.attr_docs.setdefault((member.__qualname__, key), [])
            if field.description:
                lines += [field.description, ""]
            if not field.is_required() and not field.default_factory:
                lines += [f"Default: ``{field.default!r}``", ""]
    return "", ""


def _require_text(
    app: Sphinx, what: str, name: str, member: Any, options: Any, lines: list[str]
) -> None:
    if what in ("class", "exception", "function", "method", "property"):
        text = member.__doc__
        # A dataclass with no docstring is given its signature as one.
        if not text or (what == "class" and text.startswith(f"{member.__name__}(")):
            _logger.warning("%s is public, and has no docstring", name)


def _require_entries(app: Sphinx, env: Any) -> None:
    """autodoc passes over what it cannot describe, such as an imported alias of a type."""
    objects = env.domains.python_domain.objects
    shown = [pkgutil.resolve_name(name) for name in _exported & objects.keys()]
    for name in sorted(_exported - objects.keys()):
        if not any(pkgutil.resolve_name(name) is one for one in shown):
            _logger.warning("%s is public, and is not on the API page", name)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", _import_first)
    app.connect("autodoc-skip-member", _skip)
    app.connect("autodoc-process-signature", _describe_fields)
    app.connect("env-check-consistency", _require_entries)
    app.connect("autodoc-process-docstring", _require_text)
    return {"parallel_read_safe": True}
