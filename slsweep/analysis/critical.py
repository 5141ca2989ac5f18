"""Locating phase transitions by finite-size scaling.

A line is the results at all sizes along one swept parameter, `along`, with the model's other parameters fixed, such as
its field or degree. x is the logarithm of `along`. Each line gets one of the `VERDICTS`, from the curves of a
dimensionless quantity that `using` names. `mean` is always `ds` averaged over the instances.

n is the number of sites, and o is the order parameter. η is the largest eigenvalue of the influence matrix, which stays
bounded inside one phase and grows with n where phases coexist.
"""

import hashlib
import pickle
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from slsweep.aliases import Reals
from slsweep.analysis import layout, structure
from slsweep.analysis.comparison import Comparison, ParameterScan
from slsweep.analysis.crossings import SATURATED_DECAY, SignChange, shortfall
from slsweep.analysis.curves import Curves
from slsweep.analysis.disorder import average_instances
from slsweep.analysis.scaling import WINDOW, ScalingFit, first_guess, fit_crossing, fit_growth, pair_crossings
from slsweep.errors import InputError
from slsweep.schema.parsing import suggestion

Finding = dict[str, Any]
"""The verdict on one line, and those variables of `transitions` that it has."""

VERDICTS = {
    "found": "found by the scaling fit",
    "bracketed": "the curves cross, but the grid is too coarse or the data too poor for a scaling fit",
    "drifting": "no transition is established: the curves cross, but the crossing keeps moving as the size grows",
    "disordered": "no transition in this range: order vanishes with size, even at its most ordered end",
    "ordered": "no transition in this range: order grows with size, even at its least ordered end",
    "outside": "no transition in this range: the crossings settle beyond it as the size grows",
    "unresolved": "the trend with size is too weak or too mixed to tell; add values, larger sizes or instances",
    "too_few_sizes": "locating a transition needs results for at least two sizes, or three from chi_sg",
    "one_instance": "one instance gives no disorder error; raise instances",
    "no_symmetry": "no transition to locate: the order parameter has no symmetry to break here",
    "needs_covariance": "the order parameter may have no symmetry to break here; add [covariance] to tell",
}
_NUMBERS = {
    "critical": "critical point",
    "critical_err": "standard error of the critical point, with the drift",
    "critical_drift": "part of that error which comes from corrections to scaling",
    "nu": "exponent ν: the critical window narrows as size^(-1/ν)",
    "nu_err": "standard error of ν",
    "gamma_over_nu": "exponent γ/ν: the susceptibility grows as size^(γ/ν)",
    "gamma_over_nu_err": "standard error of γ/ν",
    "binder_critical": "Binder cumulant at the transition",
    "xi_critical": "correlation length over the side, at the transition",
    "chi2": "misfit per point; above 1 the errors were scaled up",
}
# These are the only variables that are loaded from the store.
_READ = ("binder", "order2", "order4", "order_ratio", "xi", "structure_factor", "structure_factor_k")
_READ_TOO = ("magnetization", "chi_sg", "eta", "t_rel")
_SUGGESTIONS = 5  # the most values of the parameter that are suggested for the next run
_SUGGESTED_Z = 0.6  # around a fitted transition they reach this value of the largest size's scaling variable,
_WIDEST_SUGGESTION = 0.3  # but they lie no further than this from it in x
_COEXISTING = 0.25  # the least exponent with which η grows where two phases coexist; at a transition it is 1/3 or more
TWO_STATES = 0.635  # a Binder cumulant above this is within 5% of 2/3, which only two ordered states reach
_MEAN_FIELD_WINDOW = 0.5  # times 1/√n, this is the half-width of the critical window of a mean-field ferromagnet


