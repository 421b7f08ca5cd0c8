"""What an environment's module holds once it is imported decides whether sessions can be forked."""

import pytest

from openenv import GenericEnvClient
from openenv.errors import Unsupported
from tests.copying.scripted import NATIVE_THREAD, run, serving_after
from tests.support.servers import wait_until

pytestmark = pytest.mark.extended


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (NATIVE_THREAD + "cell = bytearray(1)", "starts a library's own threads"),
        ("import mmap; cell = mmap.mmap(-1, 1)", "makes writable shared memory"),
    ],
    ids=["native thread", "shared memory"],
)
def test_a_template_that_cannot_be_forked_falls_back_to_spawning(code, words, tmp_path):
    with serving_after(code, tmp_path) as server, GenericEnvClient(server.url).sync() as env:
        assert run(env, "import imported; imported.cell[0] += 1; out = imported.cell[0]") == 1
        with env.new_session() as other:
            assert run(other, "import imported; out = imported.cell[0]") == 0
        with pytest.raises(Unsupported, match=words):
            env.fork()
        assert words in server.log()


def test_a_tracked_lock_from_the_import_still_forks(tmp_path):
    code = "import multiprocessing; lock = multiprocessing.get_context('spawn').Lock()"
    with serving_after(code, tmp_path) as server, GenericEnvClient(server.url).sync() as env:
        with env.fork() as twin:
            assert run(twin, "import imported\nwith imported.lock: out = 1") == 1


def test_files_that_the_import_opened_fork_as_they_should(tmp_path):
    code = """
import sqlite3
log = open("log", "a")
log.write("imported ")
db = sqlite3.connect("db")
db.execute("create table if not exists t (x)")
tasks = open(__file__, "rb", buffering=0)
"""
    count = "out = imported.db.execute('select count(*) from t').fetchone()[0]"
    with serving_after(code, tmp_path) as server:
        for _ in range(2):
            with GenericEnvClient(server.url).sync() as env:
                run(env, "import imported; imported.log.write('played ')")
                with env.fork() as twin:
                    for one in (env, twin):
                        assert run(one, "out = imported.tasks.read(4).decode()") == "\nimp"
                        assert run(one, count) == 0
                    run(twin, "imported.db.executescript('insert into t values (1)')")
                    with pytest.raises(Unsupported, match="db has changed"):
                        run(env, count)
                    run(twin, "imported.db.executescript('delete from t')")
                    run(twin, "imported.log.write('twin ')")
        expected = ["imported", "played", "twin", "played", "twin"]
        wait_until(lambda: len((tmp_path / "log").read_text().split()) >= len(expected))
    assert sorted((tmp_path / "log").read_text().split()) == sorted(expected)
