"""Files and commands for an environment, called from inside it."""

from openenv.sandbox._run import CommandResult, run
from openenv.sandbox._workspace import workspace

__all__ = ["CommandResult", "run", "workspace"]
