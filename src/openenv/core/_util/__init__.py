"""Helpers that know nothing of environments. They are private to this distribution."""
