"""The relaxation time from stationary chains.

The mode that the search found is followed, and its rate is read from the ratio of its autocorrelations at two lags.
Faster modes that it still holds make the rate too high, and they matter less at later lags.

A "mode" is a function of the state, and the relaxation time is 1/(1 - |λ|) for the slowest eigenvalue λ of one step.
The "rough" time is the search's first estimate of it. A "window" is a pair of lags. Chains come in independent batches,
whose "lanes" are summed in groups of `GROUP`. A "replicate" is an estimate of the jackknife. A "trap" is a rare state
that holds a chain for long, and a "risk" is the chance that a confidence limit is wrong.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator
from scipy.special import stdtrit

from slsweep.aliases import Reals
from slsweep.kernels.statistics.mixing import GROUP, add_lagged
from slsweep.measurements.mixing.curves import Clock, time_of_rate
from slsweep.measurements.mixing.search import ModeSearch
from slsweep.measurements.mixing.simulation import (
    CURVE_WORK,
    DEFAULT_PRECISION,
    Ensemble,
    EnsembleStates,
    Setup,
    count_by_batch,
)
from slsweep.stats.estimators import jackknife_error

SAMPLES_A_RELAXATION_TIME = 8
LAGS = np.array([0, 1, 2, 3, 4, 6, 8, 11, 16, 23, 32])
"""The lags, in samples, at which the autocorrelation is kept. They reach four relaxation times."""
WINDOWS = ((0, 1), (1, 2), (2, 4), (4, 8), (8, 16))
"""The pairs of lags between which a rate may be read."""
LATEST_WINDOW = 1.3
"""A window starts within so many rough relaxation times. The noise of a later one grows exponentially."""
LEAST_CORRELATION = 0.05
"""A fast chain that is not reversible forgets its first step unlike the later ones. So its windows may start up to two
steps on, if so much of the autocorrelation is left there: a hundred times its noise."""
FIRST_ESTIMATE_SAMPLES = 2 * SAMPLES_A_RELAXATION_TIME + 4
"""So many samples give the latest window a few pairs from each chain."""
MOST_SAMPLES = 4096
"""The series ends after so many samples, or proportionally more where the precision asked for is finer than 1%."""
BIAS_PER_DRIFT = 1 / 3
"""The bias of a window over its change since the window of half its lags, if the bias falls fourfold between them."""
FIRST_WINDOW_BIAS = 0.02
"""The least relative bias of a time that is read from lag 0, as it is for a chain that forgets within two steps.

The faster parts of the mode have then had no time to die out, and no earlier window shows their size. For users' chains
on hot models (benchmarks/mixing_own_chains.py), they made the time up to 2.6% too short.
"""
NEARLY_PRECISE = 1.5
"""A window whose error is within this factor of the precision is much better than the last one, whose error is often
five times as large. That matters where the budget ends a series just before it becomes precise."""
SPARE_PRECISION = 0.7
"""A cheap series goes on until the error of its last window is this share of what is allowed, at twice the samples."""
LARGEST_RESTART_FACTOR = 4
"""A series that begins again stretches its lags at most so much, since rare events can hide all decay from a window."""
MISSED_LINEAR_MODES, MISSED_AFTER_REFIT = 0.04, 0.012
"""Where many modes are nearly as slow as the slowest, directions that were fitted to draws miss it by the first
fraction, and those of a `LaggedFit` by the second.

They come from many small hardcore models side by side (benchmarks/mixing_zoo.py). Without the fit, the shortfall was
typically 2.5% on 200 sites, and up to 9% on 2,000. With it, the root mean square was 1.2% on both. The allowance is
scaled by the fourth power of the search's `crowding`, since the shortfall had all but gone where that was 0.8.
"""
LARGEST_TRANSIENT = 0.1
"""Under scans of small models, transients made a time at most twice this fraction too long. More must be a trap."""
LARGEST_ERROR = 0.25
"""An estimate with a larger relative error is withheld, since errors of that size are far from normal."""
SITE_LAG, SITE_RISK = 3, 1e-3
"""The lag of `SingleSiteCheck` in rough relaxation times, and the chance that any site's limit is too high."""


@dataclass(frozen=True)
class DecayTime:
    """A relaxation time 1/(1 - |λ|) in steps, as read from the decay of some quantity between two times.

    `noise` is its statistical standard error. `bias` is the likely size of the error from other modes that have not
    yet died out.
    """

    time: float
    noise: float
    bias: float

    @property
    def error(self) -> float:
        """The total error of the time: its noise and its likely bias, added in quadrature."""
        return math.hypot(self.noise, self.bias)


