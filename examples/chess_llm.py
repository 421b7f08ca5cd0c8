"""A language model plays chess from a text prompt, in several rollouts forked from one position.

    python examples/chess_llm.py --model HuggingFaceTB/SmolLM2-135M-Instruct

That needs torch and transformers. With no --model, a stand-in answers with a random legal move.
"""

import argparse
import random
import statistics

from chess_env import ChessAction, ChessEnv

OPENING = ["e4", "e5", "Bc4", "Nc6", "Qh5", "Nf6"]


def prompt_for(observation):
    refusal = f"Your last move was refused: {observation.error}\n" if observation.error else ""
    return (
        f"You are playing chess. The position, in FEN: {observation.fen}\n{refusal}"
        f"Answer with one move and nothing else. Legal moves: {' '.join(observation.legal_moves)}"
    )


def load_model(name):
    """Return a function from a batch of prompts to their answers."""
    if name is None:
        return lambda prompts: [random.choice(one.rpartition(":")[2].split()) for one in prompts]
    from transformers import pipeline

    generate = pipeline("text-generation", name)

    def answer(prompts):
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        outputs = generate(chats, max_new_tokens=8, do_sample=True)
        return [output[0]["generated_text"][-1]["content"] for output in outputs]

    return answer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="a chat model's name or folder")
    parser.add_argument("--rollouts", type=int, default=4)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    model = load_model(arguments.model)

    with ChessEnv.local().sync() as env:
        start = env.reset(pgn=" ".join(OPENING), opponent="random", seed=0)
        print(prompt_for(start.observation), end="\n\n")

        # Each fork is a copy of the whole game, the opponent's random state included.
        forks = [env.fork() for _ in range(arguments.rollouts)]
        histories = {fork: [start] for fork in forks}
        for _ in range(arguments.turns):
            playing = [fork for fork in forks if not histories[fork][-1].done]
            prompts = [prompt_for(histories[fork][-1].observation) for fork in playing]
            for fork, answer in zip(playing, model(prompts) if prompts else [], strict=True):
                histories[fork].append(fork.step(ChessAction(move=answer)))

        returns = {fork: sum(step.reward for step in histories[fork][1:]) for fork in forks}
        baseline = statistics.mean(returns.values())
        for number, fork in enumerate(forks, 1):
            moves = [step.observation.agent_move or "(refused)" for step in histories[fork][1:]]
            print(
                f"rollout {number}: return {returns[fork]:+.2f}, "
                f"advantage {returns[fork] - baseline:+.2f}, moves {' '.join(moves)}"
            )
            fork.close()


if __name__ == "__main__":
    main()
