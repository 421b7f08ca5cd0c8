"""The typed client."""

from atari_env.models import AtariAction, AtariObservation, AtariState
from openenv.core import EnvClient


class AtariEnv(EnvClient[AtariAction, AtariObservation, AtariState]):
    """Plays Atari on a server. ``reset`` takes a ``seed`` and the fields of ``AtariSettings``."""
