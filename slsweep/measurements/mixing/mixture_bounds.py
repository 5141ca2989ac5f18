"""What `[mixing]` of a mixture knows without sampling: its starts, proved bounds, and the chain on fewer axes.

d(t) is the total variation from equilibrium after t steps. One step of restricted Gaussian dynamics observes the state
with Gaussian noise of variance `step`, and then draws a new state from the posterior. A "label" is the index of a
component of the mixture, and so of a centre.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import linkage, to_tree
from scipy.spatial import KDTree

from slsweep.aliases import Reals
from slsweep.bounds import restricted
from slsweep.chains import Chains
from slsweep.chains.packed import random_bits
from slsweep.limits import MIXING_CENTRES, check_count
from slsweep.measurements.mixing import curves
from slsweep.measurements.mixing.curves import Clock, CurveBound
from slsweep.measurements.mixing.schema import Mixing
from slsweep.models import Mixture
from slsweep.models.continuous import as_variance, choose

MOST_STARTS = 64
"""The most centres from which chains are run. With more centres, the worst start has no sampled upper curve."""
_LINEAR_MODES = 8
"""The search for slow modes takes at most so many coordinate axes as directions."""


class MixtureBounds:
    """Proved bounds for restricted Gaussian dynamics on one mixture. Making this computes nothing.

    `named` is the probability of each centre as the start, or None for the worst centre.
    """

    def __init__(self, model: Mixture, settings: Mixing) -> None:
        check_count(len(model.centres), MIXING_CENTRES, "centres", "[mixing]")
        self.model = model
        self.step = as_variance("step", settings.step[0])
        self.epsilon = settings.epsilon
        self.clock = Clock(1, settings.times)
        self.named = None if settings.start == "worst" else model.starts(settings.start)

    @property
    def starts(self) -> Reals:
        """Laws over the centres, as rows. d(t) is the largest distance from any of them."""
        return np.eye(len(self.model.centres)) if self.named is None else self.named[None]

    @cached_property
    def centres(self) -> Reals:
        """The centres' coordinates within the affine subspace that they span, on at least one axis."""
        return self.model.span if self.model.span.size else np.zeros((len(self.model.centres), 1))

    @cached_property
    def _clusters(self) -> list[list[int]]:
        """The numbers of the centres, in two groups whose shortest distance is as large as possible (single linkage).

        A chain is likely to cross slowly between the groups. With one centre the list is empty.
        """
        if len(self.centres) < 2:
            return []
        tree = to_tree(linkage(self.centres, "single"))
        return [tree.left.pre_order(), tree.right.pre_order()]

    @cached_property
    def slow_centres(self) -> np.ndarray:
        """The centres that are likeliest to be slow starts: one from each cluster, and then the most isolated."""
        to_nearest = KDTree(self.centres).query(self.centres, k=[2])[0][:, 0]  # the very nearest is the centre itself
        order = [*(cluster[0] for cluster in self._clusters), *np.argsort(-to_nearest, kind="stable").tolist()]
        return np.array(list(dict.fromkeys(order))[:MOST_STARTS])

    @cached_property
    def _bottlenecks(self) -> list[tuple[np.ndarray, float]]:
        """The labels of each cluster and of each slow centre, with a bound on the chance to leave them in one step."""
        if not self._clusters:
            return []
        single = self.slow_centres if self.named is None else [self.named.argmax()]
        sets = [np.array(labels) for labels in (*self._clusters, *([k] for k in single))]
        return [(labels, restricted.escape(self.model, self.step, labels)) for labels in sets]

    @cached_property
    def lower(self) -> list[CurveBound]:
        """Lower bounds from how seldom a chain leaves each cluster, or each slow centre."""
        return [self._confined(labels, rate) for labels, rate in self._bottlenecks]

    def _relaxation_limits(self) -> list[float]:
        """Return a lower limit on the relaxation time from each bottleneck, in steps.

        Take the indicator of a set of labels as a test function. If the set has the weight w and is left with a chance
        of at most `rate` in a step, the gap is at most rate/(1 - w).
        """
        return [np.delete(self.model.weights, labels).sum() / rate for labels, rate in self._bottlenecks]

    def _confined(self, labels: np.ndarray, rate: float) -> CurveBound:
        """Return a lower bound on d(t) from how slowly a chain leaves the components with these `labels`.

        The start gives them more probability than equilibrium does, by the `excess`. At most `rate` of probability
        escapes in a step, so d(t) ≥ excess - rate·t. The worst start can lie wholly inside them.
        """
        inside = 1.0 if self.named is None else self.named[labels].sum()
        excess = inside - self.model.weights[labels].sum() - 1e-12  # rounding must not raise the bound

        def mixing_time(epsilon: float) -> float:
            last = (excess - epsilon) / rate
            return float(np.ceil(last)) if last > 1 else 0

        return CurveBound("theorem", lambda steps: np.maximum(excess - rate * np.maximum(steps, 1), 0), mixing_time)

    def values(
        self, lower: CurveBound, upper: CurveBound, steps: Reals, at_least: Iterable[float] = ()
    ) -> dict[str, Any]:
        """Return the stored variables, from these two bounds, the proved ones, and lower limits on `t_rel`."""
        theorem = restricted.from_centres(self.model, self.step, self.named)
        proved = [curves.from_theorem(theorem)] if math.isfinite(theorem.t_mix(self.epsilon)) else []
        kl, log_sobolev = restricted.restricted_gaussian(self.model, self.step)
        values = curves.bracket_values([lower, *self.lower], [upper, *proved], self.clock, steps, self.epsilon)
        at_least = [*at_least, *self._relaxation_limits()]
        values |= curves.relaxation_bracket(at_least, curves.relaxation_from_theorems([theorem]), self.clock)
        return values | {"kl_contraction_bound": kl, "log_sobolev_bound": log_sobolev, "step_cost": self.model.n}


