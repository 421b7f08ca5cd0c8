"""Saves one environment as data, and loads such data into it."""

from __future__ import annotations

import contextlib
import contextvars
import os
import sys
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

from . import ale, libraries, sets, standard  # noqa: F401  Three add to the table of natives.
from .errors import HOW_TO_SAVE, Refused, Unknown, Unsaved
from .guard import Built, objection
from .kinds import attributes_of, native_of, set_attributes
from .program import MISSING, Scope
from .reading import Reader
from .replay import checksum
from .shared import PROCESS, Shared, contents, global_generators, set_contents
from .writing import ANCHOR, ATTRIBUTES, ITEMS, TAG, Writer, parents_of

VERSION = 2
#: The names that a client may set, while the data at hand is a client's. None trusts it.
_EXPOSED: contextvars.ContextVar[Collection[str] | None] = contextvars.ContextVar(
    "exposed", default=None
)
#: Whether the state at hand is for another process.
_LEAVING = contextvars.ContextVar("leaving", default=False)
_ALONE = (
    "and it shares its process with other environments, which draw on the same. Give each a "
    "process of its own, with as many workers as members, or keep that state in the environment. "
    "If it is a dict that only caches, list it in __caches__ beside it"
)


@contextlib.contextmanager
def for_a_client(exposed: Collection[str] | None) -> Iterator[None]:
    """Hold what is saved and loaded in this block to what a client may set. None allows all."""
    token = _EXPOSED.set(exposed)
    try:
        yield
    finally:
        _EXPOSED.reset(token)


@contextlib.contextmanager
def for_another_process() -> Iterator[None]:
    """Refuse to save, in this block, what would load only in this process."""
    token = _LEAVING.set(True)
    try:
        yield
    finally:
        _LEAVING.reset(token)


def exposed_names() -> Collection[str] | None:
    """Return what ``for_a_client`` was given, to pass it on to another process."""
    return _EXPOSED.get()


def may_set(name: str) -> bool:
    """Whether the source of the data at hand may set an attribute."""
    exposed = _EXPOSED.get()
    return exposed is None or name in exposed


def shared_by(*makers: Any, early: bool = True) -> Shared:
    """Return the code and the globals behind these factories, classes and arguments.

    Args:
        early: Whether none of them has run yet.
    """
    shared = Shared()
    shared.program.early = early
    try:
        shared.program.start_from(makers)
        shared.catch_up()
    except Exception as error:  # An environment that cannot be saved can still be played.
        shared.unsaved = f"reading its code raised {error!r}."
    shared.program.early = False
    return shared


