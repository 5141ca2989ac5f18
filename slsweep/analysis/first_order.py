"""Recognising a transition of first order, and measuring its location and its latent heat.

x is the logarithm of the swept parameter, n is the number of sites, and o is the order parameter. At a first-order
transition two phases coexist, so the energy per site has two peaks, which stay the latent heat ℓ apart as n grows. For
the hardcore model the density and the compressibility take the places of the energy and the specific heat. There are
three cases, from strong transitions to weak ones.

- The runs' histograms show the peaks, with a dip between them that deepens with the size. See `by_energy_peaks`.
- The peaks still overlap, or there are no histograms. The maximum of the specific heat is nonetheless n(βℓ)²/4 plus a
  constant (Challa, Landau and Binder). It also grows at some continuous transitions. But there ⟨o²⟩ falls as a power
  of n, while at coexistence it keeps a share of its value in the ordered phase. `by_moments` requires both signs.
- The sizes are too small for either, and a scaling fit succeeds. Its exponents then give the transition away, above all
  y = 1/νd, with which the window of the transition narrows as n^(-y). It is 1 at first order.

An array of `replicas` holds a value for the data, and then one for each bootstrap copy of them.
"""

from typing import NamedTuple

import numpy as np

from slsweep.aliases import Reals
from slsweep.analysis import findings, layout, structure
from slsweep.analysis.comparison import Comparison, ParameterScan
from slsweep.analysis.crossings import LEAST_CRITICAL_DECAY, SATURATED_DECAY, Crossing, crossings_by_size, spread
from slsweep.analysis.curves import Curves
from slsweep.analysis.energy_peaks import show_coexistence, two_peaks
from slsweep.analysis.findings import Finding
from slsweep.analysis.reweighted_curves import Reweighter
from slsweep.analysis.reweighting import multihistograms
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
_MEAN_FIELD_POWER = 1 / 2  # the largest y where the specific heat stays finite
_FIT_BIAS = 1.03  # fits to exact mean-field curves of 32 to 256 sites overestimate y by up to half of this 3%
TWO_STATES = 0.635  # a Binder cumulant above this is within 5% of 2/3, which only two ordered states reach


class _WindowExponents(NamedTuple):
    """The largest y of any known ordinary critical point, and the smallest of any tricritical point."""

    critical: float
    tricritical: float


_WITH_TWO_STATES = _WindowExponents(critical=0.53, tricritical=2 / 3)  # the 3D Ising model, and mean-field theory
_WITH_MORE_STATES = _WindowExponents(
    critical=3 / 4, tricritical=6 / 7
)  # the 2D Potts models of four and of three states


def by_energy_peaks(line: ParameterScan, otherwise: Finding) -> Finding:
    """Return the finding of a first-order transition if the energy's two peaks show one, and else `otherwise`.

    This needs no symmetry, and no crossing of curves. But the Binder crossing converges faster than the β at which the
    peaks are equally high, so the location in `otherwise` is kept if that is a more precise one of first order. The
    error of the latent heat then reaches the value in `otherwise`.
    """
    if not (may_be_first_order(line) and line.along in layout.CONTROLS and "instance" not in line.ds.dims):
        return otherwise
    all_runs = np.broadcast_to(multihistograms(line.ds).values, len(line.sites))
    peaks = {size: pair for size, runs in enumerate(all_runs) if runs and (pair := two_peaks(runs))}
    if len(peaks) < 2:
        return otherwise
    sizes = list(peaks)[-2:]
    smaller, larger = (peaks[size] for size in sizes)
    ratio = larger.sites / smaller.sites
    beta, beta_noise, beta_drift = _limit([smaller.beta, larger.beta], [smaller.beta_err, larger.beta_err], ratio)
    lost_its_peaks = any(runs and runs.covers([larger.beta, beta]).all() for runs in all_runs[sizes[1] + 1 :])
    if lost_its_peaks or not show_coexistence(smaller, larger):
        return otherwise
    latent_heat, heat_noise, heat_drift = _limit(
        [smaller.distance, larger.distance], [smaller.distance_err, larger.distance_err], ratio
    )
    # x is log λ, which is β itself, or else it is ±log β.
    beta_per_x = 1 if line.along == "fugacity" else beta
    centre = beta if line.along == "fugacity" else np.log(beta) * (1 if line.along == "beta" else -1)
    noise = np.zeros(len(line.sites))
    noise[sizes] = beta_noise / beta_per_x
    found = _first_order(line, centre, noise, beta_drift / beta_per_x, jump=beta_per_x * latent_heat)
    found["using"] = "energy"
    if otherwise["verdict"] == "first_order":
        heat_drift = max(heat_drift, abs(otherwise["latent_heat"] - latent_heat))
        found = min(found, otherwise, key=lambda each: each["critical_err"])
    return found | {"latent_heat": latent_heat, "latent_heat_err": np.linalg.norm([*heat_noise, heat_drift])}


