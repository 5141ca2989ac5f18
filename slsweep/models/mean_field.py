"""Ising models in which every pair of sites is coupled."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from slsweep.limits import check_dense
from slsweep.models.checks import as_count
from slsweep.models.generated import COUPLINGS, RANDOM_COUPLINGS, Seed, generate, generator
from slsweep.models.network import Network
from slsweep.models.order import Order
from slsweep.models.spins import Ising
from slsweep.schema.parsing import choice

_STRIP = 64


class CurieWeiss(Ising):
    """J = 1/n between every pair, so that β_c = 1. No matrix is stored."""

    def __init__(self, n: int, beta: float, field: ArrayLike | Mapping[Any, float] = 0.0) -> None:
        super().__init__(generate("complete", as_count("n", n, 2)), beta, field)


class SherringtonKirkpatrick(Ising):
    """Independent `gaussian` or `bimodal` couplings of variance 1/n, so that β_c = 1."""

    family = "sk"

    def __init__(
        self,
        n: int,
        beta: float,
        field: ArrayLike | Mapping[Any, float] = 0.0,
        *,
        couplings: str = "gaussian",
        seed: Seed = None,
    ) -> None:
        super().__init__(sk_network(n, couplings, seed), beta, field)

    @classmethod
    def on(cls, network: Network, beta: float, field: float = 0.0) -> Self:
        """The model on couplings that are drawn already."""
        model = cls.__new__(cls)
        Ising.__init__(model, network, beta, field)
        return model


def sk_network(n: int, couplings: str, seed: Seed) -> Network:
    n = as_count("n", n, 2)
    draw = COUPLINGS[choice("couplings", couplings, RANDOM_COUPLINGS)]
    check_dense(n, f"size = {n}")
    drawn, matrix = draw(generator(seed), n * (n - 1) // 2), np.zeros((n, n))
    drawn /= np.sqrt(n)
    matrix[np.tri(n, k=-1, dtype=bool)] = drawn
    for start in range(0, n, _STRIP):  # a whole transpose would miss the cache at every entry
        strip = slice(start, start + _STRIP)
        matrix[: strip.stop, strip] += matrix[strip, : strip.stop].T.copy()
    return Network(matrix, order=Order.plain("overlap", n))
