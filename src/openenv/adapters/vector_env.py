"""``openenv.make_vec``: served environments as a ``gymnasium.vector.VectorEnv``."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy import ndarray

from openenv._hints import unknown_name
from openenv.adapters.gym_env import PoolAdapter, plain_seed, render
from openenv.bridges.gym_import import gymnasium
from openenv.core.connecting import add_provider
from openenv.core.containers.runtime.base import Provider
from openenv.core.env import columns
from openenv.core.env.arrays import NDArray
from openenv.core.env.games import GameSpaces
from openenv.core.env.spaces import Spaces
from openenv.core.loading.own_python import Python, Requires, with_python
from openenv.errors import InvalidRequest, Unsupported
from openenv.vector import attributes
from openenv.vector.agent_rows import AgentRows
from openenv.vector.batching import join_some_infos
from openenv.vector.member import AutoresetMode, ResetNeeded
from openenv.vector.opening import NumWorkers, Target, Wrappers, open_pool
from openenv.vector.pool import Pool
from openenv.vector.results import Results, Steps
from openenv.vector.search import Search, as_handles

Seeds = int | Sequence[int | None] | None
ResetOptions = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None
Handles = NDArray | Iterable[int]

_ON_CRASH = ("raise", "restart", "recover")


class ServedVectorEnv(PoolAdapter, gymnasium.vector.VectorEnv[Any, Any, Any]):
    """Served environments that step in parallel. ``openenv.make_vec`` builds it.

    If a member fails, the call raises and the other members' results wait for ``recv``. After
    Ctrl-C, the members that were stepping refuse to step until they are reset.
    """

    def __init__(self, pool: Pool, render_mode: str | None) -> None:
        self._pool = pool
        layout, mode = pool.roster.members[0].layout, pool.roster.mode
        self._count = len(pool.everyone)
        self._search = Search(pool)
        #: What the first member says of itself, such as its ``agents``.
        self.description = layout.description
        self.metadata = layout.metadata(render_mode) | {"autoreset_mode": mode}
        self.autoreset_mode, self.render_mode = mode, render_mode
        self._lay_out(self._count, layout.observation_space, layout.action_space)
        self._one_array = columns.array_type(layout.spaces.action) is not None
        self._steps: Callable[[Results], Steps] = Results.steps
        takes_turns = isinstance(layout.spaces, GameSpaces) or layout.description.takes_turns
        if takes_turns and mode is AutoresetMode.SAME_STEP:
            self._steps = _with_last_rewards

    def reset(
        self, *, seed: Seeds = None, options: ResetOptions = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every member, or those that ``options["reset_mask"]`` marks.

        One ``seed`` gives member ``i`` the seed ``seed + i``. A list gives each its own, as a
        list of ``options`` does.
        """
        chosen = self._start_resets(seed, options, whole_batch=True)
        return self._pool.collect(chosen, self._join_resets)

    def step(self, actions: Any) -> Steps:
        """Step every member, and return Gymnasium's five values, each as a batch."""
        return self._pool.step(self._split(actions, self.num_envs), self._steps)

    def async_reset(self, *, seed: Seeds = None, options: ResetOptions = None) -> None:
        """Start a ``reset`` whose observations come from ``recv``."""
        self._start_resets(seed, options, whole_batch=False)

    def send(self, actions: Any, env_id: Sequence[int] | NDArray | None = None) -> None:
        """Start a step of the members in ``env_id`` (by default all), with one action each."""
        chosen = self._chosen(env_id)
        self._pool.send(chosen, self._split(actions, len(chosen)))

    def _chosen(self, env_id: Sequence[int] | NDArray | None) -> Sequence[int]:
        everyone = self._pool.everyone
        chosen = everyone if env_id is None else np.asarray(env_id).ravel().tolist()
        if chosen is not everyone and (
            {*map(type, chosen)} - {int}
            or len(set(filter(everyone.__contains__, chosen))) < len(chosen)
        ):
            raise InvalidRequest(
                f"env_id must name members from 0 to {self.num_envs - 1}, each once, not {chosen}."
            )
        return chosen

    def recv(self, count: int | None = None, timeout: float | None = None) -> Steps:
        """Return the first ``count`` results to arrive, or all that are awaited.

        ``info["env_id"]`` says whose they are. After ``timeout`` seconds there may be fewer.
        """
        owed = self._pool.owed
        if not owed:
            raise InvalidRequest("There is nothing to receive. Call send or async_reset first.")
        if count is not None and count < 1:
            raise InvalidRequest(f"count must be 1 or more, not {count}.")
        return self._pool.collect_first(count or owed, timeout, self._join_with_ids)

    def render(self) -> tuple[Any, ...]:
        """Return each member's picture if ``render_mode`` is ``"rgb_array"``."""
        if not self.render_mode:
            return (None,) * self._count
        return render(self._pool)

    def action_masks(self) -> NDArray:
        """Return which actions are legal now, with a row for each member."""
        roster = self._pool.roster
        if roster.members[0].layout.spaces.action_mask_field is None:
            return np.array(self.call("action_masks"))
        return roster.masks(self._pool.everyone)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each member's real environment, or read an attribute that is none.

        Raises:
            Unsupported: The name is missing or is not exposed, or a value is not data.
        """
        each = dict.fromkeys(self._pool.everyone, args)
        return tuple(attributes.ask(self._pool, "call", name, each, **kwargs).values())

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return an attribute of each member's real environment, as ``call`` does."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each member's real environment. A list or tuple has one for each.

        Raises:
            InvalidRequest: The number of values is wrong, or one is not data.
            Unsupported: The name is not exposed.
        """
        count = self._count
        each = values if isinstance(values, list | tuple) else [values] * count
        if len(each) != count:
            raise InvalidRequest(f"{count} members need {count} values, not {len(each)}.")
        attributes.ask(self._pool, "set", name, {at: [one] for at, one in enumerate(each)})

    def snapshot(self) -> NDArray:
        """Have each member's worker keep its exact state, and return a handle for each member.

        Raises:
            InvalidRequest: A result awaits ``recv``, or a member needs a reset.
            Unsupported: The environment's state is not data.
        """
        return self._search.snapshot()

    def expand(
        self, handles: Handles, actions: Any
    ) -> tuple[NDArray, Any, NDArray, NDArray, NDArray, dict[str, Any]]:
        """Play each action from its handle, and return the new handles and a step's five values.

        The members' own episodes are unchanged. If a node fails, none is kept, and the error's
        ``details["node"]`` is its index.

        Raises:
            InvalidRequest: A handle is stale, its episode has ended, or its action is illegal.
            CapacityReached: A worker has no room for so many nodes.
        """
        parents = as_handles(handles)
        made, results = self._search.expand(parents, self._node_actions(actions, len(parents)))
        return made, *self._steps(results)

    def restore(self, handles: Handles) -> tuple[Any, dict[str, Any]]:
        """Put each member at a handle, which may come from any, and return what ``reset`` does.

        Raises:
            InvalidRequest: A handle is stale, or there is not one for each member.
        """
        return self._join_resets(self._search.restore(as_handles(handles)))

    def release(self, handles: Handles) -> None:
        """Free any number of handles. One that is stale is passed over."""
        self._search.release(as_handles(handles))

    def close_extras(self, **ignored: Any) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _lay_out(self, rows: int, observation_space: Any, action_space: Any) -> None:
        self.num_envs, batch_space = rows, gymnasium.vector.utils.batch_space
        self.single_observation_space, self.single_action_space = observation_space, action_space
        self.observation_space = batch_space(observation_space, rows)
        self.action_space = batch_space(action_space, rows)

    def _start_resets(self, seed: Seeds, given: ResetOptions, whole_batch: bool) -> list[int]:
        count = self._count
        options = dict(given) if isinstance(given, Mapping) else {}
        each = [options] * count if given is None or isinstance(given, Mapping) else list(given)
        if len(each) != count or not all(isinstance(one, Mapping | None) for one in each):
            raise InvalidRequest(f"options must be a dict, or a list of {count}, one per member.")
        if each[0] is not options:
            if any("reset_mask" in (one or ()) for one in each):
                raise InvalidRequest("reset_mask goes with one dict of options, and not a list.")
            if self._pool.is_batch:
                raise Unsupported("The members of a gym-vector: target cannot differ in options.")
        seeds: list[int | None]
        if seed is None:
            seeds = [None] * count
        elif not isinstance(seed, Sequence | np.ndarray):
            seeds = [plain_seed(seed) + index for index in range(count)]
            super().reset(seed=seeds[0])
        else:
            seeds = [None if one is None else plain_seed(one) for one in seed]
        if len(seeds) != count:
            raise InvalidRequest(f"{count} members need {count} seeds, not {len(seeds)}.")
        partial = "reset_mask" in options
        mask = np.asarray(options.pop("reset_mask", [True] * count))
        if mask.shape != (count,) or mask.dtype != bool:
            raise InvalidRequest(f"reset_mask must hold {count} booleans, not {mask!r}.")
        chosen: list[int] = np.flatnonzero(mask).tolist()
        seen = self._pool.roster.seen
        if whole_batch and not all(seen[index] for index in np.flatnonzero(~mask)):
            raise ResetNeeded("The first reset must include every member.")
        self._pool.start_resets({at: seeds[at] for at in chosen}, each, partial)
        return chosen

    def _split(self, actions: Any, count: int, whose: str = "members") -> Any:
        """Return a list or an array with one action for each of ``count`` members."""
        each = actions
        if not (self._one_array and type(actions) is ndarray and actions.ndim):
            try:
                each = list(gymnasium.vector.utils.iterate(self.action_space, actions))
            except (TypeError, ValueError, KeyError, IndexError) as error:
                problem = f"The actions do not fit {self.action_space}: {error}"
                raise InvalidRequest(problem) from None
        if len(each) != count:
            raise InvalidRequest(f"{count} {whose} need {count} actions, not {len(each)}.")
        return each

    def _node_actions(self, actions: Any, count: int) -> Any:
        if self._one_array and isinstance(actions, list | tuple):
            actions = np.asarray(actions) if count else []
        return self._split(actions, count, "handles") if count or len(actions) else []

    def _join_resets(self, firsts: Results) -> tuple[Any, dict[str, Any]]:
        if firsts.count == self._count:
            observations, *_, info = firsts.steps()
            return observations, info
        each = zip(firsts.members(), firsts.transitions(observed=False), strict=True)
        info = join_some_infos({index: first.info for index, first in each}, self._count)
        return self._pool.roster.latest(self._pool.everyone).observations(), info

    def _join_with_ids(self, results: Results) -> Steps:
        steps = self._steps(results)
        steps[4].update(
            env_id=np.array(results.members(), int), _env_id=np.ones(results.count, bool)
        )
        return steps


