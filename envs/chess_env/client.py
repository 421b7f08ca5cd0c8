"""The chess client, and the worked example of ``EnvClient``'s three hooks."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from chess_env.models import ChessAction, ChessObservation, ChessState
from openenv.core import EnvClient, StepResult
from openenv.core.inputs import decode_text


class ChessEnv(EnvClient[ChessAction, ChessObservation, ChessState]):
    """A session on a chess server, this project's or OpenEnv's.

    It takes the arguments of ``EnvClient``. ``reset`` takes a ``seed``, a ``fen`` or a ``pgn``, and
    the fields of ``ChessSettings``. ``step`` takes a ``ChessAction``. Each returns a result with a
    ``ChessObservation``, whose ``error`` says why a move was refused. A bad setting or position, or
    a step outside a game, raises ``InvalidRequest``.

    ``EnvClient`` would derive all three hooks from the type arguments. They are written out to show
    what each one receives and returns.
    """

    if not TYPE_CHECKING:  # The signature is the base's.

        def reset(self, **options):
            """Start a game. A ``Path`` as ``openings`` is read here, and its text is sent."""
            if isinstance(path := options.get("openings"), Path):
                options["openings"] = decode_text(path.expanduser().read_bytes())
            return super().reset(**options)

    def _step_payload(self, action: ChessAction) -> dict[str, Any]:
        """Turn an action into the fields that the server validates."""
        # Validation also lets a caller pass {"move": "e2e4"}.
        return ChessAction.model_validate(action).model_dump(exclude_defaults=True)

    def _parse_result(self, payload: dict[str, Any]) -> StepResult[ChessObservation]:
        """Turn the reply to a reset, step or restore into a typed result."""
        # These three travel beside the observation, not in it. OpenEnv sends no `truncated`.
        outcome = {
            "reward": payload.get("reward"),
            "done": payload.get("done", False),
            "truncated": payload.get("truncated", False),
        }
        observation = ChessObservation.model_validate({**payload["observation"], **outcome})
        return StepResult(observation, metadata=payload.get("metadata"), **outcome)

    def _parse_state(self, payload: dict[str, Any]) -> ChessState:
        """Turn the reply to ``state()`` into a typed state."""
        return ChessState.model_validate(payload)
