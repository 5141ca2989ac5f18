"""The schemes that see an Ising state through a Gaussian channel, and tilt by what they see."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from slsweep import bounds, exact
from slsweep.aliases import Reals, States
from slsweep.chains.packed import Bits
from slsweep.chains.rules import Given
from slsweep.limits import EXACT_WORST_CURVE_SITES
from slsweep.models import CompleteNetwork, Ising
from slsweep.schemes import channels
from slsweep.schemes.base import isotropic_time
from slsweep.schemes.spins import Outcomes, StepScheme, reweighted

# The quadrature reaches this many standard deviations beyond every state's signal.
REACH = 7.5
# Over the strongest signal, this spacing makes the rule's error about exp(-π²/SPACING).
SPACING = 0.5
# The nodes of the quadrature grow exponentially with the rank of K, so there is none beyond this rank.
LARGEST_RANK = 4
# A proved constant is multiplied by this, so that its rounding error cannot make a bound false.
_ROUNDED_DOWN = 1 - 1e-9


class _Linear(StepScheme):
    """A scheme that observes y = tKx + √t·Fg, where K = FFᵀ and g is standard normal."""

    model: Ising
    gives = "tilts"
    strength = 1.0
    """What the channel's K is multiplied by."""

    @property
    @abstractmethod
    def channel(self) -> channels.Channel: ...

    @property
    def factor(self) -> Reals:
        """The matrix F, which is dense."""
        return self.channel.factor * math.sqrt(self.strength)

    @property
    def matrix(self) -> Reals:
        """The matrix K, which is dense."""
        return self.factor @ self.factor.T

    def reveal(self, bits: Bits, random: NDArray[np.uint64], time: float) -> Given:
        return Given(tilts=self.channel.observe(bits, random, time * self.strength))

    def log_odds_shifts(self, states: States, random: NDArray[np.uint64], time: float) -> Reals:
        return self.channel.log_odds_shifts(states, random, time * self.strength)

    def reveal_seconds(self, lanes: int) -> float:
        network = self.model.network
        rank_one = isinstance(network, CompleteNetwork) and network.weight > 0
        terms = 0 if rank_one else network.n_edges
        return 1e-5 + 1e-9 * lanes * (0.5 * network.n + (0.03 if network.is_dense else 0.4) * terms)

    def _grid(self, time: float) -> tuple[Reals, Reals, Reals]:
        """Lay out the trapezoidal rule over the observations, along the eigenvectors of K that are not in its kernel.

        Return each state's signal along each direction, the spacing of the nodes, and their number on each side of 0.
        As a function of the observation, a posterior has poles at the distance π/(2·signal) from the real axis, and
        that distance sets the rule's error.
        """
        values, vectors = np.linalg.eigh(time * self.matrix)
        kept = values > 1e-9 * values[-1]
        signals = exact.states(self.model) @ (vectors[:, kept] * np.sqrt(values[kept]))
        largest = np.abs(signals).max(axis=0)
        spacing = SPACING / np.hypot(1, largest)
        return signals, spacing, np.ceil((2 * largest + REACH) / spacing)

    def outcome_rows(self, time: float) -> float:
        if self.model.n > EXACT_WORST_CURVE_SITES:
            return math.inf
        extents = self._grid(time)[2]
        return float(np.prod(2 * extents + 1)) if extents.size <= LARGEST_RANK else math.inf

    def outcomes(self, time: float) -> Iterator[Outcomes]:
        signals, spacing, extents = self._grid(time)
        shape, states = (2 * extents + 1).astype(int), np.arange(len(signals))
        count, rows = int(shape.prod()), max(1, (1 << 18) // states.size)
        log_cell = np.log(spacing / math.sqrt(2 * math.pi)).sum()
        for first in range(0, count, rows):
            numbers = np.arange(first, min(first + rows, count))[:, None]
            nodes = (numbers // (np.cumprod(shape) // shape) % shape - extents) * spacing
            distances = (nodes**2).sum(axis=1)[:, None] - 2 * nodes @ signals.T + (signals**2).sum(axis=1)
            yield Outcomes(np.broadcast_to(states, distances.shape), log_cell - distances / 2)


class Gaussian(_Linear):
    """Eldan's scheme. Observing τKx + √τ·Fg, where K = βJ + a diagonal, leaves the couplings (1 - τ)βJ.

    K = βJ - λ_min·I, unless the scheme observes each edge apart, which costs only the size of the graph.
    """

    def __init__(self, model: Ising, by_edge: bool = False) -> None:
        super().__init__(model)
        self.strength, self.by_edge = model.beta, by_edge

    @cached_property
    def channel(self) -> channels.Channel:
        return (channels.each_edge if self.by_edge else channels.spectral)(self.model.network)

    def time(self, progress: float) -> float:
        return progress

    def remaining(self, time: float) -> Ising:
        return reweighted(self.model, 1 - time, 0.0) if time else self.model

    def leaves_product(self, time: float) -> bool:
        return time == 1

    @cached_property
    def _theorems(self) -> list[bounds.TiltBound]:
        return list(bounds.tilted_cov_bounds(self.model).values())

    def kept_variance(self, time: float) -> float:
        """Return Chen and Eldan's exp(-‖K‖∫α), where α bounds ‖Cov‖ along the path.

        The theorems give this for ‖K‖ = λ_max - λ_min. Observing by edge makes ‖K‖ larger, which raises it to a power.
        """
        low, high = bounds.spectrum(self.model.network)
        diagonal = abs(self.model.network.csr).sum(axis=1).max() if self.by_edge else -low
        power = max((high + diagonal) / (high - low), 1) if high > low else 1
        return max((theorem.decay(time) ** power * _ROUNDED_DOWN for theorem in self._theorems), default=math.nan)

    kept_entropy = kept_variance


class Isotropic(_Linear):
    """Observing Tx + √T·g leaves the couplings as they are, since |x|² is the same in every state."""

    keeps_curie_weiss = False

    @cached_property
    def channel(self) -> channels.Channel:
        return channels.each_site(self.model.n)

    def time(self, progress: float) -> float:
        return isotropic_time(progress)

    def kept_variance(self, time: float) -> float:
        """The same theorem, with K = I and a covariance bound α that does not fall."""
        return math.exp(-time * self.cov_bound(0)) * _ROUNDED_DOWN

    kept_entropy = kept_variance
