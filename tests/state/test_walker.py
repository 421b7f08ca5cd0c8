"""What a load refuses, what authors can declare, and the limits of a replay."""

import copy
import functools
import hashlib
import os
import random
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from openenv import saving
from openenv.saving import SavedEnv, replay
from openenv.saving.errors import Diverged, Refused, Unsaved
from openenv.saving.saver import Saver, for_a_client, shared_by


class Level:
    def __init__(self):
        self.map_file, self.name, self.score, self.shape = "maps/one.txt", "one", 0, abs
        self.gravity = 9.8
        self.render_mode = None
        self.wrapper = gymnasium.wrappers.TimeLimit(gymnasium.Env(), 5)

    def advance(self):
        self.score += 1
        self.map_file, self.name = "maps/two.txt", "Take 3/4 of it, and/or stop."

    def clean(self):
        os.system("true")


def saver_of(root):
    return Saver(root, shared_by(type(root)))


def with_attribute(state, name, *nodes):
    """Return a state whose root has this value, or the first of these nodes, as an attribute."""
    state = copy.deepcopy(state)
    is_node = isinstance(nodes[0], list)
    state["nodes"][0][4][name] = [len(state["nodes"])] if is_node else nodes[0]
    state["nodes"] += nodes if is_node else []
    return state


@pytest.mark.parametrize(
    "node",
    [
        ["code", None, "posix:system", [], None],  # The environment's own code calls this one.
        ["code", None, "builtins:eval", [], None],
        ["code", None, "os", [], None],
        ["code", None, "gymnasium.envs.registration:make", [], None],
        ["code", None, "gymnasium.vector.utils.misc:CloudpickleWrapper.__setstate__", [], None],
        ["code", None, "gymnasium.wrappers.common:TimeLimit", [], None],
        ["code", None, f"{__name__}:os.system", [], None],
        ["object", None, "subprocess:Popen", [], {}],
        ["object", None, "tempfile:_TemporaryFileCloser", [], {"name": "x"}],
        ["object", None, "this:Anything", [], {}],
        ["object", None, "_pytest.config:Config", [], {}],
        ["native", None, "builtins.list_iterator", ["eval", None], None],
        ["scalar", None, "O", [bytes(8)], None],
        ["method", None, "__class__", ["text"], None],
    ],
    ids=lambda node: f"{node[0]} {node[2]}",
)
def test_a_load_brings_in_no_other_code_and_changes_nothing(node):
    level = Level()
    saver = saver_of(level)
    state = saver.save()
    level.advance()
    modules = set(sys.modules)
    with pytest.raises((Refused, KeyError)):
        saver.load(with_attribute(state, "shape", node))
    assert set(sys.modules) == modules
    assert (level.score, level.shape) == (1, abs)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("map_file", "passwd"),
        ("map_file", ["list", None, None, ["passwd"], None]),
        ("name", "/etc/passwd"),
        ("name", "../up"),
        ("name", "secrets.txt"),
        ("name", b"/etc/passwd"),
        ("name", ["native", None, "pathlib.PurePath", ["x"], None]),
        ("name", ["dict", None, None, ["log_dir", "x"], None]),
        ("gravity", 1.0),
        ("render_mode", "human"),
    ],
)
def test_a_client_sets_no_path_and_no_constant_unless_it_is_exposed(name, value):
    level = Level()
    saver = saver_of(level)
    forged = with_attribute(saver.save(), name, value)
    with for_a_client(()), pytest.raises(Refused, match="A client may not"):
        saver.load(forged)
    with for_a_client([name, "log_dir"]):
        saver.load(forged)
    assert getattr(level, name) != getattr(Level(), name)


def test_a_client_cannot_hide_a_path_from_the_check():
    saver = saver_of(Level())
    for hidden in (("/etc/passwd",), ["scalar", None, "S4", [b"/etc"], None]):
        with for_a_client(()), pytest.raises(Refused):
            saver.load(with_attribute(saver.save(), "name", hidden))


def test_a_server_saves_only_what_it_would_load():
    level, other = Level(), Level()
    saver = saver_of(level)
    with for_a_client(()):
        level.advance()
        saver_of(other).load(saver.save())
        assert other.map_file == "maps/two.txt"
        level.name = os.path.join("maps", "three")
        with pytest.raises(Unsaved, match=r"would not load it.*--expose name"):
            saver.save()


