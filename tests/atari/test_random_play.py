"""Random play against the published scores. With -s it prints the manual's figures."""

import random

import pytest

from atari_env import AtariAction, report
from atari_env.server.atari_environment import AtariEnvironment

EPISODES = 30


def random_score(env, seed):
    choose, seen = random.Random(seed).choice, env.reset(seed=seed)
    while not seen.done:
        seen = env.step(AtariAction(action_id=choose(seen.legal_actions)))
    return seen.score


@pytest.mark.slow
@pytest.mark.parametrize("game", ["pong", "boxing", "space_invaders"])
def test_random_play_agrees_with_the_published_score(game):
    # The games of preset dqn, without the pictures that a random policy never looks at.
    env = AtariEnvironment(game_name=game, noop_max=30, obs_type="ram")
    scores = [random_score(env, seed) for seed in range(EPISODES)]
    row = report.game_row(report.GameResult(game, scores, {}))
    mean, error, published = row["mean_score"], row["standard_error"], row["random"]
    allowed = 3 * error + 0.05 * abs(published)
    print(f"| `{game}` | {mean:.2f} | {error:.2f} | {published} | {allowed:.2f} |")
    assert abs(mean - published) <= allowed
