"""A mixture in the plane, and the uniform law on a polygon, each localize onto a point."""

import numpy as np
from matplotlib import pyplot
from study import save

import slsweep

angles = 2 * np.pi * np.arange(5) / 5
mixture = slsweep.Mixture(3 * np.stack([np.sin(angles), np.cos(angles)], axis=1), 0.5, weights=[3, 2, 2, 1, 2])
polygon = slsweep.Polytope.from_vertices([[-4, -3], [2, -4.5], [4.5, 0], [2, 4.5], [-3.5, 2.5]])
shown = [0, 0.1, 0.5, 2, 20]
times = np.union1d(shown, np.geomspace(0.005, 20, 60))

figure, axes = pyplot.subplots(2, len(shown), figsize=(12.8, 6), layout="constrained", sharex=True, sharey=True)
for model, row in zip((mixture, polygon), axes, strict=True):
    paths = slsweep.localization.planted_observation(model, paths=1, times=times, seed=3)
    for time, ax in zip(shown, row, strict=True):
        slsweep.plot.posterior_density(model, paths, time, ax=ax).label_outer()
ax.set(xlim=(-5.5, 5.5), ylim=(-5.5, 5.5))
figure.legend(*ax.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
save(ax, "localizing_density")
