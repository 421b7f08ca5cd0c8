"""Served environments under RLlib, with one vector for each env runner."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from openenv._hints import missing_extra
from openenv.adapters.vector_env import make_vec
from openenv.errors import InvalidRequest, Unsupported
from openenv.vector.opening import Target

try:
    import torch  # noqa: F401
    from ray.rllib.utils import force_list

    from openenv.adapters.rllib_module import PPOModule
    from openenv.adapters.rllib_runner import RESUME, ServedEnvRunner, introduce_runners
except ImportError as error:
    raise Unsupported(missing_extra("This adapter", "rllib")) from error

__all__ = ["PPOModule", "ServedEnvRunner", "configure"]

Config = TypeVar("Config")


@dataclasses.dataclass(frozen=True)
class _Hidden:
    """Tune logs a config's text, which must not show a token."""

    value: Any = dataclasses.field(repr=False)


class _Vector:
    """RLlib takes only a class or a registered name for what makes its environments."""

    def __new__(cls, env_config: Mapping[str, Any]) -> Any:
        given = {k: v.value if isinstance(v, _Hidden) else v for k, v in env_config.items()}
        given.pop(RESUME, None)
        if "num_envs" not in given:
            raise InvalidRequest(
                "A served vector needs the gym_env_vectorize_mode and the env_runner_cls that "
                "configure set. Leave them as they are."
            )
        if "autoreset_mode" in given:
            raise InvalidRequest("RLlib resets at the next step. Leave autoreset_mode out.")
        envs = make_vec(**given)
        if envs.description.agents is not None or envs.description.takes_turns:
            envs.close()
            raise Unsupported(
                "RLlib's single-agent runner would add up every side's rewards as one agent's. "
                "Give the game an opponent, or pass openenv.make_aec or openenv.make_parallel "
                "to RLlib's PettingZoo wrappers."
            )
        return envs


def configure(
    config: Config,
    target: Target | Sequence[Target],
    num_envs: int | None = None,
    *,
    resume_episodes: bool = True,
    **keywords: Any,
) -> Config:
    """Point an ``AlgorithmConfig`` at a served environment, and return it.

    Each env runner gets one vector, and the algorithm's checkpoints hold their episodes.

    Args:
        config: Such as ``PPOConfig()``. It is changed in place.
        target: As for ``openenv.make_vec``.
        num_envs: Each runner's number of environments, if not the config's own.
        resume_episodes: If false, no episodes are saved or loaded, and a restored runner starts
            new ones. If true, a checkpoint whose episodes cannot go on is refused.
        **keywords: The settings and keywords of ``openenv.make_vec``. They go in ``env_config``.

    Raises:
        InvalidRequest: The config has another class of env runner.
    """
    own: Any = config
    runner = own.env_runner_cls or ServedEnvRunner
    if not issubclass(runner, ServedEnvRunner):
        raise InvalidRequest(f"{runner.__name__} must be a subclass of ServedEnvRunner.")
    if isinstance(target, os.PathLike) or (isinstance(target, str) and os.path.isdir(target)):
        target = os.path.abspath(target)  # Ray's actors and Tune's trials run in other folders.
    given = {"target": target, RESUME: resume_episodes, **keywords}
    if callable(target) or str(target).startswith("gym:"):
        given.setdefault("num_workers", 1)  # They share a process under RLlib's own runner too.
    if "client_options" in given:
        given["client_options"] = _Hidden(given["client_options"])
    if any(mark in str(target) for mark in "@?"):
        given["target"] = _Hidden(target)
    own.environment(_Vector, env_config=given)
    own.env_runners(env_runner_cls=runner, gym_env_vectorize_mode="vector_entry_point")
    if num_envs is not None:
        own.env_runners(num_envs_per_env_runner=num_envs)
    at_start = dict.fromkeys([*force_list(own.callbacks_on_algorithm_init), introduce_runners])
    own.callbacks(on_algorithm_init=list(at_start))
    return config
