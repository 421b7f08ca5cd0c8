"""The files, commands and output that the tutorial shows."""

import re
import shlex

from tests.support.servers import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()
FILES = dict(re.findall(r"(?s)saves it as (\S+) -->\n```python\n(.*?)```", PAGE))
COMMANDS = {line.split()[0]: shlex.split(line) for line in re.findall(r"(?m)^openenv (.*)", PAGE)}
TRAIN_HERE, TRAIN_IN_A_CONTAINER = map(shlex.split, re.findall(r"(?m)^python (train.py .*)", PAGE))
LESSONS = re.search(r"(?s)```text\n(.*?)```", PAGE)[1]


def list_the_benchmark(folder):
    project = folder / "spiel_env/pyproject.toml"
    listed = re.search(r"(?s)```toml\n(.*?)\n```", PAGE)[1]
    project.write_text(re.sub(r"(?s)dependencies = \[.*?\]", listed, project.read_text()))
