"""What a sampled `[mixing]` point will cost, from a mean-field guess at its relaxation time. No result uses it."""

import math
from typing import NamedTuple

import numpy as np

from slsweep.chains import Glauber
from slsweep.measurements.mixing.lower import FEWEST_BATCHES
from slsweep.measurements.mixing.runs import ALLOWANCE, Bench, affordable
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.search import FEWEST_TIMES
from slsweep.models import CompleteNetwork, Hardcore, Ising, SpinModel
from slsweep.sampling.samplers import automatic_samplers

LOOK_SECONDS = 3e-4


class Guess(NamedTuple):
    """The relaxation time of Glauber dynamics in sweeps, and the logarithm of the part that a barrier adds."""

    time: float
    barrier: float


class Seconds(NamedTuple):
    """Until the slow mode is found, for the two curves, and for following the mode."""

    search: float
    curves: float
    mode: float


def _influence(model: SpinModel, onward: float) -> tuple[float, float]:
    """How much a site sways a neighbour on a tree with so many `onward` edges, and the sweeps for which it is held."""
    if isinstance(model, Hardcore):
        odds = math.log1p(model.fugacity)  # Newton's method for R(1 + R)^onward = λ, in log(1 + R)
        for _ in range(32):
            rest = model.fugacity * math.exp(-onward * odds)
            odds -= (odds - math.log1p(rest)) / (1 + onward * rest / (1 + rest))
        return -math.expm1(-odds), 1 + model.fugacity
    assert isinstance(model, Ising)
    network, edges = model.network, 2 * max(model.network.n_edges, 1)
    if isinstance(network, CompleteNetwork):
        size = abs(network.weight)
    else:
        entries = network.entries
        size = math.sqrt(entries @ entries / edges)
    free = 1 - float(np.mean(np.tanh(model.beta * model.field) ** 2))
    return free * math.tanh(model.beta * size), math.exp(min(free * model.beta * size * (edges / model.n) ** 0.5, 99))


def guess(model: SpinModel) -> Guess:
    """Slowing down as correlations come to spread, rounded by the size, and beyond that Landau's barrier.

    Loops put the transition of a lattice later than a tree's, and slow it more.
    """
    degrees, axes = model.network.degrees.astype(np.float64), len(model.lattice.shape) if model.lattice else 0
    onward = max(float(degrees @ degrees / max(degrees.sum(), 1)) - 1, 0.0)
    influence, held = _influence(model, onward)
    loops = 1 / axes**2 if axes > 1 else 0
    beyond = influence * (onward**0.5 if model.monotone_signs is None else onward) / (1 + loops) - 1
    depth = max(beyond, 0) * model.n**0.5
    barrier = min(0.8 * depth**2 + 16 * loops * depth, 99)
    return Guess(held * (max(-beyond, 0) + 0.6 / model.n**0.5) ** -(1 + 4 * loops) * math.exp(barrier), barrier)


def forecast(bench: Bench, settings: Mixing, layout: tuple[int, int], starts: int, pairs_meet: bool) -> Seconds:
    """`layout` is that of the stationary chains."""
    dynamics, model, n, budget = bench.dynamics, bench.dynamics.model, bench.n, settings.max_sweeps
    (time, barrier), narrow = guess(model), dynamics.widths[0]
    if settings.dynamics[0] == "swendsen_wang":
        time = min(time, 2 * math.log(n + 1))
    sampling, sweep = Glauber(model).sweep_seconds(128), dynamics.sweep_seconds
    stationary, look = layout[0] * sweep(layout[1]), layout[0] * Glauber(model).sweep_seconds(layout[1])
    fewest = starts * FEWEST_BATCHES * sweep(bench.widest(FEWEST_BATCHES))

    source = bench.space.source.typical_seconds + 2000 * sampling
    if automatic_samplers(model)[0] != "cluster":
        # Behind a barrier, local moves give way to a ladder of about √n/2 rungs.
        ladder = min(60 * (n + 400), budget) * (n**0.5 if barrier > 4 else 0)
        source += sampling * (min(100 * time, 16384 if ladder else budget, budget) + ladder)
    paired = 15 * 1.6 * sweep(narrow) * pairs_meet
    if time * FEWEST_TIMES > budget:
        lasted, coupled = (budget / 50, 0) if time > 10 * budget else (budget / 8, paired * budget / 8)
        descended = fewest * (lasted / 4 if settings.start == "worst" else budget)
        return Seconds(source + lasted * stationary, descended + coupled, 0)

    def curve(sweeps: float, runs: float, least: float) -> float:
        batches = affordable(dynamics, runs * sweeps * dynamics.steps_per_sweep, 1)
        return max(runs * batches * sweep(narrow) * (sweeps + 60), least * min(sweeps, budget)) + 100 * LOOK_SECONDS

    mixed = time * (2.5 if barrier > 1 else 2 + math.log(n) / 2)
    curves = curve(mixed, starts, fewest) + (curve(mixed, 3, paired) if pairs_meet else 0)
    sample, needed = time / 8 * stationary + 2 * look + LOOK_SECONDS, (0.01 / settings.precision) ** 2
    samples = max(20, needed * (32 if barrier > 1 else 100), min(1000 * needed, ALLOWANCE / sample))
    return Seconds(source + time / 2 * stationary + 200 * look, curves, min(samples, 8 * budget / time) * sample)
