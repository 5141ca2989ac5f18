"""Test whether a user's states follow a measure, by comparing them with reference states that do.

Every event gives a lower bound on the total variation: the difference between its probabilities under the two laws.
The events tried are that a statistic is at most a threshold. The thresholds come from a pilot set of reference states
that is used for nothing else, and Bonferroni's correction shares the risk equally among the statistics.

A row is one state. The risk is the allowed chance that a confidence limit fails. The "worth" of some rows, also called
their `size`, is the number of independent rows that would give as precise a mean.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import betaincinv
from scipy.stats import hypergeom, rankdata

from slsweep.aliases import Reals, States
from slsweep.kernels.statistics.pairs import LIMBS, pairs_by_distance
from slsweep.models import SpinModel
from slsweep.stats.estimators import autocorrelation_times, student_discount

Statistic = Callable[[States], Reals]

_PILOT_STATES = 1024
_FEWEST_REFERENCE_STATES = 4096
# A statistic's thresholds are these quantiles of its values on the pilot states.
_QUANTILES = np.array([0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1])
_MODES = 2  # the number of principal components that serve as statistics
_SUBSPACE_ITERATIONS = 6  # any direction gives a valid test, so the components need not be accurate
# The search for close pairs takes a few seconds at this many pairs of 512-site blocks. Further rows are left out.
_MOST_PAIRS = 2**31
# Two rows may be near copies only if their distance is below this share of the lower quartile of each one's distances
# to other rows. Without that condition, the states of a sampler that is merely too cold would all count as copies.
_NEAR_COPY = 0.75
# Copies are sought only at distances within which at most this share of true pairs lie, and only beyond so many times
# the number that chance gives. A sampler whose law is slightly too narrow then loses none of its weight.
_RARE_PAIRS = 1e-3
_CHANCE_FACTOR = 3
_PAIRED_REFERENCE_STATES = 2048
# Rows count as independent if they are worth at least this share of their number. Their worth is the least of some
# twenty noisy estimates, so even independent rows fall somewhat short of their number.
_NEARLY_INDEPENDENT = 0.5
# The risk is shared among about this many tests, apart from those of single sites.
_TYPICAL_TESTS = 200
_WHOLE_STATE_SITES = 20  # up to this size, the frequency of each state is compared with its exact probability
_NUMBERS_AT_ONCE = 1 << 21  # a statistic is evaluated on about this many sites at a time, to limit memory


class Evidence(NamedTuple):
    """What one statistic shows by its most telling event, after the correction for everything that was tried."""

    tv_lower: float
    p_value: float
    statistic: str
    samples_share: float
    reference_share: float


class Shares(NamedTuple):
    """The share of some rows that lie in each event, and the number of independent rows that they are worth."""

    shares: Reals
    size: float

    def lower(self, risk: float) -> Reals:
        """Return Clopper and Pearson's lower confidence limit on each event's probability."""
        hits = self.shares * self.size
        return np.where(hits > 0, betaincinv(np.maximum(hits, 1e-300), self.size - hits + 1, risk), 0)

    def complement(self) -> "Shares":
        return Shares(1 - self.shares, self.size)


def thinned(states: States) -> States:
    """Return the rows, or evenly spaced ones if there are too many for the search for close pairs."""
    most = math.isqrt(_MOST_PAIRS // math.ceil(states.shape[1] / 512))
    return states[:: math.ceil(len(states) / most)]


def reference_count(rows: int) -> int:
    """Return the number of reference states to draw, the pilot set included, for so many of the user's rows."""
    return _PILOT_STATES + max(2 * rows, _FEWEST_REFERENCE_STATES)


