"""The template process, which imports the environment once and forks the workers."""
