"""The sandbox's guarantees, tested through a server wherever it runs.

The server's environment is tests/copying/scripted.py, whose action is trusted Python. That makes
each file, listener and bystander that a confined command then tries to reach.
"""

import errno
import json
import signal
import textwrap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from openenv.core import GenericEnvClient
from openenv.errors import SessionLost, Unsupported
from tests.copying.scripted import run
from tests.support.servers import wait_until

#: Each server is started with these.
VARIABLES = {"TRAINER_KEY": "made-up-for-this-test"}

_HELPERS = """
import dataclasses, secrets, socket, sys
from openenv import sandbox

def confined(command, **options):
    result = sandbox.run(command, **{"timeout": 60, **options})
    return {**dataclasses.asdict(result), "timed_out": result.timed_out}

def processes_with(word):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if word.encode() in (entry / "cmdline").read_bytes().split(b"\\0"):
                found.append(int(entry.name))
        except OSError:
            pass
    return found

def listen(family, kind, address):
    sock = socket.socket(family, kind)
    sock.bind(address)
    if kind == socket.SOCK_STREAM:
        sock.listen()
    sock.setblocking(False)
    return sock

def heard(sock):
    try:
        sock.accept()[0].close() if sock.type == socket.SOCK_STREAM else sock.recv(9)
    except BlockingIOError:
        return False
    return True

outside = workspace().with_name("outside")  # It goes with the session, and is not copied.
outside.mkdir()
secret = outside / "secret"
secret.write_text("hidden")
"""

_ATTEMPTS = """
import fcntl, json, mmap, os, resource, socket, sys
from socket import *
def pidfd_open(pid):  # conda-forge builds Python without os.pidfd_open.
    import ctypes
    if ctypes.CDLL(None, use_errno=True).syscall(434, pid, 0) < 0:
        raise OSError(ctypes.get_errno(), "")
found = {}
for line in json.load(sys.stdin):
    try:
        exec(line)
        found[line] = 0
    except OSError as error:
        found[line] = error.errno
print(json.dumps(found))
"""

#: Three sleepers that leave their parent, their group or their session. Then $1 runs.
_SLEEPERS = """
sleep $0 & setsid sleep $0 & (setsid sh -c 'trap "" TERM HUP; exec sleep $0' $0 &)
sleep 0.1; eval "$1"
"""


