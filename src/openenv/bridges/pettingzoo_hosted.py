"""Serves a ``pettingzoo:`` target that runs in its own Python."""

from __future__ import annotations

import functools
from typing import Any

from openenv.bridges.child import child_for
from openenv.bridges.gym_foreign import space_from
from openenv.bridges.hosting import HostedState, InChild
from openenv.bridges.pettingzoo_games import Makers
from openenv.bridges.pettingzoo_server import PettingZooEnvironment
from openenv.core.loading.own_python import OwnPython
from openenv.saving.saver import shared_by
from openenv.saving.shared import Shared

_METHODS = ("reset", "step", "observe", "state", "render")


class _Remote(InChild):
    """A ``guest.games.Game``, and what it last said of itself."""

    @functools.cached_property
    def facts(self) -> Any:
        return self.call("facts")

    @functools.cached_property
    def turn(self) -> Any:
        return self.call("turn")

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        if name in ("reset", "step"):
            vars(self).pop("turn", None)
        return super().call(name, *arguments, **keywords)

    def import_state(self, state: dict[str, Any]) -> None:
        vars(self).pop("turn", None)
        super().import_state(state)


class _RemoteGame:
    """Has as much of PettingZoo's interfaces as the server uses."""

    def __init__(self, remote: _Remote) -> None:
        self.remote = remote

    @property
    def unwrapped(self) -> _RemoteGame:
        return self

    @property
    def state_space(self) -> Any:
        described = self.remote.facts["state_space"]
        return described and space_from(described)

    def observation_space(self, agent: Any) -> Any:
        return space_from(self.observation_spaces[self.possible_agents.index(agent)])

    def action_space(self, agent: Any) -> Any:
        return space_from(self.action_spaces[self.possible_agents.index(agent)])

    def close(self) -> None:
        self.remote.close()

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return functools.partial(self.remote.call, name)
        if name.startswith("_") or name in ("remote", "np_random"):
            raise AttributeError(name)
        return self.remote.facts[name] if name in self.remote.facts else self.remote.turn[name]


class HostedPettingZooEnvironment(HostedState, PettingZooEnvironment):
    """A game that is played in a child."""

    # Only a class that names these itself is taken to export all that it holds.
    export_state, import_state = HostedState.export_state, HostedState.import_state

    def __init__(self, name: str, own: OwnPython) -> None:
        self._own = own
        super().__init__(name)

    def _find_game(self) -> tuple[Makers, Shared]:
        name, own, owner = self._name, self._own, id(self)

        def make(parallel: bool, /, **arguments: Any) -> _RemoteGame:
            keywords = {"name": name, "parallel": parallel, "arguments": arguments}
            return _RemoteGame(_Remote("openenv.guest.games:Game", keywords, own, owner))

        aec, parallel = child_for(own).ask("run", "openenv.guest.games:forms", [name])
        makers = Makers(
            functools.partial(make, False) if aec else None,
            functools.partial(make, True) if parallel else None,
        )
        return makers, shared_by()

    def _arguments(self) -> Any:
        return self._env.arguments

    def _adopt(self) -> None:
        super()._adopt()
        self._hosted = self._env.remote

    def _checked_build(self, changes: dict[str, Any]) -> Any:
        env = super()._checked_build(changes)
        self._fill(env.remote)
        return env