def _with_last_rewards(results: Results) -> Steps:
    """Where a game ended and the next began, ``info["rewards"]`` is still that of the move."""
    steps = results.steps()
    info, final = steps[4], steps[4].get("final_info", {})
    if "rewards" in final and "rewards" in info:
        info["rewards"][final["_rewards"]] = final["rewards"][final["_rewards"]]
    return steps


class AgentsVectorEnv(ServedVectorEnv):
    """Games whose agents act together, with a row for each agent of each game.

    Seeds, options, ``reset_mask``, handles, pictures and attributes are one for each game.
    """

    def __init__(self, pool: Pool, render_mode: str | None, spaces: GameSpaces) -> None:
        super().__init__(pool, render_mode)
        self._rows = rows = AgentRows(spaces)
        self._steps = lambda results: rows.steps(results.steps())
        by_agent: Any = self.single_observation_space, self.single_action_space
        self._lay_out(self._count * rows.agents, by_agent[0][0], by_agent[1][0])

    def send(self, actions: Any, env_id: Sequence[int] | NDArray | None = None) -> None:
        """Start a step of the rows in ``env_id``, which are those of whole games."""
        agents = self._rows.agents
        rows = np.arange(self.num_envs) if env_id is None else np.asarray(env_id).ravel()
        games = rows[::agents] // agents
        if not np.array_equal(rows, (games[:, None] * agents + np.arange(agents)).ravel()):
            raise InvalidRequest(f"env_id must name all {agents} rows of each game, in order.")
        self._pool.send(self._chosen(games), self._split(actions, len(rows)))

    def recv(self, count: int | None = None, timeout: float | None = None) -> Steps:
        """Return the rows of whole games: enough of them to make ``count``, or all."""
        return super().recv(count and -(-count // self._rows.agents), timeout)

    def action_masks(self) -> NDArray:
        """Return which actions are legal now, with a row for each agent."""
        seen = self._rows.observations(self._pool.roster.latest(self._pool.everyone).observations())
        if not isinstance(seen, dict) or "action_mask" not in seen:
            raise Unsupported("This game gives no action masks.")
        return np.asarray(seen["action_mask"], bool)

    def _split(self, actions: Any, count: int, whose: str = "rows") -> Any:
        each, agents = super()._split(actions, count, "rows"), self._rows.agents
        return [tuple(each[at : at + agents]) for at in range(0, count, agents)]

    def _node_actions(self, actions: Any, count: int) -> Any:
        return super()._node_actions(actions, count * self._rows.agents)

    def _join_resets(self, firsts: Results) -> tuple[Any, dict[str, Any]]:
        observations, info = super()._join_resets(firsts)
        return self._rows.observations(observations), self._rows.info(info, self._count)

    def _join_with_ids(self, results: Results) -> Steps:
        steps, agents = self._steps(results), self._rows.agents
        rows = (np.array(results.members(), int)[:, None] * agents + np.arange(agents)).ravel()
        steps[4].update(env_id=rows, _env_id=np.ones(len(rows), bool))
        return steps


def _autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    """Take Gymnasium's member, its value (``"SameStep"``) or its name (``"same_step"``)."""
    if isinstance(given, AutoresetMode):
        return given
    for mode in AutoresetMode:
        if str(given).replace("_", "").replace("-", "").lower() == mode.value.lower():
            return mode
    names = [mode.name.lower() for mode in AutoresetMode]
    raise InvalidRequest(unknown_name("autoreset_mode", str(given), names))


def make_vec(
    target: Target | Sequence[Target],
    num_envs: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    *,
    num_workers: NumWorkers = None,
    on_crash: Literal["raise", "restart", "recover"] = "raise",
    member_settings: Sequence[Mapping[str, Any]] | None = None,
    render_mode: str | None = None,
    wrappers: Wrappers = (),
    spaces: Spaces | None = None,
    python: Python = None,
    requires: Requires = None,
    provider: Provider | str | None = None,
    client_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> ServedVectorEnv:
    """Return a ``gymnasium.vector.VectorEnv`` whose members are served, and step in parallel.

    Args:
        target: As for ``openenv.make``. Given several, it deals the members out to them in turn.
        num_envs: The number of members, each of which is a whole game if that has several agents.
            It defaults to one for each member setting or target.
        autoreset_mode: Gymnasium's ``AutoresetMode``, or its name, such as ``"same_step"``.
        num_workers: The number of processes that the members share on each server, or ``"auto"``
            for one for each of its cores. That is the default for an environment that declares
            ``shares_process``. In any other, each member has a process of its own.
        on_crash: With ``"restart"``, a member that crashes reports a truncation with the cause
            in ``info["crash"]``, and gets a new session. With ``"recover"``, its episode is
            rebuilt and goes on, as with the client's ``recover``.
        member_settings: For each member, settings that go on top of ``settings``.
        render_mode: As for ``openenv.make``.
        wrappers: As for ``openenv.make``.
        spaces: As for ``openenv.make``.
        python: As for ``openenv.make``.
        requires: As for ``openenv.make``.
        provider: What starts the target's servers, such as a ``SlurmProvider``. The members are
            spread over its replicas, and closing the vector stops them. Text is no provider, but
            the environment's own setting of that name.
        client_options: As for ``openenv.make``.
        **settings: Reset options that hold for every member's every episode.

    Raises:
        InvalidRequest: An argument or a setting is refused, or the members' spaces differ.
    """
    targets = (
        [target] if isinstance(target, str | os.PathLike) or callable(target) else list(target)
    )
    if not targets:
        raise InvalidRequest("The list of targets is empty.")
    targets = [with_python(one, python, requires) for one in targets]
    client_options = add_provider(provider, targets, client_options, settings)
    count = len(member_settings or targets) if num_envs is None else num_envs
    if not hasattr(count, "__index__") or count < 1:
        raise InvalidRequest(f"num_envs must be a whole number, 1 or more, not {count!r}.")
    own = member_settings
    if own is not None and (len(own) != count or not all(isinstance(one, Mapping) for one in own)):
        raise InvalidRequest(f"member_settings must be a list of {count} dicts, one per member.")
    if on_crash not in _ON_CRASH:
        raise InvalidRequest(unknown_name("on_crash", str(on_crash), _ON_CRASH))
    if on_crash == "recover":
        client_options = {**(client_options or {}), "recover": True}
    mode = _autoreset_mode(autoreset_mode)
    every = [settings] * count if own is None else [{**settings, **one} for one in own]
    restart = on_crash == "restart"
    with open_pool(
        targets, every, spaces, client_options, wrappers, mode, num_workers, restart
    ) as pool:
        game = pool.roster.members[0].layout.spaces
        if isinstance(game, GameSpaces) and game.simultaneous:
            return AgentsVectorEnv(pool, render_mode, game)
        return ServedVectorEnv(pool, render_mode)
