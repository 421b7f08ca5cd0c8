"""The header and the rows of a recording, to and from JSON."""

from __future__ import annotations

import functools
import json
import math
import operator
import re
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, Field, model_validator

from openenv.errors import EnvError, InvalidRequest, OpenEnvError, Unsupported
from openenv.recording._values import EXACT_INTEGERS, Unpacker, canonical_text, digest, to_stored

FORMAT = "openenv-recording"
#: Raised only by a change that an older reader would misread. Readers ignore unknown keys.
VERSION = 1
#: That of a recording with a ``trainer_view``.
TRAINER_VERSION = 2
HEADER_NAME = "recording.json"
ROWS_NAME = "steps.jsonl"
MAX_LINE_LENGTH = 512 * 2**20

#: The columns that `check` covers, fixed so that a later release can add others.
_CHECKED = (
    *("call", "episode", "step", "op", "seed", "options", "settings", "snapshot", "action"),
    *("reward", "done", "truncated", "error", "digests", "observation"),
)
_DEFAULTS = dict.fromkeys(_CHECKED) | {"done": False, "truncated": False}
#: pandas writes ten decimals unless told otherwise, and exponents with as few digits.
_ROUNDING = {"rel_tol": 1e-9, "abs_tol": 1e-10}
_WRITTEN_IN_FULL = 1e15

_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
#: Takes the values of a row's gaps, and returns its line.
Form: TypeAlias = Callable[..., bytes]
#: In a form: a gap for a whole value, or for a part of a text.
_GAP = re.compile(r'"\\u0000<(\w+)"|\\u0000>(\w+)\\u0000')
_Count = Annotated[int, Field(ge=0)]


class Header(BaseModel):
    format: str = FORMAT
    version: int = VERSION
    #: The name that the server gave, and the TARGET that was played, if known.
    environment: str = ""
    target: str | None = None
    runtime_version: str = ""
    created: str = ""
    #: The number of rows, from the moment that the recording is closed.
    calls: _Count | None = None
    #: Tuples, sets and complex numbers were kept. Release 0.1.0 made lists and text of them.
    exact_values: bool = False
    #: Those of a benchmark's own Python, and of its packages.
    versions: dict[str, str] = Field(default={}, exclude_if=lambda one: not one)
    #: The spaces in which a trainer played, where the rows hold what it saw.
    trainer_view: dict[str, Any] | None = Field(default=None, exclude_if=lambda one: one is None)


class Failure(BaseModel):
    """``refused`` and ``raised`` are the environment's answers. The other two are accidents.

    After ``lost`` the session is gone. After ``interrupted`` the call may or may not have run.
    """

    kind: Literal["refused", "raised", "lost", "interrupted"]
    type: str = ""
    message: str = ""

    @classmethod
    def of(cls, error: BaseException, lost: bool) -> Self:
        """Describe any error. With ``lost``, the session is gone."""
        kind: Any = "lost" if lost else "interrupted"
        return cls.answered(error) or cls(kind=kind, type=type(error).__name__, message=str(error))

    @classmethod
    def answered(cls, error: BaseException) -> Self | None:
        """Describe an error that a replay should meet again. Return None for an accident."""
        if not isinstance(error, OpenEnvError) or error.details.get("session_over"):
            return None
        if isinstance(error, InvalidRequest | Unsupported):
            return cls(kind="refused", message=str(error))
        if isinstance(error, EnvError):
            return cls(kind="raised", type=error.error_type or "", message=str(error))
        return None


class Row(BaseModel):
    """One call. Validation takes 3.0 for 3 and 1.0 for true, as pandas writes them."""

    call: _Count
    episode: _Count
    step: _Count
    op: Literal["reset", "step", "snapshot", "restore", "release"]
    seed: Any = None
    options: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    snapshot: _Count | None = None
    action: Any = None
    reward: Any = None
    done: bool = False
    truncated: bool = False
    error: Failure | None = None
    digests: dict[str, str] | None = None
    observation: dict[str, Any] | None = None
    check: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if isinstance(self.seed, float) and self.seed.is_integer():
            self.seed = int(self.seed)
        if self.op in ("snapshot", "restore", "release") and self.snapshot is None:
            raise ValueError(f"a {self.op} needs the column 'snapshot'")
        if self.op in ("reset", "step", "restore") and self.error is None and self.digests is None:
            raise ValueError(f"a {self.op} needs the column 'digests'")
        return self

    def columns(self) -> dict[str, Any]:
        columns = {name: getattr(self, name) for name in _CHECKED}
        return columns | {"error": self.error and self.error.model_dump()}

    def reset_options(self) -> dict[str, Any]:
        """Return the keywords that make this reset again, or raise ``InvalidRequest``."""
        seed = {} if self.seed is None else {"seed": self.seed}
        options = {**(self.settings or {}), **(self.options or {}), **seed}
        if "self" in options:
            raise InvalidRequest("A reset option cannot be called 'self'.")
        return options

    @property
    def edited(self) -> bool:
        return self.check != _check_of(self.columns())


def _check_of(columns: dict[str, Any]) -> str:
    # The prefix keeps pandas from reading a column of them as numbers.
    return f"#{digest(columns)[:8]}"


def write_row(row: Row) -> bytes:
    return write_columns(row.columns())


