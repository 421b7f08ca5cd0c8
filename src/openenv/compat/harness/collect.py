"""Collects rollouts into OpenEnv's ``results.jsonl``. ``openenv eval`` has its own format."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import json
import logging
import os
import statistics
import threading
import warnings
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from openenv._hints import missing_extra
from openenv.compat.harness.adapters import HarnessAdapter, play_and_verify
from openenv.compat.harness.records import (
    HarnessRolloutResult,
    HarnessRunLimits,
    Json,
    Message,
    ModelStep,
    ModelStepResult,
    VerifyResult,
    as_listed,
    final_reward,
    plain_trace,
)
from openenv.compat.harness.sessions import ResourceSessionFactory
from openenv.compat.llm_client import LLMClient, with_system
from openenv.core._util.text_files import read_text
from openenv.core.env.tool_models import Tool

__all__ = [
    "METADATA_FILENAME",
    "README_FILENAME",
    "RESULTS_FILENAME",
    "CollectResult",
    "CollectRunner",
    "EpisodeRecord",
    "RolloutSerializer",
    "build_dataset_readme",
    "build_model_step",
    "push_to_hf_hub",
]

RESULTS_FILENAME, METADATA_FILENAME, README_FILENAME = "results.jsonl", "metadata.json", "README.md"
_SAMPLING = {"max_tokens", "temperature", "top_p"}


@dataclass
class EpisodeRecord:
    """One line of the results."""

    episode_id: str
    messages: list[Message]
    reward: float
    done: bool
    tool_trace: list[Json]
    metrics: Json
    verify_metrics: Json
    artifacts: Json
    task: Any = None
    extra: Json = field(default_factory=dict)

    @classmethod
    def from_rollout(
        cls,
        episode_id: str,
        rollout: HarnessRolloutResult,
        verify: VerifyResult,
        task: Any = None,
        extra: Json | None = None,
    ) -> Self:
        """Join a rollout and its verdict. It raises ``ValueError`` unless they have one reward."""
        return cls(
            episode_id,
            list(rollout.messages),
            final_reward(rollout, verify),
            bool(rollout.done or verify.done),
            plain_trace(rollout),
            dict(rollout.metrics),
            dict(verify.metrics),
            dict(verify.artifacts),
            task,
            dict(extra or {}),
        )

    def to_dict(self) -> Json:
        """Return the fields as JSON's types. Any other value becomes its text."""
        fields: Json = json.loads(json.dumps(asdict(self), default=str))
        return fields


class RolloutSerializer:
    """The files of one collection, in ``output_dir``."""

    def __init__(self, output_dir: Path | str) -> None:
        self.output_dir = Path(output_dir)
        self.results_path = self.output_dir / RESULTS_FILENAME
        self.metadata_path = self.output_dir / METADATA_FILENAME

    def write_episode(self, record: EpisodeRecord) -> None:
        """Append a line to the results. It raises ``ValueError`` if their last one is cut off."""
        self.output_dir.mkdir(parents=True, exist_ok=True)
        with self.results_path.open("a+b") as results:
            results.seek(max(results.seek(0, os.SEEK_END) - 1, 0))
            if results.read() not in (b"", b"\n"):
                self.collected_episode_ids()
                results.write(b"\n")
            results.write(f"{json.dumps(record.to_dict())}\n".encode())

    def write_metadata(self, metadata: Json) -> None:
        """Replace what is noted about the whole run."""
        self.output_dir.mkdir(parents=True, exist_ok=True)
        self.metadata_path.write_text(json.dumps(metadata, indent=2, default=str))

    def collected_episode_ids(self) -> set[str]:
        """Return the ids in the results. A damaged line raises ``ValueError``, with its number."""
        if not self.results_path.exists():
            return set()
        with self.results_path.open("rb") as results:
            return {self._id_in(line, n) for n, line in enumerate(results, 1) if line.strip()}

    def _id_in(self, line: bytes, number: int) -> str:
        with contextlib.suppress(ValueError):
            match json.loads(line.decode("utf-8-sig")):
                case {"episode_id": str(found)}:
                    return found
        raise ValueError(
            f"{self.results_path}:{number} is not a JSON object in UTF-8 with an episode_id. "
            "Mend that line, or delete it."
        )


@dataclass
class CollectResult:
    """The counts of one run. The mean and the share of rewards above 0 are of what it kept."""

    num_collected: int
    num_skipped: int
    num_dropped: int
    num_failed: int
    episode_ids: list[str]
    avg_reward: float
    success_rate: float


