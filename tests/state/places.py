"""Places where an environment can keep state. Each has `play`, which changes it and shows it.

This also runs on Python 3.8, beside nothing but NumPy.
"""

import collections
import dataclasses
import enum
import fractions
import functools
import heapq
import itertools
import os
import random
import types

import numpy as np

PLACES, NATIVE_PLACES = [], []
TOTAL, HISTORY, TABLE, OWN_GENERATOR = 0, [], np.zeros(5), random.Random()
DECK = list(range(9))


def draw_table():
    return np.random.default_rng().random(50)


# Each import gives these other values.
SALT, ORDER, WEIGHTS = random.random(), list(range(600)), draw_table()
random.shuffle(ORDER)
PAIR = (SALT * 2, {"first": ORDER[0]})


def place(cls):
    PLACES.append(cls)
    return cls


@place
class Named:
    def __init__(self):
        self.total_timesteps, self.sentiment, self._render_clock = 0, random.random(), 2**70

    def play(self, number):
        self.total_timesteps += number
        self.sentiment *= 0.99
        self._render_clock += 1
        return self.total_timesteps + self.sentiment + self._render_clock % 7


@place
class Generators:
    def __init__(self):
        self.all = {"new": np.random.default_rng(), "old": np.random.RandomState()}
        self.python, self.draw = random.Random(), self.all["new"].random

    def play(self, number):
        self.late = getattr(self, "late", None) or np.random.Generator(np.random.Philox(number))
        numbers = self.draw(), self.all["old"].randn(), self.python.gauss(0, 1), self.late.random()
        return sum(numbers) + self.all["new"].integers(9)


@place
class GlobalGenerators:
    def play(self, number):
        return np.random.randn() + random.gauss(0, 1)


@place
class Containers:
    def __init__(self):
        self.recent, self.order = collections.deque(maxlen=3), collections.OrderedDict()
        self.visits, self.count = collections.defaultdict(list), collections.Counter()
        self.seen, self.heap, self.raw = set(), [], bytearray(4)

    def play(self, number):
        self.recent.append(number)
        self.order[number] = len(self.heap)
        self.order.move_to_end(number)
        self.visits[number, len(self.heap) % 3].append(number)
        self.count[frozenset(self.recent)] += 1
        self.seen ^= {len(self.heap) % 5}
        heapq.heappush(self.heap, (number, len(self.heap)))
        self.raw[number % 4] ^= len(self.heap) % 256
        sizes = len(self.visits[0, 0]) + max(self.count.values()) + sum(self.seen) + sum(self.raw)
        return sum(self.recent) + next(iter(self.order.values())) + sizes + self.heap[-1][1]


@place
class Cells:
    """A set's order comes from its history."""

    def __init__(self):
        self.free, self.chance = {(x, y) for x in range(9) for y in range(9)}, random.Random()

    def play(self, number):
        self.free -= {self.chance.choice(list(self.free))}
        self.free.update((self.chance.randrange(99), number) for _ in range(2))
        return sum(self.free.pop()) + next(iter(self.free))[0]


@place
class Words:
    """The order of text also comes from the process's hashes, and a frozenset's from its source."""

    def __init__(self):
        self.left, self.frozen = {f"word {number}" for number in range(40)}, frozenset()

    def play(self, number):
        shown = sum(at * hash(one) % 97 for at, one in enumerate(self.frozen))
        word = self.left.pop()
        self.left.add(f"{word[-6:]}{number}{shown}")
        self.left.add(f"word {len(self.left)}")
        self.frozen = frozenset(set(range(shown % 9, 200, 8)) - set(range(150))) | {Suit.RED}
        return shown + int(next(iter({word[-1], "1", "2"})))


@place
class DrawnAtImport:
    offset = int.from_bytes(os.urandom(2), "big")

    def __init__(self):
        self.pair = PAIR

    def play(self, number, bias=random.random()):  # noqa: B008
        drawn = SALT + ORDER[number] + WEIGHTS[number] + self.pair[0] + PAIR[1]["first"]
        return float(drawn + self.offset + bias)


@place
class Arrays:
    def __init__(self):
        self.board = np.asfortranarray(np.zeros((3, 4)))
        self.row, self.alias = self.board[1, ::-1], self.board
        self.records = np.zeros(2, [("at", "i2"), ("size", "f4")])
        self.words, self.things = np.array(["a", "bb"]), np.array([[], None], object)
        self.scalar = np.float32(1)

    def play(self, number):
        self.row[number % 4] += 1
        self.alias *= 0.9
        self.records["at"] += 1
        self.words[number % 2] = str(number)
        self.things[0].append(number)
        self.scalar = self.scalar * np.float32(1.1) % np.float32(7)
        rest = self.records["at"][0] + len("".join(self.words)) + sum(self.things[0])
        return float(self.board[1, 0] + self.board.ravel("K")[1] + rest) + float(self.scalar)


