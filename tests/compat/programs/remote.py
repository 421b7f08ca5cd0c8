"""Runs in OpenEnv's interpreter, and calls the functions that its standard input names."""

import contextlib
import io
import json
import os
import pkgutil
import socket
import sys
import threading
import traceback
from importlib.metadata import entry_points, version

import uvicorn


def command(*arguments):
    """Run OpenEnv's ``openenv`` command, and return its exit status and its output."""
    (script,) = entry_points(group="console_scripts", name="openenv")
    sys.argv = ["openenv", *arguments]
    status = 0
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            script.load()()
        except SystemExit as stop:
            status = stop.code or 0
    return status, output.getvalue()


def serve(app):
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(pkgutil.resolve_name(app), log_level="critical"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def identify():
    import openenv

    return version("openenv"), openenv.__file__


def add_path(folder):
    sys.path.append(folder)


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            reply = {"value": pkgutil.resolve_name(f"{__package__}.{name}")(*arguments)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=replies, flush=True)
    os._exit(0)
