"""The equilibrium variables of one line between its points: reweighted if they were sampled, and else interpolated.

A *line* is the points that differ only in their inverse temperature β, which is log λ for the hardcore model. Its
`stored` values are arrays over those points, under the names of the variables and their errors. `known` holds the
points' β, and `betas` the wanted ones. `sampling/multihistogram.py` defines gaps and replicates.
"""

from dataclasses import replace

import numpy as np

from slsweep.aliases import Mask, Reals
from slsweep.sampling.errors import with_errors
from slsweep.sampling.multihistogram import MultiHistogram, covered, is_same_beta, neighbours
from slsweep.schema.quantities import SITE_TERM, entropy
from slsweep.stats.energy_tables import FINE, EnergyTable

Columns = dict[str, Reals]

_MOST_POINTS = 6  # a polynomial through more evenly spaced points gains little, and begins to oscillate
_MOST_POINTS_WITH_SLOPES = 4


def estimate_line(
    tables: list[EnergyTable], stored: Columns, exact: Mask, n: int, known: Reals, betas: Reals, use_slopes: bool
) -> Columns:
    """Return every `stored` variable and error at the `betas`, with NaN where the line's points do not support it.

    `exact` marks the exact points, and `n` is the number of sites. `use_slopes` says that the points are sure to
    share one Hamiltonian, so that the energy is the derivative of log Z along the line.
    """
    results = {name: np.full(betas.size, np.nan) for name in stored}
    reweighted = np.zeros(betas.size, np.bool_)
    if tables:
        runs = MultiHistogram(tables)
        reweighted = runs.covers(betas)
    if reweighted.any():
        found = _reweighted(runs, betas[reweighted]) | _free_energies(runs, stored, known, betas[reweighted])
        for name in found.keys() & results.keys():
            results[name][reweighted] = found[name]
    points = np.flatnonzero(exact & np.isfinite(known) & np.isfinite(_energies(stored)))
    points = points[np.argsort(known[points])]
    if points.size:
        at_points = {name: column[points] for name, column in stored.items()}
        for name, column in _interpolated(at_points, n, known[points], betas[~reweighted], use_slopes).items():
            results[name][~reweighted] = column
    # A point keeps its own value where that is exact, as some are after variable elimination, or if it has no table.
    for wanted, point in np.argwhere(is_same_beta(betas[:, None], known)):
        for name in (name for name in stored if f"{name}_err" in stored):
            if stored[f"{name}_err"][point] == 0 or np.isnan(results[name][wanted]):
                results[name][wanted] = stored[name][point]
                results[f"{name}_err"][wanted] = stored[f"{name}_err"][point]
    return results


def _energies(stored: Columns) -> Reals:
    """Return the energy per site at each point. For the hardcore model, with β = log λ, it is minus the density."""
    return stored["energy"] if "energy" in stored else -stored["density"]


def _reweighted(runs: MultiHistogram, betas: Reals) -> Columns:
    """Return every quantity and observable with its error, at inverse temperatures that the runs cover.

    The jackknife's pseudo-values stand for independent units, so that errors are made as they are for one run. The
    allowance for rare events is that of the less favourable of the two runs beside each β.
    """
    thermal = runs.thermal(betas)
    blocks = runs.blocks
    # The first column is from all the samples, and the others are without each block.
    units = {name: blocks * means[:, :1] - (blocks - 1) * means[:, 1:] for name, means in thermal.means.items()}
    beside = np.array(runs.neighbours(betas))

    def of_neighbours(name: str) -> Reals:
        """Return one recorded property of the runs just below and just above each β, as (side, β, 1)."""
        return np.array([getattr(table.conditions, name) for table in runs.tables])[beside][..., None]

    units["overlap2"] = np.broadcast_to(of_neighbours("overlap2").max(axis=0), units["energy"].shape)
    independent_share = (of_neighbours("independent") / of_neighbours("ess")).min(axis=0)
    return with_errors(
        replace(thermal, means=units),
        independent=independent_share * runs.effective_samples(betas)[:, None],
        excitation=of_neighbours("excitation").max(axis=0),
        flip_chance=of_neighbours("flip_chance").max(axis=0),
        own=tuple(thermal.means.keys() - thermal.formulas().keys()),
        unbiased=True,
    )


def _has_plain_entropy(stored: Columns, known: Reals) -> Mask:
    """Say at which points the entropy is log Z + βE. It has a further term where the sites' fugacities differ."""
    with np.errstate(invalid="ignore"):
        return np.isclose(stored.get("entropy", np.nan), stored["log_partition"] + known * _energies(stored), atol=1e-9)


