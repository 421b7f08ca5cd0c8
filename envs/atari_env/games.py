"""The games' names, as people and Gymnasium spell them."""

from __future__ import annotations

import difflib
import re
import unicodedata
from typing import Any, NamedTuple

_ROM_IDS = """
adventure air_raid alien amidar assault asterix asteroids atlantis atlantis2 backgammon
bank_heist basic_math battle_zone beam_rider berzerk blackjack bowling boxing breakout carnival
casino centipede chopper_command crazy_climber crossbow darkchambers defender demon_attack
donkey_kong double_dunk earthworld elevator_action enduro entombed et fishing_derby flag_capture
freeway frogger frostbite galaxian gopher gravitar hangman haunted_house hero human_cannonball
ice_hockey jamesbond journey_escape kaboom kangaroo keystone_kapers king_kong klax koolaid krull
kung_fu_master laser_gates lost_luggage mario_bros miniature_golf montezuma_revenge mr_do
ms_pacman name_this_game othello pacman phoenix pitfall pitfall2 pong pooyan private_eye qbert
riverraid road_runner robotank seaquest sir_lancelot skiing solaris space_invaders space_war
star_gunner superman surround tennis tetris tic_tac_toe_3d time_pilot trondead turmoil tutankham
up_n_down venture video_checkers video_chess video_cube video_pinball wizard_of_wor word_zapper
yars_revenge zaxxon
"""
#: Every playable ROM in ale-py, listed here so that a client needs no emulator to check a name.
GAMES = tuple(_ROM_IDS.split())

# ale-py ships these too, but loading one exits the process.
_TWO_PLAYER_ONLY = ("combat", "joust", "maze_craze", "warlords")

# Titles as printed on the cartridge, where more than punctuation sets them apart from the id.
_TITLES = {
    "Montezuma's Revenge": "montezuma_revenge",
    "James Bond 007": "jamesbond",
    "Up and Down": "up_n_down",
    "Robot Tank": "robotank",
    "3-D Tic-Tac-Toe": "tic_tac_toe_3d",
    "Atlantis II": "atlantis2",
    "Pitfall II": "pitfall2",
    "Pitfall II: Lost Caverns": "pitfall2",
    "E.T. the Extra-Terrestrial": "et",
    "Kool-Aid Man": "koolaid",
    "Mario Brothers": "mario_bros",
    "Swordquest: Earthworld": "earthworld",
    "Tron: Deadly Discs": "trondead",
}

_LONGEST_NAME = 80
_GYMNASIUM_ID = re.compile(
    r"(?P<game>.+?)(?P<variant>(?:[-_]?ram)?(?:NoFrameskip|Deterministic)?)-(?P<version>v\d+)",
    re.IGNORECASE,
)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


_BY_LETTERS = {_letters(game): game for game in (*GAMES, *_TWO_PLAYER_ONLY)} | {
    _letters(title): game for title, game in _TITLES.items()
}


class GameId(NamedTuple):
    """A game, and the settings that its spelling implies. A plain name implies none."""

    game: str
    implied: dict[str, Any]


def parse_game(name: str) -> GameId:
    """Read a game's name or Gymnasium id. Raise ``ValueError`` if it cannot be played as named."""
    name = name.strip()
    if len(name) > _LONGEST_NAME:
        raise ValueError(f"Unknown game: a name has at most {_LONGEST_NAME} characters.")
    bare = re.sub(r"^(ale_py:)?(ALE/)?", "", name, flags=re.IGNORECASE)
    match = _GYMNASIUM_ID.fullmatch(bare)
    if match is None:
        # Gymnasium reads an id without a version as its latest one.
        return GameId(_find(bare), {"preset": "v5"} if bare != name else {})
    game = _find(match["game"])
    protocol = match["variant"].lower(), match["version"].lower()
    if protocol == ("", "v5"):
        return GameId(game, {"preset": "v5"})
    if protocol in {("noframeskip", "v0"), ("noframeskip", "v4")}:
        sticky = 0.25 if protocol[1] == "v0" else 0.0
        return GameId(game, {"frameskip": 1, "repeat_action_probability": sticky})
    if protocol in {("", "v0"), ("", "v4")}:
        reason = "skips a random number of frames, which this environment does not do"
    else:
        reason = "is not an id that ale-py registers"
    title = game.title().replace("_", "")
    raise ValueError(
        f"{name!r} {reason}. Use 'ALE/{title}-v5', '{title}NoFrameskip-v4', "
        f"or {game!r} with the settings that you want."
    )


def is_envpool_id(name: str) -> bool:
    """Whether a name is spelled as EnvPool spells it: ``Pong-v5``, without Gymnasium's ``ALE/``."""
    return re.fullmatch(r"[^/:]+-v5", name.strip(), re.IGNORECASE) is not None


def _find(name: str) -> str:
    game = _BY_LETTERS.get(_letters(name))
    if game in _TWO_PLAYER_ONLY:
        raise ValueError(
            f"{game!r} cannot be played: it needs two players, "
            "and the Arcade Learning Environment has no one-player rules for it."
        )
    if game is None:
        raise ValueError(f"Unknown game {name!r}. Nearest: {', '.join(_nearest(name))}.")
    return game


def _nearest(name: str) -> list[str]:
    typed = _letters(name)
    playable = {_letters(game): game for game in GAMES}
    containing = [letters for letters in playable if typed in letters]
    similar = difflib.get_close_matches(typed, playable, n=3, cutoff=0)
    return [playable[letters] for letters in dict.fromkeys(containing + similar)][:3]
