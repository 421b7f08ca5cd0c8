"""Whatever an environment holds, each call equals a plain replay in process, or is refused."""

import contextlib
import random
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from openenv import GenericEnvClient
from openenv.errors import Unsupported
from tests.copying.conftest import RIGHTS
from tests.copying.scripted import Script, ScriptedEnvironment, run


class Resource(NamedTuple):
    """Code that takes it up, adds ``n`` to it, and reads it. ``r`` stands for its variable."""

    hold: str
    change: str
    read: str
    release: str = "pass"


def text_at(path):
    return Resource(
        f"r = lambda: {path}; r().write_text('')",
        "r().write_text(r().read_text() + str(n))",
        "r().read_text()",
    )


def open_file(opener):
    read = "(r.seek(0), r.read())[1].decode()"
    return Resource(f"r = {opener}", "r.write(b'%d' % n)", read, "r.close()")


def database(folder, mode):
    return Resource(
        f"r = sqlite3.connect({folder} / '{mode}.db')\n"
        f"r.executescript('pragma journal_mode={mode}; pragma synchronous=0; create table t (x)')",
        "r.execute('insert into t values (?)', [n]); r.commit()",
        "r.execute('select total(x) from t').fetchone()[0]",
        "r.close()",
    )


def memory(opener):
    return Resource(f"r = {opener}", "r[0] = (int(r[0]) + n) % 256", "int(r[0])")


COPYABLE = {
    "generator": Resource("r = random.Random(0)", "r.getrandbits(32 * n)", "r.getstate()[1][-1]"),
    "private_memory": memory("mmap.mmap(-1, 8, access=mmap.ACCESS_COPY)"),
    "blas": Resource("r = numpy.eye(200)", "r = r @ numpy.eye(200) + n", "r[0, 0].item()"),
    "reader": Resource("r = open(os.__file__, 'rb', 0)", "r.read(n)", "r.tell()", "r.close()"),
    "workspace_text": text_at("workspace() / 'text'"),
    "workspace_file": open_file("open(workspace() / 'file', 'w+b')"),
    "workspace_database": database("workspace()", "wal"),
    "workspace_memory": memory("numpy.memmap(workspace() / 'map', mode='w+', shape=8)"),
    "nameless_file": open_file("tempfile.TemporaryFile()"),
}
#: These are copied where the kernel allows a private mount.
TEMPORARY = {
    "temporary_folder": Resource(
        "r = tempfile.TemporaryDirectory()",
        "Path(r.name, str(n)).touch()",
        "sorted(os.listdir(r.name))",
        "r.cleanup()",
    ),
    "temporary_file": open_file("tempfile.NamedTemporaryFile()"),
}
DOUBTFUL = {
    "outside_file": open_file("open(outside / 'file', 'w+b')"),
    "outside_database": database("outside", "delete"),
    "outside_wal_database": database("outside", "wal"),
    "outside_memory": memory("numpy.memmap(outside / 'map', mode='w+', shape=8)"),
    "shared_memory": memory("mmap.mmap(-1, 8)"),
    "event_counter": Resource(
        "r = os.eventfd(1)",
        "os.eventfd_write(r, n)",
        "[n := os.eventfd_read(r), os.eventfd_write(r, n)][0]",
        "os.close(r)",
    ),
    "child": Resource(
        "r = subprocess.Popen('sh', stdin=-1, stdout=-1, bufsize=0); r.stdin.write(b'x=0\\n')",
        "r.stdin.write(b'x=$((x+%d))\\n' % n)",
        "(r.stdin.write(b'echo $x\\n'), int(r.stdout.readline()))[1]",
        "r.communicate()",
    ),
}
RESOURCES = COPYABLE | TEMPORARY | DOUBTFUL


def code_for(name, part):
    return re.sub(r"(?<![\w'])r\b", name, getattr(RESOURCES[name], part))


