"""Real nginx, Squid and microsocks on loopback, as tests/install-tools.sh provides them."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.servers import wait_until

UNPACKED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "openenv-test-servers")
#: A name that only Squid can look up. It stands for loopback, which never gets a proxy itself.
INNER_NAME = "env.test"
USER, PASSWORD = "ada", "hunter/2@"
CREDENTIALS = "ada:hunter%2F2%40"


@contextlib.contextmanager
def reserved_ports(names):
    """Hold ports that no other test can be given, and on which a server can still listen."""
    with contextlib.ExitStack() as stack:
        ports = {}
        for name in names:
            holder = stack.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            ports[name] = holder.getsockname()[1]
        yield ports


@contextlib.contextmanager
def shared_folder():
    """Started by root, these servers become another user."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


@contextlib.contextmanager
def _running(command, folder, ports):
    log = folder / "output"
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)

    def listening():
        assert process.poll() is None, log.read_text()
        sockets = psutil.Process(process.pid).net_connections()
        found = {one.laddr for one in sockets if one.status == psutil.CONN_LISTEN}
        return found == {("127.0.0.1", port) for port in ports}

    try:
        wait_until(listening, what=command[0])
        yield
    finally:
        process.terminate()
        process.wait()


def running_nginx(folder, servers, ports):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
        f"http {{ {temporary} access_log {folder}/access.log; {servers} }}"
    )
    command = [UNPACKED / "usr/sbin/nginx", "-e", "stderr", "-c", folder / "nginx.conf"]
    return _running(command, folder, ports)


@contextlib.contextmanager
def running_squid(folder, rules, ports):
    shutil.copy(UNPACKED / "usr/lib/squid/basic_ncsa_auth", folder)
    shutil.copytree(UNPACKED / "usr/share/squid-langpack/templates", folder / "errors")
    hashed = subprocess.check_output(["openssl", "passwd", "-apr1", PASSWORD], text=True)
    (folder / "users").write_text(f"{USER}:{hashed}")
    (folder / "hosts").write_text(f"127.0.0.1 {INNER_NAME}\n")
    (folder / "mime.conf").touch()
    (folder / "squid.conf").write_text(f"""
visible_hostname squid.test
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
udp_incoming_address 127.0.0.1
pinger_enable off
cache deny all
cache_mem 0
pid_filename none
netdb_filename none
shutdown_lifetime 0 seconds
cache_log /dev/null
access_log stdio:{folder}/access.log
error_directory {folder}/errors
icon_directory {folder}
mime_table {folder}/mime.conf
unlinkd_program /bin/true
logfile_daemon /bin/true
auth_param basic program {folder}/basic_ncsa_auth {folder}/users
acl CONNECT method CONNECT
acl ours dstdomain -n {INNER_NAME}
http_access deny !ours
{rules}
http_access allow all
""")
    name = f"test{os.getpid()}"  # Of its shared memory.
    command = [UNPACKED / "usr/sbin/squid", "-N", "-d1", "-n", name, "-f", folder / "squid.conf"]
    try:
        with _running(command, folder, ports):
            yield
    finally:
        for left in Path("/dev/shm").glob(f"{name}-*.shm"):
            left.unlink()


def running_socks(folder, port):
    command = ["microsocks", "-i", "127.0.0.1", "-p", port, "-u", USER, "-P", PASSWORD]
    return _running(command, folder, [port])
