"""A workspace is private, and goes however its session ends."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from openenv import GenericEnvClient
from openenv.errors import SessionLost, StepTimeout
from tests.copying.scripted import TARGET, run
from tests.support.servers import alive, running_server, wait_until

WRITE = "(workspace() / 'a').write_text('x'); out = str(workspace())"


@pytest.mark.extended
@pytest.mark.parametrize("isolation", ["fork", "spawn", "none"])
def test_a_workspace_goes_however_its_session_ends(isolation, tmp_path):
    flags = ("--isolation", isolation, "--step-timeout", "3")
    with running_server(TARGET, *flags, env={"TMPDIR": str(tmp_path)}) as server:
        bystander = GenericEnvClient(server.url).sync()
        kept = Path(run(bystander, WRITE))
        endings = [] if isolation == "none" else [("os.abort()", SessionLost)]
        for code, error in [(None, None), *endings, ("time.sleep(4)", StepTimeout)]:
            with GenericEnvClient(server.url).sync() as env:
                assert run(env, "out = os.listdir(workspace())") == []
                folder = Path(run(env, WRITE))
                assert (folder / "a").exists()
                if code:
                    with pytest.raises(error):
                        run(env, code)
            wait_until(lambda folder=folder: not folder.exists())
        assert (kept / "a").exists()
        # Each spawned worker has a root of its own, which the front removes after its workspace.
        wait_until(lambda: len(list(tmp_path.iterdir())) == 1)
        os.kill(server.pid, signal.SIGKILL)
        wait_until(lambda: not list(tmp_path.iterdir()))
        bystander.close()


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_outside_a_server_it_goes_with_the_process(ending, tmp_path):
    code = f"import os; from openenv.sandbox import workspace; {WRITE}; print(out, flush=True)"
    command = [sys.executable, "-c", f"{code}; {ending}"]
    variables = {**os.environ, "TMPDIR": str(tmp_path)}
    printed = subprocess.run(command, env=variables, capture_output=True, text=True).stdout
    assert printed.startswith(str(tmp_path))
    wait_until(lambda: not list(tmp_path.iterdir()))


@pytest.mark.extended
def test_what_outlived_every_process_goes_when_the_next_server_starts(tmp_path):
    variables = {"TMPDIR": str(tmp_path)}
    with (
        running_server(TARGET, env=variables) as doomed,
        GenericEnvClient(doomed.url).sync() as env,
    ):
        left = Path(run(env, WRITE))
        with running_server(TARGET, env=variables):
            assert left.exists()
        family = doomed.descendants()
        for number in (signal.SIGSTOP, signal.SIGKILL):
            doomed.process.send_signal(number)
            for process in family:
                process.send_signal(number)
        wait_until(lambda: not any(alive(process.pid) for process in family))
    assert left.exists()
    (half_removed := tmp_path / "openenv-files-0").mkdir()
    os.utime(half_removed, (0, 0))
    with running_server(TARGET, env=variables):
        assert not left.exists() and not half_removed.exists()
