"""TRL's real trainers load what ``openenv export`` writes, and take a step on it."""

import math

import pytest

from openenv.adapters.trl import environment_factory
from openenv.cli import main
from tests.support.servers import ROOT
from tests.torch.test_trl import make_tokenizer

pytestmark = pytest.mark.slow

EVALUATION = ROOT / "tests/evaluation/fixtures/version_1"


def trained_on_export(source, kind, folder, config=None, **arguments):
    """Export ``source``, and return the trainer of that format after one step of a tiny model."""
    import datasets
    import torch
    import trl
    from transformers import Qwen3Config, Qwen3ForCausalLM

    torch.set_num_threads(1)
    path = folder / f"{kind}.jsonl"
    assert main(["export", str(source), "--format", kind, "--out", str(path)]) == 0
    data = datasets.load_dataset("json", data_files=str(path), split="train", cache_dir=folder)
    tokenizer = make_tokenizer([path.read_text()])
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    model = Qwen3ForCausalLM(Qwen3Config(vocab_size=len(tokenizer), **sizes, **heads))
    model.save_pretrained(folder / "m")
    options = getattr(trl, f"{kind.upper()}Config")(
        output_dir=str(folder),
        max_steps=1,
        per_device_train_batch_size=2,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        **config or {},
    )
    trainer = getattr(trl, f"{kind.upper()}Trainer")(
        str(folder / "m"), args=options, train_dataset=data, processing_class=tokenizer, **arguments
    )
    assert math.isfinite(trainer.train().training_loss)
    return trainer


def test_sft_sees_the_tools_and_the_call(tmp_path):
    trainer = trained_on_export(EVALUATION, "sft", tmp_path)
    text = trainer.processing_class.decode(trainer.train_dataset[0]["input_ids"])
    assert "Give an answer." in text
    assert '<tool_call>\n{"name": "step", "arguments": {"answer": "7"}}' in text


def test_dpo_prefers_the_right_answer(tmp_path):
    trainer = trained_on_export(EVALUATION, "dpo", tmp_path)
    (pair,), decode = trainer.train_dataset, trainer.processing_class.decode
    assert '{"answer": "7"}' in decode(pair["chosen_ids"])
    assert '{"answer": "1"}' in decode(pair["rejected_ids"])


def test_grpo_resets_to_the_evaluations_tasks(tmp_path):
    quiz = environment_factory("tests.evaluation.quiz:app")
    config = {"num_generations": 2, "max_completion_length": 4, "shuffle_dataset": False}
    try:
        trainer = trained_on_export(EVALUATION, "grpo", tmp_path, config, environment_factory=quiz)
    finally:
        quiz.close()
    assert [one.result.observation["number"] for one in trainer.environments] == [7, 7]


def test_sft_learns_the_reasoning(tmp_path):
    trainer = trained_on_export(EVALUATION.with_name("version_1_refusals"), "sft", tmp_path)
    first, second = (
        trainer.processing_class.decode(one["input_ids"]) for one in trainer.train_dataset
    )
    assert "<think>\nIt shows 7.\n</think>" in first and "It shows" not in second
