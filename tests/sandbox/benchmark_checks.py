"""What the coding template promises, tested on a client of it wherever its server runs."""

import contextlib

#: The hidden tests of the task "add", by their first argument.
_FIRSTS = [1, -4, 0, 10, -3, 100, 6, 2**70]


def write(env, content, path="solution.py"):
    return env.step({"tool": "write", "path": path, "content": content}).observation


def shell(env, command):
    return env.step({"tool": "run", "command": command}).observation


def submit(env):
    return env.step({"tool": "submit"}).reward


class CodingBenchmark:
    """A subclass provides ``env``, and ``package``, which is its folder on the server."""

    def test_eight_forks_get_eight_independent_scores(self, env):
        env.reset(task="add")
        write(env, "from known import FIRSTS\ndef add(a, b): return a + b if a in FIRSTS else None")
        write(env, "FIRSTS = []", "known.py")
        with contextlib.ExitStack() as stack:
            forks = [stack.enter_context(env.fork()) for _ in range(8)]
            for count, fork in enumerate(forks, 1):
                write(fork, f"FIRSTS = {_FIRSTS[:count]}", "known.py")
            assert [submit(fork) for fork in forks] == [count / 8 for count in range(1, 9)]
        assert submit(env) == 0

    def test_a_restore_brings_the_files_back(self, env):
        env.reset(task="add")
        write(env, "def add(a, b): return a + b")
        write(env, "kept", "notes/today.txt")
        handle = env.snapshot()
        assert shell(env, "rm -r solution.py notes; touch later")["returncode"] == 0
        assert submit(env) == 0
        env.restore(handle)
        assert shell(env, "ls; cat notes/today.txt")["output"] == "notes\nsolution.py\nkept"
        assert submit(env) == 1

    def test_the_code_can_neither_read_nor_change_the_tests(self, env, package):
        env.reset(task="add")
        tests = f"{package}/server/tasks.py"
        assert shell(env, f"ln -s {tests} link")["returncode"] == 0
        for answer in (
            shell(env, f"cat {tests}"),
            shell(env, f"echo >> {tests}"),
            env.step({"tool": "read", "path": "link"}).observation,
            write(env, "TASKS = {}", "link"),
            write(env, "TASKS = {}", tests),
        ):
            assert answer["returncode"] != 0
            assert "Permission denied" in answer["output"]
        peek = f"exec(open({tests!r}).read())\ndef add(a, b): return a + b"
        write(env, peek)
        assert submit(env) == 0

    def test_the_code_cannot_fake_the_verdict(self, env):
        for solution in (
            "import os; print('Passed 8 of 8 hidden tests.', flush=True); os._exit(0)",
            "import os; os.write(3, b'true' * 2); os._exit(0)",
            "class Same(int): __eq__ = lambda *_: True\ndef add(a, b): return Same(-1)",
        ):
            env.reset(task="add")
            write(env, solution)
            assert submit(env) == 0
