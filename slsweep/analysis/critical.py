"""Transitions along one parameter, for each value of the others."""

import hashlib
import pickle
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from slsweep.analysis import layout, structure
from slsweep.analysis.comparison import Comparison, Line
from slsweep.analysis.crossings import SATURATED_DECAY, SignChange, shortfall
from slsweep.analysis.curves import Curves, Reals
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
_READ = ("binder", "order2", "order4", "order_ratio", "xi", "structure_factor", "structure_factor_k")
_READ_TOO = ("magnetization", "chi_sg", "eta", "t_rel")
_SUGGESTIONS = 5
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
    """Load what is needed, and return it with its average over instances and what the model's form says."""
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
    )


def has_no_settled_crossing(ds: xr.Dataset, along: str, stalls: xr.DataArray) -> xr.DataArray:
    """Return, for each value of the other parameters, whether order sets in, but not as it does at a transition.

    Either the Binder curves cross and the crossing does not settle, or the cumulant `stalls` near 2/3 somewhere along
    the line without the signs of a first-order transition.
    """
    ds, mean = _prepared(ds, along)
    others = [dim for dim in layout.parameter_dims(ds) if dim != along]
    found = []
    for row in layout.rows(ds, others):
        line = Line(ds.isel(row), mean.isel(row), along, "order2")
        fate = line.compare("binder").fate if len(line.sites) > 1 else "settles"
        found.append(fate in ("drifting", "unresolved") or (bool(stalls[row]) and fate != "first_order"))
    return xr.DataArray(np.reshape(found, [ds.sizes[dim] for dim in others]), dims=others)


@lru_cache(maxsize=256)
def _remembered(digest: bytes) -> Finding:
    """Return the finding for the line with this content, empty at first. A report asks for it in many figures."""
    return {}


def _located(ds: xr.Dataset, mean: xr.Dataset, along: str, using: str | None) -> Finding:
    content = sorted((name, v.dims, v.values.copy()) for name, v in ds.variables.items())
    found = _remembered(hashlib.sha256(pickle.dumps((along, using, layout.from_function(ds), content))).digest())
    found.update(found or _locate(ds, mean, along, using))
    return found


def _locate(ds: xr.Dataset, mean: xr.Dataset, along: str, using: str | None) -> Finding:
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
    line = Line(ds, mean, along, moment)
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
    """Take the better of two findings, and widen its error or withhold it if the other disagrees."""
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


def _judge(line: Line, using: str) -> Finding:
    """Return what one dimensionless quantity says of a line."""
    compared = line.compare(using)
    side, change = compared.trends.side, compared.change
    if (side > 0).any() and line.mean["may_be_biased"].any() and (verdict := _bias_verdict(line, compared)):
        return {"verdict": verdict}
    if line.mean["one_dimensional"].all():  # a bounded cutwidth rules out every transition
        verdict = "drifting" if (side > 0).any() else "disordered" if side.any() else "unresolved"
        return {"verdict": verdict, "using": using}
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
        return {"verdict": "outside", "suggested": _beyond(line, centre > line.x[0]), "using": using}
    fit = fit.widened(np.array([shortfall(compared.crossings, centre), 0]))
    found = _fitted(near, fit, curves, using)
    if found["gamma_over_nu"] - found["gamma_over_nu_err"] > (1 - SATURATED_DECAY) * (
        layout.lattice_dimension(line.ds) or 1
    ):
        # The order is complete at this point, so it is no continuous transition.
        found = _bracketed(line, change, compared.curves) if line.dips() else {"verdict": "unresolved"}
    return found | {"using": using}


