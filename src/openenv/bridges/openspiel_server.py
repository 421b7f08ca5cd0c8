"""Serves OpenSpiel's games: the target ``openspiel:GAME``."""

# ruff: noqa: SLF001

from __future__ import annotations

import functools
import importlib.metadata
import math
import operator
import random
import re
import string
import struct
import zlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from pydantic import Field

from openenv._hints import missing_extra, unknown_name
from openenv.bridges.multi_agent import GameEnvironment, settings_model
from openenv.bridges.openspiel_sizes import Sizes, sizes_of
from openenv.core.env import spaces
from openenv.core.env.agents import (
    AgentObservation,
    Agents,
    AgentSpaces,
    MultiAgentAction,
    MultiAgentObservation,
    MultiAgentState,
)
from openenv.core.env.description import Description
from openenv.core.env.models import EnvironmentMetadata, Settings
from openenv.core.env.reading import Outcome
from openenv.core.env_server.web_interface import create_web_interface_app
from openenv.errors import InvalidRequest, Unsupported

try:
    import pyspiel
    from open_spiel.python.observation import (  # type: ignore[import-untyped]
        INFO_STATE_OBS_TYPE,
        make_observation,
    )
except ImportError as error:
    raise Unsupported(missing_extra("OpenSpiel support", "openspiel")) from error

if TYPE_CHECKING:
    from fastapi import FastAPI

__all__ = ["OpenSpielEnvironment", "OpenSpielState"]

_LONGEST_TEXT = 2**20
#: The parameter of those games that draw their own random numbers, and have no chance nodes.
_OWN_SEED = "rng_seed"
_WORDS = struct.Struct("<625I")
_CHANCE = int(pyspiel.PlayerId.CHANCE)
_NOBODY: list[Any] = []
_OWN_SETTINGS = {
    "information_state": (
        bool,
        Field(False, description="Observe the information state, which recalls the whole game"),
    ),
    "text": (bool, Field(True, description="Add each agent's text and action_names")),
}


class OpenSpielState(MultiAgentState):
    """The episode's counters and moves, which show what the players have hidden."""

    history: list[int] = Field(default_factory=list, description="Every action, chance's included")


class _Saved(msgspec.Struct):
    changes: dict[str, Any]
    information_state: bool
    text: bool
    own_seed: int | None
    #: The actions at each node, chance's included. None before the first reset.
    moves: list[int | list[int]] | None
    checksum: int
    #: The 625 words of the generator of chance.
    random: bytes
    returns: list[float]
    to_act: list[str]
    episode_id: str | None
    step_count: int


class _Rules(msgspec.Struct, gc=False):
    """What the positions of one game have in common, in a vector."""

    game: Any
    #: Writes a player's tensor, and has it as ``tensor``.
    observer: Any
    shape: tuple[int, ...]
    #: The mask in which nothing is legal.
    no_actions: bytes
    #: For each player, a list of its name alone.
    to_act: list[list[str]]
    sizes: Sizes


class _Chance(random.Random):
    """The numbers that chance draws after a root. They are the same on every path of its tree."""

    def __init__(self, words: bytes) -> None:
        self.setstate((3, _WORDS.unpack(words), None))
        self._numbers: list[float] = []
        #: How many the present path has used.
        self.used = 0

    def random(self) -> float:
        if self.used == len(self._numbers):
            self._numbers.append(super().random())
        self.used += 1
        return self._numbers[self.used - 1]


class _Tree(msgspec.Struct, gc=False):
    rules: _Rules
    #: The exported state of the root.
    root: dict[str, Any]
    chance: _Chance | None = None


class _Node(msgspec.Struct, gc=False):
    """A position in a search."""

    tree: _Tree
    position: Any
    returns: list[float]
    to_play: int
    mask: bytes | bytearray
    #: How many of its tree's numbers chance has used.
    draws: int = 0
    #: The same field of its parent, and then the moves since, chance's included.
    moves: tuple[Any, ...] = ()


