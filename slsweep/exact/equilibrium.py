"""Exact equilibrium values."""

import math
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.exact import curie_weiss
from slsweep.exact.covariance import joint_departures
from slsweep.exact.enumeration import bits, probabilities, states, weights_of
from slsweep.kernels.enumeration import tally, walsh_power, weighted_moments
from slsweep.models import Ising, Order, SpinModel
from slsweep.schema.observables import Requests, observed
from slsweep.schema.quantities import ThermalMeans

Observable = Callable[[NDArray[np.int8]], Any]


def equilibrium_values(model: SpinModel, observables: Mapping[str, Observable] | None = None) -> dict[str, float]:
    """Compute the variables of `[equilibrium]` by summing over all states.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 24 sites, or a Curie–Weiss ferromagnet of any size.
    observables : mapping of str to callable, optional
        Functions from int8 states (state, site) to one number for each state. They need at most 24 sites.

    Returns
    -------
    dict of str to float
        The built-in variables, and the mean of each observable.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Hardcore(slsweep.generate("cycle", 6), fugacity=1)
    >>> round(slsweep.exact.equilibrium_values(ring)["density"], 4)
    0.2778
    """
    return requested_values(model, Requests(observables or {}))


def requested_values(model: SpinModel, requests: Requests) -> dict[str, Any]:
    """Compute the variables of `[equilibrium]` with all that is requested. Observables must take one replica."""
    values = _from_magnetization(model, requests) if curie_weiss.applies(model) else _from_states(model, requests)
    return values | _means(model, requests) if requests.observables else values


def _from_states(model: SpinModel, requests: Requests) -> dict[str, Any]:
    weights, n = weights_of(model), model.n
    relative = np.exp(weights.logs, out=weights.logs)
    total, level, variance = weighted_moments(relative, weights.levels, weights.levels[weights.mode])
    strides, sizes, magnetizations = _cells(model.order.kind, model.order.classes.tobytes())
    cells = tally(relative, strides, sizes.size)
    energy = level if model.spins_can_flip else -level  # a hardcore state's level is its number of occupied sites
    means = {"energy": energy / n, "energy_variance": variance / n**2}
    means["magnetization"] = 0.0 if model.flip_symmetric else float(cells @ magnetizations) / total
    departures = joint_departures(relative, weights.mode, n) / total
    chances, mode = departures.diagonal(), 2.0 * bits(weights.mode, n) - 1
    covariance = 4 * np.outer(mode, mode) * (departures - np.outer(chances, chances))
    site_means = mode * (1 - 2 * chances)
    means |= pair_means(model, site_means, covariance)
    if model.order.kind == "overlap":
        walsh_power(relative)
        cells = np.maximum(_krawtchouk(n) @ tally(relative, strides, n + 1), 0)
    log_partition = weights.log_scale + math.log(total or math.nan)
    values = stored_values(model, means | _order_moments(cells, sizes), log_partition)
    products = covariance + np.outer(site_means, site_means)
    return values | _histogram(cells, sizes, requests) | _correlation(model, products, requests)


def _from_magnetization(model: Ising, requests: Requests) -> dict[str, Any]:
    chain, n = curie_weiss.Magnetization(model), model.n
    _, energy, variance = weighted_moments(chain.law, chain.energy, chain.energy[chain.law.argmax()])
    means = {"energy": energy / n, "energy_variance": variance / n**2}
    means["magnetization"] = 0.0 if model.flip_symmetric else float(chain.law @ chain.total) / n
    _, mean, variance = weighted_moments(chain.law, chain.total.astype(float), float(chain.total[chain.law.argmax()]))
    pair = (variance + mean**2 - n) / max(n * (n - 1), 1)
    means |= {"magnetization_variance": variance / n**2, "link_overlap": pair**2, "order2_k": math.nan}
    sizes = np.abs(chain.total) / n
    values = stored_values(model, means | _order_moments(chain.law, sizes), chain.log_partition)
    return values | _histogram(chain.law, sizes, requests)


def _histogram(weights: Reals, sizes: Reals, requests: Requests) -> dict[str, Reals]:
    if not requests.order_bins:
        return {}
    return {"order_histogram": np.bincount(requests.bin_of(sizes), weights, requests.order_bins) / weights.sum()}


