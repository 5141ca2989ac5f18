"""Perfect samples: by variable elimination, or by coupling from the past (Propp and Wilson).

The time that coupling from the past takes is correlated with the state that it returns. A slow sample must therefore
never be dropped, redrawn or handed to another method. The method is chosen beforehand, on random numbers of its own,
and a sample that then exceeds the budget raises an error.
"""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import sparse

from slsweep import exact
from slsweep.aliases import States
from slsweep.chains import Chains, Glauber
from slsweep.chains.packed import unpack
from slsweep.chains.starts import bounding_pairs
from slsweep.errors import InputError
from slsweep.exact.elimination import Elimination
from slsweep.exact.orders import elimination_tree
from slsweep.kernels.cluster.from_the_past import run_from_the_past
from slsweep.models import Network, SpinModel

# For each site of a sample, bounding chains that meet quickly cost about as much as 4 rows of an elimination table,
# and the random-cluster chain as much as 400. Any elimination of fewer than a million rows is quick enough.
_BOUNDING_ROWS = 4
_RANDOM_CLUSTER_ROWS = 400
_QUICK_ROWS = 1_000_000
# Bounding chains that need more sweeps than this cost more than the random-cluster chain.
_PILOT_SWEEPS = 1024
_SITES_AT_ONCE = 1 << 13


def direct_states(model: SpinModel, count: int, rng: Generator, most_work: float) -> States | None:
    """Perfect samples of Curie–Weiss, or by an elimination of at most `most_work`. None if neither serves."""
    if exact.by_magnetization(model):
        return exact.draws(model, rng, count)
    tree = elimination_tree(model, most_work)
    return Elimination(model, tree).samples(count, rng) if tree else None


def perfect_states(model: SpinModel, count: int, rng: Generator, max_sweeps: int) -> tuple[States, str]:
    """Independent perfect samples (sample, site) by the cheapest method that serves, and that method's name."""
    states = direct_states(model, count, rng, _QUICK_ROWS + _BOUNDING_ROWS * count * model.n)
    if states is not None:
        return states, "direct"
    clusters = RandomClusterChain.of(model)
    has_other_method = clusters is not None or elimination_tree(model) is not None
    if not has_other_method or bounded_states(model, 64, rng, min(_PILOT_SWEEPS, max_sweeps)) is not None:
        return _within_budget(bounded_states(model, count, rng, max_sweeps), "bounding", max_sweeps), "bounding"
    states = direct_states(model, count, rng, _RANDOM_CLUSTER_ROWS * count * model.n if clusters else math.inf)
    if states is not None:
        return states, "direct"
    assert clusters is not None
    return _within_budget(clusters.states(count, rng, max_sweeps), "random-cluster", max_sweeps), "random_cluster"


def _within_budget(states: States | None, chains: str, max_sweeps: int) -> States:
    """Return the perfect samples, or raise InputError if they are None because the coupled chains never met."""
    if states is None:
        raise InputError(
            f"coupling from the past failed: the {chains} chains of one sample did not meet within max_sweeps = "
            f"{max_sweeps:,}. No samples are returned, since leaving that one out would bias the rest. "
            'Raise max_sweeps, or use method = "auto" for samples whose convergence is checked and not proved'
        )
    return states


def bounded_states(model: SpinModel, count: int, rng: Generator, max_sweeps: int) -> States | None:
    """Coupling from the past with the bounding chains of the systematic scan. None if any pair does not meet."""
    n = model.n
    # Replaying the past needs a kernel whose use of random numbers does not depend on the states. For the Ising
    # model that is the kernel for real couplings, which is the one that takes tilts.
    pair = Glauber(model, "bounding", given="tilts")
    limbs = pair.widths[-1 if count > 256 else 0] // 64
    batches = math.ceil(count / (64 * limbs))
    together = max(1, _SITES_AT_ONCE // (n * limbs))
    doublings = 0
    parts = []
    for first in range(0, batches, together):
        extremes = bounding_pairs(n, min(together, batches - first), 64 * limbs)
        seeds = rng.integers(2**63, size=64)
        while True:
            if 2**doublings > max_sweeps:
                return None
            bits = replayed(pair, extremes, seeds[: doublings + 1])
            if np.array_equal(bits[:, :n], bits[:, n:]):
                break
            doublings += 1
        parts.append(unpack(bits[:, :n], model.values).reshape(-1, n))
        # Where the chains start has no effect on the sample, so the next ones begin with nearly as long a past.
        doublings = max(doublings - 1, 0)
    return np.concatenate(parts)[:count]


def replayed(pair: Glauber, bits: NDArray[np.uint64], seeds: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Run from the past to time 0. `seeds[k]` drives the sweeps from the time -2^k to -2^(k-1), or to 0 for k = 0."""
    for k in range(len(seeds) - 1, -1, -1):
        chains = Chains.start(bits, np.random.default_rng(seeds[k]))
        pair.scan(chains, 2 ** max(k - 1, 0))
        bits = chains.bits
    return bits


class RandomClusterChain:
    """A ferromagnet as a random-cluster model (Fortuin and Kasteleyn), in which a ghost site carries the field."""

    def __init__(self, network: Network, beta: float, signs: States) -> None:
        tails, heads, weights = network.edge_list()
        couplings = beta * np.abs(weights)
        self._signs = signs[:-1] * signs[-1]
        sites = np.concatenate([tails, heads])
        by_site = np.argsort(sites, kind="stable")
        links = np.stack([np.concatenate([heads, tails]), np.tile(np.arange(tails.size, dtype=np.uint32), 2)], axis=1)
        self._arrays = (
            np.stack([tails, heads], axis=1),
            np.stack([np.tanh(couplings), -np.expm1(-2 * couplings)], axis=1),
            np.searchsorted(sites[by_site], np.arange(network.n + 1)),
            links[by_site],
        )

    @classmethod
    def of(cls, model: SpinModel) -> "RandomClusterChain | None":
        """None unless renaming some spins makes every coupling and every field positive or zero."""
        if model.excludes_neighbours or model.monotone_signs is None:
            return None
        fields = sparse.csr_array(model.site_fields[:, None])
        matrix = sparse.block_array([[model.network.csr, fields], [fields.T, None]], format="csr")
        network = Network(matrix.sorted_indices())
        return None if network.gauge is None else cls(network, model.level, network.gauge)

    def states(self, count: int, rng: Generator, max_sweeps: int) -> States | None:
        """Perfect samples, or None if the chains of any of them do not meet."""
        spins = np.empty((count, self._signs.size + 1), np.int8)
        usual = 1.0
        for key, own in zip(rng.bit_generator.random_raw(count), spins, strict=True):
            # Where the chains start has no effect on the sample, so they start a little beyond the usual need.
            sweeps = min(math.ceil(1.3 * usual), max_sweeps)
            while not (met := run_from_the_past(key, sweeps, *self._arrays, own)):
                if sweeps == max_sweeps:
                    return None
                sweeps = min(2 * sweeps, max_sweeps)
            usual += (met - usual) / 4
        return spins[:, :-1] * self._signs
