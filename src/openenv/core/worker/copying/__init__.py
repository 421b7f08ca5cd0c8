"""Copying a session, for forks and snapshots. Linux only.

``operations`` answers the requests, ``copier`` makes each copy with the environment's hooks,
and ``process`` copies the process itself. Each other module asks the kernel about one kind of
thing that a process can hold, and says whether a copy gets its own, shares it, or is refused.
"""
