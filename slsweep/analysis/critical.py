"""Locating phase transitions by finite-size scaling.

A line is the results at all sizes along one swept parameter, `along`, with the model's other parameters fixed, such as
its field or degree. x is the logarithm of `along`. Each line gets one of the `VERDICTS`, from the curves of a
dimensionless quantity that `using` names. `mean` is always `ds` averaged over the instances.

n is the number of sites, and o is the order parameter. η is the largest eigenvalue of the influence matrix, which stays
bounded inside one phase and grows with n where phases coexist.
"""

import hashlib
import pickle
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import xarray as xr

from slsweep.analysis import findings, first_order, layout, structure
from slsweep.analysis.comparison import Comparison, ParameterScan
from slsweep.analysis.crossings import SATURATED_DECAY, SignChange, crossings_by_size, shortfall
from slsweep.analysis.disorder import average_instances
from slsweep.analysis.findings import Finding
from slsweep.analysis.reweighted_curves import Reweighter
from slsweep.analysis.scaling import first_guess, fit_crossing
from slsweep.errors import InputError
from slsweep.schema.parsing import suggestion
from slsweep.threads import one_thread

VERDICTS = {
    "found": "found by the scaling fit",
    "first_order": "a transition of first order: two phases coexist, and the energy jumps",
    "bracketed": "the curves cross, but the grid, the sizes or the samples do not suffice to give exponents",
    "drifting": "no transition is established: the curves cross, but the crossing keeps moving as the size grows",
    "disordered": "no transition in this range: order vanishes with size, even at its most ordered end",
    "ordered": "no transition in this range: order grows with size, even at its least ordered end",
    "outside": "no transition in this range: the crossings settle beyond it as the size grows",
    "unresolved": "no transition could be located or excluded, as the order shows no clear trend with size; "
    "add values, larger sizes or instances",
    "too_few_sizes": "locating a transition needs results for at least two sizes, or three from chi_sg",
    "one_instance": "locating a transition needs several instances, as one gives no disorder error; raise instances",
    "no_symmetry": "no transition to locate: the order parameter has no symmetry to break here",
    "needs_covariance": "locating a transition needs [covariance], as there may be no symmetry to break here",
}
# These are the only variables that are loaded from the store.
_READ = ("binder", "order2", "order4", "order_ratio", "xi", "structure_factor", "structure_factor_k")
_READ_TOO = ("susceptibility", "specific_heat", "compressibility", "magnetization", "chi_sg", "eta", "t_rel")
_COEXISTING = 0.25  # the least exponent with which η grows where two phases coexist; at a transition it is 1/3 or more
# Above this χ² per point, the quantities of a joint fit are taken not to share one scaling variable. That happens for
# ξ/L above four dimensions. Noise alone stays well below this value.
_JOINT_MISFIT = 2


def transitions(ds: xr.Dataset, along: str | None = None, using: str | None = None) -> xr.Dataset:
    """Locate the phase transition along a swept parameter, by finite-size scaling.

    No critical value or exponent of any model enters the fit. Along β, the temperature or the fugacity, the runs of a
    model without disorder are reweighted, if `ds` comes from a store that has their tables.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep with `[equilibrium]` at two or more sizes. Four sizes are much better.
    along : str, optional
        The parameter to search along, among its positive values. By default it is β, the temperature or the fugacity.
    using : {"binder", "xi"}, optional
        Whether to use the Binder cumulant or, on a lattice, the correlation length over the side. By default both are
        fitted together with the ratio ``⟨o²⟩/⟨|o|⟩²`` of the order parameter o, where reweighting or the instances give
        their correlations. Otherwise the more precise of the two is taken, and it is checked against the other. If
        neither decides, the growth of ⟨o⁴⟩/⟨o²⟩ is tried, which works for any number of ordered states.

    Returns
    -------
    xarray.Dataset
        For each value of the other parameters, the `verdict`, and `critical` with `critical_err` in the units of
        `along`. They are NaN where the verdict says why. The exponents `nu`, `gamma_over_nu` and `z` refer to the side
        of a lattice, and to the number of sites of any other graph. A transition of first order has a `latent_heat`
        instead. `crossing` is where each size crosses the one below, `using` names the quantities that were compared,
        and `suggested` holds values to add next.

    References
    ----------
    Binder, for the cumulant. Cooper, Freedman and Preston, for the second-moment correlation length. Ferrenberg and
    Swendsen, for reweighting. Lee and Kosterlitz, and Challa, Landau and Binder, for transitions of first order.

    Examples
    --------
    >>> import slsweep
    >>> beta = {"start": 0.8, "stop": 1.2, "num": 9}
    >>> model = {"family": "ising", "graph": "complete", "size": [64, 256, 1024], "beta": beta}
    >>> ds = slsweep.run({"model": model}, "curie_weiss.zarr", workers=0, report=False)
    >>> found = slsweep.analysis.transitions(ds)
    >>> found.verdict.item(), round(found.critical.item(), 2)
    ('found', 1.0)
    """
    layout.check_dataset(ds)
    along = layout.control(ds, along)
    if using not in (None, "binder", "xi"):
        raise InputError(f"using = {using!r} is unknown; {suggestion(str(using), ('binder', 'xi'))}")
    if using or "chi_sg" not in ds:
        layout.require(ds, "binder", "equilibrium")
    if using == "xi" and not ("xi" in ds and ds["xi"].notnull().any()):
        raise InputError("using = 'xi': the store has no correlation length, which is measured only on lattices")
    if not (ds[along].values > 0).any():
        raise InputError(f"a transition is searched for among the positive values of {along}, and there are none")
    ds, mean = _prepared(ds, along)
    others = [dim for dim in layout.parameter_dims(ds) if dim != along]
    with one_thread():
        found = [_located(ds.isel(row), mean.isel(row), along, using) for row in layout.rows(ds, others)]
    return findings.assemble(mean, along, others, found)