def _free_energies(runs: MultiHistogram, stored: Columns, known: Reals, betas: Reals) -> Columns:
    """Carry `log_partition` over from the nearer of the two runs beside each β, and find the entropy from it."""
    if np.isnan(stored.get("log_partition", np.nan)).all():
        return {}
    run_below, run_above = runs.neighbours(betas)
    below = runs.betas[run_below]
    above = runs.betas[run_above]
    origins = np.where(betas - below <= above - betas, below, above)
    points = np.abs(origins[:, None] - known).argmin(axis=1)
    offset = runs.tables[0].conditions.offset / runs.n
    steps = (runs.log_partition(betas) - runs.log_partition(origins)) / runs.n - offset * (betas - origins)[:, None]
    log_partitions = stored["log_partition"][points, None] + steps
    means = runs.means(betas)
    entropies = entropy(log_partitions, betas[:, None], means["energy"] + offset, means.get(SITE_TERM, 0.0))
    if SITE_TERM not in means:
        entropies[~_has_plain_entropy(stored, known)[points]] = np.nan
    results = {}
    for name, replicates in (("log_partition", log_partitions), ("entropy", entropies)):
        results[name] = replicates[:, 0]
        results[f"{name}_err"] = np.hypot(runs.error(replicates), stored["log_partition_err"][points])
    return results


def _interpolated(stored: Columns, n: int, known: Reals, betas: Reals, use_slopes: bool) -> Columns:
    """Interpolate between exact points, which have no samples to reweight. `known` is ascending.

    As with runs, the result is NaN except between points whose laws overlap.
    """
    names = [name for name in stored if f"{name}_err" in stored]
    values = np.array([stored[name] for name in names])
    # Since Var E = -dE/dβ, this is each step in β times the standard deviation of the total energy.
    gaps = np.sqrt(np.diff(known) * n * np.abs(np.diff(_energies(stored))))
    # Points that no wide gap separates get the same number, and only they are interpolated together.
    stretches = np.cumulative_sum(gaps > FINE.widest_gap, include_initial=True)
    results = {name: np.full(betas.size, np.nan) for name in stored}
    below, above = neighbours(known, betas)
    for k in np.flatnonzero(covered(known, gaps <= FINE.widest_gap, betas)):
        found = {name: (value, 0 * abs(value)) for name, value in zip(names, values[:, below[k]], strict=True)}
        if below[k] < above[k]:
            distances = np.abs(known - betas[k])
            distances[[below[k], above[k]]] = 0
            nearest = np.argsort(distances, kind="stable")
            nearest = nearest[stretches[nearest] == stretches[below[k]]][:_MOST_POINTS]
            estimates, errors = _polynomial(known[nearest], values[:, nearest], betas[k], gaps[below[k]])
            found = {name: (estimates[row], errors[row]) for row, name in enumerate(names)}
            if use_slopes:
                nearest = nearest[:_MOST_POINTS_WITH_SLOPES]
                found |= _from_slopes({name: stored[name][nearest] for name in names}, known[nearest], betas[k])
        for name in names:
            results[name][k], results[f"{name}_err"][k] = found[name]
    return results


def _polynomial(points: Reals, values: Reals, beta: float, gap: float) -> tuple[Reals, Reals]:
    """Evaluate Newton's form of the polynomial through `values` (quantity, point) at β, and estimate its error.

    The first two `points` enclose β, and are `gap` standard deviations of the energy apart. The error is twice
    the last term, which as a rule exceeds all that would follow it. That term vanishes by chance wherever a derivative
    does. So the error also has the term before it, scaled as if each derivative by β brought one standard deviation of
    the energy, or one over the range of the points if that is more.
    """
    differences = values
    terms = [values[:, 0]]
    for order in range(1, points.size):
        differences = np.diff(differences, axis=1) / (points[order:] - points[:-order])
        terms.append(differences[:, 0] * np.prod(beta - points[:order]))
    rate = max(gap / abs(points[1] - points[0]), 1 / np.ptp(points))
    scale = min(1.0, rate * abs(beta - points[-2]) / (points.size - 1))
    return np.sum(terms, axis=0), 2 * (np.abs(terms[-1]) + scale * np.abs(terms[-2]))


def _from_slopes(stored: Columns, points: Reals, beta: float) -> dict[str, tuple[float, float]]:
    """Interpolate log Z with its two derivatives, -E and Var E, which is far more precise than each of them alone.

    The error is the change on leaving out the last point's second derivative, plus that on leaving out its first too.
    """
    from scipy.interpolate import KroghInterpolator

    is_ising = "energy" in stored
    if not {"log_partition", "specific_heat" if is_ising else "compressibility"} <= stored.keys():
        return {}
    with np.errstate(invalid="ignore"):
        curvatures = stored["specific_heat"] / points**2 if is_ising else stored["compressibility"]
    conditions = np.array([stored["log_partition"], -_energies(stored), curvatures]).T.ravel()
    places = points.repeat(3)[np.isfinite(conditions)]  # the specific heat at β = 0 does not give the variance
    conditions = conditions[np.isfinite(conditions)]
    # A repeated place gives the next derivative there. The three fits use all conditions, all but one, and all but two.
    fits = [KroghInterpolator(places[:count], conditions[:count]) for count in range(places.size, places.size - 3, -1)]
    log_partition, slope, curvature = np.array([fit.derivatives(beta, 3) for fit in fits]).T
    found = {"energy": -slope, "specific_heat": beta**2 * curvature, "density": slope, "compressibility": curvature}
    found["log_partition"] = log_partition
    found["entropy"] = entropy(log_partition, beta, -slope)
    return {name: (fitted[0], np.abs(fitted[1:] - fitted[0]).sum()) for name, fitted in found.items()}
