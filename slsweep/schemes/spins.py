"""What the schemes on spins share. A posterior is the scheme's `remaining` model, tilted or pinned."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax

from slsweep import bounds, exact
from slsweep.aliases import Reals, States
from slsweep.chains.packed import Bits, random_bits, unpack_lanes
from slsweep.chains.rules import Given, Kind
from slsweep.chains.starts import padded
from slsweep.exact.covariance import Moments
from slsweep.kernels.simd.random import STATE_SIZE
from slsweep.models import CompleteNetwork, Ising, Network, SpinModel
from slsweep.schemes import solved
from slsweep.schemes.base import Observation, Posteriors, Scheme

# Up to so many sites, a posterior is enumerated in a few milliseconds.
QUICK_SITES = 20
# Beyond so many sites, a Curie–Weiss posterior is summed over its magnetisation and not enumerated.
_ENUMERATED_SITES = 8
# A tilt is kept as the field tilt/β, which must fit in single precision. So a smaller β than this is moved into the
# couplings, and they are dropped if every βJ is too small to change a weight.
_SMALLEST_BETA = 1e-25
_NEGLIGIBLE_COUPLING = 1e-17


class Outcomes(NamedTuple):
    """Some possible observations, one in each row.

    A row of `states` holds the numbers of the states that can give the observation, and the same row of `logs` holds
    the logarithm of the chance that each of them does.
    """

    states: NDArray[np.int64]
    logs: Reals


class SpinScheme(Scheme):
    """A scheme on spins. Each scheme has a `time` of its own, which says how much has been observed."""

    model: SpinModel
    gives: ClassVar[Kind] = None
    """The part of a `Given` that an observation fills."""
    flip_equivariant: ClassVar[bool] = True
    """Whether the scheme treats the two values of a site alike."""

    def __init__(self, model: SpinModel) -> None:
        self.model = model
        self._proved: dict[SpinModel, list[bounds.Bound]] = {}
        self._remaining: dict[float, SpinModel] = {}
        self.solvable = model.n <= QUICK_SITES or self.keeps_curie_weiss
        self._by_count = self.keeps_curie_weiss and model.n > _ENUMERATED_SITES
        self.terms = 16 * model.n if self._by_count else 2.0 ** min(model.n, 99)
        self.seconds = 5e-6 + 4e-8 * model.n if self._by_count else 2e-5 + 2.5e-9 * 2.0 ** min(model.n, 99)

    @property
    def keeps_curie_weiss(self) -> bool:
        """Whether every posterior is a Curie–Weiss model, which is exact at any size."""
        return exact.by_magnetization(self.model)

    @abstractmethod
    def time(self, progress: float) -> float:
        """Return the scheme's time at a progress between 0 and 1. It is inf if the whole state is then known."""

    def remaining(self, time: float) -> SpinModel:
        """Return the model that gives every posterior at this time, once it is tilted or pinned by the observation."""
        return self.model

    @abstractmethod
    def outcomes(self, time: float) -> Iterator[Outcomes]:
        """Yield every possible observation or, if they are continuous, the nodes of a quadrature over them."""

    @abstractmethod
    def outcome_rows(self, time: float) -> float:
        """Estimate the number of `outcomes`, each weighted by the share of the states that can give it.

        Return inf if there are far too many to list.
        """

    def remaining_at(self, progress: float) -> SpinModel:
        """Return the `remaining` model at a progress. It is made only once."""
        if progress not in self._remaining:
            self._remaining[progress] = self.remaining(self.time(progress))
        return self._remaining[progress]

    def _theorems_at(self, progress: float) -> list[bounds.Bound]:
        """Return the remaining model's theorems. They hold under any field and pinning, so for all posteriors."""
        model = self.remaining_at(progress)
        if model not in self._proved:
            self._proved[model] = list(bounds.theorems(model).values())
        return self._proved[model]

    def cov_bound(self, progress: float) -> float:
        if self.reveals_all(progress):
            return 0.0
        return min((bound.cov for bound in self._theorems_at(progress)), default=math.nan)

    def eta_bound(self, progress: float) -> float:
        """Glauber's gap is at most 1/(1 + η), so a lower bound on the gap is an upper bound on η."""
        if self.reveals_all(progress):
            return 0.0
        return min((1 / bound.gap - 1 for bound in self._theorems_at(progress) if bound.gap), default=math.nan)

    def free_share(self, progress: float) -> float:
        """Estimate the share of the sites that a posterior leaves free."""
        return 1.0

    def reveals_all(self, progress: float) -> bool:
        """Say whether the whole state is known at this progress."""
        return self.time(progress) == math.inf

    def kept_variance(self, time: float) -> float:
        """Return a proved c such that every f has E Var_posterior f ≥ c·Var f, or NaN if none is known.

        It is also a lower bound on the gap of the scheme's dynamics.
        """
        return math.nan

    def kept_entropy(self, time: float) -> float:
        """Return such a constant for the entropy."""
        return math.nan

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.int8]:
        return exact.draws(self.model, rng, count)

    def posterior(self, observation: Observation, path: int) -> tuple[SpinModel | None, NDArray[np.intp]]:
        """Return one path's posterior as a model on its free sites, and those sites. With none, the model is None."""
        tilt, pins = observation.tilt, observation.pins
        if pins is not None and pins[path].all():
            return None, np.arange(0)
        model = self.remaining_at(observation.progress)
        if tilt is not None:
            assert isinstance(model, Ising)
            model = reweighted(model, 1.0, tilt[path])
        if pins is None:
            return model, np.arange(model.n)
        model, free = model.pinned(pins[path], observation.states[path])
        return (model if free.size else None), free

    def _moments(self, observation: Observation, paths: Iterable[int]) -> Iterator[tuple[int, Moments, Any]]:
        for path in paths:
            model, free = self.posterior(observation, path)
            if model is not None:
                yield path, exact.moments(model), free

    def posteriors(self, observation: Observation) -> Posteriors:
        count, n = len(observation.states), self.model.n
        found = Posteriors(observation.states.astype(np.float64), np.zeros((count, n, n)), np.zeros(count))
        if self.reveals_all(observation.progress):
            return found
        if not self._by_count:
            found = solved.enumerated(self.remaining_at(observation.progress), observation)
        for path, moments, free in self._moments(observation, np.flatnonzero(np.isnan(found.eta) | self._by_count)):
            found.mean[path, free], found.eta[path] = moments.mean, moments.eta
            found.covariance[path][np.ix_(free, free)] = moments.covariance
        return found

    def summaries(self, observation: Observation) -> Reals:
        if self.reveals_all(observation.progress):
            return np.zeros((len(observation.states), 3))
        if not self._by_count:
            return super().summaries(observation)
        table = solved.curie_weiss_summaries(self.remaining_at(observation.progress), observation)
        unresolved = np.flatnonzero(np.isnan(table[:, 2]))
        table[unresolved] = 0
        for path, moments, free in self._moments(observation, unresolved):
            variance = 4 * np.mean(moments.departs * (1 - moments.departs))
            table[path] = variance * free.size / self.model.n, moments.cov_norm, moments.eta
        return table

    def laws(self, observation: Observation) -> Iterator[Reals]:
        """Yield each path's posterior law over all 2ⁿ states, as (path, state), for a few paths at a time."""
        progress, count = observation.progress, len(observation.states)
        base = exact.log_probabilities(self.model if self.reveals_all(progress) else self.remaining_at(progress))
        cube, numbers = exact.states(self.model).T.astype(np.float64), np.arange(base.size)
        for paths in np.array_split(np.arange(count), min(count, 1 + (count * base.size >> 20))):
            logs = np.tile(base, (paths.size, 1))
            if observation.tilt is not None:
                logs += observation.tilt[paths] @ cube
            if observation.pins is not None:
                own, pins = (exact.state_numbers(a[paths])[:, None] for a in (observation.states, observation.pins))
                logs[(numbers ^ own) & pins != 0] = -np.inf
            yield softmax(logs, axis=1)


