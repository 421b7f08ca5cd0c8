"""What a process can hold besides its memory: each is copied exactly, or refused by name."""

import contextlib
import mmap
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from openenv import GenericEnvClient
from openenv.core.worker.copying import mappings
from openenv.errors import EnvError, Unsupported
from tests.copying.scripted import NATIVE_THREAD, run
from tests.support.servers import wait_until

JOB = "job = int(subprocess.check_output('{} sleep 60 >/dev/null 2>&1 & echo $!', shell=True))"
END_JOB = "os.kill(job, 9)\nwhile os.path.exists(f'/proc/{job}'): time.sleep(0.01)"

#: What to hold, the words of its refusal, and how to declare it.
REFUSED = {
    "anonymous memory": ("m = mmap.mmap(-1, 8)", "shared memory .anonymous.*ACCESS_COPY", "m"),
    "a shared value": (
        "import multiprocessing; v = multiprocessing.RawValue('i')",
        "shared memory",
        "v",
    ),
    "a mapped file": (
        "import numpy; a = numpy.memmap(outside, mode='w+', shape=8)",
        "shared memory .*outside",
        "outside",
    ),
    "a native thread": (NATIVE_THREAD, "own threads .1 named", "'thread:' + name"),
    "a background job": (JOB.format(""), "background process", None),
    "a daemon": (JOB.format("env -i setsid"), "background process", None),
    "a child": (
        "p = subprocess.Popen(['cat'], stdin=subprocess.PIPE)",
        r"child process \(cat\)",
        "p",
    ),
    "an event counter": ("e = os.eventfd(0)", "eventfd", "e"),
    "a terminal": ("t, u = os.openpty()", "pseudo-terminal", "t"),
}


@pytest.mark.parametrize("held", REFUSED)
def test_what_a_copy_would_share_or_lack_is_refused_unless_declared(env, held, tmp_path):
    code, words, item = REFUSED[held]
    run(env, f"outside = {str(tmp_path / 'outside')!r}\n{code}")
    for copy in (env.fork, env.snapshot):
        with pytest.raises(Unsupported, match=f"{words}.*shared_with_copies"):
            copy()
    with env.new_session() as stranger:
        stranger.fork().close()
    run(env, "name = Path('/proc/self/comm').read_text().strip()")
    run(env, f"self.shared_with_copies = lambda: [{item}]" if item else END_JOB)
    with env.fork() as twin:
        assert run(twin, "out = outside") == str(tmp_path / "outside")


def test_old_and_new_kernels_find_the_same_mappings(tmp_path):
    path = tmp_path / "a name with spaces"
    path.write_bytes(bytes(3 * mmap.PAGESIZE))
    with path.open("rb") as file, mmap.mmap(-1, 8):
        options = {"prot": mmap.PROT_READ, "offset": mmap.PAGESIZE}
        with mmap.mmap(file.fileno(), 0, **options):
            listed = list(mappings.listed())
            assert {("r--", mmap.PAGESIZE, str(path)), ("rw-", 0, "/dev/zero (deleted)")} <= {
                (one.permissions, one.offset, one.path) for one in listed
            }
            with contextlib.suppress(OSError):  # This kernel is an old one.
                assert list(mappings.queried()) == listed


def test_declared_memory_is_shared_and_private_memory_is_not(env):
    run(env, "ours = mmap.mmap(-1, 8); mine = mmap.mmap(-1, 8, access=mmap.ACCESS_COPY)")
    run(env, "self.shared_with_copies = lambda: [ours]")
    with env.fork() as twin:
        run(twin, "ours[0] = mine[0] = 7")
    assert run(env, "out = [ours[0], mine[0]]") == [7, 0]


@pytest.mark.parametrize("declared", ["[1.5]", "'/data'"])
def test_a_declaration_that_means_nothing_is_an_error(env, declared):
    run(env, f"self.shared_with_copies = lambda: {declared}")
    with pytest.raises(EnvError, match="shared_with_copies"):
        env.fork()


