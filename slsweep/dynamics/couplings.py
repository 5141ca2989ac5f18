"""Pairs of chains that share all their random numbers."""

import numpy as np

from slsweep.chains.base import Chains, Dynamics


class SharedNoise(Dynamics):
    """Two copies of a dynamics whose use of random numbers does not depend on the states.

    With `signs` that make each step monotone, the halves hold the lower and the upper value of each site. The two
    extreme chains differ from those by an exchange at the sites of negative sign.
    """

    def __init__(self, single: Dynamics, signs: np.ndarray | None = None) -> None:
        self.model, self.widths, self._single = single.model, single.widths, single
        n = self.model.n
        first = np.arange(n) + (0 if signs is None else n * (signs < 0))
        self._halves = first, (first + n) % (2 * n)

    @property
    def steps_per_sweep(self) -> float:
        return self._single.steps_per_sweep

    @property
    def step_cost(self) -> float:
        return self._single.step_cost

    def sweep_seconds(self, lanes: int) -> float:
        return 2 * self._single.sweep_seconds(lanes)

    def advance(self, chains: Chains, steps: int) -> None:
        start = chains.random.copy()
        for half, sites in enumerate(self._halves):
            chains.random[:] = start
            bits = np.ascontiguousarray(chains.bits[:, sites])
            self._single.advance(chains.part(bits, half), steps)
            chains.bits[:, sites] = bits


def monotone_pair(single: Dynamics) -> SharedNoise | None:
    signs = single.model.monotone_signs
    return None if signs is None else SharedNoise(single, signs)
