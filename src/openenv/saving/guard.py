"""What a checkpoint may not set when it comes from a server's client.

The same check runs when saving, so that what a server has saved it also loads.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from .files import Reach, names_a_path
from .origins import is_literal
from .shared import Shared
from .writing import ANCHOR, ATTRIBUTES, DETAIL, ITEMS, NESTED, SCALARS, TAG

#: An environment's own text is often prose, a board or a fraction. None of those is a path.
_IS_A_PATH = re.compile(
    r"^(\.{0,2}|~\w*|[A-Za-z]:)[/\\]+[\w.]|\.\.[/\\]|^~\w*$|^\.[A-Za-z][\w-]*$"
    r"|^\S*[A-Za-z_]\w*[/\\]\S*$|^\S*[/\\]\w*[A-Za-z_]\S*$|^\S*\w\.[A-Za-z]\w{0,7}$"
)
_IS_A_BOARD = re.compile(r"[1-8pnbrqkPNBRQK]{1,8}(/[1-8pnbrqkPNBRQK]{1,8}){7}").fullmatch
_ITEMS = SCALARS | {list, np.ndarray}
_SEQUENCES = ("list", "tuple", "set", "frozenset", "deque", "objects", "item", "str", "bytes")
_MAPPINGS = ("dict", "ordered", "default")
_SUSPECT = re.compile(r"[/\\.~]").search
_LONGEST_PATH = 4096


class Built:
    """What an environment held as it was built, which a checkpoint may therefore hold too."""

    def __init__(self) -> None:
        #: Text, after the name of the attribute or key that led to it.
        self.named: set[tuple[str, str]] = set()
        self.texts: set[str] = set()
        #: By anchor, an instance's class and its attributes that are numbers or text.
        self.scalars: dict[Any, tuple[type, dict[str, Any]]] = {}

    def note(self, nodes: list[Any], objects: list[Any], keys: dict[int, Any]) -> None:
        """Take in a survey."""
        for name, text, _ in _texts(nodes):
            self.named.add((name, text))
            self.texts.add(text)
        for node, one in zip(nodes, objects):
            if node[ATTRIBUTES] and id(one) in keys:
                plain = {k: v for k, v in node[ATTRIBUTES].items() if type(v) in SCALARS}
                self.scalars[keys[id(one)]] = type(one), plain


def objection(
    state: dict[str, Any], built: Built, shared: Shared, exposed: Collection[str]
) -> str | None:
    """Return what in a state a client may not set, with the name that would allow it."""
    nodes, program = state["nodes"], shared.program
    variables = [(name, one[0]) for _, name, one in state["variables"] if one]
    whole: list[Any] = [
        *nodes,
        *(["object", None, None, [], {name: one}] for name, one in variables),
    ]
    for node in whole:
        held = [*node[ITEMS], *(node[ATTRIBUTES] or {}).values()]
        if not _ITEMS.issuperset(map(type, held)) and (node[TAG], node[DETAIL]) != (
            "native",
            NESTED,
        ):
            return "holds a value that is no item"
    if why := _path_among(whole, built, shared, exposed):
        return why
    drawn = {(scope.key, name) for scope, name in shared.drawn()}
    for key, name, _ in state["variables"]:
        if (key, name) in shared.doubtful_text and name not in exposed:  # It could be a secret.
            return _allow(name, f"sets {key}.{name}, text that its import may have drawn")
        if not program.assigns(name) and name not in exposed and (key, name) not in drawn:
            return _allow(name, f"sets the constant {key[:80]}.{name[:80]}")
    for node in nodes:
        cls, first = built.scalars.get(node[ANCHOR], (object, {}))
        now = node[ATTRIBUTES] or {}
        for name in [name for name, one in first.items() if now.get(name, now) != one]:
            assigned = name in program.stored or name in program.texts
            read = [] if assigned else [c for c in cls.__mro__ if program.is_own(c.__module__)]
            if name not in exposed and (name == "render_mode" or is_literal(read, name)):
                return _allow(name, f"sets the constant {cls.__name__}.{name}")
    return None


def _path_among(
    nodes: list[Any], built: Built, shared: Shared, exposed: Collection[str]
) -> str | None:
    """Text that only looks like a path is refused where it could be taken for one."""
    program, unknown = shared.program, set()
    for name, text, named in _texts(nodes):
        if text in program.texts or text in shared.texts:
            continue
        if named and name not in exposed and (name, text) not in built.named:
            return _sets_a_path(name, text)
        if text not in built.texts:
            unknown.add(text)
    if not unknown:
        return None
    if shared.reach.functions != len(program.functions):
        shared.reach = Reach(program)
    suspects, named_so = set(filter(_is_path, unknown)), shared.reach.named
    near = shared.reach.near if suspects else set()
    settings = {name for name, _ in built.named if near or name not in program.stored}
    pairs = [pair for node in nodes for pair in _named(node)] if suspects or named_so else []
    if aliases := _aliases(nodes, pairs, near):
        near = near | (shared.reach.sources(aliases) - aliases)
    for name, one in pairs:
        if name not in exposed and (name in near or name in named_so or name in settings):
            refused = unknown if name in named_so else suspects
            for text in _within(nodes, one, keys=True) if refused else ():
                if text in refused:
                    return _sets_a_path(name, text)
    return None


def _aliases(nodes: list[Any], pairs: list[tuple[str, Any]], names: set[str]) -> set[str]:
    """A checkpoint can give a container a second name, and so bring what fills one to the other."""
    found = [one[0] for name, one in pairs if type(one) is list and name in names]
    within = set(found)
    for index in found:
        found += (new := {one[0] for one in nodes[index][ITEMS] if type(one) is list} - within)
        within |= new
    return {name for name, one in pairs if type(one) is list and one[0] in within} - names


def _sets_a_path(name: str, text: str) -> str:
    return _allow(name, f"sets {name or 'an item'} to {text[:80]!r}, which could name a file")


def _named(node: list[Any]) -> list[tuple[str, Any]]:
    """Return a node's attributes, and the values that it has under keys of text."""
    items, pairs = node[ITEMS], list((node[ATTRIBUTES] or {}).items())
    if node[TAG] in _MAPPINGS:
        pairs += [pair for pair in zip(items, items[len(items) // 2 :]) if type(pair[0]) is str]
    return pairs


def _allow(name: str, what: str) -> str:
    return f"{what}. A client may not, unless the server has --expose {name[:80] or '*'}"


def _is_path(text: str) -> bool:
    short = len(text) < _LONGEST_PATH
    return bool(short and _SUSPECT(text) and _IS_A_PATH.search(text) and not _IS_A_BOARD(text))


def _texts(nodes: list[Any]) -> Iterator[tuple[str, str, bool]]:
    """Yield all the text, after the nearest name, and whether that name says that it is a path."""
    names: dict[int, str] = {}
    for index, node in enumerate(nodes):
        items, own = node[ITEMS], names.get(index, "")
        for name, one in _named(node):
            if type(one) is list:
                names.setdefault(one[0], name)
            elif type(one) not in (str, bytes):
                continue
            named = names_a_path(name)
            if named or type(one) is not list:
                yield from ((name, text, named) for text in _within(nodes, one))
        is_path = node[DETAIL] == "pathlib.PurePath"
        for one in items:
            if type(one) is list:
                names.setdefault(one[0], own)
            elif type(one) is str or (type(one) is bytes and node[TAG] not in ("scalar", "random")):
                yield from ((own, text, is_path) for text in _within(nodes, one))


def _within(nodes: list[Any], item: Any, keys: bool = False) -> Iterator[str]:
    """Yield the text in containers. With ``keys``, also in keys, closures and native objects."""
    items, seen = [item], set()
    for one in items:
        if type(one) is str and one:
            yield one
        elif type(one) is bytes and one and b"\0" not in one and len(one) < _LONGEST_PATH:
            yield one.decode("latin-1")
        elif type(one) is list and one[0] not in seen:
            seen.add(one[0])
            node = nodes[one[0]]
            if keys:
                items += node[ITEMS]
                if node[TAG] == "namespace":
                    items += node[ATTRIBUTES].values()
            elif node[TAG] in _SEQUENCES:
                items += node[ITEMS][2:] if node[TAG] == "objects" else node[ITEMS]
            elif node[TAG] in _MAPPINGS:
                items += node[ITEMS][len(node[ITEMS]) // 2 :]