def _limit(values: list[float], errors: list[float], ratio: float) -> tuple[float, Reals, float]:
    """Extrapolate the values at two sizes in 1/n. Return the limit, each size's part of its error, and the drift.

    `ratio` is that of their sites. The drift is the change if the correction falls as 1/√n instead, as it does where a
    plane has open sides.
    """
    step = values[1] - values[0]
    steps_left = 1 / (ratio - 1)
    drift = abs(step) * (1 / (np.sqrt(ratio) - 1) - steps_left)
    return values[1] + steps_left * step, np.multiply(errors, [steps_left, 1 + steps_left]), drift


def by_moments(line: ParameterScan, compared: Comparison, reweighter: Reweighter) -> Finding | None:
    """Return the finding of a first-order transition, or None if the specific heat and ⟨o²⟩ do not point to one.

    `compared` holds the line's Binder curves, which must cross. Their crossing locates the transition, since it
    converges with the size much faster than the maximum of the specific heat does. The distance between the last two
    crossings is taken as the systematic error.

    If ⟨o²⟩ falls too slowly for the usual continuous transitions but has not clearly stopped falling, the transition is
    only `bracketed`, since exponents would mean nothing.
    """
    change = compared.change
    if change is None or not line.heat_name or compared.fate == "drifting":
        return None
    maxima = _maxima(reweighter.near(change.guess).curves(line.heat_name))
    if len(maxima) < 2 or not _keeps_growing(maxima):
        return None
    near = reweighter.at(np.linspace(change.low, change.high, _CROSSING_POINTS))
    binder = near.dimensionless("binder")
    crossings = crossings_by_size(binder.comparable(), change, compared.no_order)
    crossings = [crossing for crossing in crossings if not _spans_failure(line, binder, crossing)]
    if not crossings:
        return None
    decay = _decay_at(crossings[-1], near.curves("order_ratio").log().comparable())
    if not decay[0] + 2 * spread(decay) < LEAST_CRITICAL_DECAY:
        return None
    # A deepening negative minimum of the Binder cumulant is a further sign of two phases, so less else is needed.
    if line.dips() or (len(crossings) > 1 and decay[0] + 2 * spread(decay) < SATURATED_DECAY):
        return _at_crossing(line, crossings, maxima)
    return findings.bracketed(line, change, compared.curves) | {"using": "binder"}


def is_near_tricritical(line: ParameterScan, found: Finding) -> bool:
    """Return whether the exponents of a scaling fit lie beyond those of every ordinary critical point.

    The sizes then lie in the slow crossover from a tricritical point, or to first order. Their crossings may turn back
    at larger sizes, so a fit that extrapolates them can be wrong by many times its error. Where first order is
    impossible, only a y beyond the tricritical one counts. It shows that the fit has been misled, as by a coarse grid.
    """
    power, error = _window_exponent(line, found)
    dimension = layout.lattice_dimension(line.ds) or 1
    if power > _FIRST_ORDER_EXPONENTS and found["gamma_over_nu"] / dimension > _FIRST_ORDER_EXPONENTS:
        return True
    if layout.is_mean_field(line.ds) and power - 2 * error > _FIT_BIAS * _MEAN_FIELD_POWER:
        return True
    limits = _window_exponents(line)
    return power - error > (_FIT_BIAS * limits.critical if may_be_first_order(line) else limits.tricritical)


def without_doubtful_exponents(line: ParameterScan, found: Finding) -> Finding:
    """Turn `found` into `bracketed` if the model may have a first-order transition, and the fit cannot exclude one.

    Just beyond a tricritical point, small sizes show the exponents of that point. So y must lie three errors below
    the tricritical value. Otherwise the fit's location is kept, since it holds for either order, and the rest is
    dropped.
    """
    if found["verdict"] != "found" or not may_be_first_order(line):
        return found
    power, error = _window_exponent(line, found)
    if power + 3 * error < _window_exponents(line).tricritical:
        return found
    kept = ("critical", "crossing", "suggested", "using")
    return {name: value for name, value in found.items() if name.startswith(kept)} | {"verdict": "bracketed"}


def may_be_first_order(line: ParameterScan) -> bool:
    """Return whether the form of the model allows a first-order transition, which needs a metastable phase."""
    return not line.mean["cannot_be_metastable"].all()


def may_explain_drift(line: ParameterScan) -> bool:
    """Return whether crossings that keep climbing could be those of a weak first-order transition.

    That takes a fixed model whose graph is known to be wider than a strip or a tree.
    """
    is_narrow = (structure.cutwidth_exponent(line.mean) < structure.LOGARITHMIC_CUTWIDTH).any()
    is_wide = not (is_narrow or structure.graph_is_unknown(line.mean))
    return is_wide and may_be_first_order(line) and "instance" not in line.ds.dims


def _window_exponent(line: ParameterScan, found: Finding) -> tuple[float, float]:
    """Return the fitted y = 1/νd and its error."""
    power = 1 / (found["nu"] * (layout.lattice_dimension(line.ds) or 1))
    return power, power * found["nu_err"] / found["nu"]


