"""Notices another distribution that installs files under the same import name."""

from __future__ import annotations

import os
import warnings

#: OpenEnv's distributions that install `openenv`, or a package with the name of one of our games.
_OTHERS = {
    "openenv-": "openenv",
    "openenv_core-": "openenv-core",
    "openenv_atari_env-": "openenv-atari-env",
    "openenv_chess_env-": "openenv-chess-env",
}


def warn_of_conflicts(folders: list[str]) -> None:
    # Listing a folder is far quicker than importing importlib.metadata.
    for folder in folders:
        if os.path.basename(folder) not in ("site-packages", "dist-packages"):
            continue
        for entry in os.listdir(folder) if os.path.isdir(folder) else ():
            for prefix, name in _OTHERS.items():
                if entry.startswith(prefix) and entry.endswith(".dist-info"):
                    warnings.warn(
                        f"OpenEnv's {name} is installed beside openenv-runtime. It is a different "
                        "implementation with the same import name, and each overwrites the "
                        f"other's files. Run `pip uninstall {name} openenv-runtime`, then "
                        "install openenv-runtime again. `openenv serve FOLDER` serves an "
                        "environment without installing it.",
                        RuntimeWarning,
                        stacklevel=3,
                    )
