"""Recognising a transition of first order, and measuring its location and its latent heat.

x is the logarithm of the swept parameter, n is the number of sites, and o is the order parameter. At a first-order
transition two phases coexist. So the energy per site has two peaks, which stay the latent heat ℓ apart as n grows, and
the maximum of the specific heat is n(βℓ)²/4 plus a constant (Challa, Landau and Binder). That growth shows long before
the two peaks are visibly separate. For the hardcore model the density and the compressibility take the places of the
energy and the specific heat.

The specific heat also grows at some continuous transitions. But there ⟨o²⟩ falls as a power of n, while at coexistence
it keeps a share of its value in the ordered phase. Both signs are therefore required.

An array of `replicas` holds a value for the data, and then one for each bootstrap copy of them.
"""

import numpy as np

from slsweep.aliases import Reals
from slsweep.analysis import findings, layout
from slsweep.analysis.comparison import Comparison, ParameterScan
from slsweep.analysis.crossings import LEAST_CRITICAL_DECAY, SATURATED_DECAY, Crossing, crossings_by_size, spread
from slsweep.analysis.curves import Curves
from slsweep.analysis.findings import Finding
from slsweep.analysis.reweighted_curves import Reweighter
from slsweep.analysis.scaling import WINDOW

# The maximum of the specific heat must grow at least as this power of n. The power tends to 1, but the constant holds
# it near 0.3 in a mean-field model of a few hundred sites. It is 0 for chains, strips and Kosterlitz–Thouless
# transitions, whose order can also look complete.
_LEAST_GROWTH = 0.2
_PEAK_SHARE = 0.7  # the points above this share of the maximum are fitted, since 1/C is a parabola only near its top
_LEAST_NEIGHBOUR = 0.25  # the grid resolves a peak if the points beside its highest reach this share of it
_CROSSING_POINTS = 41  # reweighted curves are compared at this many values of x around their crossing
# The latent heat is estimated with and without the constant term in the maximum of the specific heat. Its error is at
# least this share of the difference, because the estimates from two pairs of sizes can agree by chance near a minimum.
_CONSTANT_SHARE = 0.5
# At first order both 1/νd and γ/νd are 1. Among the known critical points of two-state models, that of the four-state
# Potts class comes nearest, with 3/4 and 7/8.
_FIRST_ORDER_EXPONENTS = 0.8
# At a mean-field critical point the specific heat stays finite, so the window narrows no faster than n^(-1/2) and
# ν ≥ 2 in the sites. Fits to exact curves of 32 to 256 sites fall short of 2 by up to 0.03, and twice that is allowed.
_LEAST_MEAN_FIELD_NU = 1.94


def coexistence(line: ParameterScan, compared: Comparison, reweighter: Reweighter) -> Finding | None:
    """Return the finding of a first-order transition, or None if the data do not point to one.

    `compared` holds the line's Binder curves, which must cross. Their crossing locates the transition, since it
    converges with the size much faster than the maximum of the specific heat does. The distance between the last two
    crossings is taken as the systematic error.

    If ⟨o²⟩ falls too slowly for the usual continuous transitions but has not clearly stopped falling, the transition is
    only `bracketed`, since exponents would mean nothing.
    """
    change = compared.change
    if change is None or not line.heat_name or compared.fate == "drifting":
        return None
    peaks = _peaks(reweighter.near(change.guess).curves(line.heat_name))
    if len(peaks) < 2 or not _keeps_growing(peaks):
        return None
    near = reweighter.at(np.linspace(change.low, change.high, _CROSSING_POINTS))
    crossings = crossings_by_size(near.dimensionless("binder").comparable(), change, compared.no_order)
    if not crossings:
        return None
    decay = _decay_at(crossings[-1], near.curves("order_ratio").log().comparable())
    if not decay[0] + 2 * spread(decay) < LEAST_CRITICAL_DECAY:
        return None
    # A deepening negative minimum of the Binder cumulant is a further sign of two phases, so less else is needed.
    if line.dips() or (len(crossings) > 1 and decay[0] + 2 * spread(decay) < SATURATED_DECAY):
        return _finding(line, crossings, peaks)
    return findings.bracketed(line, change, compared.curves) | {"using": "binder"}


def has_first_order_exponents(found: Finding, dimension: float) -> bool:
    """Return whether a scaling fit gave nearly the exponents of first order, so that it shows no critical point."""
    return all(exponent > _FIRST_ORDER_EXPONENTS * dimension for exponent in (1 / found["nu"], found["gamma_over_nu"]))


def is_near_tricritical(found: Finding) -> bool:
    """Return whether the window of a mean-field model narrows too fast for an ordinary critical point.

    The sizes then lie in the slow crossover from a tricritical point. Their crossings may turn back at larger sizes,
    so a fit that extrapolates them can be wrong by many times its error.
    """
    return found["nu"] + 2 * found["nu_err"] < _LEAST_MEAN_FIELD_NU