def transitions(ds: xr.Dataset, along: str | None = None, using: str | None = None) -> xr.Dataset:
    """Locate the phase transition along a swept parameter, by finite-size scaling.

    No critical value or exponent of any model enters the fit.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep with `[equilibrium]` at two or more sizes. Four sizes are much better.
    along : str, optional
        The parameter to search along, among its positive values. By default it is β, the temperature or the fugacity.
    using : {"binder", "xi"}, optional
        Whether to use the Binder cumulant or, on a lattice, the correlation length over the side. By default the more
        precise one is taken, and it is checked against the other. If neither decides, the growth of ⟨o⁴⟩/⟨o²⟩ is
        tried, which works for any number of ordered states.

    Returns
    -------
    xarray.Dataset
        For each value of the other parameters, the `verdict`, and `critical` with `critical_err` in the units of
        `along`. They are NaN where the verdict says why. The exponents `nu`, `gamma_over_nu` and `z` refer to the side
        of a lattice, and to the number of sites of any other graph. `crossing` is where each size crosses the one
        below, `using` names the quantity that crossed, and `suggested` holds values to add next.

    References
    ----------
    Binder, for the cumulant. Cooper, Freedman and Preston, for the second-moment correlation length.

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
    found = [_located(ds.isel(row), mean.isel(row), along, using) for row in layout.rows(ds, others)]
    return _assemble(mean, along, others, found)


def _prepared(ds: xr.Dataset, along: str) -> tuple[xr.Dataset, xr.Dataset]:
    """Load the variables that are needed, at the positive values of `along`, and return them with their mean.

    The mean also gets flags that follow from the form of the model, and that `structure` explains: `symmetric`,
    `may_be_biased`, `one_dimensional`, `strength_diverges` and `strength_vanishes`.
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
        one_dimensional=structure.cutwidth_exponent(mean) < structure.BOUNDED_CUTWIDTH,
        strength_diverges=structure.strength_diverges(mean),
        strength_vanishes=structure.strength_vanishes(mean),
    )


def has_no_settled_crossing(ds: xr.Dataset, along: str, stalls: xr.DataArray) -> xr.DataArray:
    """Return, for each line, whether order sets in, but not as it does at a transition.

    Either the Binder curves cross and the crossing does not settle, or the line is marked in `stalls` and has no sign
    of a first-order transition. `stalls` marks the lines on which the cumulant somewhere comes near 2/3 but gets no
    nearer as the size grows.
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
    found = _remembered(hashlib.sha256(pickle.dumps((along, using, layout.from_function(ds), content))).digest())
    found.update(found or _locate(ds, mean, along, using))
    return found


def _locate(ds: xr.Dataset, mean: xr.Dataset, along: str, using: str | None) -> Finding:
    """Choose the quantities that can show a transition on one line, and return what they say.

    If the order parameter vanishes by symmetry, the choice is `using`. By default it is the Binder cumulant, checked
    against the correlation length where there is one. If these decide nothing and the cumulant never comes near 2/3,
    there may be more than two ordered states, so ⟨o⁴⟩/⟨o²⟩ is tried.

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
    if not by_moments or using:
        return _judge(line, using if by_moments and using else "chi_sg")
    found = _judge(line, "binder")
    if "xi" in mean and mean["xi"].notnull().any():
        found = _reconciled(found, _judge(line, "xi"))
    if found["verdict"] == "unresolved" and sizes > 2 and not (mean["binder"] > TWO_STATES).any():
        by_ratio = _judge(line, "order_ratio")
        found = found if by_ratio["verdict"] == "unresolved" else by_ratio
    return found


def _reconciled(by_binder: Finding, by_xi: Finding) -> Finding:
    """Combine the findings from the Binder cumulant and from the correlation length into one.

    If both give a critical point, a fitted one is preferred to a bracketed one, and then the more precise. Where they
    differ by more than two errors, the difference is added to the error. Otherwise an unresolved finding gives way to
    the other. Two different verdicts are unresolved if either claims a transition or order, and else the Binder
    cumulant's stands.
    """
    decided = [found for found in (by_binder, by_xi) if found["verdict"] != "unresolved"]
    located = [found for found in decided if "critical" in found]
    if len(located) == 2:
        best, other = sorted(located, key=lambda found: (found["verdict"] != "found", found["critical_err"]))
        best = {name: other[name] for name in ("binder_critical", "xi_critical") if name in other} | best
        apart = abs(best["critical"] - other["critical"])
        if apart > 2 * np.hypot(best["critical_err"], other["critical_err"]):
            best["critical_drift"] = np.hypot(best["critical_drift"], apart)
            best["critical_err"] = np.hypot(best["critical_err"], apart)
        return best
    verdicts = {found["verdict"] for found in decided}
    if len(verdicts) == 2 and (located or "ordered" in verdicts):
        return {"verdict": "unresolved"}
    return decided[0] if decided else by_binder