def _prepared(ds: xr.Dataset, along: str) -> tuple[xr.Dataset, xr.Dataset]:
    """Load the variables that are needed, at the positive values of `along`, and return them with their mean.

    The mean also gets flags that follow from the form of the model, and that `structure` explains: `symmetric`,
    `may_be_biased`, `cannot_be_metastable`, `one_dimensional`, `strength_diverges` and `strength_vanishes`.
    """
    ds = layout.with_uncertainties(ds, [*_READ, *_READ_TOO])
    ds = layout.ascending(layout.with_size(ds), along)
    ds = ds.isel({along: ds[along].values > 0}).compute()
    if "order_ratio" not in ds and "order4" in ds:
        # Stores from version 0.2 lack the ratio. The two moments move together, so the error of order4 is enough.
        ratio = (ds["order4"] / ds["order2"].where(ds["order2"] > 0)).assign_attrs(ds["order4"].attrs)
        ds = ds.assign(order_ratio=ratio, order_ratio_err=ds["order4_err"] / ds["order2"].where(ds["order2"] > 0))
    mean = average_instances(ds)
    return ds, mean.assign(
        symmetric=structure.has_symmetry(mean),
        may_be_biased=structure.may_be_biased(mean),
        cannot_be_metastable=structure.cannot_be_metastable(mean),
        one_dimensional=structure.cutwidth_exponent(mean) < structure.BOUNDED_CUTWIDTH,
        strength_diverges=structure.strength_diverges(mean),
        strength_vanishes=structure.strength_vanishes(mean),
    )


def has_no_settled_crossing(ds: xr.Dataset, along: str, stalls: xr.DataArray) -> xr.DataArray:
    """Return, for each line, whether order appears without the signs of a true phase transition.

    Either the Binder curves cross and the crossing does not converge as the size grows, or the line is marked in
    `stalls` and has no sign of a first-order transition. `stalls` marks the lines on which the cumulant somewhere comes
    near 2/3 but gets no nearer as the size grows.
    """
    ds, mean = _prepared(ds, along)
    others = [dim for dim in layout.parameter_dims(ds) if dim != along]
    found = []
    for row in layout.rows(ds, others):
        line = ParameterScan(ds.isel(row), mean.isel(row), along, moment="order2")
        fate = line.compare("binder").fate if len(line.sites) > 1 else "settles"
        found.append(fate in ("drifting", "unresolved") or (bool(stalls[row]) and fate != "first_order"))
    return xr.DataArray(np.reshape(found, [ds.sizes[dim] for dim in others]), dims=others)


@lru_cache(maxsize=256)
def _remembered(digest: bytes) -> Finding:
    """Return the dictionary that caches the finding for the line with this hash, which `_located` fills.

    A report asks for the same line in many figures, and a Dataset cannot itself be the key of a cache.
    """
    return {}


