"""Plays episodes of any environment, from its description alone."""

from openenv.core.connecting import connect
from openenv.evaluation.episodes import Episode, play_episodes
from openenv.evaluation.policies import Policy, load_policy

__all__ = ["Episode", "Policy", "connect", "load_policy", "play_episodes"]
