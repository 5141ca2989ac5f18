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
from slsweep.sampling.convergence import CHAIN_ESS, pair_means
from slsweep.sampling.errors import RARE_EVENTS, with_errors
from slsweep.sampling.ladder.lines import ladder_estimates
from slsweep.sampling.ladder.sampler import Place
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
        lanes = widths[-1] if settings.ess >= _WIDE_BATCH_USE * CHAIN_ESS * widths[-1] else widths[0]
        work = Source(model, settings, lanes, settings.ess).typical_work
        worth_a_burn_in = settings.ess // (4 * CHAIN_ESS * lanes)  # each shard gives four times the fewest samples
        self.shards = max(1, min(math.ceil(work / _SHARD_WORK), worth_a_burn_in, _MOST_SHARDS))
        self.source = Source(model, settings, lanes, settings.ess / self.shards, settings.requests)

    @property
    def cost(self) -> Cost:
        return Cost(self.shards * self.source.typical_seconds, self.source.typical_memory)

    def start(self, seed: SeedSequence, shard: int) -> list[Run]:
        return [self.source.start(stream(seed, shard))]

    def advance(self, state: list[Run]) -> list[Run]:
        """Run one round. A run that has reached its `ess` is extended once, if that is worth while."""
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
        allowance, later_allowance = (
            RARE_EVENTS * self.source.excitation_size([run], states) ** 2 / states
            for states in (independent, _EXTENSION * independent)
        )
        return 3 * math.sqrt(2 / self.source.ess) * variance < allowance < variance and later_allowance < allowance / 2

    def done(self, state: list[Run]) -> bool:
        return all(self.source.done(run) for run in state)

    def merge(self, states: Sequence[list[Run]]) -> list[Run]:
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
        slowest = min(run.chain_ess for run in state)
        checks["ess"] = sum(run.chain_ess * run.lanes for run in state)
        checks["rhat"] = math.sqrt(slowest / (slowest - 1)) if slowest > 1 else math.inf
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
        """Return the averages over the last window of a ladder that gave no states. Any other run has none."""
        if not isinstance(run.state, Place):
            return {}
        found = ladder_estimates(self.model, run.state.run, Requests())
        return {name: values[run.state.rung] for name, values in found.items()}

    def _estimates(self, runs: list[Run]) -> tuple[dict[str, Any], dict[str, float]]:
        """Return each quantity and its error, and what that error allows for unseen excitations and global flips."""
        model, source = self.model, self.source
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
        return {name: value[()] for name, value in found.items()}, allowances
