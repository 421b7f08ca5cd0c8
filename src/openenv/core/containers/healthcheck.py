"""An image's health check: exits with 0 if the server on ``OPENENV_PORT`` answers ``/health``."""

import http.client
import os
import sys
from contextlib import closing


def healthy(host_and_port: str) -> bool:
    """Return whether ``/health`` answers with status 200."""
    # Not urllib, which would send a request for a private address to the user's HTTP proxy.
    try:
        with closing(http.client.HTTPConnection(host_and_port, timeout=3)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False


if __name__ == "__main__":
    sys.exit(not healthy(f"127.0.0.1:{os.environ.get('OPENENV_PORT', '8000')}"))
