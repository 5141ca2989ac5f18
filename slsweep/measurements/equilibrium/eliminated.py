"""`[equilibrium]` by variable elimination.

log Z and the means and variances of sums over sites and edges are exact, and get the error 0. The size of the order
parameter is no such sum, so its moments, and users' observables, are averages over perfect samples.

A lane is one of the streams of samples that are drawn side by side, and a limb is a word that holds one site of 64
lanes. A shard is an independent part of the work, and a round is the work between two chances to save.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator, SeedSequence

from slsweep.chains import Statistics
from slsweep.exact import Elimination
from slsweep.exact.orders import EliminationTree
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.models import SpinModel
from slsweep.sampling.convergence import pair_means
from slsweep.sampling.errors import with_errors
from slsweep.sampling.excitations import excitation_size
from slsweep.sampling.observables import Observables
from slsweep.sampling.tabulation import TableColumns, joined, table_of
from slsweep.schema.quantities import QUANTITIES, ThermalMeans, entropy
from slsweep.schema.variables import Status
from slsweep.stats.energy_tables import EnergyTally

_LIMBS = 2
_LANES = 64 * _LIMBS
# A round draws at most about this many site values in all, and this many states in each lane.
_SITES_A_ROUND = 1 << 26
_DRAWS_A_ROUND = 1024
# A shard draws about this many site values, or this many for each row of the elimination's tables if that is more.
_SITES_A_SHARD = 1 << 31
_SITES_PER_ROW = 50
_MOST_SHARDS = 64
# Markov chains give at least about so many effective samples before they pass their checks, and so does this.
_FEWEST_STATES = 8192


@dataclass
class Sums:
    """The sum of each observable over so many `draws` in each lane, as (observable, lane), and each round's tally."""

    rng: Generator
    totals: np.ndarray
    draws: int = 0
    tallies: list[EnergyTally] = field(default_factory=list)


