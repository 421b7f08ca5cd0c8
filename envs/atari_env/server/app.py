"""The Atari server: ``python -m atari_env.server.app``."""

import os

from atari_env.models import AtariAction, AtariObservation, AtariState
from atari_env.server.atari_environment import AtariEnvironment
from atari_env.server.console import preload
from atari_env.server.defaults import read_defaults
from atari_env.server.game import wiring_for
from atari_env.server.resize import resizer
from atari_env.settings import AtariSettings
from openenv.core.env_server import create_app, serve

_defaults = read_defaults(os.environ)

# Sessions are forked from this process, so what is built here is built once and shared.
preload(wiring_for(AtariSettings(**_defaults)))
resizer((210, 160), width=84, height=84)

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