def tidy_name(name: str) -> str:
    """Drop the spaces around a game's parameters, which OpenSpiel would take as part of them."""
    return re.sub(r"\s*([(),=])\s*", r"\1", name.strip())


def load_game(name: str, parameters: Mapping[str, Any] | None = None) -> Any:
    """Load a game, as in ``go`` or ``go(board_size=9)``, with ``parameters`` on top.

    Raises:
        InvalidRequest: There is no such game, or it refuses the parameters.
        Unsupported: It is a mean-field game, or its actions have no numbers.
    """
    short_name = name.partition("(")[0]
    if short_name not in pyspiel.registered_names():
        raise InvalidRequest(unknown_name("OpenSpiel game", short_name, pyspiel.registered_names()))
    try:
        written = pyspiel.game_parameters_from_string(name)
        del written["name"]
        game = pyspiel.load_game(short_name, {**written, **(parameters or {})})
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        problem = " ".join(str(error).split())
        raise InvalidRequest(
            f"OpenSpiel cannot load {name}{f' with {parameters}' if parameters else ''}: {problem}"
        ) from None
    if game.get_type().dynamics == pyspiel.GameType.Dynamics.MEAN_FIELD:
        raise Unsupported(f"{short_name} is a mean-field game, which has no players to serve.")
    if game.num_distinct_actions() < 1:
        raise Unsupported(f"{short_name} does not number its actions, so it cannot be served.")
    return game


