"""The multiple-histogram method of Ferrenberg and Swendsen, in the form without bins of Shirts and Chodera.

Runs k = 1, 2, ... of one Hamiltonian have the inverse temperatures β_k, and N_k effective samples. At any β, a sample
of energy E from any of them has a weight in proportion to exp(-βE) / Σ_k N_k exp(-β_k E) / Z_k. The partition
functions Z_k are those that these same weights give. For the hardcore model β is log λ.

A *stretch* is a range of runs in which each overlaps with the next. A *replicate* is an estimate from all the data, or
one of the jackknife's, which leave out a block; arrays hold them in that order. `stats/energy_tables.py` defines
blocks, nodes and paired observables.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slsweep.aliases import Mask, Reals
from slsweep.schema.quantities import ThermalMeans
from slsweep.stats.energy_tables import EnergyTable, Quadrature
from slsweep.stats.estimators import student_widening

_SAME_BETA = 1e-12  # 1/(1/β) differs from β by rounding
_SOLVED = 1e-10  # the change in any log Z at which the iteration stops
_MOST_ITERATIONS = 100
_DENSITY_POINTS = 256
_MATCHINGS = 16  # of 16 blocks each, which give an error to 5%


def _replicated(quadrature: Quadrature, kept: Reals) -> Reals:
    """Return the sums (row, replicate, node) over the `kept` (replicate, block), as shares of their weight."""
    rows, _, nodes = quadrature.sums.shape
    sums = kept @ quadrature.sums.reshape(rows, kept.shape[1], -1, nodes).sum(axis=2)
    return sums / sums[0].sum(axis=-1, keepdims=True)


def _left_out(runs: int, blocks: int, independent: bool) -> Reals:
    """Return the share (run, replicate, block) that each of the jackknife's replicates leaves out.

    Runs that are not `independent` lose the same block together. Others lose theirs one run at a time. If that would
    take too many replicates, each leaves out a share of one block of every run, with the blocks matched at random. The
    share is such that the squared deviations have the same expected sum.
    """
    if not independent:
        return np.broadcast_to(np.eye(blocks), (runs, blocks, blocks))
    if runs <= _MATCHINGS:
        return np.eye(runs * blocks).reshape(-1, runs, blocks).swapaxes(0, 1)
    chosen = np.random.default_rng(0).permuted(np.tile(np.arange(blocks), (runs, _MATCHINGS, 1)), axis=2)
    share = blocks / (1 + (blocks - 1) * math.sqrt(_MATCHINGS))
    return share * np.eye(blocks)[chosen.reshape(runs, -1)]


def _shares(log_terms: Reals) -> tuple[Reals, Reals]:
    """Return exp(log_terms) divided by its sum over the first axis, and the logarithm of that sum."""
    largest = log_terms.max(axis=0)
    terms = np.exp(log_terms - largest)
    total = terms.sum(axis=0)
    return terms / total, largest + np.log(total)


class _PooledNodes:
    """The nodes of several runs side by side: their total `energies`, and `sums` (row, replicate, node) of samples."""

    def __init__(self, quadratures: list[Quadrature], ess: Reals, n: float, kept: Reals) -> None:
        self.names = [name for name in quadratures[0].names if all(name in each.names for each in quadratures)]
        self.energies = n * np.concatenate([each.energies for each in quadratures])
        parts = []
        for count, each, blocks in zip(ess, quadratures, kept, strict=True):
            rows = [0, *(1 + each.names.index(name) for name in self.names)]
            parts.append(count * _replicated(each, blocks)[rows])
        self.sums = np.concatenate(parts, axis=2)


class _Stretch:
    """Runs that overlap, with their `log_partitions` (replicate, run) relative to the first run's.

    `kept` (run, replicate, block) is 1 for the blocks that a replicate uses, and 0 for the others.
    """

    def __init__(self, tables: list[EnergyTable], mean_energies: Reals, kept: Reals) -> None:
        self.tables = tables
        self.betas = np.array([table.conditions.beta for table in tables])
        self.ess = np.array([table.conditions.ess for table in tables])
        n = tables[0].conditions.n
        self.single = _PooledNodes([table.tally.single for table in tables], self.ess, n, kept)
        self.paired = _PooledNodes([table.tally.paired for table in tables], self.ess, n, kept)
        steps = -np.diff(self.betas) * (mean_energies[1:] + mean_energies[:-1]) / 2  # d log Z = -⟨E⟩ dβ
        self.log_partitions = self._solved(np.cumulative_sum(steps, include_initial=True))

    def _origins(self, energies: Reals, log_partitions: Reals) -> tuple[Reals, Reals]:
        """Return the chance (run, energy) that a sample came from each run, and log Σ_k N_k exp(-β_k E)/Z_k."""
        return _shares((np.log(self.ess) - log_partitions)[:, None] - np.outer(self.betas, energies))

    def _solved(self, guess: Reals) -> Reals:
        """Find the log Z_k at which each run is the expected origin of N_k samples, by Newton's method.

        The replicates differ little, so they all use the Jacobian of the whole data. Without convergence they are NaN.
        """
        counts = self.single.sums[0]
        logs = np.tile(guess, (len(counts), 1))
        for _ in range(_MOST_ITERATIONS):
            origins, _ = self._origins(self.single.energies, logs[0])
            ratios = np.exp(logs[0] - logs)
            expected = ratios * ((counts / (ratios @ origins)) @ origins.T)
            jacobian = np.diag(expected[0]) - (origins * counts[0]) @ origins.T
            steps = np.linalg.solve(jacobian[1:, 1:], (expected - self.ess)[:, 1:].T).T
            largest = np.abs(np.diff(steps, prepend=0)).max(initial=0)
            logs[:, 1:] += steps / max(largest, 1)  # Newton's method overshoots with larger steps between neighbours
            if largest < _SOLVED * max(1, np.abs(logs).max() * 1e-4):
                return logs
        return np.full_like(logs, np.nan)

    def factors(self, energies: Reals, betas: Reals, replicas: int = 1) -> tuple[Reals, Reals]:
        """Return the weight (β, replicate, energy) of one sample, and the log (β) of a factor that was taken out."""
        logs = replicas * self.log_partitions
        origins, log_mixture = self._origins(energies, logs[0])
        boltzmann, log_scale = _shares(-np.outer(energies, betas) - log_mixture[:, None])
        return boltzmann.T[:, None] / (np.exp(logs[0] - logs) @ origins), log_scale


class MultiHistogram:
    """Thermal means at any inverse temperature, from all the runs of one Hamiltonian at once.

    Every method gives NaN at a β that the runs do not cover.

    Parameters
    ----------
    tables : sequence of EnergyTable
        One for each run, in any order.
    reach : float, optional
        Also cover the β whose mean energy is within so many standard deviations of a run's, even beyond the last run.
    separately : bool, optional
        Leave out one block of one run at a time, which gives more replicates for estimating covariances. By default,
        and always where the runs shared a tempering ladder, a replicate leaves out the same block of every run.
        In both cases a covariance is (B - 1)/B times the sum of the products of the replicates' deviations, for B
        `blocks`.
    """

    def __init__(self, tables: Sequence[EnergyTable], reach: float = 0.0, separately: bool = False) -> None:
        self.tables = sorted(tables, key=lambda table: table.conditions.beta)
        self.betas = np.array([table.conditions.beta for table in self.tables])
        self.ess = np.array([table.conditions.ess for table in self.tables])
        self.n = int(self.tables[0].conditions.n)
        self.blocks = math.gcd(*(table.tally.single.sums.shape[1] for table in self.tables))
        self._reach = reach
        self._widest_gap = min(table.tally.resolution.widest_gap for table in self.tables)
        independent = separately and not any(table.conditions.tempered for table in self.tables)
        left_out = _left_out(len(self.tables), self.blocks, independent)
        self._kept = 1 - np.concatenate([np.zeros_like(left_out[:, :1]), left_out], axis=1)

    def error(self, replicates: Reals) -> Reals:
        """Return the standard error of estimates whose last axis is the replicate, widened by Student's factor."""
        deviations = replicates[..., 1:] - replicates[..., :1]
        variance = (1 - 1 / self.blocks) * np.vecdot(deviations, deviations)
        return student_widening(deviations.shape[-1]) * np.sqrt(variance)

    def bias(self, replicates: Reals) -> Reals:
        """Return the jackknife's estimate of the bias that a finite number of samples gives the first replicate."""
        return (1 - 1 / self.blocks) * (replicates[..., 1:] - replicates[..., :1]).sum(axis=-1)

    @cached_property
    def _energy_moments(self) -> tuple[Reals, Reals]:
        """The mean and the standard deviation of the total energy in each run."""
        moments = []
        for table in self.tables:
            weights = table.tally.single.sums[0].sum(axis=0)
            energies = self.n * table.tally.single.energies
            mean = weights @ energies / weights.sum()
            moments.append((mean, math.sqrt(max(weights @ (energies - mean) ** 2 / weights.sum(), 0))))
        means, spreads = np.array(moments).T
        return means, spreads

    @cached_property
    def gaps(self) -> Reals:
        """The distance from each run to the next, in standard deviations of the energy.

        It is the larger of two measures that agree for normal laws. √(Δβ·ΔE) is the root of the two laws' symmetric
        divergence, and shows a step that is too long. ΔE over the mean spread shows runs that lie in different phases.
        Runs of different Hamiltonians are infinitely far apart.
        """
        means, spreads = self._energy_moments
        changes = np.abs(np.diff(means))
        rounding = 1e-12 * np.abs(means[1:]) + 1e-300
        gaps = np.maximum(np.sqrt(np.diff(self.betas) * changes), 2 * changes / (spreads[1:] + spreads[:-1] + rounding))
        runs = [table.conditions for table in self.tables]
        marks = np.array([(run.fingerprint, run.offset, run.n) for run in runs])
        return np.where(np.isclose(marks[1:], marks[:-1], rtol=1e-10, atol=0).all(axis=1), gaps, np.inf)

    @cached_property
    def _stretches(self) -> list[_Stretch]:
        """The runs in groups that are solved separately, split wherever two neighbours' energies do not overlap."""
        means, _ = self._energy_moments
        parts = np.split(np.arange(self.betas.size), 1 + np.flatnonzero(self.gaps > self._widest_gap))
        return [_Stretch([self.tables[k] for k in part], means[part], self._kept[part]) for part in parts]

    def neighbours(self, beta: ArrayLike) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the numbers of the runs below and above each β. At a run, or beyond all runs, they are equal."""
        return neighbours(self.betas, np.atleast_1d(beta))

    def covers(self, beta: ArrayLike, replicas: int = 1) -> Mask:
        """Say whether each β is that of a run, lies between two runs that overlap, or is within `reach` of a run.

        The energy of two `replicas` has √2 times the spread and twice the change, so their runs must lie closer.
        """
        betas = np.atleast_1d(beta)
        between = covered(self.betas, math.sqrt(replicas) * self.gaps <= self._widest_gap, betas)
        return between | (math.sqrt(replicas) * self._distances(betas).min(axis=1) < self._reach)

    def _distances(self, betas: Reals) -> Reals:
        """Return |Δβ|·σ (β, run). A run that saw one energy alone is far from every other β."""
        _, spreads = self._energy_moments
        steps = np.abs(betas[:, None] - self.betas)
        return np.where(spreads > 0, steps, np.inf) * np.where(spreads > 0, spreads, 1)

    def stretch_of(self, beta: ArrayLike) -> NDArray[np.intp]:
        """Return the number of the stretch that covers each β, or -1."""
        betas = np.atleast_1d(beta)
        below, _ = self.neighbours(betas)
        between = covered(self.betas, self.gaps <= self._widest_gap, betas)
        runs = np.where(between, below, self._distances(betas).argmin(axis=1))
        numbers = np.cumulative_sum(self.gaps > self._widest_gap, include_initial=True)[runs]
        return np.where(self.covers(betas), numbers, -1)

    def _by_stretch(self, betas: Reals) -> Iterator[tuple[_Stretch, Mask]]:
        """Yield each stretch that covers some of the `betas`, and a mask of those."""
        numbers = self.stretch_of(betas)
        for number in np.unique(numbers[numbers >= 0]):
            yield self._stretches[number], numbers == number

    def _blank(self, betas: Reals, *more: int) -> Reals:
        """Return an array of NaN as (β, jackknife replicate, *more), to be filled where the runs cover β."""
        return np.full((betas.size, self._kept.shape[1], *more), np.nan)

    def means(self, beta: ArrayLike) -> dict[str, Reals]:
        """Return the mean (β, replicate) of the energy per site, of its square, and of every recorded observable."""
        betas = np.atleast_1d(beta)
        first = self.tables[0].tally
        means = {name: self._blank(betas) for name in ("energy", "energy2", *first.single.names, *first.paired.names)}
        for stretch, chosen in self._by_stretch(betas):
            for replicas, pool in enumerate((stretch.single, stretch.paired), 1):
                names, sums = list(pool.names), pool.sums
                if replicas == 1:
                    energies = pool.energies / self.n
                    names += ["energy", "energy2"]
                    sums = np.concatenate([sums, [sums[0] * energies, sums[0] * energies**2]])
                factors, _ = stretch.factors(pool.energies, betas[chosen], replicas)
                totals = (sums.transpose(1, 0, 2) @ factors.transpose(1, 2, 0)).transpose(1, 2, 0)
                totals[:, ~self.covers(betas[chosen], replicas)] = np.nan
                for name, total in zip(names, totals[1:], strict=True):
                    means.setdefault(name, self._blank(betas))[chosen] = total / totals[0]
        return means

    def thermal(self, beta: ArrayLike) -> ThermalMeans:
        """Return the `means` with the model's parameters, so that each quantity's formula gives (β, replicate)."""
        table = self.tables[0]
        betas = np.atleast_1d(beta)[:, None]
        return ThermalMeans(
            table.family, self.n, self.means(beta), betas, table.conditions.offset, table.conditions.side
        )

    def log_partition(self, beta: ArrayLike) -> Reals:
        """Return the total log Z (β, replicate), less that at the first run of the same stretch.

        It leaves out the Hamiltonian's constant.
        """
        betas = np.atleast_1d(beta)
        logs = self._blank(betas)
        for stretch, chosen in self._by_stretch(betas):
            factors, log_scale = stretch.factors(stretch.single.energies, betas[chosen])
            logs[chosen] = np.log(np.vecdot(factors, stretch.single.sums[0])) + log_scale[:, None]
        return logs

    def effective_samples(self, beta: ArrayLike) -> Reals:
        """Return (Σ w)²/Σ w² over the effective samples of all runs, as if the runs were independent."""
        betas = np.atleast_1d(beta)
        ess = np.full(betas.size, np.nan)
        for stretch, chosen in self._by_stretch(betas):
            factors = stretch.factors(stretch.single.energies, betas[chosen])[0][:, 0]
            counts = stretch.single.sums[0, 0]
            ess[chosen] = (factors @ counts) ** 2 / (factors**2 @ counts)
        return ess

    def energy_density(self, beta: float) -> tuple[Reals, Reals, Reals]:
        """Return evenly spaced energies per site, the density of their law at β, and its standard error.

        The law is smoothed by a Gaussian, so that neither bins nor discrete levels make peaks. The error treats the
        effective samples as independent ones.
        """
        for stretch, _ in self._by_stretch(np.array([beta])):
            histograms = [table.tally.histogram for table in stretch.tables]
            shares = [each.weights / each.weights.sum() for each in histograms]
            counts = np.concatenate([ess * share for ess, share in zip(stretch.ess, shares, strict=True)])
            energies = np.concatenate([each.energies for each in histograms])[counts > 0]
            counts = counts[counts > 0]
            factors = stretch.factors(self.n * energies, np.array([beta]))[0][0, 0]
            factors /= factors @ counts
            mean = (factors * counts) @ energies
            spread = math.sqrt((factors * counts) @ (energies - mean) ** 2)
            width = max(spread / 12, *(_resolved_width(self.tables[k[0]]) for k in self.neighbours(beta)))
            likely = energies[factors * counts > 1e-6]
            grid = np.linspace(likely.min() - 3 * width, likely.max() + 3 * width, _DENSITY_POINTS)
            terms = (
                factors * np.exp(-(((grid[:, None] - energies) / width) ** 2) / 2) / (width * math.sqrt(2 * math.pi))
            )
            return grid, terms @ counts, np.sqrt(terms**2 @ counts)
        missing = np.full(_DENSITY_POINTS, np.nan)
        return missing, missing, missing


def _resolved_width(table: EnergyTable) -> float:
    """Return the least width of a Gaussian that hides a run's bins, and the gaps between its levels of energy."""
    histogram = table.tally.histogram
    gaps = np.diff(np.flatnonzero(histogram.weights > 1e-3 * histogram.weights.max()))
    return histogram.spacing * max(2, 0.6 * (1 + np.median(gaps[gaps > 1])) if (gaps > 1).any() else 0)


def is_same_beta(first: ArrayLike, second: ArrayLike) -> Mask:
    """Say whether inverse temperatures differ by no more than rounding."""
    return np.isclose(first, second, rtol=_SAME_BETA, atol=1e-3 * _SAME_BETA)


def neighbours(known: Reals, betas: Reals) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the positions of the ascending `known` values below and above each β. At one of them, both are its own."""
    slack = _SAME_BETA * np.where(np.isfinite(betas), np.maximum(np.abs(betas), 1e-3), 0)
    below = np.searchsorted(known, betas + slack, "right") - 1
    above = np.searchsorted(known, betas - slack, "left")
    return below.clip(0, known.size - 1), above.clip(0, known.size - 1)


def covered(known: Reals, overlaps: Mask, betas: Reals) -> Mask:
    """Say whether each β is one of the `known`, or lies between one and the next where it `overlaps` with that."""
    below, above = neighbours(known, betas)
    return is_same_beta(betas, known[below]) | ((below < above) & np.append(overlaps, False)[below])
