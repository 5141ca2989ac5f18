"""The line of de Almeida and Thouless for SK, from the sampled magnetisations m_i of the sites.

The paramagnet is stable while the replicon eigenvalue 1 - β²·mean (1 - m_i²)² is positive. At its zero the spin-glass
susceptibility diverges. The mean overlap of two replicas at site i is m_i², so the eigenvalue can be measured.
"""

import tomllib

import numpy as np
import xarray as xr
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq
from scipy.stats import sem
from study import SWEEPS, compare, panels, save, store

import slsweep
from slsweep.thresholds import almeida_thouless_field

DRIFT_EXPONENTS = 1 / 3, 2 / 3, 1.0  # the zero is taken to drift as n^(-2/3), and the other two powers enter its error
RESAMPLES = 400

sweep = tomllib.loads((SWEEPS / "almeida_thouless.toml").read_text())
sizes, fields, temperatures = (np.array(sweep["model"][key]) for key in ("size", "field", "temperature"))
rng = np.random.default_rng(0)


def replicon(size):
    """The eigenvalue of each instance, as (field, instance, temperature)."""
    one_size = {
        "instances": sweep["instances"][str(size)],
        "model": sweep["model"] | {"size": int(size)},
        "equilibrium": sweep["equilibrium"] | {"observables": {"site_overlap": lambda x, y: x * y}},
    }
    ds = slsweep.run(sweep | one_size, store(f"almeida_thouless_{size}"), report=False)
    # The square of an estimate is too high by its variance.
    squares = (1 - ds.site_overlap) ** 2 - ds.site_overlap_err**2
    values = 1 - squares.mean("vector_index", skipna=False) / ds.temperature**2
    return values.transpose("field", "instance", "temperature").values


def zero(values):
    """The highest temperature at which the mean of `values` (instance, temperature) vanishes."""
    return CubicSpline(temperatures, values.mean(axis=0)).roots(extrapolate=False).max(initial=-np.inf)


def resampled_zeros(values):
    return [zero(values[rng.integers(len(values), size=len(values))]) for _ in range(RESAMPLES)]


def extrapolated(zeros, resampled):
    """The limit of the zeros for large n, and its error.

    The error is scaled up if the zeros scatter by more than their own errors allow. It includes the most that another
    exponent of the drift changes the limit.
    """
    columns, errors = np.c_[zeros, resampled], resampled.std(axis=1)
    fits = np.array([np.polyfit(1 / sizes**power, columns, 1, w=1 / errors) for power in DRIFT_EXPONENTS])
    limits = fits[:, 1]  # over (exponent, the data and then each resample)
    residuals = (zeros - np.polyval(fits[1, :, 0], 1 / sizes ** DRIFT_EXPONENTS[1])) / errors
    misfit = max(1, (residuals**2).sum() / (len(sizes) - 2))
    noise = limits[1, 1:].std() * np.sqrt(misfit)
    return limits[1, 0], np.hypot(noise, abs(limits[:, 0] - limits[1, 0]).max())


eigenvalues = [replicon(size) for size in sizes]
left, right = panels()
for k, field in enumerate(fields):
    zeros = np.array([zero(values[k]) for values in eigenvalues])
    limit, error = extrapolated(zeros, np.array([resampled_zeros(values[k]) for values in eigenvalues]))
    known = 1 / brentq(lambda beta, field: almeida_thouless_field(beta) - field, 1.01, 10, args=(field,))
    print(f"field {field}:", end=" ")
    compare(xr.Dataset({"temperature": limit, "temperature_err": error}), temperature=known)

    for colour, (size, values) in enumerate(zip(sizes, eigenvalues, strict=True)):
        style = {"fmt": ["o-", "s--"][k], "color": f"C{colour}", "markersize": 3, "label": f"n = {size}, h = {field}"}
        left.errorbar(temperatures, values[k].mean(axis=0), sem(values[k]), **style)
    right.errorbar(limit, field, xerr=error, fmt="ko", label=None if k else "measured, n → ∞")

left.axhline(0, color="grey", linewidth=0.8)
left.set(xlabel="temperature", ylabel="replicon eigenvalue", ylim=(-0.6, 0.55))
left.legend(ncols=2, fontsize="small")
line = np.linspace(0.3, 1, 50)
right.plot(line, [almeida_thouless_field(1 / temperature) for temperature in line], label="de Almeida and Thouless")
right.set(xlabel="temperature", ylabel="field h", ylim=(0, None))
right.legend()
save(right, "almeida_thouless")
