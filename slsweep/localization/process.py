"""The one process behind every view: the tilt c, whose posterior is the target times exp(c·x - t·|Cᵀx|²/2)."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from slsweep import exact
from slsweep.chains.packed import aligned_zeros, random_bits
from slsweep.errors import InputError
from slsweep.exact.enumeration import require_sites
from slsweep.kernels.localization.channels import add_noise
from slsweep.kernels.simd.random import STATE_SIZE
from slsweep.limits import EXACT_GAP_SITES, check_memory
from slsweep.localization.requests import family_of, seeded
from slsweep.models import Mixture, SpinModel, Target
from slsweep.models.checks import as_count, real_array
from slsweep.models.continuous import Reals, Time, as_points

STEPS, PATHS = 200, 100
# The default times end where the noise of the observation is a hundredth of the target's finest scale.
_HORIZON = 1e4
# Unless `every` or the times are given, a variable holds about this many numbers at most, by skipping times.
KEPT_NUMBERS = 1 << 23
_CACHED_NUMBERS = 1 << 15


class Step(NamedTuple):
    """Some paths at one time. `error` is the mean's, where that is estimated."""

    time: float
    tilt: Reals
    mean: Reals
    error: Reals | None


Values = Mapping[str, Reals]


def as_target(model: Any) -> Target:
    """A spin model is the cloud of its states."""
    family_of(model)
    if not isinstance(model, SpinModel):
        return model
    require_sites(model, EXACT_GAP_SITES, "posterior means")
    law = exact.probabilities(model)
    if np.isnan(law).any():
        raise InputError("the model is so cold that doubles do not resolve its weights")
    return Mixture(exact.states(model), 0, law)


def as_times(times: Any) -> Reals:
    """Ascending from 0, which is added if it is missing."""
    given = real_array(times, "times").astype(np.float64)
    if given.ndim != 1 or not (
        np.isfinite(given).all() and given.any() and given[0] >= 0 and (np.diff(given) > 0).all()
    ):
        raise InputError("times must be a list of finite numbers that ascend, from 0 or above")
    return np.union1d([0.0], given)


