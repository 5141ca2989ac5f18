"""`[mixing]` by sampling: the stages, in an order that lets each be sized by those before it."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.random import SeedSequence

from slsweep.chains import Dynamics
from slsweep.measurements.mixing import lower
from slsweep.measurements.mixing.brackets import decay_rate
from slsweep.measurements.mixing.clock import Clock
from slsweep.measurements.mixing.directions import COVARIANCE_SITES, by_symmetry, slow_directions
from slsweep.measurements.mixing.forecast import Seconds, forecast
from slsweep.measurements.mixing.lower import Descent, Reference, evaluated
from slsweep.measurements.mixing.progress import Progress
from slsweep.measurements.mixing.recall import Recall
from slsweep.measurements.mixing.relaxation import Series
from slsweep.measurements.mixing.runs import MOST_CHAINS, ROUND, Bench, Run
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.search import FEWEST_TIMES, Search
from slsweep.measurements.mixing.spaces import SHARED_STATISTICS, SOURCE_LANES, Space, Start, States, Statistic
from slsweep.measurements.mixing.theory import Theory
from slsweep.measurements.mixing.upper import SCOUTS, Coupling, fewest_batches
from slsweep.measurements.mixing.verdict import verdict
from slsweep.measurements.protocol import Cost, Measurement, Result, stream

# Where nothing says that pairs must meet, they get this many times as long as the lower curve lasted.
PATIENCE = 16
# The part of the lower curve's risk that goes to the limit from the slow mode.
SLOW_MODE_RISK = 0.25
# The sweeps for which a lower curve is followed where an exact gap shows that it outlasts the budget.
BEGINNING = 1024
SEARCH, CURVES, MODE = (
    ("_equilibrate", "_survey", "_begin_search", "_search"),
    ("_gather_reference", "_descend", "_couple"),
    ("_follow_mode",),
)


class SampledMixing(Measurement[Progress]):
    """A stage does a little work and returns its forecast seconds, or returns None once it has ended.

    Where there are two shards, each makes the same search. One goes on to the curves and the other follows the mode,
    which gives the same numbers as one shard would.
    """

    def __init__(self, dynamics: Dynamics, space: Space, theory: Theory, settings: Mixing) -> None:
        clock = Clock(dynamics.steps_per_sweep, settings.times)
        self.bench = Bench(dynamics, space, clock, max(1, int(clock.steps(settings.max_sweeps))), settings.epsilon)
        self.theory, self.settings, self.space = theory, settings, space
        self._risk = (1 - settings.confidence) / 2
        self._mirrored = space.symmetric and theory.flip_equivariant
        search, curves, mode = self._seconds
        # Models with instances come in numbers that keep every worker busy anyway.
        self.shards = 2 if min(curves, mode) > 5 * max(search, ROUND) and by_symmetry(space.model) is not None else 1

    @cached_property
    def _seconds(self) -> Seconds:
        starts = 1 if self._mirrored or self.settings.start != "worst" else 2
        return forecast(self.bench, self.settings, self._layout, starts, self.theory.monotone)

    @property
    def cost(self) -> Cost:
        search, curves, mode = self._seconds
        return Cost(self.shards * search + curves + mode, 5e7 + min(3e4 * self.bench.n, 1.5e9))

    def start(self, seed: SeedSequence, shard: int) -> Progress:
        stages = [*SEARCH, *(CURVES + MODE if self.shards == 1 else (CURVES, MODE)[shard])]
        return Progress(np.random.default_rng(stream(seed, 0)), self.space.source.start(stream(seed, 1)), stages)

    def advance(self, state: Progress) -> Progress:
        seconds = 0.0
        while seconds < ROUND and state.stages:
            if (worked := getattr(self, state.stages[0])(state)) is None:
                del state.stages[0]
            seconds += worked or 0
        return state

    def done(self, state: Progress) -> bool:
        return not state.stages

    def merge(self, states: Sequence[Progress]) -> Progress:
        curves, mode = states[0], states[-1]
        if self._worst_arrived(curves):
            curves.search, curves.series, curves.recall = mode.search, mode.series, mode.recall
        return curves

    def finish(self, state: Progress) -> Result:
        return verdict(state, self.bench, self.theory, self.settings)

    def _equilibrate(self, state: Progress) -> float | None:
        if not self.space.source.done(state.source):
            self.space.source.advance(state.source)
            return ROUND
        if self.settings.method == "auto" and self.theory.quick:
            state.log_gap = self.theory.log_gap()
        return None

    def _round_draws(self, state: Progress) -> int:
        return self.space.source.round_draws(state.source, state.source.stride)

    def _draw(self, state: Progress, missing: int) -> tuple[np.ndarray, float]:
        count = min(missing, self._round_draws(state))
        return self.space.source.draw(state.source, count), ROUND * count / self._round_draws(state)

    @cached_property
    def _layout(self) -> tuple[int, int]:
        """The batches and lanes of the stationary chains."""
        small = self.bench.n < 64
        lanes = self.bench.dynamics.widths[0] if small else self.bench.widest(16)
        return max(16, (16384 if small else 4096) // lanes), lanes

    def _draw_stationary(self, state: Progress) -> float | None:
        missing = math.prod(self._layout) // SOURCE_LANES - sum(map(len, state.draws))
        if not (state.source.converged and missing > 0):
            return None
        draws, seconds = self._draw(state, missing)
        state.draws.append(draws)
        return seconds

    def _stationary(self, state: Progress) -> States | None:
        return _regrouped(np.concatenate(state.draws), self._layout[0]) if state.draws else None

    def _survey(self, state: Progress) -> float | None:
        """Finds where to look for slow modes and for bad starts.

        A mode seems slower in the draws that it was fitted to, so the search gets others, unless they are dear and
        far outnumber the sites.
        """
        if seconds := self._draw_stationary(state):
            return seconds
        model = self.space.model
        state.directions = slow_directions(model, self._stationary(state))
        state.starts = self.space.extremes(state.directions[0])
        if model.monotone_signs is not None and state.draws:
            self._refer(state, np.concatenate(state.draws))  # its statistics owe nothing to the draws
        dear = model.n <= COVARIANCE_SITES and len(state.draws) > 1
        if by_symmetry(model) is None and not dear:
            state.draws = []
        return None

    def _begin_search(self, state: Progress) -> float | None:
        wanted = math.isnan(state.log_gap)
        if wanted and (seconds := self._draw_stationary(state)):
            return seconds
        if wanted and (stationary := self._stationary(state)) is not None:
            run = Run.start(stationary, self._layout[1], state.rng)
            state.search = Search.start(self.bench, run, state.directions, SLOW_MODE_RISK * self._risk)
        state.draws, state.directions = [], state.directions[:1].copy()
        return None

    def _search(self, state: Progress) -> float | None:
        return state.search.work(self.bench) if state.search and not state.search.done else None

    def _fixed_starts(self, state: Progress) -> list[np.ndarray]:
        named = None if self.settings.start == "worst" else self.space.named(self.settings.start)
        return state.starts if named is None else [*state.starts, named]

    def _statistics(self, state: Progress) -> list[Statistic]:
        return self.space.statistics(state.directions[0], self._fixed_starts(state))

    def _places(self, state: Progress, start: Start, place: int) -> list[int]:
        """The statistics for the chains from one start. Its overlap may be one that they share already."""
        shared = list(range(SHARED_STATISTICS))
        if start is None or any((np.where(start > 0, side, -side) == state.directions[0]).all() for side in (1, -1)):
            return shared
        return [*shared, SHARED_STATISTICS + place]

    def _refer(self, state: Progress, draws: States) -> None:
        state.reference.append(np.array([evaluated(statistic, draws) for statistic in self._statistics(state)]))

    def _gather_reference(self, state: Progress) -> float | None:
        most = min(2 * MOST_CHAINS, max(256, self.bench.n) * 128) // SOURCE_LANES
        wanted = 32 if state.search and state.search.too_slow else int(np.clip(self._round_draws(state), 32, most))
        missing = wanted - sum(part.shape[1] for part in state.reference)
        if not (state.source.converged and missing > 0):
            return None
        draws, seconds = self._draw(state, missing)
        self._refer(state, draws)
        return seconds

    def _descend(self, state: Progress) -> float | None:
        if not state.descents:
            self._launch_descents(state)
        statistics, seconds = self._statistics(state), 0.0
        for descent in (*state.descents, *state.probes):
            while not descent.done and seconds < ROUND:
                seconds += descent.work(self.bench, statistics)
        state.reference = []
        return seconds or None

    def _horizon(self, state: Progress) -> int:
        """Where a slow mode shows that the worst start cannot arrive, only the beginning of its curve is new."""
        bench, search = self.bench, state.search
        if self.settings.start != "worst":
            return bench.budget
        if search and search.too_slow:
            return math.ceil(search.steps[-1] / 4)
        if decay_rate(state.log_gap, bench.clock) * bench.budget < math.log(0.5 / min(bench.epsilon, 0.25)):
            return min(bench.budget, int(bench.clock.steps(BEGINNING)))
        return bench.budget

    def _launch_descents(self, state: Progress) -> None:
        bench, start, search = self.bench, self.settings.start, state.search
        time = search.time if search else math.exp(-state.log_gap) * bench.clock.steps_per_sweep
        expected = time * (2 + math.log(bench.n) / 4) if time > 0 else bench.budget
        worst = state.starts[:1] if self._mirrored else state.starts

        def descents(starts: list[Start], first: int, horizon: int) -> list[Descent]:
            values, risk = np.concatenate(state.reference, axis=1), (1 - SLOW_MODE_RISK) * self._risk / len(starts)
            found = []
            for place, own in enumerate(starts, first):
                run, places = (
                    lower.launch(bench, own, len(starts) * expected, state.rng),
                    self._places(state, own, place),
                )
                found.append(Descent(run, Reference.of(values[places]), None, places, horizon, risk))
            return found

        if not state.source.converged:
            state.descents = self._rivals(state)
        elif start == "worst":
            state.descents = descents(list(worst), 0, self._horizon(state))
        else:
            state.descents = descents([self.space.named(start)], len(state.starts), bench.budget)
            if search and time > 0 and not (self._mirrored and self.theory.monotone):
                state.probes = descents(
                    list(worst), 0, min(bench.budget, math.ceil(time * (20 + 2 * math.log(bench.n))))
                )

    def _rivals(self, state: Progress) -> list[Descent]:
        """Without equilibrium samples, two starts can still be told apart, if that bears on the start asked for."""
        bench, start = self.bench, self.settings.start
        if start == "worst":
            pair, place = state.starts[:2], 0
        elif self._mirrored and (named := self.space.named(start)) is not None:
            pair, place = [named, -named], len(state.starts)
        else:
            return []
        run, rival = (lower.launch(bench, own, 2 * bench.budget, state.rng) for own in pair)
        return [Descent(run, None, rival, self._places(state, pair[0], place), bench.budget, self._risk)]

    @cached_property
    def _pair_rules(self) -> dict[str, Dynamics]:
        dynamics = self.bench.dynamics
        rules = {
            "bounding": dynamics.bounding(),
            "lagged": None if self.settings.start == "worst" else dynamics.coupled(),
        }
        return {name: rule for name, rule in rules.items() if rule}

    def _couple(self, state: Progress) -> float | None:
        if not (state.descents and all(descent.below(self.bench.epsilon) for descent in state.descents)):
            return self._couple_briefly(state)
        for name, rule in self._pair_rules.items():
            coupling = state.couplings.get(name) or self._scout(state, name)
            if coupling.met and coupling.is_scout:
                coupling = coupling.in_earnest(self.bench, rule, state.rng)
            state.couplings[name] = coupling
            if not coupling.done:
                return coupling.work(self.bench, rule, state.rng)
        return None

    def _couple_briefly(self, state: Progress) -> float | None:
        """Where the lower curve was cut short, the few bounding pairs that meet early still give an upper one."""
        bench, search, rule = self.bench, state.search, self._pair_rules.get("bounding")
        if not (rule and self.theory.monotone and search and search.too_slow) or search.outlasts(bench):
            return None
        if not state.couplings:
            batches, patience = fewest_batches(self._risk), 2 * search.steps[-1]
            state.couplings["bounding"] = Coupling.launch(bench, None, 0, batches, patience, self._risk, state.rng)
        coupling = state.couplings["bounding"]
        return None if coupling.done else coupling.work(bench, rule, state.rng)

    def _scout(self, state: Progress, name: str) -> Coupling:
        lasted = max(1, round(self.bench.clock.steps_per_sweep), *(descent.steps[-1] for descent in state.descents))
        patience = PATIENCE * max(lasted, 4 * self.bench.clock.steps_per_sweep)
        if self.theory.monotone and self.settings.start == "worst":
            patience = math.inf
        start, lag = (self.space.named(self.settings.start), lasted) if name == "lagged" else (None, 0)
        return Coupling.launch(self.bench, start, lag, SCOUTS, patience, self._risk / len(self._pair_rules), state.rng)

    def _worst_arrived(self, state: Progress) -> bool:
        return all(descent.arrived for descent in (state.descents if self.settings.start == "worst" else state.probes))

    def _follow_mode(self, state: Progress) -> float | None:
        search = state.search
        if not search or math.isnan(search.time) or not self._worst_arrived(state):
            return None
        if not (state.series and state.recall):
            if search.run.now + FEWEST_TIMES * search.time > self.bench.budget:
                return None
            state.series, state.recall = Series.start(search.run, search.time), Recall.start(search.run, search.time)
        if state.series.done:
            return None
        seconds = state.series.work(self.bench, search, self.settings.precision)
        state.recall.look(search.run, state.series.done)
        return seconds


def _regrouped(draws: np.ndarray, batches: int) -> np.ndarray:
    """The same chains in so many batches."""
    return draws.transpose(1, 0, 2).reshape(draws.shape[1], batches, -1).transpose(1, 0, 2)
