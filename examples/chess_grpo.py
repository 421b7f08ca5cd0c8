"""Train a language model with TRL's GRPO to find mate in one, through a chess server.

    python examples/chess_grpo.py --model Qwen/Qwen3-0.6B

It needs trl, and a model whose chat template can call tools.
"""

import argparse

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from openenv.adapters.trl import environment_factory

MATES_IN_ONE = [
    "6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1",
    "7k/6pp/8/8/8/8/8/R3K3 w - - 0 1",
    "1k6/ppp5/8/8/8/8/8/4K2R w - - 0 1",
    "k7/pp6/8/8/8/8/8/4K2R w - - 0 1",
]
PROMPT = [{"role": "user", "content": "Mate in one."}]


def position_as_text(result):
    observation = result.observation
    if result.done:
        return "Checkmate." if result.reward > 0 else "That is not mate."
    return observation["error"] or f"FEN: {observation['fen']}"


def make_trainer(model, tokenizer=None, **config):
    # `fen` is a reset option of chess, so each row's reaches the server.
    puzzles = Dataset.from_list([{"prompt": PROMPT, "fen": fen} for fen in MATES_IN_ONE])
    # With one try, an illegal move or none is a forfeit, which by default costs as a loss does.
    chess = environment_factory(
        "chess_env", text=position_as_text, reward_on_forfeit=-0.1, opponent=None, max_moves=1
    )
    return GRPOTrainer(
        model,
        processing_class=tokenizer,
        args=GRPOConfig(report_to="none", max_tool_calling_iterations=1, **config),
        train_dataset=puzzles,
        environment_factory=chess,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", required=True, help="a chat model's name or folder")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--output", default="chess-grpo")
    arguments = parser.parse_args()
    make_trainer(arguments.model, max_steps=arguments.steps, output_dir=arguments.output).train()
