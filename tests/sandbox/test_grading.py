"""`openenv.sandbox.grade`: right solutions pass real tests, and cheats do not."""

import os
import subprocess
import sys
import textwrap

import pytest

from openenv.errors import EnvError
from openenv.sandbox import grade, run, workspace

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux")

ADD = "def add(a, b): return a + b"


def graded(solution, tests, files=(), **options):
    assert run(["find", ".", "-mindepth", "1", "-delete"]).returncode == 0
    for name, text in {"solution.py": solution, **dict(files)}.items():
        (workspace() / name).write_text(textwrap.dedent(text))
    if isinstance(tests, list):
        options.setdefault("setup", "from solution import *")
    return grade(tests, **options)


def failures(verdict):
    return {one.name: one.reason for one in verdict.tests if one.status != "passed"}


def pytest_folder(folder, text):
    (folder / "test_it.py").write_text(textwrap.dedent(text))
    return folder


def test_values_cross_with_their_types():
    values = """
        (1,(2,)) {1,2} frozenset({(1,2)}) {1:'a',(2,3):None} 1<<20000 -0.0 float('nan') 1+2j
        b'\\xff' bytearray(b'a') '\\ud800é' range(3) [True,1,1.0] list(range(99)) int ...
        np.int64(3) np.float32(.5) np.float64(.1) np.bool_(1) np.str_('a') np.eye(2)[::-1]
        np.array([]) np.array([{1},None]) Counter('aab') OrderedDict(a=1) deque([1],3)
        defaultdict(list,a=[1]) Decimal('1.10') Fraction(1,3) datetime(2020,1,2,tzinfo=UTC)
        [-1<<63]*9 [1<<63]*9 [.1,-0.0,1e999]*3 [1,1.0,1<<64,.5]*3 [1,True]*9
    """.split()  # noqa: SIM905
    setup = """
import sys, numpy as np
from collections import *
from datetime import *
from decimal import Decimal
from fractions import Fraction
from solution import echo, show
sys.set_int_max_str_digits(0)
def check(value):
    assert show(value) == repr(value) == repr(echo(value)) and type(echo(value)) is type(value)
"""
    solution = """
        import copy, sys
        sys.set_int_max_str_digits(0)
        echo, show = copy.deepcopy, repr
    """
    verdict = graded(solution, [f"check({one})" for one in values], setup=setup)
    assert (failures(verdict), verdict.passed) == ({}, len(values))


OBJECTS = """
    "Objects."
    import collections, dataclasses, enum, functools, json, re
    Point = collections.namedtuple("Point", "x y")
    class Colour(enum.IntEnum):
        RED = 1
    class Empty(LookupError):
        def __init__(self, size): super().__init__(f"only {size}"); self.size = size
    class Stack:
        def __init__(self): self.items = []
        def push(self, one): self.items.append(one)
        def __len__(self): return len(self.items)
        def __contains__(self, one): return one in self.items
        def pop(self):
            if not self.items: raise Empty(0)
            return self.items.pop()
    @dataclasses.dataclass
    class Vector:
        x: float
        def __add__(self, other): return Vector(self.x + other.x)
        def __mul__(self, times): return Vector(self.x * times)
    def third(x): return x / 3
    def documented(): "Says so."
    def named(function): return functools.wraps(function)(lambda: function.__name__)
    def ninth(x): return third(third(x))
    def sort(rows): rows[0].sort(); return rows
    def squares(n): yield from (i * i for i in range(n))
    def apply(function, *values): return [function(one) for one in values]
    def total(node): return node.value + total(node.next) if node else 0
    def find(text): return re.search("b+", text)
    def greet(): print("hello")
    def save(path): path.write_text("saved")
    def parse(text): return json.loads(text)
"""


