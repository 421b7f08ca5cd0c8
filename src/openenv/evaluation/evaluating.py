"""``evaluate``: from a target, a player and tasks to a folder of rollouts with their summary."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import itertools
import json
import os
import urllib.parse
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from openenv.adapters.endings import MAX_REFUSALS
from openenv.adapters.model_tools import introduction, list_tools, player_action
from openenv.core.client.pending import finish
from openenv.core.client_flows import ClientFlows
from openenv.core.connecting import built_with, connect
from openenv.core.containers.runtime.base import Provider
from openenv.core.env.description import ServedDescription
from openenv.core.generic_client import GenericEnvClient
from openenv.core.loading.own_python import Python, Requires, with_python
from openenv.core.loading.targets import is_remote
from openenv.core.protocol.plain import to_plain
from openenv.errors import InvalidRequest
from openenv.evaluation import folder
from openenv.evaluation.chat import Interface
from openenv.evaluation.code import Digests, ask_servers, code_digests, with_servers
from openenv.evaluation.model import Model, ModelClient, api_key
from openenv.evaluation.others import Who, refuse_pictures, refuse_seats, resolve_others
from openenv.evaluation.policies import Policy, load_policy
from openenv.evaluation.report import report_lines
from openenv.evaluation.rollouts import Plan, Rollouts, fingerprint
from openenv.evaluation.summary import summarise
from openenv.evaluation.tasks import Task, matched, read_tasks, split_tasks

Target = str | os.PathLike[str] | Sequence[str] | GenericEnvClient
Tasks = int | str | os.PathLike[str] | Iterable[Task] | Callable[[], Iterable[Task]]

_DEFAULT_CAPACITY = 256


def evaluate(
    target: Target,
    out: str | os.PathLike[str],
    player: Model | Policy | str | None = None,
    *,
    seat: str | None = None,
    others: Who | None = None,
    tasks: Tasks | None = None,
    split: str | None = None,
    limit: int | None = None,
    rollouts: int = 1,
    concurrency: int | None = None,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    max_refusals: int = MAX_REFUSALS,
    pass_threshold: float = 1.0,
    step_timeout: float | None = None,
    reward_on_timeout: float | None = None,
    reward_on_error: float | None = None,
    keep_state: bool = False,
    same_code: bool = False,
    token: str | None = None,
    env_vars: Mapping[str, str] | None = None,
    python: Python = None,
    requires: Requires = None,
    provider: Provider | None = None,
) -> dict[str, Any]:
    """Play every task several times, and write the rollouts, a summary and a report.

    The same call resumes: it plays only the rollouts that are missing or ended in an error.

    Args:
        target: As for ``openenv.make``, or the URLs of replicas, or a generic client. The
            sessions spread over the replicas of that client's provider, and it stays open.
        out: The evaluation's folder.
        player: A ``Model``, a policy or its ``module:function``. The default plays at random.
        seat: In a game of several agents, the one that the player is. By default, each in turn.
        others: Who plays the rest: ``"random"``, ``"self"``, ``"model:NAME"`` at the player's
            endpoint, a ``Model``, a policy or its ``module:function``. A model needs it. For any
            other player the default is ``"self"``.
        tasks: A number of seeds, a JSONL or CSV file, or dicts of reset options, each with an
            optional ``prompt``. A function that yields the dicts is read as a stream, twice.
        split: Play this split of the environment's own tasks instead.
        limit: Play only the first tasks.
        rollouts: How often to play each task, from the same start.
        concurrency: Rollouts at once. The default is 16 for a model, and otherwise 1.
        seed: Task ``i`` has the seed ``seed + i``, unless it has its own.
        options: Reset options for every task. A task's own win.
        max_steps: Stop a rollout there. The default is 100 for a model, and otherwise a million.
        max_refusals: So many refused actions in a row are a forfeit.
        pass_threshold: The least return that passes, for pass@k.
        step_timeout: Seconds until a server that is started here kills a step.
        reward_on_timeout: The return after a step's timeout. The default is the rewards so far.
        reward_on_error: The return after the environment's exception. The default is an error.
        keep_state: Put each rollout's last ``state()`` in its row.
        same_code: Resume though the code has changed or is unknown, as that alters no score.
        token: The server's bearer token.
        env_vars: Variables for a server that is started.
        python: As for ``openenv.make``.
        requires: As for ``openenv.make``.
        provider: What starts the target's servers, such as a ``SlurmProvider``. They are stopped
            at the end. A run may be resumed under another provider.

    Returns:
        What ``summary.json`` holds. Its ``errors`` counts the rollouts that broke.

    Raises:
        InvalidRequest: An argument or a task is malformed, or ``out`` holds other settings
            or other code.
        OpenEnvError: No further rollout could succeed. Those that finished are kept.
    """
    target = with_python(target, python, requires)
    model = player if isinstance(player, Model) else None
    policy = load_policy(player) if isinstance(player, str) else player
    waits = model or isinstance(others, Model) or str(others).startswith("model:")
    concurrency = (16 if waits else 1) if concurrency is None else concurrency
    max_steps = (100 if model else 1_000_000) if max_steps is None else max_steps
    options, directory = dict(options or {}), Path(out).expanduser()
    if min(rollouts, concurrency, max_steps, max_refusals) < 1:
        raise InvalidRequest("rollouts, concurrency, max_steps and max_refusals must be 1 or more.")
    if "seed" in options:
        raise InvalidRequest("Every task would have that seed. Give the first one, as --seed.")
    if tasks is not None and split is not None:
        raise InvalidRequest("Give tasks or a split, not both.")
    if provider is not None and _server_name(target) == _A_SERVER:
        raise InvalidRequest("A provider starts one target, not a URL. Give it replicas.")
    client = ModelClient(model) if model else None
    variables = {"OPENENV_MAX_SESSIONS": str(max(_DEFAULT_CAPACITY, 2 * concurrency + 1))}
    variables |= built_with(target, options)
    if step_timeout is not None:
        if _server_name(target) == _A_SERVER:
            raise InvalidRequest("A running server has its own --step-timeout. Set it there.")
        variables["OPENENV_STEP_TIMEOUT"] = str(step_timeout)
    arrays = model is None or model.images
    with contextlib.closing(
        _connect(target, token, variables | dict(env_vars or {}), arrays, provider).sync()
    ) as env:
        description = env.describe()
        refuse_seats(description, seat, others)
        rest = None if description.agents is None else resolve_others(others, policy)
        about, interface = introduction(env) if waits else "", None
        if description.agents is not None:
            refuse_pictures(model)
            refuse_pictures(rest)
        if model:
            tools = list_tools(env, player_action(env, options))
            interface = Interface(model, tools, about, description.code_block)
        source = _task_source(
            split_tasks(env, split, description) if split is not None else tasks, description, limit
        )
        code = _code(env.async_client, target, provider, same_code, policy=player, others=others)
        if versions := description.versions:
            code["benchmark"] = {f"version of {name}": one for name, one in versions.items()}
        env.disconnect()  # Its place on the server is a rollout's.
        settings = {
            "target": _server_name(target),
            "environment": description.name or "environment",
            "server_settings": {k: _brief(v) for k, v in to_plain(description.settings).items()},
            "options": to_plain(options),
            "model": _model_settings(model) if model else None,
            "tools": interface.offered if interface else None,
            "policy": None if model else _policy_name(player),
            **(
                {"seat": seat, "others": _others_settings(others, rest)}
                if description.agents
                else {}
            ),
            "tasks": _checked(source()),
            "rollouts": rollouts,
            "seed": seed,
            "max_steps": max_steps,
            "max_refusals": max_refusals,
            "step_timeout": step_timeout,
            "reward_on_timeout": reward_on_timeout,
            "reward_on_error": reward_on_error,
            "keep_state": keep_state,
        }
        named = description.episode_options
        plan = Plan(
            tasks=source,
            options=options,
            seed=seed if "seed" in named or not named else None,
            rollouts=rollouts,
            concurrency=concurrency,
            max_steps=max_steps,
            max_refusals=max_refusals,
            policy=None if isinstance(policy, Model) else policy,
            model=(client, interface) if client and interface else None,
            seat=seat,
            others=rest,
            about=about,
            reward_on_timeout=reward_on_timeout,
            reward_on_error=reward_on_error,
            keep_state=keep_state,
        )
        secrets = _secrets([model, rest], token or getattr(provider, "token", None))
        writer = folder.FolderWriter(directory, settings, secrets, code, same_code)
        with contextlib.closing(writer):
            try:
                _play(env.async_client, plan, writer, settings["tasks"]["count"] * rollouts)
            finally:
                summary = _sum_up(directory, pass_threshold)
    if unlike := summary["tasks_with_different_starts"]:
        warnings.warn(
            f"The rollouts of {len(unlike):,} of the tasks, such as task {unlike[0]}, had "
            "different starts: they were not forked, and the seed does not fix the observation.",
            stacklevel=2,
        )
    if over := summary.get("tasks_over_at_reset"):
        warnings.warn(
            f"{len(over):,} of the tasks, such as task {over[0]}, ended before the player could "
            "act, and still count in its score. Check their reset options.",
            stacklevel=2,
        )
    return summary


_A_SERVER = "a running server"


def _server_name(target: Target) -> str:
    """Name the target without a URL, which may hold a secret and may change between runs."""
    if isinstance(target, str | os.PathLike) and "://" not in os.fspath(target):
        return os.path.normpath(target)
    return _A_SERVER


def _connect(
    target: Target,
    token: str | None,
    variables: dict[str, str],
    arrays: bool,
    provider: Provider | None,
) -> GenericEnvClient:
    if isinstance(target, GenericEnvClient):
        return ClientFlows(target).sibling()
    if isinstance(target, str | os.PathLike):
        return connect(target, env_vars=variables, token=token, arrays=arrays, provider=provider)
    urls = collections.deque(target)
    if not urls or not all("://" in url for url in urls):
        raise InvalidRequest("Several targets must all be URLs, of replicas of one environment.")

    def in_turn() -> list[str]:
        urls.rotate(-1)
        return list(urls.copy())

    return GenericEnvClient(in_turn, token=token or os.environ.get("OPENENV_TOKEN"), arrays=arrays)


def _code(
    client: GenericEnvClient,
    target: Target,
    provider: Provider | None,
    same_code: bool,
    **players: object,
) -> dict[str, Digests]:
    code = code_digests(target, **players)
    elsewhere = not isinstance(target, str | os.PathLike) or is_remote(os.fspath(target))
    # A provider may start an image that was built from other files than those here.
    if not (elsewhere or provider) or (session := ClientFlows(client).session) is None:
        return code
    replicas = target if isinstance(target, Sequence) and not isinstance(target, str) else ()
    if len(said := ask_servers(session, replicas)) > 1 and not same_code:
        raise InvalidRequest(
            "The replicas do not all say that they run the same code. Start them again from the "
            "same files. If the difference cannot alter a score, add --same-code."
        )
    return with_servers(code, said)


def _task_source(
    tasks: Tasks | None, description: ServedDescription, limit: int | None
) -> Callable[[], Iterator[Task]]:
    given = 1 if tasks is None else tasks
    if isinstance(given, str | os.PathLike):
        given = read_tasks(Path(given), description)
    elif isinstance(given, Iterator):
        given = list(itertools.islice(given, limit))

    def source() -> Iterator[Task]:
        if isinstance(given, int):
            return itertools.islice(itertools.repeat({}, given), limit)
        chosen = itertools.islice(given() if callable(given) else given, limit)
        return (matched(task, description) for task in chosen)

    return source


def _checked(tasks: Iterable[Task]) -> dict[str, Any]:
    """Refuse malformed tasks before any is played, and return their count and digest."""
    count, digest = 0, hashlib.sha256()
    for task in tasks:
        if not isinstance(task, Mapping):
            raise InvalidRequest(f"Task {count} is not a dict of reset options.")
        if not _is_prompt(task.get("prompt") or ""):
            raise InvalidRequest(
                f"The prompt of task {count} must be text, or a list of messages that each have a "
                "role and a content."
            )
        digest.update(fingerprint({k: v for k, v in task.items() if v is not None}).encode())
        count += 1
    if not count:
        raise InvalidRequest("There are no tasks to play.")
    return {"count": count, "digest": digest.hexdigest()[:16]}


def _is_prompt(prompt: Any) -> bool:
    def is_content(content: Any) -> bool:
        parts = isinstance(content, list) and all(isinstance(one, dict) for one in content)
        return parts or isinstance(content, str)

    if not isinstance(prompt, list):
        return isinstance(prompt, str)
    return all(
        isinstance(one, dict)
        and isinstance(one.get("role"), str)
        and is_content(one.get("content"))
        for one in prompt
    )


def _brief(value: Any) -> Any:
    return fingerprint(value) if len(str(value)) > 1000 else value


def _model_settings(model: Model) -> dict[str, Any]:
    kept = ("name", "request", "system", "tools", "extract", "images")
    return {name: to_plain(getattr(model, name)) for name in kept}


def _others_settings(given: Who | None, others: Model | Policy | None) -> str | dict[str, Any]:
    if given is None or given == "self":
        return "random" if others is None else "self"
    return _model_settings(others) if isinstance(others, Model) else _policy_name(given)


def _policy_name(policy: object) -> str:
    if policy is None or isinstance(policy, str):
        return policy or "random"
    named: Any = policy if hasattr(policy, "__qualname__") else type(policy)
    return f"{named.__module__}:{named.__qualname__}"


def _secrets(players: Sequence[object], token: str | None) -> list[str | None]:
    """An environment inherits this process's variables, so a model's code could print them."""
    variables = [os.environ.get(name, "").strip() for name in ("OPENAI_API_KEY", "OPENENV_TOKEN")]
    models = [one for one in players if isinstance(one, Model)]
    passwords = [urllib.parse.urlsplit(one.url).password for one in models]
    return [token, *variables, *map(api_key, models), *passwords]


def _play(root: GenericEnvClient, plan: Plan, writer: folder.FolderWriter, total: int) -> None:
    done, errors = len(writer.finished), 0
    with tqdm(total=total, initial=done, unit="rollout", disable=None, leave=False) as bar:

        def keep(row: folder.Row) -> None:
            nonlocal errors
            writer.append(row)
            if row["status"] == "error":
                errors += 1
                bar.set_postfix_str(f"errors: {errors:,}", refresh=False)
            bar.update()

        finish(Rollouts(root, plan, keep).play(writer.finished))


def _sum_up(directory: Path, threshold: float) -> dict[str, Any]:
    settings = folder.read_header(directory)["settings"]
    summary, tasks = summarise(folder.read_rollouts(directory), settings, threshold)
    with folder.replacing(directory / folder.SUMMARY_NAME) as file:
        print(json.dumps(summary, indent=2), file=file)
    with folder.replacing(directory / folder.REPORT_NAME) as file:
        for line in report_lines(summary, settings, tasks, folder.read_rollouts(directory)):
            print(line, file=file)
    return summary