def _located(ds: xr.Dataset, mean: xr.Dataset, along: str, using: str | None) -> Finding:
    """Return the result of `_locate`, which is computed only once for a line with the same content."""
    content = sorted((name, v.dims, v.values.copy()) for name, v in ds.variables.items())
    request = along, using, layout.from_function(ds), str(ds.encoding.get("source"))  # the store holds the tables
    found = _remembered(hashlib.sha256(pickle.dumps((request, content))).digest())
    found.update(found or _locate(ds, mean, along, using))
    return found


def _locate(ds: xr.Dataset, mean: xr.Dataset, along: str, using: str | None) -> Finding:
    """Return the verdict on one line and its estimates. Two peaks of the energy overrule the crossings of curves."""
    found = _by_crossings(ds, mean, along, using)
    if (
        "order2" not in ds
        or found["verdict"] == "too_few_sizes"
        or (mean["one_dimensional"] | mean["strength_diverges"]).any()
    ):
        return found
    return first_order.by_energy_peaks(ParameterScan(ds, mean, along, "order2"), otherwise=found)


def _by_crossings(ds: xr.Dataset, mean: xr.Dataset, along: str, using: str | None) -> Finding:
    """Choose the quantities that can show a transition on one line, and return the verdict and its estimates.

    If the order parameter vanishes by symmetry, the choice is `using`. By default it is the Binder cumulant, checked
    against the correlation length where there is one, and fitted together with other quantities where their
    correlations are known. If these decide nothing and the cumulant never comes near 2/3, there may be more than two
    ordered states, so ⟨o⁴⟩/⟨o²⟩ is tried.

    A spin glass in a field has no such symmetry, and is judged by its susceptibility `chi_sg`. That needs three sizes,
    since the curves which cross are its exponents from one size to the next.
    """
    symmetric = bool(mean["symmetric"].all())
    by_moments = symmetric and "binder" in ds
    if not by_moments and layout.word(ds, "order_parameter") != "overlap":
        if symmetric:
            layout.require(ds, "binder", "equilibrium")
        return {"verdict": "no_symmetry"}
    if not by_moments and "chi_sg" not in ds:
        return {"verdict": "needs_covariance"}
    moment = "order2" if by_moments else "chi_sg"
    if moment not in ds:
        return {"verdict": "unresolved"}
    sizes = mean[moment].notnull().any(along).sum()
    if sizes < (2 if by_moments else 3):
        return {"verdict": "too_few_sizes"}
    if "instance" in ds.dims and (mean["n_instances"] <= 1).all():
        return {"verdict": "one_instance"}
    line = ParameterScan(ds, mean, along, moment)
    reweighter = Reweighter(line)
    using = using if by_moments else "chi_sg"
    found = _judge(line, using, reweighter) if using else _by_all_quantities(line, reweighter)
    return first_order.without_doubtful_exponents(line, found)


def _by_all_quantities(line: ParameterScan, reweighter: Reweighter) -> Finding:
    """Return the verdict on a line from the Binder cumulant, and from the other quantities that can add to it."""
    ds, mean = line.ds, line.mean
    sizes = mean["order2"].notnull().any(line.along).sum()
    by_xi = _judge(line, "xi", reweighter) if "xi" in mean and mean["xi"].notnull().any() else None
    xi_is_fitted = bool(by_xi and by_xi["verdict"] == "found")
    partners = _partners(ds, reweighter, xi_is_fitted)
    found = _judge(line, "binder", reweighter, partners)
    if "xi" in partners and found["verdict"] == "unresolved":  # a glass's Binder curves often part too little to show
        by_xi = _judge(line, "xi", reweighter, ["binder" if name == "xi" else name for name in partners])
    if by_xi and found["verdict"] != "first_order":
        found = _reconciled(found, by_xi)
    if found["verdict"] == "unresolved" and sizes > 2 and not (mean["binder"] > first_order.TWO_STATES).any():
        by_ratio = _judge(line, "order_ratio", reweighter)
        found = found if by_ratio["verdict"] == "unresolved" else by_ratio
    return found