def _peaks(heat: Curves) -> dict[float, Reals]:
    """Return the maximum of the specific heat C and its bootstrap replicas, keyed by the number of sites.

    Near its top 1/C is a parabola in x, which is fitted by least squares. A size is left out if the grid does not
    resolve its peak.
    """
    peaks = {}
    for size, sites in enumerate(heat.sites):
        known = heat.values[size] > 0
        x, replicas = heat.x[known], heat.replicas(size)[known]
        top = int(np.argmax(replicas[:, 0])) if known.any() else 0
        if not 0 < top < len(x) - 1 or replicas[[top - 1, top + 1], 0].min() < _LEAST_NEIGHBOUR * replicas[top, 0]:
            continue
        fitted = (replicas[:, 0] > _PEAK_SHARE * replicas[top, 0]) | (abs(np.arange(len(x)) - top) <= 1)
        offsets = x[fitted] - x[top]
        weights = (replicas[fitted, 0] / replicas[top, 0]) ** 4  # these favour the top, where the form holds
        square, linear, constant = np.polyfit(offsets, 1 / replicas[fitted], deg=2, w=weights)
        if square[0] > 0 and offsets[0] < -linear[0] / (2 * square[0]) < offsets[-1]:
            peaks[float(sites)] = 1 / (constant - linear**2 / (4 * square))
    return peaks


def _keeps_growing(peaks: dict[float, Reals]) -> bool:
    """Return whether the maximum clearly grows between the two largest sizes, as n^`_LEAST_GROWTH` or faster."""
    smaller, larger = list(peaks)[-2:]
    with np.errstate(invalid="ignore"):
        exponent = np.log(peaks[larger] / peaks[smaller]) / np.log(larger / smaller)
    return bool(exponent[0] > max(_LEAST_GROWTH, 3 * spread(exponent)))


def _decay_at(crossing: Crossing, log_ratios: Curves) -> Reals:
    """Return the replicas of the exponent with which ⟨o²⟩ falls with n, between the two sizes of a crossing.

    Where the Binder cumulants are equal, ⟨o⁴⟩/⟨o²⟩ falls with the same exponent. `log_ratios` holds the logarithm of
    that ratio. It is used because it does not depend on the weights of two coexisting phases, and so hardly on the
    exact location of the crossing.
    """
    small, large = crossing.sizes
    span = np.log(log_ratios.sites[large] / log_ratios.sites[small])
    decays = (log_ratios.replicas(small) - log_ratios.replicas(large)) / span
    known = np.isfinite(decays[:, 0])
    if not known.any():
        return np.full_like(crossing.x, np.nan)
    x = log_ratios.x[known]
    return np.array([np.interp(place, x, decay) for place, decay in zip(crossing.x, decays[known].T, strict=True)])


def _jump(peaks: dict[float, Reals]) -> tuple[float, float]:
    """Return βℓ and its error, where ℓ is the latent heat per site.

    The maximum of the specific heat is C = n(βℓ)²/4 plus a constant, so βℓ = 2√(ΔC/Δn) between the two largest sizes.
    The error includes the change from the previous pair of sizes. It also includes `_CONSTANT_SHARE` of the difference
    from 2√(C/n) at the largest size, which neglects the constant. With only two sizes it includes all of that
    difference.
    """
    sites, maxima = np.array(list(peaks)), np.array(list(peaks.values()))
    jumps = 2 * np.sqrt(np.maximum(np.diff(maxima, axis=0) / np.diff(sites)[:, None], 0))
    jump = jumps[-1, 0]
    drift = 2 * np.sqrt(maxima[-1, 0] / sites[-1]) - jump
    if len(jumps) > 1:
        drift = np.hypot(_CONSTANT_SHARE * drift, jump - jumps[-2, 0])
    return jump, np.hypot(spread(jumps[-1]), drift)


def _finding(line: ParameterScan, crossings: list[Crossing], peaks: dict[float, Reals]) -> Finding:
    """Return the location of the transition and its latent heat, with their errors.

    The ratio of the weights of the two phases changes by a factor of e when x changes by 1/(nβℓ). This width of the
    transition is the unit of the reported `window`. It also serves as the systematic error if there is only one
    crossing.
    """
    last = crossings[-1]
    jump, jump_err = _jump(peaks)
    widths = 1 / (line.sites * jump)
    drift = abs(last.x[0] - crossings[-2].x[0]) if len(crossings) > 1 else widths[last.sizes[0]]
    noise = np.zeros(len(line.sites))
    noise[list(last.sizes)] = spread(last.x) / np.sqrt(2)  # the two sizes are taken to share it equally
    found: Finding = findings.located(line, last.x[0], noise, drift) | {"verdict": "first_order", "using": "binder"}
    found["window"] = line.at_every_size(WINDOW * widths)
    found["suggested"] = findings.around(line, last.x[0], reach=widths[-1])
    temperature = _temperature(line, found["critical"])
    return found | {"latent_heat": jump * temperature, "latent_heat_err": jump_err * temperature}


def _temperature(line: ParameterScan, critical: float) -> float:
    """Return the temperature at the transition, which is 1 for the hardcore model and NaN if the sweep lacks it."""
    if line.heat_name == "compressibility":
        return 1.0
    for name, power in (("beta", -1), ("temperature", 1)):
        if name in line.ds.coords:
            return (critical if name == line.along else layout.key(line.ds, name).item()) ** power
    return np.nan
