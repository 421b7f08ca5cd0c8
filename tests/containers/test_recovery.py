"""Episodes outlive their servers, on real engines."""

import pytest

import openenv
from openenv.core import GenericEnvClient
from openenv.core.client import journal
from openenv.core.containers.runtime import KubernetesProvider
from openenv.errors import SessionLost
from tests.adapters.compare import assert_same
from tests.containers import engines
from tests.providers.support import ask, eventually, start_probe
from tests.recovery.chaos import BREAKOUT, MEMBERS
from tests.recovery.support import agree


def test_the_only_replica_is_started_again(kind, probe_image, leftovers):
    provider = kind.for_probe(env_vars=leftovers.env_vars)
    with start_probe(provider, kind.image(probe_image), recover=True) as env:
        assert [ask(env, "count"), ask(env, "count")] == [1, 2]
        killer = GenericEnvClient(env.base_url, token=provider.token, reconnect_timeout_s=0.1)
        with killer, pytest.raises(SessionLost):
            ask(killer, "kill_server")
        # A worker can outlive its server for a moment.
        counts = [1, 2]
        eventually(lambda: counts.append(ask(env, "count")) or env.recoveries)
        assert counts == list(range(1, len(counts) + 1))


def test_breakout_goes_on_exactly_when_its_pods_are_deleted(atari_image, monkeypatch):
    monkeypatch.setattr(journal, "CALLS_BETWEEN_CHECKPOINTS", 40)
    monkeypatch.setattr(journal, "PLAY_PER_CHECKPOINT", 0)
    ours = openenv.make_vec(
        f"docker:{engines.on_nodes(atari_image)}",
        MEMBERS,
        num_workers=4,
        on_crash="recover",
        client_options={"provider": KubernetesProvider(replicas=2)},
        **BREAKOUT,
    )

    def names():
        return {pod.metadata.name for pod in engines.pods()}

    def delete(doomed, steps_meanwhile):
        for name in doomed:
            engines.core().delete_namespaced_pod(name, engines.namespace())

        def are_gone():
            agree(ours, calm, steps_meanwhile)
            return names().isdisjoint(doomed)

        eventually(are_gone)

    with ours, openenv.make_vec("atari_env", MEMBERS, num_workers=1, **BREAKOUT) as calm:
        assert_same(ours.reset(seed=0), calm.reset(seed=0))
        agree(ours, calm, 60)
        delete([min(names())], 5)  # Its groups move to the other pod.
        agree(ours, calm, 60, seed=1)
        moved = ours.recoveries
        delete(names(), 0)  # Every group needs a new pod.
        assert agree(ours, calm, 130, seed=2)
        assert moved >= 1 and ours.recoveries >= moved + 4