def _judge(line: ParameterScan, using: str) -> Finding:
    """Return what the dimensionless quantity `using` says of a line.

    Apparent order is first checked against a bias of the fields, and against graphs that can have no transition. Curves
    that cross and settle then get a scaling fit. Where the transition is of first order or the fit fails, the critical
    point is only bracketed between points of the grid.
    """
    compared = line.compare(using)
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
        return {"verdict": "unresolved", "using": using}  # only crossings that are seen to settle exclude a strip
    if change is None:
        return _without_crossing(line, compared) | {"using": using}
    if compared.fate in ("drifting", "unresolved"):
        return {"verdict": compared.fate, "using": using}
    near = line.near(change.guess)
    curves = near.dimensionless(using)
    fit = None if compared.fate == "first_order" else fit_crossing(curves, first_guess(compared.curves, change))
    if fit is None:
        return _bracketed(line, change, compared.curves) | {"using": using}
    centre = fit.scaling.centre
    if max(line.x[0] - centre, centre - line.x[-1]) > 2 * fit.errors[0]:
        return {"verdict": "outside", "suggested": _beyond(line, upward=centre > line.x[0]), "using": using}
    fit = fit.widened(np.array([shortfall(compared.crossings, centre), 0]))  # the exponent's error stays as it is
    found = _fitted(near, fit, curves, using)
    dimension = layout.lattice_dimension(line.ds) or 1
    if found["gamma_over_nu"] - found["gamma_over_nu_err"] > (1 - SATURATED_DECAY) * dimension:
        # The susceptibility grows as n, so the order is complete at this point, and it is no continuous transition.
        found = _bracketed(line, change, compared.curves) if line.dips() else {"verdict": "unresolved"}
    return found | {"using": using}


