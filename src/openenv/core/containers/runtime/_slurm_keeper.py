"""Shows a provider's Slurm jobs that their owner lives, and cancels them when it ends.

It is started as a script, and imports only the standard library. Being a separate process, it
goes on while its owner is suspended or busy, and cleans up after one that was killed.
"""

from __future__ import annotations

import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

HEARTBEAT = "heartbeat"
#: How the name begins of a file that stands for another cluster with jobs.
CLUSTER = "cluster-"
_BEAT_S = 1.0


def keep(owner: int, folder: Path, cancel: list[str]) -> None:
    """Count in the heartbeat file while ``owner`` is our parent. Then run ``cancel``."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # If the owner's own job ends, outlast it.
    for beat in itertools.count():
        if os.getppid() != owner:
            break
        # In place, since NFS shows a file's new content sooner than a new file.
        with suppress(OSError), open(folder / HEARTBEAT, "r+") as file:
            file.write(str(beat))
        time.sleep(_BEAT_S)
    (folder / HEARTBEAT).unlink(missing_ok=True)  # Whatever runs now ends by itself.
    subprocess.run(cancel)
    for other in folder.glob(f"{CLUSTER}*"):
        subprocess.run([*cancel, f"--clusters={other.name.removeprefix(CLUSTER)}"])
    for _ in range(10):  # The replicas write their last reports meanwhile.
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(_BEAT_S)


if __name__ == "__main__":
    keep(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
