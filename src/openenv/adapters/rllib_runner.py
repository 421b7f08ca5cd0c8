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
from ray.rllib.utils import force_list
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from openenv.errors import InvalidRequest, OpenEnvError, Unsupported

VERSION = 1
#: The key of a runner's state under which the episodes are.
EPISODES = "openenv"
#: The key of ``env_config`` that says whether checkpoints have episodes.
RESUME = "resume_episodes"

_log = logging.getLogger("openenv")


def _state_of(episode: Any) -> dict[str, Any]:
    state: dict[str, Any] = episode.get_state()
    # It leaves a buffer that holds only a lookback as an object, which `from_state` cannot read.
    outputs = {key: one.get_state() for key, one in episode.extra_model_outputs.items()}
    return state | {"extra_model_outputs": outputs}


def _obstacle(saved: Mapping[int, Any], present: Mapping[int, Any]) -> str | None:
    """Return why these runners cannot go on with the saved ones' episodes, if they cannot."""
    if saved.keys() != present.keys():
        return f"It has those of the runners {sorted(saved)}, and these are {sorted(present)}."
    for index, now in present.items():
        then = saved[index]
        if "refused" in then:
            return str(then["refused"])
        if then["num_envs"] != now["num_envs"]:
            return f"A runner has {now['num_envs']} environments, and had {then['num_envs']}."
        if (then["name"], then["settings"]) != (now["name"], now["settings"]):
            return "The environment or its settings are not the checkpoint's."
    return None


def introduce_runners(*, algorithm: Any, **ignored: Any) -> None:
    """An algorithm saves only its local runner, which therefore speaks for the others."""
    if isinstance(algorithm.env_runner, ServedEnvRunner):
        algorithm.env_runner.group = algorithm.env_runner_group
    elif algorithm.env_runner is None and algorithm.config.env_config.get(RESUME, True):
        raise InvalidRequest("Checkpoints hold episodes only with create_local_env_runner=True.")


class ServedEnvRunner(SingleAgentEnvRunner):  # type: ignore[misc]
    """An env runner whose state holds its vector and the episodes that are under way."""

    #: For an algorithm's local runner, the ``EnvRunnerGroup`` whose episodes it saves and loads.
    group: Any = None

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        if config.is_multi_agent or config.output or not config.enable_env_runner_and_connector_v2:
            raise Unsupported(
                "A served vector needs RLlib's new API stack, with one agent and no offline output."
            )
        # An evaluation starts new episodes each time.
        self._resumes = config.env_config.get(RESUME, True) and not config.in_evaluation
        speaks = self._resumes and config.num_env_runners and not kwargs.get("worker_index")
        if speaks and introduce_runners not in force_list(config.callbacks_on_algorithm_init):
            raise InvalidRequest(
                "Checkpoints would lack the remote runners' episodes, since the callback "
                "on_algorithm_init was replaced. Call configure after config.callbacks."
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
        if not self._resumes or not self._check_component(EPISODES, components, not_components):
            return state
        runners = self._ask_all(lambda runner: runner.save_episodes())
        for why in {one["refused"] for one in runners if "refused" in one}:
            _log.warning(
                "The checkpoint lacks the episodes that are under way, so it will load only with "
                "resume_episodes=False. %s",
                why,
            )
        saved = {"version": VERSION, "runners": runners, "of_group": self.group is not None}
        return state | {EPISODES: saved}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Load RLlib's state, and go on with the saved episodes.

        Raises:
            InvalidRequest: They cannot go on in these runners.
        """
        saved = state.get(EPISODES) if self._resumes else None
        # RLlib gives the local runner's state to one that it has restarted, for the weights.
        if saved is None or (self.worker_index and saved.get("of_group")):
            super().set_state(state)
            return
        if saved["version"] != VERSION:
            raise InvalidRequest(
                f"The episodes are in version {saved['version']!r}, and this release reads "
                f"{VERSION}. Nothing was changed."
            )
        by_index = {one["index"]: one for one in saved["runners"]}
        present = {one["index"]: one for one in self._ask_all(lambda runner: runner.identity())}
        if present and (why := _obstacle(by_index, present)):
            raise InvalidRequest(
                f"The checkpoint's episodes cannot go on. {why} To load its weights and start new "
                "episodes, pass resume_episodes=False to configure, build the algorithm, and call "
                "its restore_from_path."
            )
        super().set_state(state)
        self._ask_all(lambda runner: runner.load_episodes(by_index[runner.worker_index or 0]))

    def _ask_all(self, ask: Any) -> list[Any]:
        """Return the answers of the runners that have environments, this one included."""

        def answer(runner: ServedEnvRunner) -> Any:
            try:
                return ask(runner)
            except OpenEnvError as error:  # RLlib would only log it, and restart the runner.
                return error

        own = [ask(self)] if self.env is not None else []
        if self.group is None:
            return own
        answers: list[Any] = self.group.foreach_env_runner(answer, local_env_runner=False)
        for one in answers:
            if isinstance(one, OpenEnvError):
                raise one
        return own + answers

    def identity(self) -> dict[str, Any]:
        """Return what must be the same in the runner that goes on with this one's episodes."""
        name, index = self.env.unwrapped.description.name, self.worker_index or 0
        return {"index": index, "num_envs": self.num_envs, "name": name, "settings": self._settings}

    def save_episodes(self) -> dict[str, Any]:
        """Return this runner's episodes, or why it cannot, which must not cost the weights."""
        envs = self.env.unwrapped
        saved = self.identity() | {"torch": torch.get_rng_state().numpy()}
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

    def load_episodes(self, saved: Mapping[str, Any]) -> None:
        """Undo ``save_episodes``."""
        if saved["vector"] is not None:
            self.env.unwrapped.load_state_dict(saved["vector"])
        torch.set_rng_state(torch.tensor(saved["torch"]))
        self._needs_initial_reset = "under_way" not in saved
        if not self._needs_initial_reset:
            self._go_on(**copy.deepcopy(saved["under_way"]))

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
