"""Datasets shaped like an opened store, whose transitions and regimes are known by construction."""

import numpy as np
import xarray as xr
from scipy.optimize import brentq
from scipy.special import gammaln, softmax

from slsweep.measurements import REGISTRY
from slsweep.schema.variables import Status, status_of

CRITICAL, NU, GAMMA_OVER_NU, Z = 0.37, 0.8, 1.6, 2.1
WORDS = {"family": "ising", "graph": "square", "couplings": "ferro", "order_parameter": "magnetization", "field": 0.0}


def stored(values, sites, **words):
    """Add the coordinates, attributes and statuses that a store would have."""
    ds = xr.Dataset(values).assign_coords(n_sites=sites, **(WORDS | words))
    ds = ds.assign_attrs(name="synthetic", sweep_file="seed = 1", hamiltonian="H", slsweep_version="0")
    for section, variables in REGISTRY.items():
        present = [variable for variable in variables if variable.name in ds]
        for variable in present:
            ds[variable.name].attrs = {"long_name": variable.long_name, "units": variable.units, "section": section}
        if present:
            first = next(ds[variable.name] for variable in present if not variable.dims)
            status = xr.full_like(first, Status.CONVERGED, np.int8).where(first.notnull(), Status.UNCONVERGED)
            flags = {"flag_values": list(range(len(Status))), "flag_meanings": " ".join(status_of(section).flags)}
            ds[f"{section}_status"] = status.astype(np.int8).drop_attrs(deep=False).assign_attrs(flags)
    return ds


def axis(name, values):
    return xr.DataArray(np.asarray(values), {name: np.asarray(values)}, name)


def noisy(rng, name, values, error):
    error = error * xr.ones_like(values)
    return {name: values + error * rng.standard_normal(values.shape), f"{name}_err": error}


def scaling_sweep(betas, sizes=(8, 16, 32, 64), noise=1e-3, correction=0.0, instances=0, seed=0, nu=NU):
    """A lattice with a transition at CRITICAL, the exponents above, and a correction that falls as 1/L."""
    rng, size, beta = np.random.default_rng(seed), axis("size", sizes), axis("beta", betas)
    z = size ** (1 / nu) * (beta / CRITICAL - 1) / 2 + correction / size
    if instances:
        z = z + 0.3 * xr.DataArray(rng.standard_normal((len(sizes), instances)), dims=("size", "instance"))
        z = z.assign_coords(instance=range(instances))
    ordered, disordered = np.logaddexp(0, z), np.logaddexp(0, -z)
    binder = 2 / 3 * (1 - 1 / (1 + (2 * ordered) ** 2 + 1 / (1 + disordered) ** 2))
    order2 = size ** (GAMMA_OVER_NU - 2) * (1 + ordered) ** ((2 - GAMMA_OVER_NU) * nu) / 9
    order2 = order2 / (1 + disordered) ** (GAMMA_OVER_NU * nu)
    t_rel = size**Z * np.exp(np.minimum(ordered, 50)) / (1 + disordered) ** (Z * nu)
    t_rel = t_rel.where(t_rel < 1e7).expand_dims(dynamics=["glauber"], axis=-1)
    values = noisy(rng, "binder", binder, noise * (1 - 1.5 * binder) * 2) | noisy(rng, "order2", order2, noise * order2)
    values["order4"] = 3 * (1 - values["binder"]) * values["order2"] ** 2
    values["order4_err"] = 2 * noise * values["order4"]
    values |= noisy(rng, "t_rel", t_rel, 10 * noise * t_rel)
    norm = size**2 * values["order2"] + 1
    values |= {"eta": norm - 1, "eta_lower": norm * (1 - 10 * noise) - 1, "eta_upper": norm * (1 + 10 * noise) - 1}
    return stored(values, size**2)


def curie_weiss(betas, sizes, field=0.0):
    """Exact moments, with the true corrections to scaling of a transition at β = 1 with ν = 2 and γ/ν = 1/2."""
    moments = []
    for n in sizes:
        k = np.arange(n + 1)
        m = (2 * k - n) / n
        weights = softmax(np.outer(betas, n * (m**2 / 2 + field * m)) - gammaln(k + 1) - gammaln(n - k + 1), axis=1)
        moments.append([weights @ m**2, weights @ m**4])
    coords = {"size": np.asarray(sizes), "beta": np.asarray(betas)}
    order2, order4 = (xr.DataArray(moment, coords) for moment in np.swapaxes(moments, 0, 1))
    values = {"order2": order2, "order4": order4, "binder": 1 - order4 / (3 * order2**2)}
    values |= {f"{name}_err": xr.zeros_like(order2) for name in values}
    return stored(values, order2["size"], graph="complete", field=field)


def opposed_fields(betas, sizes, field):
    """Exact moments of the Curie–Weiss model with +field on half its sites and -field on the others.

    Its transition is of first order for fields between 0.439 and 0.5.
    """

    def states(n):
        plus = np.arange(n // 2 + 1)
        half, ways = 2 * plus - n // 2, -gammaln(plus + 1) - gammaln(n // 2 - plus + 1)
        total, log_ways = (half[:, None] + half).ravel(), (ways[:, None] + ways).ravel()
        energy = -(total**2) / (2 * n) - field * (half[:, None] - half).ravel()
        return (total / n) ** 2, energy, log_ways

    return mean_field(betas, sizes, states)


def opposed_fields_transition(field):
    """The β at which the ordered minimum of the free energy is as low as that at m = 0, and the latent heat there."""
    m = np.linspace(0.25, 1, 100_001)

    def advantage(beta):
        weights = np.cosh(beta * (m + field)) * np.cosh(beta * (m - field)) / np.cosh(beta * field) ** 2
        return (np.log(weights) - beta * m**2) / 2

    beta = brentq(lambda beta: advantage(beta).max(), 1.5, 9)
    order = m[advantage(beta).argmax()]
    aligned = (np.tanh(beta * (order + field)) - np.tanh(beta * (order - field))) / 2 - np.tanh(beta * field)
    return beta, order**2 / 2 + field * aligned


def mean_field(betas, sizes, states):
    """Exact moments, where `states(n)` gives the squared order, the energy and the log multiplicity of each level."""
    moments = []
    for n in sizes:
        order2, energy, log_ways = states(n)
        powers = np.array([order2, order2**2, energy, energy**2])
        moments.append([powers @ softmax(log_ways - beta * energy) for beta in betas])
    coords = {"size": np.asarray(sizes), "beta": np.asarray(betas)}
    order2, order4, energy, energy2 = (xr.DataArray(moment, coords) for moment in np.moveaxis(moments, -1, 0))
    values = {"order2": order2, "order4": order4, "binder": 1 - order4 / (3 * order2**2)}
    values["specific_heat"] = (energy2 - energy**2) * energy.beta**2 / energy["size"]
    values |= {f"{name}_err": xr.zeros_like(order2) for name in values}
    return stored(values, order2["size"], graph="complete")
