"""What a sampled `[mixing]` point will cost, from a mean-field guess at its relaxation time.

The numbers here are rough fits to timings. They serve the schedule and `slsweep plan`, and no result depends on them.

"On a tree" means in the Bethe approximation. The "branching number" is the mean number of further edges at the end of
an edge, and the transition lies where a site's influence on a neighbour times that number is 1. Times are in sweeps,
and the "budget" is `max_sweeps`. Chains come in batches, and the chains of one batch are its "lanes".
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from slsweep.chains import Glauber
from slsweep.dynamics.swendsen_wang import SwendsenWang
from slsweep.measurements.mixing.lower import FEWEST_BATCHES
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.search import FEWEST_RELAXATION_TIMES
from slsweep.measurements.mixing.simulation import CURVE_WORK, DEFAULT_PRECISION, affordable_batches, widest_lanes
from slsweep.measurements.mixing.spins import SpinSetup
from slsweep.models import CompleteNetwork, Hardcore, Ising, SpinModel
from slsweep.sampling.samplers import automatic_samplers

OBSERVATION_SECONDS = 3e-4
"""The time that Python takes over one observation, whatever the model."""
WORK_SECONDS = 0.25
"""The seconds that one unit of work takes. Work is priced at a second a unit, but the kernels beat that fixed price."""
_LARGEST_EXPONENT = 99  # a time of e^99 is beyond any budget, and its products cannot overflow


class RelaxationGuess(NamedTuple):
    """The relaxation time of Glauber dynamics in sweeps, and the logarithm of the factor that a barrier adds to it."""

    time: float
    barrier: float


class StageSeconds(NamedTuple):
    """The seconds until the slow mode is found, those for the two curves, and those for the relaxation time."""

    search: float
    curves: float
    relaxation: float


def _ising_on_a_tree(model: Ising, branching: float) -> tuple[float, float]:
    """Return a spin's influence on a neighbour, and the sweeps between its flips, for a typical coupling J.

    J is the root mean square of the couplings. The influence is tanh(βJ), scaled by the variance that the external
    field leaves to a spin. A flip waits for about exp(local field) sweeps, and that field is about βJ√degree, scaled
    likewise.
    """
    network = model.network
    edge_ends = 2 * max(network.n_edges, 1)
    if isinstance(network, CompleteNetwork):
        coupling = abs(network.weight)
    else:
        coupling = math.sqrt(network.entries @ network.entries / edge_ends)
    free_variance = 1 - float(np.mean(np.tanh(model.beta * model.field) ** 2))
    influence = free_variance * math.tanh(model.beta * coupling)
    local_field = free_variance * model.beta * coupling * (edge_ends / model.n) ** 0.5
    sweeps_between_flips = math.exp(min(local_field, _LARGEST_EXPONENT))
    return influence, sweeps_between_flips


def _hardcore_on_a_tree(model: Hardcore, branching: float) -> tuple[float, float]:
    """Return a site's influence on a neighbour, R/(1 + R), and the sweeps between its flips, about 1 + λ.

    R is the odds that a site is occupied when one neighbour is removed, and λ is the fugacity. On a tree, R(1 +
    R)^branching = λ. Newton's method solves that for log(1 + R).
    """
    fugacity = model.level
    x = math.log1p(fugacity)  # this is log(1 + R), which starts at the value for an isolated site
    for _ in range(32):  # far more steps than Newton's method needs
        odds = fugacity * math.exp(-branching * x)
        residual = x - math.log1p(odds)
        slope = 1 + branching * odds / (1 + odds)
        x -= residual / slope
    return -math.expm1(-x), 1 + fugacity


_ON_A_TREE: dict[str, Callable[[Any, float], tuple[float, float]]] = {
    "ising": _ising_on_a_tree,
    "sk": _ising_on_a_tree,
    "hardcore": _hardcore_on_a_tree,
}
"""On a tree with this branching number: a site's influence on a neighbour, and the sweeps between its flips."""