def write_columns(given: dict[str, Any]) -> bytes:
    """Return the line of a row that has these columns, and the defaults of the rest."""
    columns = _DEFAULTS | given
    return _line(columns, _check_of(columns)).encode()


def _line(columns: dict[str, Any], check: str) -> str:
    stored = {name: to_stored(value) for name, value in columns.items() if value is not None}
    if fragile := {name: value for name, value in stored.items() if _may_be_rounded(value)}:
        stored["exact"] = _to_json(fragile)
    return _to_json(stored | {"check": check}) + "\n"


def _form(line: str, checked: dict[str, Any]) -> Form:
    """Return the form of a line with gaps, whose last is for the check of these columns."""
    texts = line, canonical_text(checked)
    line, text = (_GAP.sub("%s", one.replace("%", "%%")) for one in texts)
    for_line, for_text = (
        operator.itemgetter(*(int(whole or part) for whole, part in _GAP.findall(one)))
        for one in texts
    )

    def fill(*gaps: Any) -> bytes:
        check = sha256((text % for_text(gaps)).encode()).hexdigest()[:8]
        filled: str = line % for_line((*gaps, check))
        return filled.encode()

    return fill


def reset_form(settings: dict[str, Any], names: Sequence[str]) -> Form | None:
    """Return the form of a reset with no options, for its call, episode, seed and named digests."""
    if "\\u0000" in canonical_text([settings, names]):  # It would be taken for a gap.
        return None
    columns = _DEFAULTS | {"call": "\0<0", "episode": "\0<1", "step": 0, "op": "reset"}
    columns |= {"seed": "\0<2", "options": {}, "settings": settings}
    columns["digests"] = {name: f"\0>{at}\0" for at, name in enumerate(names, 3)}
    return _form(_line(columns, f"#\0>{3 + len(names)}\0"), columns)


def write_step(
    call: int,
    episode: int,
    step: int,
    action: dict[str, Any],
    reward: float,
    done: bool,
    truncated: bool,
    digests: dict[str, str],
    observation: dict[str, Any] | None = None,
) -> bytes:
    """Return what ``write_row`` would for a step. If its action is a number, fill in a form."""
    if not observation and len(action) == 1 and abs(reward) < _WRITTEN_IN_FULL:
        ((field, number),) = action.items()
        if type(number) is int and abs(number) < EXACT_INTEGERS:
            form = _step_form(field, done, truncated, *digests)
            rewards = _rewards(reward) if reward else (repr(reward), "0", "")  # -0.0 equals 0.0.
            return form(call, episode, step, number, *rewards, *digests.values())
    place = {"call": call, "episode": episode, "step": step, "action": action}
    outcome = {"reward": reward, "done": done, "truncated": truncated, "digests": digests}
    return write_columns({"op": "step", **place, **outcome, "observation": observation})


@functools.lru_cache(maxsize=256)
def _rewards(reward: float) -> tuple[str, str, str]:
    """Return a reward as a line shows it, as its check does, and the line's ``exact`` column."""
    if reward.is_integer():
        return repr(reward), str(int(reward)), ""
    return repr(reward), repr(reward), f',"exact":"{{\\"reward\\":{reward!r}}}"'


@functools.lru_cache(maxsize=256)
def _step_form(field: str, done: bool, truncated: bool, *names: str) -> Form:
    columns = dict.fromkeys(_CHECKED) | {"call": "\0<0", "episode": "\0<1", "step": "\0<2"}
    columns |= {"op": "step", "action": {field: "\0<3"}, "reward": "\0<4"}
    columns |= {"done": done, "truncated": truncated}
    columns["digests"] = {name: f"\0>{at}\0" for at, name in enumerate(names, 7)}
    stored = {name: to_stored(one) for name, one in columns.items() if one is not None}
    line = _to_json(stored)[:-1] + f'"\\u0000<6","check":"#\\u0000>{7 + len(names)}\\u0000"}}\n'
    return _form(line, columns | {"reward": "\0<5"})


def read_row(stored: Any) -> Row:
    if not isinstance(stored, dict):
        raise ValueError("each line must be one JSON object (in pandas, lines=True)")
    exact = json.loads(stored.get("exact") or "{}")
    if not isinstance(exact, dict):
        raise ValueError("'exact' must hold a JSON object")
    unpacker = Unpacker()
    return Row.model_validate(
        {
            name: unpacker.unpack(_unrounded(stored[name], exact.get(name)))
            for name in Row.model_fields
            if stored.get(name) is not None
        }
    )


def _may_be_rounded(stored: Any) -> bool:
    if isinstance(stored, float):
        return not stored.is_integer() or abs(stored) >= _WRITTEN_IN_FULL
    if isinstance(stored, dict):
        return any(map(_may_be_rounded, stored.values()))
    return isinstance(stored, list) and any(map(_may_be_rounded, stored))


def _unrounded(shown: Any, exact: Any) -> Any:
    """Give back the digits that a tool dropped. A number that someone changed stays changed."""
    if isinstance(exact, float) and type(shown) in (int, float):
        return exact if math.isclose(shown, exact, **_ROUNDING) else shown
    if isinstance(shown, dict) and isinstance(exact, dict):
        return {key: _unrounded(item, exact.get(key)) for key, item in shown.items()}
    if isinstance(shown, list) and isinstance(exact, list) and len(shown) == len(exact):
        return list(map(_unrounded, shown, exact))
    return shown
