"""The worker process, which runs one session, and the template that forks it."""
