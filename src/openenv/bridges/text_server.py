"""Serves the libraries of text: the targets ``textarena:ID`` and ``reasoning-gym:NAME``."""

from __future__ import annotations

import functools
import json
import os
import string
import uuid
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from pydantic import Field, field_validator

from openenv.bridges.arguments import mentions_a_path
from openenv.bridges.child import Child, own_children
from openenv.bridges.multi_agent import settings_model
from openenv.core._util.seeds import draw_seed
from openenv.core.env import spaces
from openenv.core.env.agents import (
    AgentObservation,
    Agents,
    AgentSpaces,
    MultiAgentAction,
    MultiAgentObservation,
    MultiAgentState,
)
from openenv.core.env.bridge import AttributeHolder, Bridge
from openenv.core.env.description import Description
from openenv.core.env.environment import Environment
from openenv.core.env.models import Action, EnvironmentMetadata, Observation, Settings, State
from openenv.core.env_server.web_interface import create_web_interface_app
from openenv.core.loading.own_python import OwnPython
from openenv.core.loading.targets import import_object
from openenv.errors import InvalidRequest, Unsupported
from openenv.guest.text import Facts, Turn
from openenv.saving.errors import Diverged
from openenv.saving.replay import checksum

if TYPE_CHECKING:
    from fastapi import FastAPI

_GUESTS = {
    "textarena": "openenv.guest.textarena_game:TextArenaGame",
    "reasoning-gym": "openenv.guest.reasoning_gym_task:ReasoningGymTask",
}
_READ = spaces.Text(min_length=0, max_length=2**20, charset=string.printable)
#: Random players draw from it. A longer reply is not refused.
_SAID = spaces.Text(min_length=0, max_length=2**10, charset=string.printable)
_MOST_PLAYERS = 64


class TextAction(Action):
    """Reply to what you have read."""

    text: str = Field(description="what you say")

    @field_validator("text", mode="before")
    @classmethod
    def _as_written(cls, value: Any) -> Any:
        """verifiers parses a reply such as 42 or [4] as JSON before it sends it."""
        return json.dumps(value) if isinstance(value, int | float | list) else value


class TextObservation(Observation):
    """What the player reads."""

    text: str = Field(description="The question, or the game's messages")


class _Episode(msgspec.Struct):
    """All that decides an episode. The library's own objects hold whole dictionaries."""

    episode_id: str
    seed: int
    settings: dict[str, Any]
    replies: list[str] = []
    #: Of the first turn, and of the one after each reply.
    checksums: list[int] = []
    #: The library raised, so the game cannot go on.
    broken: bool = False


class _Saved(msgspec.Struct):
    version: int
    episode: _Episode | None


class _Library:
    """Holds a game here or in its own Python. ``host`` would survey all its code, to save it."""

    def __init__(self, target: str, own: OwnPython | None) -> None:
        kind, _, name = target.partition(":")
        self._which = _GUESTS[kind], name
        self.child = None if own is None else Child(own)
        self._guest = None if self.child else import_object(_GUESTS[kind])(name)

    def call(self, method: str, **keywords: Any) -> Any:
        if self.child is None:
            return getattr(self._guest, method)(**keywords)
        return self.child.ask("run", "openenv.guest.text:call", [*self._which, method, keywords])

    def close(self) -> None:
        if self.child is not None:
            self.child.stop()