def _correlation(model: SpinModel, products: Reals, requests: Requests) -> dict[str, Reals]:
    """From the matrix of ⟨s_i s_j⟩."""
    lattice = model.network.geometry
    if not (requests.distances and lattice):
        return {}
    power = 2 if model.order.kind == "overlap" else 1
    at_distances = [products[lattice.pairs_at(distance)] ** power for distance in requests.distances]
    return {"correlation": np.array([pairs.mean() if pairs.size else math.nan for pairs in at_distances])}


def pair_means(model: SpinModel, site_means: Reals, covariance: Reals) -> dict[str, float]:
    """Return the thermal means that follow from the means and the covariance of the spins s = ±1."""
    network, n = model.network, model.n
    tails, heads, _ = network.edge_list()
    links = covariance[tails, heads] + site_means[tails] * site_means[heads]
    means = {"magnetization_variance": covariance.sum() / n**2, "link_overlap": links @ links / max(links.size, 1)}
    if network.geometry is None:
        return means | {"order2_k": math.nan}
    if model.order.kind == "overlap":  # the mean and the covariance of the product of two replicas
        covariance = covariance * (covariance + 2 * np.outer(site_means, site_means))
        site_means = site_means**2
    waves = model.order.wave_patterns(network.geometry).reshape(-1, n) / n
    return means | {"order2_k": np.sum((waves @ site_means) ** 2) + np.sum(waves @ covariance * waves)}


def stored_values(model: SpinModel, means: Mapping[str, float], log_partition: float) -> dict[str, float]:
    """Turn exact thermal means and log Z, both without the Hamiltonian's constant, into the stored variables."""
    values = {name: float(value) for name, value in ThermalMeans.of(model, means).quantities().items()}
    return values | {"log_partition": (log_partition - model.level * model.offset) / model.n}


def _order_moments(weights: Reals, sizes: Reals) -> dict[str, float]:
    """The moments of the order parameter, which has each of these `sizes` with the corresponding weight."""
    origin = sizes[weights.argmax()]
    _, order, variance = weighted_moments(weights, sizes, origin)
    _, second, spread = weighted_moments(weights, sizes * sizes, origin * origin)
    return {"order": order, "order2": second, "order4": spread + second * second, "order_variance": variance}


@lru_cache(maxsize=64)
def _cells(kind: Any, classes: bytes) -> tuple[NDArray[np.int64], Reals, Reals]:
    """Group the states into cells, by their number of upper values on each sublattice.

    Returns what each site adds to a state's cell number where it has its upper value, and then the size of the order
    parameter and the magnetisation in each cell.
    """
    order = Order(kind, np.frombuffer(classes, np.int8))
    members = np.bincount(order.classes, minlength=order.n_classes)
    counts = np.indices(tuple(members + 1)).reshape(members.size, -1).T
    strides = np.ravel_multi_index(tuple(np.eye(members.size, dtype=int) * (members > 0)), members + 1)
    sums = 2 * counts - members
    return strides[order.classes].astype(np.int64), order.size(sums), sums.sum(axis=1) / order.classes.size


@cache
def _krawtchouk(n: int) -> Reals:
    """The Krawtchouk transform, which gives the law of the Hamming distance between two independent draws.

    It acts on the squared Walsh–Hadamard coefficients of their law, summed over the sets of each size.
    """
    columns = [np.atleast_1d(np.poly([1] * degree + [-1] * (n - degree))) for degree in range(n + 1)]
    return np.array(columns).T / 2**n


def _means(model: SpinModel, requests: Requests) -> dict[str, Any]:
    law = probabilities(model)
    possible = np.flatnonzero(law)
    means: dict[str, Any] = dict.fromkeys(requests.observables, 0.0)
    for numbers in np.array_split(possible, 1 + (possible.size >> 16)):
        chunk = states(model, numbers)
        chunk.flags.writeable = False
        for name, observable in requests.observables.items():
            means[name] += law[numbers] @ observed(name, observable, chunk, length=requests.lengths.get(name))
    return means