def _partners(ds: xr.Dataset, reweighter: Reweighter, xi_is_fitted: bool) -> list[str]:
    """Return the dimensionless quantities to fit together with the Binder cumulant.

    A joint fit needs their correlations. Those of a disorder average come from resampling the instances, and those of
    a fixed model from reweighting. Where disorder can pin the size of a ferromagnet's order, as random fields do, the
    thermal susceptibility grows more slowly than n⟨o²⟩. So among random models their ratio serves only for glasses.
    """
    is_random = "instance" in ds.dims
    if not is_random and not reweighter.knows_correlations:
        return []
    ratio_crosses = "susceptibility" in ds and (not is_random or layout.word(ds, "order_parameter") == "overlap")
    return ["xi"] * xi_is_fitted + ["susceptibility"] * ratio_crosses


def _reconciled(by_binder: Finding, by_xi: Finding) -> Finding:
    """Combine the findings from the Binder cumulant and from the correlation length into one.

    If both give a critical point, one from a scaling fit is preferred to one that is only bracketed between grid
    points. Of two fits, a joint fit of several quantities is preferred, and then the more precise. Where the two
    critical points differ by more than two standard errors, the difference is added to the error in quadrature.

    If at most one gives a critical point, an unresolved finding gives way to the other. Two different verdicts give
    "unresolved" if either claims a transition or order, and otherwise that of the Binder cumulant is kept.
    """
    decided = [found for found in (by_binder, by_xi) if found["verdict"] != "unresolved"]
    located = [found for found in decided if "critical" in found]
    if len(located) == 2:
        best, other = sorted(
            located, key=lambda found: (found["verdict"] != "found", "+" not in found["using"], found["critical_err"])
        )
        best = {name: other[name] for name in ("binder_critical", "xi_critical") if name in other} | best
        difference = abs(best["critical"] - other["critical"])
        if difference > 2 * np.hypot(best["critical_err"], other["critical_err"]):
            best["critical_drift"] = np.hypot(best["critical_drift"], difference)
            best["critical_err"] = np.hypot(best["critical_err"], difference)
        return best
    verdicts = {found["verdict"] for found in decided}
    if len(verdicts) == 2 and (located or "ordered" in verdicts):
        return {"verdict": "unresolved"}
    return decided[0] if decided else by_binder


def _judge(line: ParameterScan, using: str, reweighter: Reweighter, partners: Sequence[str] = ()) -> Finding:
    """Return the verdict on a line, and any critical point, from the dimensionless quantity `using`.

    Apparent order is first checked against two other explanations: fields that favour one state, and graphs that can
    have no transition. Binder curves that cross are then tested for first order. Otherwise, curves whose crossings
    converge with the size get a scaling fit, jointly with the quantities named in `partners` if they fit together.
    Where the fit fails, or first order is suspected but not shown, the critical point is only bracketed between points
    of the grid.
    """
    compared = line.compare(using)
    # `side` is 1 where order grows with the size and -1 where it fades. `change` brackets the x at which it turns.
    side, change = compared.trends.side, compared.change
    if (side > 0).any() and line.mean["may_be_biased"].any() and (verdict := _bias_verdict(line, compared)):
        return {"verdict": verdict}
    if line.mean["one_dimensional"].all():  # a bounded cutwidth rules out every transition
        verdict = "drifting" if (side > 0).any() else "disordered" if side.any() else "unresolved"
        return {"verdict": verdict, "using": using}
    if line.mean["strength_diverges"].any() and (side < 0).any():  # larger sizes will be ordered there too
        return {"verdict": "unresolved", "using": using}
    if line.mean["strength_vanishes"].any() and (side > 0).any():  # larger sizes will lose that order
        return {"verdict": "unresolved", "using": using}
    if structure.graph_is_unknown(line.mean) and (side > 0).any() and len(compared.crossings) < 2:
        return {"verdict": "unresolved", "using": using}  # it takes two crossings to rule out a 1D strip
    if change is None:
        return _without_crossing(line, compared) | {"using": using}
    if using == "binder" and (coexistence := first_order.by_moments(line, compared, reweighter)):
        return coexistence
    if compared.fate in ("drifting", "unresolved"):
        return {"verdict": "unresolved" if first_order.may_explain_drift(line) else compared.fate, "using": using}
    # Curves of exponents need all sizes at the same points, so they are made from the stored values.
    near = reweighter.near(change.guess) if using in ("binder", "xi") else line.near(change.guess)
    curves = near.dimensionless(using)
    mean_field = layout.is_mean_field(line.ds)
    guess = first_guess(compared.curves, change)
    if compared.fate == "first_order" or not (fit := fit_crossing([curves], guess, mean_field)):
        return findings.bracketed(line, change, compared.curves) | {"using": using}
    names = [using]
    if partners:
        joint = fit_crossing([curves, *map(near.dimensionless, partners)], fit.scaling, mean_field, rounds=1)
        if joint and joint.regression.chi2 < _JOINT_MISFIT:
            fit, names = joint.with_drift_of(fit) if "instance" in line.ds.dims else joint, [using, *partners]
    centre = fit.scaling.centre
    if max(line.x[0] - centre, centre - line.x[-1]) > 2 * fit.errors[0]:
        return {"verdict": "outside", "suggested": findings.beyond(line, upward=centre > line.x[0]), "using": using}
    crossings = compared.crossings
    if curves.blocks is not None:  # the runs' own values may mix short runs with long ones, and cross less precisely
        crossings = crossings_by_size(curves.comparable(), change, compared.no_order)
    fit = fit.widened(np.array([shortfall(crossings, centre), 0]))  # the exponent's error stays as it is
    found = findings.fitted(near, fit, curves, names)
    if _crosses_elsewhere(found, change):
        return findings.bracketed(line, change, compared.curves) | {"using": using}
    dimension = layout.lattice_dimension(line.ds) or 1
    if found["gamma_over_nu"] - found["gamma_over_nu_err"] / 2 > (1 - SATURATED_DECAY) * dimension:
        # The susceptibility grows as n, so the order is complete at this point, and it is no continuous transition.
        found = findings.bracketed(line, change, compared.curves) if line.dips() else {"verdict": "unresolved"}
    elif first_order.is_near_tricritical(line, found):
        found = findings.bracketed(line, change, compared.curves)
    return {"using": using} | found


