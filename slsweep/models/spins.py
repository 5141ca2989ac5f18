"""The Ising and hardcore measures."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from slsweep.errors import InputError
from slsweep.models.checks import as_field, as_fugacity, as_parameter, as_states
from slsweep.models.given import as_network, from_quadratic_model, network_and_fields
from slsweep.models.network import CompleteNetwork, Network
from slsweep.models.order import Lattice, Order, as_lattice

LOG_OF_ZERO = -2000.0
"""Fugacity 0 is taken as a limit: occupied states have probability 0, and a chain can still start from them."""
FORBIDDEN = -1e9
"""The log-weight of two occupied neighbours. No fugacity or tilt outweighs it."""


class SpinModel(ABC):
    """A measure on two `values` a site. Arrays of states have the sites on their last axis.

    A state's log-weight is -`inverse_temperature(level)` · `energy(state)`. The `level` is the parameter that parallel
    tempering varies, and `level_name` is its attribute: β for the Ising model, and the fugacity for the hardcore model.
    Where the sites' fugacities differ, the level is the largest, and the log-weight has a further term that tempering
    leaves alone.
    """

    family: ClassVar[str]
    values: ClassVar[tuple[int, int]]
    level_name: ClassVar[str]
    spins_can_flip: ClassVar[bool]
    """Whether the opposite of a possible state is possible too, so that clusters and whole states can be flipped."""
    excludes_neighbours: ClassVar[bool]
    """Whether two neighbours may never both have their upper value."""
    network: Network
    offset = 0.0
    """A constant in H, which a model in 0/1 variables brings. It shifts the energy and log Z, and nothing else."""
    known_states: NDArray[np.int8]
    """States (state, site), perhaps none, that join the starts of every measurement."""

    @property
    def n(self) -> int:
        return self.network.n

    @property
    def labels(self) -> NDArray[Any]:
        return self.network.labels

    @property
    def lattice(self) -> Lattice | None:
        """The translations that leave the measure unchanged."""
        return self.network.lattice

    def _declare(self, lattice: Any, order_parameter: str | None) -> None:
        """Put the lattice and the order parameter that the user names, if any, on this model's network."""
        if lattice is not None:
            self.network = self.network.changed(geometry=as_lattice(lattice, self.labels))
        if order_parameter is not None:
            self.network = self.network.ordered_by(order_parameter)

    def feasible(self, states: NDArray[np.int8]) -> bool:
        """Say whether all these states (state, site) have a weight above 0."""
        return True

    def checked_states(self, name: str, states: Any, order_unseen: bool = False) -> NDArray[np.int8]:
        """Return a user's states as (state, site), or none for None. An error calls the argument `name`."""
        if states is None:
            return np.empty((0, self.n), np.int8)
        states = as_states(name, states, self.labels, self.values, order_unseen)
        if not self.feasible(states):
            raise InputError(f"{name} occupies two neighbouring sites")
        return states

    @property
    def level(self) -> float:
        """The parameter that parallel tempering varies: β or the fugacity."""
        return getattr(self, self.level_name)

    def at_level(self, level: float) -> Self:
        """Return the same model at another β or fugacity. It shares this model's network and fields."""
        model = copy.copy(self)
        setattr(model, self.level_name, as_parameter(self.level_name, level))
        return model

    @staticmethod
    @abstractmethod
    def inverse_temperature(levels: Any) -> Any:
        """Return what multiplies minus the energy in the log-weight at each level: β itself, or log λ."""

    @staticmethod
    @abstractmethod
    def level_at(inverse_temperatures: Any) -> Any:
        """Return the levels that have these values of `inverse_temperature`."""

    @property
    @abstractmethod
    def hot_inverse_temperature(self) -> float:
        """An `inverse_temperature` at which Glauber dynamics surely mixes in a few sweeps."""

    @abstractmethod
    def energy(self, states: NDArray[np.int8]) -> NDArray[np.float64]:
        """For states (state, site), the Hamiltonian H, or minus the number of occupied sites."""

    @property
    def site_fields(self) -> NDArray[np.float64]:
        """What favours each site's upper value, up to a common factor. One fugacity favours all sites alike."""
        return np.ones(self.n)

    @property
    @abstractmethod
    def parameters(self) -> list[Any]:
        """The arrays of numbers that define the model beside its network. Stores hold hashes of them, in this order."""

    @property
    def flip_symmetric(self) -> bool:
        """Whether every state is as likely as its opposite."""
        return False

    @property
    @abstractmethod
    def monotone_signs(self) -> NDArray[np.int8] | None:
        """Signs that order the states so that Glauber dynamics is monotone, where there are any."""

    @property
    @abstractmethod
    def _named_order(self) -> Order | None: ...

    @cached_property
    def order(self) -> Order:
        if self._named_order is not None:
            return self._named_order
        signs = self.monotone_signs
        if signs is None:
            return Order.plain("overlap", self.n)
        return Order("two_sublattice" if (signs < 0).any() else "magnetization", (signs < 0).astype(np.int8))

    @property
    @abstractmethod
    def site_log_odds(self) -> NDArray[np.float64]:
        """The log-odds of each site's upper value when all the other sites have their lower value.

        With z = 1 for the upper value and 0 for the lower, a state's log-weight is, up to a constant,
        Σ site_log_odds_i·z_i + `pair_log_odds`·Σ_edges weight_ij·z_i·z_j.
        """

    @property
    @abstractmethod
    def pair_log_odds(self) -> float:
        """What an upper neighbour along an edge of weight 1 adds to a site's log-odds."""

    @abstractmethod
    def conditional(self, states: NDArray[np.int8]) -> NDArray[np.float64]:
        """For states (state, site), the probability of each site's upper value given the other sites."""

    @abstractmethod
    def pinned(self, pins: NDArray[np.bool_], state: NDArray[np.int8]) -> "tuple[SpinModel, NDArray[np.intp]]":
        """The measure given that `state` holds on `pins`: a model on the sites left free, and those sites."""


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
    def lattice(self) -> Lattice | None:
        return self.network.lattice if (self.field == self.field[0]).all() else None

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
        return isinstance(self.network, CompleteNetwork) and bool((self.field == self.field[0]).all())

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
    def lattice(self) -> Lattice | None:
        return self.network.lattice if self.has_one_fugacity else None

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
