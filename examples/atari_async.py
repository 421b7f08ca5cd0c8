"""Play a few steps of Pong with the async client: python examples/atari_async.py [URL]"""

import asyncio
import sys

from atari_env import AtariAction, AtariEnv


async def main(url: str | None) -> None:
    # Without a URL, start a private server that stops when the client closes.
    client = AtariEnv(base_url=url) if url else await AtariEnv.local()
    async with client as env:
        result = await env.reset(game_name="pong", seed=0)
        print("screen_shape:", result.observation.screen_shape)

        for _ in range(10):
            action = AtariAction(action_id=result.observation.legal_actions[0])
            result = await env.step(action)
        print("frames:", result.observation.episode_frame_number)
        print("reward:", result.reward, "done:", result.done)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else None))
