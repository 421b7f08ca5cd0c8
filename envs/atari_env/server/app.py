"""The Atari server: ``python -m atari_env.server.app``."""

import os

from atari_env.models import AtariAction, AtariObservation, AtariState
from atari_env.server.atari_environment import AtariEnvironment
from atari_env.server.console import preload
from atari_env.server.defaults import read_defaults
from atari_env.server.game import wiring_for
from atari_env.settings import AtariSettings
from openenv.core.env_server import create_app, serve

_defaults = read_defaults(os.environ)
preload(wiring_for(AtariSettings(**_defaults)))

app = create_app(
    AtariEnvironment,
    AtariAction,
    AtariObservation,
    env_name="atari_env",
    state_cls=AtariState,
    settings=_defaults,
)

if __name__ == "__main__":
    serve(app)