class Chat:
    def __init__(self):
        self.board, self.last, self.log = "8/8/8/8/8/8/8/K6k", "nothing", []

    def say(self, text):
        self.last, self.board = text, "k7/8/8/8/8/8/8/K7".replace("K7", "1K6")
        self.log.append((0, {"said": text}))


class ChatWithLevels:
    def __init__(self):
        self.log, self.queue = [], []

    def say(self, text):
        self.log.append((0, {"said": text}))

    def next_level(self):
        return self.read(self.queue.pop())

    def read(self, name):
        return Path(name).read_text()


@pytest.mark.parametrize("cls", [Chat, ChatWithLevels])
@pytest.mark.parametrize("text", ["a/b.txt", "/etc/passwd", "../up", "yes/no", "www.example.org"])
def test_text_that_no_code_takes_for_a_path_is_only_text(cls, text):
    chat, other = cls(), cls()
    saver = saver_of(chat)
    chat.say(text)
    with for_a_client(()):
        saver_of(other).load(saver.save())
    assert vars(other) == vars(chat)


@pytest.mark.parametrize("hide", [list, dict.fromkeys, lambda texts: [{"said": texts}]])
def test_a_path_is_refused_wherever_it_is_within_reach_of_code_that_opens_files(hide):
    chat = ChatWithLevels()
    saver = saver_of(chat)
    chat.log = chat.queue = hide(["/etc/passwd"])
    forged = saver.save()
    with for_a_client(()), pytest.raises(Refused, match="--expose queue"):
        saver_of(ChatWithLevels()).load(forged)


class Copying:
    """Each way moves `note` to where a file is opened."""

    def __init__(self):
        self.note, self.level, self.queue, self.log, self.config = None, None, [], [], {}

    def say(self, text):
        self.note = text
        self.log.append(text)

    def read(self):
        return Path(self.level or self.queue[0] or self.config["next"]).read_text()


class Assigns(Copying):
    def move(self):
        self.spare = self.note

    def move_on(self):
        text = f"{self.spare}"
        self.level, self.spare = text, None


class Appends(Copying):
    def move(self):
        waiting = self.queue
        waiting.append(self.note)


class Keys(Copying):
    def move(self):
        self.config["next"] = self.note


class Calls(Copying):
    def move(self):
        self.choose(self.latest())

    def latest(self):
        return self.note

    def choose(self, text):
        self.level = text


class Names:
    def __init__(self):
        self.note = self.map_file = None

    def move(self):
        self.map_file = self.note


@pytest.mark.parametrize("cls", [Assigns, Appends, Keys, Calls, Names])
def test_a_path_is_refused_where_code_would_copy_it_from(cls):
    saver = saver_of(cls())
    forged = with_attribute(saver.save(), "note", "passwd" if cls is Names else "/etc/passwd")
    with for_a_client(()):
        saver.load(with_attribute(saver.save(), "log", ["list", None, None, ["a/b.txt"], None]))
        with pytest.raises(Refused, match="--expose note"):
            saver.load(forged)


def test_a_path_is_refused_where_a_checkpoint_would_join_two_lists():
    class Logs(Copying):
        def move(self):
            self.log.append(self.note)

    saver = saver_of(Logs())
    forged = with_attribute(saver.save(), "note", "/etc/passwd")
    with for_a_client(()):
        saver.load(forged)
        forged["nodes"][0][4]["log"] = forged["nodes"][0][4]["queue"]
        with pytest.raises(Refused, match="--expose note"):
            saver.load(forged)


def test_a_frozenset_keeps_the_order_that_its_source_gave_it():
    chance = random.Random(0)
    first, second = Chat(), Chat()
    savers = saver_of(first), saver_of(second)
    first.log = [
        frozenset(chance.sample(range(999), 30)) - frozenset(chance.sample(range(999), size))
        for size in range(0, 999, 20)
    ]
    savers[1].load(savers[0].save())
    assert [(type(one), *one) for one in second.log] == [(frozenset, *one) for one in first.log]
    assert set(second.log) == set(first.log)


def test_a_state_that_says_nothing_of_its_order_is_not_loaded_in_another():
    chat = Chat()
    saver = saver_of(chat)
    chat.log = {f"word {number}" for number in range(30)}
    state = saver.save()
    del state["ordered"]
    saver.load(state)
    items = next(node[3] for node in state["nodes"] if node[0] == "set")
    items[:-1] = items[-2::-1]  # As another PYTHONHASHSEED would have it.
    with pytest.raises(Refused, match="PYTHONHASHSEED"):
        saver.load({**state, "hashes": state["hashes"] + 1})