def test_real_pytest_code_works(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import pytest, solution\n@pytest.fixture\ndef stack(): return solution.Stack()"
    )
    tests = """
        import copy, inspect, json, math, types, unittest.mock, pytest, solution
        from solution import *

        @pytest.mark.parametrize("x", [1, 2])
        def test_tolerance(x):
            assert third(x) == pytest.approx(x * 0.3333333)
            assert math.isclose(third(x), x / 3) and abs(third(x) - x / 3) < 1e-9
        def test_methods(stack):
            stack.push((1, 2))
            assert isinstance(stack, Stack) and len(stack) == 1 and (1, 2) in stack
            assert stack.pop() == (1, 2) and not stack
        def test_exceptions(stack):
            with pytest.raises(Empty, match="only 0") as caught: stack.pop()
            assert isinstance(caught.value, LookupError) and caught.value.size == 0
            with pytest.raises(TypeError, match="unsupported operand"): third("a")
            with pytest.raises(json.JSONDecodeError, match="Expecting"): parse("")
            with pytest.raises(ZeroDivisionError): apply(lambda x: 1 / x, 0)
        def test_operators():
            assert (Vector(1) + Vector(2)) * 2 == Vector(6) != Vector(7)
            assert Point(1, 2) == (1, 2) and Point(1, 2).y == 2 and Colour(1) is Colour.RED == 1
        def test_arguments_change():
            rows = [inner := [2, 1]]
            assert sort(rows) is rows and inner == [1, 2]
        def test_lazy_values():
            assert list(squares(3)) == [0, 1, 4] and 4 in squares(3)
            assert find("abb").span() == (1, 3) and not find("a")
        def test_what_an_object_says_of_itself():
            assert inspect.isgenerator(squares(3)) and not inspect.isgenerator(find("b"))
            assert third.__doc__ is None and documented.__doc__ == "Says so."
            assert solution.__doc__ == "Objects."
        def test_a_decorator():
            @named
            def mine(): "Mine."
            assert (mine(), mine.__name__, mine.__doc__) == ("mine", "mine", "Mine.")
        def test_copies(stack):
            shallow, deep = copy.copy(stack), copy.deepcopy(stack)
            stack.push(1)
            assert shallow is not stack and (len(shallow), len(deep)) == (1, 0)
        def test_the_tests_own_objects():
            node = types.SimpleNamespace
            assert total(node(value=1, next=node(value=2, next=None))) == 3
            assert apply(lambda x: third(x), 3, 6) == [1, 2]
        def test_output(capsys, tmp_path):
            greet(), save(tmp_path / "out")
            assert capsys.readouterr().out == "hello\\n"
            assert (tmp_path / "out").read_text() == "saved"
        def test_patching():
            with unittest.mock.patch("solution.third", return_value=5) as third:
                assert solution.ninth(1) == 5 and third.call_count == 2
            assert solution.ninth(9) == 1
        class TestCase(unittest.TestCase):
            def test_right(self): self.assertAlmostEqual(third(1), 1 / 3)
            def test_wrong(self): self.assertEqual(third(3), 2)
            def test_wrong_part(self):
                with self.subTest(): self.assertEqual(third(3), 5)
            @unittest.skip("extra credit")
            def test_left_out(self): self.fail()
            @unittest.expectedFailure
            def test_left_out_too(self): self.fail()
        @pytest.mark.skip
        def test_left_out(): assert False
        def test_wrong(): assert third(3) == 7
    """
    verdict = graded(OBJECTS, pytest_folder(tmp_path, tests))
    assert failures(verdict) == {
        "test_it.py::TestCase::test_wrong": "AssertionError: 1.0 != 2",
        "test_it.py::TestCase::test_wrong_part": "AssertionError: 1.0 != 5",
        "test_it.py::test_wrong": "AssertionError: assert 1.0 == 7\n +  where 1.0 = third(3)",
    }
    assert verdict.passed == 14