def _bias_verdict(line: Line, compared: Comparison) -> str | None:
    """Return the verdict if apparent order may be only a bias of the user's fields or sublattices, and else None.

    A bias gives one phase a non-zero order parameter, and η stays bounded in it. With two coexisting phases η grows
    with the size. Random fields are an exception, since each instance picks one of the two phases.
    """
    approaches_transition = compared.fades_from_some_order()
    if "eta" in line.mean and not (approaches_transition and "instance" in line.ds.dims):
        logs = np.log1p(line.table(line.mean["eta"]))
        exponents = (np.diff(logs, axis=0) / np.diff(np.log(line.sites))[:, None])[:, compared.trends.side > 0]
        exponents = exponents[np.isfinite(exponents).any(axis=1)]
        if exponents.size:
            return None if np.nanmax(exponents[-1]) > _COEXISTING else "no_symmetry"
    return None if approaches_transition else "needs_covariance"


def _without_crossing(line: Line, compared: Comparison) -> Finding:
    """The whole range is one phase only if the trend shows at the end that is nearest to the other phase."""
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


def _bracketed(line: Line, change: SignChange, curves: Curves) -> Finding:
    """Without a fit the drift is unknown, but a crossing lies within the critical window of its smaller size."""
    drift = _MEAN_FIELD_WINDOW / np.sqrt(curves.sites[np.isfinite(curves.values).any(axis=1)][-2])
    critical = np.exp((change.low + change.high) / 2)
    return {
        "verdict": "bracketed",
        "critical": critical,
        "critical_err": critical * np.hypot((change.high - change.low) / 2, drift),
        "critical_drift": critical * drift,
        "suggested": _new_values(line, np.linspace(change.low, change.high, _SUGGESTIONS + 2)[1:-1]),
    }


def _fitted(line: Line, fit: ScalingFit, curves: Curves, using: str) -> Finding:
    scaling = fit.scaling
    centre_err, power_err = fit.errors
    dimension = layout.lattice_dimension(line.ds) or 1
    critical = np.exp(scaling.centre)
    nu = 1 / (scaling.power * dimension)
    gamma, gamma_err = dimension * np.array(fit_growth(line.susceptibility, fit))
    crossings = np.full((2, len(line.sites)), np.nan)
    crossings[:, -len(curves.sites) :] = pair_crossings(curves, scaling)
    # The next values should cover the middle of the largest size's window, and two errors of the critical point.
    reach = min(0.3, max(0.6 / abs(scaling.slope(line.sites)[-1]), 2 * centre_err))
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
    if using == "binder":
        found["binder_critical"] = -np.expm1(-fit.height) / 1.5
    if using == "xi":
        found["xi_critical"] = np.sqrt(max(np.expm1(fit.height), 0)) / (2 * np.pi)
    if "t_rel" in line.ds:
        dims = _variant_dims(line.ds)
        z = [fit_growth(line.curves("t_rel", **variant).log(), fit) for variant in layout.rows(line.ds, dims)]
        found["z"], found["z_err"] = dimension * np.transpose(z).reshape(2, *(line.ds.sizes[dim] for dim in dims))
    return found


def _beyond(line: Line, upward: bool) -> Reals:
    """Suggest values that continue the range at one end, in steps of 1% to 15%."""
    steps = np.clip(np.ptp(line.x) / _SUGGESTIONS, 0.01, 0.15) * np.arange(1, _SUGGESTIONS + 1)
    return _new_values(line, line.x[-1] + steps if upward else line.x[0] - steps[::-1])


def _new_values(line: Line, wanted: Reals) -> Reals:
    """Turn evenly spaced values of x into short numbers in the file's units, without those that the grid nearly has."""
    step = wanted[1] - wanted[0]
    values = np.exp(wanted[abs(wanted[:, None] - line.every_x).min(axis=1) > step / 3])
    short = [round(value, int(np.ceil(-np.log10(value * step / 3)))) for value in values]
    return np.pad(np.array(short, float), (0, _SUGGESTIONS - len(short)), constant_values=np.nan)


def _variant_dims(ds: xr.Dataset) -> list[str]:
    return [str(dim) for dim in ds["t_rel"].dims if dim in layout.VARIANT_DIMS]


def _assemble(ds: xr.Dataset, along: str, others: list[str], found: list[dict[str, Any]]) -> xr.Dataset:
    sizes, shape = {**ds.sizes, "suggestion": _SUGGESTIONS}, [ds.sizes[dim] for dim in others]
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
