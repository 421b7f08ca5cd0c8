"""Files, commands and grading for an environment, called from inside it."""

from openenv.sandbox._grading import GradedTest, Verdict, grade
from openenv.sandbox._run import CommandResult, run
from openenv.sandbox._workspace import workspace

__all__ = ["CommandResult", "GradedTest", "Verdict", "grade", "run", "workspace"]