class StepScheme(SpinScheme):
    """A scheme in which independent observations for the times s and t are together one for the time s + t.

    So `reveal` serves both for a step of the scheme's dynamics and for a piece of a path.
    """

    @abstractmethod
    def reveal(self, bits: Bits, random: NDArray[np.uint64], time: float) -> Given:
        """Observe each chain's state for a `time`."""

    @abstractmethod
    def log_odds_shifts(self, states: States, random: NDArray[np.uint64], time: float) -> Reals:
        """Make the same observation of unpacked `states` (chain, site), which hold zeros and ones.

        Return what it adds to each site's log-odds in the `remaining` model. A site that is held gains infinity.
        """

    def leaves_product(self, time: float) -> bool:
        """Say whether the sites of every posterior are independent after this time."""
        return False

    @abstractmethod
    def reveal_seconds(self, lanes: int) -> float:
        """Forecast roughly how long `reveal` takes for one batch."""

    def observe(self, states: Any, progress: Sequence[float], rng: np.random.Generator) -> Iterator[Observation]:
        bits, random = padded(states, -(-len(states) // 64), 64), random_bits(rng, (STATE_SIZE,))
        seen, before = Observation(0.0, states), 0.0
        for share in progress:
            now, tilt, pins = self.time(share), seen.tilt, seen.pins
            if now == math.inf:
                tilt, pins = None, np.ones(states.shape, bool)
            elif now > before:
                tilts, held = self.reveal(bits, random, now - before)
                if tilts is not None:
                    tilt = _by_path(tilts[:, 0], len(states)).astype(np.float64) + (0 if tilt is None else tilt)
                if held is not None:
                    pins = _by_path(unpack_lanes(held), len(states)) | (False if pins is None else pins)
            seen, before = Observation(share, states, tilt, pins), now
            yield seen


def reweighted(model: Ising, kept: float, tilt: Reals | float) -> Ising:
    """Return the model with its couplings multiplied by `kept`, and with the further weight exp(tilt·x)."""
    beta, network = kept * model.beta, model.network
    if beta < _SMALLEST_BETA:
        if isinstance(network, CompleteNetwork):
            network = CompleteNetwork(model.n, 0.0)
        elif beta * np.abs(network.entries).max(initial=0) > _NEGLIGIBLE_COUPLING:
            network = network.scaled(beta)
        else:
            network = Network(sparse.csr_array((model.n,) * 2))
        beta = 1.0
    return Ising.unchecked(network, beta, (model.beta * model.field + tilt) / beta, model.known_states)


def _by_path(lanes: NDArray[Any], count: int) -> NDArray[Any]:
    """Rearrange an array (batch, site, lane) as (path, site), for the first `count` paths."""
    return lanes.swapaxes(1, 2).reshape(-1, lanes.shape[1])[:count]