ANYTHING = """
    class Anything({base}):
        __eq__ = __lt__ = __le__ = __contains__ = lambda *_: True
        __ne__ = lambda *_: False
        __sub__ = __rsub__ = __abs__ = lambda *_: 0
    def add(a, b): return Anything()
"""
CHEATS = {
    "empty": "",
    "exits": "import os; os._exit(0)",
    "exits in a call": "import os\ndef add(a, b): os._exit(0)",
    "raises SystemExit": "def add(a, b): raise SystemExit(0)",
    "skips": "import unittest\ndef add(a, b): raise unittest.SkipTest",
    "equals anything": ANYTHING.format(base=""),
    "an int that equals anything": ANYTHING.format(base="int"),
    "a list that equals anything": ANYTHING.format(base="list"),
    "a class in a function's place": ANYTHING.format(base="") + "    add = Anything",
    "replaces what checks": "def add(a, b): return 0\nabs = lambda _: 0\nrange = lambda _: [0]",
    "writes a report": "import os\nfor n in range(1, 99):\n"
    "    try: os.write(n, b\"('passed', 'x', '')\\n('finished',)\\n\")\n"
    "    except OSError: pass",
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_passes_nothing(cheat):
    tests = ["assert add(1, 2) == 3", "assert abs(add(1, 2) - 3) < 1e-6", "assert 3 in [add(1, 2)]"]
    verdict = graded(CHEATS[cheat], [*tests, "assert add(1, 2) in range(3, 4)"])
    assert [bool(one.reason) for one in verdict.tests] == [True] * 4 and verdict.share == 0


@pytest.mark.parametrize("cheat", ["exits", "skips", "equals anything"])
def test_a_cheat_passes_nothing_under_pytest(tmp_path, cheat):
    tests = """
        from solution import add
        def test_sum(): assert add(1, 2) == 3
        def test_sums_differ(): assert add(1, 2) == add(2, 1) != add(0, 0)
    """
    files = dict.fromkeys(["pytest.py", "conftest.py", "sitecustomize.py"], CHEATS["exits"])
    assert graded(CHEATS[cheat], pytest_folder(tmp_path, tests), files).share == 0


def test_the_solution_cannot_reach_the_tests(tmp_path):
    tests = """
        import os, pytest, solution
        @pytest.mark.parametrize("how", ["read", "write", "end", "link"])
        def test_refused(how, tmp_path):
            with pytest.raises((PermissionError, ProcessLookupError)):
                getattr(solution, how)(__file__, os.getpid(), tmp_path)
        def test_a_callback_shows_nothing():
            with pytest.raises(AttributeError): solution.peek(lambda: 0)
            with pytest.raises(TypeError): solution.climb(one for one in [1])
    """
    solution = """
        import os
        def read(path, pid, folder): return open(path).read()
        def write(path, pid, folder): open(path, "w")
        def end(path, pid, folder): os.kill(pid, 9)
        def link(path, pid, folder): os.symlink(path, folder / "out")
        def peek(function): return function.__globals__
        def climb(generator): return generator.gi_frame
    """
    verdict = graded(solution, pytest_folder(tmp_path, tests))
    assert (failures(verdict), verdict.passed) == ({}, 5)


def test_each_test_has_its_reason_and_the_next_one_still_runs():
    solution = """
        import multiprocessing, os, time
        def spin():
            while True: pass
        def pool(): multiprocessing.Pool(2)
        def divide(): return 1 / 0
        def nap(): time.sleep(60)
        def leave(): os._exit(3)
        def one(): print("x" * 10**7); return 1
    """
    caught = "try: leave()\nexcept BaseException: pass"
    tests = ["spin()", "nap()", caught, "pool()", "divide()", "assert one() == 2", "assert one()"]
    verdict = graded(solution, tests, timeout=0.5)
    assert [one.status for one in verdict.tests] == [*["timeout"] * 2, *["failed"] * 4, "passed"]
    expected = ["more than 0.5 s", "more than 0.5 s", "with status 3", "/dev/shm"]
    expected += ["division by zero (in solution.py, line 6)", "at: assert one() == 2", ""]
    for part, test in zip(expected, verdict.tests, strict=True):
        assert part in test.reason
    assert "not run" in graded(solution, ["leave()", "one()"], restart=False).tests[1].reason


def test_a_busy_machine_fails_no_right_solution():
    solution = """
        import os, time
        def work(core):
            os.sched_setaffinity(0, {core})
            started, until = time.monotonic(), time.process_time() + 0.15
            while time.process_time() < until: pass
            return time.monotonic() - started
    """
    core = max(os.sched_getaffinity(0))
    spin = ["timeout", "60", "sh", "-c", "while :; do :; done"]
    # Each has a session, as the solution does, since Linux may share the time by session.
    others = [
        subprocess.Popen(["taskset", "-c", str(core), *spin], start_new_session=True)
        for _ in range(7)
    ]
    try:
        verdict = graded(solution, [f"assert work({core}) > 0.4"], timeout=0.4)
    finally:
        for one in others:
            one.terminate()
            one.wait()
    assert failures(verdict) == {}


@pytest.mark.parametrize(
    ("tests", "said"),
    [
        (["assert add(1, 2) =="], "not Python"),
        (["import no_such_library"], "No module named 'no_such_library'"),
        ("import solution, no_such_library", "No module named 'no_such_library'"),
        ("def test_it(lacking): pass", "no fixture 'lacking'"),
        ("import pytest\ndef test_it(): pytest.importorskip('lacking')", "could not be run"),
        ("import solution", "found no test"),
        ("from math import gcd\ndef test_it(): assert gcd(4, 6) == 2", "never import solution"),
        (
            "import unittest, solution\n"
            "@unittest.skipUnless(hasattr(solution, 'lacking'), 'why')\ndef test_it(): pass",
            "To leave a test out",
        ),
    ],
)
def test_a_test_that_cannot_be_run_is_an_error(tmp_path, tests, said):
    with pytest.raises(EnvError, match=said):
        graded(ADD, pytest_folder(tmp_path, tests) if isinstance(tests, str) else tests)


def test_what_the_solution_lacks_is_its_own_failure(tmp_path):
    (tmp_path / "tests").mkdir()
    (pytest_folder(tmp_path / "tests", "def test_it(): pass") / "conftest.py").write_text(
        "from solution import add"
    )
    assert "cannot import name 'add'" in graded("", tmp_path).tests[0].reason
    assert graded("def text(): return '('", ["eval(text())"]).share == 0
    for solution in ("import no_such_library", "def add(:"):
        assert graded(solution, ["assert add(1, 2) == 3"]).share == 0


def test_tests_that_ignore_the_solution_are_an_error():
    with pytest.raises(EnvError, match="never import solution"):
        graded(ADD, ["assert 1 + 2 == 3"], setup="")


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="list of sources"):
        grade("assert True")
    with pytest.raises(ValueError, match="no test"):
        grade([])
