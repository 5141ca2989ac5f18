"""Eldan's process, which every view in `views` shows on a clock of its own.

Its state is the tilt c. The posterior is the target times exp(c·x - xᵀAx/2), where A is t·I or, under a control
matrix C, the integral of CCᵀ up to the time t.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from slsweep import exact
from slsweep.aliases import Reals
from slsweep.chains.packed import aligned_zeros, random_bits
from slsweep.errors import InputError
from slsweep.exact.enumeration import require_sites
from slsweep.kernels.localization.channels import add_noise
from slsweep.kernels.simd.random import STATE_SIZE
from slsweep.limits import EXACT_GAP_SITES, check_memory
from slsweep.localization.arguments import family_of
from slsweep.models import Mixture, SpinModel, Target
from slsweep.models.checks import as_count, real_array
from slsweep.models.continuous import Time, as_points
from slsweep.models.disorder import as_seed

STEPS, PATHS = 200, 100
# The default times end where the noise of the observation is a hundredth of the target's finest scale.
_HORIZON = 1e4
# Unless `every` or the times are given, a variable holds about this many numbers at most, by skipping times.
KEPT_NUMBERS = 1 << 23
_CACHED_NUMBERS = 1 << 15

Control = ArrayLike | Callable[[float], ArrayLike]
Values = Mapping[str, Reals]


class Step(NamedTuple):
    """Some paths at one time. `error` is the standard error of the posterior mean, where that is estimated."""

    time: float
    tilt: Reals
    mean: Reals
    error: Reals | None


class _Eigenbasis(NamedTuple):
    """The target in the eigenbasis of A, where each coordinate has a time of its own. No `basis` means the model's."""

    target: Any
    basis: Reals | None
    times: Time

    def into(self, vectors: Reals) -> Reals:
        return vectors if self.basis is None else vectors @ self.basis

    def back(self, vectors: Reals) -> Reals:
        return vectors if self.basis is None else vectors @ self.basis.T


def as_target(model: Any) -> Target:
    """The model as a law on R^n. A spin model becomes the point cloud of its states."""
    family_of(model)
    if not isinstance(model, SpinModel):
        return model
    require_sites(model, EXACT_GAP_SITES, "posterior means")
    law = exact.probabilities(model)
    if np.isnan(law).any():
        raise InputError("the model is so cold that doubles do not resolve its weights")
    return Mixture(exact.states(model), 0, law)


def as_times(times: Any) -> Reals:
    """The user's times, checked. They ascend from 0, which is added if it is missing."""
    given = real_array(times, "times").astype(np.float64)
    if given.ndim != 1 or not (
        np.isfinite(given).all() and given.any() and given[0] >= 0 and (np.diff(given) > 0).all()
    ):
        raise InputError("times must be a list of finite numbers that ascend, from 0 or above")
    return np.union1d([0.0], given)


