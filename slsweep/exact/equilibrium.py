"""Exact equilibrium values, by enumeration or through the magnetization of the Curie–Weiss model.

A *level* is a value of β or of the fugacity, and a *line* is one Hamiltonian at several levels. One enumeration of the
energies serves a whole line, and a single model is the shortest line. A value has the same bits in any line.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.exact import curie_weiss
from slsweep.exact.enumeration import Weights, states, weights_along
from slsweep.kernels.enumeration import weighted_moments
from slsweep.kernels.thermal_means import MEANS, order_moments, thermal_means
from slsweep.models import Ising, Order, SpinModel
from slsweep.schema.observables import Requests, observed
from slsweep.schema.quantities import ThermalMeans, entropy

Observable = Callable[[NDArray[np.int8]], Any]

_OBSERVED_AT_ONCE = 1 << 16
_LOG_TOTAL = MEANS.index("log_total")
_ENERGY = MEANS.index("energy")


class _Solved(NamedTuple):
    """A row for each of some levels: of the `MEANS`, in which `log_total` is log Z, and of each requested mean.

    `untempered` is the mean of the term in the log-weight that the level does not multiply.
    """

    means: Reals
    requested: dict[str, Reals]
    untempered: Reals | float = 0.0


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
    values = line_values([(model, np.array([model.level]))], Requests(observables or {}))
    return {name: float(column[0]) for name, column in values.items()}


def line_values(lines: Iterable[tuple[SpinModel, Reals]], requests: Requests) -> dict[str, Reals]:
    """Compute the variables of `[equilibrium]`, with a row for each level of each line in turn.

    A line is given as a model and the levels to put in place of its own. The models must be of one family, and
    observables must take one replica. The formulas are applied to all the rows at once, which is what makes many tiny
    instances cheap.
    """
    parts: list[_Solved] = []
    levels, constants, symmetric = [], [], []
    for model, own_levels in lines:
        if curie_weiss.applies(model) and not requests.observables:
            parts += [_from_magnetization(model.at_level(level), requests) for level in own_levels.tolist()]
        else:
            parts += [_from_states(model, weights, requests) for weights in weights_along(model, own_levels)]
        lattice = model.network.geometry
        levels.append(own_levels)
        constants.append((model.n, model.offset, max(lattice.shape) if lattice else math.nan))
        symmetric.append(model.has_no_field)
    counts, level = [own.size for own in levels], np.concatenate(levels)
    n, offset, side = np.repeat(constants, counts, axis=0).T
    means = dict(zip(MEANS, np.concatenate([part.means for part in parts]).T, strict=True))
    means["magnetization"][np.repeat(symmetric, counts) | (level == 0)] = 0  # rounding would leave a trace
    values = ThermalMeans(model.family, n, means, model.inverse_temperature(level), offset, side).quantities()
    values["log_partition"] = (means["log_total"] - level * offset) / n
    untempered = np.concatenate([np.broadcast_to(part.untempered, len(part.means)) for part in parts]) / n
    total = entropy(means["log_total"] / n, model.inverse_temperature(level), means["energy"], untempered)
    values["entropy"] = np.maximum(total, 0)  # rounding may leave less in a frozen model
    return values | {name: np.concatenate([part.requested[name] for part in parts]) for name in parts[0].requested}


def _from_states(model: SpinModel, weights: Weights, requests: Requests) -> _Solved:
    """Sum over all the states at each level of `weights`, whose `logs` are overwritten."""
    n, order, lattice = model.n, model.order, model.network.geometry
    relative = np.exp(weights.logs, out=weights.logs)
    requested = _observed_means(model, weights.energies, relative, requests) if requests.observables else {}
    untempered: Reals | float = 0.0
    if (log_odds := model.untempered_log_odds) is not None:
        term = Requests({"term": lambda states: states @ log_odds})
        untempered = _observed_means(model, weights.energies, relative, term)["term"]
    strides, sizes, magnetizations = _cells(order.kind, order.classes.tobytes())
    means, order_laws, products = thermal_means(
        relative,
        weights.modes,
        weights.energies,
        np.ascontiguousarray(model.network.dense),
        order.wave_patterns(lattice).reshape(-1, n) / n if lattice else np.empty((0, n)),
        strides,
        sizes,
        magnetizations,
        _krawtchouk(n) if order.kind == "overlap" else np.empty((0, 0)),
    )
    means[:, _LOG_TOTAL] += weights.log_scales
    means[:, _ENERGY] += weights.base / n
    requested |= _histograms(order_laws, sizes, requests) | _correlations(model, products, requests)
    return _Solved(means, requested, untempered)


def _from_magnetization(model: Ising, requests: Requests) -> _Solved:
    """Sum over the n + 1 values of the total spin M of a Curie–Weiss model.

    All pairs of sites are alike, so ⟨s_i s_j⟩ = (⟨M²⟩ - n)/(n(n - 1)).
    """
    chain, n = curie_weiss.Magnetization(model), model.n
    likeliest = chain.law.argmax()
    _, energy, energy_variance = weighted_moments(chain.law, chain.energy, chain.energy[likeliest])
    _, total, total_variance = weighted_moments(chain.law, chain.total, chain.total[likeliest])
    pair = (total_variance + total**2 - n) / max(n * (n - 1), 1)
    sizes = np.abs(chain.total) / n
    means = dict(zip(("order", "order_variance", "order2", "order4"), order_moments(chain.law, sizes), strict=True))
    means |= {"log_total": chain.log_partition, "energy": energy / n, "energy_variance": energy_variance / n**2}
    means |= {"magnetization": total / n, "magnetization_variance": total_variance / n**2}
    means |= {"link_overlap": pair**2, "order2_k": math.nan}
    requested = _histograms(chain.law[None], sizes, requests)
    if requests.distances:
        requested |= _correlations(model, np.broadcast_to(pair, (1, n, n)), requests)
    return _Solved(np.array([[means[name] for name in MEANS]]), requested)


def _histograms(order_laws: Reals, sizes: Reals, requests: Requests) -> dict[str, Reals]:
    """Bin the `sizes` of the order, if that is requested, with each row of weights in `order_laws`."""
    if not requests.order_bins:
        return {}
    bins = requests.bin_of(sizes)
    return {
        "order_histogram": np.array([np.bincount(bins, law, requests.order_bins) / law.sum() for law in order_laws])
    }


def _correlations(model: SpinModel, products: Reals, requests: Requests) -> dict[str, Reals]:
    """Average each level's matrix of ⟨s_i s_j⟩, squared for an overlap, over the pairs at each requested distance."""
    lattice = model.network.geometry
    if not (requests.distances and lattice):
        return {}
    power = 2 if model.order.kind == "overlap" else 1
    correlation = np.full((len(products), len(requests.distances)), math.nan)
    for column, (first, second) in enumerate(map(lattice.pairs_at, requests.distances)):
        if first.size:
            correlation[:, column] = [np.mean(matrix[first, second] ** power) for matrix in products]
    return {"correlation": correlation}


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
    return np.ascontiguousarray(np.array(columns).T) / 2**n


def _observed_means(model: SpinModel, energies: Reals, weights: Reals, requests: Requests) -> dict[str, Reals]:
    """Average the user's observables with each row of `weights`. They never see a state whose energy is NaN."""
    allowed = np.flatnonzero(~np.isnan(energies))
    sums = {name: np.zeros((len(weights), *requests.shapes[name])) for name in requests.observables}
    laws = [row / row.sum() for row in weights]
    for numbers in np.array_split(allowed, 1 + allowed.size // _OBSERVED_AT_ONCE):
        chunk = states(model, numbers)
        chunk.flags.writeable = False
        for name, observable in requests.observables.items():
            values = observed(name, observable, chunk, length=requests.lengths.get(name))
            sums[name] += [law[numbers] @ values for law in laws]
    return sums
