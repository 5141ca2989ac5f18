"""How large an excitation may be that a converged run has not seen.

A domain wall in a cold ring flips a share of all the sites, and may carry the whole susceptibility although no chain
ever held one. By default, therefore, all the frozen sites are taken to flip together. Three kinds of evidence make
the excitation smaller: a coupling, quick relaxation by local moves, and domain walls that are too costly.
"""

import math
from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from slsweep.kernels.graphs import sweep_cuts
from slsweep.models import Network, SpinModel
from slsweep.sampling.errors import frozen_share
from slsweep.stats.eigenpairs import fiedler_order

# The free energy of a wall, for each edge that it cuts, is taken as the smaller of half that edge's energy and
# order/(5√χ). On the square lattice that stays below Onsager's surface tension at all temperatures, or within 5% of it.
_ENERGY_SHARE = 0.5
_TENSION_AMPLITUDE = 0.2
_SMOOTHNESS = 1e-3  # an eigenvector with this residual is smooth over about a hundred sites

_known_cuts: WeakKeyDictionary[Network, NDArray[np.float64]] = WeakKeyDictionary()


def excitation_size(
    model: SpinModel, means: Mapping[str, float], independent: float, undecided: float, local_time: float
) -> float:
    """Return the most that an excitation of the chance 1/`independent` may change the order parameter by.

    `means` are the run's. `undecided` is the share of sites on which the bounding chain did not coalesce: a lasting
    excitation can lie only there. `local_time` is the relaxation time in sweeps if local moves alone brought all the
    starts together, and otherwise inf. By the Poincaré inequality, sums over the sites then fluctuate by √(n·time).
    """
    least = 1 / math.sqrt(model.n)
    by_coupling = 2 * undecided  # flipping a share of the spins changes the order by twice that share
    by_relaxation = 2 * math.sqrt(local_time / model.n)
    size = min(float(frozen_share(means, model.n)), by_coupling, by_relaxation)
    if size > 4 * least:  # the search for domain walls is costly, and could gain little below this
        size = min(size, _wall_size(model, means, independent))
    return max(size, least)


def _wall_size(model: SpinModel, means: Mapping[str, float], independent: float) -> float:
    """Return the excitation of the chance 1/`independent` that adds as much variance as the worst domain wall."""
    edge_energy = _EDGE_ENERGIES[model.level_name](model)
    if edge_energy is None or model.network.is_dense or model.order.kind == "overlap":
        return math.inf
    network = model.network
    n = model.n
    total = np.abs(network.csr.data).sum() / 2  # Σ|J| over the edges
    susceptibility = n * max(means["order2"] - means["order"] ** 2, 1e-300)
    per_edge = _TENSION_AMPLITUDE * means["order"] / math.sqrt(susceptibility)
    tension = min(_ENERGY_SHARE * edge_energy, per_edge * network.n_edges / total)
    cuts = lightest_cuts(network)
    sizes = np.flatnonzero(np.isfinite(cuts))
    cuts = np.maximum(cuts[sizes], total / network.n_edges * 1e-9)
    # A cut consists of at most two walls, and each has about total/cut places to lie in. Two walls can be
    # exchanged, and the mean square of the share between them is a third of the largest, which gives the factor 6.
    log_chances = np.log((total / cuts) ** 2 / 6) - tension * cuts
    order_changes = 2 * np.minimum(sizes, n - sizes) / n
    # An excitation adds its chance times its squared size to the variance, so a rarer wall counts as a smaller one.
    log_expected_counts = np.minimum(log_chances + math.log(independent), 0)
    return float((order_changes * np.exp(log_expected_counts / 2)).max())


def _ising_edge_energy(model: SpinModel) -> float | None:
    """A wall breaks each bond that it cuts, unless frustration or fields of both signs can pay for it."""
    signs = model.monotone_signs
    if signs is None:
        return None
    fields = signs * model.site_fields
    return None if fields.min() < 0 < fields.max() else 2 * model.level


def _hardcore_edge_energy(model: SpinModel) -> float | None:
    """On a regular graph, a wall between two sublattices loses a particle for every Δ edges that it cuts."""
    degree = model.network.max_degree
    if model.network.degrees.min() < degree or np.ptp(model.site_fields):
        return None
    return math.log(max(model.level, 1)) / degree


_EDGE_ENERGIES = {"beta": _ising_edge_energy, "fugacity": _hardcore_edge_energy}
"""What a domain wall takes from the log-weight for each unit of |J| that it cuts, or None where that is not known."""


def lightest_cuts(network: Network) -> NDArray[np.float64]:
    """Return, for each number of sites, the least Σ|J| found around a connected set of that size, or inf.

    The sets are the connected parts of the level sets of Fiedler's vector. This finds the bottlenecks of rings, strips,
    trees and linked communities, but it is a search and gives no bound.
    """
    if network not in _known_cuts:
        matrix = abs(network.csr)
        # A declared lattice has no bottleneck but its width, so its vector need not be smooth over the whole graph.
        order = fiedler_order(matrix, _SMOOTHNESS if network.geometry else min(_SMOOTHNESS, 10 / network.n))
        lightest = np.full(network.n + 1, np.inf)
        for direction in order, order[::-1].copy():
            sweep_cuts(
                matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data, direction, lightest
            )
        _known_cuts[network] = lightest
    return _known_cuts[network]
