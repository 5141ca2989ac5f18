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
        """Read the step, the start and the times from the settings. A step of this dynamics counts as one sweep."""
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
        distances, _ = KDTree(self.centres).query(self.centres, k=2)
        to_nearest_other = distances[:, 1]  # the very nearest is the centre itself
        most_isolated_first = np.argsort(-to_nearest_other, kind="stable").tolist()
        one_of_each_cluster = [cluster[0] for cluster in self._clusters]
        without_repeats = list(dict.fromkeys(one_of_each_cluster + most_isolated_first))
        return np.array(without_repeats[:MOST_STARTS])

    @cached_property
    def _bottlenecks(self) -> list[tuple[np.ndarray, float]]:
        """Sets of components that a chain may be slow to leave, each with a bound on its chance to do so in one step.

        They are the two clusters of centres, and the single components in which a chain may start.
        """
        if not self._clusters:
            return []
        starts = self.slow_centres if self.named is None else [self.named.argmax()]
        sets = [np.array(cluster) for cluster in self._clusters] + [np.array([start]) for start in starts]
        return [(components, restricted.escape(self.model, self.step, components)) for components in sets]

    @cached_property
    def lower(self) -> list[CurveBound]:
        """Proved lower bounds on the distance from equilibrium, from each set of components that is slow to leave."""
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
            """Return the step at which excess - rate·t has fallen to ε, or 0 if it has within one step."""
            last = (excess - epsilon) / rate
            return float(np.ceil(last)) if last > 1 else 0

        return CurveBound("theorem", lambda steps: np.maximum(excess - rate * np.maximum(steps, 1), 0), mixing_time)

    def values(
        self, lower: CurveBound, upper: CurveBound, steps: Reals, at_least: Iterable[float] = ()
    ) -> dict[str, Any]:
        """Return the stored variables at these `steps`, with every proved bound used to tighten the measured ones.

        `lower` and `upper` are measured bounds on the distance from equilibrium. `at_least` holds measured lower limits
        on the relaxation time, in steps.
        """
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
        """Return the work of one step of `lanes` chains, in units of roughly a second.

        The prices, in nanoseconds, are fixed, so that the number of chains never depends on the machine.
        """
        axes, components = self.centres.shape
        return 1e-9 * lanes * (20 + 14 * axes + 6 * components + 0.1 * axes * components)

    def _posterior(self, observed: Reals) -> Reals:
        """Return the probability of each component given each chain's noisy observation, as (component, chain)."""
        return self.model.posterior_weights(observed.T / self.step, 1 / self.step)

    def next_means(self, observed: Reals, uniforms: Reals) -> tuple[Reals, np.ndarray]:
        """Draw each chain's component from its posterior given `observed` (axis, chain), using one of the `uniforms`.

        Returns the mean of the chain's next state, which lies between its observation and that component's centre, and
        the components drawn. Coupled chains pass the same uniforms.
        """
        labels = choose(self._posterior(observed), uniforms)
        pulls = (1 - self.shrinkage) * self.centres
        return self.shrinkage * observed + pulls.take(labels, axis=1), labels

    def stationary_states(self, batches: int, lanes: int, rng: np.random.Generator) -> Reals:
        """Draw independent stationary states, each of which is an exact draw of the mixture plus the noise."""
        count = batches * lanes
        observed = self.model.draw(count, rng).T + math.sqrt(self.step) * rng.standard_normal((self.model.n, count))
        return self._states(observed, batches)

    def _states(self, observed: Reals, batches: int) -> Reals:
        """Return states (batch, row, chain), whose rows are an observation and the watched components' posteriors."""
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
        """Return the unit vectors on the rows of a state among which the slowest mode is sought.

        They pick the first few coordinates, and the posterior probability of each watched component.
        """
        axes = self.model.n
        unit_vectors = np.eye(axes + len(self._watched))
        return np.vstack([unit_vectors[: min(axes, _LINEAR_MODES)], unit_vectors[axes:]])

    def project(self, states: Reals, vector: Reals) -> Reals:
        """Return the linear function with the weights `vector` of each state, as (batch, chain)."""
        return vector @ states

    def _squared_length(self, states: Reals) -> Reals:
        """Return |y|² for each chain's observation y, as (batch, chain). No linear function sees a radial mode."""
        return (states[:, : self.model.n] ** 2).sum(axis=1)
