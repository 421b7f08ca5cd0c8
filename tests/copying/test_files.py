"""A session's files go with its forks and snapshots."""

import os
import sys

import pytest

from openenv import GenericEnvClient
from openenv.errors import SessionLost, Unsupported
from tests.copying.conftest import RIGHTS
from tests.copying.scripted import TARGET, run
from tests.support.servers import running_command, wait_until

OTHER_RIGHTS = [pytest.param(one, marks=pytest.mark.extended) for one in RIGHTS if one != "ours"]
with_any_rights = pytest.mark.parametrize("rights", ["ours", *OTHER_RIGHTS])
with_mounts = pytest.mark.parametrize("rights", ["ours", OTHER_RIGHTS[0]])
READ = "out = {one.name: one.read_text() for one in workspace().iterdir()}"


def write(client, name, text):
    run(client, f"(workspace() / {name!r}).write_text({text!r})")


def folders_of(server):
    return set(server.folder.glob("openenv-files-*/[sc]/*"))


@with_any_rights
def test_a_fork_copies_the_workspace_and_a_restore_brings_it_back(server, env):
    before = folders_of(server)
    empty = env.snapshot()
    write(env, "a", "1")
    handle = env.snapshot()
    twin = env.fork()
    write(twin, "a", "twin")
    write(env, "b", "2")
    assert (run(env, READ), run(twin, READ)) == ({"a": "1", "b": "2"}, {"a": "twin"})
    for _ in range(2):
        env.restore(handle)
        assert run(env, READ) == {"a": "1"}
        write(env, "a", "changed")
    env.restore(empty)
    assert run(env, READ) == {}
    env.disconnect()
    assert run(twin, READ) == {"a": "twin"}
    twin.restore(handle)
    assert run(twin, READ) == {"a": "1"}
    with pytest.raises(SessionLost):
        run(twin, "os.abort()")
    twin.close()
    wait_until(lambda: folders_of(server) <= before)


@with_any_rights
def test_open_files_maps_a_database_and_the_working_folder_follow(env):
    run(
        env,
        """
os.chdir(workspace())
text = open("text", "w+"); text.write("a"); text.flush(); text.write("b")
import numpy; array = numpy.memmap("array", mode="w+", shape=1)
db = sqlite3.connect("db"); db.executescript("pragma journal_mode=wal; create table t (x)")
""",
    )
    change = "text.write('c'); array += 1; db.execute('insert into t values (1)'); db.commit()"
    look = """
text.flush()
rows = db.execute("select count(*) from t").fetchone()[0]
out = [Path("text").read_text(), (workspace() / "array").read_bytes()[0], int(array[0]), rows]
"""
    run(env, change)
    handle = env.snapshot()
    with env.fork() as twin:
        run(twin, change)
        assert run(twin, look) == ["abcc", 2, 2, 2]
        assert run(env, look) == ["abc", 1, 1, 1]
    for _ in range(2):
        run(env, change)
        env.restore(handle)
        assert run(env, look) == ["abc", 1, 1, 1]


@with_mounts
def test_temporary_files_are_each_forks_own_at_the_same_paths(env, mounts):
    run(env, "import shutil; folder = tempfile.mkdtemp()")
    run(env, "self.close = lambda: shutil.rmtree(folder)")
    run(env, "other = subprocess.check_output('mktemp', text=True).strip()")
    score = "out = [len(os.listdir(folder)), os.path.getsize(other)]"
    with env.fork() as idle:
        with env.fork() as solver:
            run(solver, "Path(folder, 'solution').touch(); os.system(f'echo > {other}')")
            assert run(solver, score) == [1, 1]
            assert run(idle, score) == [0, 0]
        assert run(env, score) == [0, 0]
        path = run(env, "out = folder")
        env.disconnect()
        wait_until(lambda: not os.path.exists(path))
        assert run(idle, score) == [0, 0]


@with_mounts
def test_copies_of_copies_go_deeper_than_namespaces_nest_and_gain_no_rights(env, mounts):
    facts = """
status = Path("/proc/self/status").read_text().splitlines()
out = [os.getuid(), os.getgid(), *(line for line in status if line.startswith("CapEff"))]
"""
    count_mounts = "out = len(Path('/proc/self/mounts').read_text().splitlines())"
    before, mounted = run(env, facts), run(env, count_mounts)
    run(env, "tally = Path(tempfile.mkdtemp(), 'tally'); tally.touch()")
    for _ in range(18):
        run(env, "tally.write_text(tally.read_text() + 'x')")
        handle = env.snapshot()
        run(env, "tally.unlink()")
        env.restore(handle)
        env.release(handle)
    assert run(env, "out = tally.read_text()") == "x" * 18
    assert run(env, facts) == before
    assert run(env, count_mounts) <= mounted + 1


