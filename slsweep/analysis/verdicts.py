"""The regime of Glauber dynamics at each point, that is, at each combination of the swept parameters.

The regime follows from how several quantities grow with the number of sites n. The exponent of a quantity is the slope
of its logarithm against log n, and its bend is the second derivative. The `low` and `high` of either lie two standard
errors from its value.

`t_rel` is the relaxation time in sweeps, and η is the largest eigenvalue of the influence matrix. The susceptibility is
n⟨o²⟩, for the order parameter o. `_quantities` lists the others.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from slsweep.aliases import Mask, Reals
from slsweep.analysis import layout, structure
from slsweep.analysis.critical import has_no_settled_crossing
from slsweep.analysis.curves import TINY
from slsweep.analysis.disorder import average_instances
from slsweep.analysis.first_order import TWO_STATES
from slsweep.analysis.power_laws import FinalGrowth, estimate_of, final_growth, power_law, with_mixing_time
from slsweep.analysis.theory import proof

REGIMES = ("proved_fast", "fast", "critical", "slow", "unresolved")

# The thresholds are exponents in the number of sites n. Each lies between the values that two regimes would give.
_FLAT = 0.15  # log n has this exponent at n = 800; the smallest critical one is 1/3, for SK's susceptibility
_SUBCRITICAL = 0.375  # log n has 1/4 at n = 64, and a critical relaxation time has 1/2 or more
_CRITICAL_TIME = 0.5  # that of the mean-field ferromagnet; lattices have z/d, which is larger
_ORDERED = 0.6  # n⟨o²⟩ has 1 in an ordered phase, and 1/2 at the mean-field transition
# These two lie between 7/8, at the 2D Ising transition, and 1, where two phases coexist.
_NEARLY_LINEAR = 0.9
_LINEAR = 0.95
# The next two are thresholds on the bend divided by the exponent. For exp(n^p) that ratio is p, and a free-energy
# barrier gives p ≥ 1/3. For the approach to a limit, as in 1 - c/n or 1 - c/√n, the ratio is -1 or -1/2.
_STRAIGHT = 0.1
_LEVELLING = -0.4
_SATURATING = -0.02  # the bend of η where a finite correlation length begins to show
_BINDER_ROUNDING = 1e-9  # a Binder cumulant that is nearer than this to 2/3 differs from it only by rounding

_REPORTED = {
    "t_rel": "the relaxation time",
    "eta": "1 + η",
    "susceptibility": "sites times the squared order parameter",
    "binder": "1/(2/3 - Binder cumulant)",
    "t_mix": "the mixing time, where its bounds are close",
}
_READ = ("t_rel", "binder", "order2", "order4", "magnetization", "eta", "gap", "uniqueness_ratio")
_READ_BOUNDS = ("gap_upper", "gap_lower", "t_mix_lower", "t_mix_upper")


def regimes(ds: xr.Dataset) -> xr.Dataset:
    """Judge at each parameter point whether Glauber dynamics is fast, critical or slow as the size grows.

    Only `proved_fast` is a proof. The other regimes are judged from the largest sizes, and need three of them.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep. Each of `[equilibrium]`, `[covariance]` and `[mixing]` adds evidence.

    Returns
    -------
    xarray.Dataset
        `regime` is `proved_fast`, `fast`, `critical`, `slow` or `unresolved`. `theorem` names the proof, and
        `evidence` gives the reason. Each `X_exponent` and `X_bend`, with its `_err`, is the fit of `growth` over all
        the sizes.

    Examples
    --------
    >>> import slsweep
    >>> beta = {"start": 0.8, "stop": 1.2, "num": 9}
    >>> model = {"family": "ising", "graph": "complete", "size": [64, 256, 1024], "beta": beta}
    >>> ds = slsweep.run({"model": model}, "curie_weiss.zarr", workers=0, report=False)
    >>> slsweep.analysis.regimes(ds).regime.sel(beta=[0.8, 1.0, 1.2]).values.tolist()
    ['proved_fast', 'critical', 'slow']
    """
    layout.check_dataset(ds)
    dims = layout.parameter_dims(ds)
    grid = xr.DataArray(np.zeros([ds.sizes[dim] for dim in dims]), {dim: ds[dim] for dim in dims}, dims)
    wanted = layout.with_uncertainties(ds, (*_READ, *_READ_BOUNDS))
    read = _glauber(layout.with_size(ds.drop_vars([name for name in ds if name not in wanted]))).compute()
    mean = average_instances(with_mixing_time(read))

    def flat(values: xr.DataArray) -> NDArray:
        """Return one value for each point, as a flat array."""
        return values.variable.set_dims(dict(grid.sizes)).values.ravel()

    sites, quantities = _quantities(mean, grid, random="instance" in read.dims)
    final = {name: final_growth(sites, *quantity) for name, quantity in quantities.items()}
    # Order is called transient if larger sizes will lose either the order or the barrier between the ordered states.
    # Three signs of that follow. The first is a cutwidth that is unknown or grows no faster than log n, or couplings
    # that vanish as the size grows.
    cutwidth_exponent = flat(structure.cutwidth_exponent(mean))
    transient = (cutwidth_exponent < structure.LOGARITHMIC_CUTWIDTH) | structure.graph_is_unknown(mean)
    transient = transient | flat(structure.strength_vanishes(mean))
    # The second sign is a Binder cumulant that stalls near 2/3. With a growing barrier it would come ever closer to
    # 2/3, so a stall means that domain walls are appearing.
    near_limit = np.fmax.reduce(quantities["binder"][0], axis=1) > 1 / (2 / 3 - TWO_STATES)
    stalls = grid.copy(data=(near_limit & (final["binder"].exponent.high < _FLAT)).reshape(grid.shape))
    transient = transient | flat(stalls)
    swept = [dim for dim in layout.swept_dims(ds) if dim in layout.CONTROLS or layout.from_function(ds)]
    looks_ordered = (final["binder"].exponent.low > _FLAT) | (final["eta"].exponent.low > _NEARLY_LINEAR)
    # The third sign is that the crossing of the curves of different sizes does not settle. It is not tested on built-in
    # graphs without disorder, where the crossing does not drift and there can be too many curves to test.
    clean = layout.word(ds, "graph") != "" and "instance" not in ds.dims and not layout.from_function(ds)
    can_cross = bool(swept) and "order2" in read and "binder" in read and (ds[swept[0]] > 0).sum() > 1
    if can_cross and looks_ordered.any() and not clean:
        # What happens at one temperature will happen at the colder ones too, at larger sizes.
        transient = transient | flat(has_no_settled_crossing(read, swept[0], stalls.any(swept[0])))
    form = _Form(
        symmetric=flat(structure.has_symmetry(mean)),
        may_be_biased=flat(structure.may_be_biased(mean)),
        cannot_be_metastable=flat(structure.cannot_be_metastable(mean)),
        homogeneous=not layout.from_function(ds),
        order_is_transient=transient,
        one_dimensional=cutwidth_exponent < structure.BOUNDED_CUTWIDTH,
        strength_diverges=flat(structure.strength_diverges(mean)),
        strength_vanishes=flat(structure.strength_vanishes(mean)),
        no_ordered_part=flat(_has_no_ordered_part(final, grid, layout.word(ds, "order_parameter") == "overlap")),
        worst_start=layout.mixing_key(ds, "start") == "worst",
    )
    theorem = flat(proof(read, mean))
    regime, evidence = _decide(theorem != "", _evidence(final, form))

    columns = {
        "regime": (regime, "regime of Glauber dynamics"),
        "evidence": (evidence, "reason for the regime"),
        "theorem": (theorem, "theorem that proves fast mixing"),
    }
    for name, text in _REPORTED.items():
        law = power_law(sites, *quantities[name][:2])
        for part, measured, what in (("exponent", law.exponent, "exponent"), ("bend", law.bend, "bend")):
            columns[f"{name}_{part}"] = measured.value, f"{what} of the growth of {text}"
            columns[f"{name}_{part}_err"] = measured.error, f"standard error of the {what} of the growth of {text}"
    result = xr.Dataset({k: (dims, v.reshape(grid.shape), {"long_name": text}) for k, (v, text) in columns.items()})
    return result.assign_coords({name: c for name, c in ds.coords.items() if set(c.dims) <= set(dims)})


def _and_colder(holds: xr.DataArray) -> xr.DataArray:
    """Return where `holds` is true at the point itself, or at one that differs from it only by being hotter."""
    for dim in (dim for dim in layout.CONTROLS if dim in holds.dims):
        hottest_first = holds.sortby(dim, ascending=dim != "temperature")
        holds = (hottest_first.cumsum(dim) > 0).reindex_like(holds)
    return holds


def _glauber(ds: xr.Dataset) -> xr.Dataset:
    """Keep the results of Glauber dynamics only. If it was not run, drop the times of the other dynamics.

    Glauber dynamics has no settings, so its results are the same along any dimension that sweeps a setting of another
    dynamics. The first position of each such dimension is taken.
    """
    if "dynamics" not in ds.coords:
        return ds
    if "glauber" not in ds["dynamics"].values:
        ds = ds.drop_vars([name for name in ds if str(name).startswith(("t_rel", "t_mix", "mixing"))])
    elif "dynamics" in ds.dims:
        ds = ds.sel(dynamics="glauber")
    return ds.isel(dict.fromkeys(layout.VARIANT_DIMS, 0), missing_dims="ignore")


def _quantities(
    mean: xr.Dataset, grid: xr.DataArray, random: bool
) -> tuple[Reals, dict[str, tuple[Reals, Reals, Mask]]]:
    """Return the sites, and each quantity whose growth is evidence, as arrays over (point, size).

    A quantity is a triple of its values, its errors and the cells that were requested. It is all NaN if it was not
    measured. `grid` has the dimensions of the points, and `random` says that the model has disorder. The bounds on the
    times and `t_mix` keep their stored meanings, and the others are these:

    - "t_rel" and "t_rel_upper" are replaced by 1/gap where the spectral gap is known exactly.
    - "eta" is 1 + η, which stays positive where η vanishes.
    - "susceptibility" is n⟨o²⟩.
    - "binder" is 1/(2/3 - U) for the Binder cumulant U. It grows as n where there are two ordered states.
    - "cumulant" is U itself.
    - "bottleneck" is 1/`gap_upper`, a lower limit on the relaxation time.
    """
    shape = dict(grid.sizes) | {"size": mean.sizes["size"]}

    def table(values: xr.DataArray) -> Reals:
        return values.variable.set_dims(shape).values.reshape(-1, shape["size"]).astype(float)

    def stored(name: str) -> tuple[Reals, Reals, Mask]:
        if name not in mean:
            return sites * np.nan, sites * np.nan, sites > 0
        value, error = estimate_of(mean, name)
        return table(value), table(error), table(layout.requested(mean, name)) > 0

    sites = table(mean["n_sites"])
    found = {name: stored(name) for name in ("t_rel", "t_mix", "t_mix_lower", "t_mix_upper", "t_rel_upper")}
    gap = stored("gap")[0]
    exact = gap > 0
    inverse_gap = 1 / np.where(exact, gap, 1)
    t_rel, error, asked = found["t_rel"]
    found["t_rel"] = np.where(exact, inverse_gap, t_rel), np.where(exact & (not random), 0, error), asked
    found["t_rel_upper"] = np.where(exact, inverse_gap, found["t_rel_upper"][0]), np.zeros_like(sites), asked
    eta, error, asked = stored("eta")
    found["eta"] = 1 + eta, error, asked
    order2, error, asked = stored("order2")
    found["susceptibility"] = sites * order2, sites * error, asked
    binder, error, asked = found["cumulant"] = stored("binder")
    below_limit = np.where(2 / 3 - binder > _BINDER_ROUNDING, 2 / 3 - binder, np.nan)
    found["binder"] = 1 / below_limit, error / below_limit**2, asked
    gap_upper, error, asked = stored("gap_upper")
    bottleneck = 1 / np.maximum(gap_upper, TINY)
    found["bottleneck"] = bottleneck, bottleneck * (error * bottleneck), asked  # the relative errors are equal
    return sites, found


@dataclass(frozen=True)
class _Form:
    """What is known of each point apart from how its quantities grow.

    - `symmetric`: the order parameter vanishes by symmetry unless there is order.
    - `may_be_biased`: a user's fields or sublattices may favour one state, which would look like order.
    - `cannot_be_metastable`: no long-lived phase can hide behind a disordered equilibrium.
    - `homogeneous`: no small part of the graph can be ordered on its own, which the susceptibility of the whole would
      miss.
    - `order_is_transient`: larger sizes will lose the order, or at least its barrier.
    - `one_dimensional`: the cutwidth is bounded, which rules out a transition.
    - `strength_diverges`: the couplings grow with the size, so larger sizes will be ordered, even if these are not.
    - `strength_vanishes`: the couplings shrink with the size, so larger sizes will be disordered.
    - `no_ordered_part`: the hotter points show that no small part of the graph has ordered before the whole.
    - `worst_start`: the mixing time was measured from the worst start.
    """

    symmetric: Mask
    may_be_biased: Mask
    cannot_be_metastable: Mask
    homogeneous: bool
    order_is_transient: Mask
    one_dimensional: Mask
    strength_diverges: Mask
    strength_vanishes: Mask
    no_ordered_part: Mask
    worst_start: bool


def _levels_off(grown: FinalGrowth, errors: float = 2) -> Mask:
    """Return where a quantity stays bounded, or grows no faster than log n, up to the largest requested size.

    Either its exponent is clearly small and does not clearly bend upward, or the exponent is below any critical time's
    and falls as it does on the approach to a limit. That fall must be clear by so many standard `errors`.
    """
    flat = (grown.exponent.high < _FLAT) & (grown.bend.low < _STRAIGHT / 2)
    highest_bend = grown.bend.value + errors * grown.bend.error
    slowing = (grown.exponent.high < _SUBCRITICAL) & (highest_bend < _LEVELLING * abs(grown.exponent.value))
    return grown.complete & (flat | slowing)


def _is_power(grown: FinalGrowth) -> Mask:
    """Return where a quantity grows as a power of n, up to the largest requested size.

    Its exponent must be clearly above `_FLAT`. Its bend must be smaller in magnitude than `_STRAIGHT` times the
    exponent, give or take one standard error. That error must itself be below this allowance, so that a noisy curve is
    not mistaken for a straight line on log-log axes.
    """
    allowed_bend = _STRAIGHT * grown.exponent.value
    straight = (abs(grown.bend.value) < allowed_bend + grown.bend.error) & (grown.bend.error < allowed_bend)
    return grown.complete & (grown.exponent.low > _FLAT) & straight


def _has_no_ordered_part(grown: dict[str, FinalGrowth], grid: xr.DataArray, overlap: bool) -> xr.DataArray:
    """Return where η levels off at some hotter point, and no point down to this one shows an ordered part.

    An ordered part of nᵃ sites has a barrier, so the dynamics is slow. Yet it makes η grow only as nᵃ, like a critical
    point, and near the transition of the whole graph it cannot be seen at all. At hotter points the susceptibility
    gives it away, since that grows as n^(2a - 1) or not at all, and not as η does. The susceptibility of an `overlap`
    lags behind η at a true transition too, so it must be flat to count.
    """
    eta, susceptibility = grown["eta"].exponent, grown["susceptibility"].exponent
    lagging = _FLAT if overlap else eta.low - _FLAT
    ordered_part = (eta.low > _SUBCRITICAL) & (susceptibility.high < lagging)
    was_bounded, was_ordered = (
        _and_colder(grid.copy(data=holds.reshape(grid.shape))) for holds in (_levels_off(grown["eta"]), ordered_part)
    )
    return was_bounded & ~was_ordered


def _whole_is_critical(grown: dict[str, FinalGrowth]) -> Mask:
    """Return where the susceptibility grows because the whole graph is critical, and not because a part is ordered.

    At a critical point the Binder cumulant is fixed. Let an ordered part give r times as much to the susceptibility as
    the rest does. Then 1/(2/3 - U) grows with 2r/(1 + 2r) times the susceptibility's exponent, which is more than half
    of it once r exceeds 1/2. A smaller r gives the susceptibility an upward bend, which no power has.

    A graph of several parts has many ordered states, and then U stays small and noisy even in the ordered phase. So its
    relative change must be seen to be small: that it is not clearly large does not suffice.
    """
    susceptibility, cumulant = grown["susceptibility"].exponent, grown["cumulant"].exponent
    is_steady = abs(cumulant.value) + cumulant.error < _FLAT
    return (susceptibility.low > _FLAT) & (grown["binder"].exponent.high < susceptibility.value / 2) & is_steady


def _evidence(grown: dict[str, FinalGrowth], form: _Form) -> dict[tuple[str, str], Mask]:
    """Return where each piece of evidence holds, keyed by the regime that it speaks for and its description.

    `grown` holds the growth at the largest sizes of each of `_quantities`. A barrier, coexisting phases or growing
    order speak for "slow", a power law for "critical", and a quantity that levels off for "fast". The "unresolved"
    entries only explain why evidence was set aside. The order matters, since `_decide` reports the first description
    that holds. A comparison with NaN is false, so `~(a > b)` also holds where `a` was not measured.
    """
    time, eta, susceptibility, binder = (grown[name] for name in ("t_rel", "eta", "susceptibility", "binder"))
    ordering = form.symmetric & (binder.exponent.low > _FLAT)
    disordering = form.symmetric & (binder.exponent.high < -_FLAT)

    barrier = (time.exponent.low > _CRITICAL_TIME) & (time.bend.low > _STRAIGHT * time.exponent.value)
    coexisting = eta.complete & (eta.exponent.low > _NEARLY_LINEAR) & (eta.exponent.value > _LINEAR)
    coexisting &= (eta.bend.high > _SATURATING) & (grown["bottleneck"].exponent.value > _LINEAR) & ~disordering
    ordered = ordering & binder.complete & (susceptibility.exponent.low > _ORDERED)
    ordered &= ~form.may_be_biased | (eta.exponent.low > _ORDERED)  # a bias looks like order, but leaves η bounded

    scale_free = ~ordering & ~disordering & ~form.one_dimensional & ~form.strength_diverges & ~form.strength_vanishes
    # On a user's graph, a power law in equilibrium may come from an ordered part, whose barrier only t_rel would show.
    scale_free_whole = scale_free & (form.homogeneous | (_whole_is_critical(grown) & form.no_ordered_part))
    steady_binder = form.symmetric & (binder.exponent.error < _FLAT / 2)

    # Equilibrium samples never visit a metastable phase, and a sampled t_rel comes from them too. An upper bound on
    # the relaxation time, or on the mixing time from the worst start, does account for it.
    time_is_bounded = grown["t_rel_upper"].complete & (grown["t_rel_upper"].exponent.value < _SUBCRITICAL)
    time_is_bounded |= (
        form.worst_start & grown["t_mix_upper"].complete & (grown["t_mix_upper"].exponent.value < _SUBCRITICAL)
    )
    no_hidden_phase = form.cannot_be_metastable | time_is_bounded
    no_time_grows = ~(grown["t_mix_lower"].exponent.value > _CRITICAL_TIME) & ~(time.exponent.low > _SUBCRITICAL)
    no_time_grows &= ~form.strength_diverges
    level_time = _levels_off(time) & no_time_grows
    # A small ordered part gives η a small exponent too. Only the bend tells it apart, and noise must not decide that.
    level_eta = _levels_off(eta, errors=2 if form.homogeneous else 3) & no_time_grows
    level_susceptibility = _levels_off(susceptibility) & form.symmetric & no_time_grows

    return {
        ("slow", "t_rel grows faster than a power"): barrier & ~form.one_dimensional,
        ("slow", "η and the bottleneck grow like the sites"): coexisting & ~form.order_is_transient,
        ("slow", "order grows with size"): ordered & ~form.order_is_transient,
        ("critical", "t_rel grows as a power"): _is_power(time) & scale_free,
        ("critical", "η grows as a power"): _is_power(eta) & scale_free_whole & (eta.exponent.high < _LINEAR),
        ("critical", "the susceptibility grows as a power"): (
            _is_power(susceptibility) & scale_free_whole & steady_binder & (susceptibility.exponent.high < _LINEAR)
        ),
        ("fast", "t_rel levels off"): level_time & no_hidden_phase,
        ("fast", "η levels off"): level_eta & no_hidden_phase,
        ("fast", "the susceptibility levels off"): level_susceptibility
        & no_hidden_phase
        & (form.homogeneous | time_is_bounded),
        ("unresolved", "the couplings grow with the size, so larger sizes will be ordered"): form.strength_diverges,
        ("unresolved", "an ordered part of the graph may be slow; add [mixing], or [covariance] at hotter points"): (
            (_is_power(eta) | _is_power(susceptibility)) & scale_free & ~scale_free_whole
        ),
        ("unresolved", "it levels off, but only an upper bound from [mixing] can exclude a metastable phase"): (
            (level_time | level_eta | level_susceptibility) & ~no_hidden_phase
        ),
        ("unresolved", "the susceptibility levels off, but a part of the graph may be slow; add [covariance]"): (
            level_susceptibility
        ),
        ("unresolved", "these sizes are ordered, but the graphs or the crossings leave open whether larger ones are"): (
            coexisting | ordered
        ),
    }


def _decide(proved: Mask, evidence: dict[tuple[str, str], Mask]) -> tuple[NDArray[np.str_], NDArray[np.str_]]:
    """Return the regime of each point, and the reason for it.

    A proof settles it. Otherwise all the evidence that holds must speak for one regime, and the reason is the first
    such piece. A point with conflicting evidence or with none is unresolved.
    """
    kinds = ("fast", "critical", "slow")
    votes = [np.any([mask for (regime, _), mask in evidence.items() if regime == kind], axis=0) for kind in kinds]
    split = np.sum(votes, axis=0) > 1
    regime = np.select([proved, split, *votes], ["proved_fast", "unresolved", *kinds], default="unresolved")
    reasons = ["a theorem applies at every size", "the evidence disagrees", *(reason for _, reason in evidence)]
    conditions = [proved, split, *evidence.values()]
    return regime, np.select(conditions, reasons, default="the sizes are too few, too small or too noisy")