HARMLESS = {
    "NumPy's pool": "import numpy; a = numpy.ones((400, 400)); out = (a @ a).sum().item()",
    "a lock": "import multiprocessing; lock = multiprocessing.RLock()",
    "a tracked lock": "import multiprocessing; lock = multiprocessing.get_context('spawn').Lock()",
    "a finished job": f"{JOB.format('')}\n{END_JOB}",
    "a device": "null = open(os.devnull, 'r+b', buffering=0)",
    "a read-only map": "f = open(os.__file__); m = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)",
    "pygame's timer": pytest.param(
        "os.environ.update(SDL_VIDEODRIVER='offscreen', SDL_AUDIODRIVER='dummy')\n"
        "import gymnasium; game = gymnasium.make('CartPole-v1', render_mode='rgb_array')\n"
        "game.reset(seed=0); out = game.render().sum().item()",
        marks=pytest.mark.extended,
    ),
    "OpenCV's pool": pytest.param(
        "import cv2, numpy; image = numpy.ones((2000, 2000, 3), 'u1')\n"
        "out = [cv2.resize(image, (900, 900)).sum().item(), cv2.getNumThreads()]",
        marks=pytest.mark.extended,
    ),
}


@pytest.mark.parametrize("code", HARMLESS.values(), ids=HARMLESS)
def test_what_is_harmless_still_forks(env, code):
    expected = run(env, code)
    with env.fork() as twin:
        assert run(twin, code) == run(env, code) == expected


@pytest.mark.parametrize("mode", ["a", "w"])
def test_a_log_stays_shared_and_gets_each_line_once(env, mode, tmp_path):
    path = tmp_path / "log"
    run(env, f"log = open({str(path)!r}, {mode!r}); log.write('before ')")
    handle = env.snapshot()
    with env.fork() as twin:
        run(twin, "log.write('twin '); log.flush()")
    run(env, "log.write('undone ')")
    env.restore(handle)
    wait_until(lambda: "undone" in path.read_text())
    run(env, "log.write('after'); log.flush()")
    assert path.read_text() == "before twin undone after"


COUNT = "out = db.execute('select count(*) from t').fetchone()[0]"
INSERT = "db.execute('insert into t values (1)'); db.commit()"


@pytest.fixture(params=["delete", "wal"])
def database(request, env, tmp_path):
    path = tmp_path / "tasks.db"
    db = sqlite3.connect(path)
    db.executescript(f"pragma journal_mode={request.param}; create table t (x)")
    db.close()
    run(env, f"path = {str(path)!r}; db = sqlite3.connect(path); {COUNT}")
    return path


def test_a_database_that_is_only_read_stays_shared(env, database):
    handle = env.snapshot()
    for _ in range(2):
        with env.fork() as twin:
            assert run(twin, COUNT) == run(env, COUNT) == 0
        env.restore(handle)
    assert run(env, COUNT) == 0


def test_a_restore_is_refused_once_the_database_has_changed(env, database):
    handle = env.snapshot()
    run(env, INSERT)
    with pytest.raises(Unsupported, match=r"as it was.*tasks\.db.*workspace"):
        env.restore(handle)
    assert run(env, COUNT) == 1
    env.restore(env.snapshot())
    assert run(env, COUNT) == 1


@pytest.mark.parametrize("writer", [0, 1], ids=["original", "fork"])
def test_a_relatives_write_is_an_error_until_the_next_episode(env, database, writer):
    with env.fork() as twin:
        writes, reads = (twin, env) if writer else (env, twin)
        run(writes, INSERT)
        assert run(writes, COUNT) == 1
        for call in (lambda: run(reads, COUNT), reads.state, reads.fork, reads.snapshot):
            with pytest.raises(Unsupported, match=r"tasks\.db.* has changed"):
                call()
        reads.reset()
        assert run(reads, COUNT) == 1