class Line(NamedTuple):
    """A session's or a snapshot's past: the steps that it took, and what it now holds."""

    steps: tuple = ()
    held: tuple = ()


def replay(line):
    """Return the last result of the same steps, on a plain environment with folders of its own."""
    with tempfile.TemporaryDirectory() as outside, tempfile.TemporaryDirectory() as workspace:
        plain = ScriptedEnvironment()
        plain.names |= {"outside": Path(outside), "workspace": lambda: Path(workspace)}
        results = [plain.step(Script(code=code)).out for code in line.steps]
        for name in line.held:
            plain.step(Script(code=code_for(name, "release")))
        return results[-1]


def next_step(rng, line, unused):
    """Take a resource up, let one go, or change some. Then read all that are held."""
    held, roll = line.held, rng.random()
    if unused and (not held or roll < 0.3):
        held = (*held, unused.pop())
        code = code_for(held[-1], "hold")
    elif held and roll < 0.4:
        code, held = f"{code_for(held[0], 'release')}; del {held[0]}", held[1:]
    else:
        changes = [code_for(name, "change") for name in held if rng.random() < 0.6]
        code = "\n".join([f"n = {rng.randint(1, 9)}", *changes])
    reads = ", ".join(code_for(name, "read") for name in held)
    return Line((*line.steps, f"{code}\nout = [{reads}]"), held)


def play(server, seed, choices, outside):
    """Make 40 random calls. Return how many copies were made, and how many calls refused."""
    rng = random.Random(seed)
    unused = rng.sample(sorted(choices), 6)
    copies = refusals = 0
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(GenericEnvClient(server.url, message_timeout_s=60).sync())
        run(first, f"outside = Path({str(outside)!r})")
        run(first, "import numpy, random")
        lines, snapshots = {first: Line(("import numpy, random",))}, {first: {}}
        for _ in range(40):
            env = rng.choice(list(lines))
            (call,) = rng.choices(["step", "fork", "snapshot", "restore", "close"], [9, 2, 2, 3, 1])
            try:
                if call == "fork":
                    twin = stack.enter_context(env.fork())
                    lines[twin], snapshots[twin] = lines[env], dict(snapshots[env])
                elif call == "snapshot":
                    snapshots[env][env.snapshot()] = lines[env]
                elif call == "restore" and snapshots[env]:
                    handle, line = rng.choice(list(snapshots[env].items()))
                    assert env.restore(handle).observation["out"] == replay(line), (seed, line)
                    lines[env] = line
                elif call == "close" and len(lines) > 1:
                    del lines[env]
                    env.close()
                else:
                    line = next_step(rng, lines[env], unused)
                    assert run(env, line.steps[-1]) == replay(line), (seed, line)
                    lines[env] = line
                copies += call in ("fork", "snapshot")
            except Unsupported:
                refusals += 1
    return copies, refusals


def check_seeds(server, rights, seeds, tmp_path):
    certain = COPYABLE if rights == "no mounts" else COPYABLE | TEMPORARY
    totals = []
    for seed in seeds:
        (outside := tmp_path / str(seed)).mkdir()
        copies, refusals = play(server, seed, RESOURCES if seed % 3 else certain, outside)
        assert seed % 3 or not refusals, f"Seed {seed} held nothing that needs refusing."
        totals.append((copies, refusals))
    copies, refusals = map(sum, zip(*totals, strict=True))
    assert copies > 2 * len(seeds) and refusals


@pytest.mark.extended
@pytest.mark.parametrize("rights", RIGHTS)
def test_each_call_equals_a_replay_or_is_refused(server, rights, mounts, tmp_path):
    first = 100 * list(RIGHTS).index(rights)
    check_seeds(server, rights, range(first, first + 9), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("rights", RIGHTS)
def test_many_more_seeds(server, rights, mounts, tmp_path):
    check_seeds(server, rights, range(1000, 1150), tmp_path)
