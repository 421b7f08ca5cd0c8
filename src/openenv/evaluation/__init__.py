"""Plays episodes of any environment, from its description alone."""
