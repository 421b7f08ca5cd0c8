"""A stand-in for an OpenAI-compatible endpoint, on loopback, whose replies a test writes."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def says(text, **choice):
    """Return a completion whose message is plain text."""
    message = {"role": "assistant", "content": text}
    return {
        "choices": [{"message": message, "finish_reason": "stop", **choice}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 3},
    }


def calls(*called):
    """Return a completion that calls tools: each is a name, and arguments as a dict or as text."""
    completion = says(None, finish_reason="tool_calls")
    completion["choices"][0]["message"]["tool_calls"] = [
        {
            "id": f"id{index}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(a) if isinstance(a, dict) else a},
        }
        for index, (name, a) in enumerate(called)
    ]
    return completion


def script(endpoint, *answers):
    """Give the answers in turn, and return the list that the requests go to."""
    requests, left = [], iter(answers)
    endpoint.answer = lambda request: requests.append(request) or next(left)
    return requests


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.last_key = self.headers["authorization"]
        self.server.last_headers = self.headers
        known = urlsplit(self.path).path == "/v1/chat/completions"  # It serves as a proxy too.
        answer = self.server.answer(request) if known else (404, {})
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        data, kind = json.dumps(body).encode(), "application/json"
        if request.get("stream") and status == 200:  # All of it goes in one chunk.
            data, kind = b"data: %b\n\ndata: [DONE]\n\n" % data, "text/event-stream"
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(data)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def handle(self):
        with contextlib.suppress(ConnectionError, ValueError):  # Tests kill the client.
            super().handle()

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


@contextlib.contextmanager
def running_endpoint(answer=None):
    """Serve at ``.url``. ``.answer`` turns a request into a completion, or a status and a body."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.url = answer, f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
