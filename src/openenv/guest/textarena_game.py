"""One of TextArena's games, played with no download and no call to an API."""

from __future__ import annotations

import contextlib
import importlib.metadata
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from openenv._hints import unknown_name
from openenv.errors import InvalidRequest, Unsupported
from openenv.guest.text import Chance, Facts, Turn, data_among, not_installed, replaced

try:
    import nltk
    import textarena
    from textarena.envs.registration import ENV_REGISTRY
except ImportError as error:
    raise not_installed("textarena", error) from error

#: A game does not list its numbers of players. Some that need two do not refuse one.
_LIKELY_PLAYERS = (2, 1, *range(3, 16))
#: Without one of these, a game has only its state's win, draw and loss to give.
_OWN_REWARDS = re.compile(r"\.rewards\b|set_game_outcome|set_outcome")


class TextArenaGame:
    """A registered game, with the wrappers that its id names."""

    def __init__(self, name: str) -> None:
        if name not in ENV_REGISTRY:
            raise InvalidRequest(unknown_name("TextArena game", name, ENV_REGISTRY))
        self._name = name
        self._chance = Chance(0)
        self._env: Any = None
        self._full_text = False
        #: All that each player has been shown, as TextArena last wrote it.
        self._shown: list[str] = []

    def facts(self) -> Facts:
        """Start a game to learn its fewest players, and read the rest from its class."""
        try:
            with self._offline(Chance(0)):
                env = self._make({})
                players = _fewest_players(env)
                env.get_observation()
        except Unsupported:
            raise
        except Exception as error:
            problem = f"TextArena cannot start {self._name}: {type(error).__name__}: {error}"
            if isinstance(error, SyntaxError) and sys.version_info < (3, 12):
                problem += ". It may need a later Python: try --python 3.12 --with textarena."
            raise Unsupported(problem) from error
        game = _unwrapped(env)
        parameters = inspect.signature(type(game)).parameters
        arguments = {name: one.default for name, one in parameters.items()}
        arguments.update(ENV_REGISTRY[self._name].kwargs)
        source = inspect.getsource(sys.modules[type(game).__module__])
        return {
            "about": "A game of TextArena. Its first message has the rules.",
            "version": importlib.metadata.version("textarena"),
            "arguments": data_among(arguments),
            "players": players,
            "bounds": None if players == 1 or _OWN_REWARDS.search(source) else [-1.0, 1.0],
        }

    def reset(
        self, seed: int, num_players: int, full_text: bool, arguments: dict[str, Any]
    ) -> Turn:
        """Build the game anew, since its wrappers would carry one episode's text into the next."""
        chance = Chance(seed)  # Some draw before they seed, and NumPy's generator is never seeded.
        with self._offline(chance):
            try:
                env = self._make(arguments)
                env.reset(num_players=num_players, seed=seed)
            except (AssertionError, ValueError, TypeError) as error:
                given = {"num_players": num_players, **arguments}
                raise InvalidRequest(f"{self._name} refuses {given}: {error}") from None
            if env.state.num_players != num_players:
                raise InvalidRequest(f"{self._name} has {env.state.num_players} players.")
            self._env, self._chance, self._full_text = env, chance, full_text
            self._shown = [""] * num_players
            return self._turn()

    def step(self, text: str) -> Turn:
        """Play a reply. The game itself answers an invalid one, and may let the player retry."""
        with self._offline(self._chance):
            done, _ = self._env.step(action=text)
            return self._ending() if done else self._turn()

    def _make(self, arguments: dict[str, Any]) -> Any:
        env = wrapper = textarena.make(self._name, **arguments)
        while isinstance(wrapper, textarena.Wrapper):
            if isinstance(wrapper, textarena.ObservationWrapper):
                return env
            wrapper = wrapper.env
        return textarena.wrappers.LLMObservationWrapper(env)  # A -raw game gives lists of tuples.

    def _observe(self) -> tuple[int, str]:
        player, whole = self._env.get_observation()
        earlier, self._shown[player] = self._shown[player], whole
        only_grew = whole.startswith(earlier) and not self._full_text
        return int(player), whole[len(earlier) :] if only_grew else whole

    def _turn(self) -> Turn:
        player, text = self._observe()
        players = range(len(self._shown))
        return {
            "texts": [text if one == player else "" for one in players],
            "player": player,
            "rewards": [0.0 for _ in players],
            "infos": [{} for _ in players],
        }

    def _ending(self) -> Turn:
        texts, players = [], range(len(self._shown))
        rewards, infos = self._env.close()
        if not rewards or set(rewards) != set(players):
            raise RuntimeError(f"{self._name} ended without a reward for each player: {rewards}")
        if isinstance(rewards[0], str):  # Countdown and others swap an invalid move's two values.
            rewards[0], infos[0]["reason"] = infos[0]["reason"].split(": ")[-1], rewards[0]
        for player in players:  # TextArena shows only the mover's messages.
            self._env.state.current_player_id = player
            unread = self._env.state.observations[player]
            try:
                texts.append(self._observe()[1])
            except (ValueError, IndexError):  # Some wrappers need a board, which comes with a turn.
                texts.append("\n".join(message for _, message, _ in unread))
        return {
            "texts": texts,
            "player": None,
            "rewards": [float(rewards[player]) for player in players],
            "infos": [data_among(infos[player]) for player in players],
        }

    @contextlib.contextmanager
    def _offline(self, chance: Chance) -> Iterator[None]:
        """Word games ask NLTK's server for their lists even when those are installed."""
        no_download = replaced([nltk], "download", lambda *_, **__: True)
        no_judge = replaced([textarena.agents], "OpenRouterAgent", self._refuse_judge)
        with chance.in_force(), no_download, no_judge:
            try:
                yield
            except LookupError as error:
                if "nltk" not in str(error):
                    raise
                raise Unsupported(
                    f"{self._name} needs NLTK's word lists, and a server downloads nothing. Run "
                    "python -m nltk.downloader words averaged_perceptron_tagger_eng, or set "
                    "NLTK_DATA to a folder that has them."
                ) from None

    def _refuse_judge(self, *_: Any, **__: Any) -> NoReturn:
        raise Unsupported(
            f"{self._name} sends its players' text to a paid model at OpenRouter, so it is not "
            "served."
        )


def _unwrapped(env: Any) -> Any:
    while isinstance(env, textarena.Wrapper):
        env = env.env
    return env


def _fewest_players(env: Any) -> int:
    refusals = []
    for players in _LIKELY_PLAYERS:
        try:
            env.reset(num_players=players, seed=0)
        except (AssertionError, ValueError) as error:
            refusals.append(error)
        else:
            return int(env.state.num_players)
    raise refusals[0]
