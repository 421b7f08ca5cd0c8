"""The chess server: ``python -m chess_env.server.app``."""

import functools
from pathlib import Path

from chess_env.models import ChessAction, ChessObservation, ChessState
from chess_env.server.chess_environment import ChessEnvironment, default_openings, default_settings
from openenv.core.env_server import serve
from openenv.core.env_server.web_interface import create_web_interface_app

app = create_web_interface_app(
    functools.partial(ChessEnvironment, default_openings()),
    ChessAction,
    ChessObservation,
    env_name="chess_env",
    state_cls=ChessState,
    settings=default_settings(),
    view=Path(__file__).with_name("view"),
)

if __name__ == "__main__":
    serve(app)
