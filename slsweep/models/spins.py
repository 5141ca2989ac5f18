"""What the Ising and hardcore measures share: two values a site, on a network."""

import copy
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.models.checks import as_parameter, as_states
from slsweep.models.lattice import Lattice, as_lattice
from slsweep.models.network import Network
from slsweep.models.order import Order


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
        return self.network.lattice if self.has_uniform_field else None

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
    @abstractmethod
    def site_fields(self) -> NDArray[np.float64]:
        """What favours each site's upper value, up to a common factor. One fugacity favours all sites alike."""

    @property
    def has_uniform_field(self) -> bool:
        """Whether all the sites have the same field, or the same fugacity."""
        fields = self.site_fields
        return bool((fields == fields[:1]).all())

    @property
    def untempered_log_odds(self) -> NDArray[np.float64] | None:
        """Each site's term in the log-weight that the level does not multiply, or None if there is no such term."""
        return None

    @property
    @abstractmethod
    def parameters(self) -> list[Any]:
        """The arrays of numbers that define the model beside its network. Stores hold hashes of them, in this order."""

    @property
    def flip_symmetric(self) -> bool:
        """Whether every state is as likely as its opposite."""
        return False

    @property
    def has_no_field(self) -> bool:
        """Whether every state has the energy of its opposite. In a field, only β = 0 makes them equally likely."""
        return not self.site_fields.any()

    @property
    @abstractmethod
    def monotone_signs(self) -> NDArray[np.int8] | None:
        """Signs that order the states so that Glauber dynamics is monotone, where there are any."""

    @property
    @abstractmethod
    def _named_order(self) -> Order | None: ...

    @cached_property
    def order(self) -> Order:
        """The order parameter: the one that the graph names, or else one that follows from the couplings.

        A model that is monotone once some sites are reversed orders along those signs. Any other gets the overlap.
        """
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
