"""The ports at which this process's server is reached, which the sandbox keeps closed."""

from __future__ import annotations

#: The front adds each as it learns of it, and passes them to every new worker.
known: set[int] = set()
