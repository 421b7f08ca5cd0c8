"""RLlib's single-agent env runner, with its episodes in its checkpoints."""

from __future__ import annotations

import copy
import logging
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from openenv.errors import InvalidRequest, OpenEnvError, Unsupported

VERSION = 1
#: The key of a runner's state under which the episodes are.
EPISODES = "openenv"

_log = logging.getLogger("openenv")


def _state_of(episode: Any) -> dict[str, Any]:
    state: dict[str, Any] = episode.get_state()
    # It leaves a buffer that holds only a lookback as an object, which `from_state` cannot read.
    outputs = {key: one.get_state() for key, one in episode.extra_model_outputs.items()}
    return state | {"extra_model_outputs": outputs}


class ServedEnvRunner(SingleAgentEnvRunner):  # type: ignore[misc]
    """An env runner whose state holds its vector and the episodes that are under way."""

    #: For an algorithm's local runner, the ``EnvRunnerGroup`` whose episodes it saves and loads.
    group: Any = None

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        if config.is_multi_agent or config.output or not config.enable_env_runner_and_connector_v2:
            raise Unsupported(
                "A served vector needs RLlib's new API stack, with one agent and no offline output."
            )
        super().__init__(config=config, **kwargs)

    def make_env(self) -> None:
        super().make_env()
        # Loading a vector would replace its settings, and undo a change to the config in silence.
        shared = sorted(self.env.unwrapped.description.settings.items())
        self._settings = repr((shared, self.config.env_config.get("member_settings")))

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> dict[str, Any]:
        """Return RLlib's state, and the episodes of this runner or of all that it speaks for."""
        state: dict[str, Any] = super().get_state(
            components, not_components=not_components, **kwargs
        )
        # An evaluation starts new episodes each time.
        if self.config.in_evaluation or not self._check_component(
            EPISODES, components, not_components
        ):
            return state
        own = [self.save_episodes()] if self.env is not None else []
        others = self._ask_others(lambda runner: runner.save_episodes())
        if not own and self.group is None:
            _log.warning(
                "The checkpoint lacks the remote runners' episodes, since the callback "
                "on_algorithm_init was replaced. Call configure after config.callbacks."
            )
        for why in {one["refused"] for one in own + others if "refused" in one}:
            _log.warning("The checkpoint lacks the episodes that are under way. %s", why)
        return state | {EPISODES: {"version": VERSION, "runners": own + others}}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Load RLlib's state, and go on with the saved episodes."""
        saved = None if self.config.in_evaluation else state.get(EPISODES)
        if saved is not None and saved["version"] != VERSION:
            raise InvalidRequest(
                f"The episodes are in version {saved['version']!r}, and this release reads "
                f"{VERSION}. Nothing was changed."
            )
        super().set_state(state)
        if saved is None:
            return
        by_index = {one["index"]: one for one in saved["runners"]}

        def load(runner: ServedEnvRunner) -> str | None:
            return runner.load_episodes(by_index.get(runner.worker_index or 0))

        own = [load(self)] if self.env is not None else []
        for why in {*own, *self._ask_others(load)} - {None}:
            _log.warning("A runner starts new episodes, and not the checkpoint's. %s", why)

    def _ask_others(self, ask: Any) -> list[Any]:
        def answer(runner: ServedEnvRunner) -> Any:
            try:
                return ask(runner)
            except OpenEnvError as error:  # RLlib would only log it, and restart the runner.
                return error

        if self.group is None:
            return []
        answers: list[Any] = self.group.foreach_env_runner(answer, local_env_runner=False)
        for one in answers:
            if isinstance(one, OpenEnvError):
                raise one
        return answers

    def save_episodes(self) -> dict[str, Any]:
        """Return this runner's episodes, or why it cannot, which must not cost the weights."""
        envs = self.env.unwrapped
        saved = {"index": self.worker_index or 0, "num_envs": self.num_envs}
        saved |= {"name": envs.description.name, "settings": self._settings}
        saved |= {"torch": torch.get_rng_state().numpy()}
        if self._needs_initial_reset and self._seed is not None:
            return saved | {"vector": None}  # The next sample seeds every environment.
        try:
            vector = envs.state_dict()
        except (InvalidRequest, Unsupported) as error:
            return saved | {"refused": str(error)}
        if self._needs_initial_reset:
            return saved | {"vector": vector}
        earlier = self._ongoing_episodes_for_metrics
        under_way = {
            "episodes": [_state_of(one) for one in self._ongoing_episodes],
            # Their earlier chunks have been handed out, and are kept only for the metrics.
            "rewards": [
                [float(reward) for chunk in earlier.get(one.id_, ()) for reward in chunk.rewards]
                for one in self._ongoing_episodes
            ],
            "to_module": convert_to_numpy(self._cached_to_module, reduce_type=False),
            "shared": self._shared_data,
        }
        return saved | {"vector": vector, "under_way": copy.deepcopy(under_way)}

    def load_episodes(self, saved: Mapping[str, Any] | None) -> str | None:
        """Undo ``save_episodes``, or return why they are not this runner's to go on with."""
        envs = self.env.unwrapped
        if saved is None:
            return "The checkpoint had fewer runners."
        if "refused" in saved:
            return str(saved["refused"])
        if saved["num_envs"] != self.num_envs:
            return f"It has {self.num_envs} environments, and the checkpoint {saved['num_envs']}."
        if (saved["name"], saved["settings"]) != (envs.description.name, self._settings):
            return "Its environment or its settings are not the checkpoint's."
        if saved["vector"] is not None:
            envs.load_state_dict(saved["vector"])
        torch.set_rng_state(torch.tensor(saved["torch"]))
        self._needs_initial_reset = "under_way" not in saved
        if not self._needs_initial_reset:
            self._go_on(**copy.deepcopy(saved["under_way"]))
        return None

    def _go_on(self, episodes: list[Any], rewards: list[Any], to_module: Any, shared: Any) -> None:
        self._ongoing_episodes = [SingleAgentEpisode.from_state(one) for one in episodes]
        self._ongoing_episodes_for_metrics = defaultdict(list)
        for episode, earned in zip(self._ongoing_episodes, rewards, strict=True):
            if earned:
                blanks = {"observations": [0] * (len(earned) + 1), "actions": [0] * len(earned)}
                chunk = SingleAgentEpisode(
                    episode.id_, rewards=earned, len_lookback_buffer=0, **blanks
                )
                self._ongoing_episodes_for_metrics[episode.id_].append(chunk)
        self._done_episodes_for_metrics.clear()
        self._shared_data = shared
        self._cached_to_module = to_module and convert_to_torch_tensor(to_module, self._device)