def test_a_write_in_the_middle_of_a_relatives_step_is_an_error(env, database, tmp_path):
    began, written = tmp_path / "began", tmp_path / "written"
    wait = f"Path({str(began)!r}).touch()\nwhile not Path({str(written)!r}).exists():"
    with env.fork() as twin, ThreadPoolExecutor() as pool:
        reading = pool.submit(run, env, f"{wait} time.sleep(0.01)\n{COUNT}")
        wait_until(began.exists)
        with pytest.raises(Unsupported):  # Neither can tell whose change it was.
            run(twin, INSERT)
        written.touch()
        with pytest.raises(Unsupported, match="has changed"):
            reading.result()


def test_a_declared_database_may_change(env, database):
    run(env, "self.shared_with_copies = lambda: [path]")
    with env.fork() as twin:
        run(twin, INSERT)
        assert run(env, COUNT) == 1


@pytest.mark.parametrize(
    "make",
    [
        "tempfile.TemporaryFile()",
        "open(__import__('ctypes').CDLL(None).memfd_create(b'm', 1), 'r+b')",
    ],
)
def test_a_file_with_no_name_is_copied(env, make):
    read = "f.seek(0); out = f.read().decode()"
    run(env, f"f = {make}; f.write(b'ab'); f.flush(); f.write(b'c')")
    handle = env.snapshot()
    with env.fork() as twin:
        assert run(twin, f"f.write(b'T'); {read}") == "abcT"
        assert run(env, f"f.write(b'E'); {read}") == "abcE"
    env.restore(handle)
    assert run(env, read) == "abc"


@pytest.mark.parametrize("rights", ["ordinary user"])
def test_a_file_that_cannot_be_opened_again_is_refused_and_the_episode_goes_on(env, tmp_path):
    (tmp_path / "secret").write_text("abc")
    run(env, f"f = open({str(tmp_path / 'secret')!r}); os.chmod(f.name, 0); os.unlink(f.name)")
    for copy in (env.snapshot, env.fork):
        with pytest.raises(Unsupported, match=r"secret.*Permission denied"):
            copy()
    assert run(env, "out = f.read(); f.close()") == "abc"
    env.restore(env.snapshot())


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root has privileges to drop.")
def test_an_environment_that_drops_its_privileges(server, env, tmp_path):
    (tmp_path / "secret").write_text("abc")
    (tmp_path / "secret").chmod(0o400)
    run(env, f"f = open({str(tmp_path / 'secret')!r}); os.unlink(f.name); os.setuid(65534)")
    for copy in (env.snapshot, env.fork):
        with pytest.raises(Unsupported, match="secret"):
            copy()
    assert run(env, "out = f.read(); f.close()") == "abc"
    env.restore(env.snapshot())
    assert run(env, "out = os.getuid()") == 65534
    assert "ERROR" not in server.log().rpartition("is a fork of")[2]


@pytest.mark.parametrize("options", [{}, {"arrays": True}, {"transport": "http"}], ids=str)
def test_a_restore_returns_the_last_result_that_was_sent(server, options):
    with GenericEnvClient(server.url, **options).sync() as env:
        run(env, "import numpy; out = buffer = numpy.zeros((2, 2, 3), 'u1')")
        with pytest.raises(EnvError):
            run(env, "buffer += 1; 1 / 0")
        assert np.sum(env.restore(env.snapshot()).observation["out"]) == 0
        run(env, "self.render = lambda: items.append(2) or buffer; out = items = [1]")
        env.render()
        assert env.restore(env.snapshot()).observation["out"] == [1]


def test_with_no_close_method_files_are_flushed_and_temporary_folders_removed(server, tmp_path):
    with GenericEnvClient(server.url).sync() as env:
        run(env, f"os.chdir({str(tmp_path)!r}); log = open('log', 'w'); log.write('kept')")
        made = "a, b = tempfile.TemporaryDirectory(), tempfile.TemporaryDirectory(dir=os.getcwd())"
        folders = run(env, f"{made}; out = [a.name, b.name, tempfile.mkdtemp()]")
        assert all(map(os.path.isdir, folders))
    wait_until(lambda: not any(map(os.path.exists, folders)))
    assert (tmp_path / "log").read_text() == "kept"