class OpenSpielEnvironment(GameEnvironment):
    """An OpenSpiel game, whose parameters are the settings. The seed decides its chance nodes.

    Args:
        name: The game, with any parameters, as in ``kuhn_poker(players=3)``.
        settings: Replaces the settings that are read from the game.

    Raises:
        InvalidRequest: There is no such game.
        Unsupported: It is a mean-field game, or its players observe nothing.
    """

    def __init__(self, name: str, settings: type[Settings] | None = None) -> None:
        super().__init__()
        self._name, self._game = name, load_game(name)
        self._observe(self._game, information_state=False)
        parameters = self._game.get_type().parameter_specification | self._game.get_parameters()
        self._seeds_itself = _OWN_SEED in parameters and _OWN_SEED not in name
        fields: dict[str, Any] = {
            key: (type(value), value)
            for key, value in parameters.items()
            if key != _OWN_SEED and isinstance(value, bool | int | float | str)
        }
        own = settings_model(fields | _OWN_SETTINGS)
        self._settings_cls, self._defaults = settings or own, dict(own())
        self._changes: dict[str, Any] = {}
        self._random = random.Random()
        self._position: Any = None
        #: A game, and what writes its observation tensors.
        self._observer: tuple[Any, Any] = None, None
        self._returns: list[float] = []
        self._with_text, self._information_state = True, False
        self._own_seed: int | None = None
        self._moves: list[int | list[int]] = []
        sampled = (
            self._game.get_type().chance_mode == pyspiel.GameType.ChanceMode.SAMPLED_STOCHASTIC
        )
        if (sampled and not self._seeds_itself) or "add_noise" in name:
            # Its generator is inside the game, and runs on from one episode to the next.
            vars(self).update(export_state=None, import_state=None)
        #: Set while a vector can step into arrays, with the mask of the player to move.
        self._rules: _Rules | None = None
        self._mask: bytes | bytearray = b""
        #: The `_to_act` of the latest result, with the legal actions that it showed.
        self._shown: tuple[list[str] | None, dict[str, list[int]]] = None, {}
        self._player = 0
        if self._seeds_itself or "export_state" in vars(self):
            vars(self).update(reset_into=None, expand_into=None)  # Its clones share a generator.

    def reset(
        self, seed: int | None = None, episode_id: str | None = None, **settings: Any
    ) -> MultiAgentObservation[Any]:
        """Start a game, and play its first chance nodes.

        Raises:
            InvalidRequest: The game refuses the settings.
        """
        with_text = settings.pop("text", True)
        information_state = settings.pop("information_state", False)
        changes = {key: one for key, one in settings.items() if one != self._defaults.get(key)}
        game = self._game if changes == self._changes else load_game(self._name, changes)
        self._observe(game, information_state)
        self._begin_episode(episode_id)
        if seed is not None:
            self._random.seed(seed)
        if self._seeds_itself:
            self._own_seed = self._random.getrandbits(31)
            game = load_game(self._name, changes | {_OWN_SEED: self._own_seed})
        self._game, self._changes, self._with_text = game, changes, with_text
        self._information_state = information_state
        self._position, self._moves = game.new_initial_state(), []
        self._returns = [0.0] * game.num_players()
        return self._advance()

    def step(self, action: MultiAgentAction[Any]) -> MultiAgentObservation[Any]:
        """Play the actions of the players in ``to_act``, and any chance nodes that follow.

        Raises:
            InvalidRequest: No game is running, or an action is out of turn or illegal.
        """
        chosen = self._agents.read_actions(action.actions, self._to_act)
        position, names = self._position, list(self._agents.spaces)
        known = self._shown[1] if self._shown[0] is self._to_act else {}
        for agent, move in chosen.items():
            legal = known.get(agent) or position.legal_actions(names.index(agent))
            if move not in legal:
                raise _illegal(agent, move, legal)
        self._begin_step()
        if position.is_simultaneous_node():
            self._play([int(chosen.get(agent, pyspiel.INVALID_ACTION)) for agent in names])
        else:
            self._play(int(*chosen.values()))
        return self._advance()

    def step_into(self, action: int, out: dict[str, Any]) -> Outcome:
        """Take a vector's step, and write what the player to move then sees."""
        rules, mover, earlier = self._rules or self._follow(), self._player, self._returns
        if not self._mask[action]:
            raise _illegal(f"player_{mover}", action, _legal_in(self._mask))
        self._move(rules, action)
        _write(rules, self._mask, out)
        return _outcome(earlier, self._returns, mover, self._player, self._mask)

    def reset_into(self, out: dict[str, Any]) -> dict[str, Any]:
        """Start the next game of a vector, under the same settings."""
        rules = self._rules or self._follow()
        self._move(rules, None)
        _write(rules, self._mask, out)
        return {"to_play": self._player, "rewards": np.zeros(len(self._returns))}

    @staticmethod
    def step_all_into(
        games: list[OpenSpielEnvironment],
        actions: list[int | None],
        out: dict[str, Any],
        started: Callable[[], None],
    ) -> tuple[Any, ...] | None:
        """Do both for a whole group, or nothing if an action is illegal. None is a reset."""
        try:
            for game, action in zip(games, actions, strict=True):
                if game._rules is None:
                    game._follow()
                if action is not None and (action < 0 or not game._mask[action]):
                    return None
        except (TypeError, IndexError, ValueError):
            return None
        count, earned = len(games), []
        seen = out["observation"].reshape(count, -1)
        for at, game in enumerate(games):
            started()
            rules: Any = game._rules
            earlier, mover, action = game._returns, game._player, actions[at]
            game._move(rules, action)
            seen[at] = rules.observer.tensor
            if game._returns != earlier and action is not None:
                earned.append((at, mover, earlier, game._returns))
        masks, players = [one._mask for one in games], [one._player for one in games]
        return _outcomes(earned, len(games[0]._returns), players, masks, out)

    def save_node(self) -> _Node:
        """Return the present position, for a search."""
        tree = _Tree(self._rules or self._follow(), self.export_state())
        return _Node(tree, self._position.clone(), self._returns, self._player, self._mask)

    @staticmethod
    def node_bytes(node: _Node) -> int:
        """Return what a node counts for. A root has its tree's exported state too."""
        own = 500 if node.moves else 4000 + 8 * len(node.tree.root["moves"])
        return own + len(node.mask) + node.tree.rules.sizes.of(node.position)

    def reseed(self) -> None:
        """Have chance go on with other numbers than those that the nodes made so far have."""
        self._random.seed(self._random.getrandbits(128))

    def expand_into(self, node: _Node, action: int, out: dict[str, Any]) -> tuple[Any, ...]:
        """Return the child of a node, and the outcome of that step."""
        child = _child(node, action)
        _write(node.tree.rules, child.mask, out)
        return child, *_outcome(
            node.returns, child.returns, node.to_play, child.to_play, child.mask
        )

    @staticmethod
    def expand_all_into(
        nodes: list[_Node], actions: list[int], out: dict[str, Any], started: Callable[[], None]
    ) -> tuple[list[_Node], tuple[Any, ...]]:
        """Do that for many nodes, and return the outcomes as ``step_all_into`` does."""
        seen, children, earned = out["observation"].reshape(len(nodes), -1), [], []
        for at, node in enumerate(nodes):
            started()
            children.append(child := _child(node, actions[at]))
            seen[at] = node.tree.rules.observer.tensor
            if child.returns != node.returns:
                earned.append((at, node.to_play, node.returns, child.returns))
        masks, players = [one.mask for one in children], [one.to_play for one in children]
        return children, _outcomes(earned, len(nodes[0].returns), players, masks, out)

    def load_node(self, node: _Node, out: dict[str, Any]) -> dict[str, Any]:
        """Go to a node, and write what its player sees."""
        rules, root, path, steps = node.tree.rules, node.tree.root, node.moves, []
        while path:
            path, *played = path
            steps.append(played)
        rules.observer.set_from(node.position, node.to_play)
        _write(rules, node.mask, out)
        changes = {
            "moves": root["moves"] + [move for played in reversed(steps) for move in played],
            "checksum": _checksum(node.position),
            "returns": node.returns,
            "to_act": rules.to_act[node.to_play] if 1 in node.mask else [],
            "step_count": root["step_count"] + len(steps),
        }
        self._import(root | changes, node.position.clone())
        for _ in range(node.draws):
            self._random.random()
        return {"to_play": node.to_play, "rewards": np.zeros(len(node.returns))}

    def export_state(self) -> dict[str, Any]:
        """Return the whole state: the game's parameters, its moves and the generator of chance."""
        started = self._position is not None
        saved = _Saved(
            changes=dict(self._changes),
            information_state=self._information_state,
            text=self._with_text,
            own_seed=self._own_seed,
            moves=list(self._moves) if started else None,
            checksum=_checksum(self._position),
            random=_WORDS.pack(*self._random.getstate()[1]),
            returns=list(self._returns),
            to_act=list(self._to_act),
            episode_id=self._episode_id,
            step_count=self._step_count,
        )
        return msgspec.structs.asdict(saved)

    def import_state(self, data: dict[str, Any]) -> None:
        """Continue from what ``export_state`` returned. OpenSpiel sees only its legal moves.

        Raises:
            ValueError, InvalidRequest: It is no state of this game.
            Unsupported: Its moves lead to another position here.
        """
        self._import(data, None)

    def _import(self, data: dict[str, Any], position: Any) -> None:
        """Without the ``position`` that the moves lead to, they are played again."""
        saved, game = msgspec.convert(data, _Saved), self._game
        if saved.changes != self._changes or self._seeds_itself:
            self._settings_cls.model_validate(saved.changes)
            seed = {} if saved.own_seed is None else {_OWN_SEED: saved.own_seed}
            game = load_game(self._name, saved.changes | seed)
        if position is None and saved.moves is not None:
            position = _position_after(game, saved.moves)
        if _checksum(position) != saved.checksum:
            raise Unsupported(
                f"This game of {self._name} cannot be restored exactly: its moves lead to another "
                "position here. The session is as it was.",
                details={"checkpoint": "replay", "step": saved.step_count},
            )
        if game is not self._game or saved.information_state != self._information_state:
            self._observe(game, saved.information_state)
        self._random.setstate((3, _WORDS.unpack(saved.random), None))
        self._game, self._changes, self._own_seed = game, saved.changes, saved.own_seed
        self._information_state, self._with_text = saved.information_state, saved.text
        self._position, self._moves, self._returns = position, saved.moves or [], saved.returns
        self._episode_id, self._step_count = saved.episode_id, saved.step_count
        self._to_act, self._rules = saved.to_act, None

    @property
    def state(self) -> OpenSpielState:
        """The episode's id, step count and history."""
        history = [] if self._position is None else self._position.history()
        return OpenSpielState(
            episode_id=self._episode_id, step_count=self._step_count, history=history
        )

    def describe(self) -> Description:
        """Return the settings, the agents and the game's range of utilities."""
        lowest, highest = self._game.min_utility(), self._game.max_utility()
        return Description(
            settings=self._settings_cls,
            agents=self._agents,
            lowest_return=lowest if math.isfinite(lowest) else None,
            highest_return=highest if math.isfinite(highest) else None,
            # One that draws its own random numbers does not say where it keeps their generator.
            shares_process="export_state" not in vars(self),
        )

    def get_metadata(self) -> EnvironmentMetadata:
        """Return the game's name and OpenSpiel's version."""
        return EnvironmentMetadata(
            name=f"openspiel:{self._name}",
            description=f"OpenSpiel's {self._game.get_type().long_name}",
            version=importlib.metadata.version("open-spiel"),
        )

    def _move(self, rules: _Rules, action: int | None) -> None:
        """Play a legal action, or for None start a game. The observer then has the tensor."""
        # A game that raises cannot be stepped again.
        self._mask, self._to_act = rules.no_actions, _NOBODY
        if action is None:
            self._begin_episode(None)
            position = self._position = rules.game.new_initial_state()
            self._moves, self._player = [], -1
        else:
            position = self._position
            self._step_count += 1
            position.apply_action(action)
            self._moves.append(action)
        if (player := position.current_player()) == _CHANCE:
            self._moves += _play_chance(position, self._random)
            player = position.current_player()
        self._returns = [0.0] * len(rules.to_act) if action is None else position.returns()
        if player < 0:
            player = (self._player + 1) % len(rules.to_act)
        else:
            self._mask, self._to_act = _mask_of(position, rules), rules.to_act[player]
        self._player = player
        rules.observer.set_from(position, player)

    def _observe(self, game: Any, information_state: bool) -> None:
        self._agents, self._method = _describe(game, information_state)
        if self._agents.simultaneous or self._method not in _TENSORS:
            vars(self).update(step_into=None, reset_into=None, expand_into=None)

    def _follow(self) -> _Rules:
        """Take up the position that a reset, a step or a restore has left."""
        game, position = self._game, self._position
        if position is None:
            raise InvalidRequest("No episode is running. Call reset first.")
        recalls = self._method == _TENSORS[1]
        observer = make_observation(game, INFO_STATE_OBS_TYPE if recalls else None)
        shape = tuple(getattr(game, f"{self._method}_shape")())
        names, no_actions = (
            [[one] for one in self._agents.spaces],
            bytes(game.num_distinct_actions()),
        )
        self._rules = rules = _Rules(game, observer, shape, no_actions, names, sizes_of(str(game)))
        self._mask = _mask_of(position, rules) if self._to_act else no_actions
        self._player = max(position.current_player(), 0)
        return rules

    def _play(self, move: int | list[int]) -> None:
        _apply(self._position, move)
        self._moves.append(move)

    def _advance(self) -> MultiAgentObservation[Any]:
        """Play on to the next decision or the end, and return what the players see there."""
        position, self._rules = self._position, None
        self._moves += _play_chance(position, self._random)
        earlier = self._returns
        if self._step_count or position.is_terminal():
            self._returns = position.returns()
        parts, choices = {}, {}
        together, mover = position.is_simultaneous_node(), position.current_player()
        for player, (agent, own) in enumerate(self._agents.spaces.items()):
            legal = sorted(position.legal_actions(player)) if together or mover == player else []
            parts[agent] = self._part(player, own, legal, self._returns[player] - earlier[player])
            if legal:
                choices[agent] = legal
        self._shown = (to_act := list(choices)), choices
        return self._result(parts, to_act)

    def _part(
        self, player: int, own: AgentSpaces, legal: list[int], reward: float
    ) -> AgentObservation[Any]:
        position = self._position
        if self._method == "observation_tensor":  # That method would make a list of floats.
            if self._observer[0] is not self._game:
                self._observer = self._game, make_observation(self._game)
            self._observer[1].set_from(position, player)
            observation = self._observer[1].tensor
        else:
            observation = getattr(position, self._method)(player)
        if isinstance(own.observation, spaces.Box):
            observation = np.array(observation, np.float32).reshape(own.observation.shape)
        mask = np.zeros(self._game.num_distinct_actions(), np.int8)
        if legal:
            mask[np.fromiter(legal, np.intp, len(legal))] = 1
        text = names = None
        if self._with_text:
            names = [position.action_to_string(player, move) for move in legal]
            kind = self._method.rpartition("_")[0]
            if method := _offered(self._game, f"{kind}_string", *_STRINGS):
                text = getattr(position, method)(player)
        return AgentObservation(
            observation=observation,
            action_mask=mask,
            reward=reward,
            terminated=position.is_terminal(),
            text=text,
            action_names=names,
        )