class Suit(enum.Enum):
    RED = 1
    BLACK = 2


@dataclasses.dataclass(frozen=True)
class Card:
    suit: Suit
    rank: int


Point = collections.namedtuple("Point", "x y")


class Link:
    __slots__ = ("after", "before", "value")


class Hand(list):
    pass


@place
class Objects:
    def __init__(self):
        self.last = self.first = Link()
        self.first.value, self.cards, self.sets = 0, {}, []
        self.space = types.SimpleNamespace(share=fractions.Fraction(1), owner=self)

    def play(self, number):
        link = self.last.after = Link()
        link.before, link.value, self.last = self.last, self.last.value + number, link
        card = Card(Suit(number % 2 + 1), link.value % 3)
        self.cards.setdefault(card, Hand()).append(Point(number, 1))
        self.cards[card].note = link.value
        self.sets = [*self.sets[-1:], frozenset({card})]
        self.space.share = (self.space.share + fractions.Fraction(number, 7)) % 3
        red = sum(hand.note for one, hand in self.cards.items() if one.suit is Suit.RED)
        mine = (self.space.owner is self) + (card in self.sets[0]) + self.cards[card][0].x
        return link.before.value + red + mine + float(self.space.share)


def scaled(by, number):
    return by * number


@place
class Functions:
    def __init__(self):
        total = 0

        def add(number):
            nonlocal total
            total += number
            return total

        self.add, self.peek = add, lambda: total
        self.phase, self.later, self.scale = self.even, lambda: 0, functools.partial(scaled, 1)

    def even(self):
        self.phase = self.odd
        return 0

    def odd(self):
        self.phase = self.even
        return 1

    def play(self, number):
        shown = self.later() + self.phase() + self.scale(3)
        self.add(number)
        self.later = lambda offset=number: offset + self.peek()
        self.scale = functools.partial(scaled, number)
        return shown


@place
class Iterators:
    def __init__(self):
        self.ids, self.turns, self.deck = itertools.count(3), itertools.cycle("abc"), iter([])

    def play(self, number):
        card = next(self.deck, None)
        if card is None:
            self.deck = iter(list(range(number, number + 5)))
        return next(self.ids) + ord(next(self.turns)) + (card or 0)


@place
class ModuleVariables:
    def __init__(self):
        self.deck = DECK

    def play(self, number):
        global TOTAL
        TOTAL += number
        HISTORY.append({"number": number})
        TABLE[number % 5] += 1
        self.deck.append(self.deck.pop(number))
        return TOTAL + len(HISTORY) + TABLE[0] + OWN_GENERATOR.random() + DECK[0]


@place
class ClassVariables:
    best, returns = 0, []

    def play(self, number, memory={}):  # noqa: B006
        type(self).best += number
        self.returns.append(number)
        type(self).made_late = getattr(self, "made_late", 0) + 1
        memory[number] = memory.get(number, 0) + 1
        return self.best + len(self.returns) + self.made_late + memory[number]


@place
class Addresses:
    """Nothing goes through its sets."""

    def __init__(self):
        self.links, self.seen, self.values = [Link(), Link()], {None, 1}, {}

    def play(self, number):
        self.links.append(Link())
        link = self.links[number % len(self.links)]
        self.values[id(link)] = self.values.get(id(link), 0) + number
        known = link in self.seen
        self.seen.add(link)
        return known + len(self.seen) + self.values[id(link)]


@place
class ImportedLate:
    def play(self, number):
        from tests.state import imported_late

        self.tally = getattr(self, "tally", None) or imported_late.Tally()
        return self.tally.add(number)


class Suspended:
    """No library call reads a generator function's frame."""

    def __init__(self):
        self.frame = self.run()

    def run(self):
        for number in itertools.count():
            yield number * number % 11

    def play(self, number):
        return next(self.frame)


class SuspendedWithASecret(Suspended):
    def run(self):
        secret = random.SystemRandom().random()
        return (secret for _ in itertools.count())


NATIVE_PLACES += [Suspended, SuspendedWithASecret]


class Mix:
    """Some places, each of which changes at every step or at an episode's end, and shows at once
    or 150 steps later."""

    def __init__(self, recipe, native=False):
        chance = random.Random(recipe)
        chosen = [PLACES[recipe % len(PLACES)], *chance.sample(PLACES, chance.randrange(4))]
        chosen += [NATIVE_PLACES[recipe % 2]] * native
        self.parts = [(cls(), chance.random() < 0.4, chance.choice([0, 150])) for cls in chosen]
        self.waiting, self.steps = {}, 0

    def play(self, number, ends):
        self.steps += 1
        for part, only_at_the_end, delay in self.parts:
            if ends or not only_at_the_end:
                delay *= not isinstance(part, Suspended)
                self.waiting.setdefault(self.steps + delay, []).append(part.play(number))
        return float(sum(self.waiting.pop(self.steps, [])))
