"""Chess against an engine, a random mover or yourself: the client and its models."""

from chess_env.client import ChessEnv
from chess_env.models import ChessAction, ChessObservation, ChessSettings, ChessState

__all__ = ["ChessAction", "ChessEnv", "ChessObservation", "ChessSettings", "ChessState"]
