"""One of reasoning-gym's data sets, whose scorer never runs an answer as code."""

from __future__ import annotations

import ast
import dataclasses
import importlib.metadata
import re
import sys
from typing import Any

from openenv._hints import unknown_name
from openenv.errors import InvalidRequest, Unsupported
from openenv.guest.text import Chance, Facts, Turn, data_among, not_installed, replaced

try:
    import reasoning_gym
    import sympy
    from reasoning_gym.factory import DATASETS
    from reasoning_gym.utils import extract_answer
    from sympy.parsing import sympy_parser
except ImportError as error:
    raise not_installed("reasoning-gym", error) from error

#: Its scorer evaluates the question's own sum, and reads the answer with ``int``.
_EVALUATES_ITS_QUESTION = "bitwise_arithmetic"
#: Where any of many answers is right, the entry has none, and its metadata may have one.
_EXAMPLES = ("example_correct_answer", "example_answer")
_ARITHMETIC = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.Call, ast.keyword, ast.Tuple, ast.List),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)
#: What a formula may call besides SymPy's functions. The parser itself writes the first row.
_FUNCTIONS = (
    *("Symbol", "Integer", "Float", "Rational", "Add", "Mul", "Pow"),
    *("abs", "pow", "round", "sqrt", "cbrt", "root", "Max", "Min"),
)


def _literal(source: str) -> Any:
    """Stands in for ``eval``, with which some scorers read a list."""
    return ast.literal_eval(source.strip())


def _formula(source: str, variables: dict[str, Any], own: dict[str, Any]) -> Any:
    """Stands in for ``eval`` in SymPy's parser, through which SymPy also reads any string."""
    for node in ast.walk(ast.parse(source.strip(), mode="eval")):
        if not isinstance(node, _ARITHMETIC):
            raise ValueError(f"A formula has no {type(node).__name__}.")
        if isinstance(node, ast.Name) and node.id not in _FUNCTIONS:
            value = own.get(node.id, variables.get(node.id))
            if not isinstance(value, (sympy.Basic, sympy.FunctionClass)):
                raise ValueError(f"{node.id} is no constant or function of mathematics.")
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes))
        if is_text and not re.fullmatch(r"\w+|[\d_.eE+-]+", str(getattr(node, "value", ""))):
            raise ValueError("A formula's only text is a name or a number.")
    return eval(source, variables, own)


class ReasoningGymTask:
    """Asks one question an episode."""

    def __init__(self, name: str) -> None:
        if name == "composite":
            raise Unsupported("composite only mixes other data sets. Serve each by its own name.")
        if name not in DATASETS:
            raise InvalidRequest(unknown_name("reasoning-gym data set", name, DATASETS))
        self._name = name
        self._chance = Chance(0)
        self._dataset: Any = None
        self._entry: dict[str, Any] = {}

    def facts(self) -> Facts:
        """Read the data set's configuration."""
        config = DATASETS[self._name][1]()
        names = {one.name for one in dataclasses.fields(config)} - {"seed", "size"}
        return {
            "about": "Answer one question. If you write more than the answer, put that between "
            "<answer> and </answer>.",
            "version": importlib.metadata.version("reasoning-gym"),
            "arguments": data_among({name: getattr(config, name) for name in sorted(names)}),
            "players": 1,
            "bounds": [0.0, 1.0],
        }

    def reset(self, seed: int, arguments: dict[str, Any]) -> Turn:
        """Ask the first question of the data set with this seed."""
        chance = Chance(seed)  # A few data sets draw on the global generators too.
        with chance.in_force(), replaced([sympy_parser], "eval", _formula):
            try:
                dataset = reasoning_gym.create_dataset(self._name, seed=seed, **arguments)
            except (AssertionError, ValueError, TypeError) as error:
                raise InvalidRequest(f"{self._name} refuses {arguments}: {error}") from None
            entry = dataset[0]
        self._chance, self._dataset, self._entry = chance, dataset, entry
        return {"texts": [entry["question"]], "player": 0, "rewards": [0.0], "infos": [{}]}

    def step(self, text: str) -> Turn:
        """Score the last ``<answer>`` of a reply, or else all of it. A blank one earns nothing."""
        tagged = extract_answer(text)
        answer = text.strip() if tagged is None else tagged
        scorer = sys.modules[self._dataset.score_answer.__module__]
        readers = [] if self._name == _EVALUATES_ITS_QUESTION else [scorer]
        literals = replaced(readers, "eval", _literal)
        info = {}
        with self._chance.in_force(), literals, replaced([sympy_parser], "eval", _formula):
            try:
                score = float(self._dataset.score_answer(answer, self._entry)) if answer else 0.0
            except (ValueError, TypeError, LookupError, AttributeError) as error:
                # As an error, a malformed answer would be left out of a model's mean.
                score, info = 0.0, {"unreadable_answer": type(error).__name__}
        return {"texts": [""], "player": None, "rewards": [score], "infos": [info]}

    def reference(self) -> str | None:
        """Return a right answer to the question, if the library gives one."""
        found = [self._entry["answer"], *map(self._entry["metadata"].get, _EXAMPLES)]
        return next((str(one) for one in found if one is not None), None)
