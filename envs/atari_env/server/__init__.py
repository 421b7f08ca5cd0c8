"""The Atari server. Only this package imports ale-py, which is under the GPL."""
