"""Plays episodes of any environment from its description alone, and evaluates their player."""

from openenv.core.connecting import connect
from openenv.evaluation.code import code_digests
from openenv.evaluation.comparing import compare
from openenv.evaluation.episodes import Episode, play_episodes
from openenv.evaluation.evaluating import evaluate
from openenv.evaluation.folder import read_rollouts
from openenv.evaluation.model import Model
from openenv.evaluation.policies import Fields, Policy, load_policy

__all__ = [
    "Episode",
    "Fields",
    "Model",
    "Policy",
    "code_digests",
    "compare",
    "connect",
    "evaluate",
    "load_policy",
    "play_episodes",
    "read_rollouts",
]
