"""The front's table of sessions, and how it starts and stops their workers."""
