"""What an environment says about itself, so that tools can play it without knowing it."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, FiniteFloat, field_validator

from openenv.core._util.json_schema import resolve_ref
from openenv.core.env.agents import Agents
from openenv.core.env.models import Settings
from openenv.core.env.spaces import Spaces

ExportKind = Literal["direct", "replay"]


def inline_root(schema: dict[str, Any]) -> dict[str, Any]:
    """Bring a model's fields to the top, where one that contains itself has only a reference."""
    root = resolve_ref(schema, schema.get("$defs")).target
    if root is None:
        return schema
    return root | {key: schema[key] for key in schema if key != "$ref"}


class LegalActions(BaseModel):
    """Each item of the observation's ``observation_field`` is a legal ``action_field``."""

    observation_field: str
    action_field: str


class CodeBlock(BaseModel):
    """A model's reply with a fenced block stands for ``action``, with the code in a field."""

    action_field: str
    action: dict[str, Any] = {}


class Score(BaseModel):
    """How to report an episode's score, where the sum of rewards is not the published measure.

    The last observation of an episode holds the score in ``observation_field``. Where
    ``baseline`` and ``reference`` are set, the normalised score is 0 at the first and 1 at the
    second; ``label`` names it and ``credit`` says who published the two.
    """

    observation_field: str
    #: A boolean field that is true once the scored game is over, if that can be later than `done`.
    final_field: str | None = None
    baseline: float | None = None
    reference: float | None = None
    label: str = "normalised score"
    credit: str | None = None

    def normalise(self, score: float) -> float | None:
        """Return the normalised score, or None without a ``baseline`` and a ``reference``."""
        if self.baseline is None or self.reference is None:
            return None
        return (score - self.baseline) / (self.reference - self.baseline)


class Limits(BaseModel):
    """What Gymnasium's ``spec`` says of an environment. The server itself keeps to the limit."""

    max_episode_steps: int | None = None
    reward_threshold: float | None = None
    nondeterministic: bool = False


class _Facts(BaseModel):
    legal_actions: LegalActions | None = None
    score: Score | None = None
    #: A name for each value of a discrete action, from the first, for people to read.
    action_names: list[str] | None = None
    #: What trainers see. Without it, they derive spaces from the models where they can.
    spaces: Spaces | None = None
    #: The agents and their spaces, where there are several.
    agents: Agents | None = None
    #: One client plays every side in turn, through models of a single agent. A vector's ``info``
    #: then has ``to_play`` and ``rewards``, which the environment gives.
    takes_turns: bool = False
    #: Reset options with which a tool, in place of a seed, starts the episode that follows one
    #: within the same game, such as the next life.
    continue_options: dict[str, Any] = {}
    #: Steps per second of real time. Set it when the environment implements ``render``.
    render_fps: float | None = None
    #: What `openenv.make` puts in its `spec`.
    limits: Limits | None = None
    #: Instances keep no state in globals and do not wait, so a vector may put many in a process.
    shares_process: bool = False
    #: For a benchmark in its own Python: the version of that, and of each package there.
    versions: dict[str, str] = {}
    #: Bounds on the sum of one agent's rewards in an episode. A forfeit counts as the lowest.
    lowest_return: FiniteFloat | None = None
    highest_return: FiniteFloat | None = None
    #: The observation's field that says why an action was refused, where `step` does not raise.
    refusal_field: str | None = None
    #: How a model may answer with code, and no tool.
    code_block: CodeBlock | None = None
    #: The state's field that lists each test's name, status and reason, for an evaluation's rows.
    verdict_field: str | None = None


class Description(_Facts):
    """What ``Environment.describe`` returns. All but ``settings`` may change at a reset."""

    settings: type[Settings] | None = None


class ServedDescription(_Facts):
    """A description as a client receives it, from ``describe()`` or ``/description``."""

    name: str = ""
    #: The JSON Schema of the settings, and the value of each in this session.
    settings_schema: dict[str, Any] | None = None
    settings: dict[str, Any] = {}
    #: The JSON Schema of each reset option that holds for one episode, by name.
    episode_options: dict[str, dict[str, Any]] = {}
    #: The JSON Schemas of ``action``, ``observation``, ``reset_observation`` and ``state``.
    schemas: dict[str, dict[str, Any]] = {}
    #: Whether a checkpoint holds the state itself or an episode to replay. None: there are none.
    export: ExportKind | None = None
    #: The author of this environment for one agent has written a ``step_into``.
    steps_into: bool = False

    @property
    def needs_seed(self) -> bool:
        """Whether a reset repeats only if it is given a seed, as the server has none of its own."""
        seed = self.episode_options.get("seed")
        # A server that gives no name does not list its options either.
        return not self.name if seed is None else seed.get("default") is None

    @field_validator("schemas")
    @classmethod
    def _inline_roots(cls, schemas: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return {role: inline_root(schema) for role, schema in schemas.items()}