def _bias_verdict(line: ParameterScan, compared: Comparison) -> str | None:
    """Return the verdict if apparent order may be only a bias of the user's fields or sublattices, and else None.

    A bias gives one phase a non-zero order parameter, and η stays bounded in it. With two coexisting phases η grows
    with the size. So the order is real if 1 + η grows fast enough between the two largest sizes, at some point that
    looks ordered.

    Without η, the only sign of a real transition is a point at which order fades from well above none. That sign is
    also enough for a random model, because in random fields each instance picks one of the two phases and η stays
    small.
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
        found["suggested"] = _beyond(line, upward=(side > 0) == (line.along == "temperature"))
    return found


def _bracketed(line: ParameterScan, change: SignChange, curves: Curves) -> Finding:
    """Place the critical point midway in x between the two points that bracket the crossing, without a fit.

    The error combines half the bracket with the drift of the crossing with the size. Without a fit that drift is
    unknown, but a crossing lies within the critical window of the smaller of its two sizes. So the drift is taken as
    the mean-field window of the second largest size.
    """
    drift = _MEAN_FIELD_WINDOW / np.sqrt(curves.sites[np.isfinite(curves.values).any(axis=1)][-2])
    critical = np.exp((change.low + change.high) / 2)
    return {
        "verdict": "bracketed",
        "critical": critical,
        "critical_err": critical * np.hypot((change.high - change.low) / 2, drift),
        "critical_drift": critical * drift,
        "suggested": _new_values(line, np.linspace(change.low, change.high, _SUGGESTIONS + 2)[1:-1]),
    }


def _fitted(line: ParameterScan, fit: ScalingFit, curves: Curves, using: str) -> Finding:
    """Turn a scaling fit of `curves` into a finding, with the exponents of the susceptibility and of `t_rel`.

    The fit works in x and in powers of n. Errors in x become relative errors of the parameter, and on a lattice of
    dimension d the exponents are converted to powers of the side, with n = side^d.
    """
    scaling = fit.scaling
    centre_err, power_err = fit.errors
    dimension = layout.lattice_dimension(line.ds) or 1
    critical = np.exp(scaling.centre)
    nu = 1 / (scaling.power * dimension)
    gamma, gamma_err = dimension * np.array(fit_growth(line.susceptibility, fit))
    # The rows are x and its error. Curves of exponents have one size fewer than the line, so fill from the end.
    crossings = np.full((2, len(line.sites)), np.nan)
    crossings[:, -len(curves.sites) :] = pair_crossings(curves, scaling)
    # The next values should cover the middle of the largest size's window, and two errors of the critical point.
    reach = min(_WIDEST_SUGGESTION, max(_SUGGESTED_Z / abs(scaling.slope(line.sites)[-1]), 2 * centre_err))
    found = {
        "verdict": "found",
        "critical": critical,
        "critical_err": critical * centre_err,
        "critical_drift": critical * np.sqrt(max(0, fit.regression.systematic[0, 0])),
        "nu": nu,
        "nu_err": nu * power_err / scaling.power,
        "gamma_over_nu": gamma,
        "gamma_over_nu_err": gamma_err,
        "chi2": fit.regression.chi2,
        "crossing": line.at_every_size(np.exp(crossings[0])),
        "crossing_err": line.at_every_size(np.exp(crossings[0]) * crossings[1]),
        "window": line.at_every_size(WINDOW / abs(scaling.slope(line.sites))),
        "suggested": _new_values(line, scaling.centre + reach * np.linspace(-1, 1, _SUGGESTIONS)),
    }
    # These two undo the transformations of `ParameterScan.dimensionless`.
    if using == "binder":
        found["binder_critical"] = -np.expm1(-fit.height) / 1.5
    if using == "xi":
        found["xi_critical"] = np.sqrt(max(np.expm1(fit.height), 0)) / (2 * np.pi)
    if "t_rel" in line.ds:
        dims = _variant_dims(line.ds)
        z = [fit_growth(line.curves("t_rel", **variant).log(), fit) for variant in layout.rows(line.ds, dims)]
        found["z"], found["z_err"] = dimension * np.transpose(z).reshape(2, *(line.ds.sizes[dim] for dim in dims))
    return found


def _beyond(line: ParameterScan, upward: bool) -> Reals:
    """Suggest values that continue the range at one end, in steps of 1% to 15%."""
    steps = np.clip(np.ptp(line.x) / _SUGGESTIONS, 0.01, 0.15) * np.arange(1, _SUGGESTIONS + 1)
    return _new_values(line, line.x[-1] + steps if upward else line.x[0] - steps[::-1])


def _new_values(line: ParameterScan, wanted: Reals) -> Reals:
    """Turn evenly spaced values of x into values of the parameter that a user can add to the sweep file.

    Those within a third of a step of the present grid are dropped. The rest are rounded to the fewest decimals that
    resolve a third of a step, and padded with NaN to the length `_SUGGESTIONS`.
    """
    step = wanted[1] - wanted[0]
    values = np.exp(wanted[abs(wanted[:, None] - line.every_x).min(axis=1) > step / 3])
    short = [round(value, int(np.ceil(-np.log10(value * step / 3)))) for value in values]
    return np.pad(np.array(short, float), (0, _SUGGESTIONS - len(short)), constant_values=np.nan)


def _variant_dims(ds: xr.Dataset) -> list[str]:
    """Return the dimensions of the relaxation time that choose the dynamics and its settings."""
    return [str(dim) for dim in ds["t_rel"].dims if dim in layout.VARIANT_DIMS]


def _assemble(ds: xr.Dataset, along: str, others: list[str], found: list[dict[str, Any]]) -> xr.Dataset:
    """Build the Dataset that `transitions` returns, from the findings of all lines in C order over `others`.

    A number that a finding lacks becomes NaN.
    """
    sizes, shape = {**ds.sizes, "suggestion": _SUGGESTIONS}, [ds.sizes[dim] for dim in others]
    # Each variable has a long name, and the dimensions that it has besides `others`.
    described: dict[str, tuple[str, list[str]]] = {name: (text, []) for name, text in _NUMBERS.items()}
    described["crossing"] = "where this size crosses the one below", ["size"]
    described["crossing_err"] = "standard error of the crossing", ["size"]
    described["window"] = f"half-width of the fitted window, in the logarithm of {along}", ["size"]
    described["suggested"] = f"values of {along} to add next", ["suggestion"]
    if "t_rel" in ds:
        described["z"] = "exponent z: the relaxation time grows as size^z", _variant_dims(ds)
        described["z_err"] = "standard error of z", _variant_dims(ds)
    result = xr.Dataset(attrs={"along": along})
    for name, (text, inner) in described.items():
        blank = np.full([sizes[dim] for dim in inner], np.nan)
        values = np.reshape([row.get(name, blank) for row in found], (*shape, *blank.shape))
        result[name] = (*others, *inner), values, {"long_name": text}
    result["verdict"] = others, np.reshape([row["verdict"] for row in found], shape), {"long_name": "what was found"}
    used = np.reshape([row.get("using", "") for row in found], shape)
    result["using"] = others, used, {"long_name": "the quantity whose curves were compared"}
    return result.assign_coords({name: c for name, c in ds.coords.items() if set(c.dims) <= set(result.dims)})
