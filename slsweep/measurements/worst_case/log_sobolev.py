"""Upper limits on the log-Sobolev constants of Glauber dynamics, from the best test function that a search finds.

With the Dirichlet form E of one sweep, `mlsi` is the infimum of E(f, log f)/Ent f, and `lsi` that of E(√f, √f)/Ent f.
As f tends to a constant along the slowest mode, the two ratios tend to 2·gap and gap/2.

The search does not vary f itself, but the `roots` √(f·μ), which are the square roots of the law ν = f·μ. Then Ent f =
KL(ν‖μ). The slowest mode is the eigenfunction of the dynamics that belongs to the spectral gap.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.optimize import minimize
from scipy.special import expit

from slsweep import exact
from slsweep.aliases import Reals
from slsweep.exact.curie_weiss import Magnetization
from slsweep.kernels.enumeration import entropy_form, root_form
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
_LEAST_ROOT = 1e-150  # a floor under √ν, whose square is still a normal double
# The slowest mode can be huge at rare states. As a direction it is clipped to this size, so that they do not dominate.
_LARGEST_MODE = 5


class TestFunction(NamedTuple):
    """`log_f` has an entry for each state of the cube, or for each number of plus spins. It is NaN where μ is 0."""

    ratio: float
    log_f: Reals


def is_within_reach(model: SpinModel) -> bool:
    """Say whether the model has few enough states to search over, or for Curie–Weiss few enough magnetizations."""
    return model.n <= LOG_SOBOLEV_SITES or (exact.by_magnetization(model) and model.n < 1 << LOG_SOBOLEV_SITES)


class _Chain:
    """Glauber dynamics as a graph on the possible states, or for large Curie–Weiss on the numbers of plus spins.

    `log_mu` holds log μ of each state. `edges` holds the two ends of each single-site change, and its rates per sweep
    up and down. `spins` has the coordinates of each state, and `mode` is the slowest mode.
    """

    def __init__(self, model: SpinModel) -> None:
        """List the states and the edges, and compute the gap and the slowest mode."""
        n = model.n
        if n > LOG_SOBOLEV_SITES:
            assert exact.by_magnetization(model)
            lumped = Magnetization(model)
            self.log_mu, self.possible = lumped.log_law, np.ones(n + 1, bool)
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
        logs = exact.log_probabilities(model)
        self.possible = logs != -np.inf
        self.log_mu, numbers = logs[self.possible], np.flatnonzero(self.possible)
        upper = exact.states(model, numbers) > 0
        heads, sites = np.nonzero(upper)  # lowering a site always gives a possible state
        tails = np.searchsorted(numbers, numbers[heads] - (1 << sites))
        odds = self.log_mu[heads] - self.log_mu[tails]
        self.edges = tails, heads, expit(odds), expit(-odds)
        self.spins = np.where(upper, 1.0, -1.0)
        self.gap = exact.gap_of(transition)
        self.mode = exact.slowest_mode(transition)[self.possible] if self.gap > 0 else np.zeros(numbers.size)

    def roots(self, log_f: Reals) -> Reals:
        """Return √(f·μ), up to a constant factor."""
        log_weights = self.log_mu + log_f
        return np.exp((log_weights - log_weights.max()) / 2)

    def normalized(self, roots: Reals) -> tuple[Reals, Reals]:
        """Rescale `roots` to the square roots of a law ν, and return them together with log f = log(ν/μ)."""
        roots = np.maximum(np.abs(roots) / np.linalg.norm(roots), _LEAST_ROOT)
        return roots, 2 * np.log(roots) - self.log_mu

    def log_ratio(self, given: Reals, modified: bool) -> tuple[float, Reals]:
        """Return the logarithm of the ratio at the unnormalised roots `given`, and its gradient in them.

        `modified` chooses the ratio of `mlsi`, and otherwise that of `lsi`. A nearly constant f, whose ratio rounding
        would decide, gets a value above both of the limits 2·gap and gap/2, so that it is never reported.
        """
        roots, log_f = self.normalized(given)
        entropy = roots**2 @ log_f
        form, gradient = entropy_form(roots, log_f, *self.edges) if modified else root_form(roots, *self.edges)
        if not (entropy > _LEAST_ENTROPY and form > 0):
            return math.log(2 * len(self.spins.T) + 4), 0 * given  # worse than any test function
        gradient = gradient / form - 2 * roots * log_f / entropy
        return math.log(form / entropy), gradient * np.sign(given) / np.linalg.norm(given)

    def directions(self, rng: np.random.Generator) -> Iterator[Reals]:
        """Yield functions g on the states, whose multiples are starts for log f.

        They are the slowest mode, its sign and each single spin, all in both directions, and then minus the distance
        from each of some chosen states. Those are the rarest states, random states, and the states whose point mass has
        the least ratio. For `lsi`, the point mass at x has the ratio (rate of leaving x)/(-log μ(x)).
        """
        mode = np.nan_to_num(self.mode).clip(-_LARGEST_MODE, _LARGEST_MODE)
        yield from (mode, -mode, np.sign(mode), -np.sign(mode), *self.spins.T, *-self.spins.T)
        tails, heads, forward, backward = self.edges
        exit_rates = np.bincount(tails, forward, self.log_mu.size) + np.bincount(heads, backward, self.log_mu.size)
        point_mass_ratios = exit_rates / (1e-9 - self.log_mu)  # 1e-9 avoids dividing by 0 where μ(x) = 1
        chosen = [np.argsort(key)[:_STATES_TO_START_FROM] for key in (self.log_mu, point_mass_ratios)]
        for state in np.unique([*np.concatenate(chosen), *rng.choice(self.log_mu.size, _STATES_TO_START_FROM)]):
            yield -np.abs(self.spins - self.spins[state]).sum(axis=1) / 2


def _slowest_mode(chain: Magnetization) -> Reals:
    """Return the second eigenfunction of the magnetization's chain, with 0 at counts too rare to resolve it.

    The generator is made symmetric by √μ, which is its lowest eigenvector. The slowest mode is the combination of the
    two lowest that is orthogonal to √μ, divided by √μ.
    """
    up, down, root = np.exp(chain.log_up), np.exp(chain.log_down), np.sqrt(chain.law)
    vectors = eigh_tridiagonal(up + down, -np.sqrt(up[:-1] * down[1:]), select="i", select_range=(0, 1))[1]
    # Behind a high barrier the two lowest eigenvalues are equal in double precision, and their vectors come mixed.
    first, second = root @ vectors
    return np.divide(vectors @ [-second, first], root, out=np.zeros_like(root), where=root > 1e-12)


def test_functions(model: SpinModel, rng: np.random.Generator) -> tuple[float, dict[str, TestFunction]]:
    """Return the exact gap, and the best test function that was found for each of `mlsi` and `lsi`.

    Where no function beats the limit 2·gap or gap/2, that limit is reported, with a small multiple of the slowest mode
    for log f. Weights too large to sum give NaN and no functions.
    """
    chain = _Chain(model)
    if np.isnan(chain.log_mu).any():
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
    """Minimise one of the two ratios, and return the least value found and its roots √(f·μ).

    Each of the `directions` is tried at several amplitudes, and the `starts` are roots that are taken as they are.
    Successive rounds keep fewer of the best candidates, and improve them by more steps of L-BFGS.
    """

    def rated(roots: Reals) -> tuple[float, Reals]:
        return chain.log_ratio(roots, modified)[0], roots

    def improved(roots: Reals, steps: int) -> tuple[float, Reals]:
        """Run L-BFGS from `roots`, and return the log ratio and the roots of its start or end, whichever is lower."""
        options = {"maxiter": steps, "ftol": 1e-10, "gtol": 1e-8}
        found = minimize(
            chain.log_ratio,
            roots / np.linalg.norm(roots),
            args=(modified,),
            method="L-BFGS-B",
            jac=True,
            options=options,
        )
        return min(rated(roots), rated(found.x), key=lambda pair: pair[0])

    best = [min((rated(chain.roots(a * g)) for a in _AMPLITUDES), key=lambda pair: pair[0]) for g in directions]
    best += map(rated, starts)
    for count, steps in _ROUNDS if chain.log_mu.size <= _MANY_STATES else _ROUNDS_FOR_MANY_STATES:
        # Starts that a symmetry of the model exchanges have one ratio, and only one of them is kept.
        distinct = {round(value, 9): roots for value, roots in best}
        best = [improved(distinct[value], steps) for value in sorted(distinct)[:count]]
    value, roots = min(best, key=lambda pair: pair[0])
    return math.exp(value), roots
