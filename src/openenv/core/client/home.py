"""Finds the environment to which a client class belongs."""

from __future__ import annotations

import sys
from pathlib import Path

from openenv.core.loading.manifest import MANIFEST_NAME


def home_folder(client_cls: type) -> Path | None:
    """Return the folder with the manifest beside the class's module, or beside a base's."""
    for base in client_cls.__mro__:
        file = getattr(sys.modules.get(base.__module__), "__file__", None)
        if file and Path(file).with_name(MANIFEST_NAME).is_file():
            return Path(file).resolve().parent
    return None
