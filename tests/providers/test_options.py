import numpy as np
import pytest

from openenv.core.containers.runtime import LocalDockerProvider
from openenv.core.containers.runtime._options import Options
from openenv.errors import ProviderError


@pytest.mark.parametrize(
    "written", [512 << 20, 512.0 * 2**20, "512m", "512M", "512Mi", "512 MB", "512MiB", "0.5g"]
)
def test_memory_as_people_write_it(written):
    assert Options().updated(memory_limit=written).memory == 512 << 20


@pytest.mark.parametrize("written", [0.5, "0.5", ".5", "500m", np.float64(0.5)])
def test_cores_as_people_write_them(written):
    assert Options().updated(cpu_limit=written).cpus == 0.5


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("replicas", bad) for bad in (0, -1, 1.5, True, "two", 10**6)],
        *[("cpu_limit", bad) for bad in (0, -1, "1,5", float("nan"), "all")],
        *[("memory_limit", bad) for bad in (512, "1,5g", "lots", -1)],
        *[("env_vars", bad) for bad in ({"A=B": "c"}, {"": "c"}, {"A": None}, {"A": "\0"})],
    ],
)
def test_a_bad_option_is_refused_by_name(name, value):
    with pytest.raises(ProviderError, match=name):
        LocalDockerProvider(**{name: value})
