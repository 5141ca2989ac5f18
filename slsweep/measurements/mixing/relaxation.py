"""The relaxation time: one mode is followed in equilibrium, and its rate read between two lags.

The lags are late enough for faster modes to be gone.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator

from slsweep.kernels.statistics.mixing import GROUP, add_lagged
from slsweep.measurements.mixing.clock import Reals
from slsweep.measurements.mixing.runs import ALLOWANCE, Bench, Run
from slsweep.measurements.mixing.search import Search

SAMPLES_A_TIME = 8
LAGS = np.array([0, 1, 2, 3, 4, 6, 8, 11, 16, 23, 32])
WINDOWS = ((0, 1), (1, 2), (2, 4), (4, 8), (8, 16))


@dataclass
class Series:
    """One mode, sampled every `interval` steps.

    `recent` is a ring of the latest samples, as (time, group of lanes, lane). For pairs of samples one lag apart,
    `sums` holds their mean, its square and the square of half their difference, as (sum, lag, group).
    """

    run: Run
    interval: int
    time: float
    recent: NDArray[np.float32]
    sums: Reals
    count: int = 0
    judged_at: int = 2 * SAMPLES_A_TIME + 4
    seconds: float = 0
    estimate: tuple[float, float] | None = None
    """The relaxation time in steps, 1/(1 - λ), and its standard error."""
    precise: bool = False
    done: bool = False

    @classmethod
    def start(cls, run: Run, time: float) -> "Series":
        run.due, groups = run.now, run.batches * run.lanes // GROUP
        recent, sums = np.zeros((LAGS[-1] + 1, groups, GROUP), np.float32), np.zeros((3, LAGS.size, groups))
        return cls(run, max(1, round(time / SAMPLES_A_TIME)), time, recent, sums)

    @property
    def longest_lag(self) -> int:
        return self.interval * int(LAGS[max(self.count, 1) > LAGS][-1])

    def work(self, bench: Bench, search: Search, precision: float) -> float:
        run = self.run
        seconds = run.approach(bench.dynamics)
        self.seconds += seconds
        if run.now < run.due:
            return seconds
        newest = self.count % len(self.recent)
        search.mode(bench.space, run.states, self.recent[newest].ravel())
        add_lagged(self.recent, newest, LAGS if self.count >= LAGS[-1] else LAGS[self.count >= LAGS], self.sums)
        self.count, run.due = self.count + 1, run.due + self.interval
        last = run.due > bench.budget or self.count >= 4096 * max(1, (0.01 / precision) ** 2)
        if self.count == self.judged_at or (last and self.count >= Series.judged_at):
            self._judge(precision)
        self.done = self.done or last
        return seconds

    def correlations(self) -> Reals:
        """(lag, estimate): from all the chains, then without each batch in turn, then without each group."""
        seen = self.count > LAGS
        sums, batches, groups = self.sums[:, seen], self.run.batches, self.sums.shape[2]
        by_batch = sums.reshape(*sums.shape[:2], batches, -1).sum(axis=3)
        left_out = np.concatenate([np.zeros((*sums.shape[:2], 1)), by_batch, sums], 2)
        kept = np.repeat([1, 1 - 1 / batches, 1 - 1 / groups], [1, batches, groups])
        sizes = (self.count - LAGS[seen, None]) * groups * GROUP * kept
        mean, common, change = (sums.sum(axis=2, keepdims=True) - left_out) / sizes
        return 1 - 2 * change / np.maximum(common - mean**2 + change, 1e-30)

    def error(self, estimates: Reals) -> float:
        """The jackknife error over batches. Few batches can agree by luck, so that over groups is a floor."""
        split = 1 + self.run.batches
        return max(jackknife_error(estimates[:split]), jackknife_error(np.append(estimates[0], estimates[split:])))

    def _judge(self, precision: float) -> None:
        """Takes the latest window that is precise. An early one must do only when the run is already costly."""
        correlations = dict(zip(LAGS, self.correlations(), strict=False))
        windows = [(a, b) for a, b in WINDOWS if a * self.interval <= 1.3 * self.time]
        windows = windows[1:] or windows
        times = [self._times(correlations[a], correlations[b], b - a) for a, b in windows]
        precise = [k for k, time in enumerate(times) if 0 < self.error(time) <= precision * time[0]]
        chosen = precise[-1] if precise else len(times) - 1
        drifting = any(
            later[0] - times[chosen][0] > 2 * self.error(later - times[chosen]) for later in times[chosen + 1 :]
        )
        self.precise = bool(precise) and not drifting
        chosen = chosen if self.precise else len(times) - 1
        self.estimate = float(times[chosen][0]), self.error(times[chosen])
        latest, error = times[-1][0], self.error(times[-1])
        shortfall = error / (0.7 * precision * latest)
        self.done = self.precise and (shortfall <= 1 or self.seconds > ALLOWANCE)
        # Errors fall as the square root of the count, so a cheap run need not be judged again until it may be ample.
        growth = min(0.9 * shortfall**2, 2) if self.seconds < ALLOWANCE / 2 else 1
        self.judged_at = max(self.count + max(2, self.count // 16), int(growth * self.count))
        if latest - 3 * error > 2 * max(self.time, 1):
            self._restart(float(latest))

    def _times(self, earlier: Reals, later: Reals, lags: int) -> Reals:
        ratio = np.clip(later / np.maximum(earlier, 1e-9), 0 if lags * self.interval > 1 else -1, 1 - 1e-9)
        return 1 / (1 - ratio ** (1 / (lags * self.interval)))

    def _restart(self, time: float) -> None:
        """The mode is much slower than the search thought, so the lags are too short."""
        vars(self).update(vars(self.start(self.run, time)))


def jackknife_error(values: Reals) -> float:
    """From a value on all the batches, followed by its values without each."""
    return float(values[1:].std() * math.sqrt(values.size - 2))


def autocorrelation(search: Search, series: Series | None, steps: Reals) -> tuple[Reals, Reals]:
    """The mode's autocorrelation and its error at `steps`, interpolated between lags; NaN beyond the last."""
    lags, (values, errors) = np.array(search.steps, np.float64), search.early_correlations()
    if series and series.count > 1:
        early, later = lags < series.interval, series.correlations()[1:]
        lags = np.append(lags[early], series.interval * LAGS[1 : 1 + len(later)])
        values = np.append(values[early], later[:, 0])
        errors = np.append(errors[early], [series.error(row) for row in later])
    lags = np.append(0, lags)
    curve = PchipInterpolator(lags, np.append(1, values), extrapolate=False)
    return curve(steps), np.interp(steps, lags, np.append(0, errors), right=np.nan)
