"""Equilibrium curves between the simulated temperatures, by multiple-histogram reweighting.

A line is the results at all sizes along β, the temperature or the fugacity, and x is the logarithm of that parameter. A
run's table holds its samples in the form that reweighting needs. It determines a curve within about Δβ = 1/σ, where σ
is the standard deviation of the total energy. Neighbouring points of a reweighted curve share their samples, so their
bootstrap deviations, the `noise`, are made from the independent blocks of chains that each run keeps. That also allows
for temperatures which shared a tempering ladder.
"""

import copy
from dataclasses import replace

import numpy as np

from slsweep.aliases import Reals
from slsweep.analysis import layout
from slsweep.analysis.comparison import ParameterScan
from slsweep.analysis.curves import REPLICAS, Curves
from slsweep.analysis.reweighting import inverse_temperatures, multihistograms
from slsweep.sampling.multihistogram import MultiHistogram

# `_REACH` and `_STEP` are distances Δβ in units of 1/σ. A run is reweighted no further than `_REACH`, where it keeps
# exp(-0.8²), or half, of its effective samples.
_REACH = 0.8
_STEP = 0.7  # the spacing of the points of a fit; closer points would add no information
_MOST_POINTS = 40  # the limit for each size; this many span more than the window of a scaling fit


class Reweighter:
    """Reweights the runs of a line to other values of x, separately for each size.

    A size is not reweighted if it is exact, or if the store has no tables for it. Nor are disorder averages, because
    their errors come from the draw of the instances, which reweighting cannot reduce.
    """

    def __init__(self, line: ParameterScan) -> None:
        """Read the tables of the line's runs from the store."""
        self._line = line
        self._near: dict[float, ParameterScan] = {}
        self._runs: list[MultiHistogram | None] = [None] * len(line.sites)
        if line.along in layout.CONTROLS and "instance" not in line.ds.dims and line.heat_name:
            found = multihistograms(line.ds, reach=_REACH, separately=True)
            self._runs = list(np.broadcast_to(found.values, len(line.sites)))

    @property
    def knows_correlations(self) -> bool:
        """Whether there are sampled points and all have tables, which give the correlations between quantities."""
        sampled = self._line.is_noisy.sum(axis=1)
        with_tables = [0 if runs is None else runs.betas.size for runs in self._runs]
        return bool(sampled.any() and (with_tables >= sampled).all())

    def near(self, centre: float) -> ParameterScan:
        """Return the line with each size's points evenly spaced in units of its own 1/σ, around x = `centre`."""
        if not any(self._runs):
            return self._line.near(centre)
        if centre not in self._near:
            self._near[centre] = self._with_points([self._grid(size, centre) for size in range(len(self._runs))])
        return self._near[centre]

    def at(self, x: Reals) -> ParameterScan:
        """Return the line with the same points `x` at every size, as far as its runs cover them."""
        return self._with_points([x] * len(self._runs)) if any(self._runs) else self._line

    def _grid(self, size: int, centre: float) -> Reals:
        """Return one size's points, which are `_STEP` apart in u = ∫ σ |dβ|.

        For β and the temperature, σ |dβ/dx| is √(nC), where C is the specific heat per site. For the fugacity the
        compressibility takes its place.
        """
        line = self._line
        spreads = np.sqrt(line.sites[size] * line.table(line.mean[line.heat_name])[size])
        x, spreads = line.x[spreads > 0], spreads[spreads > 0]
        if not x.size:
            return x
        x = np.r_[x[0] - _REACH / spreads[0], x, x[-1] + _REACH / spreads[-1]]
        spreads = np.pad(spreads, 1, mode="edge")
        u = np.cumulative_sum(np.diff(x) * (spreads[1:] + spreads[:-1]) / 2, include_initial=True)
        wanted = np.interp(centre, x, u) + _STEP * np.arange(-_MOST_POINTS // 2, _MOST_POINTS // 2)
        return np.interp(wanted[(wanted > 0) & (wanted < u[-1])], u, x)

    def _with_points(self, grids: list[Reals]) -> ParameterScan:
        """Return a copy of the line whose equilibrium curves have these points, at each size that has runs."""
        line = self._line
        sizes = {
            size: _ReweightedSize(runs, line.along, grid, seed=size)
            for size, (runs, grid) in enumerate(zip(self._runs, grids, strict=True))
            if runs
        }
        x = np.unique(np.concatenate([line.x, *(each.x for each in sizes.values())]))
        reweighted = copy.copy(line)
        reweighted.replaced = {name: _merged(line.curves(name), name, sizes, x) for name in _names(line)}
        return reweighted


def _names(line: ParameterScan) -> list[str]:
    """Return the variables that a fit or a test for first order reads."""
    names = ("binder", "xi", "order2", "susceptibility", "order_ratio", line.heat_name)
    return [name for name in names if name in line.ds]


class _ReweightedSize:
    """The `quantities` (point, replicate) of one size, at those of the wanted points `x` that its runs cover.

    The replicates are those of a jackknife. The first uses all the data, and each other one leaves out one block.
    """

    def __init__(self, runs: MultiHistogram, along: str, x: Reals, seed: int) -> None:
        """Reweight the `runs` to the points `x`. A `seed` for each size keeps the sizes independent."""
        betas = inverse_temperatures(along, np.exp(x))
        covered = runs.covers(betas)
        self.x = x[covered]
        self.along = along
        self.run_betas = runs.betas
        self.quantities = runs.thermal(betas[covered]).quantities()
        left_out = self.quantities["order2"].shape[1] - 1
        effective_runs = runs.ess.sum() ** 2 / (runs.ess @ runs.ess)  # runs that are much shorter hardly count
        self.blocks = min(runs.blocks * effective_runs, left_out)
        # The jackknife's variance is (B - 1)/B times the sum of the squared deviations, for B blocks in a run.
        self._scale = np.sqrt(1 - 1 / runs.blocks)
        # The replicas are random combinations of the jackknife deviations. Orthogonal weights keep their covariance.
        normals = np.random.default_rng([5, seed]).standard_normal((REPLICAS, left_out))
        self._normals = np.sqrt(REPLICAS) * np.linalg.qr(normals).Q.T

    def noise(self, name: str) -> Reals:
        """Return deviations (point, replica) that have the jackknife's covariance, also between two quantities."""
        replicates = self.quantities[name]
        return self._scale * (replicates[:, 1:] - replicates[:, :1]) @ self._normals


def _merged(stored: Curves, name: str, sizes: dict[int, _ReweightedSize], x: Reals) -> Curves:
    """Return the curves of the variable `name` on the points `x`, with reweighted values in place of the runs' own.

    A stored value stays if its point has no table, since its samples are then in no reweighted value.
    """
    values = np.full((len(stored.sites), len(x)), np.nan)
    noise = np.full((*values.shape, REPLICAS), np.nan)
    blocks = np.zeros(len(stored.sites))
    stored_points = np.searchsorted(x, stored.x)
    values[:, stored_points] = stored.values
    noise[:, stored_points] = stored.noise
    for size, reweighted in sizes.items():
        betas = inverse_temperatures(reweighted.along, np.exp(stored.x))
        has_table = np.isclose(betas[:, None], reweighted.run_betas, rtol=1e-10, atol=1e-14).any(axis=1)
        values[size, stored_points[has_table]] = np.nan
        points = np.searchsorted(x, reweighted.x)
        noise[size, points] = reweighted.noise(name)
        is_known = np.isfinite(noise[size, points, 0])
        values[size, points] = np.where(is_known, reweighted.quantities[name][:, 0], np.nan)
        blocks[size] = reweighted.blocks
    return replace(stored, x=x, values=values, noise=noise, blocks=blocks)
