"""A loopback port whose connections go to one pod through the Kubernetes API server."""

from __future__ import annotations

import socket
import threading
from contextlib import closing, suppress
from typing import Any

from kubernetes import client, stream

_CHUNK = 256 * 1024


class PortForward:
    """Listens on ``local_port`` (0 for any) and forwards each connection to ``pod_port``."""

    def __init__(
        self, configuration: Any, namespace: str, pod: str, pod_port: int, local_port: int
    ) -> None:
        self._configuration = configuration
        self._pod = (pod, namespace)
        self._pod_port = pod_port
        self._listener = socket.create_server(("127.0.0.1", local_port), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self.is_forbidden = False
        """The API server answered the latest connection with status 403."""
        threading.Thread(target=self._accept, name=f"forward {pod}", daemon=True).start()

    def close(self) -> None:
        """Stop listening. Open connections last until their pod or their client ends them."""
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake accept().
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._forward, args=(connection,), daemon=True).start()

    def _forward(self, near: socket.socket) -> None:
        with near:
            try:
                # portforward() patches the API client that it is given, so each gets its own.
                with client.ApiClient(self._configuration) as api:
                    tunnel = stream.portforward(
                        client.CoreV1Api(api).connect_get_namespaced_pod_portforward,
                        *self._pod,
                        ports=str(self._pod_port),
                    )
            except Exception as error:
                # Its own error has status 0. The WebSocket's, behind it, has the real one.
                self.is_forbidden = getattr(error.__context__, "status_code", None) == 403
                return
            self.is_forbidden = False
            with closing(tunnel):
                far = tunnel.socket(self._pod_port)
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                replies = threading.Thread(target=_copy, args=(far, near), daemon=True)
                replies.start()
                _copy(near, far)
                replies.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_CHUNK):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
