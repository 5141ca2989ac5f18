import numpy as np
import pytest

from slsweep.chains.packed import random_bits, unpack_lanes, width
from slsweep.kernels.statistics import mixing


@pytest.mark.parametrize("limbs", [1, 2])
def test_packed_sums_agree_with_unpacked_ones(limbs):
    rng = np.random.default_rng(1)
    bits, weights, counts = random_bits(rng, (3, 6, limbs)), rng.standard_normal((3, 64 * limbs)), np.empty(3, np.int64)
    states = unpack_lanes(bits)
    np.testing.assert_allclose(mixing.weigh_lanes(bits, weights), np.einsum("bsl,bl->s", states, weights))
    mixing.count_apart(bits, width(bits), counts)
    np.testing.assert_array_equal(counts, (states[:, :3] != states[:, 3:]).any(axis=1).sum(axis=1))


def test_tallies_of_an_event():
    values = (1e4 + np.random.default_rng(1).integers(9, size=(5, 64))).astype(np.float32)
    above, exact = values > 10003.5, values.astype(np.float64)
    expected = above.mean(), above.mean(axis=1).var(ddof=1), exact.var(), exact.mean(axis=1).var(ddof=1)
    np.testing.assert_allclose(mixing.tally_above(values, 10003.5), expected)


def test_the_best_cut_is_where_two_samples_differ_most():
    first, second = np.float32([0, 0, 1, 1, 1, 2, 3, 3]), np.float32([1, 2, 2, 2, 3, 3, 3, 4])
    assert mixing.best_cut(first, second, 48) == (1.5, -0.5)
    assert mixing.best_cut(first[:2], first[:2], 48) == (0, 0)
