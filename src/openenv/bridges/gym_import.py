"""Gymnasium, or an error that names the extra which provides it."""

from openenv._hints import missing_extra
from openenv.errors import Unsupported

try:
    import gymnasium
except ImportError as error:
    raise Unsupported(missing_extra("Gymnasium support", "gym")) from error

__all__ = ["gymnasium"]
