"""The starts of a mixture's `[mixing]`, and what is proved of its curves without running a chain."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import linkage, to_tree
from scipy.spatial import KDTree

from slsweep.bounds import restricted
from slsweep.limits import MIXING_CENTRES, check_count
from slsweep.measurements.mixing import brackets
from slsweep.measurements.mixing.brackets import Limit
from slsweep.measurements.mixing.clock import Clock, Reals
from slsweep.measurements.mixing.schema import Mixing
from slsweep.models import Mixture
from slsweep.models.continuous import as_variance

PROBES = 64


class Proofs:
    """`named` is the chance of each centre as the start, or None for the worst. Making this computes nothing."""

    def __init__(self, model: Mixture, settings: Mixing) -> None:
        check_count(len(model.centres), MIXING_CENTRES, "centres", "[mixing]")
        self.model, self.step, self.epsilon = model, as_variance("step", settings.step[0]), settings.epsilon
        self.clock = Clock(1, settings.times)
        self.named = None if settings.start == "worst" else model.starts(settings.start)

    @property
    def starts(self) -> Reals:
        """The distance is the largest from these rows of chances."""
        return np.eye(len(self.model.centres)) if self.named is None else self.named[None]

    @cached_property
    def centres(self) -> Reals:
        """Within their flat, which has at least one axis."""
        return self.model.span if self.model.span.size else np.zeros((len(self.model.centres), 1))

    @cached_property
    def _sides(self) -> list[list[int]]:
        """The centres on either side of the widest gap."""
        if len(self.centres) < 2:
            return []
        tree = to_tree(linkage(self.centres, "single"))
        return [tree.left.pre_order(), tree.right.pre_order()]

    @cached_property
    def probes(self) -> np.ndarray:
        """The centres that are likeliest to be slow starts: one on each side of the widest gap, then the loneliest."""
        loneliness = KDTree(self.centres).query(self.centres, [2])[0][:, 0]
        order = [*(side[0] for side in self._sides), *np.argsort(-loneliness, kind="stable").tolist()]
        return np.array(list(dict.fromkeys(order))[:PROBES])

    @cached_property
    def lower(self) -> list[Limit]:
        """A chain that has drawn no label outside a set is as far from equilibrium as the rest has weight."""
        if not self._sides:
            return []
        alone = self.probes if self.named is None else [self.named.argmax()]
        return [self._confined(np.array(labels)) for labels in (*self._sides, *([k] for k in alone))]

    def _confined(self, labels: np.ndarray) -> Limit:
        inside = 1.0 if self.named is None else self.named[labels].sum()
        excess = inside - self.model.weights[labels].sum() - 1e-12
        rate = restricted.escape(self.model, self.step, labels)
        last = (excess - self.epsilon) / rate
        mixed = float(np.ceil(last)) if last > 1 else 0
        return Limit("theorem", lambda steps: np.maximum(excess - rate * np.maximum(steps, 1), 0), mixed)

    def values(self, lower: list[Limit], upper: list[Limit], steps: Reals) -> dict[str, Any]:
        """The stored variables, from these limits and the proved ones."""
        bound = restricted.from_centres(self.model, self.step, self.named)
        proved = brackets.from_theorems([bound] if math.isfinite(bound.t_mix(self.epsilon)) else [], self.epsilon)
        kl, log_sobolev = restricted.restricted_gaussian(self.model, self.step)
        values = brackets.bracket_values([*lower, *self.lower], [*upper, *proved], self.clock, steps)
        return values | {"kl_contraction_bound": kl, "log_sobolev_bound": log_sobolev, "step_cost": self.model.n}
