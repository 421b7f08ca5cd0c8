"""A PettingZoo game that is only parallel. Blue respawns at once, and `world` is no agent."""

import gymnasium
from pettingzoo import ParallelEnv

SEEN, MOVES = gymnasium.spaces.Discrete(40), gymnasium.spaces.Discrete(2)


class Arena(ParallelEnv):
    def __init__(self, respawns=True):
        self.metadata, self.render_mode = {"name": "arena", "render_modes": []}, None
        self.possible_agents, self.respawns = ["red", "green", "blue"], respawns

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return MOVES

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time, playing = self.time + 1, self.agents
        hit = {agent: agent == "blue" and self.time == 2 for agent in playing}
        late = self.time == 4
        self.agents = [one for one in playing if not late and (self.respawns or not hit[one])]
        seen = dict.fromkeys(playing, 4 * self.time + int(sum(actions.values())))
        infos = {agent: {} for agent in playing} | {"world": {"rain": self.time}}
        return seen, dict.fromkeys(playing, 1.0), hit, dict.fromkeys(playing, late), infos


def parallel_env(respawns=True):
    return Arena(respawns)
