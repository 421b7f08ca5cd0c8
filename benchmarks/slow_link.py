"""A relay with a 20 ms round trip: `python -m benchmarks.slow_link PORT`."""

from __future__ import annotations

import signal
import sys

from tests.support.relay import Relay

if __name__ == "__main__":
    with Relay(int(sys.argv[1]), delay=0.010) as relay:
        print(relay.url, flush=True)
        signal.pause()
