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
from slsweep.measurements.mixing.simulation import CURVE_WORK, Ensemble, Setup, States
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
    """Return the part of the change between two windows that twice the `noise` of the later one does not explain."""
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
    def longest_lag(self) -> int:
        """The longest lag that has been measured, in steps."""
        return self.interval * int(LAGS[max(self.count, 1) > LAGS][-1])

    def advance(self, setup: Setup, search: ModeSearch, precision: float) -> float:
        """Run for at most one round, sample the mode if that is due, and return the work done.

        The estimate is renewed at `next_estimate` samples. The series ends when that says so, or else at the step
        budget or at the limit on the samples.
        """
        ensemble = self.ensemble
        work = ensemble.advance(setup)
        self.work += work
        if ensemble.now < ensemble.due:
            return work
        newest = self.count % len(self.recent)
        search.mode(setup.space, ensemble.states, self.recent[newest].ravel())
        add_lagged(self.recent, newest, LAGS if self.count >= LAGS[-1] else LAGS[self.count >= LAGS], self.sums)
        self.count += 1
        ensemble.due += self.interval
        last = ensemble.due > setup.budget or self.count >= MOST_SAMPLES * max(1, (0.01 / precision) ** 2)
        if self.count == self.next_estimate or (last and self.count >= FIRST_ESTIMATE_SAMPLES):
            self._estimate(setup, precision)
        self.done = self.done or last
        return work

    def correlations(self) -> Reals:
        """Return the autocorrelations as (lag, replicate).

        The first replicate is from all the chains. The next leave out each batch in turn, and the rest each group.

        For a pair of samples (a, b), let m = (a + b)/2 and h = (a - b)/2. The variance of the mode is Var m + E h², and
        the covariance is Var m - E h². So the autocorrelation is 1 - 2 E h² / (Var m + E h²), which keeps its digits
        near 1.
        """
        seen = self.count > LAGS
        sums = self.sums[:, seen]
        batches, groups = self.ensemble.batches, sums.shape[2]
        by_batch = sums.reshape(*sums.shape[:2], batches, -1).sum(axis=3)
        left_out = np.concatenate([np.zeros((*sums.shape[:2], 1)), by_batch, sums], 2)
        kept_share = np.repeat([1, 1 - 1 / batches, 1 - 1 / groups], [1, batches, groups])
        pairs = (self.count - LAGS[seen, None]) * groups * GROUP * kept_share
        mean, mean_square, half_difference_square = (sums.sum(axis=2, keepdims=True) - left_out) / pairs
        return 1 - 2 * half_difference_square / np.maximum(mean_square - mean**2 + half_difference_square, 1e-30)

    def error(self, replicates: Reals) -> float:
        """Return the jackknife error over batches. Few batches can agree by luck, so that over groups is a floor."""
        first_group = 1 + self.ensemble.batches
        return float(max(jackknife_error(replicates[1:first_group]), jackknife_error(replicates[first_group:])))

    def _estimate(self, setup: Setup, precision: float) -> None:
        """Renew the `estimate` of the relaxation time, and decide whether the series is `precise` and `done`.

        Each window gives a time. Later windows have less bias but more noise, so the latest one that has the relative
        `precision` is taken. If there is none, or a later window shows a time that is two errors longer, the last
        window is taken, and the series is not yet precise. The bias is judged from the change since the window before.

        A precise series ends once its work passes `CURVE_WORK`, or once even its last window is precise with some room
        to spare.
        """
        correlations = dict(zip(LAGS, self.correlations(), strict=False))
        windows = [(a, b) for a, b in WINDOWS if a * self.interval <= LATEST_WINDOW * self.rough_time]
        if not setup.dynamics.reversible:
            correlations = {lag: np.abs(values) for lag, values in correlations.items()}
            short = [(a, b) for a, b in WINDOWS if a * self.interval <= 2 and correlations[a][0] > LEAST_CORRELATION]
            windows = sorted({*windows, *short})
        times = [self._times(correlations[a], correlations[b], b - a) for a, b in windows]
        usable = range(1, len(times)) or [0]  # the window that starts at lag 0 serves only where there is no other
        precise = [k for k in usable if 0 < self.error(times[k]) <= precision * times[k][0]]
        chosen = precise[-1] if precise else usable[-1]
        rises = (later - times[chosen] for later in times[chosen + 1 :])
        self.precise = bool(precise) and not any(rise[0] > 2 * self.error(rise) for rise in rises)
        chosen = chosen if self.precise else usable[-1]
        time, noise = float(times[chosen][0]), self.error(times[chosen])
        # The first window has none before it. A reversible chain needs none, since the search made that window slow.
        before = times[chosen - 1][0] if chosen else time if setup.dynamics.reversible else 1
        self.estimate = DecayTime(time, noise, BIAS_PER_DRIFT * beyond_noise(time - before, noise))

        latest, error = times[-1][0], self.error(times[-1])
        shortfall = error / (0.7 * precision * latest)  # over 1 until the last window has 0.7 of the error allowed
        self.done = self.precise and (shortfall <= 1 or self.work > CURVE_WORK)
        # Errors fall as the square root of the count, which says when a cheap run may next be precise enough.
        growth = min(0.9 * shortfall**2, 2) if self.work < CURVE_WORK / 2 else 1
        self.next_estimate = max(self.count + max(2, self.count // 16), int(growth * self.count))
        if latest - 3 * error > 2 * max(self.rough_time, 1):
            # The mode is much slower than the search thought, so all the lags are too short. Begin again.
            # Rare events can make a window show no decay at all, so the lags grow at most fourfold.
            vars(self).update(vars(self.start(setup, self.ensemble, min(float(latest), 4 * max(self.rough_time, 1)))))

    def _times(self, earlier: Reals, later: Reals, lags: int) -> Reals:
        """Return the relaxation time 1/(1 - λ) for each replicate, from two autocorrelations `lags` samples apart.

        λ is the root of their ratio that gives the decay in one step. It is kept below 1 so that the time is finite,
        and it may be negative only over a single step, where no root is taken.
        """
        steps = lags * self.interval
        ratio = np.clip(later / np.maximum(earlier, 1e-9), 0 if steps > 1 else -1, 1 - 1e-9)
        return 1 / (1 - ratio ** (1 / steps))


def lower_limits(search: ModeSearch | None, series: ModeSeries | None, risk: float) -> list[float]:
    """Return lower limits on the relaxation time of a reversible chain, in steps.

    No function of the state stays correlated for longer than the slowest mode, whatever the search has missed. The
    search has spent up to half of the `risk` on its crossings. The rest is shared among the windows of the series.
    """
    limits = [time_of_rate(search.crossing_rate)] if search else []
    if series and series.estimate:
        quantile = stdtrit(series.ensemble.batches - 1, risk / 2 / len(WINDOWS))  # negative
        limits.append(series.estimate.time + quantile * series.estimate.noise)
    return limits


def combined(
    search: ModeSearch, stationary: DecayTime, trap: TrapTime | None = None, reversible: bool = True
) -> tuple[float, float]:
    """Return the relaxation time in steps and its error, from the stationary chains and from the slowest start.

    The stationary estimate is the more precise, but it cannot see a trap. So the other replaces it where that is
    clearly longer. Where it is not, the error is widened until two errors reach one error beyond the other estimate.
    Without reversibility either can be too long as well as too short, so half their difference joins the error.

    First, the stationary error is widened for the modes that the search's directions may have missed. The estimate from
    the slowest start is also taken where it is compatible and has less than half the error. Wherever it is taken, its
    bias is at least what the mode of the stationary chains may have caused, as in `TrapTime.interference`.
    """
    missed_share = MISSED_AFTER_REFIT if search.refitted else MISSED_LINEAR_MODES
    missed = 0 if search.complete else missed_share * search.crowding**4 * stationary.time
    time, error = stationary.time, math.hypot(stationary.error, missed)
    if trap is None:
        return time, error
    clearly_longer = trap.time - time > 3 * math.hypot(trap.noise, stationary.noise) + trap.bias
    much_more_precise = trap.error < error / 2 and trap.time > time - 2 * error
    if clearly_longer or much_more_precise:
        time = trap.time
        error = math.hypot(trap.noise, max(trap.bias, trap.interference(stationary.time)))
    else:
        error = max(error, (trap.time + trap.error - time) / 2)
    if not reversible:
        error = math.hypot(error, min(abs(trap.time - stationary.time) / 2, LARGEST_TRANSIENT * time))
    return time, error


def estimate_values(time: float, error: float, bracket: dict[str, Any], clock: Clock) -> dict[str, Any]:
    """Return the stored estimate, from a time and its error in steps. It is kept within its bracket."""
    t_rel = float(np.clip(time / clock.steps_per_sweep, bracket["t_rel_lower"], bracket["t_rel_upper"]))
    return {"t_rel": t_rel, "t_rel_err": error / clock.steps_per_sweep, "log_t_rel": math.log(t_rel)}


def autocorrelation(search: ModeSearch, series: ModeSeries | None, steps: Reals) -> dict[str, Reals]:
    """Return the mode's autocorrelation and its error at `steps`, interpolated between lags and NaN beyond the last.

    Lags shorter than the series' interval come from the search, and the others from the series where there is one.
    """
    lags = np.array(search.steps, np.float64)
    values, errors = search.early_correlations()
    if series and series.count > 1:
        early, later = lags < series.interval, series.correlations()[1:]
        lags = np.append(lags[early], series.interval * LAGS[1 : 1 + len(later)])
        values = np.append(values[early], later[:, 0])
        errors = np.append(errors[early], [series.error(row) for row in later])
    lags = np.append(0, lags)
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

    earlier: States | None
    since: int
    due: int
    time: float = 0
    """A lower confidence limit on the relaxation time in steps, from the site with the largest autocorrelation."""

    @classmethod
    def start(cls, ensemble: Ensemble, rough_time: float) -> "SingleSiteCheck":
        return cls(ensemble.states.copy(), ensemble.now, ensemble.now + math.ceil(SITE_LAG * rough_time))

    def observe(self, ensemble: Ensemble, last: bool) -> None:
        """Compare the chains with their earlier states, if that is due or this is the `last` chance, and set `time`.

        A site's autocorrelation is one minus the number of chains in which it has changed, over the number in which it
        would have changed had it been drawn afresh. Each site gets a lower confidence limit c, with the risk shared
        among the sites. Since c ≤ exp(-lag/time) for the slowest mode, the largest c gives time ≥ lag / -log c.
        """
        if self.earlier is None or not (last or ensemble.now >= self.due):
            return
        up_before, up_now, changed = (
            np.bitwise_count(bits).sum(axis=2, dtype=np.float32)
            for bits in (self.earlier, ensemble.states, self.earlier ^ ensemble.states)
        )
        # So many lanes of each batch would differ at each site if the two states were independent.
        if_independent = up_before + up_now - 2 * up_before * up_now / ensemble.lanes
        missing_changes = if_independent - changed
        total_if_independent = if_independent.sum(axis=0)
        error = np.sqrt(np.maximum(ensemble.batches * missing_changes.var(axis=0, ddof=1), total_if_independent))
        quantile = stdtrit(ensemble.batches - 1, SITE_RISK / total_if_independent.size)  # negative
        largest = float(((missing_changes.sum(axis=0) + quantile * error) / np.maximum(total_if_independent, 1)).max())
        self.time = (ensemble.now - self.since) / -math.log(largest) if largest > 0 else 0
        self.earlier = None
