"""Transitions along one parameter, for each value of the others."""

import hashlib
import pickle
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from slsweep.analysis import layout
from slsweep.analysis.crossings import SignChange, bracket, fades_from_some_order, sides
from slsweep.analysis.curves import Curves, Reals
from slsweep.analysis.disorder import average_instances, binder_influence
from slsweep.analysis.scaling import WINDOW, ScalingFit, first_guess, fit_crossing, fit_growth, pair_crossings
from slsweep.analysis.symmetry import has_symmetry, may_be_lopsided
from slsweep.errors import InputError

_NO_ORDER, _FULL_ORDER = 0.05, 3.0  # of the stretched curves: within 5% of either end
_COEXISTING = 0.25  # the least exponent with which η grows in an ordered phase; at a transition it is 1/3 or more

VERDICTS = {
    "found": "found by the scaling fit",
    "bracketed": "the curves cross, but the grid is too coarse or the data too poor for a scaling fit",
    "disordered": "no transition in this range: order fades with size wherever a trend shows",
    "ordered": "no transition in this range: order grows with size wherever a trend shows",
    "outside": "no transition in this range: the crossings drift out of it as the size grows",
    "unresolved": "too little trend with size stands out from the noise; add values, larger sizes or instances",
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
    "chi2": "misfit per point; above 1 the errors were scaled up",
}
_READ = ("binder", "order2", "order4", "magnetization", "chi_sg", "eta", "t_rel")
_SUGGESTIONS = 5


def transitions(ds: xr.Dataset, along: str | None = None) -> xr.Dataset:
    """Locate the transition along a swept parameter: by default β, temperature or fugacity.

    `critical` is in that parameter's units, and NaN where `verdict` says why there is none. The exponents `nu`,
    `gamma_over_nu` and `z` refer to the side of a lattice, and to the number of sites of any other graph.
    `crossing` is where each size crosses the one below, and `suggested` holds values to add next.
    """
    layout.check_dataset(ds)
    along = layout.control(ds, along)
    if "chi_sg" not in ds:
        layout.require(ds, "binder", "equilibrium")
    names = [name + end for name in _READ for end in ("", "_err")]
    ds = layout.ascending(layout.with_size(ds[[name for name in names if name in ds]]), along)
    if not (positive := ds[along].values > 0).any():
        raise InputError(f"a transition is searched for among the positive values of {along}, and there are none")
    ds = ds.isel({along: positive}).compute()
    others = [dim for dim in layout.parameter_dims(ds) if dim != along]
    mean = average_instances(ds)
    mean = mean.assign(symmetric=has_symmetry(mean), lopsided=may_be_lopsided(mean))
    found = [_Row(ds.isel(row), mean.isel(row), along).located() for row in layout.rows(ds, others)]
    return _assemble(mean, along, others, found)


@lru_cache(maxsize=256)
def _remembered(digest: bytes) -> dict[str, Any]:
    """What was found in the row with this content. A report asks for the same row in many of its figures."""
    return {}


