"""OpenEnv's conveniences that have no counterpart in the core."""
