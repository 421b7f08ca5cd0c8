"""The typed client."""

from atari_env.models import AtariAction, AtariObservation, AtariState
from openenv.core import EnvClient


class AtariEnv(EnvClient[AtariAction, AtariObservation, AtariState]):
    """A session on an Atari server. It takes the arguments of ``EnvClient``.

    ``reset`` takes a ``seed`` and the fields of ``AtariSettings``, and ``step`` an ``AtariAction``.
    Each returns a result with an ``AtariObservation``. A bad setting, an action out of range or a
    step outside an episode raises ``InvalidRequest``.
    """