@pytest.mark.extended
@pytest.mark.parametrize("rights", ["no mounts"])
def test_without_private_mounts_temporary_files_are_refused(env):
    run(env, "folder = tempfile.mkdtemp(prefix='task')")
    for copy in (env.fork, env.snapshot):
        with pytest.raises(Unsupported, match=r"task.*no private mount.*workspace\(\)"):
            copy()
    run(env, "os.rmdir(folder)")
    with env.fork() as twin:
        run(twin, "tempfile.mkdtemp()")
        assert run(env, "out = os.listdir(tempfile.gettempdir())") == []


AWKWARD = """
os.chdir(workspace())
os.symlink(outside, "link"); os.symlink(outside + "/kept", "file link"); os.symlink("loop", "loop")
os.mkfifo("fifo"); os.mknod("socket", 0o140600)
Path("one").write_text("linked"); os.link("one", "two"); os.utime("one", ns=(1, 2))
with open("sparse", "wb") as file:
    file.seek(2**39); file.write(b"x"); file.truncate(2**40)
Path(os.fsdecode(b"odd\\xff\\n")).touch(0o755)
os.makedirs("locked/inner"); Path("locked/inner/file").write_text("in")
for name in ("locked/inner/file", "locked/inner", "locked"):
    os.chmod(name, 0)
for _ in range(2500):
    os.mkdir("deep"); os.chdir("deep")
Path("bottom").write_text("found"); os.chdir("/")
"""
LISTING = """
found = [(one.name, one.lstat()) for one in sorted(workspace().iterdir())]
out = [[ascii(name), s.st_mode, s.st_nlink, s.st_size, s.st_mtime_ns] for name, s in found]
"""
CONTENTS = """
os.chdir(workspace()); Path("one").write_text("both")
for name in ("locked", "locked/inner", "locked/inner/file"):
    assert os.stat(name).st_mode & 0o777 == 0
    os.chmod(name, 0o700)
out = [Path("two").read_text(), Path("locked/inner/file").read_text(), os.readlink("link")]
with open("sparse", "rb") as file:
    file.seek(2**39); out += [file.read(1).decode(), os.stat("sparse").st_blocks < 1000]
while os.path.isdir("deep"):
    os.chdir("deep")
out.append(Path("bottom").read_text()); os.chdir("/")
"""


@pytest.mark.extended
@pytest.mark.parametrize("rights", RIGHTS)
def test_whatever_a_command_left_is_copied_and_removed_without_following_it(server, env, tmp_path):
    (tmp_path / "kept").write_text("kept")
    before = folders_of(server)
    run(env, f"outside = {str(tmp_path)!r}\n{AWKWARD}")
    listing = run(env, LISTING)
    with env.fork() as twin:
        assert run(twin, LISTING) == run(env, LISTING) == listing
        assert run(twin, CONTENTS) == ["both", "in", str(tmp_path), "x", True, "found"]
    assert run(env, "out = (workspace() / 'two').read_text()") == "linked"
    path = run(env, "out = str(workspace())")
    with pytest.raises(SessionLost):
        run(env, "os.abort()")
    wait_until(lambda: folders_of(server) <= before and not os.path.exists(path))
    assert [one.read_text() for one in tmp_path.iterdir()] == ["kept"]


def test_a_workspace_that_was_replaced_by_a_link_is_not_followed(env, tmp_path):
    (tmp_path / "kept").touch()
    path = run(env, f"w = workspace(); w.rmdir(); w.symlink_to({str(tmp_path)!r}); out = str(w)")
    with pytest.raises(Unsupported, match="workspace"):
        env.fork()
    env.disconnect()
    wait_until(lambda: not os.path.lexists(path))
    assert (tmp_path / "kept").exists()


@pytest.mark.parametrize("make", ["open(workspace() / 'big', 'wb')", "tempfile.TemporaryFile()"])
def test_too_many_bytes_are_refused_before_any_is_copied(server, env, make):
    run(env, f"f = {make}; os.posix_fallocate(f.fileno(), 0, 65 * 2**20)")
    before = folders_of(server)
    for copy in (env.fork, env.snapshot):
        with pytest.raises(Unsupported, match=r"more than 64 MiB.*--max-copy-mb"):
            copy()
    assert folders_of(server) <= before
    run(env, "f.truncate(2**20)")
    env.fork().close()


@pytest.mark.extended
def test_a_copy_is_refused_before_it_fills_the_disk(mounts, tmp_path):
    small_disk = 'mount -t tmpfs -o size=8m none "$TMPDIR" && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", small_disk, "sh"]
    command += [sys.executable, "-m", "openenv", "serve", TARGET, "--port", "0"]
    with (
        running_command(command, {"TMPDIR": str(tmp_path)}) as server,
        GenericEnvClient(server.url).sync() as env,
    ):
        run(env, "(workspace() / 'big').write_bytes(bytes(2 * 2**20))")
        with pytest.raises(Unsupported, match=r"over half of the [\d.]+ MiB free.*larger disk"):
            for _ in range(3):
                env.snapshot()
        run(env, "(workspace() / 'more').write_bytes(bytes(2**20))")
