"""The session behind ``openenv.make``, which steps as a group of one where that is quicker."""

from __future__ import annotations

from typing import Any

from openenv.adapters.member import Layout, Member, Phase, Transition
from openenv.adapters.results import observation_at, row_info
from openenv.core.client.flow import Flow
from openenv.core.client.transport import TransportWrapper
from openenv.core.env import columns
from openenv.core.env.plain_data import with_scalars
from openenv.core.protocol import rows
from openenv.core.protocol.messages import Request, error_from_wire
from openenv.errors import InvalidRequest, Unsupported


class SingleMember(Member):
    """A member with a session of its own. If its environment has ``step_into``, steps use that."""

    #: The session that was asked about a layout, that layout, and whether the answer was yes.
    _asked: tuple[object, Layout | None, bool] = None, None, False

    def step(self, fields: dict[str, Any]) -> Flow[Transition]:
        session, layout, hooked = self._asked
        if self.flows.session is None or self.flows.wrapper(TransportWrapper):
            return super().step(fields)
        if session is not self.flows.session or layout is not self.layout:
            return self._ask_and_step(fields)
        return self._step_by_hook(fields) if hooked else super().step(fields)

    def _ask_and_step(self, fields: dict[str, Any]) -> Flow[Transition]:
        spaces = self.layout.spaces
        layout = {"same_step": False, "spaces": [spaces.model_dump()], "members": [[0, {}]]}
        before, self.phase = self.phase, Phase.UNKNOWN
        try:
            hooked = yield from self.flows.call(Request("group_layout", 0, layout))
        except (InvalidRequest, Unsupported):  # An earlier release, or OpenEnv's own server.
            hooked = False
        self.phase, self._leaves = before, columns.leaves(spaces.observation)
        self._asked = self.flows.session, self.layout, bool(hooked)
        return (yield from self.step(fields))

    def _step_by_hook(self, fields: dict[str, Any]) -> Flow[Transition]:
        spaces = self.layout.spaces
        data = {"actions": [fields if spaces.action_field is None else fields[spaces.action_field]]}
        self.phase = Phase.UNKNOWN
        try:
            reply = yield from self.flows.call(Request("group_step", 0, data))
            if "errors" in reply:
                raise error_from_wire(reply["errors"][0][2])
        except InvalidRequest:
            self.phase = Phase.RUNNING  # Refused, so nothing changed.
            raise
        form = rows.parse_format(reply["format"])
        reward, terminated, truncated, given, *numbers = form.packer.unpack(reply["rows"])
        info = row_info(form, numbers) if given else {}
        if "infos" in reply:
            info |= with_scalars(reply["infos"][0][1])
        observation = observation_at(spaces.observation, self._leaves, reply["columns"], 0)
        self.phase = Phase.ENDED if terminated or truncated else Phase.RUNNING
        return Transition(observation, info, reward, terminated, truncated)
