"""Saves all that an environment can reach as plain data, and writes that over another instance.

These files also run inside other libraries' interpreters. So they need only Python 3.8 and NumPy
1.17, import each other relatively, and import nothing else from this project.
"""

from .kinds import ignore, register
from .saved_env import SavedEnv

__all__ = ["SavedEnv", "ignore", "register"]
