"""A game of words that tells each agent's secret in every place but the other agents' parts."""

from openenv.core import spaces
from openenv.core.env_server import (
    AgentObservation,
    Agents,
    AgentSpaces,
    Description,
    Environment,
    MultiAgentAction,
    MultiAgentObservation,
    State,
    create_app,
)
from openenv.errors import InvalidRequest

SECRETS = {"ann": "ace-of-spades", "bob": "two-of-hearts"}
DEAL = str(SECRETS)


class WhisperObservation(MultiAgentObservation[int]):
    deal: str = DEAL


class Whisper(Environment[MultiAgentAction[str], WhisperObservation, State]):
    """Each speaks twice, and earns the length of its words. "raise" and "refuse" do just that."""

    to_act, turns, together = (), 0, False

    def describe(self):
        own = AgentSpaces(observation=spaces.Discrete(n=5), action=spaces.Text(max_length=4))
        return Description(agents=Agents(spaces=dict.fromkeys(SECRETS, own)), lowest_return=-9)

    def reset(self, seed=None, together=False):
        self.turns, self.together = 0, together
        return self.observe({})

    def step(self, action):
        said = self.describe().agents.read_actions(action.actions, self.to_act)
        if "raise" in said.values():
            raise ValueError(f"It broke with the deal {DEAL}.")
        if "refuse" in said.values():
            raise InvalidRequest(f"Not while holding {[SECRETS[name] for name in said]}.")
        self.turns += len(said)
        return self.observe(said)

    def observe(self, said):
        mover = list(SECRETS)[self.turns % 2]
        self.to_act = [] if self.turns == 4 else list(SECRETS) if self.together else [mover]
        parts = {
            name: AgentObservation[int](
                observation=self.turns,
                reward=len(said.get(name, "")),
                terminated=not self.to_act,
                text=f"You hold:\n{secret}",
                # As PettingZoo's card games do, it gives everybody the mover's choices.
                action_names=[SECRETS[name if name in self.to_act else mover]],
                info={"action_mask": SECRETS[name if name in self.to_act else mover]},
            )
            for name, secret in SECRETS.items()
        }
        return WhisperObservation(agents=parts, to_act=self.to_act, metadata={"deal": DEAL})

    @property
    def state(self):
        return State(deal=DEAL)


app = create_app(Whisper, MultiAgentAction[str], WhisperObservation, env_name="whisper")