class Saver:
    """Make one as soon as the environment is built, since it notes what a new one has.

    Args:
        root: The environment.
        shared: What ``shared_by`` returned for its factory.
    """

    def __init__(self, root: Any, shared: Shared) -> None:
        self._root, self._shared, self._program = root, shared, shared.program
        self._anchors, self._merged = shared.anchors.copy(), len(shared.anchors.objects)
        self._built, self._failure = Built(), ""
        #: By anchor and attribute, the absolute paths that the constructor chose.
        self._paths: dict[tuple[int, str], str] = {}
        #: The objects that the latest walk could not save, and what is wrong with the first.
        self.opaque: list[Any] = []
        self.complaint = ""
        try:
            self._survey()
            if shared.constructed is None:
                shared.constructed = self._checksum_of_changes()
        except Exception as error:  # An environment that cannot be saved can still be played.
            self._failure = str(error) if isinstance(error, Unsaved) else f"{error!r} was raised"

    def _survey(self) -> None:
        for _ in range(2):  # The first finds the natives whose memory other arrays may show.
            writer = self._walk(lambda writer: writer.refs([self._root]), surveying=True)
            parents, keys = parents_of(writer.nodes), {0: 0}
            for index, (node, one) in enumerate(zip(writer.nodes, writer.objects)):
                if index:
                    keys[index] = zlib.crc32(
                        ascii(parents[index][1]).encode(), keys[parents[index][0]] + 1
                    )
                if (not index or _keeps_its_place(node, one)) and self._anchors.add(
                    keys[index], one
                ):
                    self._note(keys[index], node, one)
            if not self._anchors.handles:
                break
        self._built.note(writer.nodes, writer.objects, self._anchors.keys)
        self.opaque = [writer.objects[index] for index in writer.opaque]

    def _checksum_of_changes(self) -> int:
        shared = self._shared
        changed, rebound = shared.changed(), shared.rebound()
        writer = Writer(self._program, self._anchors, shared.constant - set(map(id, changed)))
        items = writer.refs([*changed, *(scope.variables().get(name) for scope, name in rebound)])
        writer.run()
        return checksum([items, writer.nodes])

    def _checksum_of_drawn(self) -> int | None:
        if not (drawn := self._shared.drawn()):
            return None
        writer = Writer(self._program, self._anchors, set())
        ordered = sorted(drawn, key=lambda one: (one[0].key, one[1]))
        items = writer.refs([scope.variables().get(name) for scope, name in ordered])
        writer.run()
        return checksum([items, [node[ITEMS:] for node in writer.nodes]])

    def _label(self, value: Any) -> str:
        return str(self._anchors.keys.get(id(value), "that its import drew"))

    def _note(self, key: int, node: list[Any], value: Any) -> None:
        if node[ATTRIBUTES]:
            set_attributes(value, attributes_of(value))
        for name, one in (node[ATTRIBUTES] or {}).items():
            if type(one) is str and os.path.isabs(one):
                self._paths[key, name] = one

    def _catch_up(self) -> None:
        self._shared.catch_up()
        theirs, ours = self._shared.anchors, self._anchors
        if self._merged != len(theirs.objects):
            self._merged = len(theirs.objects)
            ours.objects.update(theirs.objects)
            ours.keys.update(theirs.keys)
            ours.handles.update(theirs.handles)

    def _walk(self, start: Callable[[Writer], object], surveying: bool = False) -> Writer:
        """Walk again for as long as a walk finds more code, whose globals it may have met."""
        while True:
            self._catch_up()
            version = self._program.version
            writer = Writer(self._program, self._anchors, set(self._shared.constant), surveying)
            start(writer)
            writer.run()
            if self._program.version == version:
                return writer

    @property
    def has_simulator(self) -> bool:
        """Whether it holds a native simulator that can be saved, which takes a while."""
        return bool(self._anchors.handles)

    def natives(self) -> list[Any]:
        """Return the objects that only a replay could rebuild."""

        def start(writer: Writer) -> None:
            writer.quick = True
            writer.refs([self._root])

        with contextlib.suppress(Exception):  # Saving will say why.
            writer = self._walk(start)
            return [writer.objects[index] for index in writer.opaque]
        return []

    def save(self, partly: bool = False, judged: bool = True) -> dict[str, Any]:
        """Return the state as lists, dicts, numbers, text, bytes and arrays.

        Args:
            partly: Leave out the native objects, which a replay will rebuild.
            judged: Whether to look into the order of its sets. A replay's end speaks for its start.

        Raises:
            Unsaved: It would not load, or would not go on as this environment does.
        """
        shared, drawn = self._shared, self._shared.drawn
        variables: list[list[Any]] = []
        changes: list[str] = []

        def start(writer: Writer) -> None:
            changed, rebound = shared.changed(), shared.rebound()
            changes[:] = [self._label(one) for one in changed if id(one) not in shared.caches]
            changes.extend(f"{scope.key}.{name}" for scope, name in rebound)
            whole = changed + shared.always()
            writer.unchanged.difference_update(id(o) for held in drawn().values() for o in held)
            writer.unchanged.difference_update(map(id, whole))
            writer.refs([self._root, *whole])
            variables.clear()
            for scope, name in dict.fromkeys([*rebound, *shared.always_bound(), *drawn()]):
                value = scope.variables().get(name, MISSING)
                variables.append([scope.key, name, writer.refs([value] * (value is not MISSING))])
            for one in changed:
                if (native := native_of(type(one))) and not native.load:
                    raise Unsaved(
                        f"its code uses {self._anchors.keys[id(one)]}, an iterator that has moved "
                        "on and cannot be set. Keep it in the environment, or use a number."
                    )

        if self._failure:
            raise Unsaved(self._failure)
        writer = self._walk(start)
        if shared.unsaved:
            raise Unsaved(shared.unsaved)
        shared.check_caches()
        self.opaque = [writer.objects[index] for index in writer.opaque]
        self.complaint = writer.complaint(next(iter(writer.opaque))) if writer.opaque else ""
        for index in writer.outside or (() if partly else writer.opaque):
            raise Unsaved(f"{writer.complaint(index)}. {HOW_TO_SAVE}")
        by_address, by_text = shared.orders.check(writer) if judged else (None, None)
        if by_address:
            raise Unsaved(f"{by_address}.")
        if by_text and sys.flags.hash_randomization and _LEAVING.get():
            raise Unsaved(
                f"its code {by_text}, and this process hashes text as no other would. Start it "
                "with PYTHONHASHSEED=0, or leave out --isolation none."
            )
        if "id" in self._program.names:
            writer.link_addresses()
        if writer.opaque:
            _leave_out(writer)
        generators = {name: contents(one) for name, one in global_generators().items()}
        constructed = None
        if changes and self._checksum_of_changes() == shared.constructed:
            constructed, changes = [shared.constructed, changes[0]], []
        changes[:0] = PROCESS.used(generators)
        if changes and PROCESS.is_shared(certainly=True):
            raise Unsaved(f"it has changed the global {changes[0]}, {_ALONE}.")
        state = {"version": VERSION, "nodes": writer.nodes, "variables": variables}
        state.update(
            generators=generators,
            changes=changes[:8],
            constructed=constructed,
            hashes=sets.HASHES,
            drawn=self._checksum_of_drawn(),
            given=shared.given(writer.nodes),
            paths=self._paths_kept(writer),
        )
        if judged:
            state["ordered"] = by_text is not None
        if (exposed := _EXPOSED.get()) is not None and (
            why := objection(state, self._built, shared, exposed)
        ):
            raise Unsaved(f"this server would not load it, since it {why}.")
        return state

    def _paths_kept(self, writer: Writer) -> list[list[Any]]:
        """List the paths that are as the constructor chose them. Another machine has its own."""
        anchored = {node[ANCHOR]: index for index, node in enumerate(writer.nodes) if self._paths}
        return [
            [anchored[key], name]
            for (key, name), path in self._paths.items()
            if key in anchored and (writer.nodes[anchored[key]][ATTRIBUTES] or {}).get(name) == path
        ]

    def load(self, state: dict[str, Any]) -> None:
        """Become what ``save`` returned. If this raises, nothing has changed.

        Raises:
            Refused: The state is malformed, is another environment's, or asks for too much.
        """
        if self._failure:
            raise Refused(f"this environment cannot be saved: {self._failure}")
        if state.get("version") != VERSION:
            raise Refused(f"it is in version {state.get('version')!r}, and not {VERSION}")
        changes, (total, *names) = state["changes"], state["constructed"] or [None]
        changes = changes or (names if total != self._shared.constructed else [])
        if changes and PROCESS.is_shared(certainly=True):
            raise Refused(f"it has changed the global {str(changes[0])[:120]}, {_ALONE}")
        nodes = self._with_own_paths(state)
        self._find_code(nodes)
        scopes = [self._program.scope(key) for key, _, _ in state["variables"]]
        self._catch_up()
        if (exposed := _EXPOSED.get()) is not None and (
            why := objection({**state, "nodes": nodes}, self._built, self._shared, exposed)
        ):
            raise Refused(f"it {why}")
        shared = self._shared
        for key, total in shared.given(nodes).items():
            if state.get("given", {}).get(key, total) != total:
                argument = key.partition(".given")[2].lstrip("0123456789")
                raise Refused(f"it was saved with another value for the argument {argument}")
        last, loaders = shared.loaded
        if state["drawn"] != last and loaders and self not in loaders and PROCESS.is_shared(True):
            raise Refused(f"its import drew other values than its neighbours' did, {_ALONE}")
        cached = [(one, dict(one)) for one in shared.caches.values()]
        reader = Reader(self._program, self._anchors, nodes)
        try:
            if nodes[0][ANCHOR] != self._anchors.keys[id(self._root)]:
                raise Refused("it is of another environment")
            self._rewind(reader.undo)
            reader.run()
            if reader.value([0]) is not self._root:
                raise Refused("it is of an environment with other wrappers")
            if state["hashes"] != sets.HASHES and (
                state["ordered"] if "ordered" in state else not reader.kept_order()
            ):
                raise Refused(
                    "its sets would be in another order here. Use the version of Python that it "
                    "was saved with, and with --isolation none its PYTHONHASHSEED, usually 0"
                )
            for scope, (_, name, item) in zip(scopes, state["variables"]):
                if name.startswith(("__", "(")) and (scope, name) not in shared.drawn():
                    raise Unknown(
                        f"it sets {name[:80]!r}, which is no variable of the environment's"
                    )
                _bind(scope, name, reader.value(item[0]) if item else MISSING, reader.undo)
            self._load_generators(state, reader.undo)
        except BaseException:
            for undo in reader.undo[::-1]:
                undo()
            raise
        if "cache_clear" in self._program.names:  # Its results then depend on the state.
            for function in self._program.remembering.values():
                function.cache_clear()
        for cache, entries in cached:  # The other environments here may count on theirs.
            cache.update({key: one for key, one in entries.items() if key not in cache})
        if state["drawn"] is not None and not changes:
            shared.adopt_drawn()
            if state["drawn"] != last:
                loaders.clear()
            loaders.add(self)
            shared.loaded = state["drawn"], loaders

    def _find_code(self, nodes: list[Any]) -> None:
        """Look up classes in the order in which the writer met them. One can lead to the next."""
        for tag, anchor, detail, _, attributes in nodes:
            if type(detail) is str and (attributes is not None or tag in ("code", "member")):
                self._program.find(detail, called=tag == "code")
            if type(anchor) is str and anchor not in self._anchors.objects:
                self._program.import_for(anchor)

    def _with_own_paths(self, state: dict[str, Any]) -> list[Any]:
        nodes, temporary = list(state["nodes"]), tempfile.gettempdir() if state["paths"] else ""
        for index, name in state["paths"]:
            node = nodes[index]
            ours, theirs = self._paths.get((node[ANCHOR], name)), node[ATTRIBUTES][name]
            if ours and ours != theirs:
                moved = os.path.basename(ours) == os.path.basename(theirs)
                if moved or _is_scratch(ours, theirs, temporary):
                    nodes[index] = [*node[:ATTRIBUTES], {**node[ATTRIBUTES], name: ours}]
        return nodes

    def _rewind(self, undo: list[Callable[[], object]]) -> None:
        """A checkpoint holds only the globals that had changed. The rest go back to the start."""
        shared = self._shared
        for one in shared.changed():
            _set(one, shared.first_contents(one), undo)
        for scope, name in shared.rebound():
            _bind(scope, name, scope.first.get(name, MISSING), undo)

    def _load_generators(self, state: dict[str, Any], undo: list[Callable[[], object]]) -> None:
        if PROCESS.is_shared():
            return  # The saved ones were never used, and these are the others' too.
        for name, one in global_generators().items():
            if name in state["generators"]:
                saved = state["generators"][name]
                _set(one, saved, undo)
                PROCESS.untouched[name] = [] if name in state["changes"] else saved

    @contextlib.contextmanager
    def undisturbed(self) -> Iterator[Callable[[], None]]:
        """Put the globals back after a block in which another instance runs, unless told not to."""
        shared, kept = self._shared, []
        objects = [*shared.changed(), *global_generators().values()]
        held, untouched = [(one, contents(one)) for one in objects], dict(PROCESS.untouched)
        bound = [(s, name, s.variables().get(name, MISSING)) for s, name in shared.rebound()]
        try:
            yield lambda: kept.append(True)
        finally:
            if not kept:
                self._rewind([])
                for one, items in held:
                    set_contents(one, items)
                for scope, name, value in bound:
                    scope.set(name, value)
                PROCESS.untouched = untouched


