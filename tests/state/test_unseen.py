"""State that no attribute shows: the order of sets, and what was drawn beforehand."""

import functools
import random
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from openenv.errors import Unsupported
from openenv.saving.errors import Refused, Unsaved
from openenv.saving.saver import Saver, for_a_client, shared_by
from tests.state import places
from tests.state.playing import FIXTURES, same, session
from tests.state.test_walker import saver_of
from tests.support.servers import ROOT, running_server


class Cow:
    size = 1


class Numbered:
    def __init__(self, number):
        self.number, self.owner = number, None

    def __hash__(self):
        return self.number


@dataclass(frozen=True)
class Tag:
    on: object


class Herd:
    def __init__(self, items):
        self.herds = {"all": set(items)}

    def first(self):
        return next(iter(self.herds["all"]))


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: (1, (one,)), Tag])
@pytest.mark.parametrize(("item", "name"), [(Cow(), "Cow"), (Cow, "type"), (None, "None")])
def test_a_set_in_the_order_of_addresses_is_refused_when_saving(wrap, item, name):
    saver = saver_of(Herd([wrap(item), 7]))
    if item is None and sys.version_info >= (3, 12):
        assert saver.save()["ordered"]
        return
    with pytest.raises(Unsaved, match=rf"env\.herds\['all'\] is a set with {name} .*__hash__"):
        saver.save()


def test_each_fix_that_the_refusal_names_works():
    class Declared(Herd):
        __unordered__ = ("herds",)

    first, second = Herd(map(Numbered, range(0, 900, 32))), Herd([])
    saver_of(second).load(saver_of(first).save())
    assert [one.number for one in second.herds["all"]] == [x.number for x in first.herds["all"]]
    declared = Declared([])
    saver_of(declared).load(saver_of(Declared([Cow(), Cow()])).save())
    assert len(declared.herds["all"]) == 2


class Field:
    def __init__(self):
        self.cows, self.fed = [Cow(), Cow()], set()


class Loops(Field):
    def step(self):
        for cow in set(self.cows) - self.fed:
            cow.size += 1


class Comprehends(Field):
    def step(self):
        hungry = {cow for cow in self.cows if cow.size}
        return hungry.pop()


class FillsLater(Field):
    def feed(self):
        for cow in self.cows:
            self.fed.add(cow)

    def step(self):
        return list(self.fed)


class Returns(Field):
    def hungry(self):
        found = set()
        found.update(self.cows)
        return found

    def step(self):
        cows = self.hungry()
        return [cow.size for cow in cows]


class OnlyAsks(Field):
    def reach(self):
        return set(self.cows)

    def is_whole(self):
        """As BabyAI does."""
        reach = self.reach()
        return len(reach) == 2 and not set(self.cows).intersection(set(self.cows[1:]))

    def step(self):
        seen = set()
        sizes = {cow.size for cow in self.cows}
        size = sizes.pop()
        for cow in self.cows:
            if cow not in seen and cow not in self.fed:
                seen.add(cow)
                self.fed.add(cow)
        if self.fed:
            return len(set(self.cows)) + len(self.fed) + size
        raise ValueError(f"Only {self.fed} are fed.")


@pytest.mark.parametrize("cls", [Loops, Comprehends, FillsLater, Returns])
def test_so_is_a_set_that_the_code_has_yet_to_make(cls):
    with pytest.raises(Unsaved, match=r"cows has Cow in it.* set"):
        saver_of(cls()).save()


def test_a_set_that_is_only_asked_is_saved():
    first, second = OnlyAsks(), OnlyAsks()
    savers = saver_of(first), saver_of(second)
    first.step()
    savers[1].load(savers[0].save())
    assert second.fed == set(second.cows)


def recipe_of(place):
    return places.PLACES.index(place)


def test_a_checkpoint_loads_whatever_seed_for_hashes_its_server_was_given(url_of):
    target = "gym:tests.state.mixed:Mixed"
    with (
        running_server(target, env={"PYTHONHASHSEED": "7"}) as server,
        session(server.url) as env,
        session(url_of(target)) as other,
    ):
        env.reset(seed=0, recipe=recipe_of(places.Words))
        other.restore(env.checkpoint())
        for step in range(200):
            result = env.step({"action": step % 5})
            assert same(result, other.step({"action": step % 5}))
            assert not result.done or same(env.reset(), other.reset())


def test_a_process_with_its_own_hashes_saves_only_what_loads_elsewhere(url_of):
    with session(url_of("gym:tests.state.mixed:Mixed", "--isolation", "none")) as env:
        env.reset(seed=0, recipe=recipe_of(places.Words))
        with pytest.raises(Unsupported, match=r"goes through .*PYTHONHASHSEED=0"):
            env.checkpoint()
    with (
        session(url_of("gym:CartPole-v1", "--isolation", "none")) as env,
        session(url_of("gym:CartPole-v1")) as other,
    ):
        env.reset(seed=0)
        other.restore(env.checkpoint())
        assert same(env.step({"action": 0}), other.step({"action": 0}))