def _illegal(agent: str, move: int, legal: list[int]) -> InvalidRequest:
    shown = ", ".join(map(str, legal[:20])) + (", ..." if legal[20:] else "")
    return InvalidRequest(f"{agent} cannot play {move}. Its legal actions are {shown}.")


def _play_chance(position: Any, generator: random.Random) -> list[int]:
    """Play on to the next decision or the end, and return chance's moves."""
    moves = []
    while position.is_chance_node():
        outcomes, chances = zip(*position.chance_outcomes(), strict=True)
        moves += generator.choices(outcomes, chances)
        position.apply_action(moves[-1])
    return moves


def _child(node: _Node, action: int) -> _Node:
    """Play an action from a node. The observer then has the tensor."""
    if not node.mask[action]:
        raise _illegal(f"player_{node.to_play}", action, _legal_in(node.mask))
    tree, position, draws = node.tree, node.position.child(action), node.draws
    rules, moves = tree.rules, (node.moves, action)
    if (player := position.current_player()) == _CHANCE:
        chance = tree.chance = tree.chance or _Chance(tree.root["random"])
        chance.used = draws
        moves += tuple(_play_chance(position, chance))  # type: ignore[assignment]
        player, draws = position.current_player(), chance.used
    mask = rules.no_actions if player < 0 else _mask_of(position, rules)
    if player < 0:
        player = (node.to_play + 1) % len(rules.to_act)
    rules.observer.set_from(position, player)
    return _Node(tree, position, position.returns(), player, mask, draws, moves)