def normals(rng: np.random.Generator, shape: tuple[int, int]) -> Callable[[float], np.ndarray]:
    """A function from a variance to an array of centred normals, in single precision. Each overwrites the last."""
    count, state = math.prod(shape), random_bits(rng, (STATE_SIZE,))
    values, room = aligned_zeros((-(-count // 64), 64), np.float32), aligned_zeros((64,), np.float32)

    def fresh(variance: float) -> np.ndarray:
        values.fill(0)
        add_noise(values, state, math.sqrt(variance), room)
        return values.ravel()[:count].reshape(shape)

    return fresh


class Process:
    """The process on one model, with the checked arguments of a view.

    Step k leads from `times[k - 1]` to `times[k]`. A control that depends on time is held, during each step, at its
    value in the middle of the step. `controls` then has a matrix for each step, and `integrals` has A at each time.
    """

    def __init__(
        self,
        model: Any,
        paths: int | None,
        steps: int | None,
        times: Any,
        every: int | None,
        seed: int | None,
        control: Control | None = None,
        innovation: xr.DataArray | None = None,
    ) -> None:
        self.target = as_target(model)
        self.labels = model.labels
        self.rng = np.random.default_rng(as_seed(seed))
        if sum(given is not None for given in (steps, times, innovation)) > 1:
            raise InputError("give only one of steps, times and innovation, since each of them sets the times")
        if innovation is not None:
            paths, times = _paths_and_times(innovation, paths)
        self.paths = as_count("paths", PATHS if paths is None else paths, 1)
        self.controls: Reals | None = None
        self.integrals: Reals | None = None
        self._eigenbasis = _Eigenbasis(self.target, None, 1.0)  # at time 1, unless the control depends on time
        if control is not None and not callable(control):
            self.controls = self._checked([as_points("control", control)])
            self._eigenbasis = self._diagonalized(self.controls[0] @ self.controls[0].T)
        if callable(control) and times is None:
            raise InputError("a control that depends on time sets its own pace, so give the times too")
        self.times = self._default_times(STEPS if steps is None else steps) if times is None else as_times(times)
        if callable(control):
            self._tabulate(control)
        self.noises = self.target.n if self.controls is None else self.controls.shape[2]
        self._wiener = None if innovation is None else innovation.values
        if self._wiener is not None and self._wiener.shape[2] != self.noises:
            raise InputError(f"innovation must have {self.noises} components, one for each source of noise")
        if every is None:
            numbers = (self.times.size - 1) * self.paths * self.target.n
            every = math.ceil(numbers / KEPT_NUMBERS) if times is None else 1
        self.kept = np.union1d(np.arange(0, self.times.size, as_count("every", every, 1)), [self.times.size - 1])
        self._spins = isinstance(model, SpinModel)

    def _checked(self, matrices: list[Reals]) -> Reals:
        """Stack the control matrices into one array, or raise InputError if their shapes do not suit the target."""
        if len({matrix.shape for matrix in matrices}) > 1:
            raise InputError("control must return matrices of one shape at all times")
        if len(matrices[0]) != self.target.n or not np.any(matrices):
            raise InputError(f"control must have a row for each of the {self.target.n} sites, and not be all 0")
        return np.array(matrices)

    def _tabulate(self, control: Callable[[float], ArrayLike]) -> None:
        """Evaluate a control matrix C(t) in the middle of each time step, and sum ∫CCᵀdt up to each time."""
        check_memory(24 * self.times.size * self.target.n**2, f"a control matrix at {self.times.size} times")
        middles = ((self.times[:-1] + self.times[1:]) / 2).tolist()
        self.controls = self._checked([as_points(f"control({time:g})", control(time)) for time in middles])
        gains = self.controls @ self.controls.mT * np.diff(self.times)[:, None, None]
        self.integrals = np.cumulative_sum(gains, axis=0, include_initial=True)

    def _diagonalized(self, matrix: Reals) -> _Eigenbasis:
        values, basis = np.linalg.eigh(matrix)
        return _Eigenbasis(self.target.rotated(basis), basis, np.maximum(values, 0))

    def _at(self, time: float) -> _Eigenbasis:
        if self.integrals is not None:
            return self._diagonalized(self.integrals[np.searchsorted(self.times, time)])
        return self._eigenbasis._replace(times=time * self._eigenbasis.times)

    def _default_times(self, steps: int) -> Reals:
        """Geometric times, from before the coarsest scale of the target is seen until after its finest is."""
        steps = as_count("steps", steps, 2)
        check_memory(100 * steps, f"{steps} steps")
        coarsest = self.target.cov_bound() or 1.0
        finest = self.target.finest or coarsest
        times = np.geomspace(2 / (steps * max(coarsest, 1)), _HORIZON / min(finest, 1), steps)
        return np.append(0, times) / float(np.max(self._eigenbasis.times))

    def control_in(self, step: int) -> Reals:
        assert self.controls is not None
        return self.controls[max(step - 1, 0) if self.integrals is not None else 0]

    def through(self, noises: np.ndarray, step: int) -> np.ndarray:
        """The control matrix C of a step times each row."""
        return noises if self.controls is None else noises @ self.control_in(step).T

    def signal(self, states: Reals, step: int) -> Reals:
        """Cᵀ times each row."""
        return states if self.controls is None else states @ self.control_in(step)

    def step(self, time: float, tilt: Reals) -> Step:
        """The paths with their posterior means. Under a control matrix, the error is an upper limit."""
        eigen = self._at(time)
        mean, error = eigen.target.posterior_mean(eigen.into(tilt), eigen.times, self.rng)
        if error is not None and eigen.basis is not None:
            error = error @ np.abs(eigen.basis.T)
        return Step(time, tilt, eigen.back(mean), error)

    def weights(self, step: Step) -> Reals:
        """The posterior probability (path, point) of each point of a cloud."""
        eigen = self._at(step.time)
        return eigen.target.posterior_weights(eigen.into(step.tilt), eigen.times).T

    def integrate(self, rows: slice) -> Iterator[Step]:
        """Solve dc = CCᵀm·dt + C·dW for some paths.

        The drift is summed by the trapezoidal rule, one step late: each step is Euler's, plus what that rule would
        have added to the step before. So a step needs only one posterior.
        """
        count = rows.stop - rows.start
        noise = normals(self.rng, (count, self.noises))
        now = self.step(0.0, np.zeros((count, self.target.n)))
        yield now
        earlier, lapses, wiener = now.mean, np.diff(self.times, prepend=0), self._wiener
        for k in range(1, self.times.size):
            seen = self.signal(now.mean, k) * lapses[k]
            seen += noise(lapses[k]) if wiener is None else wiener[rows, k] - wiener[rows, k - 1]
            tilt = self.through(self.signal(now.mean - earlier, k - 1), k - 1)
            tilt *= lapses[k - 1] / 2
            tilt += now.tilt
            tilt += self.through(seen, k)
            earlier = now.mean
            now = self.step(self.times[k], tilt)
            yield now

    def ends(self, last: Step) -> Reals:
        """Where each path goes as t → ∞: an exact draw from its last posterior."""
        eigen = self._at(last.time)
        points = eigen.back(eigen.target.posterior_draws(eigen.into(last.tilt), eigen.times, self.rng))
        return np.rint(points) if self._spins else points

    def run(self, view: Callable[[slice], Iterator[Values]]) -> dict[str, Reals]:
        """Gather a view's values at the kept times, as arrays (path, time, ...).

        For some paths, the `view` yields its values at each time, and then the values that have no time. Paths go in
        groups that stay in the processor's cache.
        """
        group = max(1, _CACHED_NUMBERS // max(self.target.n, 16))
        places = {k: place for place, k in enumerate(self.kept)}
        along: dict[str, Reals] = {}
        finals = []
        for first in range(0, self.paths, group):
            rows = slice(first, min(first + group, self.paths))
            for k, values in enumerate(view(rows)):
                along = along or self._empty_arrays(values)
                if k == self.times.size:
                    finals.append(values)
                elif k in places:
                    for name, value in values.items():
                        along[name][places[k], rows] = value
        ends = {name: np.concatenate([values[name] for values in finals]) for name in finals[0]}
        return {name: array.swapaxes(0, 1) for name, array in along.items()} | ends

    def _empty_arrays(self, values: Values) -> dict[str, Reals]:
        size = 8 * self.kept.size * self.paths * sum(value[0].size for value in values.values())
        check_memory(size, f"{self.paths} paths at {self.kept.size} times (`every` keeps fewer)")
        return {name: np.empty((self.kept.size, self.paths, *value.shape[1:])) for name, value in values.items()}


def _paths_and_times(innovation: Any, paths: int | None) -> tuple[int, Any]:
    """Check a user's Wiener process, and return the number of paths and the times that it sets."""
    dims = getattr(innovation, "dims", ())
    if len(dims) != 3 or dims[:2] != ("path", "time") or "time" not in innovation.coords:
        raise InputError("innovation must be a DataArray (path, time, component), as planted_observation gives")
    if innovation["time"][0] != 0 or paths not in (None, len(innovation)) or not np.isfinite(innovation).all():
        raise InputError("innovation must be finite and start at time 0, and it sets the number of paths")
    return len(innovation), innovation["time"]
