"""The Atari server: ``python -m atari_env.server.app``."""

import os
from pathlib import Path

from atari_env.models import AtariAction, AtariObservation, AtariState
from atari_env.server.atari_environment import AtariEnvironment, read_defaults
from atari_env.server.console import preload
from atari_env.server.game import console_config
from atari_env.server.native import kernels
from atari_env.settings import AtariSettings
from openenv.core.env_server import serve
from openenv.core.env_server.web_interface import create_web_interface_app

try:
    _defaults = read_defaults(os.environ)
except ValueError as error:
    if __name__ == "__main__":
        raise SystemExit(str(error)) from None
    raise

# Sessions are forked from this process, so what is built here is built once and shared.
_settings = AtariSettings(**_defaults)
preload(console_config(_settings))
if _settings.screen_size:
    kernels()

app = create_web_interface_app(
    lambda: AtariEnvironment(**_defaults),
    AtariAction,
    AtariObservation,
    env_name="atari_env",
    state_cls=AtariState,
    view=Path(__file__).with_name("view"),
)

if __name__ == "__main__":
    serve(app)
