"""Opens the servers and sessions behind ``make`` and ``make_vec``, and deals out the members."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from openenv.core.client.flow import Flow
from openenv.core.client_flows import ClientFlows
from openenv.core.env.agents import Agents
from openenv.core.env.arrays import equal
from openenv.core.env.description import ServedDescription
from openenv.core.env.games import GameSpaces
from openenv.core.env.spaces import Spaces
from openenv.core.protocol import rows
from openenv.core.protocol.messages import Request
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from openenv.vector.derived_spaces import derive_spaces
from openenv.vector.group import Group
from openenv.vector.hosting import Server, close_all
from openenv.vector.member import EXACT_SETTINGS, AutoresetMode, Layout, Member, Roster
from openenv.vector.overlapping import run_all
from openenv.vector.pool import Pool
from openenv.vector.private import Target, Wrappers, open_client

__all__ = ["NumWorkers", "Target", "Wrappers", "open_pool"]

NumWorkers: TypeAlias = int | Literal["auto"] | None

_DEFAULT_CAPACITY = 256
#: Sessions opened at once. More would only queue, and run into the connect timeout.
_WAVE = 32


@contextlib.contextmanager
def open_pool(
    targets: Sequence[Target],
    settings: Sequence[Mapping[str, Any]],
    spaces: Spaces | None,
    client_options: Mapping[str, Any] | None,
    wrappers: Wrappers = (),
    mode: AutoresetMode | None = None,
    num_workers: NumWorkers = None,
    restart: bool = False,
) -> Iterator[Pool]:
    """Open one member for each item of ``settings``, dealt out to the targets in turn.

    The other arguments are those of ``make_vec``. With no ``mode``, this is the pool of ``make``.
    It stays open after the block, unless that raises.

    Raises:
        InvalidRequest: An argument or a setting is refused, or the members' spaces differ.
        Unsupported: A simulator that is a batch cannot do what was asked.
    """
    count, lone = len(settings), mode is None
    shares = [range(at, count, len(targets)) for at in range(min(len(targets), count))]
    if num_workers not in (None, "auto"):
        if (
            isinstance(num_workers, bool)
            or not hasattr(num_workers, "__index__")
            or num_workers < 1
        ):
            raise InvalidRequest(
                f'num_workers must be a whole number, 1 or more, or "auto", not {num_workers!r}.'
            )
        _split(shares[0], int(num_workers))
    if any("seed" in one for one in settings):
        raise InvalidRequest("Every episode would be the same. Pass the seed to reset instead.")
    options = dict(client_options or {})
    sessions = min(count, rows.MAX_GROUP_SIZE)
    if sessions > _DEFAULT_CAPACITY:  # It reaches only a server that is started here.
        capacity = {"OPENENV_MAX_SESSIONS": str(sessions)}
        options["env_vars"] = capacity | dict(options.get("env_vars") or {})
    servers, groups, given = list[Server](), list[Group](), list[Any](settings)
    try:
        for at in range(len(shares)):
            own = slice(at, None, len(targets))
            client, given[own] = open_client(targets[at], settings[own], options, wrappers)
            servers.append(Server(ClientFlows(client)))
        run_all(dict(enumerate(map(_ask, servers))), lone)
        for server, share in zip(servers, shares, strict=True):
            if lone:  # To `make`, a batch is one environment.
                server.plain, server.batch = server.plain or bool(server.batch), None
            elif num_workers == "auto" and not server.plain:
                _split(share, server.cores)
        if mode is not None:
            _check_batches(servers, given, mode, restart)
        members = _members(servers, given, spaces, num_workers, lone)
        roster = Roster(members, mode or AutoresetMode.DISABLED, restart, lone, spaces is not None)
        spares = servers if restart or servers[0].flows.connection.recovery else ()
        for server, share in zip(servers, shares, strict=True):
            workers = _workers(server, [members[index] for index in share], num_workers)
            groups += [Group(roster, ids, server, spares) for ids in _split(share, workers)]
        groups.sort(key=lambda group: group.ids[0])
        _in_waves({group.ids[0]: group.host.connect() for group in groups}, _WAVE, lone)
        yield Pool(roster, groups, servers)
    except BaseException:
        with contextlib.suppress(OpenEnvError):
            close_all([group.host for group in groups], servers)
        raise


def _ask(server: Server) -> Flow[None]:
    request = Request("group_info", 0, {"version": rows.VERSION})
    try:
        told = yield from server.flows.connection.call(request)
    except (InvalidRequest, Unsupported):  # OpenEnv's own server, or one in another language.
        return
    if told.get("version") != rows.VERSION:
        raise rows.other_version("server")
    server.plain, server.cores, server.batch = False, told["cores"], told["batch"]


def _check_batches(
    servers: Sequence[Server], given: Sequence[Any], mode: AutoresetMode, restart: bool
) -> None:
    if len({server.batch for server in servers}) > 1:
        raise InvalidRequest("Either every target or none must be gym-vector: of one kind.")
    if (own := servers[0].batch) is None:
        return
    if own != mode.value:
        raise Unsupported(
            f"This simulator is a batch that autoresets by itself, in the mode {own!r}. "
            f"Pass that as autoreset_mode, or use gym:ID for {mode.value!r}."
        )
    if restart:
        raise Unsupported('A gym-vector: target has no on_crash="restart". Call reset instead.')
    if not all(equal(one, given[0]) for one in given):
        raise Unsupported("The members of a gym-vector: target cannot differ in settings.")


def _members(
    servers: Sequence[Server],
    given: Sequence[dict[str, Any]],
    spaces: Spaces | None,
    num_workers: NumWorkers,
    lone: bool,
) -> list[Member]:
    """One member is probed for all those that share its server and its settings."""
    probed: list[int] = []
    probed_for = []
    for index, own in enumerate(given):
        alike = (at for at in probed if (index - at) % len(servers) == 0 and equal(given[at], own))
        probed_for.append(next(alike, index))
        if probed_for[-1] == index:
            probed.append(index)
    probes = {
        at: _probe(servers[at % len(servers)], given[at], spaces, at < len(servers), lone)
        for at in probed
    }
    # A server may have room for no more sessions than the vector will have.
    each = servers[0].cores if num_workers in (None, "auto") else int(num_workers)
    layouts: dict[int, Layout] = _in_waves(probes, min(_WAVE, each * len(servers)), lone)
    for index in probed:
        if difference := layouts[0].difference(layouts[index]):
            raise InvalidRequest(f"Member {index} has {difference} as member 0 has.")
    return [Member(layouts[at], own) for at, own in zip(probed_for, given, strict=True)]


def _probe(
    server: Server, given: dict[str, Any], spaces: Spaces | None, first: bool, lone: bool
) -> Flow[Layout]:
    """Learn the spaces, which depend on the settings, in a session that is then dropped."""
    flows = server.flows if first else ClientFlows(server.flows.sibling())

    def describe() -> Flow[ServedDescription]:
        return ServedDescription.model_validate((yield from flows.ask("describe", EXACT_SETTINGS)))

    try:
        described = yield from describe()
        declared = spaces or described.spaces
        if declared is None or described.settings or given:
            result = yield from flows.play("reset", given | (declared.settings if declared else {}))
            described = yield from describe()
            declared = spaces or described.spaces
            if declared is None and described.agents is not None and not (lone or server.plain):
                declared = _game_spaces(described.agents, result.observation, given)
            declared = declared or derive_spaces(described, result.observation)
    except BaseException:
        if not first:
            flows.abandon()
        raise
    yield from flows.connection.close() if first else flows.close()
    return Layout(described, declared)


def _game_spaces(agents: Agents, first: Mapping[str, Any], given: Mapping[str, Any]) -> Spaces:
    masked = any(one.get("action_mask") is not None for one in first["agents"].values())
    found = GameSpaces.of(agents, masked)
    form = agents.parallel_settings if agents.simultaneous else agents.aec_settings
    found.settings = {name: one for name, one in form.items() if name not in given}
    return found


def _workers(server: Server, members: Sequence[Member], num_workers: NumWorkers) -> int:
    if server.plain:
        if num_workers is not None:
            why = (
                "This server cannot put several members in one process, so num_workers is ignored."
            )
            warnings.warn(why, stacklevel=5)
        return len(members)
    if num_workers is not None:
        return server.cores if num_workers == "auto" else int(num_workers)
    if server.batch:
        return 1
    shared = all(one.layout.description.shares_process for one in members)
    return server.cores if shared else len(members)


def _split(share: range, workers: int) -> list[range]:
    count = min(len(share), workers)
    if len(share) > count * rows.MAX_GROUP_SIZE:
        raise InvalidRequest(
            f"One worker holds at most {rows.MAX_GROUP_SIZE} members, and {count} cannot hold "
            f"{len(share)}. Raise num_workers."
        )
    edges = [len(share) * at // count for at in range(count + 1)]
    return [share[start:stop] for start, stop in itertools.pairwise(edges)]


def _in_waves(flows: Mapping[int, Flow[Any]], size: int, lone: bool) -> dict[int, Any]:
    items, results = list(flows.items()), {}
    for start in range(0, len(items), size):
        results.update(run_all(dict(items[start : start + size]), lone))
    return results
