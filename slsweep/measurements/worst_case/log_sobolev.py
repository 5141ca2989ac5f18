"""Upper limits on the log-Sobolev constants of Glauber dynamics, from the best test function that a search finds.

With the Dirichlet form E of one sweep, `mlsi` is the infimum of E(f, log f)/Ent f, and `lsi` that of E(√f, √f)/Ent f.
As f tends to a constant along the slowest mode, the two ratios tend to 2·gap and gap/2.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.optimize import minimize
from scipy.special import expit

from slsweep import exact
from slsweep.exact.curie_weiss import Magnetization
from slsweep.exact.enumeration import Reals
from slsweep.kernels.enumeration.dirichlet import entropy_form, root_form
from slsweep.limits import LOG_SOBOLEV_SITES
from slsweep.models import SpinModel

# Each direction g gives the start log f = a·g, at the best of these amplitudes a.
_AMPLITUDES = (1.0, 2.5, 6.0, 15.0)
# The search runs in rounds. Each keeps so many of the best functions, and improves them by so many steps of L-BFGS.
# With these, another optimiser gains under 1% on random models of up to 8 sites: see benchmarks/worst_case.py.
_ROUNDS = ((24, 12), (4, 400))
_ROUNDS_FOR_MANY_STATES = ((6, 20), (2, 300))
_MANY_STATES = 1 << 12
_STATES_TO_START_FROM = 8
# A ratio whose entropy is below this has lost half of its digits, so the search treats it as the limit f → constant.
_LEAST_ENTROPY = 1e-8
# That limit is kept as log f = this times the slowest mode.
_SMALL_AMPLITUDE = 1e-4
_LEAST_ROOT = 1e-150


class TestFunction(NamedTuple):
    """`log_f` has an entry for each state of the cube, or for each number of plus spins. It is NaN where μ is 0."""

    ratio: float
    log_f: Reals


def is_within_reach(model: SpinModel) -> bool:
    return model.n <= LOG_SOBOLEV_SITES or (exact.by_magnetization(model) and model.n < 1 << LOG_SOBOLEV_SITES)


class _Chain:
    """Glauber dynamics as a list of edges with their rates per sweep. Large Curie–Weiss models are lumped."""

    def __init__(self, model: SpinModel) -> None:
        n = model.n
        if n > LOG_SOBOLEV_SITES:
            assert exact.by_magnetization(model)
            lumped = Magnetization(model)
            self.logs, self.possible = lumped.log_law, np.ones(n + 1, bool)
            self.edges = (
                np.arange(n),
                np.arange(1, n + 1),
                n * np.exp(lumped.log_up[:-1]),
                n * np.exp(lumped.log_down[1:]),
            )
            self.spins = (lumped.total / math.sqrt(n))[:, None]
            self.gap, self.mode = math.exp(lumped.log_gap()), _slowest_mode(lumped)
            return
        transition = exact.GlauberTransition(model)
        self.possible = transition.log_stationary != -np.inf
        self.logs, numbers = transition.log_stationary[self.possible], np.flatnonzero(self.possible)
        upper = exact.states(model, numbers) > 0
        heads, sites = np.nonzero(upper)  # lowering a site always gives a possible state
        tails = np.searchsorted(numbers, numbers[heads] - (1 << sites))
        odds = self.logs[heads] - self.logs[tails]
        self.edges = tails, heads, expit(odds), expit(-odds)
        self.spins = np.where(upper, 1.0, -1.0)
        self.gap = exact.gap_of(transition)
        self.mode = exact.slowest_mode(transition)[self.possible] if self.gap > 0 else np.zeros(numbers.size)

    def roots(self, log_f: Reals) -> Reals:
        logs = self.logs + log_f
        return np.exp((logs - logs.max()) / 2)

    def normalized(self, roots: Reals) -> tuple[Reals, Reals]:
        """The square roots of a law ν, and log f = log(ν/μ)."""
        roots = np.maximum(np.abs(roots) / np.linalg.norm(roots), _LEAST_ROOT)
        return roots, 2 * np.log(roots) - self.logs

    def log_ratio(self, given: Reals, modified: bool) -> tuple[float, Reals]:
        """The logarithm of the ratio, and its gradient in the square roots of f·μ, where it is well conditioned."""
        roots, log_f = self.normalized(given)
        entropy = roots**2 @ log_f
        form, gradient = entropy_form(roots, log_f, *self.edges) if modified else root_form(roots, *self.edges)
        if not (entropy > _LEAST_ENTROPY and form > 0):
            return math.log(2 * len(self.spins.T) + 4), 0 * given  # worse than any test function
        gradient = gradient / form - 2 * roots * log_f / entropy
        return math.log(form / entropy), gradient * np.sign(given) / np.linalg.norm(given)

    def directions(self, rng: np.random.Generator) -> Iterator[Reals]:
        """The slowest mode, single sites, and the neighbourhoods of states that are rare, hard to leave, or random."""
        mode = np.nan_to_num(self.mode).clip(-5, 5)
        yield from (mode, -mode, np.sign(mode), -np.sign(mode), *self.spins.T, *-self.spins.T)
        tails, heads, forward, backward = self.edges
        leaving = np.bincount(tails, forward, self.logs.size) + np.bincount(heads, backward, self.logs.size)
        chosen = [np.argsort(key)[:_STATES_TO_START_FROM] for key in (self.logs, leaving / (1e-9 - self.logs))]
        for state in np.unique([*np.concatenate(chosen), *rng.choice(self.logs.size, _STATES_TO_START_FROM)]):
            yield -np.abs(self.spins - self.spins[state]).sum(axis=1) / 2


def _slowest_mode(chain: Magnetization) -> Reals:
    """The second eigenfunction of the magnetisation's chain. It is 0 at counts too rare for it to be known there."""
    up, down, root = np.exp(chain.log_up), np.exp(chain.log_down), np.sqrt(chain.law)
    vectors = eigh_tridiagonal(up + down, -np.sqrt(up[:-1] * down[1:]), select="i", select_range=(0, 1))[1]
    # Behind a high barrier the two lowest eigenvalues are equal in double precision, and their vectors come mixed.
    first, second = root @ vectors
    return np.divide(vectors @ [-second, first], root, out=np.zeros_like(root), where=root > 1e-12)


