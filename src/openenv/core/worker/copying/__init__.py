"""Copying a session, for forks and snapshots. Linux only.

``operations`` answers the requests, ``copier`` makes each copy with the environment's hooks,
and ``process`` copies the process itself.
"""