def _mask_of(position: Any, rules: _Rules) -> bytearray:
    mask = bytearray(rules.no_actions)
    for action in position.legal_actions():  # NumPy takes longer to read the list.
        mask[action] = 1
    return mask


def _legal_in(mask: bytes | bytearray) -> list[int]:
    return [action for action, legal in enumerate(mask) if legal]


def _write(rules: _Rules, mask: bytes | bytearray, out: dict[str, Any]) -> None:
    out["observation"][...] = rules.observer.tensor.reshape(rules.shape)
    out["action_mask"][...] = np.frombuffer(mask, np.int8)


def _outcome(
    earlier: list[float], returns: list[float], mover: int, player: int, mask: bytes | bytearray
) -> Outcome:
    rewards = np.zeros(len(returns)) if returns == earlier else np.subtract(returns, earlier)
    info = {"to_play": player, "rewards": rewards}
    return returns[mover] - earlier[mover], 1 not in mask, False, info


def _outcomes(
    earned: list[Any], agents: int, players: list[int], masks: list[Any], out: dict[str, Any]
) -> tuple[Any, ...]:
    """Write many masks, and return the outcomes as columns.

    ``earned`` has each row whose returns have changed, its mover, and those before and after.
    """
    count = len(players)
    out["action_mask"][...] = legal = np.frombuffer(b"".join(masks), bool).reshape(count, -1)
    reward, rewards = np.zeros(count), np.zeros((count, agents))
    for at, mover, earlier, returns in earned:
        rewards[at] = gains = list(map(operator.sub, returns, earlier))
        reward[at] = gains[mover]
    return reward, ~legal.any(1), False, {"to_play": players, "rewards": rewards}


