"""PettingZoo, or an error that names the extra which provides it."""

from openenv._hints import missing_extra
from openenv.errors import Unsupported

try:
    import pettingzoo
except ImportError as error:
    raise Unsupported(missing_extra("PettingZoo support", "gym")) from error

__all__ = ["pettingzoo"]
