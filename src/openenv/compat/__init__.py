"""What exists only so that programs written for OpenEnv run. Nothing else here builds on it.

``openenv._openenv_paths`` leads OpenEnv's import paths to these modules.
"""
