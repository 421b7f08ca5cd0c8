"""The manual's blocks that need PyTorch: `make test-torch-all` runs them."""

import re

import pytest

from tests.support import manual
from tests.support.servers import ROOT

pytestmark = pytest.mark.slow
GUIDE = ROOT / "docs/guides/atari.md"
PAGE = ROOT / "docs/reference/training.md"


def test_the_code_runs(tmp_path):
    script = manual.code(GUIDE, "python", __file__)
    assert "PPO" in script
    manual.run_python(script, tmp_path)


def test_the_commands_run(tmp_path):
    script = re.sub(
        r"(?m)(train_ppo\.py .*)", r"\1 --steps 1024", manual.code(PAGE, "sh", __file__)
    )
    (tmp_path / "docs/images").mkdir(parents=True)
    manual.run_shell(script, tmp_path)
    assert (tmp_path / "served.csv").read_text() == (tmp_path / "in-process.csv").read_text()
