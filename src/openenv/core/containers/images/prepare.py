"""A step of an image's build: loads its app, so that a benchmark's own Python is built into it."""

from __future__ import annotations

import os
import sys

from openenv.core.loading.builds import IMAGE_CACHE
from openenv.core.loading.targets import load_app
from openenv.errors import OpenEnvError


def main(folder: str) -> None:
    """Load the app in ``folder``, or end with the reason why it cannot be served."""
    IMAGE_CACHE.mkdir(exist_ok=True)
    # The server's user can neither enter root's home nor write bytecode here.
    pythons = str(IMAGE_CACHE.with_name("uv-pythons"))
    os.environ.update(UV_PYTHON_INSTALL_DIR=pythons, UV_NO_CACHE="1", UV_COMPILE_BYTECODE="1")
    try:
        load_app(folder)
    except OpenEnvError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(sys.argv[1])
