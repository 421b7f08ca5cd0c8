"""Draw the curves that train_ppo.py wrote: train_ppo_plot.py OUT.png FIRST.csv [SECOND.csv ...]."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", type=Path)
parser.add_argument("curves", type=Path, nargs="+")
args = parser.parse_args()

figure = Figure(figsize=(4 * len(args.curves), 3), layout="constrained")
panels = figure.subplots(1, len(args.curves), sharex=True, sharey=True, squeeze=False)[0]
for panel, path in zip(panels, args.curves, strict=True):
    panel.plot(*np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2).T)
    panel.set(title=path.stem, xlabel="steps")
    panel.grid(alpha=0.3)
panels[0].set_ylabel("mean return, last 100 episodes")
figure.savefig(args.picture, dpi=110)
