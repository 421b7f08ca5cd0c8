import os
from types import SimpleNamespace

import pytest
import trustme

from tests.networks import programs
from tests.support.counter import TARGET
from tests.support.servers import running_server, stay_on_loopback

SITES = """
client_max_body_size 0;
ssl_certificate {keys.server};
ssl_certificate_key {keys.server};
proxy_http_version 1.1;
proxy_set_header Upgrade $http_upgrade;
proxy_set_header Connection "upgrade";
server {{
    listen 127.0.0.1:{tls} ssl;
    location / {{ proxy_pass {url}; }}
    location /downgrade/ {{ rewrite ^/downgrade(.*) http://127.0.0.1:{plain}$1 permanent; }}
}}
server {{
    listen 127.0.0.1:{mutual} ssl;
    ssl_client_certificate {keys.ca};
    ssl_verify_client on;
    location / {{ proxy_pass {url}; }}
}}
server {{ listen 127.0.0.1:{moved}; return 308 https://127.0.0.1:{tls}$request_uri; }}
server {{ listen 127.0.0.1:{renamed}; return 308 http://localhost:{plain}$request_uri; }}
server {{
    listen 127.0.0.1:{plain};
    location / {{ proxy_pass {url}; }}
    location /closed/ {{ add_header Retry-After 3600 always; return 429; }}
    location /no-upgrade/ {{ proxy_set_header Upgrade ""; proxy_pass {url}/; }}
    location /page/ {{ default_type text/html; return 200 "<html>Sign in</html>"; }}
    location /sso/ {{ return 302 /login?state=sesame&next=$uri; }}
    location /circle/ {{ return 307 $request_uri; }}
    location /keyed/ {{
        if ($arg_key != "sesame") {{ return 403; }}
        proxy_pass {url}/;
    }}
    location /moody/ {{
        default_type text/html;
        access_log {folder}/moody.log;
        if (-f {folder}/200) {{ return 200 "<html>Sign in</html>"; }}
        if (-f {folder}/429) {{ return 429; }}
        proxy_pass {url}/;
    }}
}}
"""

# Each port is a proxy with rules of its own. "strict" is as Debian configures Squid.
RULES = """
http_port 127.0.0.1:{open} name=open
http_port 127.0.0.1:{strict} name=strict
http_port 127.0.0.1:{guarded} name=guarded
https_port 127.0.0.1:{tls} name=tls tls-cert={keys.chain} tls-key={keys.key}
acl strict myportname strict
acl guarded myportname guarded tls
acl SSL_ports port 443
acl known proxy_auth REQUIRED
http_access deny strict CONNECT !SSL_ports
http_access deny guarded !known
"""


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    stay_on_loopback(monkeypatch)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def counter():
    with running_server(TARGET, "--allowed-hosts", programs.INNER_NAME) as server:
        yield server


@pytest.fixture(scope="session")
def keys():
    """A private authority, and the files of what it has signed."""
    authority = trustme.CA()
    server = authority.issue_cert("127.0.0.1", programs.INNER_NAME)
    client = authority.issue_cert("ada.test")
    blobs = {
        "ca": authority.cert_pem,
        "server": server.private_key_and_cert_chain_pem,
        "chain": server.cert_chain_pems[0],
        "key": server.private_key_pem,
        "client": client.private_key_and_cert_chain_pem,
        "client_cert": client.cert_chain_pems[0],
        "client_key": client.private_key_pem,
    }
    with programs.shared_folder() as folder:
        for name, blob in blobs.items():
            blob.write_to_path(folder / name)
        yield SimpleNamespace(**{name: folder / name for name in blobs})


@pytest.fixture(scope="session")
def nginx(counter, keys):
    names = ["plain", "tls", "mutual", "moved", "renamed"]
    with programs.shared_folder() as folder, programs.reserved_ports(names) as ports:
        sites = SITES.format(url=counter.url, keys=keys, folder=folder, **ports)
        with programs.running_nginx(folder, sites, ports.values()):
            urls = {
                name: f"http{'s' * (name in ('tls', 'mutual'))}://127.0.0.1:{port}"
                for name, port in ports.items()
            }
            yield SimpleNamespace(**urls, folder=folder)


@pytest.fixture(scope="session")
def squid(keys):
    names = ["open", "strict", "guarded", "tls"]
    with programs.shared_folder() as folder, programs.reserved_ports(names) as ports:
        with programs.running_squid(folder, RULES.format(keys=keys, **ports), ports.values()):
            hosts = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
            yield SimpleNamespace(**hosts, log=folder / "access.log")


@pytest.fixture(scope="session")
def socks():
    with programs.shared_folder() as folder, programs.reserved_ports(["socks"]) as ports:
        with programs.running_socks(folder, ports["socks"]):
            yield f"127.0.0.1:{ports['socks']}"