class Scratch:
    def __init__(self, folder):
        self.folder = tempfile.mkdtemp(dir=folder)


def test_a_new_instance_keeps_the_temporary_folder_that_it_made(tmp_path):
    other = Scratch(tmp_path)
    own = other.folder
    with for_a_client(()):
        saver_of(other).load(saver_of(Scratch(tmp_path)).save())
    assert other.folder == own


class Digest:
    def __init__(self):
        self.text, self.hash = b"", hashlib.sha256()

    def add(self, text):
        self.text += text
        self.hash.update(text)


class Window:
    def __init__(self):
        self.handle = hashlib.md5()


class Declared:
    __unsaved__ = ("log",)

    def __init__(self):
        self.digest, self.window, self.log = Digest(), Window(), hashlib.sha1()


def test_an_author_says_how_to_save_an_object_or_that_it_does_not_matter():
    with pytest.raises(Unsaved, match=r"env\.digest\.hash is a _hashlib\.HASH.*saving\.register"):
        saver_of(Declared()).save()

    def load(digest, text):
        digest.text, digest.hash = text, hashlib.sha256(text)

    saving.register(Digest, lambda digest: digest.text, load)
    saving.ignore(Window)
    first, second = Declared(), Declared()
    savers, kept = (saver_of(first), saver_of(second)), (second.window, second.log)
    first.digest.add(b"move")
    savers[1].load(savers[0].save())
    assert second.digest.hash.digest() == first.digest.hash.digest()
    assert (second.window, second.log) == kept


def test_depth_is_no_limit():
    first, second = Level(), Level()
    savers = saver_of(first), saver_of(second)
    first.name = functools.reduce(lambda inner, _: [inner], range(20_000), 7)
    savers[1].load(savers[0].save())
    assert functools.reduce(lambda outer, _: outer[0], range(20_000), second.name) == 7


class Hashing(gymnasium.Env):
    """Its state is native. With `fresh`, each reset makes that anew."""

    def __init__(self, fresh=False, native=True):
        self.fresh, self.hash = fresh, hashlib.sha256() if native else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hash = hashlib.sha256() if self.fresh else self.hash
        return 0, {}

    def step(self, action):
        if self.hash:
            self.hash.update(self.np_random.bytes(1))
        return self.hash and self.hash.hexdigest(), 0.0, False, False, {}


def hashing(**settings):
    env = SavedEnv(lambda settings: Hashing(**settings))
    env.configure(settings)
    env.reset()
    return env


@pytest.mark.parametrize(("fresh", "calls"), [(True, 3), (False, 13)])
def test_a_replay_starts_where_all_native_state_was_made(fresh, calls):
    env, other = hashing(fresh=fresh), hashing()
    for _ in range(4):
        env.reset()
        env.step(0), env.step(1)
    saved = env.export_state()
    assert len(saved["calls"]) == calls
    other.import_state(saved)
    other.reset(), env.reset()
    env.import_state(other.export_state())
    assert other.step(0) == env.step(0)
    saved["checksums"][-1] += 1
    with pytest.raises(Diverged, match="step 2 gave another result"):
        other.import_state(saved)
    assert other.step(0) == env.step(0)


def test_plain_state_keeps_no_log():
    env = hashing(native=False)
    assert env.step == env.env.step
    env.use("set", "weights", np.zeros(9))
    assert env._stretches == []


@pytest.mark.parametrize("call", ["step", "set"])
def test_a_log_is_held_to_its_limit_whatever_its_first_call_was(monkeypatch, call):
    monkeypatch.setattr(replay, "MAX_BYTES", 2**20)
    env = hashing(fresh=True)
    env.step("a")
    for _ in range(11):
        env.step("b" * 100_000) if call == "step" else env.use("set", "w", np.zeros(12_500))
    assert env._stretches == []
    with pytest.raises(Unsaved, match="calls of its episode are past 1 MiB"):
        env.export_state()
    env.reset()
    assert len(env.export_state()["calls"]) == 1


def test_native_state_that_outlives_resets_is_refused_past_a_limit(monkeypatch):
    monkeypatch.setattr(replay, "MAX_CALLS_ACROSS_EPISODES", 10)
    env = hashing()
    for _ in range(6):
        env.reset(), env.step(0)
    with pytest.raises(Unsaved, match=r"env\.hash is a .* outlives resets"):
        env.export_state()