def guess(model: SpinModel) -> RelaxationGuess:
    """Guess the relaxation time from the model's distance to its transition on a tree.

    Before the transition the time diverges as a power, which the finite size rounds off. Beyond it Landau's barrier
    multiplies the time. The loops of a lattice put its transition later than a tree's, and slow it more.
    """
    degrees = model.network.degrees.astype(np.float64)
    branching = max(float(degrees @ degrees / max(degrees.sum(), 1)) - 1, 0.0)
    influence, flip_time = _ON_A_TREE[model.family](model, branching)
    dimension = len(model.lattice.shape) if model.lattice else 0
    # `loops` is 0 on a tree and largest on a plane lattice. `past_transition` is negative before the transition, and
    # `depth` is its positive part in units of the critical window, whose width is 1/√n.
    loops = 1 / dimension**2 if dimension > 1 else 0
    frustrated = model.monotone_signs is None  # influences of random signs add in quadrature
    past_transition = influence * (branching**0.5 if frustrated else branching) / (1 + loops) - 1
    depth = max(past_transition, 0) * model.n**0.5
    barrier = min(0.8 * depth**2 + 16 * loops * depth, _LARGEST_EXPONENT)
    slowing = (max(-past_transition, 0) + 0.6 / model.n**0.5) ** -(1 + 4 * loops)
    return RelaxationGuess(flip_time * slowing * math.exp(barrier), barrier)


def _sampler_seconds(setup: SpinSetup, guessed: RelaxationGuess, budget: int) -> float:
    """Return the seconds that the equilibrium sampler takes to converge and to give its draws.

    Every sampler has a fixed cost. Cluster moves add nothing to it. Local moves add 100 relaxation times, within the
    budget, and a high barrier adds a run of parallel tempering, which the points of a line may share.
    """
    model = setup.space.model
    sweep = Glauber(model).sweep_seconds(128)
    seconds = setup.space.source.typical_seconds + 2000 * sweep
    if automatic_samplers(model)[0] == "cluster":
        return seconds
    # Behind a barrier, local moves give way to parallel tempering. Its burn-in has few replicas at each of about √n
    # temperatures, so that one sweep of them all costs about as much as √n/8 sweeps of a batch.
    tempering_sweeps = min(60 * (model.n + 400), budget) * (model.n**0.5 / 8 if guessed.barrier > 4 else 0)
    local_sweeps = min(100 * guessed.time, 16384 if tempering_sweeps else budget, budget)
    return seconds + sweep * (local_sweeps + tempering_sweeps * setup.space.source.pays_for_ladder)


def _guessed_time(setup: SpinSetup) -> RelaxationGuess:
    """Guess the relaxation time of the dynamics in hand. Cluster moves hardly slow down, so theirs is about log n."""
    model = setup.space.model
    guessed = guess(model)
    if isinstance(setup.dynamics, SwendsenWang):
        return guessed._replace(time=min(guessed.time, 2 * math.log(model.n + 1)))
    return guessed


def _curve_seconds(setup: SpinSetup, ensembles: float, cheapest_sweep: float, t_mix: float, budget: int) -> float:
    """Forecast the seconds for so many sets of chains to run for `t_mix` sweeps, and to be observed 100 times.

    They get as many batches as they can afford, but one sweep of them all costs at least `cheapest_sweep` seconds. The
    observations cost about as much as 60 sweeps.
    """
    dynamics = setup.dynamics
    batches = affordable_batches(setup, ensembles * t_mix * dynamics.steps_per_sweep, fewest=1)
    batch_sweep = dynamics.sweep_seconds(dynamics.widths[0])
    running = max(ensembles * batches * batch_sweep * (t_mix + 60), cheapest_sweep * min(t_mix, budget))
    return running + 100 * OBSERVATION_SECONDS


