"""A client behind real Squid, and behind a real SOCKS proxy."""

import json
import re

import pytest

from tests.networks.playing import fails, plays
from tests.networks.programs import CREDENTIALS, INNER_NAME, reserved_ports
from tests.providers.support import openenv
from tests.support.counter import CounterEnv
from tests.support.servers import wait_until

pytestmark = pytest.mark.extended
each_transport = pytest.mark.parametrize("transport", ["ws", "http"])


def inner(url):
    """The same server, by a name that cannot be reached without Squid."""
    return url.replace("127.0.0.1", INNER_NAME)


@each_transport
def test_through_squid(squid, counter, nginx, keys, transport, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", squid.open)
    plays(inner(counter.url), transport=transport)
    monkeypatch.setenv("https_proxy", f"http://{CREDENTIALS}@{squid.guarded}/")
    plays(inner(nginx.tls), verify=keys.ca, transport=transport)
    wait_until(lambda: f"CONNECT {inner(nginx.tls)[8:]} ada" in squid.log.read_text())
    monkeypatch.setenv("NO_PROXY", ".test")
    fails("not known", inner(counter.url))


@each_transport
def test_tls_to_squid_and_tls_inside_that(squid, counter, nginx, keys, transport):
    given = {"proxy": f"https://{CREDENTIALS}@{squid.tls}", "transport": transport}
    plays(inner(counter.url), verify=keys.ca, **given)
    plays(inner(nginx.mutual), verify=keys.ca, cert=keys.client, **given)
    for verify in (True, False):
        fails(f"proxy https://{squid.tls}.*not trusted", inner(nginx.tls), verify=verify, **given)


async def test_tls_inside_tls_in_an_event_loop(squid, nginx, keys):
    proxy = f"https://{CREDENTIALS}@{squid.tls}"
    async with CounterEnv(inner(nginx.tls), proxy=proxy, verify=keys.ca) as env:
        assert (await env.step({"add": 7})).observation.total == 7


def test_squid_allows_tunnels_only_to_port_443(squid, counter, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://{CREDENTIALS}@{squid.strict}")
    words = f'proxy http://{squid.strict} .from HTTP_PROXY.*443.*transport="http".*NO_PROXY\\.$'
    fails(words, inner(counter.url))
    plays(inner(counter.url), transport="http")
    fails("proxy.*refuses.*administrator", "http://other.test:8000", transport="http")


def test_a_proxys_failures_name_it(squid, counter, socks):
    url = inner(counter.url)
    fails(f"{squid.guarded}.*asks for a user and password", url, proxy=squid.guarded)
    wrong = f"ada:hunter3@{squid.guarded}"
    fails(f"{squid.guarded}.*refused its user and password", url, proxy=wrong)
    wrong = f"socks5://ada:hunter3@{socks}"
    fails(f"{socks}.*user and password", counter.url, proxy=wrong)
    fails(f"{socks}.*user and password", counter.url, proxy=f"socks5://{socks}")
    brief = {"connect_timeout_s": 2}
    fails(f"{socks}.*Check its scheme", counter.url, proxy=socks, **brief)
    with reserved_ports(["closed"]) as ports:
        closed = f"127.0.0.1:{ports['closed']}"
        for scheme in ("http", "https", "socks5h"):
            proxy = f"{scheme}://{CREDENTIALS}@{closed}"
            fails(f"proxy {scheme}://{closed}.*refused.*proxy=False", url, proxy=proxy)
        fails(f"{squid.open}.*503.*server is running", inner(closed), proxy=squid.open, **brief)


@each_transport
def test_through_socks(socks, counter, nginx, keys, transport):
    plays(counter.url, proxy=f"socks5://{CREDENTIALS}@{socks}", transport=transport)
    plays(nginx.tls, proxy=f"socks5h://{CREDENTIALS}@{socks}", verify=keys.ca, transport=transport)


def test_the_commands_take_the_same_way_and_print_no_secret(squid, nginx, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"{CREDENTIALS}@{squid.guarded}")
    url = f"{inner(nginx.plain)}/keyed?key=sesame"
    played = openenv("run", url, "--max-steps", 3, "--json")
    checked = openenv("validate", url, "--max-steps", 3, "--json", check=False)
    for done in (played, checked):
        assert json.loads(done.stdout)["target"] == url.partition("?")[0]
        assert not re.search("sesame|hunter", done.stdout + done.stderr)
    verdicts = {one["id"]: one["status"] for one in json.loads(checked.stdout)["checks"]}
    assert (verdicts["routes"], verdicts["json_wire"]) == ("passed", "passed")