@dataclass(frozen=True)
class TrapTime(DecayTime):
    """A time that was read from the chains of one start, in a window whose middle lies `age` steps after that start."""

    age: float

    def interference(self, other_time: float) -> float:
        """Return how far a faster mode, whose time is `other_time`, may have moved this time.

        An autocorrelation is a sum of exponentials with positive weights, so its apparent time only rises towards the
        true one. From one start, the weights of the modes in a mean spin can have either sign. The apparent time can
        then overshoot and turn back, and near the turn two windows agree although both are wrong.

        Let the other mode's rate be 1 + δ times this one. If both began with the same size, the other has the relative
        size exp(-δ·age/time) in the window, and it changes the rate by δ times that. So the result is small both for a
        mode of nearly the same time, and for one that is so much faster that it has died out.
        """
        excess_rate = max(self.time / other_time - 1, 0)
        return self.time * excess_rate * math.exp(-excess_rate * self.age / self.time)


def beyond_noise(drift: float, noise: float) -> float:
    """Return the size of the change `drift` between two estimates, after removing in quadrature twice their `noise`.

    What is left is taken to be systematic. It is 0 if noise alone explains the change.
    """
    return math.sqrt(max(drift**2 - (2 * noise) ** 2, 0))


@dataclass
class ModeSeries:
    """One mode of stationary chains, sampled every `interval` steps. `rough_time` is the search's relaxation time.

    `recent` is a ring buffer of the latest samples, as (time, group of lanes, lane). For the pairs of samples at each
    lag, `sums` holds the sums of their mean, of its square and of the square of half their difference, as
    (sum, lag, group of lanes).
    """

    ensemble: Ensemble
    interval: int
    rough_time: float
    recent: NDArray[np.float32]
    sums: Reals
    count: int = 0
    next_estimate: int = FIRST_ESTIMATE_SAMPLES
    work: float = 0
    estimate: DecayTime | None = None
    precise: bool = False
    done: bool = False

    @classmethod
    def start(cls, setup: Setup, ensemble: Ensemble, rough_time: float) -> "ModeSeries":
        """Begin an empty series on these stationary chains, with about eight samples to a rough relaxation time."""
        ensemble.due = ensemble.now
        groups = ensemble.batches * ensemble.lanes // GROUP
        recent = np.zeros((LAGS[-1] + 1, groups, GROUP), np.float32)
        # The windows of a chain that is not reversible must start late, so they cannot afford even lags only.
        spacing = rough_time / SAMPLES_A_RELAXATION_TIME
        interval = setup.lag(spacing) if setup.dynamics.reversible else max(1, round(spacing))
        return cls(ensemble, interval, rough_time, recent, np.zeros((3, LAGS.size, groups)))

    @property
    def first_estimate_step(self) -> int:
        """The step of the stationary chains at which a series that has just begun would give its first estimate."""
        return self.ensemble.now + (FIRST_ESTIMATE_SAMPLES - 1) * self.interval

    @property
    def longest_lag(self) -> int:
        """The longest lag, in steps, at which the autocorrelation has been measured so far."""
        measured = LAGS[max(self.count, 1) > LAGS]
        return self.interval * int(measured[-1])

    def lower_limit(self, risk: float) -> float:
        """Return a lower limit on the relaxation time of a reversible chain in steps, or 0 if there is no estimate.

        The `risk` is shared among the windows, since any of them might have been chosen.
        """
        if not self.estimate:
            return 0
        quantile = stdtrit(self.ensemble.batches - 1, risk / len(WINDOWS))  # negative
        return self.estimate.time + quantile * self.estimate.noise

    def advance(self, setup: Setup, search: ModeSearch, precision: float) -> float:
        """Run the stationary chains towards their next sample, add it to the autocorrelations, and return the work.

        A sample is the value in every chain of the slow mode that the `search` found. From time to time the relaxation
        time is estimated again. The series ends when that has the relative `precision`, or at the step budget, or at
        the limit on the samples.
        """
        ensemble = self.ensemble
        work = ensemble.advance(setup)
        self.work += work
        if ensemble.now < ensemble.due:
            return work
        newest = self.count % len(self.recent)
        search.mode(setup.space, ensemble.states, out=self.recent[newest].ravel())
        add_lagged(self.recent, newest, LAGS[self.count >= LAGS], self.sums)
        self.count += 1
        ensemble.due += self.interval

        most_samples = MOST_SAMPLES * max(1, (DEFAULT_PRECISION / precision) ** 2)
        is_last = ensemble.due > setup.budget or self.count >= most_samples
        if self.count == self.next_estimate or (is_last and self.count >= FIRST_ESTIMATE_SAMPLES):
            self._estimate(setup, precision)
        self.done = self.done or is_last
        return work

    def correlations(self) -> Reals:
        """Return the autocorrelations as (lag, replicate).

        The first replicate is from all the chains. The next leave out each batch in turn, and the rest each group.

        For a pair of samples (a, b), let m = (a + b)/2 and h = (a - b)/2. The variance of the mode is Var m + E h², and
        the covariance is Var m - E h². So the autocorrelation is 1 - 2 E h² / (Var m + E h²), which keeps its digits
        near 1.
        """
        measured = self.count > LAGS
        by_group = self.sums[:, measured]  # (sum, lag, group of chains)
        batches = self.ensemble.batches
        groups = by_group.shape[2]
        by_batch = by_group.reshape(*by_group.shape[:2], batches, -1).sum(axis=3)
        nothing = np.zeros((*by_group.shape[:2], 1))
        kept_sums = by_group.sum(axis=2, keepdims=True) - np.concatenate([nothing, by_batch, by_group], axis=2)
        kept_share = np.repeat([1, 1 - 1 / batches, 1 - 1 / groups], [1, batches, groups])
        kept_pairs = (self.count - LAGS[measured, None]) * groups * GROUP * kept_share
        mean_m, mean_m2, mean_h2 = kept_sums / kept_pairs
        variance = mean_m2 - mean_m**2 + mean_h2
        return 1 - 2 * mean_h2 / np.maximum(variance, 1e-30)  # a mode that never varies gives 1, and not 0/0

    def error(self, replicates: Reals) -> float:
        """Return the jackknife error of an estimate, from its `replicates` in the order that `correlations` has them.

        Only whole batches of chains are independent, but few batches can agree by luck. So the error from leaving out
        the many smaller groups of chains serves as a floor.
        """
        _, without_a_batch, without_a_group = np.split(replicates, [1, 1 + self.ensemble.batches])
        return float(max(jackknife_error(without_a_batch), jackknife_error(without_a_group)))

    def _estimate(self, setup: Setup, precision: float) -> None:
        """Renew the `estimate` of the relaxation time, and decide how the series goes on.

        The bias of the chosen window of lags is judged from how much its time differs from that of the window before.
        """
        times = self._times_by_window(setup)
        chosen, self.precise = self._choose_window(times, precision)
        time = float(times[chosen][0])
        noise = self.error(times[chosen])
        if chosen > 0:
            earlier_time = times[chosen - 1][0]
        elif setup.dynamics.reversible:  # the search chose the mode to be slow in this very window
            earlier_time = time
        else:
            earlier_time = 1  # the least that a relaxation time can be
        bias = BIAS_PER_DRIFT * beyond_noise(time - earlier_time, noise)
        if chosen == 0:
            bias = max(bias, FIRST_WINDOW_BIAS * time)
        self.estimate = DecayTime(time, noise, bias)
        self._plan_ahead(setup, precision, latest_time=times[-1][0], latest_error=self.error(times[-1]))

    def _times_by_window(self, setup: Setup) -> list[Reals]:
        """Return the relaxation time that the decay over each usable pair of lags gives, earliest pair first.

        Each is an array of the estimate from all the chains, followed by its jackknife replicates.
        """
        correlations = dict(zip(LAGS, self.correlations(), strict=False))
        if not setup.dynamics.reversible:  # its eigenvalues may be negative or complex, and only their size counts
            correlations = {lag: np.abs(values) for lag, values in correlations.items()}
        times = []
        for first, last in WINDOWS:
            first_step = first * self.interval
            usable = first_step <= LATEST_WINDOW * self.rough_time
            if not setup.dynamics.reversible and first_step <= 2:
                usable = usable or correlations[first][0] > LEAST_CORRELATION
            if usable:
                times.append(self._times(correlations[first], correlations[last], last - first))
        return times

    def _choose_window(self, times: list[Reals], precision: float) -> tuple[int, bool]:
        """Return which of the `times` from successive windows of lags to report, and whether it has the `precision`.

        Later windows have less bias from fast modes, but more noise. So the latest that is precise enough is taken. If
        none is, the latest that nearly is serves. Failing that, or if a later one is longer by over two errors, the
        last is taken and is not yet precise.
        """
        last = len(times) - 1
        first = min(1, last)  # the window that starts at lag 0 serves only where there is no other
        errors = {k: error / times[k][0] for k in range(first, last + 1) if (error := self.error(times[k])) > 0}
        precise = [k for k, error in errors.items() if error <= precision]
        # Asking for a finer precision than the default must not spoil an estimate that the default would accept.
        within_reach = max(precision, min([DEFAULT_PRECISION, *errors.values()]))
        nearly_precise = [k for k, error in errors.items() if error <= NEARLY_PRECISE * within_reach]
        if not nearly_precise:
            return last, False
        chosen = precise[-1] if precise else nearly_precise[-1]
        for later in times[chosen + 1 :]:
            rise = later - times[chosen]
            if rise[0] > 2 * self.error(rise):
                return last, False
        return chosen, bool(precise)

    def _plan_ahead(self, setup: Setup, precision: float, latest_time: float, latest_error: float) -> None:
        """Decide whether the series ends, when it is next estimated, and whether it must begin again with longer lags.

        `latest_time` and `latest_error` come from the last window of lags. A precise series ends once that window is
        precise too, or once its work passes `CURVE_WORK`.
        """
        error_over_goal = latest_error / (SPARE_PRECISION * precision * latest_time)
        self.done = self.precise and (error_over_goal <= 1 or self.work > CURVE_WORK)
        # Errors fall as 1/√samples. A cheap run skips to a little before it should be precise, but at most doubles.
        growth = min(0.9 * error_over_goal**2, 2) if self.work < CURVE_WORK / 2 else 1
        soonest = self.count + max(2, self.count // 16)
        self.next_estimate = max(soonest, int(growth * self.count))

        expected_time = max(self.rough_time, 1)
        lags_are_too_short = latest_time - 3 * latest_error > 2 * expected_time
        if lags_are_too_short:
            new_rough_time = min(float(latest_time), LARGEST_RESTART_FACTOR * expected_time)
            vars(self).update(vars(self.start(setup, self.ensemble, new_rough_time)))  # resets every field in place

    def _times(self, earlier: Reals, later: Reals, lags: int) -> Reals:
        """Return the relaxation time 1/(1 - λ) for each replicate, from two autocorrelations `lags` samples apart.

        λ is the root of their ratio that gives the decay in one step. It is kept below 1 so that the time is finite,
        and it may be negative only over a single step, where no root is taken.
        """
        steps = lags * self.interval
        least_ratio = 0 if steps > 1 else -1
        ratio = np.clip(later / np.maximum(earlier, 1e-9), least_ratio, 1 - 1e-9)
        eigenvalue = ratio ** (1 / steps)
        return 1 / (1 - eigenvalue)


def lower_limits(search: ModeSearch | None, series: ModeSeries | None, risk: float) -> list[float]:
    """Return lower limits on the relaxation time of a reversible chain, in steps.

    No function of the state stays correlated for longer than the slowest mode, whatever the search has missed. The
    search has spent up to half of the `risk` on its crossings, and the series gets the rest.
    """
    limits = [time_of_rate(search.crossing_rate)] if search else []
    return [*limits, series.lower_limit(risk / 2)] if series else limits


def combined(
    search: ModeSearch, stationary: DecayTime, trap: TrapTime | None = None, reversible: bool = True
) -> tuple[float, float]:
    """Return the relaxation time in steps and its error, from two estimates of it.

    The `stationary` one comes from chains in equilibrium. It is usually the more precise, but cannot see a rare state
    that holds a chain for long. The `trap` one comes from chains that began in the slowest start that was found. That
    is taken if it is longer by over three errors, or if the two agree and it has less than half the error.
    """
    time = stationary.time
    error = math.hypot(stationary.error, _missed_share(search) * time)
    if trap is None:
        return time, error
    clearly_longer = trap.time - time > 3 * math.hypot(trap.noise, stationary.noise) + trap.bias
    much_more_precise = trap.error < error / 2 and trap.time > time - 2 * error
    if clearly_longer or much_more_precise:
        time = trap.time
        bias = max(trap.bias, trap.interference(stationary.time))
        error = math.hypot(trap.noise, bias)
    else:  # two errors must still reach one error beyond the other estimate
        error = max(error, (trap.time + trap.error - time) / 2)
    if not reversible:  # either estimate can then be too long as well as too short
        half_difference = abs(trap.time - stationary.time) / 2
        error = math.hypot(error, min(half_difference, LARGEST_TRANSIENT * time))
    return time, error


def _missed_share(search: ModeSearch) -> float:
    """Return the share by which the mode that the `search` found may be faster than the slowest one.

    It matters where many modes are nearly equally slow, and is 0 if the search was sure to include the slowest.
    """
    if search.complete:
        return 0
    when_crowded = MISSED_AFTER_REFIT if search.refitted else MISSED_LINEAR_MODES
    return when_crowded * search.crowding**4


def estimate_values(time: float, error: float, bracket: dict[str, Any], clock: Clock) -> dict[str, Any]:
    """Return `t_rel`, its error and its logarithm in sweeps, from a relaxation `time` and its `error` in steps.

    The time is clipped to the limits `t_rel_lower` and `t_rel_upper` in `bracket`.
    """
    t_rel = float(np.clip(time / clock.steps_per_sweep, bracket["t_rel_lower"], bracket["t_rel_upper"]))
    return {"t_rel": t_rel, "t_rel_err": error / clock.steps_per_sweep, "log_t_rel": math.log(t_rel)}


def autocorrelation(search: ModeSearch, series: ModeSeries | None, steps: Reals) -> dict[str, Reals]:
    """Return the mode's autocorrelation and its error at `steps`, interpolated between lags and NaN beyond the last.

    Lags shorter than the series' interval come from the search, and the others from the series where there is one.
    """
    lags = np.array(search.steps, np.float64)
    values, errors = search.early_correlations()
    if series and series.count > 1:
        early = lags < series.interval
        later = series.correlations()[1:]  # (lag, replicate), without the lag 0
        lags = np.append(lags[early], series.interval * LAGS[1 : 1 + len(later)])
        values = np.append(values[early], later[:, 0])
        errors = np.append(errors[early], [series.error(row) for row in later])
    lags = np.append(0, lags)  # at the lag 0 the autocorrelation is exactly 1
    return {
        "autocorrelation": PchipInterpolator(lags, np.append(1, values), extrapolate=False)(steps),
        "autocorrelation_err": np.interp(steps, lags, np.append(0, errors), right=np.nan),
    }


@dataclass
class SingleSiteCheck:
    """A check that needs no mode: no single spin may stay correlated for longer than the relaxation time allows.

    Stationary chains are compared once with the `earlier` states that they had at the step `since`. That happens at
    the step `due`, or when the chains stop.
    """

    earlier: EnsembleStates | None
    since: int
    due: int
    time: float = 0
    """A lower confidence limit on the relaxation time in steps, from the site with the largest autocorrelation."""

    @classmethod
    def start(cls, ensemble: Ensemble, rough_time: float) -> "SingleSiteCheck":
        """Remember the present states, to compare with those `SITE_LAG` estimated relaxation times later."""
        return cls(ensemble.states.copy(), ensemble.now, ensemble.now + math.ceil(SITE_LAG * rough_time))

    def observe(self, ensemble: Ensemble, last: bool) -> None:
        """Compare the chains with their earlier states, if that is due or this is the `last` chance, and set `time`.

        A site's autocorrelation is one minus the number of chains in which it has changed, over the number in which it
        would have changed had it been drawn afresh. Each site gets a lower confidence limit c, with the risk shared
        among the sites. Since c ≤ exp(-lag/time) for the slowest mode, the largest c gives time ≥ lag / -log c.
        """
        if self.earlier is None or not (last or ensemble.now >= self.due):
            return
        up_before = count_by_batch(self.earlier)
        up_now = count_by_batch(ensemble.states)
        changed = count_by_batch(self.earlier ^ ensemble.states)
        # So many chains of each batch would differ at each site if the two states were independent.
        if_independent = up_before + up_now - 2 * up_before * up_now / ensemble.lanes
        missing_changes = if_independent - changed
        total_if_independent = if_independent.sum(axis=0)
        # The variance is that between the batches, and at least that of a Poisson count.
        error = np.sqrt(np.maximum(ensemble.batches * missing_changes.var(axis=0, ddof=1), total_if_independent))
        quantile = stdtrit(ensemble.batches - 1, SITE_RISK / total_if_independent.size)  # negative
        least_correlations = (missing_changes.sum(axis=0) + quantile * error) / np.maximum(total_if_independent, 1)
        largest = float(least_correlations.max())
        self.time = (ensemble.now - self.since) / -math.log(largest) if largest > 0 else 0
        self.earlier = None
