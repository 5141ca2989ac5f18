"""The hardcore model."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slsweep.models.checks import as_fugacity, as_parameter
from slsweep.models.given import as_network
from slsweep.models.lattice import Lattice
from slsweep.models.order import Order
from slsweep.models.spins import SpinModel

LOG_OF_ZERO = -2000.0
"""Fugacity 0 is taken as a limit: occupied states have probability 0, and a chain can still start from them."""
FORBIDDEN = -1e9
"""The log-weight of two occupied neighbours. No fugacity or tilt outweighs it."""


class Hardcore(SpinModel):
    """The hardcore model: an independent set of a graph, weighted by the product of its sites' fugacities.

    Parameters
    ----------
    graph : matrix, networkx graph or Network
        The graph. A site is 1 where it is occupied and 0 where it is empty.
    fugacity : float, array_like or mapping
        One number λ, one for each site in the order of `labels`, or a mapping from every label to a number.
    known_states : array_like, optional
        States (state, site) that join the starts of every measurement, as for `Ising`.
    lattice : tuple of int or Lattice, optional
        The number of cells along each axis of the periodic lattice on which the sites lie, for correlation lengths,
        sublattices and finite-size scaling. Sites labelled by tuples lie at those coordinates, and others fill the
        lattice in C order. A `Lattice` can also have open sides, or several sites in a cell.
    order_parameter : {"magnetization", "overlap", "two_sublattice", "three_sublattice", "stripe"}, optional
        By default, the one in which the model's couplings order, or the overlap if they are frustrated.

    Attributes
    ----------
    fugacity : float or ndarray
        One number if all the sites share it, and otherwise one for each site.

    Examples
    --------
    >>> import slsweep
    >>> edge = slsweep.Hardcore([[0, 1], [1, 0]], fugacity=[1, 2])
    >>> slsweep.exact.probabilities(edge).tolist()
    [0.25, 0.25, 0.5, 0.0]
    """

    family = "hardcore"
    values = (0, 1)
    level_name = "fugacity"
    spins_can_flip = False
    excludes_neighbours = True

    def __init__(
        self,
        graph: Any,
        fugacity: ArrayLike | Mapping[Any, float],
        *,
        known_states: Any = None,
        lattice: tuple[int, ...] | Lattice | None = None,
        order_parameter: str | None = None,
    ) -> None:
        self.network = as_network(graph, weighted=False)
        self._set_fugacity(as_fugacity(fugacity, self.labels))
        self.known_states = self.checked_states("known_states", known_states, order_unseen=True)
        self._declare(lattice, order_parameter)

    def _set_fugacity(self, fugacity: float | NDArray[np.float64]) -> None:
        largest = float(np.max(fugacity, initial=0))
        is_shared = bool(np.all(fugacity == largest))
        self.fugacity: Any = largest if is_shared else fugacity
        self._ratios = None if is_shared else fugacity / largest

    @property
    def has_one_fugacity(self) -> bool:
        """Whether all the sites share one fugacity, at this `level` and at every other."""
        return self._ratios is None

    @property
    def parameters(self) -> list[Any]:
        return [np.atleast_1d(self.fugacity)]

    @property
    def fugacities(self) -> NDArray[np.float64]:
        """The fugacity of each site."""
        return np.full(self.n, self.fugacity)

    @property
    def level(self) -> float:
        """The largest fugacity. Tempering multiplies all the fugacities by one factor."""
        return float(np.max(self.fugacity))

    def at_level(self, level: float) -> Self:
        """Return the same model with its fugacities scaled so that the largest is `level`."""
        model = copy.copy(self)
        level = as_parameter("fugacity", level)
        model.fugacity = level if self._ratios is None else level * self._ratios
        return model

    def tilted(self, log_odds: NDArray[np.float64]) -> Self:
        """Return the model with each site's fugacity multiplied by exp(log_odds), given in the order of the sites."""
        model = copy.copy(self)
        model._set_fugacity(self.fugacities * np.exp(log_odds))
        return model

    @property
    def site_fields(self) -> NDArray[np.float64]:
        """Each site's fugacity over the largest."""
        return np.full(self.n, 1.0 if self._ratios is None else self._ratios)

    @property
    def untempered_log_odds(self) -> NDArray[np.float64] | None:
        """The logarithm of `site_fields`. It is 0 at a site of fugacity 0, which is never occupied."""
        return None if self._ratios is None else np.log(np.where(self._ratios > 0, self._ratios, 1))

    def feasible(self, states: NDArray[np.int8]) -> bool:
        return not (self.network.times(states.T) * states.T).any()

    @property
    def monotone_signs(self) -> NDArray[np.int8] | None:
        return self.network.sides

    @property
    def _named_order(self) -> Order | None:
        return self.network.hardcore_order

    @staticmethod
    def inverse_temperature(levels: Any) -> Any:
        with np.errstate(divide="ignore"):
            return np.log(levels)

    @staticmethod
    def level_at(inverse_temperatures: Any) -> Any:
        return np.exp(inverse_temperatures)

    @property
    def hot_inverse_temperature(self) -> float:
        """That of λ = 1/(Δ + 1), for the largest degree Δ, which is inside Dobrushin's condition."""
        return -np.log1p(self.network.max_degree)

    def energy(self, states: NDArray[np.int8]) -> NDArray[np.float64]:
        return -states.sum(axis=-1, dtype=np.float64)

    @property
    def site_log_odds(self) -> NDArray[np.float64]:
        return np.maximum(self.inverse_temperature(self.fugacities), LOG_OF_ZERO)

    @property
    def pair_log_odds(self) -> float:
        return FORBIDDEN

    def conditional(self, states: NDArray[np.int8]) -> NDArray[np.float64]:
        return (self.network.times(states.T).T == 0) * (self.fugacity / (1 + self.fugacity))

    def pinned(self, pins: NDArray[np.bool_], state: NDArray[np.int8]) -> "tuple[Hardcore, NDArray[np.intp]]":
        free = np.flatnonzero(~pins & (self.network.times(state * pins) == 0))
        rest = Hardcore(self.network.restricted(free), self.level)
        if not self.has_one_fugacity:
            rest._set_fugacity(self.fugacity[free])
        rest.known_states = self.known_states[:, free]
        return rest, free
