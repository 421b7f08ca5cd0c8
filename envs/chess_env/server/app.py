"""The chess server: ``python -m chess_env.server.app``."""

from chess_env.models import ChessAction, ChessObservation, ChessState
from chess_env.server.chess_environment import ChessEnvironment
from chess_env.server.defaults import default_settings
from openenv.core.env_server import create_app, serve

app = create_app(
    ChessEnvironment,
    ChessAction,
    ChessObservation,
    env_name="chess_env",
    state_cls=ChessState,
    settings=default_settings(),
)

if __name__ == "__main__":
    serve(app)