class Box:
    """One session: calling it evaluates trusted code, and ``run`` runs a confined command."""

    def __init__(self, client):
        self.client = client

    def do(self, code):
        return run(self.client, textwrap.dedent(code))

    def __call__(self, expression):
        return self.do(f"out = {expression}")

    def run(self, command, **options):
        return SimpleNamespace(**self(f"confined({command!r}, **{options!r})"))

    def sh(self, script, **options):
        return self.run(["sh", "-c", script], **options)

    def python(self, code, **options):
        return self.run(["python", "-S", "-c", textwrap.dedent(code)], **options)

    def attempt(self, *lines, **options):
        """Return the errno, or 0, of each line of Python in one confined command."""
        result = self.python(_ATTEMPTS, input=json.dumps(lines), **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def denied(self, *lines, errors=(errno.EACCES, errno.EPERM), **options):
        found = self.attempt(*lines, **options)
        assert {line: code for line, code in found.items() if code not in errors} == {}

    def allowed(self, *lines, **options):
        assert self.attempt(*lines, **options) == dict.fromkeys(lines, 0)


class Guarantees:
    """A subclass provides ``served``: the server's ``url``, ``token``, ``uid`` and own ``port``."""

    #: Code that each session runs first.
    preparation = ""

    @pytest.fixture
    def open_box(self, served):
        clients = []

        def open_one():
            clients.append(GenericEnvClient(served.url, token=served.token).sync())
            clients[-1].reset()
            box = Box(clients[-1])
            box.do(_HELPERS + self.preparation)
            return box

        yield open_one
        for client in clients:
            client.close()

    @pytest.fixture
    def box(self, open_box):
        return open_box()

    # What works

    def test_it_runs_as_the_expected_user_with_no_capability(self, box, served):
        assert box("os.getuid()") == served.uid
        result = box.python("""
            import ctypes, os
            sets = ctypes.create_string_buffer(b"x" * 24)
            ctypes.CDLL(None).capget((ctypes.c_uint32 * 2)(0x20080522, 0), sets)
            print(os.getuid(), any(sets.raw))
        """)
        assert result.stdout == f"{served.uid} False\n"

    def test_input_output_and_status_come_through(self, box):
        result = box.sh(r"cat; printf 'a\377' >&2; exit 3", input="é\r\n" * 50_000)
        assert (result.stdout, result.stderr) == ("é\r\n" * 50_000, "a\ufffd")
        assert (result.returncode, result.limit, result.timed_out) == (3, None, False)
        assert box.run(["true"], input="unread" * 50_000).returncode == 0
        assert box.run(["echo", "$HOME; *"]).stdout == "$HOME; *\n"
        assert [box.run([one]).returncode for one in ("no-such", ".", "a\0")] == [127, 126, 126]

    def test_ordinary_programs_work(self, box):
        result = box.sh("""set -e
            printf '#!/bin/sh\necho ran' > a; chmod +x a; touch -d @1000 a; mkdir d; cp -a a d/b
            tar cf t.tar d; rm -r d; tar xf t.tar; mv d/b c; ./c; stat -c %Y c
            timeout 0.05 sleep 9 || echo $?
            for i in 1 2 3 4 5 6 7 8 9; do true | true | true & done; wait
            sleep 9 & kill -STOP $!; kill -CONT $!; kill $!; wait $! || echo $?
            python -c 'import asyncio, numpy, ssl; asyncio.run(asyncio.to_thread(print, "py"))'
        """)
        assert result.stdout.split() == ["ran", "1000", "124", "143", "py"], result.stderr
        assert box("(workspace() / 'c').read_text()") == "#!/bin/sh\necho ran"

    def test_the_environment_itself_stays_unconfined(self, box):
        own = "[os.listdir('/proc/self/task'), os.listdir('/proc/self/fd'), secret.read_text()]"
        box("[workspace().name, subprocess.call('true')]")
        before = box(own)
        box.do("child = subprocess.Popen(['sh', '-c', 'exit 7'])")
        assert box.sh("sleep 0.1").returncode == 0
        assert box("child.wait()") == 7
        assert box(own) == before

    # Files

    def test_the_temporary_folder_is_one_commands_own(self, box):
        folder = box.sh('echo x > "$TMPDIR/f" && chmod 0 "$TMPDIR" && printf %s "$TMPDIR"').stdout
        assert folder
        assert not box(f"os.path.lexists({folder!r})")
        assert box.sh('ls -A "$TMPDIR" && echo empty').stdout == "empty\n"

    def test_it_changes_nothing_outside(self, box):
        path, folder = box("[str(secret), str(outside)]")
        status = "[secret.read_text(), secret.stat().st_ctime_ns, outside.stat().st_ctime_ns]"
        before = box(status)
        for options in ({}, {"readable": [folder]}):
            box.denied(
                f"open({path!r}, 'a')",
                f"open({folder!r} + '/new', 'w')",
                f"os.truncate({path!r}, 0)",
                f"os.open({path!r}, os.O_RDONLY | os.O_TRUNC)",
                f"os.unlink({path!r})",
                f"os.mkdir({folder!r} + '/d')",
                f"os.rename({path!r}, 'mine')",
                f"os.link({path!r}, 'mine')",
                f"os.chmod({path!r}, 0o777)",
                f"os.fchmod(os.open({path!r}, os.O_RDONLY), 0o777)",
                f"os.chmod('secret', 0o777, dir_fd=os.open({folder!r}, os.O_PATH))",
                f"os.chmod('/proc/self/fd/%d' % os.open({path!r}, os.O_PATH), 0o777)",
                f"os.chown({path!r}, os.getuid(), -1)",
                f"os.utime({path!r}, (1, 1))",
                f"os.setxattr({path!r}, 'user.a', b'b')",
                f"os.symlink({path!r}, 'link{len(options)}'); os.chmod('link{len(options)}', 0)",
                "open('link0', 'w')",
                "open('../beside', 'w')",
                "os.chmod('..', 0o777)",
                errors=(errno.EACCES, errno.EPERM, errno.EXDEV, errno.ENOTSUP),
                **options,
            )
        assert box(status) == before

    def test_it_reads_only_what_the_author_adds(self, box):
        path, folder = box("[str(secret), str(outside)]")
        box.do("(outside / 'data').write_text('shown')")
        reads = [f"open({path!r})", f"open({folder!r} + '/data')", f"os.listdir({folder!r})"]
        box.denied(*reads)
        box.allowed(*reads, readable=[folder])
        assert list(box.attempt(*reads, readable=[path]).values()) == [0, *[errno.EACCES] * 2]
        box.do("(outside / 'link').symlink_to(secret)")
        reads.append(f"open({folder!r} + '/link')")
        found = box.attempt(*reads, readable=[folder], hidden=[path])
        assert list(found.values()) == [errno.EACCES, 0, 0, errno.EACCES]

    def test_an_installed_package_can_be_hidden(self, box):
        package = box("__import__('pydantic').__path__[0]")
        lines = f"open({package!r} + '/main.py')", f"open({package!r} + '/../yaml/error.py')"
        box.allowed(*lines)
        assert list(box.attempt(*lines, hidden=[package]).values()) == [errno.EACCES, 0]

    def test_it_cannot_see_the_home_folder(self, box):
        home = box("os.path.expanduser('~')")
        box.denied(f"os.listdir({home!r})")
        assert box.sh("echo $HOME").stdout != f"{home}\n"
        # Nor if it lies within a readable folder.
        inside = box("__import__('pydantic').__path__[0]")
        box.do(f"os.environ['HOME'] = {inside!r}")
        box.denied(f"open({inside!r} + '/main.py')")

    def test_it_cannot_see_another_sessions_files(self, box, open_box):
        other = open_box()
        assert other.sh("echo theirs > f").returncode == 0
        theirs = other("str(workspace())")
        assert box(f"open({theirs!r} + '/f').read()") == "theirs\n"
        box.denied(
            f"open({theirs!r} + '/f')",
            f"open({theirs!r} + '/g', 'w')",
            f"os.listdir({theirs!r})",
            "os.listdir('../..')",
        )
        with pytest.raises(Unsupported, match="workspaces are inside it"):
            box.run(["true"], readable=[box("str(workspace().parents[1])")])

    def test_the_server_follows_no_link_that_it_left(self, box):
        # Beyond the session's folder, which a restore replaces.
        kept = box("tempfile.mkdtemp(dir=workspace().parents[3])")
        box.do(f"kept = Path({kept!r}); (kept / 'secret').write_text('hidden')")
        plant = f"""set -e; for top in . "$TMPDIR"; do (cd "$top"; mkdir locked
            ln -s {kept}/secret file; ln -s {kept} folder; ln -s {kept} locked/folder
            mkfifo pipe; chmod 0 locked) done"""
        try:
            assert box.sh(plant).returncode == 0
            status = "[(one.name, one.stat().st_ctime_ns) for one in (kept, *kept.iterdir())]"
            before = box(status)
            handle = box.client.snapshot()
            with box.client.fork() as copy:
                assert Box(copy)("os.readlink(workspace() / 'file')") == f"{kept}/secret"
                assert Box(copy).sh("cat file folder/secret").stdout == ""
            assert box.sh(f"rm file; ln -s {kept} file").returncode == 0
            box.client.restore(handle)
            assert box("os.readlink(workspace() / 'file')") == f"{kept}/secret"
            assert box(status) == before
            assert box("(kept / 'secret').read_text()") == "hidden"
        finally:
            box.do("import shutil; shutil.rmtree(kept)")

    def test_closing_follows_no_link_either(self, box, open_box):
        leaving = open_box()
        assert leaving.sh(f"ln -s {box('str(outside)')} folder").returncode == 0
        theirs = leaving("str(workspace())")
        leaving.client.close()
        wait_until(lambda: not box(f"os.path.lexists({theirs!r})"))
        assert box("secret.read_text()") == "hidden"

    # Variables, processes and the network

    def test_it_gets_none_of_the_servers_variables_or_descriptors(self, box):
        assert box("os.environ['TRAINER_KEY']") == VARIABLES["TRAINER_KEY"]
        printed = box.run(["env"], env={"GIVEN": "a b"}).stdout
        assert "GIVEN=a b\n" in printed
        assert "TRAINER_KEY" not in printed
        worker = box("os.getpid()")
        box.denied(*(f"open('/proc/{worker}/{one}')" for one in ("environ", "cmdline", "mem")))
        box.do("held = open(secret); os.set_inheritable(held.fileno(), True)")
        box.denied(*(f"os.fstat({one})" for one in range(3, 64)), errors=[errno.EBADF])

    def test_it_cannot_see_or_touch_another_process(self, box):
        pid = box("(bystander := subprocess.Popen(['sleep', '60'], process_group=0)).pid")
        box.denied("os.listdir('/proc')", f"open('/proc/{pid}/status')")
        box.denied(
            f"os.kill({pid}, 9)",
            f"os.killpg({pid}, 9)",
            f"pidfd_open({pid})",
            f"resource.prlimit({pid}, resource.RLIMIT_NOFILE, (1, 1))",
            f"os.sched_setaffinity({pid}, os.sched_getaffinity(0))",
            "os.kill(os.getppid(), 0)",
            errors=[errno.ESRCH],
        )
        box.denied(
            f"os.setpriority(os.PRIO_PROCESS, {pid}, 19)",
            f"fcntl.fcntl(0, fcntl.F_SETOWN, {pid})",
            errors=[errno.ENOSYS],
        )
        assert box("bystander.poll()") is None
        box.do("bystander.kill(); bystander.wait()")

    def test_it_has_no_network_unless_asked(self, box):
        tcp, udp, path, name = box.do("""
            listeners = [
                listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
                listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
                listen(socket.AF_UNIX, socket.SOCK_DGRAM, str(outside / "s")),
                listen(socket.AF_UNIX, socket.SOCK_STREAM, "\\0" + secrets.token_hex(8)),
            ]
            out = [repr(one.getsockname()) for one in listeners]
        """)
        internet = [
            f"socket().connect({tcp})",
            f"socket(AF_INET, SOCK_DGRAM).sendto(b'x', {udp})",
        ]
        local = [
            f"socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', {path})",
            f"socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', {path})",
            f"socket(AF_UNIX).connect({name})",
        ]
        box.denied(*internet, *local, errors=(errno.EACCES, errno.ENOSYS))
        assert box("list(map(heard, listeners))") == [False] * 4
        found = box.attempt(*internet, *local, network=True)
        assert [code == 0 for code in found.values()] == [True, True, False, False, False]
        assert box("list(map(heard, listeners))") == [True, True, False, False]

    def test_the_servers_port_is_closed_even_with_the_network(self, box, served):
        address = ("127.0.0.1", served.port)
        box.do(f"socket.create_connection({address}).close()")
        for network in (False, True):
            box.denied(
                f"socket().connect({address})",
                f"socket().sendto(b'x', MSG_FASTOPEN, {address})",
                f"socket(AF_INET, SOCK_STREAM, IPPROTO_MPTCP).connect({address})",
                errors=(errno.EACCES, errno.ENOSYS),
                network=network,
            )

    # Limits

    def test_the_limit_on_time(self, box):
        result = box.sh("echo early; kill -STOP $$; echo late", timeout=1)
        assert (result.timed_out, result.limit, result.stdout) == (True, "time", "early\n")
        assert result.returncode == -signal.SIGKILL
        assert box.sh("exec >&- 2>&-; sleep 30", timeout=0.05).timed_out

    def test_the_limit_on_memory(self, box):
        assert box.python("b'x' * (32 << 20)", memory_mb=64).returncode == 0
        assert "MemoryError" in box.python("b'x' * (96 << 20)", memory_mb=64).stderr
        found = box.attempt("mmap.mmap(-1, 1 << 20)", "mmap.mmap(-1, 96 << 20)", memory_mb=64)
        assert list(found.values()) == [0, errno.ENOMEM]

    def test_the_limit_on_memory_is_for_all_processes_together(self, box):
        four = "os.fork(); os.fork()"
        fill = "kept = b'x' * (30 << 20)"
        apart = box.python(f"import os, time; {four}; {fill}; time.sleep(30)", memory_mb=64)
        assert (apart.limit, apart.returncode) == ("memory", -signal.SIGKILL)
        shared = box.python(f"import os, time; {fill}; {four}; time.sleep(0.2)", memory_mb=64)
        assert (shared.limit, shared.returncode) == (None, 0)

    def test_the_limit_on_processes(self, box):
        start = "for i in $(seq {}); do sleep 30 & done; echo all"
        assert box.sh(start.format(7), processes=8).stdout == "all\n"
        result = box.sh(start.format(8), processes=8)
        assert (result.limit, result.stdout) == ("processes", "")
        assert box.sh("for i in $(seq 20); do /bin/true; done", processes=3).limit is None
        for each in (
            "_thread.start_new_thread(time.sleep, (30,))",
            "os.fork() or os._exit(0); time.sleep(0.005)",
        ):
            code = f"import _thread, os, time\nfor _ in range(12): {each}"
            assert box.python(code, processes=8).limit == "processes"

    def test_the_limit_on_a_files_size(self, box):
        result = box.run(["dd", "if=/dev/zero", "of=big", "bs=1M", "count=2"], file_mb=1)
        assert (result.limit, result.returncode) == ("file_size", -signal.SIGXFSZ)
        assert box("(workspace() / 'big').stat().st_size") == 1 << 20
        box.denied("open('more', 'wb').write(bytes(2 << 20))", errors=[errno.EFBIG], file_mb=1)

    def test_the_limit_on_output(self, box):
        assert box.sh("head -c 1048576 /dev/zero").limit is None
        result = box.sh("head -c 3000000 /dev/zero; sleep 30")
        assert (result.limit, len(result.stdout)) == ("output", 1 << 20)
        result = box.sh("head -c 3000 /dev/zero >&2", output_mb=1 / 1024)
        assert (result.limit, len(result.stderr)) == ("output", 1024)

    def test_it_cannot_raise_a_limit(self, box):
        for kind in ("DATA", "FSIZE"):
            code = f"from resource import *; setrlimit(RLIMIT_{kind}, (-1, -1))"
            assert "not allowed to raise" in box.python(code).stderr

    # What is left

    @pytest.mark.parametrize(("ending", "timeout"), [("true", 60), ("sleep 30", 0.5)])
    def test_nothing_outlives_it(self, box, ending, timeout):
        mark = box("f'60.{secrets.randbelow(10**9)}'")
        result = box.run(["sh", "-c", _SLEEPERS, mark, ending], timeout=timeout)
        assert (result.stderr, result.timed_out) == ("", ending != "true")
        assert box(f"processes_with({mark!r})") == []
        with box.client.fork() as copy:
            assert Box(copy).run(["echo", "copy"]).stdout == "copy\n"

    def test_nothing_outlives_a_killed_worker(self, box, open_box):
        doomed, mark = open_box(), box("f'60.{secrets.randbelow(10**9)}'")
        pid = doomed("os.getpid()")
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(doomed.run, ["sh", "-c", _SLEEPERS, mark, "exec sleep $0"])
            wait_until(lambda: len(box(f"processes_with({mark!r})")) >= 4)
            box.do(f"os.kill({pid}, 9)")
            with pytest.raises(SessionLost):
                running.result()
        wait_until(lambda: not box(f"processes_with({mark!r})"), 20)