def _window_exponents(line: ParameterScan) -> _WindowExponents:
    """Return the limits on y for the line's number of ordered states, which the overlap shows only by its cumulant."""
    kind = layout.word(line.ds, "order_parameter")
    seen_in_overlap = kind == "overlap" and "binder" in line.mean and (line.mean["binder"] > TWO_STATES).any()
    return _WITH_TWO_STATES if kind in ("magnetization", "two_sublattice") or seen_in_overlap else _WITH_MORE_STATES


def _spans_failure(line: ParameterScan, curves: Curves, crossing: Crossing) -> bool:
    """Return whether either curve of a crossing was interpolated there across a point that did not converge.

    Chains fail most often right at a first-order transition, where a curve is far too steep to be interpolated.
    """
    for size in crossing.sizes:
        known = curves.x[np.isfinite(curves.values[size])]
        failed = line.x[~line.untried[size] & np.isnan(line.table(line.mean["binder"])[size])]
        if np.searchsorted(known, crossing.x[0]) in np.searchsorted(known, failed):
            return True
    return False


def _maxima(heat: Curves) -> dict[float, Reals]:
    """Return the maximum of the specific heat C and its bootstrap replicas, keyed by the number of sites.

    Near its top 1/C is a parabola in x, which is fitted by least squares. A size is left out if the grid does not
    resolve its peak.
    """
    maxima = {}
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
            maxima[float(sites)] = 1 / (constant - linear**2 / (4 * square))
    return maxima


def _keeps_growing(maxima: dict[float, Reals]) -> bool:
    """Return whether the maximum clearly grows between the two largest sizes, as n^`_LEAST_GROWTH` or faster."""
    smaller, larger = list(maxima)[-2:]
    with np.errstate(invalid="ignore"):
        exponent = np.log(maxima[larger] / maxima[smaller]) / np.log(larger / smaller)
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


def _jump(maxima: dict[float, Reals]) -> tuple[float, float]:
    """Return βℓ and its error, where ℓ is the latent heat per site.

    The maximum of the specific heat is C = n(βℓ)²/4 plus a constant, so βℓ = 2√(ΔC/Δn) between the two largest sizes.
    The error includes the change from the previous pair of sizes. It also includes `_CONSTANT_SHARE` of the difference
    from 2√(C/n) at the largest size, which neglects the constant. With only two sizes it includes all of that
    difference.
    """
    sites, heights = np.array(list(maxima)), np.array(list(maxima.values()))
    jumps = 2 * np.sqrt(np.maximum(np.diff(heights, axis=0) / np.diff(sites)[:, None], 0))
    jump = jumps[-1, 0]
    drift = 2 * np.sqrt(heights[-1, 0] / sites[-1]) - jump
    if len(jumps) > 1:
        drift = np.hypot(_CONSTANT_SHARE * drift, jump - jumps[-2, 0])
    return jump, np.hypot(spread(jumps[-1]), drift)


def _at_crossing(line: ParameterScan, crossings: list[Crossing], maxima: dict[float, Reals]) -> Finding:
    """Return the finding of a transition at the last Binder crossing, with the latent heat from the specific heat.

    If there is only one crossing, the width of the transition at its smaller size serves as the systematic error.
    """
    last = crossings[-1]
    jump, jump_err = _jump(maxima)
    drift = abs(last.x[0] - crossings[-2].x[0]) if len(crossings) > 1 else 1 / (line.sites[last.sizes[0]] * jump)
    noise = np.zeros(len(line.sites))
    noise[list(last.sizes)] = spread(last.x) / np.sqrt(2)  # the two sizes are taken to share it equally
    found = _first_order(line, last.x[0], noise, drift, jump) | {"using": "binder"}
    temperature = _temperature(line, np.exp(last.x[0]))
    return found | {"latent_heat": jump * temperature, "latent_heat_err": jump_err * temperature}


def _first_order(line: ParameterScan, centre: float, noise: Reals, drift: float, jump: float) -> Finding:
    """Return the finding of a first-order transition at x = `centre`, where `jump` is βℓ.

    The ratio of the weights of the two phases changes by a factor of e when x changes by 1/(nβℓ). This width of the
    transition is the unit of the reported `window`.
    """
    widths = 1 / (line.sites * jump)
    return findings.located(line, centre, noise, drift) | {
        "verdict": "first_order",
        "window": line.at_every_size(WINDOW * widths),
        "suggested": findings.around(line, centre, reach=widths[-1]),
    }


def _temperature(line: ParameterScan, critical: float) -> float:
    """Return the temperature at the transition, which is 1 for the hardcore model and NaN if the sweep lacks it."""
    if line.heat_name == "compressibility":
        return 1.0
    for name, power in (("beta", -1), ("temperature", 1)):
        if name in line.ds.coords:
            return (critical if name == line.along else layout.key(line.ds, name).item()) ** power
    return np.nan
