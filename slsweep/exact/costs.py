"""The choice between variable elimination and Markov chains, by what each would cost.

Costs are counted in rows of an elimination's tables, so the choice never depends on the speed of a machine.
"""

import math

import numpy as np

from slsweep import thresholds
from slsweep.exact.orders import EliminationTree, elimination_tree, most_members
from slsweep.exact.sparse_moments import MATRIX_SITES
from slsweep.limits import ELIMINATION_WORK
from slsweep.models import SpinModel

# The constants of `sampling_work`.
_ROWS_PER_SAMPLE = 500
_MOST_COLDNESS = 3
# On a hardcore lattice the chains exchange the sublattices, and so stay quick up to this many times the tree's critical
# fugacity. On the 12×12 square and triangular lattices they then take 0.04 s, and elimination over a second.
_LATTICE_EASE = 60
# However few states are wanted, the checks of convergence cost about as much as this many.
BURN_IN_SAMPLES = 4000
# The constants of `covariance_work`.
_SAMPLES_TIMES_PRECISION_SQUARED = 10
_SITES_PER_NOISE = 64


def cheaper_tree(model: SpinModel, samples: float) -> EliminationTree | None:
    """An order that costs less than Markov chains that give so many effective samples, or None."""
    return elimination_tree(model, sampling_work(model, samples))


def sampling_work(model: SpinModel, samples: float) -> float:
    """How many rows of elimination are worth spending in place of Markov chains that give so many effective samples.

    The chains have a fixed cost, chiefly their burn-in, and a cost for each site of a sample. Both grow quickly in the
    cold. The constants were set by the case "both methods" of benchmarks/elimination.py, and allow elimination a few
    times the cost of the chains, since its values have no error.
    """
    if model.network.degrees.min() > most_members(ELIMINATION_WORK, model.excludes_neighbours, model.n):
        return 0.0  # the graph is too dense for any order, so the question does not arise
    slowdown = min(max(_coldness(model), 1), _MOST_COLDNESS) ** 4
    burn_in = min(samples, BURN_IN_SAMPLES) * min(4 * model.n, _ROWS_PER_SAMPLE)
    return (burn_in + samples * model.n / 4) * slowdown


def _coldness(model: SpinModel) -> float:
    """β, or √λ, over its value where order sets in on a tree with the graph's mean degree and mean coupling."""
    network = model.network
    branching = max(network.mean_degree - 1, 2)
    if model.excludes_neighbours:
        exchanges_sublattices = model.lattice is not None and model.order.kind != "overlap"
        ease = _LATTICE_EASE if exchanges_sublattices else 1
        return math.sqrt(model.level / (ease * thresholds.tree_fugacity(branching + 1)))
    is_frustrated = model.monotone_signs is None
    if not network.n_edges or (model.flip_symmetric and not is_frustrated):
        return 0.0  # cluster moves are quick at any temperature
    coupling = network.unit or np.abs(network.entries).sum() / (2 * network.n_edges)
    # Random signs delay order: a spin glass on the tree freezes only where branching·tanh² reaches 1.
    return model.level * coupling / math.atanh(branching ** (-0.5 if is_frustrated else -1))


def lanczos_steps(tree: EliminationTree) -> float:
    """About how many products one eigenvalue needs. A long strip needs as many as it has layers."""
    return 20 + tree.order.size / (1 + tree.width)


def moments_work(tree: EliminationTree, matrices: bool = False) -> float:
    """The cost of η, ‖Cov‖ and the rest, in rows of one elimination. A product costs less, having no logarithms."""
    n = tree.order.size
    if matrices or (n <= MATRIX_SITES and not tree.is_forest):
        return tree.work * (1 + n / 8) + n**3 / 100
    return tree.work * (20 if tree.is_forest else 1.5 * lanczos_steps(tree))


def covariance_work(model: SpinModel, precision: float) -> float:
    """About how many rows of elimination cost as much as sampling η and ‖Cov‖ to this `precision`.

    A sample matrix needs more samples the more sites it has, unless the translations of a lattice average its noise.
    """
    noise = 1 + model.n / _SITES_PER_NOISE
    return sampling_work(model, _SAMPLES_TIMES_PRECISION_SQUARED / precision**2) * (
        min(noise, 16) if model.lattice else noise
    )


def tree_for_moments(model: SpinModel, most_work: float, matrices: bool = False) -> EliminationTree | None:
    """An order with which the moments cost at most `most_work`, or None."""
    tree = elimination_tree(model, most_work / min(1 + model.n / 8, 20))
    return tree if tree and moments_work(tree, matrices) <= most_work else None
