"""Atari 2600 games on the Arcade Learning Environment: the client and its models."""

from atari_env.client import AtariEnv
from atari_env.models import AtariAction, AtariObservation, AtariState

__all__ = ["AtariAction", "AtariEnv", "AtariObservation", "AtariState"]
