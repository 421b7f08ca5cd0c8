"""The spaces, at their public import path."""

from openenv.core.env.spaces import (
    Box,
    Choice,
    Custom,
    Dict,
    Discrete,
    Graph,
    MultiBinary,
    MultiDiscrete,
    OneOf,
    Sequence,
    Space,
    Spaces,
    Text,
    Tuple,
)

__all__ = [
    "Box",
    "Choice",
    "Custom",
    "Dict",
    "Discrete",
    "Graph",
    "MultiBinary",
    "MultiDiscrete",
    "OneOf",
    "Sequence",
    "Space",
    "Spaces",
    "Text",
    "Tuple",
]
