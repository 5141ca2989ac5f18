import numpy as np
import pytest

from slsweep import Ising, SherringtonKirkpatrick
from slsweep.chains import Statistics
from slsweep.chains.packed import ALL, random_bits, unpack
from slsweep.chains.statistics import project, site_counts
from slsweep.models import generate
from tests.oracle import small_models

MODELS = {**small_models(), "many terms": Ising(generate("triangular", 27, couplings="antiferro"), 1.0, 0.5)}
MODELS |= {f"SK {n}": SherringtonKirkpatrick(n, 1.0, seed=1) for n in (32, 77)}


@pytest.mark.parametrize("limbs", [1, 2, 8])
@pytest.mark.parametrize("name", MODELS)
def test_packed_statistics_equal_the_plain_ones(name, limbs):
    model, rng = MODELS[name], np.random.default_rng(0)
    bits, vector = random_bits(rng, (3, model.n, limbs)), rng.normal(size=model.n)
    bits[1] = ALL
    spins, statistics = unpack(bits, (-1, 1)).astype(float), Statistics(model)
    flat = unpack(bits, model.values).reshape(-1, model.n)
    energy = model.energy(flat) if isinstance(model, Ising) else -flat.sum(axis=1)
    np.testing.assert_allclose(statistics.energy(bits).ravel(), energy, atol=1e-10)
    np.testing.assert_allclose(project(bits, vector), spins @ vector, atol=1e-10)
    assert (statistics.overlap(bits, bits[:1]) == (spins * spins[0]).sum(axis=-1)).all()
    assert (statistics.overlap_along(bits, 3)[:, :61] == (spins[:, :61] * spins[:, 3:64]).sum(axis=-1)).all()
    assert (site_counts(bits) == (spins > 0).sum(axis=(0, 1))).all()
    assert (statistics.class_sums(bits) == spins @ np.eye(model.order.n_classes)[model.order.classes]).all()