SCRIPT = """
import random, sys
import gymnasium, numpy, openenv

SALT, TABLE, OWN = random.random(), numpy.random.rand(9), random.Random()

class Drawn(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    bonus = random.random()

    def __init__(self, prizes):
        self.prizes = prizes

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action, bias=random.random()):
        drawn = SALT + TABLE[3] + OWN.random() + self.bonus + bias + self.prizes[0]
        return 0, drawn, False, False, {}

def factory(prizes):
    return lambda: Drawn(prizes)

with openenv.make(factory([random.random()])) as env:
    env.reset(seed=0)
    if sys.argv[1] == "load":
        env.load_state_dict(eval(input()))
    print(env.state_dict())
    print([float(env.step(0)[1]) for _ in range(3)])
"""


def test_what_a_script_or_a_notebook_drew_is_saved(tmp_path):
    """With -c there is no source, as in a notebook."""
    (tmp_path / "train.py").write_text(SCRIPT)
    for program in (["-c", SCRIPT], [tmp_path / "train.py"]):
        run = functools.partial(subprocess.check_output, text=True, cwd=ROOT)
        saved, future = run([sys.executable, *program, "save"]).splitlines()
        assert run([sys.executable, *program, "load"], input=saved).splitlines()[1] == future


LEVELS = """
import gymnasium, madeup

SPACE = gymnasium.spaces.Discrete(2**60)
GOAL, PRIZE = int(SPACE.sample()), madeup.number()
NAME = madeup.name()

class Numbers:
    def play(self):
        return GOAL, PRIZE

class Text:
    def play(self):
        return NAME
"""


@pytest.fixture
def levels(tmp_path, monkeypatch):
    """Return a function that imports a module anew. It draws through an installed library."""
    (tmp_path / "site-packages").mkdir()
    library = "import os, functools\n_draw = functools.partial(os.urandom, 7)\n"
    library += "def number(): return int(name(), 16)\ndef name(): return _draw().hex()\n"
    (tmp_path / "site-packages/madeup.py").write_text(library)
    (tmp_path / "levels.py").write_text(LEVELS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")

    def imported():
        sys.modules.pop("levels", None)
        return __import__("levels")

    yield imported
    del sys.modules["levels"], sys.modules["madeup"]


@pytest.mark.parametrize(("name", "exposed"), [("Numbers", ()), ("Text", None), ("Text", ["NAME"])])
def test_what_an_import_drew_through_any_library_is_saved(levels, name, exposed):
    with for_a_client(exposed):
        first = getattr(levels(), name)()
        state = saver_of(first).save()
        second = getattr(levels(), name)()
        assert second.play() != first.play()
        saver_of(second).load(state)
    assert second.play() == first.play()


def test_such_text_may_be_a_secret_and_reaches_no_client(levels):
    with for_a_client(()), pytest.raises(Unsaved, match="--expose NAME"):
        saver_of(levels().Text()).save()


class Market:
    def __init__(self, prices):
        self.prices = prices


def test_a_state_is_not_loaded_over_other_arguments():
    def saver(prices):
        shared = shared_by(Market, {"prices": prices})
        return Saver(Market(prices), shared)

    state = saver([np.arange(9)]).save()
    saver([np.arange(9)]).load(state)
    with pytest.raises(Refused, match=r"another value for the argument \['prices'\]"):
        saver([np.arange(9) + 1]).load(state)


class Maze:
    @functools.cache  # noqa: B019
    def level(self, number):
        return random.Random().random()


class Paths:
    walls = 0

    @functools.cache  # noqa: B019
    def length(self):
        return self.walls

    def build(self):
        self.walls += 1
        self.length.cache_clear()


def test_a_cache_of_draws_is_refused_and_one_of_the_state_is_emptied():
    maze, paths = Maze(), Paths()
    savers = saver_of(maze), saver_of(paths)
    maze.level(1)
    with pytest.raises(Unsaved, match=r"Maze\.level\(\) keeps what it drew.*dict"):
        savers[0].save()
    state = savers[1].save()
    paths.build()
    assert paths.length() == 1
    savers[1].load(state)
    assert paths.length() == 0


def test_a_kept_checkpoint_of_version_2_goes_on_with_what_its_import_drew(url_of):
    with session(url_of("gym:tests.state.sharing:Sharing")) as env:
        env.restore((FIXTURES / "sharing-v2.checkpoint").read_bytes())
        rewards = [env.step({"action": 0}).reward for _ in range(2)]
    assert rewards == [2.6428166113376896, 2.9743854713815407]
