"""The child's script. It parses in any Python, so that one which cannot serve can say why."""

import importlib.util
import os
import sys
import traceback
import types


def main() -> None:
    channel = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [one for one in sys.path if os.path.realpath(one) != here] + sys.argv[1:]
    del sys.argv[1:]  # Some benchmarks read flags as they are imported.
    if tuple(sys.version_info) < (3, 8):
        os.write(channel, b"it is older than Python 3.8")
    elif importlib.util.find_spec("numpy") is None:
        os.write(channel, b"it has no NumPy")
    else:
        # The real package's `__init__` needs what is not installed here.
        package = sys.modules["openenv"] = types.ModuleType("openenv")
        package.__path__ = [os.path.dirname(here)]
        try:
            serving = importlib.import_module("openenv.guest.serving")
        except Exception as error:
            traceback.print_exc()
            os.write(channel, repr(error)[:1000].encode())
        else:
            serving.serve(channel)


if __name__ == "__main__":
    main()