def test_functions(model: SpinModel, rng: np.random.Generator) -> tuple[float, dict[str, TestFunction]]:
    """The exact gap, and the best function found for each of `mlsi` and `lsi`. Weights too large to sum give none."""
    chain = _Chain(model)
    if np.isnan(chain.logs).any():
        return math.nan, {}
    directions, found = list(chain.directions(rng)), {}
    starts: list[Reals] = []
    for name, modified, limit in ("mlsi", True, 2 * chain.gap), ("lsi", False, chain.gap / 2):
        ratio, roots = _searched(chain, modified, directions, starts)
        starts = [roots]  # since E(f, log f) ≥ 4·E(√f, √f), this start keeps 4·lsi ≤ mlsi
        log_f = np.full(chain.possible.size, np.nan)
        log_f[chain.possible] = _SMALL_AMPLITUDE * chain.mode if limit <= ratio else chain.normalized(roots)[1]
        found[name] = TestFunction(float(np.fmin(ratio, limit)), log_f)
    return chain.gap, found


def _searched(chain: _Chain, modified: bool, directions: list[Reals], starts: list[Reals]) -> tuple[float, Reals]:
    def rated(roots: Reals) -> tuple[float, Reals]:
        return chain.log_ratio(roots, modified)[0], roots

    def improved(roots: Reals, steps: int) -> tuple[float, Reals]:
        options = {"maxiter": steps, "ftol": 1e-10, "gtol": 1e-8}
        found = minimize(chain.log_ratio, roots / np.linalg.norm(roots), modified, "L-BFGS-B", True, options=options)
        return min(rated(roots), rated(found.x), key=lambda pair: pair[0])

    best = [min((rated(chain.roots(a * g)) for a in _AMPLITUDES), key=lambda pair: pair[0]) for g in directions]
    best += map(rated, starts)
    for count, steps in _ROUNDS if chain.logs.size <= _MANY_STATES else _ROUNDS_FOR_MANY_STATES:
        # Starts that a symmetry of the model exchanges have one ratio, and only one of them is kept.
        distinct = {round(value, 9): roots for value, roots in best}
        best = [improved(distinct[value], steps) for value in sorted(distinct)[:count]]
    value, roots = min(best, key=lambda pair: pair[0])
    return math.exp(value), roots
