"""Puts served environments behind other libraries' interfaces, and theirs behind ours."""
