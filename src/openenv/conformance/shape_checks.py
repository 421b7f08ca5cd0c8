"""Checks that the server says what it is, and that its replies have the shapes it declares."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from typing import Any

import jsonschema
import numpy as np
import referencing
import referencing.exceptions
from jsonschema.protocols import Validator
from pydantic import ValidationError

from openenv.conformance import trajectories
from openenv.conformance.outcomes import Failure, Flaw, Skip
from openenv.conformance.probe import Probe, Result, Subject, brief, episode_id
from openenv.core.env.description import inline_root
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from openenv.evaluation.tasks import split_tasks

#: Zero is among them because `if seed:` ignores it.
_SEEDS = (0, 1, 2)
_ROLES = ("action", "observation", "state")
#: Checking a frame against a schema is slow, so only this much of an episode's JSON is checked.
_CHECKED_CHARACTERS = 300_000


def routes(subject: Subject) -> None:
    """/health and /metadata answer"""
    health = subject.get("/health")
    if not isinstance(health, dict) or health.get("status") != "healthy":
        raise Failure(f"/health returned {brief(health)}.", 'Return {"status": "healthy"}.')
    metadata = subject.get("/metadata")
    if not isinstance(metadata, dict) or not all(
        isinstance(metadata.get(key), str) for key in ("name", "description")
    ):
        raise Failure(
            f"/metadata returned {brief(metadata)}.", "Return a name and a description, as text."
        )


def schemas(subject: Subject) -> None:
    """the action, the observation and the state have valid JSON Schemas"""
    served = subject.get("/schema")
    for role in _ROLES:
        if not isinstance(served, dict) or not isinstance(served.get(role), dict):
            raise Failure(f"/schema has no {role}.", f"Give it a JSON Schema under {role!r}.")
        try:
            _validator(served[role]).check_schema(served[role])
        except jsonschema.SchemaError as error:
            raise Failure(
                f"The {role}'s schema is not valid at {error.json_path}: {error.message[:200]}",
                "Correct that keyword.",
            ) from None
    subject.schemas = {
        role: inline_root(one) if isinstance(one, dict) else one for role, one in served.items()
    }


def _validator(schema: dict[str, Any]) -> Validator:
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    usual = kind.VALIDATORS["type"]

    def check_type(validator: Any, wanted: Any, value: Any, part: dict[str, Any]) -> Any:
        # In JSON, an array with no axes is a bare number.
        is_bare = part.get("format") == "ndarray" and isinstance(value, int | float)
        return () if is_bare else usual(validator, wanted, value, part)

    extended = jsonschema.validators.extend(kind, {"type": check_type})  # type: ignore[no-untyped-call]
    # With a registry of its own, it never fetches a URL that a schema names.
    validator: Validator = extended(schema, registry=referencing.Registry())
    return validator


def _check_fit(schema: dict[str, Any], value: Any, what: str) -> None:
    try:
        error = next(_validator(schema).iter_errors(value), None)
    except referencing.exceptions.Unresolvable as missing:
        problem = f"The schema of {what} refers to {missing.ref}, which it does not define."
        raise Failure(problem, "Put the definition under the schema's own $defs.") from None
    if error is not None:
        place = ".".join(map(str, error.absolute_path))
        message = error.message.replace(repr(error.instance), brief(error.instance))[:200]
        raise Failure(
            f"{what[0].upper()}{what[1:]} does not fit its schema: "
            f"{place + ': ' if place else ''}{message}",
            "Return what the model declares, or correct the model.",
        )


def _has_tools(subject: Subject) -> bool:
    return {"tool_name", "arguments"} <= set(subject.schemas["action"].get("properties", ()))


def _check_observation(subject: Subject, result: Result, call: str) -> None:
    if _has_tools(subject) and "tool_name" not in result["observation"]:
        return  # A tool environment's schema describes only the result of a tool's call.
    schema = subject.schemas["observation"]
    if call == "reset" and isinstance(subject.schemas.get("reset_observation"), dict):
        schema = subject.schemas["reset_observation"]
    beside = {"reward": result.get("reward"), "done": result["done"], "truncated": False}
    listed = {key: one for key, one in beside.items() if key in schema.get("properties", ())}
    _check_fit(schema, listed | result["observation"], f"the observation from {call}")


def reset(subject: Subject) -> str | None:
    """reset starts an episode, with an observation that fits its schema"""
    note = None
    with subject.session(arrays=False) as probe:
        try:
            result = probe.reset(_SEEDS[0])
        except InvalidRequest as error:
            if not (split := _choose_a_task(probe)):
                raise Failure(
                    f"reset was refused: {error}",
                    "Accept seed and episode_id. Give other options defaults, or pass them with "
                    "--set.",
                ) from None
            result = probe.reset(_SEEDS[0])
            note = f"It needs a task, so the checks play the first of the split {split!r}."
    if result["done"]:
        raise Failure(
            "The episode is done as soon as it is reset.", "Return done=False from reset."
        )
    _check_observation(subject, result, "reset")
    return note


def _choose_a_task(probe: Probe) -> str | None:
    """Add the first listed task to the plan, if reset accepts it. Return its split."""
    plan = probe.subject.plan
    with contextlib.suppress(OpenEnvError, Failure, IndexError):
        split = probe.env.splits()[0]
        options = {**split_tasks(probe.env, split, probe.env.describe())[0], **plan.options}
        probe.reset(_SEEDS[0], **options)
        probe.subject.plan = dataclasses.replace(plan, options=options)
        return str(split)
    return None


def description(subject: Subject) -> None:
    """the description names fields that exist, and a picture that it promises is drawn"""
    with subject.session() as probe:
        observation = probe.reset(_SEEDS[0])["observation"]
        try:
            described = probe.call("describe", probe.env.describe)
        except ValidationError as error:
            problem = error.errors()[0]
            raise Failure(
                f"/description is wrong at {'.'.join(map(str, problem['loc']))}: {problem['msg']}",
                "Correct that key, or leave it out.",
            ) from None
    named: list[tuple[str, str | None]] = []
    if legal := described.legal_actions:
        named += [("observation", legal.observation_field), ("action", legal.action_field)]
    if score := described.score:
        named += [("observation", score.observation_field), ("observation", score.final_field)]
    for role, name in named:
        known = {*subject.schemas[role].get("properties", ())}
        known |= observation.keys() if role == "observation" else set()
        if name is not None and name not in known:
            raise Failure(
                f"The description names the field {name!r}, which the {role} does not have.",
                f"In describe(), name one of: {', '.join(sorted(known))}.",
            )
    if legal and not isinstance(observation.get(legal.observation_field), list | np.ndarray):
        raise Failure(
            f"{legal.observation_field} is {brief(observation.get(legal.observation_field))}.",
            "Make it a list of the legal actions.",
        )
    described.schemas = described.schemas or subject.schemas
    subject.description = described
    if described.render_fps is not None and subject.is_binary:
        try:
            with subject.session() as probe:
                probe.reset(_SEEDS[0])
                _check_picture(probe)
        except Failure as failure:
            raise Flaw(str(failure), failure.fix) from None


def _check_picture(probe: Probe) -> None:
    try:
        picture = probe.call("render", probe.env.render)
    except Unsupported as error:
        if error.details.get("cannot_draw"):  # The machine's lack, not the environment's fault.
            raise Skip(str(error)) from None
        raise Failure(
            f"The description has render_fps, but render returned None or refused: {error}",
            "Return a uint8 array of shape (height, width, 3), or leave render_fps unset.",
        ) from None
    if isinstance(picture, np.ndarray):
        if picture.dtype == np.uint8 and picture.shape[2:] == (3,):
            return
        picture = f"{picture.dtype} of shape {picture.shape}"
    raise Failure(
        f"The description has render_fps, but render returned {brief(picture)}.",
        "Return a uint8 array of shape (height, width, 3), or leave render_fps unset.",
    )


def step(subject: Subject) -> str:
    """step accepts legal actions, with results that fit their schema"""
    with subject.session() as probe:
        played = [trajectories.record(probe, seed) for seed in _SEEDS]
    with subject.session(arrays=False) as probe:
        trajectories.record(probe, _SEEDS[0], _Inspector(subject))
    if not played[0].actions:
        raise Failure("An episode was done as soon as it was reset.", "Clear `done` in reset.")
    subject.trajectories = played
    steps, ended = sum(len(one.actions) for one in played), sum(one.ended for one in played)
    if _has_tools(subject) and subject.plan.policy is None:
        # Random actions name no real tool, which is as well: a tool may delete something.
        return f"{steps} steps that called no tool; pass --policy to call some"
    summary = f"{steps} steps; {ended} of {len(played)} episodes reached their end"
    if raised := list(subject.bad_guesses.values()):
        return f"{summary}; left out {len(raised)} random actions that raised: {raised[0]:.200}"
    return summary


class _Inspector:
    """Checks results against the schema, and says when it has seen enough of them."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._characters = subject, 0

    def __call__(self, result: Result) -> bool:
        _check_observation(self._subject, result, "step")
        self._characters += len(json.dumps(result, default=repr))
        return self._characters > _CHECKED_CHARACTERS


def state(subject: Subject) -> None:
    """state reports the episode's id and counts its steps"""
    seed = _SEEDS[0]
    with subject.session(arrays=False) as probe:
        probe.reset(seed)
        first = probe.state()
        _check_fit(subject.schemas["state"], first, "the state")
        if first.get("episode_id") != episode_id(seed):
            raise Failure(
                f"After reset(episode_id={episode_id(seed)!r}), the state's episode_id is "
                f"{brief(first.get('episode_id'))}.",
                "Take episode_id in reset, and keep it in the state.",
            )
        trajectories.record(probe, seed, lambda result: True)
        later = probe.state()
        _check_fit(subject.schemas["state"], later, "the state")
        if later["step_count"] <= first["step_count"]:
            raise Failure(
                f"After a step, step_count is still {later['step_count']}.",
                "Add to step_count in step.",
            )
        probe.reset(seed)
        if (count := probe.position()[1]) >= later["step_count"]:
            raise Failure(f"After another reset, step_count is {count}.", "Clear it in reset.")
