"""Readies the template's memory, so that each worker has to copy as few pages of it as can be."""

from __future__ import annotations

import gc
import socket
import threading
from typing import Any

from openenv.core.env.definition import EnvDefinition
from openenv.core.env.environment import Environment
from openenv.core.env.models import Action, Observation
from openenv.core.env.validation import adapter_for
from openenv.core.protocol import codec, frames
from openenv.core.protocol.messages import MIB, Request
from openenv.core.worker.copying import buffers
from openenv.core.worker.ipc.channel import Channel, Kind
from openenv.core.worker.ipc.status_table import StatusTable
from openenv.core.worker.ipc.worker_config import WorkerConfig
from openenv.core.worker.loop import Worker

#: Enough calls for the interpreter to have specialised, and so written to, the code they run.
_WARM_UP_REQUESTS = 60


class _TrivialEnvironment(Environment):
    """Stands in for the real environment, whose factory must run only in a session."""

    def reset(self, seed: int | None = None, **options: Any) -> Observation:
        return Observation()

    def step(self, action: Action) -> Observation:
        return Observation(reward=0.0)


def _play(front: Channel) -> None:
    client, handed_over = socket.socketpair()
    with front.sock, client:
        front.send(Kind.START, codec.encode(WorkerConfig("", "warm-up", 0, {}, MIB, 0)))
        front.send(Kind.ATTACH, sockets=[handed_over])
        for seq in range(1, _WARM_UP_REQUESTS):
            request = codec.encode(Request("step" if seq % 4 else "reset", seq, {}))
            client.sendall(frames.masked_frame(frames.BINARY, request))
            client.recv(4096)


def warm_up(definition: EnvDefinition) -> None:
    """Build the models' validators, and run one whole session of a trivial environment."""
    for kind in (definition.action_cls, definition.observation_cls, definition.state_cls):
        adapter_for(kind)
    status_table, (front, control) = StatusTable(1), socket.socketpair()
    player = threading.Thread(target=_play, args=(Channel(front),), daemon=True)
    player.start()
    with control:
        trivial = EnvDefinition(_TrivialEnvironment, Action, Observation)
        Worker(trivial, status_table, Channel(control), own_process=False, cannot_fork=None).run()
    player.join()
    status_table.close()
    gc.collect()
    buffers.remember_files()
    # Frozen objects are never visited by the collector, so their pages stay shared.
    gc.freeze()
