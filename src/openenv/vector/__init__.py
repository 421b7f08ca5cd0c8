"""The engine behind ``make`` and ``make_vec``: a pool of groups, each of which is one session."""