def _crosses_elsewhere(found: Finding, change: SignChange) -> bool:
    """Return whether the fit has wandered off to a place where the curves only touch, and has left their true crossing.

    The largest sizes cross between the two ends of `change`. The fitted crossing must lie there, within three errors.
    """
    known = np.flatnonzero(np.isfinite(found["window"]))
    crossing, error = found["crossing"][known[-1]], found["crossing_err"][known[-1]]
    return bool(crossing + 3 * error < np.exp(change.low) or crossing - 3 * error > np.exp(change.high))


def _bias_verdict(line: ParameterScan, compared: Comparison) -> str | None:
    """Return a verdict if fields or unequal sublattices may explain the apparent order, and otherwise None.

    Such an explicit bias gives one phase a non-zero order parameter, and η stays bounded in it. With two coexisting
    phases η grows with the size. So the order is real if 1 + η grows fast enough between the two largest sizes, at some
    point that looks ordered.

    Without η, the only sign of a real transition is a point at which the curves fall with the size while still well
    above their disordered value. That sign is also enough for a random model, because in random fields each instance
    picks one of the two phases and η stays small.
    """
    approaches_transition = compared.fades_from_some_order()
    if "eta" in line.mean and not (approaches_transition and "instance" in line.ds.dims):
        log_eta = np.log1p(line.table(line.mean["eta"]))
        exponents = (np.diff(log_eta, axis=0) / np.diff(np.log(line.sites))[:, None])[:, compared.trends.side > 0]
        exponents = exponents[np.isfinite(exponents).any(axis=1)]
        if exponents.size:
            return None if np.nanmax(exponents[-1]) > _COEXISTING else "no_symmetry"
    return None if approaches_transition else "needs_covariance"


def _without_crossing(line: ParameterScan, compared: Comparison) -> Finding:
    """Judge a line whose curves do not cross: it is ordered throughout, disordered throughout, or unresolved.

    The whole range is one phase only if no point has the opposite trend, and the trend shows at the end that is nearest
    to the other phase. There it must also be stronger than a correction to scaling. The suggested values continue the
    range towards the other phase.
    """
    side = int(np.sign(compared.trends.side.sum()))
    ends = line.extreme_points(most_ordered=side < 0)
    if not side or (compared.trends.side[ends] != side).any() or (compared.trends.side == -side).any():
        return {"verdict": "unresolved"}
    found: Finding = {"verdict": "unresolved"}
    if all(compared.exceeds_corrections(end) for end in ends):
        found["verdict"] = "ordered" if side > 0 else "disordered"
    if line.along in layout.CONTROLS:
        found["suggested"] = findings.beyond(line, upward=(side > 0) == (line.along == "temperature"))
    return found