def normals(rng: np.random.Generator, shape: tuple[int, int]) -> Callable[[float], np.ndarray]:
    """A source of N(0, variance) arrays in single precision, each of which overwrites the last."""
    count, state = math.prod(shape), random_bits(rng, (STATE_SIZE,))
    values, room = aligned_zeros((-(-count // 64), 64), np.float32), aligned_zeros((64,), np.float32)

    def fresh(variance: float) -> np.ndarray:
        values.fill(0)
        add_noise(values, state, math.sqrt(variance), room)
        return values.ravel()[:count].reshape(shape)

    return fresh


class Process:
    """Under a control matrix C, it works in the eigenbasis of CCᵀ, where each coordinate has its own clock."""

    def __init__(
        self,
        model: Any,
        paths: int | None = None,
        steps: int | None = None,
        times: Any = None,
        every: int | None = None,
        seed: int | None = None,
        control: Any = None,
        innovation: xr.DataArray | None = None,
    ) -> None:
        self.target, self.labels, self.rng = as_target(model), model.labels, np.random.default_rng(seeded(seed))
        self._spins = isinstance(model, SpinModel)
        self._basis: Reals | None = None
        self._speeds: Time = 1.0
        self.noises, self.control = self.target.n, None if control is None else as_points("control", control)
        if self.control is not None:
            self._rotate(self.control)
        if sum(given is not None for given in (steps, times, innovation)) > 1:
            raise InputError("give only one of steps, times and innovation, since each of them sets the times")
        self._wiener = None if innovation is None else self._checked(innovation, paths)
        if innovation is not None:
            paths, times = innovation.sizes["path"], innovation["time"]
        self.paths = as_count("paths", PATHS if paths is None else paths, 1)
        self.times = self._default_times(STEPS if steps is None else steps) if times is None else as_times(times)
        if every is None:
            numbers = (self.times.size - 1) * self.paths * self.target.n
            every = math.ceil(numbers / KEPT_NUMBERS) if times is None else 1
        self.kept = np.union1d(np.arange(0, self.times.size, as_count("every", every, 1)), [self.times.size - 1])

    def _rotate(self, matrix: Reals) -> None:
        if len(matrix) != self.target.n or not matrix.any():
            raise InputError(f"control must have a row for each of the {self.target.n} sites, and not be all 0")
        speeds, basis = np.linalg.eigh(matrix @ matrix.T)
        self._speeds, self._basis, self._factor = np.maximum(speeds, 0), basis, basis.T @ matrix
        self.target, self.noises = self.target.rotated(basis), matrix.shape[1]

    def _checked(self, innovation: Any, paths: int | None) -> Reals:
        dims, shape = getattr(innovation, "dims", ()), np.shape(innovation)
        if dims[:2] != ("path", "time") or shape[2:] != (self.noises,) or "time" not in innovation.coords:
            raise InputError(
                f"innovation must be a DataArray (path, time, {self.noises} components), as planted_observation gives"
            )
        if innovation["time"][0] != 0 or paths not in (None, shape[0]) or not np.isfinite(innovation).all():
            raise InputError("innovation must be finite and start at time 0, and it sets the number of paths")
        return innovation.values

    def _default_times(self, steps: int) -> Reals:
        """Geometric, from before the coarsest scale of the target is seen until after its finest."""
        steps, target, speed = as_count("steps", steps, 2), self.target, float(np.max(self._speeds))
        check_memory(100 * steps, f"{steps} steps")
        coarsest = target.cov_bound() or 1.0
        finest = target.finest or coarsest
        return np.append(0, np.geomspace(2 / (steps * max(coarsest, 1)), _HORIZON / min(finest, 1), steps)) / speed

    def clock(self, time: float) -> Time:
        return time * self._speeds

    def through(self, noises: np.ndarray) -> np.ndarray:
        """C times each row."""
        return noises if self._basis is None else noises @ self._factor.T

    def signal(self, states: Reals) -> Reals:
        """Cᵀ times each row."""
        return states if self._basis is None else states @ self._factor

    def back(self, vectors: Reals) -> Reals:
        """In the model's own coordinates."""
        return vectors if self._basis is None else vectors @ self._basis.T

    def states(self, points: Reals) -> Reals:
        """The same, with spins as whole numbers again."""
        return np.rint(self.back(points)) if self._spins else self.back(points)

    def step(self, time: float, tilt: Reals) -> Step:
        return Step(time, tilt, *self.target.posterior_mean(tilt, self.clock(time), self.rng))

    def shown(self, step: Step) -> dict[str, Reals]:
        """The mean, with its error where it has one. Under a control matrix that error is an upper limit."""
        if step.error is None:
            return {"site_mean": self.back(step.mean)}
        error = step.error if self._basis is None else step.error @ np.abs(self._basis.T)
        return {"site_mean": self.back(step.mean), "site_mean_err": error}

    def integrate(self, rows: slice) -> Iterator[Step]:
        """dc = CCᵀm·dt + C·dW. Each step makes up what the trapezoidal rule would have added to the one before."""
        count = rows.stop - rows.start
        noise, now = normals(self.rng, (count, self.noises)), self.step(0.0, np.zeros((count, self.target.n)))
        yield now
        earlier, lapses = now.mean, np.diff(self.times, prepend=0)
        for k in range(1, self.times.size):
            tilt = now.mean * self.clock(lapses[k] + lapses[k - 1] / 2)
            tilt -= earlier * self.clock(lapses[k - 1] / 2)
            tilt += now.tilt
            wiener = self._wiener
            tilt += self.through(noise(lapses[k]) if wiener is None else wiener[rows, k] - wiener[rows, k - 1])
            earlier, now = now.mean, self.step(self.times[k], tilt)
            yield now

    def ends(self, last: Step) -> Reals:
        """Where each path goes as t → ∞: an exact draw from its last posterior."""
        return self.states(self.target.posterior_draws(last.tilt, self.clock(last.time), self.rng))

    def run(self, view: Callable[[slice], Iterator[Values]]) -> dict[str, Reals]:
        """A view's values at the kept times, as (path, time, ...). Its last item holds those that have no time.

        Paths go in groups that stay in the processor's cache.
        """
        group, places = max(1, _CACHED_NUMBERS // max(self.target.n, 16)), {k: p for p, k in enumerate(self.kept)}
        along: dict[str, Reals] = {}
        finals = []
        for first in range(0, self.paths, group):
            rows = slice(first, min(first + group, self.paths))
            for k, values in enumerate(view(rows)):
                along = along or self._room(values)
                if k == self.times.size:
                    finals.append(values)
                elif k in places:
                    for name, value in values.items():
                        along[name][places[k], rows] = value
        ends = {name: np.concatenate([values[name] for values in finals]) for name in finals[0]}
        return {name: array.swapaxes(0, 1) for name, array in along.items()} | ends

    def _room(self, values: Values) -> dict[str, Reals]:
        size = 8 * self.kept.size * self.paths * sum(value[0].size for value in values.values())
        check_memory(size, f"{self.paths} paths at {self.kept.size} times (`every` keeps fewer)")
        return {name: np.empty((self.kept.size, self.paths, *value.shape[1:])) for name, value in values.items()}