class CollectRunner:
    """Plays episodes one after another, each with the next of ``tasks``, and writes them."""

    def __init__(
        self,
        *,
        session_factory: ResourceSessionFactory[Any],
        harness_adapter: HarnessAdapter,
        serializer: RolloutSerializer,
        tasks: Iterable[Any] | None = None,
        limits: HarnessRunLimits | None = None,
    ) -> None:
        self._factory, self._adapter, self._files = session_factory, harness_adapter, serializer
        self._tasks = itertools.chain(() if tasks is None else tasks, itertools.repeat(None))
        self._limits = limits

    def run(
        self,
        *,
        model_step: ModelStep,
        num_episodes: int,
        episode_id_prefix: str = "ep",
        resume: bool = True,
        should_keep: Callable[[EpisodeRecord], bool] | None = None,
    ) -> CollectResult:
        """Play the episodes that the results lack. One that raises is logged and counted.

        Without ``resume``, earlier results are renamed, and every episode is played.
        """
        if not resume:
            _set_aside(self._files.results_path)
        ids = [f"{episode_id_prefix}-{number:06}" for number in range(num_episodes)]
        earlier = self._files.collected_episode_ids().intersection(ids)
        counts = CollectResult(0, len(earlier), 0, 0, ids, 0.0, 0.0)
        rewards = []
        for episode_id, task in zip(tqdm(ids, disable=None), self._tasks, strict=False):
            if episode_id in earlier:
                continue
            try:
                record = self._play(model_step, episode_id, task)
            except Exception as error:
                logging.getLogger("openenv").error("The episode %s failed: %r", episode_id, error)
                counts.num_failed += 1
                continue
            if should_keep is None or should_keep(record):
                self._files.write_episode(record)
                rewards.append(record.reward)
            else:
                counts.num_dropped += 1
        if rewards:
            counts.num_collected, counts.avg_reward = len(rewards), statistics.fmean(rewards)
            counts.success_rate = statistics.fmean(reward > 0 for reward in rewards)
        return counts

    def _play(self, model_step: ModelStep, episode_id: str, task: Any) -> EpisodeRecord:
        with contextlib.closing(self._factory.create(task=task, episode_id=episode_id)) as session:
            played = play_and_verify(self._adapter, model_step, session, self._limits)
        return EpisodeRecord.from_rollout(episode_id, *played, task)


def _set_aside(results: Path) -> None:
    if results.exists():
        names = (results.with_suffix(f".{number}.bak.jsonl") for number in itertools.count(1))
        kept = results.rename(next(name for name in names if not name.exists()))
        warnings.warn(f"This run moved existing results file to {kept}.", RuntimeWarning, 3)


@functools.cache
def _loop_of(process_id: int) -> asyncio.AbstractEventLoop:
    """A user's own ``LLMClient`` may keep connections, which belong to one loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="openenv-model", daemon=True).start()
    return loop


def build_model_step(llm_client: LLMClient, *, system_prompt: str | None = None) -> ModelStep:
    """Return a blocking ``ModelStep`` that asks ``llm_client``. It reports no tokens."""

    def model_step(messages: list[Message], tools: list[Tool], sampling: Json) -> ModelStepResult:
        if unknown := ", ".join(sorted(sampling.keys() - _SAMPLING)):
            warnings.warn(f"Dropping unsupported sampling keys: {unknown}", RuntimeWarning, 2)
        asking = llm_client.complete_with_tools(
            messages=with_system(messages, system_prompt),
            tools=list(map(as_listed, tools)),
            **{name: sampling[name] for name in sampling.keys() & _SAMPLING},
        )
        answer = asyncio.run_coroutine_threadsafe(asking, _loop_of(os.getpid()))
        return ModelStepResult(answer.result())

    return model_step


def build_dataset_readme(output_dir: Path | str) -> str:
    """Return a dataset card, which tells the Hub to read the results and not the metadata."""
    files = RolloutSerializer(output_dir)
    about = json.loads(read_text(files.metadata_path)) if files.metadata_path.exists() else {}
    fields = ", ".join(f"`{name}`" for name in EpisodeRecord.__annotations__)
    return (
        "---\nconfigs:\n- config_name: default\n  data_files:\n  - split: train\n"
        f'    path: "{RESULTS_FILENAME}"\n---\n\n# OpenEnv rollouts\n\n'
        f"- **Episodes:** {len(files.collected_episode_ids())}\n"
        + "".join(f"- {_code(name)}: {_code(value)}\n" for name, value in about.items())
        + f"\n## Schema\n\nA row is an episode, with the fields {fields}.\n"
    )


def _code(value: Any) -> str:
    return f"`{' '.join(str(value).replace('`', ' ').split())}`"


def push_to_hf_hub(
    output_dir: Path | str,
    repo_id: str,
    *,
    private: bool = False,
    commit_message: str | None = None,
    token: str | None = None,
) -> str:
    """Write the dataset card, upload the whole folder to the Hub, and return the dataset's URL."""
    files = RolloutSerializer(output_dir)
    if not files.results_path.exists():
        raise FileNotFoundError(f"There is nothing to push: {files.results_path} is missing.")
    try:
        from huggingface_hub import HfApi
    except ModuleNotFoundError:
        raise ImportError(missing_extra("push_to_hf_hub", "hub")) from None
    (files.output_dir / README_FILENAME).write_text(build_dataset_readme(output_dir), "utf-8")
    hub, message = HfApi(token=token), f"Upload {len(files.collected_episode_ids())} episodes"
    hub.create_repo(repo_id=repo_id, repo_type="dataset", private=private, exist_ok=True)
    hub.upload_folder(
        repo_id=repo_id,
        repo_type="dataset",
        folder_path=str(files.output_dir),
        commit_message=commit_message or message,
    )
    return f"https://huggingface.co/datasets/{repo_id}"
