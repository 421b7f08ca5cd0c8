"""The name that ``openenv.core`` had in OpenEnv's first releases."""

import warnings

from openenv._openenv_paths import forward

warnings.warn("openenv_core is an old name. Import openenv.core.", DeprecationWarning, stacklevel=2)
forward(globals(), "openenv.core")
