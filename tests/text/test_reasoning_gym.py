"""reasoning-gym's data sets, served."""

import asyncio
import os
import subprocess
import sys

import mcp
import pytest
import reasoning_gym

from openenv.adapters.trl import environment_factory
from openenv.bridges.text_server import TextEnvironment
from openenv.errors import InvalidRequest
from openenv.evaluation import Model, evaluate, read_rollouts
from openenv.guest.reasoning_gym_task import ReasoningGymTask
from openenv.saving.errors import Diverged
from tests.support.endpoint import says
from tests.text.comparing import assert_same_questions

#: Its questions follow the order of a set of letters.
NOTES = "reasoning-gym:ransom_note"
SUMS = "reasoning-gym:chain_sum"


def entry(seed, name="chain_sum", **settings):
    return reasoning_gym.create_dataset(name, seed=seed, **settings)[0]


def test_the_questions_and_scores_are_the_librarys(connect):
    assert_same_questions(connect(SUMS), "chain_sum", range(5))


@pytest.mark.extended
def test_a_seed_asks_the_same_on_every_server(connect):
    script = (
        "import reasoning_gym as r; print(r.create_dataset('ransom_note', seed=4)[0]['question'])"
    )
    variables = {**os.environ, "PYTHONHASHSEED": "0"}
    expected = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert connect(NOTES).reset(seed=4).observation["text"] + "\n" == expected


def test_settings_are_the_configuration(connect):
    env = connect(SUMS)
    asked = env.reset(seed=2, min_terms=9, max_terms=9).observation["text"]
    assert asked == entry(2, min_terms=9, max_terms=9)["question"] != entry(2)["question"]
    with pytest.raises(InvalidRequest, match="max_terms must be"):
        env.reset(max_terms=3)


def test_a_reply_may_tag_its_answer_and_has_one_try(connect):
    env, right = connect(SUMS), entry(0)["answer"]
    for reply, reward in [(f"So:\n<answer> {right} </answer>", 1), (int(right), 1), (" ", 0)]:
        env.reset(seed=0)
        assert env.step({"text": reply}).reward == reward
    with pytest.raises(InvalidRequest, match="Call reset"):
        env.step({"text": right})


def test_a_checkpoint_continues_in_another_session(connect):
    env, other = connect(SUMS), connect(SUMS)
    first = env.reset(seed=5, max_digits=9)
    assert other.restore(env.checkpoint()) == first
    assert other.step({"text": entry(5, max_digits=9)["answer"]}).reward == 1


#: The state of version 1, as a checkpoint holds it.
SAVED = {
    "version": 1,
    "episode": {
        "episode_id": "one",
        "seed": 5,
        "settings": {"max_digits": 9},
        "replies": [],
        "checksums": [1644432927],
        "broken": False,
    },
}


def test_a_kept_state_opens_unless_it_leads_to_another_question():
    env = TextEnvironment(SUMS, None, ReasoningGymTask("chain_sum").facts())
    env.import_state(SAVED)
    assert env.audit_answers()["reference"] == [{"text": entry(5, max_digits=9)["answer"]}]
    with pytest.raises(Diverged):
        env.import_state(SAVED | {"episode": SAVED["episode"] | {"seed": 6}})


def test_a_model_reads_text_and_replies_with_text(url_of, endpoint, tmp_path):
    def answer(request):
        sum_ = request["messages"][-1]["content"].partition(": ")[2].removesuffix(" =")
        return says(
            f"<answer>{sum(map(int, sum_.replace('+ ', '').replace('- ', '-').split()))}</answer>"
        )

    endpoint.answer = answer
    assert evaluate(url_of(SUMS), tmp_path, Model("m", endpoint.url), tasks=3)["mean_return"] == 1
    assert all(row["bounds"] == [0, 1] for row in read_rollouts(tmp_path))


def test_trl_gets_the_question_as_it_is(url_of):
    factory = environment_factory(url_of(SUMS))
    rollout = factory()
    try:
        assert rollout.reset(seed=1) == entry(1)["question"]
        rollout.step(text=entry(1)["answer"])
        assert rollout.get_reward() == 1
    finally:
        factory.close()


def test_a_model_over_mcp_can_answer_but_not_choose_an_easier_question(url_of):
    async def play():
        async with mcp.Client(f"{url_of(SUMS)}/mcp") as client:
            assert (await client.call_tool("reset", {"max_terms": 2})).is_error
            first = (await client.call_tool("reset", {})).structured_content
            words = first["observation"]["text"].partition(": ")[2].removesuffix(" =")
            total = sum(map(int, words.replace("+ ", "").replace("- ", "-").split()))
            reply = {"text": str(total), "openenv_session": first["openenv_session"]}
            return (await client.call_tool("step", reply)).structured_content["reward"]

    assert asyncio.run(play()) == 1


@pytest.mark.parametrize(
    "name",
    [
        *("string_insertion", "spiral_matrix", "binary_matrix", "n_queens", "countdown"),
        *("puzzle24", "simple_integration", "polynomial_multiplication"),
    ],
)
def test_an_answer_is_never_run_as_code(name, tmp_path):
    task, mark = ReasoningGymTask(name), tmp_path / "ran"
    code = f"open({str(mark)!r}, 'w').close()"
    dataset = reasoning_gym.create_dataset(name, seed=0)
    dataset.score_answer(code, dataset[0])
    mark.unlink()  # The library alone does run it.
    task.reset(0, {})
    for reply in (code, f"sin({code!r})", f"[{code}]"):
        assert task.step(reply)["rewards"][0] <= 0.01 and not mark.exists()
    assert task.step(task.reference())["rewards"] == [1]


def test_a_list_is_still_read():
    task = ReasoningGymTask("spiral_matrix")
    task.reset(0, {})
    assert task.step(str([int(one) for one in task.reference().split()]))["rewards"] == [0.1]


@pytest.mark.parametrize(("name", "reply"), [("prime_factorization", "It is 2"), ("boxnet", "7")])
def test_an_answer_on_which_the_scorer_raises_is_wrong(name, reply):
    task = ReasoningGymTask(name)
    task.reset(0, {})
    ending = task.step(reply)
    assert ending["rewards"] == [0] and "unreadable_answer" in ending["infos"][0]
