import numpy as np
from numba import njit
from scipy.special import expit

from slsweep.kernels.glauber.heat_bath import screen, settle
from slsweep.kernels.simd.vectors import view, zeros


@njit
def screened(fields, cells):
    like, masks = zeros(np.float32, 64), np.empty((2, len(fields)), np.uint64)
    for k in range(len(fields)):
        masks[0, k], masks[1, k] = screen(view(fields, 0, like)[k], 1.0, 0.0, view(cells, 0, like)[k])
    return masks


@njit
def share_settled_up(tilt, cell):
    return np.mean(np.array([settle(tilt, cell, np.uint64(key)) for key in range(100_000)]))


def test_the_screen_is_never_wrong_and_leaves_only_close_calls():
    rng = np.random.default_rng(0)
    fields = (rng.normal(size=(5000, 64)) * rng.choice([0.3, 3, 300], (5000, 1))).astype(np.float32)
    threshold = 65536 * expit(2 * fields.astype(float))
    cells = np.clip(np.floor(threshold) + rng.integers(-5, 6, fields.shape), 0, 65535).astype(np.float32)
    plus, unsure = np.unpackbits(screened(fields, cells).view(np.uint8), bitorder="little").reshape(2, -1, 64) > 0
    assert (cells + 1 <= threshold)[plus].all()
    assert (cells >= threshold)[~plus & ~unsure].all()
    assert (abs(cells - threshold) < 4.1)[unsure].all()


def test_the_cell_that_holds_the_threshold_is_split_in_proportion():
    for tilt in (-7.0, -0.3, 0.3, 7.0):
        cell, share = divmod(65536 * expit(2 * tilt), 1)
        assert abs(share_settled_up(tilt, cell) - share) < 5 * np.sqrt(share * (1 - share) / 100_000)
