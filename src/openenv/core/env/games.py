"""A game of several agents as one member of a vector. Workers and replays share these rules.

Where agents take turns, the member sees and acts as the agent to move. Where they act together,
its observation and its action are tuples, with an item for each agent.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from openenv.core.env import columns, spaces
from openenv.core.env.agents import Agents
from openenv.core.env.reading import misfit
from openenv.errors import Unsupported

_MASK = "action_mask"


class GameSpaces(spaces.Spaces):
    """The spaces of a member that is a whole game, whose models are the multi-agent ones."""

    agents: list[str]
    simultaneous: bool
    #: An agent's observation and its mask are shown as one dict.
    masked: bool

    @staticmethod
    def of(agents: Agents, masked: bool = False) -> GameSpaces:
        """Return the spaces for these agents. With ``masked``, they are known to give masks.

        Raises:
            Unsupported: The agents' spaces differ.
        """
        (first, own), *others = agents.spaces.items()
        for name, other in others:
            if other != own:
                raise Unsupported(
                    f"A vector needs every agent to have the same spaces, and those of {first} "
                    f"and {name} differ. Serve a module that pads them, as SuperSuit's "
                    "pad_observations_v0 and pad_action_space_v0 do, or use make_aec."
                )
        seen, acted = own.observation, own.action
        has_mask = isinstance(seen, spaces.Dict) and _MASK in seen.spaces
        masked = own.masked or (masked and not has_mask and isinstance(acted, spaces.Discrete))
        if masked:
            mask = spaces.Box(low=0, high=1, shape=(_flat_size(acted),), dtype="int8")
            seen = spaces.Dict(spaces={_MASK: mask, "observation": seen})
        if together := agents.simultaneous:
            count = len(agents.spaces)
            seen, acted = spaces.Tuple(spaces=[seen] * count), spaces.Tuple(spaces=[acted] * count)
        return GameSpaces(
            observation=seen,
            observation_field="observation",
            action=acted,
            action_field="actions",
            action_mask_field=_MASK if (masked or has_mask) and not together else None,
            info_fields=[],
            agents=list(agents.spaces),
            simultaneous=together,
            masked=masked,
        )

    def fits(self, agents: Agents | None) -> bool:
        """Whether an environment that describes these agents has these spaces."""
        if agents is None:
            return False
        return GameSpaces.of(agents, self.masked) == self.model_copy(update={"settings": {}})

    def actions(self, action: Any, to_act: Sequence[str]) -> dict[str, Any]:
        """Return the fields of a step, given the value of a member's action."""
        if not self.simultaneous:
            return {"actions": dict.fromkeys(to_act, action)}
        pairs = zip(self.agents, action, strict=True)
        return {"actions": {agent: one for agent, one in pairs if agent in to_act}}

    def to_act(self, info: Mapping[str, Any]) -> list[str]:
        """Return whose actions the next step takes, from the ``info`` of a running game."""
        if not self.simultaneous:
            return [self.agents[info["to_play"]]]
        return [agent for agent, acts in zip(self.agents, info["to_act"], strict=True) if acts]

    def as_one(self, result: Mapping[str, Any], acted: Sequence[str]) -> dict[str, Any]:
        """Return the result of a reset, or of a step by ``acted``, as a single agent's would be."""
        fields, over = result["observation"], bool(result.get("done"))
        parts, to_act = fields["agents"], [] if over else fields["to_act"]
        if unknown := {*parts, *to_act}.difference(self.agents):
            raise misfit("agents", f"{min(unknown)!r} is not described")
        if missing := set(to_act).difference(parts):
            raise misfit("agents", f"{min(missing)} is to act, and has no observation")
        each = [parts.get(agent) or {} for agent in self.agents]
        rewards = np.array([one.get("reward", 0.0) for one in each], np.float64)
        metadata = fields.get("metadata") or {}
        info = {key: one for key, one in metadata.items() if key not in ("types", "shared")}
        info.update(metadata.get("shared", {}).get("infos", ()))
        if self.simultaneous:
            assert isinstance(self.observation, spaces.Tuple)
            seen = self.observation.spaces[0]
            shown: Any = tuple(self._shown(one) if one else _blank(seen) for one in each)
            info["to_act"] = np.array([agent in to_act for agent in self.agents])
            for ending in ("terminated", "truncated"):
                info[f"agent_{ending}"] = np.array([bool(one.get(ending)) for one in each])
            if own := {str(at): one["info"] for at, one in enumerate(each) if one.get("info")}:
                info["agent_infos"] = own
            reward = rewards[0]
        else:
            if len(to_act) > 1:
                raise misfit("to_act", "its agents take turns, and several are to act")
            mover = self.agents.index(acted[0]) if acted else -1
            # Once it is over, it is shown to the agent whose turn would have come.
            later = self.agents[mover + 1 :] + self.agents[: mover + 1]
            viewer = next((one for one in (*to_act, *later) if one in parts), None)
            part = parts.get(viewer, {})
            shown = self._shown(part) if part else _blank(self.observation)
            info.update(part.get("info") or ())
            info["to_play"] = self.agents.index(viewer or later[0])
            reward = rewards[mover] if acted else 0.0
        observation = {"observation": shown, "metadata": info | {"rewards": rewards}}
        ends = {"done": over, "truncated": bool(result.get("truncated"))}
        return {"observation": observation, "reward": float(reward), **ends}

    def _shown(self, part: Mapping[str, Any]) -> Any:
        if not self.masked:
            return part["observation"]
        if (mask := part.get(_MASK)) is None:  # An agent that is not to act need have none.
            acted = self.action.spaces[0] if self.simultaneous else self.action  # type: ignore[union-attr, index]
            mask = np.zeros(_flat_size(acted))
        return {_MASK: np.asarray(mask, np.int8), "observation": part["observation"]}


def read_spaces(stored: Mapping[str, Any]) -> spaces.Spaces:
    """Undo ``model_dump`` for spaces of either kind."""
    return (GameSpaces if "agents" in stored else spaces.Spaces).model_validate(stored)


def _flat_size(action: spaces.Space) -> int:
    """Return the length of the mask for an action space."""
    size = 0
    for leaf in columns.leaves(action):
        if isinstance(leaf, spaces.MultiDiscrete):
            size += int(np.sum(leaf.nvec))
        elif isinstance(leaf, spaces.Discrete | spaces.MultiBinary):
            size += int(np.prod(leaf.n))
        elif isinstance(leaf, spaces.Choice):
            size += len(leaf.values)
        else:
            raise Unsupported(f"An action of the kind {leaf.kind} can have no mask.")
    return size


def _blank(space: spaces.Space) -> Any:
    """Return the field that stands for the observation of an agent that is not in the game."""
    parts: list[Any] = []
    for leaf in columns.leaves(space):
        if (fixed := columns.array_type(leaf)) is None:
            text = isinstance(leaf, spaces.Text)
            parts.append("" if text else leaf.sample(np.random.default_rng(0)))
        else:
            parts.append(np.zeros(*fixed) + np.asarray(getattr(leaf, "start", 0), fixed[1]))
    return space.to_field(columns.unflatten(space, iter(parts)))
