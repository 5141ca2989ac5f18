import numpy as np
import pytest
import xarray as xr
from scipy.stats import binom

from slsweep import CurieWeiss, Hardcore, Ising, SherringtonKirkpatrick, exact, generate
from slsweep.measure import covariance
from slsweep.schema.variables import Status
from tests.calibration import ONE_RUN


def holds(result, truth):
    return (result.eta_pinned_lower - 1e-9 <= truth) & (truth <= result.eta_pinned_upper + 1e-9)


@pytest.mark.parametrize(
    "model",
    [SherringtonKirkpatrick(9, 2.0, 0.1, seed=1), Hardcore(generate("cycle", 8), 5.0), CurieWeiss(9, 1.2, 0.1)],
)
def test_drawn_pinnings_agree_with_the_sum_over_all(model, monkeypatch):
    fractions = [0, 0.3, 0.6, 0.99]
    monkeypatch.setattr("slsweep.measurements.covariance.pinned.EXACT_PINNING_SITES", 7)
    result = covariance(model, pinned_fraction=fractions, confidence=0.999, precision=0.1, seed=1)
    assert result.covariance_status == Status.CONVERGED
    assert holds(result, exact.eta_pinned(model, fractions)).all()
    assert 0 < (result.eta_pinned_upper - result.eta_pinned_lower)[1] < 0.1 * (1 + result.eta_pinned[1])


def curie_weiss_eta(n, beta, pinned):
    """Summed over the number of pinned plus sites."""
    free = n - pinned
    seen, totals = np.arange(-pinned, pinned + 1, 2)[:, None], np.arange(-free, free + 1, 2)
    joint = binom.pmf((seen + pinned) // 2, pinned, 0.5) * binom.pmf((totals + free) // 2, free, 0.5)
    joint *= np.exp(beta * (seen + totals) ** 2 / (2 * n))
    chances = joint.sum(axis=1)
    mean, square = joint @ totals / chances, joint @ totals**2 / chances
    return chances @ ((square - mean**2) / free / (1 - (mean / free) ** 2) - 1) / chances.sum()


def test_the_bracket_allows_for_rare_pinnings_that_leave_the_sign_open():
    model, truth = CurieWeiss(200, 1.5), curie_weiss_eta(200, 1.5, 6)
    keys = {"pinned_fraction": 0.03, "precision": 0.5, "confidence": ONE_RUN, "matrices": False}
    runs = xr.concat([covariance(model, seed=seed, **keys) for seed in range(5)], "run")
    assert holds(runs, truth).all()


def test_too_few_pinnings_for_an_ordered_model_give_a_bracket_alone():
    model = Hardcore(generate("random_bipartite", 12, degree=3, seed=1), 20.0)
    result = covariance(model, method="sampled", pinned_fraction=0.25, confidence=ONE_RUN, seed=1)
    assert result.covariance_status == Status.PARTIAL
    assert result.eta_pinned.isnull().all()
    assert holds(result, exact.eta_pinned(model, [0.25])).all()


def test_a_bracket_that_the_budget_widened_is_partial():
    """The field makes the model quick, but the model without it, which limits unseen pinnings, is stuck."""
    model = Ising(np.kron(np.eye(2), 1 - np.eye(11)) / 4, 1.0, np.tile([2.0, -2.0], 11))
    keys = {"method": "sampled", "sampler": "glauber", "precision": 0.5, "max_sweeps": 1000, "seed": 1}
    assert covariance(model, **keys).covariance_status == Status.CONVERGED
    result = covariance(model, pinned_fraction=0.5, **keys)
    assert result.eta_pinned.notnull().all()
    assert result.covariance_status == Status.PARTIAL