def _trap_seconds(setup: SpinSetup, time: float, effort: float) -> tuple[float, float]:
    """Forecast the seconds to rank the candidates for the slowest start, and then to follow the slowest.

    `time` is the relaxation time in sweeps, and `effort` scales the chains of the second run. Each run would like a
    fixed number of sweeps of single chains for each sweep of `time`. It is cut to its allowance of work, but never
    below what its fewest chains need. A monotone chain ranks nothing, and its coupled pairs are usually few.
    """
    lanes = setup.dynamics.widths[0]
    chain_sweep = setup.dynamics.sweep_seconds(lanes) / lanes
    ranking = np.clip(3e5 * time * chain_sweep, 0.01, max(CURVE_WORK / 4, 8e3 * time * chain_sweep))
    wanted = 1e6 * max(effort, 1 / 16) * time * chain_sweep
    following = np.clip(wanted, 0.01, max(WORK_SECONDS * CURVE_WORK, 4e3 * time * chain_sweep))
    return (0, following / 2) if setup.dynamics.monotone else (ranking, following)


def forecast(
    setup: SpinSetup, settings: Mixing, stationary_shape: tuple[int, int], starts: int, pairs_meet: bool, traps: bool
) -> StageSeconds:
    """Forecast the seconds of the search for the slowest mode, of the bounds on d(t), and of the relaxation time.

    Each part costs the sweeps that a guessed relaxation time asks of it, times the seconds of one sweep of its chains.
    The numbers are rough fits to timings, and no result depends on them.

    `stationary_shape` is the number of batches that start in equilibrium, and of chains in each. `starts` is the number
    of starts that are followed. `pairs_meet` says whether coupled pairs are sure to meet, and `traps` whether slow
    starts are searched for.
    """
    dynamics = setup.dynamics
    model = setup.space.model
    budget = settings.max_sweeps
    time, barrier = guessed = _guessed_time(setup)
    sampler_seconds = _sampler_seconds(setup, guessed, budget)

    # The seconds for one sweep of each kind of ensemble, and for one statistic of the stationary chains.
    batches, lanes = stationary_shape
    stationary_sweep = batches * dynamics.sweep_seconds(lanes)
    lower_sweep = starts * FEWEST_BATCHES * dynamics.sweep_seconds(widest_lanes(dynamics, FEWEST_BATCHES))
    # There are at least about 15 batches of pairs, and a pair costs 1.3 single chains.
    coupled_sweep = 15 * 1.3 * dynamics.sweep_seconds(dynamics.widths[0]) * pairs_meet
    statistic_seconds = batches * Glauber(model).sweep_seconds(lanes)

    if time * FEWEST_RELAXATION_TIMES > budget:  # the search will show this early, and the measurement will stop
        hopeless = time > 10 * budget
        searched_sweeps = budget / 50 if hopeless else budget / 8
        lower = lower_sweep * (searched_sweeps / 4 if settings.start == "worst" else budget)
        upper = 0 if hopeless else coupled_sweep * budget / 8
        return StageSeconds(sampler_seconds + searched_sweeps * stationary_sweep, lower + upper, relaxation=0)

    search = sampler_seconds + time * stationary_sweep + 200 * statistic_seconds

    # Over a barrier a chain mixes in a few relaxation times. Without one it needs about (log n)/2 more.
    t_mix = time * (2.5 if barrier > 1 else 2 + math.log(model.n) / 2)
    by_crossings = pairs_meet and barrier > 1
    if by_crossings:  # the lower curves end in a phase, and the pairs stop once they have shown their rate
        curves = time * (lower_sweep / 10 + 2 * coupled_sweep) + 200 * OBSERVATION_SECONDS
    else:
        curves = _curve_seconds(setup, starts, lower_sweep, t_mix, budget)
        curves += _curve_seconds(setup, 3, coupled_sweep, t_mix, budget) if pairs_meet else 0

    # The slowest mode is sampled eight times in each relaxation time.
    sample_seconds = time / 8 * stationary_sweep + 2 * statistic_seconds + OBSERVATION_SECONDS
    effort = (DEFAULT_PRECISION / settings.precision) ** 2  # the samples needed, relative to the default
    needed_samples = effort * (32 if barrier > 1 else 100)
    samples_if_cheap = min(1000 * effort, WORK_SECONDS * CURVE_WORK / sample_seconds)
    samples = min(max(20, needed_samples, samples_if_cheap), 8 * budget / time)
    relaxation = samples * sample_seconds

    ranking, following = _trap_seconds(setup, time, effort) if traps and not by_crossings else (0, 0)
    return StageSeconds(search + ranking, curves, relaxation + following)
