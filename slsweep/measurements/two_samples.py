"""Test whether a user's states follow a measure, by comparing them with reference states that do.

Every event gives a lower bound on the total variation: the difference between its probabilities under the two laws.
The events tried are that a statistic is at most a threshold. The thresholds come from a pilot set of reference states
that is used for nothing else, and Bonferroni's correction shares the risk equally among the statistics.

A row is one state. The risk is the allowed chance that a confidence limit fails. The effective `size` of some rows
is the number of independent rows that would give as precise a mean.
"""

import math
from collections.abc import Callable
from functools import partial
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
# Copies are sought only at distances within which at most this share of true pairs lie, and only the pairs beyond
# `_CHANCE_FACTOR` times the number expected by chance count. A sampler whose law is slightly too narrow then keeps its
# full effective size.
_RARE_PAIRS = 1e-3
_CHANCE_FACTOR = 3
_PAIRED_REFERENCE_STATES = 2048
# Rows count as independent if their effective size is at least this share of their number. That size is the least of
# some twenty noisy estimates, so even independent rows fall somewhat short of their number.
_NEARLY_INDEPENDENT = 0.5
# The risk is shared among about this many tests, apart from those of single sites.
_TYPICAL_TESTS = 200
_WHOLE_STATE_SITES = 20  # up to this size, the frequency of each state is compared with its exact probability
# The autocorrelation is measured at about `_SITE_SERIES` single sites. They are chosen among the sites that take each
# of their two values in more than the fraction `_RAREST_VALUE` of the rows.
_SITE_SERIES = 16
_RAREST_VALUE = 0.05
_PROBE_ROWS = 64  # each row's typical distance to others is judged from its distances to this many rows
_NUMBERS_AT_ONCE = 1 << 21  # a statistic is evaluated on about this many sites at a time, to limit memory


class Evidence(NamedTuple):
    """What one statistic shows by its most telling event, after the correction for everything that was tried."""

    tv_lower: float
    p_value: float
    statistic: str
    samples_share: float
    reference_share: float


class Shares(NamedTuple):
    """The share of some rows that lie in each event, and the effective size of those rows."""

    shares: Reals
    size: float

    def lower(self, risk: float) -> Reals:
        """Return Clopper and Pearson's lower confidence limit on each event's probability."""
        hits = self.shares * self.size
        quantiles = betaincinv(np.maximum(hits, 1e-300), self.size - hits + 1, risk)  # a beta law needs hits above 0
        return np.where(hits > 0, quantiles, 0)

    def complement(self) -> "Shares":
        """Return the shares of the opposite events. One less their lower limit is the upper limit of the events."""
        return Shares(1 - self.shares, self.size)


