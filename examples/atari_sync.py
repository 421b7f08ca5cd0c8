"""Play a few steps of Pong with blocking calls: python examples/atari_sync.py [URL]"""

import sys

from atari_env import AtariAction, AtariEnv


def main(url: str | None) -> None:
    # Without a URL, start a private server that stops when the client closes.
    client = AtariEnv(base_url=url) if url else AtariEnv.local()
    with client.sync() as env:
        result = env.reset(game_name="pong", seed=0)
        print("screen_shape:", result.observation.screen_shape)

        for _ in range(10):
            result = env.step(AtariAction(action_id=2))
        print("frames:", result.observation.episode_frame_number)
        print("reward:", result.reward, "done:", result.done)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else None)
