"""Runs on a Slurm node: keeps one server, and reports on it through the provider's folder."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from openenv.core._util.addresses import http_url
from openenv.core.containers.runtime import _slurm
from openenv.core.containers.runtime._options import Options
from openenv.core.containers.runtime._process import ServerProcess, any_core
from openenv.core.containers.runtime._slurm_keeper import HEARTBEAT
from openenv.errors import ProviderError

PLAN = "plan.json"
_POLL_S = 0.25
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Report:
    """What a replica says about itself. ``restarts`` tells a requeued job's runs apart."""

    restarts: int = 0
    url: str | None = None
    failure: str | None = None
    log: str = ""


def report_file(folder: Path, name: str) -> Path:
    """Return where the replica ``name`` reports."""
    return folder / f"{name}.json"


class _Owner:
    """Watches the heartbeat by this node's own clock, which may differ from the owner's."""

    def __init__(self, folder: Path, timeout_s: float) -> None:
        self._file, self._timeout_s = folder / HEARTBEAT, timeout_s
        self._beat, self._heard_at = b"", time.monotonic()

    def why_it_is_gone(self) -> str | None:
        try:
            if (beat := self._file.read_bytes()) != self._beat:
                self._beat, self._heard_at = beat, time.monotonic()
        except FileNotFoundError:
            return "Its provider was closed."
        except OSError:
            pass  # A file server's passing fault is silence.
        if time.monotonic() - self._heard_at > self._timeout_s:
            return f"It heard nothing from this program for owner_timeout_s, {self._timeout_s:g} s."
        return None


def _address() -> str:
    """Return the address at which Slurm itself reaches this node."""
    node = os.environ["SLURMD_NODENAME"]
    with suppress(ProviderError, IndexError):  # A site may hide its nodes from users.
        return _slurm.run("sinfo", "--noheader", "--all", f"--nodes={node}", "--format=%o")[0]
    return node


def _start(
    target: str, options: Options, index: int, image: str | None, flags: list[str]
) -> ServerProcess:
    python, launcher = sys.executable, []
    if image:
        if not (apptainer := shutil.which("apptainer")):
            raise ProviderError("apptainer is not on the node's PATH. Load its module first.")
        gpus = {name: os.environ[name] for name in _GPU_VARIABLES if name in os.environ}
        inside = {"PYTHONUNBUFFERED": "1", "PYTHONNOUSERSITE": "1", **gpus, **options.env_vars}
        options = replace(options, env_vars={f"APPTAINERENV_{k}": v for k, v in inside.items()})
        # Without --no-eval, Apptainer has a shell expand the variables' values.
        python, launcher = "python", [apptainer, "exec", "--cleanenv", "--no-eval", *flags, image]
    return ServerProcess(
        target,
        options,
        index,
        host="0.0.0.0",
        first_core=any_core(),
        python=python,
        launcher=launcher,
    )


def main(folder: Path, index: int, name: str) -> int:
    """Serve until the server ends, Slurm says to stop, or the owner is gone."""
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    plan = json.loads((folder / PLAN).read_bytes())
    owner, address = _Owner(folder, plan["owner_timeout_s"]), _address()
    report, written = Report(int(os.environ.get("SLURM_RESTART_COUNT", 0))), None

    def publish() -> None:
        nonlocal written
        if report != written:
            with suppress(OSError):  # It is tried again.
                draft = folder / f"{name}.draft"
                draft.write_text(json.dumps(asdict(report)))
                draft.replace(report_file(folder, name))
                written = report

    options = Options(**plan["options"])
    server = _start(plan["target"], options, index, plan["image"], plan["apptainer_flags"])
    while not report.failure:
        time.sleep(_POLL_S)
        seen = server.describe()
        failure = "Slurm stopped it." if signals else seen.failure or owner.why_it_is_gone()
        port = urlsplit(seen.url).port if seen.url else None
        url = http_url(address, port) if port else report.url
        report = replace(report, url=url, failure=failure, log=server.log())
        publish()
    server.stop()
    return 1 if seen.failure else 0


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
    except ProviderError as error:
        sys.exit(f"error: {error}")