class _Row:
    """The curves of one value of the other parameters. `mean` is `ds` averaged over instances."""

    def __init__(self, ds: xr.Dataset, mean: xr.Dataset, along: str) -> None:
        self.ds, self.mean, self.along = ds, mean, along
        self.x = np.log(ds[along].values.astype(float))
        self.dimension = layout.LATTICE_DIMENSIONS.get(layout.word(ds, "graph"), 1)
        self.by_binder = bool(mean["symmetric"].values.all()) and "binder" in ds
        # Three sublattices have a complex order parameter, whose Binder cumulant is 1/3 without order.
        self.no_order = np.log(2) if layout.word(ds, "order_parameter") == "three_sublattice" else 0

    @cached_property
    def sites(self) -> Reals:
        sites = self.mean["n_sites"].broadcast_like(self.mean["size"])
        return sites.max([dim for dim in sites.dims if dim != "size"]).values.astype(float)

    def located(self) -> dict[str, Any]:
        content = sorted((name, v.dims, v.values.copy()) for name, v in self.ds.variables.items())
        found = _remembered(hashlib.sha256(pickle.dumps((self.along, layout.from_function(self.ds), content))).digest())
        found.update(found or self.locate())
        return found

    def curves(self, name: str, **variant: int) -> Curves:
        values, errors = (self.mean[key][variant].transpose("size", self.along).values for key in (name, f"{name}_err"))
        if "instance" not in self.ds.dims:
            return Curves(self.x, self.sites, values, errors)
        each = binder_influence(self.ds) if name == "binder" else self.ds[name][variant]
        pulls = each.transpose("size", self.along, "instance").values
        pulls = np.where(np.isfinite(pulls), pulls, np.nan)
        return Curves(self.x, self.sites, values, errors, pulls - pulls.mean(axis=-1, keepdims=True))

    def obstacle(self) -> str | None:
        if not self.by_binder and layout.word(self.ds, "order_parameter") != "overlap":
            if self.mean["symmetric"].all():
                layout.require(self.ds, "binder", "equilibrium")
            return "no_symmetry"
        if not self.by_binder and "chi_sg" not in self.ds:
            return "needs_covariance"
        measured = self.mean["binder" if self.by_binder else "chi_sg"].notnull().any(self.along)
        if measured.sum() < (2 if self.by_binder else 3):
            return "too_few_sizes"
        return "one_instance" if self.ds.sizes.get("instance") == 1 else None

    def locate(self) -> dict[str, Any]:
        if verdict := self.obstacle():
            return {"verdict": verdict}
        # Both run from 0 without order to 1 with it, and do not depend on the size at a transition.
        curves = (self.curves("binder").scaled(1.5) if self.by_binder else self.curves("chi_sg").growth()).stretched()
        side, trend = sides(curves, self.no_order)
        if (side > 0).any() and self.mean["lopsided"].values.any() and (verdict := self.lopsided(curves, side)):
            return {"verdict": verdict}
        between = bracket(self.x, side, trend)
        if between is None:
            ordered = side.sum() > 0
            # Points deep in the opposite phase, none with a trend, may lie beyond a transition that the grid skipped.
            deep = curves.values[-1] < self.no_order + _NO_ORDER if ordered else curves.values[-1] > _FULL_ORDER
            if not side.any() or (deep.any() and not side[deep].any()):
                return {"verdict": "unresolved"}
            upward = ordered == (self.along == "temperature")
            beyond = {"suggested": self.beyond(upward)} if self.along in layout.CONTROLS else {}
            return {"verdict": "ordered" if ordered else "disordered", **beyond}
        fit = fit_crossing(curves, first_guess(curves, between))
        if fit is None:
            return self.bracketed(between, curves)
        if not self.x[0] < fit.scaling.centre < self.x[-1]:
            return {"verdict": "outside", "suggested": self.beyond(fit.scaling.centre > self.x[0])}
        return self.fitted(fit, curves)

    def lopsided(self, curves: Curves, side: NDArray[np.int_]) -> str | None:
        """Unequal sublattices look ordered in one phase. It takes two for η to grow with the size."""
        if "eta" in self.mean:
            eta = self.mean["eta"].transpose("size", self.along).values
            exponents = Curves(self.x, self.sites, 1 + eta, np.zeros_like(eta)).growth().largest()[side > 0]
            if np.isfinite(exponents).any():
                return None if np.nanmax(exponents) > _COEXISTING else "no_symmetry"
        return None if fades_from_some_order(curves, side, self.no_order) else "needs_covariance"

    def bracketed(self, between: SignChange, curves: Curves) -> dict[str, Any]:
        """Without a fit the drift is unknown. A crossing lies within the critical window, about 1/√n wide."""
        low, high = self.x[between.left], self.x[between.right]
        drift = 0.5 / np.sqrt(curves.sites[np.isfinite(curves.values).any(axis=1)][-2])
        critical = np.exp((low + high) / 2)
        return {
            "verdict": "bracketed",
            "critical": critical,
            "critical_err": critical * np.hypot((high - low) / 2, drift),
            "critical_drift": critical * drift,
            "suggested": self.fresh(np.linspace(low, high, _SUGGESTIONS + 2)[1:-1]),
        }

    def fitted(self, fit: ScalingFit, curves: Curves) -> dict[str, Any]:
        scaling, (centre_err, power_err) = fit.scaling, fit.errors
        critical, nu = np.exp(scaling.centre), 1 / (scaling.power * self.dimension)
        moment = self.curves("order2").scaled(self.sites[:, None]) if self.by_binder else self.curves("chi_sg")
        gamma, gamma_err = self.dimension * np.array(fit_growth(moment.log(), fit))
        crossings = np.full((2, len(self.sites)), np.nan)
        crossings[:, -len(curves.sites) :] = pair_crossings(curves, scaling)
        reach = min(0.3, max(0.6 / abs(scaling.slope(self.sites)[-1]), 2 * centre_err))
        found = {
            "verdict": "found",
            "critical": critical,
            "critical_err": critical * centre_err,
            "critical_drift": critical * np.sqrt(max(0, fit.regression.systematic[0, 0])),
            "nu": nu,
            "nu_err": nu * power_err / scaling.power,
            "gamma_over_nu": gamma,
            "gamma_over_nu_err": gamma_err,
            "binder_critical": -np.expm1(-fit.height) / 1.5 if self.by_binder else np.nan,
            "chi2": fit.regression.chi2,
            "crossing": np.exp(crossings[0]),
            "crossing_err": np.exp(crossings[0]) * crossings[1],
            "window": WINDOW / abs(scaling.slope(self.sites)),
            "suggested": self.fresh(scaling.centre + reach * np.linspace(-1, 1, _SUGGESTIONS)),
        }
        if "t_rel" in self.ds:
            variants = _variant_dims(self.ds)
            z = [fit_growth(self.curves("t_rel", **variant).log(), fit) for variant in layout.rows(self.ds, variants)]
            shape = [self.ds.sizes[dim] for dim in variants]
            found["z"], found["z_err"] = self.dimension * np.transpose(z).reshape(2, *shape)
        return found

    def beyond(self, upward: bool) -> Reals:
        step = np.clip(np.ptp(self.x) / _SUGGESTIONS, 0.01, 0.15) * np.arange(1, _SUGGESTIONS + 1)
        return self.fresh(self.x[-1] + step if upward else self.x[0] - step[::-1])

    def fresh(self, wanted: Reals) -> Reals:
        """Evenly spaced values of x as short numbers in the file's units, without those that the grid nearly has."""
        step = wanted[1] - wanted[0]
        values = np.exp(wanted[abs(wanted[:, None] - self.x).min(axis=1) > step / 3])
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
    return result.assign_coords({name: c for name, c in ds.coords.items() if set(c.dims) <= set(result.dims)})
