"""Builds an environment's image."""