def test(model: SpinModel, states: States, reference: States, risk: float) -> tuple[Evidence, float]:
    """Return the strongest evidence that `states` and `reference` differ in law, and the worth of `states`.

    The events come from single sites, from statistics that are fixed beforehand and, if the rows are nearly
    independent, from statistics that are learned on their first half and tested on the second. One further share of the
    risk is kept for the event that a state is impossible under the measure.
    """
    pilot, reference = reference[:_PILOT_STATES], reference[_PILOT_STATES:]
    fixed = _fixed_statistics(model, pilot)
    user_values = {name: _evaluated(statistic, states) for name, statistic in fixed.items()}
    reference_values = {name: _evaluated(statistic, reference) for name, statistic in fixed.items()}
    size = min(_worth_in_order(states, user_values), _worth_despite_copies(states, reference))
    is_independent = size >= _NEARLY_INDEPENDENT * len(states)
    if not is_independent:
        size = max(size * student_discount(max(size, 2), risk / _TYPICAL_TESTS), 1.0)
    reference_size = _worth_in_order(reference, reference_values)

    events = {"value of one site": (Shares((states > 0).mean(axis=0), size), (reference > 0).mean(axis=0))}

    def add(name: str, statistic: Statistic, values: Reals, size: float, true_values: Reals) -> None:
        """Record the shares of both sets of states in which the statistic is at most each of its thresholds."""
        thresholds = _thresholds(_evaluated(statistic, pilot))
        own_shares, true_shares = ((each[:, None] <= thresholds).mean(axis=0) for each in (values, true_values))
        events[name] = Shares(own_shares, size), true_shares

    for name, statistic in fixed.items():
        add(name, statistic, user_values[name], size, reference_values[name])
    if is_independent:  # otherwise what is learned from one half of the rows would leak into the other
        half = len(states) // 2
        for name, statistic in _learned_statistics(model, states[:half], pilot).items():
            add(
                name,
                statistic,
                _evaluated(statistic, states[half:]),
                max(size / 2, 1),
                _evaluated(statistic, reference),
            )
    found = [
        _evidence(name, shares, Shares(true_shares, reference_size), len(events) + 1, risk)
        for name, (shares, true_shares) in events.items()
    ]
    best = max(found, key=lambda evidence: (evidence.tv_lower, -evidence.p_value))
    best = best._replace(p_value=min(min(evidence.p_value for evidence in found), 1.0))
    impossible = _evaluated(lambda part: _is_impossible(model, part), states).mean() * model.excludes_neighbours
    if impossible:  # the measure gives such states probability 0, so one of them settles the question
        lower = float(Shares(np.array(impossible), size).lower(risk / (len(events) + 1)))
        best = Evidence(max(lower, best.tv_lower), 0.0, "infeasible states", impossible, 0.0)
    return best, size


def _evidence(name: str, own: Shares, true: Shares, statistics: int, risk: float) -> Evidence:
    """Find the event of one statistic that best separates the user's shares `own` from the reference's `true`.

    The total variation is at least one law's lower limit for an event, less the other law's upper limit. The risk is
    divided equally among the `statistics`, their events, the two directions and the two limits. The p-value is
    multiplied by the number of tests.
    """
    tests = 2 * statistics * own.shares.size
    risk_a_limit = risk / tests / 2
    excess = own.lower(risk_a_limit) + true.complement().lower(risk_a_limit) - 1
    deficit = true.lower(risk_a_limit) + own.complement().lower(risk_a_limit) - 1
    gaps = np.maximum(excess, deficit)
    k = int(gaps.argmax())
    more, fewer = (own, true) if own.shares[k] > true.shares[k] else (true, own)
    # Fisher's exact test, with the effective counts rounded toward each other.
    draws, others = int(more.size), int(fewer.size)
    hits = math.floor(more.shares[k] * draws + 1e-9)
    other_hits = math.ceil(fewer.shares[k] * others - 1e-9)
    p_value = tests * float(hypergeom.sf(hits - 1, draws + others, hits + other_hits, draws))
    return Evidence(max(float(gaps[k]), 0.0), p_value, name, float(own.shares[k]), float(true.shares[k]))


def _thresholds(values: Reals) -> Reals:
    """Return quantiles of the `values`, and one threshold below them all.

    Each is moved slightly off the values that the statistic takes, so that rounding never decides an event.
    """
    nudge = 1e-9 * (1 + np.abs(values).max())
    return np.append(values.min() - nudge, np.unique(np.quantile(values, _QUANTILES, method="nearest")) + nudge)


