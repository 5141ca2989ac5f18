"""The regime of Glauber dynamics at each parameter point."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import ndtri

from slsweep.analysis import layout
from slsweep.analysis.curves import Reals
from slsweep.analysis.disorder import average_instances
from slsweep.analysis.growth import Growth, growth
from slsweep.analysis.symmetry import has_symmetry, may_be_lopsided
from slsweep.analysis.theory import proof

REGIMES = ("proved_fast", "fast", "critical", "slow", "unresolved")

Mask = NDArray[np.bool_]

_FLAT = 0.15  # an exponent that cannot be told from bounded or logarithmic growth
_STRAIGHT = 0.1  # the bend of a power law, as a share of its exponent; exp(n^(1/3)) has a third
_EVIDENCE = {
    "t_rel": "the relaxation time",
    "eta": "1 + η",
    "susceptibility": "sites times the squared order parameter",
    "binder": "1/(2/3 - Binder cumulant)",
    "t_mix": "the upper bound on the mixing time",
}
_READ = (
    *(name + end for name in ("t_rel", "binder", "order2", "order4", "magnetization") for end in ("", "_err")),
    *("eta", "eta_lower", "eta_upper", "gap", "gap_upper", "gap_lower", "uniqueness_ratio"),
    *("t_mix_lower", "t_mix_upper"),
)


def regimes(ds: xr.Dataset) -> xr.Dataset:
    """`regime` is `proved_fast`, `fast`, `critical`, `slow` or `unresolved` for each parameter point.

    `theorem` names the proof and `evidence` the reason. Each `X_exponent` is d log X / d log n over the largest
    sizes, and `X_bend` is how that exponent itself changes with log n.
    """
    layout.check_dataset(ds)
    dims = layout.parameter_dims(ds)
    grid = xr.DataArray(np.zeros([ds.sizes[dim] for dim in dims]), {dim: ds[dim] for dim in dims}, dims)
    read = layout.with_size(ds)
    # From one start, a chain can mix quickly and yet have a metastable phase.
    unread = () if layout.mixing_key(ds, "start") == "worst" else ("t_mix_upper",)
    read = _glauber(read.drop_vars([name for name in read if name not in _READ or name in unread])).compute()

    def flat(values: xr.DataArray) -> NDArray:
        return values.broadcast_like(grid).transpose(*dims).values.ravel()

    mean = average_instances(read)
    grown, symmetric = _growths(mean, grid), flat(has_symmetry(mean))
    biased = ~symmetric & (layout.word(ds, "order_parameter") == "magnetization")
    lopsided = flat(may_be_lopsided(mean))
    theorem = flat(proof(read))
    regime, evidence = _decide(theorem != "", _signs(grown, symmetric, biased, lopsided))

    columns = {
        "regime": (regime, "regime of Glauber dynamics"),
        "evidence": (evidence, "reason for the regime"),
        "theorem": (theorem, "theorem that proves fast mixing"),
    }
    for name, text in _EVIDENCE.items():
        for part, what in (("exponent", "growth exponent"), ("bend", "bend in the growth")):
            measured = getattr(grown[name], part)
            columns[f"{name}_{part}"] = measured.value, f"{what} of {text}"
            columns[f"{name}_{part}_err"] = measured.error, f"standard error of the {what} of {text}"
    result = xr.Dataset({k: (dims, v.reshape(grid.shape), {"long_name": text}) for k, (v, text) in columns.items()})
    return result.assign_coords({name: c for name, c in ds.coords.items() if set(c.dims) <= set(dims)})


def _glauber(ds: xr.Dataset) -> xr.Dataset:
    """Glauber dynamics has no settings, so any position along those serves."""
    if "dynamics" not in ds.coords:
        return ds
    if "glauber" not in ds["dynamics"].values:
        return ds.drop_vars(["t_rel", "t_rel_err", "t_mix_lower", "t_mix_upper"], errors="ignore")
    ds = ds.sel(dynamics="glauber") if "dynamics" in ds.dims else ds
    return ds.isel(dict.fromkeys(layout.VARIANT_DIMS, 0), missing_dims="ignore")


def _growths(mean: xr.Dataset, grid: xr.DataArray) -> dict[str, Growth]:
    shape = grid.expand_dims(size=mean.sizes["size"], axis=-1)

    def table(name: str, missing: float = np.nan) -> Reals:
        values = mean[name].variable if name in mean.variables else xr.Variable((), missing)
        return values.set_dims(dict(shape.sizes)).values.reshape(-1, mean.sizes["size"]).astype(float)

    sites, gap = table("n_sites"), table("gap")
    exact = gap > 0
    t_rel = np.where(exact, 1 / np.where(exact, gap, 1), table("t_rel"))
    eta_err = np.maximum((table("eta_upper") - table("eta_lower")) / (2 * ndtri(0.975)), table("eta_err", 0))
    room = 2 / 3 - table("binder")
    room[room < 1e-9] = np.nan
    return {
        "t_rel": growth(sites, t_rel, np.where(exact & ("n_instances" not in mean.coords), 0, table("t_rel_err"))),
        "eta": growth(sites, 1 + table("eta"), eta_err),
        "susceptibility": growth(sites, sites * table("order2"), sites * table("order2_err")),
        "binder": growth(sites, 1 / room, table("binder_err") / room**2),
        "t_mix": growth(sites, table("t_mix_upper"), np.zeros_like(sites)),
        "t_mix_lower": growth(sites, table("t_mix_lower"), np.zeros_like(sites)),
        "bottleneck": growth(sites, 1 / np.maximum(table("gap_upper"), 1e-300), np.zeros_like(sites)),
    }


def _levels_off(grown: Growth) -> Mask:
    flat = (grown.exponent.high < _FLAT) & (grown.bend.low < _STRAIGHT / 2)
    falling = (grown.exponent.high < 2.5 * _FLAT) & (grown.bend.high < -0.4 * abs(grown.exponent.value))
    return grown.complete & (flat | falling)


def _is_power(grown: Growth) -> Mask:
    room = _STRAIGHT * grown.exponent.value
    straight = (abs(grown.bend.value) < room + grown.bend.error) & (grown.bend.error < room)
    return grown.complete & (grown.exponent.low > _FLAT) & straight


def _signs(grown: dict[str, Growth], symmetric: Mask, biased: Mask, lopsided: Mask) -> dict[tuple[str, str], Mask]:
    """Where each piece of evidence speaks for a regime.

    Where the sublattices may be `lopsided`, an imbalance needs no second phase, so η must show one.
    """
    time, eta, moment, binder = (grown[name] for name in ("t_rel", "eta", "susceptibility", "binder"))
    ordering, melting = symmetric & (binder.exponent.low > _FLAT), symmetric & (binder.exponent.high < -_FLAT)
    coexisting = eta.complete & (eta.exponent.low > 0.9) & (eta.exponent.value > 0.95) & (eta.bend.high > -0.02)
    # Equilibrium does not see a metastable phase, which a field can leave behind. Only a mixing bound rules it out.
    unhindered = ~(grown["t_mix_lower"].exponent.value > 0.5) & (
        ~biased | (grown["t_mix"].complete & (grown["t_mix"].exponent.value < 2.5 * _FLAT))
    )
    scale_free = ~ordering & ~melting
    steady_binder = symmetric & (binder.exponent.error < _FLAT / 2)
    return {
        ("slow", "t_rel grows faster than a power"): (time.exponent.low > 0.5)
        & (time.bend.low > _STRAIGHT * time.exponent.value),
        ("slow", "η and the bottleneck grow like the sites"): coexisting
        & ~melting
        & (grown["bottleneck"].exponent.value > 0.95),
        ("slow", "order grows with size"): ordering
        & binder.complete
        & (moment.exponent.low > 0.6)
        & (~lopsided | (eta.exponent.low > 0.6)),
        ("critical", "t_rel grows as a power"): _is_power(time) & scale_free,
        ("critical", "η grows as a power"): _is_power(eta) & scale_free & (eta.exponent.high < 0.95),
        ("critical", "the susceptibility grows as a power"): _is_power(moment)
        & scale_free
        & steady_binder
        & (moment.exponent.high < 0.95),
        ("fast", "t_rel levels off"): _levels_off(time) & unhindered,
        ("fast", "η levels off"): _levels_off(eta) & unhindered & ~(time.exponent.low > 2.5 * _FLAT),
        ("fast", "the susceptibility levels off"): _levels_off(moment)
        & symmetric
        & unhindered
        & ~(time.exponent.low > 2.5 * _FLAT),
    }


def _decide(proved: Mask, signs: dict[tuple[str, str], Mask]) -> tuple[NDArray[np.str_], NDArray[np.str_]]:
    """A proof settles it. Otherwise all the evidence that speaks must agree."""
    kinds = sorted({regime for regime, _ in signs})
    votes = [np.any([mask for (regime, _), mask in signs.items() if regime == kind], axis=0) for kind in kinds]
    split = np.sum(votes, axis=0) > 1
    regime = np.select([proved, split, *votes], ["proved_fast", "unresolved", *kinds], "unresolved")
    reasons = ["a theorem applies at every size", "the evidence disagrees", *(reason for _, reason in signs)]
    return regime, np.select([proved, split, *signs.values()], reasons, "the sizes are too few, too small or too noisy")
