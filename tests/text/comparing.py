"""Plays the libraries in this process as their own guides do, and the same through a server.

Run as a script, it compares every game and data set, since that needs the servers' hash seed.
"""

import contextlib
import json
import random
import re
import signal
import sys
from unittest import mock

import numpy as np

from openenv import GenericEnvClient
from openenv.errors import EnvError, Unsupported

MOST_REPLIES = 40


def seed_globals(seed):
    random.seed(seed)
    np.random.seed(seed)


def play_in_process(name, players, seed):
    """Reply with bracketed words of the text. Return each turn, and the rewards if it ended."""
    import textarena

    seed_globals(seed)
    env, draws, turns = textarena.make(name), random.Random(seed), []
    if name.endswith("-raw"):
        env = textarena.wrappers.LLMObservationWrapper(env)
    env.reset(num_players=players, seed=seed)
    for _ in range(MOST_REPLIES):
        player, text = env.get_observation()
        offered = re.findall(r"\[[^\[\]\n]*\]", text[-2000:].replace("[GAME]", ""))
        turns.append((player, text, draws.choice([*offered, f"[{draws.randrange(9)}]"])))
        if env.step(turns[-1][2])[0]:
            return turns, env.close()
    return turns, None


def assert_same_game(env, players, seed, turns, ending):
    result = env.reset(seed=seed, num_players=players, full_text=True)
    for player, text, reply in turns:
        assert not result.done and not result.reward
        if players == 1:
            assert result.observation["text"] == text
            result = env.step({"text": reply})
        else:
            (agent,) = result.observation["to_act"]
            assert (agent, result.observation["agents"][agent]["text"]) == (
                f"player_{player}",
                text,
            )
            result = env.step({"actions": {agent: reply}})
    assert result.done == (ending is not None)
    if ending:
        rewards, infos = ending
        if isinstance(rewards[0], str):
            rewards = {0: float(infos[0]["reason"].removeprefix("Invalid Move: "))}
        parts = result.observation.get("agents", {0: {"reward": result.reward}}).values()
        assert dict(enumerate(part["reward"] for part in parts)) == rewards
        described = env.describe()
        if described.lowest_return is not None:
            assert described.lowest_return <= min(rewards.values())
            assert described.highest_return >= max(rewards.values())


def assert_same_questions(env, name, seeds):
    import reasoning_gym

    for seed in seeds:
        seed_globals(seed)
        dataset = reasoning_gym.create_dataset(name, seed=seed)
        entry = dataset[0]
        right = str(entry["answer"])
        for reply in (right, f"It is {right}", right[:-1].strip() or "x", "7", "[1, 2]"):
            assert env.reset(seed=seed).observation["text"] == entry["question"]
            result = env.step({"text": reply})
            assert result.done and 0 <= result.reward <= 1
            try:
                expected = dataset.score_answer(reply.strip(), entry)
            except (ValueError, TypeError):
                expected = 0
            assert result.reward == expected, reply


@contextlib.contextmanager
def served_here(target):
    """A server for each of a thousand targets would take hours, so these share this process."""
    import socket
    import threading

    import uvicorn

    from openenv.core.loading.targets import load_app
    from tests.support.servers import wait_until

    app = load_app(target)
    app.state.openenv.authored["isolation"] = "none"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with GenericEnvClient(url).sync() as env:
                yield env
        finally:
            server.should_exit = True
            thread.join()


def compare_game(name):
    import nltk

    with served_here(f"textarena:{name}") as env, mock.patch.object(nltk, "download"):
        players, failures = env.describe().settings["num_players"], []
        for seed in range(2):
            signal.setitimer(signal.ITIMER_VIRTUAL, 20)
            try:
                turns, ending = play_in_process(name, players, seed)
            except Exception as error:
                failures.append(f"fails in process: {error!r}")
                continue
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            try:
                assert_same_game(env, players, seed, turns, ending)
            except EnvError as error:
                if "without a reward" not in str(error) or ending[0]:
                    raise
                failures.append("fails in process: it ends with no rewards")
        return failures[0] if failures else "same"


def compare_data_set(name):
    with served_here(f"reasoning-gym:{name}") as env:
        assert_same_questions(env, name, range(2))
    return "same"


def _hangs(*_):
    raise TimeoutError("it hangs")


def compare_all(kind, out):
    if kind == "textarena":
        from textarena.envs.registration import ENV_REGISTRY as names
    else:
        from reasoning_gym.factory import DATASETS as names
    compare = compare_game if kind == "textarena" else compare_data_set
    signal.signal(signal.SIGVTALRM, _hangs)
    for name in names:
        try:
            outcome = compare(name)
        except Unsupported as error:
            outcome = f"refused: {error}"
        except Exception as error:
            outcome = f"DIFFERS: {error!r}"
        print(json.dumps([name, outcome]), file=out, flush=True)


if __name__ == "__main__":
    with open(sys.argv[2], "w") as file:
        compare_all(sys.argv[1], file)
