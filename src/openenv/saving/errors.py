"""Why a state is not saved, or not loaded."""

from __future__ import annotations

HOW_TO_SAVE = (
    "Say how to save it with openenv.saving.register. If it decides nothing, list it in its "
    "owner's __unsaved__, or pass its class to openenv.saving.ignore."
)


class Unsaved(Exception):
    """The state cannot be saved exactly. The message names the object and the fix."""


class Refused(Exception):
    """The data is no state of this environment, or asks for what it may not."""


class Unknown(Refused):
    """The data names code that the environment has not been seen to use."""


class Diverged(Exception):
    """A replay went differently."""

    def __init__(self, what: str, step: int | None = None) -> None:
        super().__init__(what)
        self.step = step
