"""An environment that reports on the place where it runs, and misbehaves there on request."""

import importlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from openenv.core.env_server import Action, Environment, Observation, State, create_app

# The front imports this first, and its workers inherit the variable.
FRONT = int(os.environ.setdefault("PROBE_FRONT", str(os.getpid())))

if os.environ.get("PROBE_START") == "die":
    print("probe: cannot find its data", flush=True)
    os._exit(3)
if os.environ.get("PROBE_START") == "hang":
    print("probe: still loading", flush=True)
    time.sleep(600)


class ProbeAction(Action):
    do: str
    argument: Any = None


class ProbeObservation(Observation):
    answer: Any = None


class ProbeEnvironment(Environment):
    def __init__(self):
        super().__init__()
        self._state = State()

    @property
    def state(self):
        return self._state

    def reset(self, seed=None, episode_id=None):
        self._state = State(episode_id=episode_id)
        return ProbeObservation(answer=f"{socket.gethostname()}:{FRONT}")

    def step(self, action):
        self._state.step_count += 1
        return ProbeObservation(answer=getattr(self, action.do)(action.argument))

    def count(self, _):
        return self._state.step_count

    def variable(self, name):
        return os.environ.get(name)

    def module_file(self, name):
        return importlib.import_module(name).__file__

    def cores(self, _):
        """The cgroup's quota if there is one, and otherwise the cores that may be used."""
        root = Path("/sys/fs/cgroup")
        files = [root / "cpu.max", root / "cpu/cpu.cfs_quota_us", root / "cpu/cpu.cfs_period_us"]
        words = " ".join(file.read_text() for file in files if file.exists()).split()
        allowed = len(os.sched_getaffinity(0))
        limited = words and words[0].isdigit()
        return min(allowed, int(words[0]) / int(words[1])) if limited else allowed

    def privileges(self, _):
        status = dict(x.split(":\t") for x in Path("/proc/self/status").read_text().splitlines())
        return {"uid": os.getuid(), "capabilities": int(status["CapBnd"], 16)}

    def hold_memory(self, mebibytes):
        held = b"x" * (mebibytes << 20)
        time.sleep(30)
        return len(held)

    def start_daemon(self, _):
        nap = [sys.executable, "-c", "import time; time.sleep(600)"]
        return subprocess.Popen(nap, start_new_session=True).pid

    def kill_server(self, _):
        os.kill(FRONT, signal.SIGKILL)
        os._exit(1)


app = create_app(ProbeEnvironment, ProbeAction, ProbeObservation, env_name="probe_env")
