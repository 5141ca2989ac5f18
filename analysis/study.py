"""What the studies share. Each is run as `python analysis/NAME.py [--results FOLDER] [--figures FOLDER]`."""

import argparse
import sys
from pathlib import Path

from matplotlib import pyplot

import slsweep
from slsweep.analysis.summary import with_error

SWEEPS = Path(__file__).parents[1] / "sweeps"

parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
parser.add_argument("--results", type=Path, default=Path("results"), help="the folder of the stores")
parser.add_argument("--figures", type=Path, default=Path("results"), help="the folder for the figures")
folders = parser.parse_args()


def results(name):
    """The results of sweeps/NAME.toml. Whatever the store lacks is computed first."""
    return slsweep.run(SWEEPS / f"{name}.toml", store(name), report=False)


def store(name):
    return folders.results / f"{name}.zarr"


def panels(columns=2):
    return pyplot.subplots(1, columns, figsize=(6.4 * columns, 4.1), layout="constrained")[1]


def save(ax, name, dpi=110):
    folders.figures.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(folders.figures / f"{name}.png", dpi=dpi)
    print(folders.figures / f"{name}.png")


def compare(found, **known):
    """Print each found value beside the known one, which no fit has seen."""
    for name, truth in known.items():
        value, error = found[name].item(), found[f"{name}_err"].item()
        off = f"{(value - truth) / truth:+.4%}, {(value - truth) / error:+.1f}σ"
        print(f"{name} = {with_error(value, error)}; known {truth:.7g}; off by {off}")