def thinned(states: States) -> States:
    """Return the rows, or evenly spaced ones if there are too many for the search for close pairs."""
    blocks_a_row = math.ceil(states.shape[1] / (64 * LIMBS))
    most_rows = math.isqrt(_MOST_PAIRS // blocks_a_row)
    return states[:: math.ceil(len(states) / most_rows)]


def reference_count(rows: int) -> int:
    """Return the number of reference states to draw, the pilot set included, for this number of the user's rows."""
    return _PILOT_STATES + max(2 * rows, _FEWEST_REFERENCE_STATES)


def test(model: SpinModel, states: States, reference: States, risk: float) -> tuple[Evidence, float]:
    """Return the strongest evidence that `states` and `reference` differ in law, and the effective size of `states`.

    The events come from single sites, from statistics that are fixed beforehand and, if the rows are nearly
    independent, from statistics that are learned on their first half and tested on the second. One further share of the
    risk is kept for the event that a state is impossible under the measure.
    """
    pilot = reference[:_PILOT_STATES]
    reference = reference[_PILOT_STATES:]
    fixed = _fixed_statistics(model, pilot)
    user_values = {name: _evaluated(statistic, states) for name, statistic in fixed.items()}
    reference_values = {name: _evaluated(statistic, reference) for name, statistic in fixed.items()}
    size = min(_size_in_order(states, user_values), _size_despite_copies(states, reference))
    is_independent = size >= _NEARLY_INDEPENDENT * len(states)
    if not is_independent:
        size = max(size * student_discount(max(size, 2), risk / _TYPICAL_TESTS), 1.0)
    reference_size = _size_in_order(reference, reference_values)

    # For each statistic, the shares of the user's rows and of the reference states that lie in each of its events.
    events = {"value of one site": (Shares((states > 0).mean(axis=0), size), (reference > 0).mean(axis=0))}
    for name, statistic in fixed.items():
        thresholds = _thresholds(_evaluated(statistic, pilot))
        user_shares = Shares(_shares_below(user_values[name], thresholds), size)
        events[name] = user_shares, _shares_below(reference_values[name], thresholds)
    if is_independent:  # otherwise what is learned from one half of the rows would leak into the other
        training, held_out = np.split(states, [len(states) // 2])
        for name, statistic in _learned_statistics(model, training, pilot).items():
            thresholds = _thresholds(_evaluated(statistic, pilot))
            user_shares = Shares(_shares_below(_evaluated(statistic, held_out), thresholds), max(size / 2, 1))
            events[name] = user_shares, _shares_below(_evaluated(statistic, reference), thresholds)

    risk_parts = len(events) + 1
    found = [
        _evidence(name, user_shares, Shares(reference_shares, reference_size), risk_parts, risk)
        for name, (user_shares, reference_shares) in events.items()
    ]
    best = max(found, key=lambda evidence: (evidence.tv_lower, -evidence.p_value))
    best = best._replace(p_value=min(1.0, *(evidence.p_value for evidence in found)))
    impossible = _evaluated(partial(_is_impossible, model), states).mean() if model.excludes_neighbours else 0
    if impossible:  # the measure gives such states probability 0, so one of them settles the question
        tv_lower = max(float(Shares(np.array(impossible), size).lower(risk / risk_parts)), best.tv_lower)
        best = Evidence(tv_lower, 0.0, "infeasible states", samples_share=impossible, reference_share=0.0)
    return best, size


def _shares_below(values: Reals, thresholds: Reals) -> Reals:
    """Return the share of the `values` that are at most each of the `thresholds`."""
    return (values[:, None] <= thresholds).mean(axis=0)


def _evidence(name: str, user: Shares, reference: Shares, risk_parts: int, risk: float) -> Evidence:
    """Find the event of one statistic that best separates the user's rows from the reference states.

    The total variation is at least one law's lower limit for an event, less the other law's upper limit. The statistic
    has one of `risk_parts` equal parts of the risk. That is divided equally among its events, the two directions and
    the two limits. The p-value is multiplied by the number of tests in all.
    """
    tests = 2 * risk_parts * user.shares.size
    risk_a_limit = risk / tests / 2
    # An event's upper limit is 1 less the lower limit of its complement.
    too_often = user.lower(risk_a_limit) + reference.complement().lower(risk_a_limit) - 1
    too_seldom = reference.lower(risk_a_limit) + user.complement().lower(risk_a_limit) - 1
    tv_limits = np.maximum(too_often, too_seldom)
    event = int(tv_limits.argmax())
    return Evidence(
        tv_lower=max(float(tv_limits[event]), 0.0),
        p_value=tests * _fisher_p_value(user, reference, event),
        statistic=name,
        samples_share=float(user.shares[event]),
        reference_share=float(reference.shares[event]),
    )


def _fisher_p_value(user: Shares, reference: Shares, event: int) -> float:
    """Return the one-sided p-value of Fisher's exact test, that one event is equally likely in both sets of rows.

    The effective counts are not whole numbers, so they are rounded toward each other, which errs on the safe side. The
    1e-9 keeps a count that is whole, apart from rounding, as it is.
    """
    more, fewer = (user, reference) if user.shares[event] > reference.shares[event] else (reference, user)
    rows = int(more.size)
    other_rows = int(fewer.size)
    hits = math.floor(more.shares[event] * rows + 1e-9)
    other_hits = math.ceil(fewer.shares[event] * other_rows - 1e-9)
    return float(hypergeom.sf(hits - 1, rows + other_rows, hits + other_hits, rows))


def _thresholds(values: Reals) -> Reals:
    """Return quantiles of the `values`, and one threshold below them all.

    Each is moved slightly off the values that the statistic takes, so that rounding never decides an event.
    """
    nudge = 1e-9 * (1 + np.abs(values).max())
    quantiles = np.unique(np.quantile(values, _QUANTILES, method="nearest"))
    return np.append(values.min() - nudge, quantiles + nudge)


def _evaluated(statistic: Statistic, states: States) -> Reals:
    """Return the statistic of each state, computed a few states at a time."""
    parts = np.array_split(states, min(len(states), 1 + states.size // _NUMBERS_AT_ONCE))
    return np.concatenate([statistic(part) for part in parts]).astype(np.float64)


def _spins(states: States) -> Reals:
    """Return states as spins ±1, whether they came as ±1 or as 0 and 1."""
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
        in_sublattice = order.classes[:, None] == np.arange(order.n_classes)  # (site, sublattice)
        statistics["order"] = lambda states: order.size(_spins(states) @ in_sublattice)
    # The leading principal components tell the phases apart, whatever kind of order they have.
    for number, component in enumerate(_principal_components(pilot), start=1):
        statistics[f"principal component {number}"] = partial(_projection, direction=component)
    return statistics


def _principal_components(states: States) -> Reals:
    """Return the top eigenvectors of the states' covariance, one to a row, by subspace iteration.

    It iterates on more vectors than it needs, which makes the top ones converge sooner.
    """
    centred = _spins(states) - _spins(states).mean(axis=0)
    basis = centred[: 4 * _MODES].T
    for _ in range(_SUBSPACE_ITERATIONS):
        basis, _ = np.linalg.qr(centred.T @ (centred @ basis))
    return basis.T[:_MODES]


def _projection(states: States, direction: Reals) -> Reals:
    """Return Σ direction_i·s_i for each state, with its sites as spins ±1."""
    return _spins(states) @ direction


def _learned_statistics(model: SpinModel, training: States, pilot: States) -> dict[str, Statistic]:
    """Return, by name, statistics that point the way in which the user's `training` states stray from the measure.

    They must be tested on other states. The gradient of the log pseudo-likelihood is r_i in the field at site i, and
    r_i·s_j in the coupling of i and j, for the `_residuals` r and the centred spins s. Its mean over the training
    states shows how their fields and couplings differ from the model's. The first two statistics project a state's own
    gradient on that mean. For a small model, the third is how much too often the state occurred in training.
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
        neighbours = np.split(graph.indices, graph.indptr[1:-1])
        rows = [spins[:, neighbours[site]].T @ residuals[:, site] for site in range(model.n)]
        couplings = sparse.csr_array((np.concatenate(rows), graph.indices, graph.indptr), graph.shape)
    couplings = couplings + couplings.T
    statistics: dict[str, Statistic] = {
        "learned fields": lambda states: _residuals(model, states) @ fields,
        "learned couplings": lambda states: np.vecdot(_residuals(model, states), (_spins(states) - centre) @ couplings),
    }
    if model.n <= _WHOLE_STATE_SITES:
        from slsweep import exact

        frequencies = np.bincount(exact.state_numbers(training), minlength=2**model.n) / len(training)
        law = exact.probabilities(model)
        surplus = (frequencies - law) / np.maximum(frequencies + law, 1e-300)  # an impossible state gets 0
        statistics["frequencies of whole states"] = lambda states: surplus[exact.state_numbers(states)]
    return statistics


def _size_in_order(states: States, values: dict[str, Reals]) -> float:
    """Return the rows' effective size as a time series: their number over the longest autocorrelation time.

    The series examined are the ranks of each statistic's `values`, and an evenly spaced choice of the sites that are
    not nearly frozen. Values are rounded first, so that ties stay ties.
    """
    share_up = (states > 0).mean(axis=0)
    varying = np.flatnonzero(np.abs(share_up - 0.5) < 0.5 - _RAREST_VALUE)  # the sites that often take both values
    sites = varying[:: max(1, varying.size // _SITE_SERIES)]
    ranks = [rankdata(np.round(each, 6)) for each in values.values()]
    series = np.column_stack([*ranks, states[:, sites]])
    return len(states) / float(autocorrelation_times(series).max())


def _packed(states: States) -> NDArray[np.uint64]:
    """Pack each state into a row of bits, padded to the whole vectors that the distance kernel reads."""
    padded = np.pad(states > 0, ((0, 0), (0, -states.shape[1] % (64 * LIMBS))))
    return np.ascontiguousarray(np.packbits(padded, axis=1)).view(np.uint64)


def _close_pairs(rows: NDArray[np.uint64], reach: Reals) -> Reals:
    """Return, for each Hamming distance, the share of all pairs of rows that are at most that far apart.

    A pair counts only if its distance is also below the `reach` of both of its rows.
    """
    return np.cumsum(pairs_by_distance(rows, reach)) / math.comb(len(rows), 2)


def _size_despite_copies(states: States, reference: States) -> float:
    """Return the rows' effective size in any order, taking the pairs that are closer than chance allows to be copies.

    If a share s of the pairs are copies, a mean over N rows has the variance of one over N/(1 + (N - 1)s) (Kish).
    """
    rows = _packed(states)
    probe_rows = rows[np.linspace(0, len(rows) - 1, _PROBE_ROWS).astype(int)]
    distances = np.array([np.bitwise_count(rows ^ probe).sum(axis=1) for probe in probe_rows])  # (probe, row)
    near_copy_reach = np.maximum(_NEAR_COPY * np.quantile(distances, 0.25, axis=0), 1)
    close = _close_pairs(rows, near_copy_reach)

    reference_rows = _packed(reference[:_PAIRED_REFERENCE_STATES])
    by_chance = _close_pairs(reference_rows, reach=np.full(len(reference_rows), np.inf))
    beyond_chance = close - _CHANCE_FACTOR * by_chance
    share_of_copies = beyond_chance[by_chance <= _RARE_PAIRS].max(initial=0)
    variance_factor = 1 + (len(rows) - 1) * share_of_copies

    # In a small model true states often repeat, and copies show only as counts that have a common factor.
    as_single_items = rows.view(f"V{rows.itemsize * rows.shape[1]}")  # far quicker to sort than rows
    _, counts = np.unique(as_single_items, return_counts=True)
    return len(rows) / max(variance_factor, float(np.gcd.reduce(counts)))
