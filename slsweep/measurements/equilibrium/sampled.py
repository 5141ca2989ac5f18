"""Sampled `[equilibrium]`: time averages after burn-in, with jackknife errors over independent pairs of chains.

A run is a batch of chains, called lanes, and a shard is a run that may have a process of its own. `ess` is the number
of effective samples asked for, and `CHAIN_ESS` is the fewest that each chain must give to pass its checks. An
excitation is a rare, lasting flip of a domain of sites. Errors allow for those that a run was too short to see.
"""

import math
from collections.abc import Sequence
from typing import Any

from numpy.random import SeedSequence

from slsweep.chains import Glauber
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.models import SpinModel
from slsweep.sampling.convergence import CHAIN_ESS, pair_means, r_hat
from slsweep.sampling.errors import RARE_EVENTS, with_errors
from slsweep.sampling.ladder.lines import ladder_estimates
from slsweep.sampling.ladder.sampler import LadderPlace
from slsweep.sampling.source import ROUND_WORK, Run, Source
from slsweep.sampling.tabulation import joined_from, table_of
from slsweep.schema.observables import Requests
from slsweep.schema.quantities import ThermalMeans
from slsweep.schema.variables import Status

_SHARD_WORK = 10 * ROUND_WORK  # a shorter measurement is not split
_MOST_SHARDS = 64
# A run goes on to so many times its length if the allowance for unseen excitations is over three times the error
# √(2/ess)·χ that `ess` stands for. Since the burn-in is not repeated, that cuts the allowance by four to seven.
_EXTENSION = 4
_WIDE_BATCH_USE = 0.6  # the widest batch is taken if `ess` uses this share of the samples that it must give anyway


