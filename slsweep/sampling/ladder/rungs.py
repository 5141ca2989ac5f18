"""The choice of an instance's rungs, from brief runs without swaps. Rungs are values of β or of log λ."""

import numpy as np

from slsweep.aliases import Reals
from slsweep.chains.layout import SiteLayout
from slsweep.chains.packed import Bits, pack_lanes, random_bits, rotated, unpack_lanes
from slsweep.kernels.ladder.rules import FIRST_SITE, REPLICAS, RUNGS_IN_PART
from slsweep.kernels.ladder.sums import find_energies
from slsweep.kernels.ladder.tempering import sweep_parts
from slsweep.kernels.simd.random import STATE_SIZE
from slsweep.sampling.starts import START_GROUPS, start_group

WIDEST_GAP = 1.8
"""The most that neighbouring rungs differ, in units of one over the energy's spread. A fifth of such swaps succeed."""

_TRIAL_RUNGS, _MOST_TRIALS = 2 * RUNGS_IN_PART, 4
_SETTLING_SWEEPS = 24

_LAG, _LAGS = 12, 4
_MEAN_MEMORY, _SITE_MEMORY = 0.25, 0.6
"""A rung is hot if, after _LAG sweeps, the chains of every start keep less than these shares of their state: on
average over the sites, and at the worst site. The second leaves room for the noise of 256 comparisons a site."""

_ORDER_MEMORY = 0.5
"""Nor may the order parameter's autocorrelation exceed this. Weak order hardly shows at a single site."""

_LANES_OF_STARTS = pack_lanes(start_group(64) == np.arange(START_GROUPS)[:, None])[:, 0]


def choose_rungs(layout: SiteLayout, wanted: Reals, starts: Bits, rng: np.random.Generator) -> tuple[Reals, int]:
    """Return rising rungs that include the sorted values `wanted`, and how many of the first ones are hot.

    At a hot rung, local moves alone forget the state within a few sweeps. `starts` is one state (site) of 64 chains.
    The number of rungs is a multiple of RUNGS_IN_PART, because spare lanes cost nothing.
    """
    generator = random_bits(rng, (STATE_SIZE,))
    trial, lengths = _lengths(
        layout, min(layout.model.hot_inverse_temperature, wanted[0]), wanted[-1], starts, generator
    )
    hot, cold = 0, trial.size
    while cold - hot > 1:
        middle = (hot + cold) // 2
        if _forgets(layout, trial[middle], starts, generator):
            hot = middle
        else:
            cold = middle
    if trial[hot] < wanted[0]:  # no wanted rung is hot, so the coldest hot one is added
        fixed = np.insert(wanted, 0, trial[hot])
    elif wanted.size == 1:  # a ladder needs two ends
        fixed = np.insert(wanted, 0, trial[0])
    else:
        fixed = wanted
    rungs = _filled(fixed, trial, lengths)
    return rungs, max(1, int(np.searchsorted(rungs, trial[hot], "right")))


def _lengths(layout: SiteLayout, hottest: float, coldest: float, starts: Bits, generator: Bits) -> tuple[Reals, Reals]:
    """Trial rungs, and the distance to each from the first in units of one over the energy's spread.

    The energy's variance is minus the slope of its mean, so a step is √(Δβ·|ΔE|) long. The trial is repeated on
    rungs at equal distances while one step takes much of the whole way.
    """
    rungs = hottest + (coldest - hottest) * np.linspace(0, 1, _TRIAL_RUNGS) ** 1.5
    for attempt in range(_MOST_TRIALS):
        words = layout.words_of(np.tile(starts, (2, 1)))
        rule = layout.rule(rungs)
        energies = np.empty((8, _TRIAL_RUNGS * REPLICAS))
        for time, row in enumerate(energies):
            sweep_parts(words, generator, 2 if time else _SETTLING_SWEEPS, rule)
            find_energies(words, layout.hamiltonian, row)
        means = np.minimum.accumulate(energies.reshape(8, _TRIAL_RUNGS, REPLICAS).mean(axis=(0, 2)))
        steps = np.sqrt(np.diff(rungs) * -np.diff(means)) + 1e-3
        lengths = np.cumulative_sum(steps, include_initial=True)
        if attempt + 1 == _MOST_TRIALS or steps.max() < max(WIDEST_GAP, lengths[-1] / 8):
            break
        rungs = np.interp(np.linspace(0, lengths[-1], _TRIAL_RUNGS), lengths, rungs)
    return rungs, lengths


def _forgets(layout: SiteLayout, rung: float, starts: Bits, generator: Bits) -> bool:
    """Whether chains come to differ from their own earlier state nearly as often as from another chain's."""
    words = layout.words_of(starts[None])
    rule = layout.rule(np.full(RUNGS_IN_PART, rung))
    states = np.empty((_LAGS + 1, layout.model.n), np.uint64)
    for state in states:
        sweep_parts(words, generator, _LAG, rule)
        state[:] = words[0, FIRST_SITE::2]
    earlier, later = states[:-1], states[1:]
    own = later ^ earlier
    other = later ^ rotated(earlier, 2)  # these lanes had the next start
    own_by_site, other_by_site = np.bitwise_count(own).sum(axis=0), np.bitwise_count(other).sum(axis=0)
    if (own_by_site + 8 < (1 - _SITE_MEMORY) * other_by_site).any():
        return False
    order = layout.model.order
    if order.kind != "overlap":
        components = order.patterns[:, layout.sites] @ unpack_lanes(states[:, :, None])
        changes = np.mean(np.diff(components, axis=0) ** 2)
        if changes < 2 * (1 - _ORDER_MEMORY) * components.var(axis=(0, 2)).mean():
            return False
    return all(
        np.bitwise_count(own & lanes).sum() + 8 >= (1 - _MEAN_MEMORY) * np.bitwise_count(other & lanes).sum()
        for lanes in _LANES_OF_STARTS
    )


def _filled(fixed: Reals, trial: Reals, lengths: Reals) -> Reals:
    """The `fixed` rungs with others between them, each put into the widest gap."""
    places = np.interp(fixed, trial, lengths)
    gaps = np.diff(places)
    steps = np.maximum(np.ceil(gaps / WIDEST_GAP), 1).astype(np.int64)
    for _ in range(-(steps.sum() + 1) % RUNGS_IN_PART):
        steps[np.argmax(gaps / steps)] += 1
    ends = np.cumulative_sum(steps, include_initial=True)
    rungs = np.interp(np.interp(np.arange(ends[-1] + 1), ends, places), lengths, trial)
    rungs[ends] = fixed
    return rungs
