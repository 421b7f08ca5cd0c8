"""Generates a new environment's folder, for ``openenv init``."""
