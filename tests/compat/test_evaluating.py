"""The tasks of a server that OpenEnv 0.10.0 runs can be listed and evaluated."""

import pytest

from openenv.core import GenericEnvClient
from openenv.errors import InvalidRequest
from openenv.evaluation import evaluate, read_rollouts


def test_a_split_of_openenvs_server_is_evaluated(reference, tmp_path):
    url = reference("remote:serve", "tests.compat.programs.graded_env:app")
    with GenericEnvClient(url).sync() as env:
        assert env.splits() == ["train", "dev", "final"]
        assert env.tasks("dev") == [{"id": f"dev-{index}"} for index in range(3)]
    summary = evaluate(url, tmp_path, lambda seen: "cat", split="dev", rollouts=2, concurrency=6)
    assert (summary["rollouts"], summary["errors"], summary["ends"]) == (6, 0, {"terminated": 6})
    last = [*read_rollouts(tmp_path)][-1]
    assert last["options"] == {"seed": 2, "split": "dev", "index": 2, "id": "dev-2"}


def test_resuming_on_a_server_that_cannot_name_its_code_needs_the_users_word(reference, tmp_path):
    url = reference("remote:serve", "tests.compat.programs.graded_env:app")
    arguments = {"target": url, "out": tmp_path, "player": lambda seen: "cat", "split": "dev"}
    summary = evaluate(**arguments)
    with pytest.raises(InvalidRequest, match=r"does not say what code it runs.*--same-code"):
        evaluate(**arguments)
    assert evaluate(**arguments, same_code=True) == summary