class ProjectedChain:
    """Restricted Gaussian dynamics within the subspace of the centres, as the chain of its noisy observations y.

    Given y, a label k is drawn from the posterior. The next y is Gaussian about r·y + (1 - r)·centre_k, where r is
    the `shrinkage`. Points are columns (axis, chain).

    It is both the `Stepper` and the `StateSpace` of the search for slow modes. Its states (batch, row, lane) hold y,
    and below that the posterior probability of each `watched` label, so that a linear function can follow a label.
    """

    reversible = True
    nonnegative_spectrum = True

    def __init__(self, centres: Reals, model: Mixture, step: float, watched: np.ndarray) -> None:
        """Restrict `model` to the coordinates in which `centres` (centre, axis) are given.

        The noise of the next observation has the variance r·step from the posterior draw, plus `step` from observing.
        """
        self.model = Mixture(centres, model.variance, model.weights)
        self.step = step
        self.centres = np.ascontiguousarray(centres.T)
        self.shrinkage = model.variance / (model.variance + step)
        self.deviation = math.sqrt(step * (1 + self.shrinkage))
        self._watched = watched
        self.nonlinear_features = [self._squared_length]

    def step_work(self, lanes: int) -> float:
        """Return the work of one step of so many chains, at fixed prices. One unit is roughly a second."""
        axes, count = self.centres.shape
        return 1e-9 * lanes * (20 + 14 * axes + 6 * count + 0.1 * axes * count)

    def _posterior(self, observed: Reals) -> Reals:
        return self.model.posterior_weights(observed.T / self.step, 1 / self.step)

    def next_means(self, observed: Reals, uniforms: Reals) -> tuple[Reals, np.ndarray]:
        """Draw each chain's label with its uniform. Return the means of the next states, and the labels."""
        labels = choose(self._posterior(observed), uniforms)
        return self.shrinkage * observed + ((1 - self.shrinkage) * self.centres).take(labels, axis=1), labels

    def stationary_states(self, batches: int, lanes: int, rng: np.random.Generator) -> Reals:
        """Draw independent stationary states, each of which is an exact draw of the mixture plus the noise."""
        count = batches * lanes
        observed = self.model.draw(count, rng).T + math.sqrt(self.step) * rng.standard_normal((self.model.n, count))
        return self._states(observed, batches)

    def _states(self, observed: Reals, batches: int) -> Reals:
        """Append the watched labels' probabilities to the observations, and split the chains into batches."""
        rows = np.vstack([observed, self._posterior(observed)[self._watched]])
        return rows.reshape(len(rows), batches, -1).swapaxes(0, 1)

    def advance(self, chains: Chains, steps: int) -> None:
        """Advance the chains in place. `chains.bits` holds real states here, and `chains.random` seeds the steps."""
        states: Any = chains.bits
        rng = np.random.default_rng(chains.random)
        observed = np.hstack(states[:, : self.model.n])
        for _ in range(steps):
            means, _ = self.next_means(observed, rng.random(len(observed.T)))
            observed = means + rng.normal(0, self.deviation, observed.shape)
        states[:] = self._states(observed, len(states))
        chains.random[:] = random_bits(rng, chains.random.shape)

    def directions(self) -> Reals:
        """Return the directions to search: the leading axes, and the probability of each watched label."""
        rows = np.eye(self.model.n + len(self._watched))
        return np.vstack([rows[: min(self.model.n, _LINEAR_MODES)], rows[self.model.n :]])

    def project(self, states: Reals, vector: Reals) -> Reals:
        return vector @ states

    def _squared_length(self, states: Reals) -> Reals:
        return (states[:, : self.model.n] ** 2).sum(axis=1)
