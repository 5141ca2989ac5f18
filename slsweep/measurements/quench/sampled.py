"""Run batches of chains from the start, and average them at each time.

The chains of a batch may share their sites, which means that they all update the same random site in each step. That is
much quicker, but it correlates them out of equilibrium. The independent unit behind a standard error is then the mean
of a batch, and otherwise it is one chain.

The chains of a batch are its "lanes", and only the first `live` of them count. A "shard" is a set of batches that one
worker runs, and a "round" is the work between two checkpoints. A "stop" is a step at which something is recorded. The
"memory" is the overlap per site of the states at the times t_w and t_w + t, for a waiting time t_w.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.random import SeedSequence
from numpy.typing import ArrayLike, NDArray

from slsweep.aliases import Reals
from slsweep.chains import Chains, Dynamics, Statistics
from slsweep.chains.base import whole_steps
from slsweep.chains.packed import Bits
from slsweep.chains.starts import start_bits
from slsweep.dynamics import make_dynamics
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result, stream
from slsweep.measurements.quench.rare_events import unseen_sites
from slsweep.measurements.quench.schema import Quench
from slsweep.models import SpinModel
from slsweep.schema.variables import Status
from slsweep.stats.estimators import student_widening

# With so many independent units, an error bar is itself known to 1/√(2·31), which is 13%.
LEAST_BATCHES = 32
# An event that no chain showed may still have the mean count 3, at 95% confidence. Two errors must reach that far.
_UNSEEN_EVENTS = 1.5
# Up to so many chains in a batch gain too little from sharing their sites.
_FEW_CHAINS = 4
# A shard holds about so many spins, which fit in the cache, and a round makes about so many updates on a sparse graph.
_SHARD_SPINS = 1 << 22
_ROUND_UPDATES = 1 << 28
_NEIGHBOURS_AN_UPDATE = 32  # so many neighbours double the work of an update


@dataclass
class QuenchState:
    """One shard's chains, and what has been recorded of them.

    `moments` has, for each quantity, an array (3, ...) of the number of units, their mean and their sum of squared
    deviations. `remembered` has the packed states at each waiting time so far. `chains` is None once all is recorded.
    """

    chains: Chains | None
    moments: dict[str, Reals]
    remembered: list[Bits] = field(default_factory=list)
    steps: int = 0
    stops_done: int = 0


def plan(model: SpinModel, settings: Quench) -> Measurement:
    """Return the measurement for one variant of `[quench]`."""
    dynamics = make_dynamics(model, settings)
    if dynamics is None:
        return Immediate(lambda seed: Result(Status.NOT_APPLICABLE), Cost(seconds=0))
    return SampledQuench(dynamics, settings)


class SampledQuench(Measurement[QuenchState]):
    """Each shard runs some of the batches to the end. They come in pairs, since an overlap needs two replicas."""

    def __init__(self, dynamics: Dynamics, settings: Quench) -> None:
        """Divide the chains into equal batches and the batches into shards, and list the stops.

        Chains that share their sites are spread over about `LEAST_BATCHES` batches or more. Others need only one pair.
        There are `_pairs` pairs of batches, of which a shard runs `_shard_pairs`. Each batch has `_live` chains that
        count. The kernels serve only some `widths` of a batch, and `_lanes` is the narrowest that holds those chains.
        """
        self.model = dynamics.model
        self.settings = settings
        self._statistics = Statistics(self.model)
        wanted_in_batch = math.ceil(settings.chains / LEAST_BATCHES)
        self.dynamics = dynamics.for_sample(settings.chains, share_sites=wanted_in_batch > _FEW_CHAINS)
        if not self.dynamics.shares_sites:
            wanted_in_batch = math.ceil(settings.chains / 2)
        widths = self.dynamics.widths
        most_in_batch = min(wanted_in_batch, max(widths))
        self._pairs = math.ceil(settings.chains / (2 * most_in_batch))
        self._live = math.ceil(settings.chains / (2 * self._pairs))
        self._lanes = min(lanes for lanes in widths if lanes >= self._live)
        spins_a_pair = 2 * self._lanes * self.model.n
        self._shard_pairs = min(self._pairs, max(1, _SHARD_SPINS // spins_a_pair))
        self.shards = math.ceil(self._pairs / self._shard_pairs)

        coords = settings.coords()
        self._time_steps = whole_steps(coords["time"], dynamics.steps_per_sweep).astype(np.int64)
        self._waiting_steps = whole_steps(coords["waiting_time"], dynamics.steps_per_sweep).astype(np.int64)
        self._memory_steps = self._waiting_steps[:, None] + self._time_steps
        self._stops = np.unique([*self._time_steps, *self._waiting_steps, *self._memory_steps.ravel()]).tolist()

    @property
    def cost(self) -> Cost:
        """The forecast of seconds and bytes. Recording at a stop counts as half a sweep."""
        sweeps = self._stops[-1] / self.dynamics.steps_per_sweep
        seconds = 2 * self._pairs * (sweeps + len(self._stops) / 2) * self.dynamics.sweep_seconds(self._lanes)
        spins = 2 * self._shard_pairs * self._lanes * self.model.n
        packed_copies = 2 + len(self._waiting_steps)  # each takes a bit a spin, beside 4 bytes of workspace
        return Cost(0.01 + seconds, memory=spins * (4 + packed_copies / 8))

    def start(self, seed: SeedSequence, shard: int) -> QuenchState:
        """Put this shard's batches at the start, with a random stream of their own and empty moments."""
        rng = np.random.default_rng(stream(seed, shard))
        pairs = min(self._shard_pairs, self._pairs - shard * self._shard_pairs)
        bits = start_bits(self.model, self.settings.start, 2 * pairs, self._lanes, rng)
        names = ["energy", "magnetization", "order"]
        if not self.model.excludes_neighbours and self.model.site_fields.any():
            names.append("field_term")
        moments = {name: np.zeros((3, len(self._time_steps))) for name in names}
        moments["memory"] = np.zeros((3, *self._memory_steps.shape))
        return QuenchState(Chains.start(bits, rng, self._live), moments)

    def advance(self, state: QuenchState) -> QuenchState:
        """Run for one round, and record at each stop on the way. After the last stop only the moments are kept."""
        chains = state.chains
        assert chains is not None
        round_end = state.steps + self._steps_a_round(batches=len(chains.bits))
        for stop in self._stops[state.stops_done :]:
            reached = min(stop, round_end)
            self.dynamics.advance(chains, reached - state.steps)
            state.steps = reached
            if reached < stop:
                return state
            self._record(state, chains.bits)
            state.stops_done += 1
        return QuenchState(chains=None, moments=state.moments)

    def _steps_a_round(self, batches: int) -> int:
        """Return the steps in which so many batches make about `_ROUND_UPDATES` updates, and at least one sweep."""
        work_an_update = 1 + self.model.network.mean_degree / _NEIGHBOURS_AN_UPDATE
        work_a_sweep = self.dynamics.step_cost * batches * self._live * work_an_update
        sweeps = max(1, _ROUND_UPDATES / work_a_sweep)
        return math.ceil(sweeps * self.dynamics.steps_per_sweep)

    def done(self, state: QuenchState) -> bool:
        """Say whether the last time has been recorded, after which the chains are dropped."""
        return state.chains is None

    def _record(self, state: QuenchState, bits: Bits) -> None:
        """Record whatever is due after `state.steps` steps. Two times may fall on the same step."""
        statistics = self._statistics
        n = self.model.n
        if (due := self._time_steps == state.steps).any():
            state.moments["energy"][:, due] = self._moments(statistics.energy(bits) / n)
            state.moments["magnetization"][:, due] = self._moments(statistics.total(bits) / n)
            state.moments["order"][:, due] = self._moments(self._order(bits))
            if "field_term" in state.moments:
                state.moments["field_term"][:, due] = self._moments(statistics.field_term(bits) / n)
        state.remembered += [bits.copy() for waiting in self._waiting_steps if waiting == state.steps]
        for row, earlier in enumerate(state.remembered):
            if (due := self._memory_steps[row] == state.steps).any():
                state.moments["memory"][:, row, due] = self._moments(statistics.overlap(bits, earlier) / n)

    def _order(self, bits: Bits) -> Reals:
        """Return the order parameter's size as (batch, lane). The replicas of an overlap come from two batches."""
        if self.model.order.kind == "overlap":
            return np.abs(self._statistics.overlap(bits[0::2], bits[1::2])) / self.model.n
        return self.model.order.size(self._statistics.class_sums(bits))

    def _moments(self, values: Reals) -> Reals:
        """Return a column of the number of independent units, their mean and their sum of squared deviations.

        `values` is (batch, lane). A unit is the mean of a batch if its chains share their sites, and otherwise one
        chain.
        """
        units = values[:, : self._live]
        if self.dynamics.shares_sites:
            units = units.mean(axis=1)
        mean = units.mean()
        return np.array([[units.size], [mean], [np.square(units - mean).sum()]])

    def merge(self, states: Sequence[QuenchState]) -> QuenchState:
        """Pool the shards' moments. The squared deviations are those within the shards plus those between them."""
        merged = {}
        for name in states[0].moments:
            counts, means, squared_deviations = np.stack([state.moments[name] for state in states], axis=1)
            mean = np.average(means, axis=0, weights=counts)
            between_shards = counts * (means - mean) ** 2
            merged[name] = np.array([counts.sum(axis=0), mean, (squared_deviations + between_shards).sum(axis=0)])
        return QuenchState(chains=None, moments=merged)

    def finish(self, state: QuenchState) -> Result:
        """Turn the moments into means and standard errors, and keep those that this family of models stores.

        A value has no error where nothing random has happened yet: at time 0 from a fixed start, and for the memory at
        t = 0. The hardcore model's energy is minus its number of occupied sites, which gives the density.
        """
        model = self.model
        moments = state.moments
        moved = self._time_steps > 0
        is_random = moved | (self.settings.start == "random")
        mean_field = np.abs(model.site_fields).mean()
        opposition = -moments["field_term"][1] / mean_field if "field_term" in moments else np.zeros(1)
        steps_per_sweep = self.dynamics.steps_per_sweep
        flipped = unseen_sites(model, self._time_steps / steps_per_sweep, opposition)
        forgotten = unseen_sites(model, self._memory_steps / steps_per_sweep, opposition.max())
        energy_change = self._energy_change(flipped, mean_energy=moments["energy"][1], mean_field=mean_field)
        energy, energy_error = self._estimate(moments["energy"], energy_change, is_random)
        found = {
            "quench_energy": (energy + model.offset / model.n, energy_error),
            "quench_density": (0.0 - energy, energy_error),  # a plain minus sign would store -0.0
            # Each flip changes a sum of spins by 2.
            "quench_magnetization": self._estimate(moments["magnetization"], 2 * flipped, is_random),
            "quench_order": self._estimate(moments["order"], 2 * flipped, is_random),
            "quench_memory": self._estimate(moments["memory"], 2 * forgotten, random=moved),
        }
        values = {}
        for variable in self.settings.variables(model.family):
            if variable.name in found:
                values[variable.name], values[f"{variable.name}_err"] = found[variable.name]
        return Result(Status.CONVERGED, values, final=True)

    def _energy_change(self, flipped: Reals, mean_energy: Reals, mean_field: float) -> Reals:
        """Return the change of one chain's energy when a domain of so many `flipped` sites turns over.

        In a frozen state one flip costs about 4 times the energy of a site, or one particle of a hardcore model. A
        domain pays that only along its wall, which is taken as that of a square. All its sites feel the field.
        """
        wall = np.sqrt(flipped)
        if self.model.excludes_neighbours:
            return wall
        return np.maximum(4 * np.abs(mean_energy) * wall, 2 * mean_field * flipped)

    def _estimate(self, moments: Reals, event_change: ArrayLike, random: NDArray[np.bool_]) -> tuple[Reals, Reals]:
        """Return the mean and its standard error, which is 0 where the value is not `random`.

        In a cold system few events or none may be seen, and the scatter of the units then understates the error. So
        the error also allows for unseen events, each of which would change one chain's sum by `event_change`.
        """
        count, mean, squared_deviations = moments
        scatter = np.sqrt(squared_deviations / (count * (count - 1))) * student_widening(count)
        chains = 2 * self._pairs * self._live
        unseen = _UNSEEN_EVENTS * np.asarray(event_change) / (self.model.n * chains)
        return mean, np.where(random, np.hypot(scatter, unseen), 0.0)
