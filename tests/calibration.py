"""Checks of error bars and confidence intervals, with limits that follow from the number of runs.

An interval is calibrated if it holds the truth as often as it says. Such an interval must pass each test for at least
99% of seeds. A check here rejects it with a chance of at most `RISK`, so one test may make five checks. A test that
makes more, as in a loop over quantities, gives their number as `checks`, and they then share one `RISK`.

A test of a single run asks for brackets at the confidence `ONE_RUN`, or allows at least three standard errors, which a
calibrated error exceeds in 0.27% of runs.
"""

import numpy as np
from scipy import stats

from slsweep.stats.estimators import TWO_SIGMA_COVERAGE

RISK = 0.002
ONE_RUN = 0.999
"""The `confidence` for a test that needs every one of up to ten brackets to hold the truth."""


def assert_covers(held, rate=TWO_SIGMA_COVERAGE, *, checks=1, independent=None):
    """Check that intervals hold the truth in no smaller a share of the runs than the binomial law of `rate` allows.

    `held` says for each run whether its interval did. Write it as `error < limit`, so that NaN counts as a miss. Where
    several entries come from one run, `independent` is the number of runs.
    """
    held = np.asarray(held, bool)
    runs = independent or held.size
    least_share = stats.binom.ppf(RISK / checks, runs, rate) / runs
    assert least_share > 0.5, f"{runs} runs are too few to tell a calibrated interval from a wrong one"
    assert held.mean() >= least_share, f"{held.sum()} of {held.size} held the truth, and {least_share:.1%} must"


def assert_not_too_scattered(scores, *, checks=1):
    """Check that independent deviations from the truth, in standard errors, are no larger than the χ² law allows."""
    scores = np.asarray(scores, float)
    largest = np.sqrt(stats.chi2.isf(RISK / checks, scores.size) / scores.size)
    assert np.sqrt(np.mean(scores**2)) < largest