def _evaluated(statistic: Statistic, states: States) -> Reals:
    parts = np.array_split(states, min(len(states), 1 + states.size // _NUMBERS_AT_ONCE))
    return np.concatenate([statistic(part) for part in parts]).astype(np.float64)


def _spins(states: States) -> Reals:
    return np.where(states > 0, 1.0, -1.0)


def _residuals(model: SpinModel, states: States) -> Reals:
    """Return each site's indicator less its probability given the others. Under the measure these have mean 0."""
    return (states > 0) - model.conditional(states)


def _is_impossible(model: SpinModel, states: States) -> Any:
    """Say for each state whether it occupies a site that, given the other sites, cannot be occupied."""
    return (_residuals(model, states) == 1).any(axis=1)


def _fixed_statistics(model: SpinModel, pilot: States) -> dict[str, Statistic]:
    """Return, by name, the statistics that are chosen without looking at the user's states.

    The pseudo-likelihood is Σ_i log P(x_i | the other sites), with 1e-12 added to each chance to keep it finite.
    """
    statistics: dict[str, Statistic] = {
        "density" if model.excludes_neighbours else "energy": model.energy,
        "pseudo-likelihood": lambda states: np.log1p(1e-12 - np.abs(_residuals(model, states))).sum(axis=1),
    }
    if model.spins_can_flip:
        statistics["magnetization"] = lambda states: states.sum(axis=1)
    order = model.order
    if order.kind != "overlap":
        members = order.classes[:, None] == np.arange(order.n_classes)
        statistics["order"] = lambda states: order.size(_spins(states) @ members)
    # The leading principal components tell the phases apart, whatever kind of order they have.
    centred = _spins(pilot) - _spins(pilot).mean(axis=0)
    modes = centred[: 4 * _MODES].T
    for _ in range(_SUBSPACE_ITERATIONS):
        modes = np.linalg.qr(centred.T @ (centred @ modes))[0]
    for k, mode in enumerate(modes.T[:_MODES]):
        statistics[f"principal component {k + 1}"] = lambda states, mode=mode: _spins(states) @ mode  # type: ignore[misc]
    return statistics


def _learned_statistics(model: SpinModel, training: States, pilot: States) -> dict[str, Statistic]:
    """Return, by name, statistics that point the way in which the user's `training` states stray from the measure.

    They must be tested on other states. The first two project a state's gradient of the log pseudo-likelihood, in the
    fields and in the couplings, on that of the training states. For a small model, the third is how much too often the
    state occurred in training.
    """
    residuals = _residuals(model, training)
    fields = residuals.mean(axis=0)
    centre = _spins(pilot).mean(axis=0)
    spins = _spins(training) - centre
    couplings: Any
    if model.network.is_dense:
        couplings = residuals.T @ spins * (1 - np.eye(model.n))
    else:
        graph = model.network.csr
        rows = [
            spins[:, graph.indices[graph.indptr[i] : graph.indptr[i + 1]]].T @ residuals[:, i] for i in range(model.n)
        ]
        couplings = sparse.csr_array((np.concatenate(rows), graph.indices, graph.indptr), graph.shape)
    couplings = couplings + couplings.T
    statistics: dict[str, Statistic] = {
        "learned fields": lambda states: _residuals(model, states) @ fields,
        "learned couplings": lambda states: np.vecdot(_residuals(model, states), (_spins(states) - centre) @ couplings),
    }
    if model.n <= _WHOLE_STATE_SITES:
        from slsweep import exact

        seen = np.bincount(exact.state_numbers(training), minlength=1 << model.n) / len(training)
        law = exact.probabilities(model)
        surplus = (seen - law) / np.maximum(seen + law, 1e-300)
        statistics["frequencies of whole states"] = lambda states: surplus[exact.state_numbers(states)]
    return statistics


def _worth_in_order(states: States, values: dict[str, Reals]) -> float:
    """Return the rows' worth as a time series: their number over the longest autocorrelation time.

    The series examined are the ranks of each statistic's `values`, and an evenly spaced choice of the sites that take
    each value in over 5% of the rows. Values are rounded first, so that ties stay ties.
    """
    varying = np.flatnonzero(np.abs((states > 0).mean(axis=0) - 0.5) < 0.45)
    sites = varying[:: max(1, varying.size // 16)]
    series = np.column_stack([*(rankdata(np.round(each, 6)) for each in values.values()), states[:, sites]])
    return len(states) / float(autocorrelation_times(series).max())


def _packed(states: States) -> NDArray[np.uint64]:
    """Pack each state into a row of bits, padded to the whole vectors that the distance kernel reads."""
    padded = np.pad(states > 0, ((0, 0), (0, -states.shape[1] % (64 * LIMBS))))
    return np.ascontiguousarray(np.packbits(padded, axis=1)).view(np.uint64)


def _close_pairs(rows: NDArray[np.uint64], reach: Reals) -> Reals:
    """Return, for each Hamming distance, the share of all pairs of rows that are at most so far apart.

    A pair counts only if its distance is also below the `reach` of both of its rows.
    """
    return np.cumsum(pairs_by_distance(rows, reach)) / math.comb(len(rows), 2)


def _worth_despite_copies(states: States, reference: States) -> float:
    """Return the rows' worth in any order, taking the pairs that are closer than chance allows to be copies.

    If a share s of the pairs are copies, a mean over N rows has the variance of one over N/(1 + (N - 1)s) (Kish).
    """
    rows = _packed(states)
    true_rows = _packed(reference[:_PAIRED_REFERENCE_STATES])
    probe_rows = rows[np.linspace(0, len(rows) - 1, 64).astype(int)]
    probe_distances = np.array([np.bitwise_count(rows ^ other).sum(axis=1) for other in probe_rows])
    close = _close_pairs(rows, np.maximum(_NEAR_COPY * np.quantile(probe_distances, 0.25, axis=0), 1))
    by_chance = _close_pairs(true_rows, np.full(len(true_rows), np.inf))
    copies = (close - _CHANCE_FACTOR * by_chance)[by_chance <= _RARE_PAIRS].max(initial=0)
    # In a small model true states often repeat, and copies show only as counts that have a common factor.
    counts = np.unique(rows.view(f"V{8 * rows.shape[1]}"), return_counts=True)[1]
    return len(rows) / max(1 + (len(rows) - 1) * copies, float(np.gcd.reduce(counts)))
