"""Policies for the other seats, which a server imports too."""


def passes(observation):
    return 0


def bets(observation):
    return 1


def folds(observation):
    """In Leduc, 2 folds."""
    return 2


def folds_to_a_raise(observation):
    """In Leduc, 0 calls, and 3 checks. A view ends with the opponent's chips, one-hot."""
    chips = list(observation.agents[observation.seat]["observation"]["observation"][21:]).index(1)
    return 2 if chips > 2 else max({0, 3} & set(observation.legal_actions))


def says_hi(observation):
    return "hi"


def is_refused(observation):
    return "refuse"


def breaks_it(observation):
    return "raise"
