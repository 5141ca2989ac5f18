"""The Ising model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from slsweep.errors import InputError
from slsweep.models.checks import as_field, as_parameter
from slsweep.models.given import from_quadratic_model, network_and_fields
from slsweep.models.lattice import Lattice
from slsweep.models.network import CompleteNetwork, Network
from slsweep.models.order import Order
from slsweep.models.spins import SpinModel


class Ising(SpinModel):
    """The Ising model: exp(-βH) on spins x = ±1, with H = -Σ_edges J_ij x_i x_j - Σ field_i x_i.

    Parameters
    ----------
    couplings : Network, networkx.Graph, matrix or pandas.DataFrame
        J, which is copied. A matrix, dense or sparse, is symmetric, and a DataFrame is matched by its labels.
        A positive coupling aligns its spins.
    beta : float
        The inverse temperature.
    field : float, array_like or mapping, default 0
        One number, one for each site in the order of `labels`, or a mapping by label in which missing sites get 0.
    weight : str or False, optional
        The attribute of a graph's edges that holds J; by default "weight". With False, every edge has J = 1.
    site_field : str or False, optional
        The attribute of a graph's nodes that holds fields, which add to `field`. The default is "field", unless `field`
        has a value for each site. For a matrix it can be "diagonal". With False there are none.
    known_states : array_like, optional
        States (state, site) that join the starts of every measurement. Give any state, such as a planted one, that
        may lie in a phase that chains would not find by themselves.
    lattice : tuple of int or Lattice, optional
        The number of cells along each axis of the periodic lattice on which the sites lie, for correlation lengths,
        sublattices and finite-size scaling. Sites labelled by tuples lie at those coordinates, and others fill the
        lattice in C order. A `Lattice` can also have open sides, or several sites in a cell.
    order_parameter : {"magnetization", "overlap", "two_sublattice", "three_sublattice", "stripe"}, optional
        By default, the one in which the model's couplings order, or the overlap if they are frustrated.

    Attributes
    ----------
    n : int
        The number of sites.
    labels : ndarray
        The name of each site.
    network : Network
        The sites and their couplings.

    Examples
    --------
    >>> import slsweep
    >>> pair = slsweep.Ising([[0, -1], [-1, 0]], beta=0.4, field=[0.1, 0.0])
    >>> pair.n, pair.order.kind
    (2, 'two_sublattice')
    """

    family = "ising"
    values = (-1, 1)
    level_name = "beta"
    spins_can_flip = True
    excludes_neighbours = False

    def __init__(
        self,
        couplings: Any,
        beta: float,
        field: ArrayLike | Mapping[Any, float] = 0.0,
        *,
        weight: str | bool | None = None,
        site_field: str | bool | None = None,
        known_states: Any = None,
        lattice: tuple[int, ...] | Lattice | None = None,
        order_parameter: str | None = None,
    ) -> None:
        is_listed_field = hasattr(field, "__len__") and getattr(field, "ndim", 1) > 0
        if site_field is None and hasattr(couplings, "is_multigraph") and is_listed_field:
            site_field = False  # the caller has given each site its field, perhaps from those same attributes
        self.network, own_field = network_and_fields(couplings, weight, site_field)
        self.beta = as_parameter("beta", beta)
        self.field: NDArray[np.float64] = as_field(field, self.labels)
        if own_field is not None:
            self.field += own_field
        self.known_states = self.checked_states("known_states", known_states, order_unseen=True)
        self._declare(lattice, order_parameter)

    @staticmethod
    def from_dimod(model: Any, beta: float) -> "Ising":
        """Return the Gibbs measure exp(-β·energy) of a binary quadratic model of dimod, with dimod's sign.

        Parameters
        ----------
        model : dimod.BinaryQuadraticModel
            With SPIN or BINARY variables. A binary variable is 1 where its spin is +1.
        beta : float
            The inverse temperature.

        Returns
        -------
        Ising
            A model whose `labels` are the variables, and whose energy equals dimod's in every state, offset included.

        Examples
        --------
        >>> import slsweep, dimod
        >>> qubo = dimod.BinaryQuadraticModel({"a": -1, "b": -1}, {("a", "b"): 2}, 0, "BINARY")
        >>> slsweep.Ising.from_dimod(qubo, beta=1.0).offset
        -0.5
        """
        network, linear = from_quadratic_model(model)
        return Ising.from_terms(network.scaled(-1), beta, -linear, float(model.offset), model.vartype.name == "BINARY")

    @staticmethod
    def from_terms(network: Network, beta: float, field: NDArray[np.float64], offset: float, binary: bool) -> "Ising":
        """Return the model with H = -Σ_edges J x x - Σ field x + offset, for x = ±1 or, if `binary`, x = 0 or 1."""
        if binary:  # put x = (1 + s)/2
            row_sums = network.times(np.ones(network.n))
            offset -= row_sums.sum() / 8 + field.sum() / 2
            field = field / 2 + row_sums / 4
            network = network.scaled(1 / 4)
        if not (np.isfinite(field).all() and np.isfinite(offset)):
            raise InputError("the model's fields and its constant must be finite numbers")
        model = Ising.unchecked(network, beta, field)
        model.offset = float(offset)
        return model

    @staticmethod
    def unchecked(
        network: Network, beta: float, field: NDArray[np.float64], known_states: NDArray[np.int8] | None = None
    ) -> "Ising":
        """A model derived from another, whose `field` and `known_states` are known to be in the order of the sites."""
        model = Ising(network, beta)
        model.field = field
        if known_states is not None:
            model.known_states = known_states
        return model

    @property
    def parameters(self) -> list[Any]:
        return [[self.beta], self.field, *([[self.offset]] if self.offset else [])]

    @property
    def couplings(self) -> Any:
        """J, without β."""
        return self.network.weights

    @property
    def monotone_signs(self) -> NDArray[np.int8] | None:
        return self.network.gauge

    @property
    def _named_order(self) -> Order | None:
        return self.network.order

    @property
    def site_fields(self) -> NDArray[np.float64]:
        return self.field

    @property
    def flip_symmetric(self) -> bool:
        return self.beta == 0 or not self.field.any()

    @property
    def is_curie_weiss(self) -> bool:
        """Whether the measure depends on the magnetisation alone."""
        return isinstance(self.network, CompleteNetwork) and self.has_uniform_field

    @staticmethod
    def inverse_temperature(levels: Any) -> Any:
        return levels

    @staticmethod
    def level_at(inverse_temperatures: Any) -> Any:
        return inverse_temperatures

    @property
    def hot_inverse_temperature(self) -> float:
        return 0.0

    def energy(self, states: NDArray[np.int8]) -> NDArray[np.float64]:
        return -np.einsum("si,is->s", states, self.network.times(states.T)) / 2 - states @ self.field + self.offset

    @property
    def site_log_odds(self) -> NDArray[np.float64]:
        return 2 * self.beta * (self.field - self.network.times(np.ones(self.n)))

    @property
    def pair_log_odds(self) -> float:
        return 4 * self.beta

    def conditional(self, states: NDArray[np.int8]) -> NDArray[np.float64]:
        return expit(2 * self.beta * (self.network.times(states.T).T + self.field))

    def pinned(self, pins: NDArray[np.bool_], state: NDArray[np.int8]) -> "tuple[Ising, NDArray[np.intp]]":
        free = np.flatnonzero(~pins)
        field = self.field + self.network.times(state * pins)
        return Ising.unchecked(self.network.restricted(free), self.beta, field[free], self.known_states[:, free]), free
