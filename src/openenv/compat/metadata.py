"""An environment's metadata, for authors who serve a page of their own."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from openenv.core._util.text_files import read_text
from openenv.core.env.environment import Environment
from openenv.core.env.models import EnvironmentMetadata


def load_environment_metadata(env: Any, env_name: str | None = None) -> EnvironmentMetadata:
    """Ask an environment for its metadata. A class or a factory is described, and never called."""
    if isinstance(env, Environment):
        return env.get_metadata()
    factory = getattr(env, "func", env)  # What a `functools.partial` wraps.
    kind = env_name if env_name and not isinstance(factory, type) else factory.__name__
    readme = Path(os.environ.get("ENV_README_PATH", ""))
    return EnvironmentMetadata(
        name=env_name or kind,
        description=f"{kind} environment",
        version="1.0.0",
        readme_content=read_text(readme) if readme.is_file() else None,
    )
