import warnings

import numpy as np
import pytest
from scipy.signal import lfilter

from slsweep.sampling.convergence import BlockMeans, after_burn_in
from slsweep.sampling.starts import start_group

LANES, STEPS, MONITORED = 128, 4096, np.array([True])


def autoregressive(rho, seed=0):
    """(time, lane), stationary with variance 1."""
    noise = np.random.default_rng(seed).normal(size=(STEPS + 2000, LANES))
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=0)[2000:]


def blocks(values):
    return [BlockMeans.of(start, start + 128, values[None, start : start + 128]) for start in range(0, STEPS, 128)]


def test_effective_samples_agree_with_the_closed_form_and_with_arviz():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz
    series = [autoregressive(0.9, seed) for seed in range(8)]
    ours = np.mean([BlockMeans.joined(blocks(values)).chain_ess()[0] for values in series])
    assert ours == pytest.approx(STEPS * 0.1 / 1.9, rel=0.15)
    assert ours == pytest.approx(arviz.ess(series[0].T, method="mean") / LANES, rel=0.15)


def test_stationary_chains_pass_with_the_shortest_burn_in():
    assert after_burn_in(blocks(autoregressive(0.9)), MONITORED).start == STEPS // 8


def test_a_transient_lengthens_the_burn_in():
    transient = 30 * np.exp(-np.arange(STEPS) / 130)[:, None]
    part = after_burn_in(blocks(autoregressive(0.9) + transient), MONITORED)
    assert part.start >= STEPS // 4
    assert abs(part.means.mean()) < 4 * part.means.std() / np.sqrt(LANES)


@pytest.mark.parametrize(
    "fault",
    [
        np.linspace(0, 0.3, STEPS)[:, None],
        0.1 * (start_group(LANES) == 1),
        0.15 * np.random.default_rng(1).normal(size=LANES // 2).repeat(2),
        1.5 * (np.arange(LANES) == 5),
    ],
    ids=["a ramp", "one start apart", "each pair apart", "one chain stuck"],
)
def test_faults_too_small_for_rhat_are_refused(fault):
    values = blocks(autoregressive(0.9) + fault)
    assert BlockMeans.joined(values).chain_ess()[0] > 25
    assert after_burn_in(values, MONITORED) is None


def test_short_chains_are_refused():
    assert after_burn_in(blocks(autoregressive(0.995)), MONITORED) is None
