"""A forward tells a missing permission from other failures, by the API server's status."""

import http.server
import socket
import threading
from contextlib import closing

import pytest
from kubernetes import client

from openenv.core.containers.runtime._port_forward import PortForward


@pytest.mark.parametrize(("status", "is_forbidden"), [(403, True), (404, False)])
def test_only_status_403_is_a_missing_permission(status, is_forbidden):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status, explain="403 Forbidden is only text here")

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as api:
        threading.Thread(target=api.handle_request, daemon=True).start()
        configuration = client.Configuration(host=f"http://127.0.0.1:{api.server_port}")
        with closing(PortForward(configuration, "default", "pod", 8000, 0)) as forward:
            with socket.create_connection(("127.0.0.1", forward.port), timeout=30) as connection:
                assert connection.recv(1) == b""
            assert forward.is_forbidden is is_forbidden
