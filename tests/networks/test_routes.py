"""What the client decides and checks before any server is involved."""

import os
import socket
import ssl
import threading

import pytest
import trustme

from openenv import GenericEnvClient
from openenv.core.client.dialing import proxy_for
from openenv.core.client.options import Route
from openenv.core.client.stream import Address
from openenv.core.client.tls import tls_context
from openenv.errors import InvalidRequest
from tests.networks.playing import fails


def chosen(url, proxy=None):
    found = proxy_for(Address.parse(url), Route.read(proxy, True, None))
    return found and (found.scheme, found.host, found.port)


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("10.0.0.0/8", "10.78.0.5:8000", "11.0.0.1:8000"),
        ("localhost, 10.1.2.3/16 ,.svc", "10.1.0.9", "10.2.0.9"),
        ("a.test 192.168.0.0/16;b.test", "192.168.1.1", "c.test"),
        ("fd00::/8", "[fd12::1]:8000", "[fe80::1]:8000"),
        ("[fd00:0::1]", "[fd00::1]:8000", "[fd00::2]:8000"),
        ("10.0.0.1", "10.0.0.1:8000", "110.0.0.1:8000"),
        ("10.0.0.1:8000", "10.0.0.1:8000", "10.0.0.1:8001"),
        ("lab.test:80", "lab.test", "lab.test:8000"),
        (".lab.test", "node.lab.test", "otherlab.test"),
        ("*.LAB.test", "node.lab.test", "lab.test.other.test"),
        ("10.0.0.0/33,10.0.0.0/8", "10.0.0.1", "pod.test"),
        ("", "127.0.0.2:8000", "pod.test"),
    ],
)
@pytest.mark.parametrize("variable", ["NO_PROXY", "no_proxy"])
def test_no_proxy(monkeypatch, variable, no_proxy, direct, proxied):
    monkeypatch.setenv("HTTP_PROXY", "proxy.test:3128")
    monkeypatch.setenv(variable, no_proxy)
    assert (chosen(direct), chosen(proxied)) == (None, ("http", "proxy.test", 3128))


def test_which_setting_wins(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5h://all.test")
    monkeypatch.setenv("HTTPS_PROXY", " HTTPS://secure.test/\n")
    assert chosen("ws://pod.test") == ("socks5h", "all.test", 1080)
    assert chosen("wss://pod.test") == ("https", "secure.test", 443)
    assert chosen("pod.test", proxy=False) is None
    monkeypatch.setenv("NO_PROXY", "localhost,*")
    assert chosen("pod.test") is None
    assert chosen("127.0.0.1", proxy="mine.test:1") == ("http", "mine.test", 1)


@pytest.mark.parametrize(
    "proxy",
    [
        "ftp://me:hunter2@p.test",
        "me:hunter2@p.test:x",
        "http://me:1/hunter2@p.test",
        "http://me:a?hunter2@p.test",
        "http://me:hunter 2@p.test",
    ],
)
def test_a_malformed_proxy_is_named_without_its_password(proxy, monkeypatch):
    fails("proxy= gives.*p.test", "pod.test", InvalidRequest, proxy=proxy)
    monkeypatch.setenv("HTTP_PROXY", proxy)
    fails("HTTP_PROXY gives.*p.test", "pod.test", InvalidRequest)


def test_a_url_shows_no_secret():
    url = "ftp://me:hunter2@pod.test/?key=sesame"
    fails("'ftp://pod.test/' is not a server's URL", url, InvalidRequest)
    address = Address.parse("https://me:hunter2@pod.test/a/ws?key=sésame&b=%41")
    assert address.target("/ws") == "/a/ws?key=s%C3%A9same&b=%41"
    assert "key" not in f"{address} {address!r}" and "hunter" not in f"{address} {address!r}"
    assert Address.parse(address.with_secrets) == address
    assert address.credentials == "Basic bWU6aHVudGVyMg=="


def test_an_authoritys_file_as_people_save_it(tmp_path):
    pem = trustme.CA().cert_pem.bytes().decode()
    forms = [
        ("# Université\n" + pem).encode(),
        pem.replace("\n", " \r\n").encode("utf-8-sig"),
        pem.strip().encode("utf-16"),
        ssl.PEM_cert_to_DER_cert(pem),
    ]
    for number, form in enumerate(forms):
        (path := tmp_path / str(number)).write_bytes(form)
        assert tls_context(str(path)).get_ca_certs(binary_form=True) == [forms[-1]]


def test_a_renewed_file_is_read_again(tmp_path):
    path = str(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(path)
    old = tls_context(path)
    assert tls_context(path) is old
    trustme.CA().cert_pem.write_to_path(path)
    os.utime(path, (1, 1))
    assert tls_context(path).get_ca_certs() != old.get_ca_certs()


def test_bad_certificate_files(tmp_path, keys):
    (empty := tmp_path / "empty").touch()
    for words, keywords in [
        ("verify names.*does not exist", {"verify": tmp_path / "absent"}),
        ("verify finds no certificate", {"verify": empty}),
        ("certificate and its key", {"cert": keys.client_cert}),
        ("cert takes the path", {"cert": keys.client.read_text()}),
        ("into the SSLContext", {"verify": tls_context(False), "cert": keys.client}),
    ]:
        with pytest.raises(InvalidRequest, match=words):
            GenericEnvClient("https://pod.test", **keywords).reset()


@pytest.mark.parametrize("accept", [b"", b"sec-websocket-accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"])
def test_an_upgrade_that_does_not_answer_our_key_is_refused(accept):
    def answer(listener):
        with listener.accept()[0] as connection:
            connection.recv(4096)
            head = b"HTTP/1.1 101 OK\r\nupgrade: websocket\r\nconnection: upgrade\r\n"
            connection.sendall(head + accept + b"\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, args=(listener,), daemon=True).start()
        fails("wrong Sec-WebSocket-Accept", f"127.0.0.1:{listener.getsockname()[1]}")
