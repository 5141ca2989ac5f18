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
from slsweep.chains.packed import Bits, random_bits, unpack_lanes
from slsweep.chains.rules import Given, Kind
from slsweep.chains.starts import padded
from slsweep.exact.covariance import Moments
from slsweep.kernels.simd.random import STATE_SIZE
from slsweep.models import CompleteNetwork, Ising, Network, SpinModel
from slsweep.schemes import solved
from slsweep.schemes.base import Observation, Posteriors, Reals, Scheme

QUICK_SITES, _ENUMERATED_SITES = 20, 8
FAINTEST_BETA = 1e-25


class Outcomes(NamedTuple):
    """Observations, one a row: the numbers of the states that can give each, and the log chance that they do."""

    states: NDArray[np.int64]
    logs: Reals


class SpinScheme(Scheme):
    """How much has been observed is a `time` of the scheme's own."""

    model: SpinModel
    gives: ClassVar[Kind] = None
    """The part of a `Given` that an observation fills."""
    flip_equivariant: ClassVar[bool] = True
    """Whether the scheme treats the two values of a site alike."""

    def __init__(self, model: SpinModel) -> None:
        self.model = model
        self._proved: dict[SpinModel, list[bounds.Bound]] = {}
        self._remaining: dict[float, SpinModel] = {}
        self.solvable = model.n <= QUICK_SITES or self.lumps
        self._by_count = self.lumps and model.n > _ENUMERATED_SITES
        self.terms = 16 * model.n if self._by_count else 2.0 ** min(model.n, 99)
        self.seconds = 5e-6 + 4e-8 * model.n if self._by_count else 2e-5 + 2.5e-9 * 2.0 ** min(model.n, 99)

    @property
    def lumps(self) -> bool:
        """Whether every posterior is a Curie–Weiss model, which is exact at any size."""
        return exact.by_magnetization(self.model)

    @abstractmethod
    def time(self, progress: float) -> float:
        """inf once the whole state is known."""

    def remaining(self, time: float) -> SpinModel:
        return self.model

    @abstractmethod
    def outcomes(self, time: float) -> Iterator[Outcomes]:
        """Every observation, or the nodes of a quadrature over them."""

    @abstractmethod
    def outcome_rows(self, time: float) -> float:
        """About how many `outcomes` there are, each counted by its share of the states; inf if far too many."""

    def remaining_at(self, progress: float) -> SpinModel:
        if progress not in self._remaining:
            self._remaining[progress] = self.remaining(self.time(progress))
        return self._remaining[progress]

    def _theorems_at(self, progress: float) -> list[bounds.Bound]:
        """Each holds for the remaining model in every field and under every pinning, and so for all posteriors."""
        model = self.remaining_at(progress)
        if model not in self._proved:
            self._proved[model] = list(bounds.theorems(model).values())
        return self._proved[model]

    def cov_bound(self, progress: float) -> float:
        if self.reveals_all(progress):
            return 0.0
        return min((bound.cov for bound in self._theorems_at(progress)), default=math.nan)

    def eta_bound(self, progress: float) -> float:
        """Glauber's gap is at most 1/(1 + η)."""
        if self.reveals_all(progress):
            return 0.0
        return min((1 / bound.gap - 1 for bound in self._theorems_at(progress) if bound.gap), default=math.nan)

    def free_share(self, progress: float) -> float:
        """About what share of the sites a posterior leaves free."""
        return 1.0

    def reveals_all(self, progress: float) -> bool:
        return self.time(progress) == math.inf

    def kept_variance(self, time: float) -> float:
        """A proved lower bound on E Var f under the posterior over Var f, and so on the dynamics' gap; or NaN."""
        return math.nan

    def kept_entropy(self, time: float) -> float:
        """The same for entropy."""
        return math.nan

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.int8]:
        states = exact.draws(self.model, rng, count)
        return rng.permuted(states, axis=1) if exact.by_magnetization(self.model) else states

    def posterior(self, observation: Observation, path: int) -> tuple[SpinModel | None, NDArray[np.intp]]:
        """One path's posterior as a model on the sites that are still free, if there are any, and those sites."""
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
        table = solved.counted(self.remaining_at(observation.progress), observation)
        unresolved = np.flatnonzero(np.isnan(table[:, 2]))
        table[unresolved] = 0
        for path, moments, free in self._moments(observation, unresolved):
            variance = 4 * np.mean(moments.departs * (1 - moments.departs))
            table[path] = variance * free.size / self.model.n, moments.cov_norm, moments.eta
        return table

    def laws(self, observation: Observation) -> Iterator[Reals]:
        """Each path's posterior over the whole cube, as (path, state), a few paths at a time."""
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
    """Independent observations add up over time, so `reveal` is both a step of the dynamics and a piece of a path."""

    @abstractmethod
    def reveal(self, bits: Bits, random: NDArray[np.uint64], time: float) -> Given:
        """Observe each chain's state for a `time`."""

    def leaves_product(self, time: float) -> bool:
        """Say whether the sites of every posterior are independent after this time."""
        return False

    @abstractmethod
    def reveal_seconds(self, lanes: int) -> float:
        """A rough forecast for one batch."""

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
    """The model with a share `kept` of its couplings, and the further weight exp(tilt·x)."""
    beta, network = kept * model.beta, model.network
    if beta < FAINTEST_BETA:
        complete = isinstance(network, CompleteNetwork)
        beta, network = 1.0, CompleteNetwork(model.n, 0.0) if complete else Network(sparse.csr_array((model.n,) * 2))
    return Ising.unchecked(network, beta, (model.beta * model.field + tilt) / beta)


def _by_path(lanes: NDArray[Any], count: int) -> NDArray[Any]:
    """(batch, site, lane) as (path, site)."""
    return lanes.swapaxes(1, 2).reshape(-1, lanes.shape[1])[:count]
