"""Ising models in which every pair of sites is coupled."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from slsweep.limits import check_dense
from slsweep.models.checks import as_count
from slsweep.models.disorder import COUPLINGS, RANDOM_COUPLINGS, Seed, as_seed
from slsweep.models.generated import generate
from slsweep.models.ising import Ising
from slsweep.models.network import Network
from slsweep.models.order import Order
from slsweep.schema.parsing import choice

_STRIP = 64  # rows that are mirrored at once


class CurieWeiss(Ising):
    """The mean-field ferromagnet: J = 1/n between every pair of sites, so that β_c = 1.

    No matrix is stored, and in a uniform field the equilibrium values and the spectral gap are exact at any size.

    Parameters
    ----------
    n : int
        The number of sites, 2 or more.
    beta : float
        The inverse temperature.
    field : float, array_like or mapping, default 0
        The external field, as for `Ising`.

    Examples
    --------
    >>> import slsweep
    >>> slsweep.CurieWeiss(10_000, beta=1.2).n
    10000
    """

    def __init__(self, n: int, beta: float, field: ArrayLike | Mapping[Any, float] = 0.0) -> None:
        super().__init__(generate("complete", as_count("n", n, 2)), beta, field)


class SherringtonKirkpatrick(Ising):
    """The mean-field spin glass: independent couplings of mean 0 and variance 1/n on all pairs, so that β_c = 1.

    Parameters
    ----------
    n : int
        The number of sites, 2 or more.
    beta : float
        The inverse temperature.
    field : float, array_like or mapping, default 0
        The external field, as for `Ising`.
    couplings : {"gaussian", "bimodal"}, default "gaussian"
        The law of a coupling: normal, or ±1/√n with equal chances.
    seed : int, optional
        It decides the couplings, which are then the same in every version. By default they are drawn afresh.
    known_states : array_like, optional
        States (state, site) that join the starts of every measurement, as for `Ising`.

    References
    ----------
    Sherrington and Kirkpatrick, for the model.

    Examples
    --------
    >>> import slsweep
    >>> slsweep.SherringtonKirkpatrick(64, beta=0.8, seed=1).couplings.shape
    (64, 64)
    """

    family = "sk"

    def __init__(
        self,
        n: int,
        beta: float,
        field: ArrayLike | Mapping[Any, float] = 0.0,
        *,
        couplings: str = "gaussian",
        seed: Seed = None,
        known_states: Any = None,
    ) -> None:
        super().__init__(sk_network(n, couplings, seed), beta, field, known_states=known_states)

    @classmethod
    def on(cls, network: Network, beta: float, field: float = 0.0) -> Self:
        """The model on couplings that are drawn already."""
        model = cls.__new__(cls)
        Ising.__init__(model, network, beta, field)
        return model


def sk_network(n: int, couplings: str, seed: Seed) -> Network:
    """Draw the couplings of the Sherrington–Kirkpatrick model: a symmetric matrix with entries of variance 1/n."""
    n = as_count("n", n, 2)
    draw = COUPLINGS[choice("couplings", couplings, RANDOM_COUPLINGS)]
    check_dense(n, f"size = {n}")
    drawn = draw(np.random.default_rng(as_seed(seed)), n * (n - 1) // 2)
    matrix = np.zeros((n, n))
    drawn /= np.sqrt(n)
    matrix[np.tri(n, k=-1, dtype=bool)] = drawn
    for start in range(0, n, _STRIP):  # a whole transpose would miss the cache at every entry
        strip = slice(start, start + _STRIP)
        matrix[: strip.stop, strip] += matrix[strip, : strip.stop].T.copy()
    return Network(matrix, order=Order.plain("overlap", n))
