"""A server behind real nginx."""

import contextlib
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

import openenv
from openenv.core import spaces
from openenv.errors import SessionLost, Unauthorized
from tests.networks.playing import fails, plays
from tests.support.counter import CounterEnv
from tests.support.servers import wait_until

pytestmark = pytest.mark.extended
each_transport = pytest.mark.parametrize("transport", ["ws", "http"])


@contextlib.contextmanager
def answering(nginx, status):
    """Have nginx give its own answer at /moody, until it has done that twice."""
    flag, log = nginx.folder / str(status), nginx.folder / "moody.log"

    def relent():
        wait_until(lambda: log.read_text().count("\n") >= 2)
        flag.unlink()

    log.write_text("")
    flag.touch()
    with ThreadPoolExecutor() as pool:
        relenting = pool.submit(relent)
        yield
        relenting.result()


@each_transport
def test_tls_with_a_private_authority(nginx, keys, transport):
    plays(nginx.tls, verify=keys.ca, transport=transport)
    fails("not trusted.*verify=CA_FILE", nginx.tls, transport=transport)


def test_the_other_ways_to_trust_it(nginx, keys, monkeypatch):
    plays(nginx.tls, verify=ssl.create_default_context(cafile=keys.ca))
    plays(nginx.tls, verify=False)
    fails("not trusted.*mismatch", nginx.tls.replace("127.0.0.1", "localhost"), verify=keys.ca)
    monkeypatch.setenv("SSL_CERT_FILE", str(keys.ca))
    plays(nginx.tls)


@each_transport
def test_a_client_certificate(nginx, keys, transport):
    given = {"verify": keys.ca, "transport": transport}
    plays(nginx.mutual, cert=keys.client, **given)
    plays(nginx.mutual, cert=(keys.client_cert, keys.client_key), **given)
    fails("client certificate.*cert=", nginx.mutual, **given)


def test_connections_share_one_context(nginx, keys):
    with CounterEnv(nginx.tls, verify=keys.ca).sync() as one:
        with CounterEnv(nginx.tls, verify=str(keys.ca)).sync() as other:
            first, second = (env._connection.session.link.sock.context for env in (one, other))
    assert first is second


def test_the_wrong_scheme(nginx):
    fails("use https://", nginx.tls.replace("https", "http"))
    fails("Try http://", nginx.plain.replace("http", "https"))


@each_transport
def test_a_rate_limit_is_waited_out(nginx, transport):
    with answering(nginx, 429):
        plays(f"{nginx.plain}/moody", transport=transport, connect_timeout_s=60)


@each_transport
def test_a_rate_limit_that_lasts(nginx, transport):
    fails("429.*wait 3600 s.*connect_timeout_s", f"{nginx.plain}/closed", transport=transport)


@each_transport
def test_redirects(nginx, keys, transport):
    given = {"verify": keys.ca, "transport": transport}
    plays(nginx.moved, token="sesame", **given)
    plays(nginx.renamed, **given)
    for secret in ({"token": "sesame"}, {"headers": {"x-key": "sesame"}}):
        fails("has moved to http://localhost", nginx.renamed, **given, **secret)
    url = f"{nginx.renamed}?key=sesame"
    fails("has moved to http://localhost", url, **given)
    fails("has moved to http://127", f"{nginx.tls}/downgrade", **given)
    fails("redirects more than 5 times", f"{nginx.plain}/circle", **given)


def test_a_proxy_that_passes_no_upgrade(nginx):
    fails("not by WebSocket.*proxy_set_header Upgrade", f"{nginx.plain}/no-upgrade")
    plays(f"{nginx.plain}/no-upgrade", transport="http")
    fails("403.*path is wrong", f"{nginx.plain}/no-such-prefix", Unauthorized)
    fails("404.*Check that the URL", f"{nginx.plain}/no-upgrade/no-such-prefix")


@each_transport
def test_a_page_to_sign_in(nginx, transport):
    fails("sign in.*headers=", f"{nginx.plain}/page", transport=transport)
    fails("/login.*sign in.*headers=", f"{nginx.plain}/sso", Unauthorized, transport=transport)


def test_a_page_to_sign_in_is_never_taken_for_a_steps_reply(nginx):
    url = f"{nginx.plain}/moody"
    with CounterEnv(url, transport="http").sync() as env, answering(nginx, 200):
        assert env.step({}).observation.steps == env.state().step_count == 1
    with CounterEnv(url, transport="http", reconnect_timeout_s=0.2).sync() as env:
        (nginx.folder / "200").touch()
        with pytest.raises(SessionLost, match="sign in"):
            env.step({})
    (nginx.folder / "200").unlink()


@each_transport
def test_the_query_goes_with_every_request(nginx, transport):
    plays(f"{nginx.plain}/keyed/?key=sesame", transport=transport)
    wrong = f"{nginx.plain}/keyed?key=hunter2"
    fails("403.*in the URL", wrong, Unauthorized, transport=transport)


def test_a_vector_takes_the_same_keywords(nginx, keys):
    declared = spaces.Spaces(
        action=spaces.Discrete(n=3),
        observation=spaces.Discrete(n=100),
        action_field="add",
        observation_field="total",
    )
    options = {"verify": keys.ca, "cert": keys.client}
    envs = openenv.make_vec(nginx.mutual, 2, spaces=declared, client_options=options)
    try:
        envs.reset()
        assert envs.step([1, 2])[0].tolist() == [1, 2]
    finally:
        envs.close()
