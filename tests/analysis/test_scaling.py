"""The scaling fit of several quantities together, on curves whose critical point is x = 0."""

from dataclasses import replace

import numpy as np

from slsweep.analysis.curves import Curves, unit_noise
from slsweep.analysis.scaling import ScalingVariable, fit_crossing
from tests.calibration import assert_not_too_scattered

SIDES = np.array([8, 12, 16, 24, 32, 64.0])[:, None]
X = np.linspace(-0.015, 0.015, 5)
GUESS = ScalingVariable(centre=1e-3, power=0.5, curvature=0.0, rate=20, sites=400)


def quantities(corrections, error=1e-3):
    """Noise-free curves, one for each correction. Their errors have the correlation 0.96, as if from shared samples."""
    z, shared = SIDES * X, unit_noise((len(SIDES), len(X)), seed=0)
    found = []
    for k, correction in enumerate(corrections):
        noise = error * (0.98 * shared + 0.2 * unit_noise(shared.shape[:2], seed=1 + k))
        values = 2.5 + k + 2.5 * z + (0.3 - 0.2 * k) * z**2 + correction
        found.append(Curves(X, SIDES[:, 0] ** 2, values, noise, np.zeros(len(SIDES), int), np.full(len(SIDES), 200.0)))
    return found


def test_shared_noise_is_not_counted_twice():
    clean = quantities([1.5 * SIDES**-1.75, 0.5 * SIDES**-1.75])
    misses = []
    for replica in range(8):
        drawn = [replace(curves, values=curves.values + curves.noise[..., replica]) for curves in clean]
        fit = fit_crossing(drawn, GUESS, mean_field=False, rounds=1)
        misses.append(fit.scaling.centre / fit.errors[0])
    assert_not_too_scattered(misses)
    sites = clean[0].sites
    alone = fit_crossing(clean[:1], GUESS, mean_field=False, rounds=1)
    twins = fit_crossing(quantities([1.5 * SIDES**-1.75] * 2), GUESS, mean_field=False, rounds=1)
    assert twins.noise_by_size(sites)[-1] > 0.8 * alone.noise_by_size(sites)[-1]  # independent noise would give 0.71


def test_a_second_quantity_shrinks_the_drift():
    curves = quantities([1.5 * SIDES**-1.75, -(SIDES**-1.75)])
    alone, together = (fit_crossing(part, GUESS, mean_field=False, rounds=1) for part in (curves[:1], curves))
    assert together.regression.systematic[0, 0] < 0.7 * alone.regression.systematic[0, 0]


def test_two_corrections_that_nearly_cancel_at_small_sizes_stay_within_the_error():
    """The Binder cumulant of hard squares has about this form."""
    curves = quantities([6 * SIDES**-1.75 * (1 - 5.7 / SIDES), 2.5 * SIDES**-1.75 * (1 - 10.5 / SIDES)], error=5e-4)
    fit = fit_crossing(curves, GUESS, mean_field=False)
    assert abs(fit.scaling.centre) < fit.errors[0]
