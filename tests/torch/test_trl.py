"""TRL's real GRPOTrainer, through ``environment_factory``, on a tiny model that is made here."""

import runpy

import pytest

from openenv.adapters.trl import environment_factory
from tests.support.servers import ROOT

pytestmark = pytest.mark.slow

#: A mate in two of the example's four puzzles, a mate in the other two, and no move at all.
MOVES = ("a1a8", "h1h8", "pass")


def make_tokenizer(texts):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast
    from trl.chat_template_utils import qwen3_chat_template

    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    tokenizer.add_tokens(["<|im_start|>", "<tool_call>", "</tool_call>", "<think>", "</think>"])
    tokenizer.chat_template = qwen3_chat_template
    return tokenizer


def chats(example):
    """Each puzzle answered with each move, so that the model learns the form and no chess."""
    for fen in example["MATES_IN_ONE"]:
        for move in MOVES:
            call = {"type": "function", "function": {"name": "step", "arguments": {"move": move}}}
            yield [
                {"role": "user", "content": f"Mate in one.\n\nFEN: {fen}"},
                {"role": "assistant", "content": "", "tool_calls": [call]},
            ]


def model_that_calls_tools(example):
    import torch
    from transformers import Qwen3Config, Qwen3ForCausalLM

    chess = environment_factory("chess_env")
    tools = [chess().step]
    chess.close()

    def rendered(tokenizer):
        return tokenizer.apply_chat_template(list(chats(example)), tools=tools, tokenize=False)

    tokenizer = make_tokenizer(rendered(make_tokenizer([""])))
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=32,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    model = Qwen3ForCausalLM(config)
    batch = tokenizer(rendered(tokenizer), padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for _ in range(100):
        model(batch.input_ids, batch.attention_mask, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model, tokenizer


def test_grpo_trains_on_rewards_from_the_chess_server(tmp_path):
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    example = runpy.run_path(str(ROOT / "examples" / "chess_grpo.py"))
    model, tokenizer = model_that_calls_tools(example)
    before = torch.nn.utils.parameters_to_vector(model.parameters()).detach().clone()
    trainer = example["make_trainer"](
        model,
        tokenizer,
        output_dir=str(tmp_path),
        max_steps=4,
        num_generations=8,
        per_device_train_batch_size=8,
        max_completion_length=96,
        learning_rate=1e-4,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
    )
    try:
        trainer.train()
        rewards = [rollout.get_reward() for rollout in trainer.environments]
        games = [rollout.client.state() for rollout in trainer.environments]
    finally:
        type(trainer.environments[0]).close()

    logs = [entry for entry in trainer.state.log_history if "reward" in entry]
    print([(log["reward"], log["tools/call_frequency"], log["grad_norm"]) for log in logs])
    assert len(logs) == 4
    assert min(log["tools/call_frequency"] for log in logs) > 0.5
    assert max(log["reward"] for log in logs) > 0 and max(log["grad_norm"] for log in logs) > 0
    assert logs[-1]["reward"] == pytest.approx(sum(rewards) / 8, abs=1e-4)
    assert rewards == pytest.approx(
        [float("#" in game["pgn"]) if game["move_history"] else -0.1 for game in games]
    )
    assert not torch.equal(before, torch.nn.utils.parameters_to_vector(model.parameters()))


def test_transformers_reads_the_action_as_a_tool():
    from transformers.utils import get_json_schema

    counter = environment_factory("tests.support.counter:app")
    try:
        parameters = get_json_schema(counter().step)["function"]["parameters"]
    finally:
        counter.close()
    kinds = {name: field.get("type") for name, field in parameters["properties"].items()}
    assert kinds.items() >= {"add": "integer", "sleep": "number", "stunt": "string"}.items()
    assert "metadata" not in kinds and "required" not in parameters


def test_transformers_reads_a_seats_move_as_a_tool():
    from transformers.utils import get_json_schema

    race = environment_factory("tests.multi_agent.race:app", others="random")
    try:
        parameters = get_json_schema(race().step)["function"]["parameters"]
    finally:
        race.close()
    assert parameters["required"] == list(parameters["properties"]) == ["action"]
    assert parameters["properties"]["action"]["type"] == "integer"
