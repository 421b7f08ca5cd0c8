"""What Gymnasium calls for the id ``openenv/Served-v0``."""

from __future__ import annotations

from typing import Any

from openenv.adapters import gym_env
from openenv.errors import InvalidRequest, OpenEnvError

_WORDS = "unexpected keyword argument 'frameskip'"


class UnexpectedKeyword(InvalidRequest, TypeError):
    """A refused setting, as a constructor would have raised it."""


def make(target: Any, **keywords: Any) -> gym_env.ServedEnv:
    """Call ``openenv.make``."""
    try:
        return gym_env.make(target, **keywords)
    except OpenEnvError as error:
        if error.details.get("unknown_option") != "frameskip" and _WORDS not in str(error):
            raise
        # TorchRL offers every environment `frameskip`, and tries again on exactly these words.
        raise UnexpectedKeyword(f"The environment got an {_WORDS}. {error}") from None
