"""The law of a birth-and-death chain, which moves by at most one place in each step."""

import numpy as np
from numpy.typing import NDArray

from slsweep.kernels.jit import inlined, kernel

Reals = NDArray[np.float64]

# Smaller probabilities at the two ends of the law are dropped, once in every STRETCH steps.
NEGLIGIBLE = 1e-25
STRETCH = 16


@inlined
def _step(law: Reals, up: Reals, down: Reals, following: Reals) -> None:
    """One step. The same rounded flow leaves one place and enters the next, so that the total mass does not drift."""
    for k in range(law.size - 2):
        arriving = up[k] * law[k] - down[k + 1] * law[k + 1]
        leaving = up[k + 1] * law[k + 1] - down[k + 2] * law[k + 2]
        following[k + 1] = law[k + 1] + (arriving - leaving)


@kernel
def advance_law(law: Reals, up: Reals, down: Reals, steps: int) -> Reals:
    """The law after so many steps. Only the places that hold any mass are visited."""
    padded = np.zeros((4, law.size + 2))
    now, following, ups, downs = padded[0], padded[1], padded[2], padded[3]
    for k in range(law.size):
        now[k + 1], ups[k + 1], downs[k + 1] = law[k], up[k], down[k]
    low, high = 0, law.size + 2
    for done in range(0, steps, STRETCH):
        while now[low] < NEGLIGIBLE:
            now[low] = following[low] = 0.0
            low += 1
        while now[high - 1] < NEGLIGIBLE:
            now[high - 1] = following[high - 1] = 0.0
            high -= 1
        low, high = max(low - STRETCH - 1, 0), min(high + STRETCH + 1, law.size + 2)
        for _ in range(min(STRETCH, steps - done)):
            _step(now[low:high], ups[low:high], downs[low:high], following[low:high])
            now, following = following, now
    return now[1:-1]
