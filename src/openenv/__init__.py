"""Isolated reinforcement-learning environments behind ``reset``, ``step`` and ``state``."""

__version__ = "0.1.0"