class SampledAverages(Measurement[list[Run]]):
    """Each shard is a run with its share of `ess`, and passes the checks of convergence by itself."""

    def __init__(self, model: SpinModel, settings: Equilibrium) -> None:
        """Choose the number of chains in a run, and split the work into shards if each is worth its own burn-in."""
        self.model = model
        self.settings = settings
        widths = Glauber(model).widths
        narrowest, widest = widths[0], widths[-1]
        lanes = widest if settings.ess >= _WIDE_BATCH_USE * CHAIN_ESS * widest else narrowest
        work = Source(model, settings, lanes, settings.ess).typical_work
        worth_a_burn_in = settings.ess // (4 * CHAIN_ESS * lanes)  # each shard gives four times the fewest samples
        self.shards = max(1, min(math.ceil(work / _SHARD_WORK), worth_a_burn_in, _MOST_SHARDS))
        self.source = Source(model, settings, lanes, settings.ess / self.shards, settings.requests)

    @property
    def cost(self) -> Cost:
        """A rough forecast: the seconds of a typical run for each shard, and the memory of one."""
        return Cost(self.shards * self.source.typical_seconds, self.source.typical_memory)

    def start(self, seed: SeedSequence, shard: int) -> list[Run]:
        """Start this shard's chains on a random stream of their own, as a list of one run."""
        return [self.source.start(stream(seed, shard))]

    def advance(self, state: list[Run]) -> list[Run]:
        """Run the chains for one round. On reaching their effective samples, they may be given a longer goal, once.

        That happens if a longer run would greatly shrink the part of the error that allows for unseen rare flips.
        """
        (run,) = state
        self.source.advance(run)
        if self.source.reached(run) and not run.least_moves and self._worth_extending(run):
            run.least_moves = _EXTENSION * run.moves
        return state

    def _worth_extending(self, run: Run) -> bool:
        """Say whether the allowance for unseen excitations spoils a susceptibility that a longer run would resolve.

        The susceptibility is n times the order parameter's `variance`, which `ess` samples give to a relative error of
        √(2/ess). Extending pays if the allowance is over three times that error, is still below the variance itself,
        and would be more than halved.
        """
        means = self.source.means([run])
        variance = means["order2"].mean() - means["order"].mean() ** 2
        independent = self.source.independent_states([run])
        allowance = self._unseen_variance(run, independent)
        allowance_if_extended = self._unseen_variance(run, _EXTENSION * independent)
        spoils_the_error = 3 * math.sqrt(2 / self.source.ess) * variance < allowance
        return spoils_the_error and allowance < variance and allowance_if_extended < allowance / 2

    def _unseen_variance(self, run: Run, independent: float) -> float:
        """Return the variance of the order parameter that flips unseen in so many `independent` states could carry."""
        return RARE_EVENTS * self.source.excitation_size([run], independent) ** 2 / independent

    def done(self, state: list[Run]) -> bool:
        """Say whether every run has converged and holds its effective samples, or has used up `max_sweeps`."""
        return all(self.source.done(run) for run in state)

    def merge(self, states: Sequence[list[Run]]) -> list[Run]:
        """Join the shards' runs into one list. Their chains are pooled only in `finish`."""
        return [run for state in states for run in state]

    def finish(self, state: list[Run]) -> Result:
        """Report the estimates, together with the diagnostics of convergence.

        If any run did not converge, the estimates go to `last` and not among the values. If all did, but the budget
        ended before they reached their target, the status is `partial`. R-hat is that of the slowest run, from its
        effective samples m in each chain: R-hat² = m/(m - 1).
        """
        source = self.source
        checks: dict = {"equilibrium_sampler": source.sampler_of(state)}
        checks["site_updates"] = sum(map(source.site_updates, state))
        if unrecorded := [run for run in state if not run.blocks]:
            return Result(Status.UNCONVERGED, checks, last=self._estimates_of_failed_ladder(unrecorded[0]))
        checks["ess"] = sum(run.chain_ess * run.lanes for run in state)
        checks["rhat"] = r_hat(min(run.chain_ess for run in state))
        checks["burn_in"] = max(map(source.burn_in, state))
        values, allowances = self._estimates(state)
        if not all(run.converged for run in state):
            return Result(Status.UNCONVERGED, checks, last=values)
        checks["equilibrium_guarantee"] = source.guarantee_of(state)
        samples = joined_from([run.stages for run in state], [source.recent(run).start for run in state])
        tempered = checks["equilibrium_sampler"] == "tempering"
        table = table_of(self.model, samples, ess=checks["ess"], tempered=tempered, **allowances)
        status = Status.CONVERGED if all(map(source.reached, state)) else Status.PARTIAL
        return Result(status, values | checks, table=table)

    def _estimates_of_failed_ladder(self, run: Run) -> dict[str, Any]:
        """Return the latest averages of a parallel tempering run that never converged, which serve only for diagnosis.

        For any other sampler the result is empty.
        """
        if not isinstance(run.state, LadderPlace):
            return {}
        found = ladder_estimates(self.model, run.state.run, Requests())
        return {name: values[run.state.rung] for name, values in found.items()}

    def _estimates(self, runs: list[Run]) -> tuple[dict[str, Any], dict[str, float]]:
        """Return every quantity with its error, from the chains of all the `runs`, and the figures behind those errors.

        The figures say how much was allowed for flips too rare to have been seen. They are stored with the samples, so
        that reweighting can make the same allowance.
        """
        model = self.model
        source = self.source
        means_by_pair = {name: pair_means(means) for name, means in source.means(runs).items()}
        if model.flip_symmetric:
            means_by_pair["magnetization"][:] = 0
        independent = source.independent_states(runs)
        excitation = source.excitation_size(runs, independent)
        # Flipping a whole state reverses the field's term and nothing else.
        flip_chance = math.exp(-2 * model.level * model.n * abs(means_by_pair["field_term"].mean()))
        requested_names = tuple(self.settings.requests.shapes)
        found = with_errors(
            ThermalMeans.of(model, means_by_pair), independent, excitation, flip_chance, requested_names
        )
        allowances = {"independent": independent, "excitation": excitation, "flip_chance": flip_chance}
        allowances["overlap2"] = means_by_pair["overlap2"].mean()
        as_scalars = {name: value[()] for name, value in found.items()}  # [()] unwraps an array with no axes
        return as_scalars, allowances
