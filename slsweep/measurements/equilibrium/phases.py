"""Averages within one phase, and the weight of the phase around a known state.

A *phase* is a set of states that heat-bath chains explore and do not leave. Its weight is its contribution to Z. The
*known* phase is the one that chains reach from the model's `known_states`, such as a planted state. The *found* phase
is the one that they reach from the other initial states of `opposed_starts`, which are called the usual starts below.
If those lead to several further phases, its run does not converge.
"""

import copy
import math

import numpy as np
from numpy.random import SeedSequence
from scipy import sparse
from scipy.special import log_expit

from slsweep.aliases import Reals, States
from slsweep.chains import Chains, Glauber
from slsweep.chains.packed import unpack
from slsweep.chains.starts import padded
from slsweep.measurements.equilibrium.free_energy import LogPartition, log_weights
from slsweep.measurements.equilibrium.sampled import SampledAverages
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import Result, stream
from slsweep.models import SpinModel
from slsweep.sampling.convergence import SiteAutocorrelation
from slsweep.sampling.errors import RARE_EVENTS
from slsweep.sampling.samplers import Sampler
from slsweep.sampling.source import Run
from slsweep.sampling.starts import opposed_starts

_SETTLING_SWEEPS = 64
"""A start that has not fallen into the known phase after this many sweeps counts as one of the found phase. If it falls
later, the chains disagree and the run does not converge."""
_DRAWS = 32
"""The number of states that are drawn from each chain for Chib's estimate of the weight of its phase."""
_LEAST_EVEN_SHARE = 0.05
"""A sample mean is unreliable if a few terms dominate it. So Chib's estimate is used only if the effective number
(Σ t)²/Σ t² of its terms t is at least this fraction of their number. For log-normal terms, that means a standard
deviation of log t below 1.7."""
_NEGLIGIBLE = 30.0
"""No chain starts from the spin reversal of a known state if its log weight is lower by more than this."""


class PhaseAverages(SampledAverages):
    """Averages from heat-bath chains that start in the "known" phase, in the "found" one, or from "all" usual starts.

    With `weigh`, the result also has the weight of the states that the chains explore, as `log_partition`.
    """

    def __init__(self, model: SpinModel, settings: Equilibrium, starts: str, weigh: bool) -> None:
        """Force heat-bath sweeps as the sampler, since cluster moves and tempering could leave the phase."""
        super().__init__(model, settings.model_copy(update={"sampler": Sampler.name}))
        self._starts = starts
        self._weigh = weigh

    def start(self, seed: SeedSequence, shard: int) -> list[Run]:
        """Start this shard's chains from the chosen states."""
        rng = np.random.default_rng(stream(seed, shard))
        lanes = self.source.lanes
        if self._starts == "all":
            bits = opposed_starts(self.model, lanes, rng)
        else:
            states = self._known_starts() if self._starts == "known" else self._other_starts(lanes, rng)
            bits = padded(states, batches=1, lanes=lanes)
        state = Sampler(self.source.statistics).start(lanes, rng, bits)
        return [Run(Sampler.name, state, autocorrelation=SiteAutocorrelation.since(state.bits))]

    def _other_starts(self, lanes: int, rng: np.random.Generator) -> States:
        """Run chains briefly from the usual starts, and return the states that lie outside the known phase.

        The chains come in pairs. A pair is dropped if either chain has an overlap above one half with a known state. If
        that would drop every pair, there is no other phase, and all are kept.
        """
        model = self.model
        chains = Chains.start(opposed_starts(model, lanes, rng), rng)
        Glauber(model).scan(chains, _SETTLING_SWEEPS)
        states = unpack(chains.bits[0], model.values)
        known = model.known_states.astype(np.float64)
        is_near = (np.abs(states @ known.T) > np.vecdot(known, known) / 2).any(axis=1)
        is_kept = ~is_near.reshape(-1, 2).any(axis=1).repeat(2)
        return states[is_kept] if is_kept.any() else states

    def _known_starts(self) -> States:
        """Return the known states and, in a field, those of their spin reversals whose weight is not negligible."""
        model = self.model
        states = model.known_states
        if not model.spins_can_flip or model.flip_symmetric:
            return states
        is_significant = log_weights(model, -states) > log_weights(model, states) - _NEGLIGIBLE
        # Each state is repeated, so that the two chains of a pair start alike.
        return np.concatenate([states, -states[is_significant]]).repeat(2, axis=0)

    def finish(self, state: list[Run]) -> Result:
        """Return the averages and, if `weigh` was set and the run converged, the logarithm of the phase's weight."""
        result = super().finish(state)
        if self._weigh and result.table:
            result.values |= self._log_weight(state[0]).variables(self.model)
        return result

    def _log_weight(self, run: Run) -> LogPartition:
        """Estimate the logarithm of the phase's weight from a converged run, by Chib's method.

        For any state x of the phase, that weight is w(x)/π(x), where w is the Boltzmann weight and π is the
        distribution within the phase. A heat-bath sweep P leaves π invariant, so π(x) is the mean of P(y → x) over
        equilibrium samples y. The state of largest w among the chains serves as x. The result is NaN if a few samples
        dominate that mean, as happens unless the phase is small. Its error allows for rare states that lead elsewhere
        and were not drawn.
        """
        model = self.model
        run = copy.deepcopy(run)
        candidates = unpack(self.source.draw(run, 1)[0], model.values)
        weights = log_weights(model, candidates)
        draws = (unpack(self.source.draw(run, 1)[0], model.values) for _ in range(_DRAWS))
        heaviest = candidates[weights.argmax()]
        log_chances = np.array([_log_chance_of_scan(model, states, heaviest) for states in draws])  # (draw, chain)
        terms = np.exp(log_chances - log_chances.max())
        if terms.mean() ** 2 < _LEAST_EVEN_SHARE * np.mean(terms**2):
            return LogPartition()
        by_chain = terms.mean(axis=0)
        scatter = by_chain.std(ddof=1) / by_chain.mean() / math.sqrt(by_chain.size)
        error = math.hypot(scatter, RARE_EVENTS / terms.size)
        return LogPartition(float(weights.max() - log_chances.max() - math.log(by_chain.mean())), error)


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