def _is_scratch(ours: str, theirs: str, temporary: str) -> bool:
    return ours.startswith(temporary + os.sep) and os.path.dirname(ours) == os.path.dirname(theirs)


def _set(value: Any, held: list[Any], undo: list[Callable[[], object]]) -> None:
    before = contents(value)
    undo.append(lambda: set_contents(value, before))
    set_contents(value, held)


def _bind(scope: Scope, name: str, value: Any, undo: list[Callable[[], object]]) -> None:
    before = scope.variables().get(name, MISSING)
    undo.append(lambda: scope.set(name, before))
    scope.set(name, value)


def _keeps_its_place(node: list[Any], value: Any) -> bool:
    """Whether a load writes over this object, since something unsaved may hold it or be in it."""
    if node[TAG] == "native":
        native = native_of(type(value))
        return bool(native.load) and not type(value).__name__.startswith(_REBUILT)
    if node[TAG] == "array":
        return value.base is not None  # Its memory is a native object's.
    mutable = node[TAG] not in ("tuple", "frozenset", "int", "float", "str", "bytes", "function")
    return node[TAG] in ("cell", "kept", "opaque") or (mutable and node[ATTRIBUTES] is not None)


#: A generator's seed can be set only by building it.
_REBUILT = ("Generator", "PCG64", "MT19937", "Philox", "SFC64")


def _leave_out(writer: Writer) -> None:
    """Have a load keep each attribute that leads to a native object, in whatever it is nested."""
    nodes, tainted = writer.nodes, set(writer.opaque)
    holders: dict[int, list[int]] = {}
    for index, node in enumerate(nodes):
        for one in (*node[ITEMS], *(node[ATTRIBUTES] or {}).values()):
            if type(one) is list and node[ANCHOR] is None:
                holders.setdefault(one[0], []).append(index)
    found = list(tainted)
    for index in found:
        new = set(holders.get(index, ())) - tainted
        tainted |= new
        found += new
    nodes.append(["kept", None, None, [], None])
    for node in nodes:
        for name, one in (node[ATTRIBUTES] or {}).items() if node[ANCHOR] is not None else ():
            if type(one) is list and one[0] in tainted:
                node[ATTRIBUTES][name] = [len(nodes) - 1]
