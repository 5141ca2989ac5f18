import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import CurieWeiss, InputError, SherringtonKirkpatrick
from slsweep.localization import approximate_sk_samples


def test_the_energy_approaches_equilibrium_as_the_step_shrinks():
    model = SherringtonKirkpatrick(200, 0.8, seed=1)
    true = slsweep.measure.equilibrium(model, seed=1).energy.item()
    coarse, middle, fine = (
        model.energy(approximate_sk_samples(model, count, step=step, seed=1).values).mean() / 200 - true
        for step, count in ((0.4, 512), (0.1, 512), (0.025, 256))
    )
    assert coarse > middle + 0.015 > abs(fine) + 0.015
    assert abs(fine) < 0.012


def test_samples_are_seeded_distinct_signs():
    model = SherringtonKirkpatrick(40, 0.0, seed=1)
    first, second = (approximate_sk_samples(model, 1000, step=0.5, seed=3) for _ in range(2))
    xr.testing.assert_identical(first, second)
    assert set(np.unique(first)) == {-1, 1}
    assert len(np.unique(first, axis=0)) == 1000
    assert abs(first.mean()) < 5 / np.sqrt(first.size)


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (SherringtonKirkpatrick(8, 1.0, seed=1), {}, "beta below 1"),
        (SherringtonKirkpatrick(8, 0.5, 0.1, seed=1), {}, "without a field"),
        (CurieWeiss(8, 0.5), {}, "SherringtonKirkpatrick"),
        (SherringtonKirkpatrick(8, 0.5, seed=1), {"step": 0}, "step"),
        (SherringtonKirkpatrick(8, 0.5, seed=1), {"samples": 0}, "samples"),
    ],
)
def test_what_the_theory_does_not_cover_is_refused(model, keys, message):
    with pytest.raises(InputError, match=message):
        approximate_sk_samples(model, **keys)
