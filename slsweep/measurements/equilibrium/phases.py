"""Averages within one phase, and the weight of the phase around a known state.

A *phase* is a set of states that heat-bath chains explore and do not leave. Its weight is the part of Z that it holds.
The *known* phase is the one that chains reach from the model's `known_states`. The *found* phase is the one that they
reach from all the other usual starts. If those lead to several phases, its run does not converge.
"""

import copy
import math

import numpy as np
from numpy.random import SeedSequence
from scipy import sparse
from scipy.special import log_expit

from slsweep.aliases import Reals, States
from slsweep.chains.packed import unpack
from slsweep.chains.starts import padded, start_bits
from slsweep.measurements.equilibrium.free_energy import LogPartition, log_weights
from slsweep.measurements.equilibrium.sampled import SampledAverages
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import Result, stream
from slsweep.models import SpinModel
from slsweep.sampling.convergence import SiteAutocorrelation
from slsweep.sampling.samplers import Sampler
from slsweep.sampling.source import Run
from slsweep.sampling.starts import opposed_starts

_DRAWS = 32
"""The states that each chain gives for the weight of its phase."""
_LEAST_EVEN_SHARE = 0.05
"""The mean of terms that differ by orders of magnitude is missed by most samples. So it is used only if the terms'
effective number (Σ t)²/Σ t² is at least this share of them, as for log-normal terms with a spread below 1.7."""
_NEGLIGIBLE = 30.0
"""The opposite of a known state is no start if its weight is smaller by a factor with this logarithm."""


class PhaseAverages(SampledAverages):
    """Averages from heat-bath chains that all start in the `known` phase, or else all in the found one."""

    def __init__(self, model: SpinModel, settings: Equilibrium, known: bool) -> None:
        """Force heat-bath sweeps as the sampler, since cluster moves and tempering could leave the phase."""
        super().__init__(model, settings.model_copy(update={"sampler": Sampler.name}))
        self._known = known

    def start(self, seed: SeedSequence, shard: int) -> list[Run]:
        """Start this shard's chains at the user's known states, or for the other phase at the usual starts."""
        rng = np.random.default_rng(stream(seed, shard))
        lanes = self.source.lanes
        starts = self._known_starts() if self._known else self._other_starts(lanes, rng)
        state = Sampler(self.source.statistics).start(lanes, rng, padded(starts, batches=1, lanes=lanes))
        return [Run(Sampler.name, state, autocorrelation=SiteAutocorrelation.since(state.bits))]

    def _other_starts(self, lanes: int, rng: np.random.Generator) -> States:
        """Return the opposed starts, with a random state in place of each that overlaps a known one by over half."""
        model = self.model
        usual = unpack(opposed_starts(model, 1, lanes, rng)[0], model.values)
        random = unpack(start_bits(model, "random", 1, lanes, rng)[0], model.values)
        known = model.known_states.astype(np.float64)
        is_known = (np.abs(usual @ known.T) > np.vecdot(known, known) / 2).any(axis=1)
        return np.where(is_known[:, None], random, usual)

    def _known_starts(self) -> States:
        """Return the known states, and those of their opposites that a weak field leaves with some weight."""
        model = self.model
        states = model.known_states
        if not model.spins_can_flip or model.flip_symmetric:
            return states
        matter = log_weights(model, -states) > log_weights(model, states) - _NEGLIGIBLE
        return np.concatenate([states, -states[matter]]).repeat(2, axis=0)  # the two chains of a pair start alike

    def finish(self, state: list[Run]) -> Result:
        """Finish as usual. The known phase also gets its weight, as `log_partition`."""
        result = super().finish(state)
        if self._known and result.table:
            result.values |= self._log_weight(state[0]).variables(self.model)
        return result

    def _log_weight(self, run: Run) -> LogPartition:
        """Estimate the logarithm of the phase's weight from a converged run, by Chib's method.

        For any state x of the phase, that weight is x's own over the chance of x. Since a scan keeps the law, the
        chance is the mean over equilibrium states of the chance that one scan leads from them to x. The heaviest state
        at hand serves as x. The result is NaN unless the phase is small enough for many states to lead there.
        """
        model = self.model
        run = copy.deepcopy(run)
        candidates = np.concatenate([model.known_states, unpack(self.source.draw(run, 1)[0], model.values)])
        weights = log_weights(model, candidates)
        draws = (unpack(self.source.draw(run, 1)[0], model.values) for _ in range(_DRAWS))
        heaviest = candidates[weights.argmax()]
        logs = np.array([_log_chance_of_scan(model, states, heaviest) for states in draws])  # (draw, chain)
        terms = np.exp(logs - logs.max())
        if terms.mean() ** 2 < _LEAST_EVEN_SHARE * np.mean(terms**2):
            return LogPartition()
        by_chain = terms.mean(axis=0)
        error = by_chain.std(ddof=1) / by_chain.mean() / math.sqrt(by_chain.size)
        return LogPartition(float(weights.max() - logs.max() - math.log(by_chain.mean())), float(error))


def _log_chance_of_scan(model: SpinModel, states: States, target: States) -> Reals:
    """Return the log of the chance that one heat-bath scan of the sites in order turns each state into `target`."""
    later = sparse.triu(model.network.csr, format="csr")
    is_upper = target > 0
    # When a site is updated, the later sites still have their old values, and the earlier ones those of the target.
    from_later_sites = (later @ (states.T > 0).astype(np.float64)).T
    from_earlier_sites = later.T @ is_upper.astype(np.float64)
    from_neighbours = from_later_sites + from_earlier_sites
    log_odds = model.site_log_odds + model.pair_log_odds * from_neighbours
    return log_expit(np.where(is_upper, log_odds, -log_odds)).sum(axis=1)
