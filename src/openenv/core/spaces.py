"""The spaces, at their public import path."""

from openenv.core.env.spaces import (
    Box,
    Choice,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Space,
    Spaces,
    Text,
    Tuple,
)

__all__ = [
    "Box",
    "Choice",
    "Dict",
    "Discrete",
    "MultiBinary",
    "MultiDiscrete",
    "Space",
    "Spaces",
    "Text",
    "Tuple",
]
