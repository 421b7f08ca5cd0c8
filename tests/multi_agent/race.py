"""A multi-agent game written by hand. Runners move together, and each leaves at the finish."""

from openenv.core import spaces
from openenv.core.env_server import (
    AgentObservation,
    Agents,
    AgentSpaces,
    Description,
    Environment,
    MultiAgentAction,
    MultiAgentObservation,
    Settings,
    State,
    create_app,
)


class RaceSettings(Settings):
    runners: int = 2
    limit: int = 10


class RaceAction(MultiAgentAction[int]):
    pass


class RaceObservation(MultiAgentObservation[int]):
    pass


class Race(Environment[RaceAction, RaceObservation, State]):
    def __init__(self):
        self.reset(runners=2, limit=10)
        self.running = []

    def describe(self):
        own = AgentSpaces(observation=spaces.Discrete(n=6), action=spaces.Discrete(n=3))
        agents = Agents(spaces=dict.fromkeys(self.places, own), simultaneous=True)
        return Description(settings=RaceSettings, agents=agents)

    def reset(self, seed=None, episode_id=None, *, runners, limit):
        self.places = {f"runner_{number}": 0 for number in range(runners)}
        self.running, self.limit, self._state = (
            list(self.places),
            limit,
            State(episode_id=episode_id),
        )
        return self.observe()

    def step(self, action):
        strides = self.describe().agents.read_actions(action.actions, self.running)
        self._state.step_count += 1
        for agent, stride in strides.items():
            self.places[agent] += stride
        return self.observe()

    def observe(self):
        late, parts = self._state.step_count >= self.limit, {}
        for agent in self.running:
            home = self.places[agent] >= 4
            parts[agent] = AgentObservation[int](
                observation=self.places[agent], reward=home, terminated=home, truncated=late
            )
        self.running = [name for name, one in parts.items() if not (one.terminated or late)]
        return RaceObservation(agents=parts, to_act=self.running)

    @property
    def state(self):
        return self._state


app = create_app(Race, RaceAction, RaceObservation, env_name="race")