def _apply(position: Any, move: int | list[int]) -> None:
    (position.apply_actions if isinstance(move, list) else position.apply_action)(move)


def _position_after(game: Any, moves: list[int | list[int]]) -> Any:
    position, players = game.new_initial_state(), range(game.num_players())
    for number, move in enumerate(moves, 1):
        if isinstance(move, int):
            legal = not position.is_simultaneous_node() and move in position.legal_actions()
        else:
            legal = position.is_simultaneous_node() and all(
                one in (position.legal_actions(player) or [pyspiel.INVALID_ACTION])
                for player, one in zip(players, move, strict=True)
            )
        if not legal:
            raise ValueError(f"its move {number} is illegal")
        _apply(position, move)
    return position


def _checksum(position: Any) -> int:
    return zlib.crc32(str(position).encode())


_TENSORS = ("observation_tensor", "information_state_tensor")
_STRINGS = ("observation_string", "information_state_string")


def _offered(game: Any, *methods: str) -> str | None:
    """Return the first of these methods of a state that the game provides."""
    kind = game.get_type()
    return next((one for one in methods if getattr(kind, f"provides_{one}")), None)


def _describe(game: Any, information_state: bool) -> tuple[Agents, str]:
    """Return the agents, and the name of the state's method that gives their observations."""
    kind = game.get_type()
    wanted = (_TENSORS[1], _STRINGS[1]) if information_state else (*_TENSORS, *_STRINGS)
    method = _offered(game, *wanted)
    if method is None and information_state:
        raise InvalidRequest(f"{kind.short_name} has no information state.")
    if method is None:
        raise Unsupported(f"{kind.short_name} gives its players no observation.")
    seen: spaces.Space = (
        spaces.Box(shape=tuple(getattr(game, f"{method}_shape")()), dtype="float32")
        if method in _TENSORS
        else spaces.Text(min_length=0, max_length=_LONGEST_TEXT, charset=string.printable)
    )
    own = AgentSpaces(
        observation=seen, action=spaces.Discrete(n=game.num_distinct_actions()), masked=True
    )
    agents = Agents(
        spaces={f"player_{player}": own for player in range(game.num_players())},
        simultaneous=kind.dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS,
        aec_settings={"text": False},
        parallel_settings={"text": False},
    )
    return agents, method


def create_openspiel_app(name: str) -> FastAPI:
    """Return an app that serves an OpenSpiel game."""
    name = tidy_name(name)
    OpenSpielEnvironment(name)  # Refuses a bad name before anything is started.
    return create_web_interface_app(
        functools.partial(OpenSpielEnvironment, name),
        MultiAgentAction,
        MultiAgentObservation,
        env_name=f"openspiel:{name}",
        state_cls=OpenSpielState,
    )
