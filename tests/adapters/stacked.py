"""Atari games whose steps are not quite Atari's."""

from atari_env import AtariAction, AtariObservation
from atari_env.server.atari_environment import AtariEnvironment
from openenv.core.env_server import create_app
from openenv.errors import InvalidRequest


class Marked(AtariEnvironment):
    """Writes on the oldest frame, so that one stack does not follow from the last."""

    def step_into(self, action, out):
        outcome = super().step_into(action, out)
        out[0, 0, 0] = outcome[3]["frame_number"] % 256
        return outcome


class Fussy(AtariEnvironment):
    """Refuses one action, and still stacks its frames."""

    stacks_frames = AtariEnvironment.stacks_frames

    def step_into(self, action, out):
        if action == 5:
            raise InvalidRequest("Not that one.")
        return super().step_into(action, out)


class Unsure(Marked):
    def stacks_frames(self):
        raise InvalidRequest("Ask another time.")


marked, fussy, unsure = (
    create_app(one, AtariAction, AtariObservation) for one in (Marked, Fussy, Unsure)
)