class EliminatedAverages(Measurement[Sums]):
    """Exact values from variable elimination, and averages over perfect samples for the rest.

    The elimination's tables are no part of the state: a process that resumes the measurement computes them again.
    """

    def __init__(self, model: SpinModel, settings: Equilibrium, tree: EliminationTree) -> None:
        """Work out how many states give `ess` independent samples, and divide them among the shards."""
        self.model = model
        self.settings = settings
        self._elimination = Elimination(model, tree)
        self._observables = Observables(Statistics(model), settings.requests)
        self._states_a_sample = 2 if model.order.kind == "overlap" else 1  # an overlap takes two replicas
        draws = max(settings.ess * self._states_a_sample, _FEWEST_STATES) / _LANES
        # Each shard eliminates the model again, so it must have far more to draw than that costs.
        sites_a_shard = max(_SITES_A_SHARD, _SITES_PER_ROW * tree.work)
        self.shards = min(math.ceil(draws * _LANES * model.n / sites_a_shard), _MOST_SHARDS)
        self._draws = math.ceil(draws / self.shards)

    @property
    def cost(self) -> Cost:
        """A rough forecast of the seconds and bytes. Each shard pays for an elimination and for its own draws."""
        tree = self._elimination.tree
        eliminating = 6e-8 * tree.work
        drawing = 3e-9 * self._draws * _LANES * self.model.n
        return Cost(seconds=3e-3 + self.shards * (eliminating + drawing), memory=tree.memory + 300 * self.model.n)

    def start(self, seed: SeedSequence, shard: int) -> Sums:
        """Return zero sums for every observable, and a random stream of this shard's own."""
        return Sums(np.random.default_rng(stream(seed, shard)), np.zeros((self._observables.monitored.size, _LANES)))

    def advance(self, state: Sums) -> Sums:
        """Draw one round of perfect samples, and add their observables to the sums."""
        count = min(self._draws - state.draws, 1 + _SITES_A_ROUND // (_LANES * self.model.n), _DRAWS_A_ROUND)
        values = self._observables(self._elimination.packed_samples(state.rng, count, _LIMBS))
        state.totals += values.sum(axis=1)
        state.tallies.append(TableColumns.recorded_by(self._observables).tally(values))
        state.draws += count
        return state

    def done(self, state: Sums) -> bool:
        """Say whether all the samples are drawn, or none can be because the weights exceed double precision."""
        return state.draws >= self._draws or not self._elimination.is_resolved

    def merge(self, states: Sequence[Sums]) -> Sums:
        """Add up the shards' sums and numbers of draws, and collect their samples for reweighting."""
        totals = np.sum([state.totals for state in states], axis=0)
        tallies = [each for state in states for each in state.tallies]
        return Sums(states[0].rng, totals, sum(state.draws for state in states), tallies)

    def finish(self, state: Sums) -> Result:
        """Compute every quantity and its error from the samples, and then replace those that are known exactly.

        The errors come from independent pairs of lanes. They allow for an excitation, a flip of a whole domain, that is
        too rare to have been drawn. No chain ran that could limit its size, so every site counts as undecided. Weights
        beyond what doubles resolve give the status `unconverged`.
        """
        if not self._elimination.is_resolved:
            return Result(Status.UNCONVERGED, final=True)
        model = self.model
        count = state.draws * _LANES
        means_by_pair = self._observables.by_name(pair_means(state.totals / state.draws))
        means = {name: float(values.mean()) for name, values in means_by_pair.items()}
        excitation = excitation_size(model, means, count, undecided=1.0, local_time=math.inf)
        requested_names = tuple(self.settings.requests.shapes)
        sampled = with_errors(ThermalMeans.of(model, means_by_pair), count, excitation, own=requested_names)
        exact = exact_quantities(self._elimination)
        values: dict = {name: value[()] for name, value in sampled.items()}  # [()] unwraps an array with no axes
        values |= exact | {f"{name}_err": 0 * abs(value) for name, value in exact.items()}
        values |= {"ess": count / self._states_a_sample, "rhat": 1.0, "burn_in": 0}
        values |= {"equilibrium_sampler": "direct", "equilibrium_guarantee": "proved"}
        allowances = {"independent": count, "excitation": excitation, "flip_chance": 1.0, "overlap2": means["overlap2"]}
        table = table_of(model, joined(state.tallies), ess=values["ess"], tempered=False, **allowances)
        return Result(Status.CONVERGED, values, final=True, table=table)


def exact_quantities(elimination: Elimination) -> dict[str, float]:
    """Return log Z and the entropy per site, and every quantity whose formula needs only what elimination gives.

    That is the mean and variance of the energy and of any linear function of the sites. `order2` is the mean square of
    the order parameter, and `order2_k` is the same at the smallest nonzero wave vector.
    """
    model = elimination.model
    n = model.n
    energy, energy_variance = elimination.energy_moments()
    total, total_variance = elimination.linear_moments(np.ones(n))
    means = {
        "energy": (energy - model.offset) / n,
        "energy_variance": energy_variance / n**2,
        "magnetization": total / n,
        "magnetization_variance": total_variance / n**2,
    }

    def squared_size(patterns: np.ndarray) -> float:
        """Return Σ E (pattern·x)²/n² over the patterns."""
        moments = map(elimination.linear_moments, patterns.reshape(-1, n))
        return sum(mean**2 + variance for mean, variance in moments) / n**2

    if model.order.kind != "overlap":
        means["order2"] = squared_size(model.order.patterns)
        if geometry := model.network.geometry:
            means["order2_k"] = squared_size(model.order.wave_patterns(geometry))
    thermal = ThermalMeans.of(model, means)
    values = {"log_partition": elimination.log_partition / n}
    untempered = 0.0
    if (log_odds := model.untempered_log_odds) is not None:  # the moments are of the spins 2x - 1
        untempered = (elimination.linear_moments(log_odds)[0] + log_odds.sum()) / (2 * n)
    values["entropy"] = max(float(entropy(values["log_partition"], thermal.beta, energy / n, untempered)), 0.0)
    for quantity in QUANTITIES:
        if quantity.variable.serves(model.family):
            with suppress(KeyError):  # the formula needs a mean that only the samples give
                value = float(quantity.formula(thermal))
                values[quantity.variable.name] = float(np.sqrt(np.maximum(value, 0))) if quantity.squared else value
    return values
