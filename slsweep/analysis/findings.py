"""The numbers that `transitions` reports for a line, and the Dataset that holds those of all lines.

A line is the results at all sizes along one swept parameter, and x is the logarithm of that parameter. n is the number
of sites. The drift is the part of an error that is not sampling noise, and comes from corrections to scaling.
"""

from typing import Any

import numpy as np
import xarray as xr

from slsweep.aliases import Reals
from slsweep.analysis import layout
from slsweep.analysis.comparison import ParameterScan
from slsweep.analysis.crossings import SignChange
from slsweep.analysis.curves import Curves, root_mean_square
from slsweep.analysis.scaling import WINDOW, ScalingFit, fit_growth, pair_crossings

Finding = dict[str, Any]
"""The verdict on one line, and those variables of `transitions` that it has."""

_NUMBERS = {
    "critical": "critical point",
    "critical_err": "standard error of the critical point, with the drift",
    "critical_drift": "part of that error which comes from corrections to scaling",
    "nu": "exponent ν: the critical window narrows as size^(-1/ν)",
    "nu_err": "standard error of ν",
    "gamma_over_nu": "exponent γ/ν: the susceptibility grows as size^(γ/ν)",
    "gamma_over_nu_err": "standard error of γ/ν",
    "latent_heat": "jump of the energy per site at a first-order transition, or of the density for hardcore",
    "latent_heat_err": "standard error of the latent heat",
    "binder_critical": "Binder cumulant at the transition",
    "xi_critical": "correlation length over the side, at the transition",
    "chi2": "misfit per point; above 1 the errors were scaled up",
}
_SUGGESTIONS = 5  # the most values of the parameter that are suggested for the next run
_SUGGESTED_Z = 0.6  # around a fitted transition they reach this value of the largest size's scaling variable,
_WIDEST_SUGGESTION = 0.3  # but they lie no further than this from it in x
_MEAN_FIELD_WINDOW = 0.5  # times 1/√n, this is the half-width of the critical window of a mean-field ferromagnet


def bracketed(line: ParameterScan, change: SignChange, curves: Curves) -> Finding:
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


def fitted(line: ParameterScan, fit: ScalingFit, curves: Curves, names: list[str]) -> Finding:
    """Turn a scaling fit into a finding, with the exponents of the susceptibility and of `t_rel`.

    `names` lists the fitted quantities, and `curves` are those of the first.

    The fit works in x and in powers of n. Errors in x become relative errors of the parameter, and on a lattice of
    dimension d the exponents are converted to powers of the side, with n = side^d.
    """
    scaling = fit.scaling
    systematic = np.sqrt(max(0, fit.regression.systematic[0, 0]))
    found = located(line, scaling.centre, _noise_by_size(line, fit, curves), systematic)
    power_err = fit.errors[1]
    dimension = layout.lattice_dimension(line.ds) or 1
    nu = 1 / (scaling.power * dimension)
    gamma, gamma_err = dimension * np.array(fit_growth(line.susceptibility, fit))
    # The rows are x and its error. Curves of exponents have one size fewer than the line, so fill from the end.
    crossings = np.full((2, len(line.sites)), np.nan)
    crossings[:, -len(curves.sites) :] = pair_crossings(curves, scaling)
    # The next values should cover the middle of the largest size's window, and two errors of the critical point.
    reach = max(_SUGGESTED_Z / abs(scaling.slope(line.sites)[-1]), 2 * found["critical_err"] / found["critical"])
    found |= {
        "verdict": "found",
        "using": "+".join(names),
        "nu": nu,
        "nu_err": nu * power_err / scaling.power,
        "gamma_over_nu": gamma,
        "gamma_over_nu_err": gamma_err,
        "chi2": fit.regression.chi2,
        "crossing": line.at_every_size(np.exp(crossings[0])),
        "crossing_err": line.at_every_size(np.exp(crossings[0]) * crossings[1]),
        "window": line.at_every_size(WINDOW / abs(scaling.slope(line.sites))),
        "suggested": around(line, scaling.centre, reach),
    }
    # These two undo the transformations of `ParameterScan.dimensionless`.
    heights = dict(zip(names, fit.heights, strict=True))
    if "binder" in heights:
        found["binder_critical"] = -np.expm1(-heights["binder"]) / 1.5
    if "xi" in heights:
        found["xi_critical"] = np.sqrt(max(np.expm1(heights["xi"]), 0)) / (2 * np.pi)
    if "t_rel" in line.ds:
        dims = _variant_dims(line.ds)
        z = [fit_growth(line.curves("t_rel", **variant).log(), fit) for variant in layout.rows(line.ds, dims)]
        found["z"], found["z_err"] = dimension * np.transpose(z).reshape(2, *(line.ds.sizes[dim] for dim in dims))
    return found


def _noise_by_size(line: ParameterScan, fit: ScalingFit, curves: Curves) -> Reals:
    """Return the error in x_c from the noise of each of the line's sizes.

    A curve of exponents comes from two sizes and shares its noise with the next curve. The noise of all is then divided
    among the larger sizes of the pairs, in proportion to what each curve alone would give.
    """
    noise = fit.noise_by_size(curves.sites)
    if len(curves.sites) == len(line.sites):
        return noise
    return np.append(0, noise * root_mean_square(fit.regression.noise[0]) / np.linalg.norm(noise))


def located(line: ParameterScan, centre: float, noise: Reals, drift: float) -> Finding:
    """Return the critical point at x = `centre` with its errors, from the `noise` of each size and the `drift` in x.

    Exact values carry errors only to stand for their misfit, which no sampling would shrink, so those count as drift.
    """
    critical = np.exp(centre)
    return {
        "critical": critical,
        "critical_err": critical * np.linalg.norm([*noise, drift]),
        "critical_drift": critical * np.linalg.norm([*noise[line.is_exact], drift]),
        "critical_noise": line.at_every_size(critical * np.where(line.is_exact, 0, noise)),
    }


def around(line: ParameterScan, centre: float, reach: float) -> Reals:
    """Suggest values on both sides of x = `centre`, as far as `reach` but no further than `_WIDEST_SUGGESTION`."""
    return _new_values(line, centre + min(reach, _WIDEST_SUGGESTION) * np.linspace(-1, 1, _SUGGESTIONS))


def beyond(line: ParameterScan, upward: bool) -> Reals:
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


def assemble(ds: xr.Dataset, along: str, others: list[str], found: list[Finding]) -> xr.Dataset:
    """Build the Dataset that `transitions` returns, from the findings of all lines in C order over `others`.

    A number that a finding lacks becomes NaN.
    """
    sizes, shape = {**ds.sizes, "suggestion": _SUGGESTIONS}, [ds.sizes[dim] for dim in others]
    # Each variable has a long name, and the dimensions that it has besides `others`.
    described: dict[str, tuple[str, list[str]]] = {name: (text, []) for name, text in _NUMBERS.items()}
    described["critical_noise"] = "part of that error which comes from the sampling noise of this size", ["size"]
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
    result["using"] = others, used, {"long_name": "the quantities whose curves were compared"}
    return result.assign_coords({name: c for name, c in ds.coords.items() if set(c.dims) <= set(result.dims)})