class TextEnvironment(Bridge, Environment[Any, Any, State]):
    """A game of TextArena, or a data set of reasoning-gym. Its arguments are the settings.

    Args:
        target: Which one, with its prefix.
        own: The Python in which the library runs, if not this one.
        facts: What the library says of it.
    """

    imports_by_replay = True

    def __init__(self, target: str, own: OwnPython | None, facts: Facts) -> None:
        self._target, self._facts, self._game = target, facts, _Library(target, own)
        self._is_game, self._several = target.startswith("textarena:"), facts["players"] > 1
        fields = {name: (_type_of(one), one) for name, one in facts["arguments"].items()}
        self._own_settings: dict[str, Any] = {}
        if self._is_game:
            fewest, most = (2, _MOST_PLAYERS) if self._several else (1, 1)
            self._own_settings = {
                "num_players": (int, Field(facts["players"], ge=fewest, le=most)),
                "full_text": (bool, Field(False, description="Repeat the earlier turns' text")),
            }
        self._settings_cls = settings_model(fields | self._own_settings)
        self._defaults = dict(self._settings_cls())
        self._agents = _agents(facts["players"])
        self._episode: _Episode | None = None
        self._player: int | None = None

    def prepare(self, defaults: Mapping[str, Any], exposed: Collection[str]) -> type[Settings]:
        """Return the settings."""
        return self._settings_cls

    def real_environment(self, settings: Mapping[str, Any]) -> AttributeHolder:
        """Refuse, since a checkpoint would not hold what was set."""
        raise Unsupported(f"{self._target} has settings, and no attributes to get or set.")

    def reset(
        self, seed: int | None = None, episode_id: str | None = None, **settings: Any
    ) -> Observation:
        """Start an episode. Without a seed, it takes one that follows from the last.

        Raises:
            InvalidRequest: The library refuses the settings.
        """
        if seed is None:
            seed = draw_seed(self._episode and self._episode.seed)
        settings = self._defaults | settings
        own = {name: settings[name] for name in self._own_settings}
        arguments = {
            name: tuple(one) if type(self._defaults[name]) is tuple else one
            for name, one in settings.items()
            if name not in own and one != self._defaults[name]
        }
        if self._is_game and mentions_a_path(list(arguments.values())):
            raise InvalidRequest("A setting cannot name one of the server's files.")
        turn = self._game.call("reset", seed=seed, arguments=arguments, **own)
        self._episode = _Episode(episode_id or str(uuid.uuid4()), seed, settings)
        self._agents = _agents(len(turn["texts"]))
        return self._result(self._episode, turn)

    def step(self, action: Any) -> Observation:
        """Pass on the reply of the player whose turn it is.

        Raises:
            InvalidRequest: No episode is running, or the reply is out of turn.
        """
        if not self._several:
            return self._reply(action.text)
        to_act = [] if self._player is None else [f"player_{self._player}"]
        return self._reply(*self._agents.read_actions(action.actions, to_act).values())

    def audit_answers(self) -> dict[str, list[dict[str, Any]]]:
        """Return the replies with which ``openenv validate`` checks this question's scorer."""
        if self._is_game:
            raise Unsupported("A game has no reference answers.")
        replies = {"empty": "", "reference": self._game.call("reference")}
        return {name: [{"text": one}] for name, one in replies.items() if one is not None}

    def export_state(self) -> dict[str, Any]:
        """Return the episode's seed, settings and replies."""
        saved: dict[str, Any] = msgspec.to_builtins(_Saved(1, self._episode))
        return saved

    def import_state(self, data: dict[str, Any]) -> None:
        """Play an episode again, so that a checkpoint can do nothing that a client cannot.

        Raises:
            ValueError, InvalidRequest: It is no state of this environment.
            Diverged: Its seed and replies lead to other text here.
        """
        saved = msgspec.convert(data, _Saved)
        if saved.version != 1:
            raise ValueError(f"its version is {saved.version}, and this release reads 1")
        if (episode := saved.episode) is None:
            self._episode = self._player = None
            return
        settings = dict(self._settings_cls.model_validate(episode.settings))
        self.reset(episode.seed, episode.episode_id, **settings)
        assert self._episode is not None
        for step, (reply, expected) in enumerate(
            zip([None, *episode.replies], episode.checksums, strict=True)
        ):
            if reply is not None:
                self._reply(reply)
            if self._episode.checksums[-1] != expected:
                raise Diverged(f"step {step} gave other text or rewards", step)
        if episode.broken:
            self._episode.broken, self._player = True, None

    @property
    def state(self) -> State:
        """The episode's id and step count. Its seed would tell the answer, or the cards."""
        cls = MultiAgentState if self._several else State
        if self._episode is None:
            return cls()
        return cls(episode_id=self._episode.episode_id, step_count=len(self._episode.replies))

    def describe(self) -> Description:
        """Return the settings, the players and the bounds of a return."""
        lowest, highest = self._facts["bounds"] or (None, None)
        alone = spaces.Spaces(
            observation=_READ, action=_SAID, observation_field="text", action_field="text"
        )
        return Description(
            settings=self._settings_cls,
            agents=self._agents if self._several else None,
            spaces=None if self._several else alone,
            lowest_return=lowest,
            highest_return=highest,
            versions=self._game.child.versions if self._game.child else {},
        )

    def get_metadata(self) -> EnvironmentMetadata:
        """Return the target and the library's version."""
        about, version = self._facts["about"], self._facts["version"]
        return EnvironmentMetadata(name=self._target, description=about, version=version)

    def close(self) -> None:
        """End the library's own Python, if it has one."""
        self._game.close()

    def shared_with_copies(self) -> list[Any]:
        """Return the library's own Python, which a copy lets go of."""
        return own_children()

    def after_fork(self) -> None:
        """In a copy, start that Python anew and play the episode there."""
        if self._game.child and self._game.child.parent != os.getpid():
            self._game = _Library(self._target, self._game.child.own)
            self.import_state(self.export_state())

    def _reply(self, text: str) -> Observation:
        episode = self._episode
        if episode is None or self._player is None:
            raise InvalidRequest("No episode is running. Call reset first.")
        episode.broken, self._player = True, None
        turn = self._game.call("step", text=text)
        episode.broken = False
        episode.replies.append(text)
        return self._result(episode, turn)

    def _result(self, episode: _Episode, turn: Turn) -> Observation:
        self._player, done = turn["player"], turn["player"] is None
        episode.checksums.append(checksum([turn["texts"], turn["player"], turn["rewards"]]))
        reward = turn["rewards"][0] if episode.replies else None
        if not self._several:
            text, info = turn["texts"][0], turn["infos"][0]
            return TextObservation(text=text, reward=reward, done=done, metadata=info)
        parts = {
            agent: AgentObservation(
                observation=text, text=text, reward=earned, terminated=done, info=info
            )
            for agent, text, earned, info in zip(
                self._agents.spaces, turn["texts"], turn["rewards"], turn["infos"], strict=True
            )
        }
        to_act = [] if done else [f"player_{self._player}"]
        return MultiAgentObservation(agents=parts, to_act=to_act, reward=reward)


def _type_of(default: Any) -> Any:
    """A whole number may stand for a fraction, and None says nothing of what else may come."""
    return {bool: bool, int: int | float, float: float, str: str}.get(type(default), Any)


def _agents(players: int) -> Agents:
    own = AgentSpaces(observation=_READ, action=_SAID)
    return Agents(spaces={f"player_{player}": own for player in range(players)})


def _create_app(kind: str, name: str, own: OwnPython | None = None) -> FastAPI:
    target = f"{kind}:{name.strip()}"
    game = _Library(target, own)
    try:
        facts: Facts = game.call("facts")
    finally:
        game.close()
    several = facts["players"] > 1
    return create_web_interface_app(
        functools.partial(TextEnvironment, target, own, facts),
        MultiAgentAction if several else TextAction,
        MultiAgentObservation if several else TextObservation,
        env_name=target,
        state_cls=MultiAgentState if several else State,
    )


create_textarena_app = functools.partial(_create_app, "textarena")
create_reasoning_gym_app = functools.partial(_create_app, "reasoning-gym")
