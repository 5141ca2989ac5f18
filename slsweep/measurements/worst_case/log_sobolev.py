"""Upper limits on the log-Sobolev constants of Glauber dynamics, from the best test function that a search finds.

Let E be the Dirichlet form of one sweep. The modified log-Sobolev constant `mlsi` is the infimum of E(f, log f)/Ent f,
and the log-Sobolev constant `lsi` is that of E(√f, √f)/Ent f. As f tends to a constant along the slowest mode, the two
ratios tend to 2·gap and gap/2.

The search does not vary f itself, but the `roots` √(f·μ), which are the square roots of the law ν = f·μ. Then Ent f =
KL(ν‖μ). The slowest mode is the eigenfunction of the dynamics that belongs to the spectral gap.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal
from scipy.optimize import minimize
from scipy.special import expit

from slsweep import exact
from slsweep.aliases import Reals
from slsweep.exact.curie_weiss import Magnetization
from slsweep.kernels.enumeration import entropy_form, root_form
from slsweep.limits import LOG_SOBOLEV_SITES
from slsweep.models import SpinModel

Constant = Literal["mlsi", "lsi"]

# Each direction g gives the start log f = a·g, at the best of these amplitudes a.
_AMPLITUDES = (1.0, 2.5, 6.0, 15.0)
# Each round of the search keeps the best few functions and improves them. Its pair is (functions, L-BFGS steps).
# With these, another optimiser gains under 1% on random models of up to 8 sites: see benchmarks/worst_case.py.
_ROUNDS = ((24, 12), (4, 400))
_ROUNDS_FOR_MANY_STATES = ((6, 20), (2, 300))
_MANY_STATES = 1 << 12
_STATES_TO_START_FROM = 8
# A ratio whose entropy is below this has lost half of its digits, so the search treats it as the limit f → constant.
_LEAST_ENTROPY = 1e-8
# The test function that represents that limit has log f equal to this number times the slowest mode.
_SMALL_AMPLITUDE = 1e-4
_LEAST_ROOT = 1e-150  # a floor under √ν, whose square is still a normal double
# The slowest mode can be huge at rare states. As a direction it is clipped to this size, so that they do not dominate.
_LARGEST_MODE = 5
_LEAST_RESOLVED_ROOT = 1e-12  # where √μ is below this, an eigenvector's entry is mostly rounding


class TestFunction(NamedTuple):
    """A function f with its ratio of Dirichlet form to entropy.

    `log_f` has an entry for each state of the cube, or for each number of plus spins. It is NaN where μ is 0.
    """

    ratio: float
    log_f: Reals


def is_within_reach(model: SpinModel) -> bool:
    """Say whether the model has few enough states to search over, or for Curie–Weiss few enough magnetizations."""
    return model.n <= LOG_SOBOLEV_SITES or (exact.by_magnetization(model) and model.n < 2**LOG_SOBOLEV_SITES)


class _Flips(NamedTuple):
    """The single-site flips. Each joins a `lower` and an `upper` state, and has a rate per sweep each way."""

    lower: NDArray[np.intp]
    upper: NDArray[np.intp]
    rate_up: Reals
    rate_down: Reals


class _StateGraph:
    """Glauber dynamics as a graph on the possible states, or for large Curie–Weiss on the numbers of plus spins.

    `possible` marks the states with μ > 0, and the other arrays cover only these. `log_mu` holds their log μ,
    `spins` has their coordinates as (state, coordinate), and `mode` is the slowest mode.
    """

    def __init__(self, model: SpinModel) -> None:
        """Build the graph on all states if the model is small, and otherwise on the Curie–Weiss magnetizations."""
        if model.n <= LOG_SOBOLEV_SITES:
            self._on_states(model)
        else:
            assert exact.by_magnetization(model)
            self._on_magnetizations(Magnetization(model), model.n)

    def _on_states(self, model: SpinModel) -> None:
        """List the possible states and their edges, and compute the gap and the slowest mode.

        Bit i of a state's number is set where site i has its upper value. Lowering a site always gives a possible
        state, so the edges are found from their upper ends.
        """
        transition = exact.GlauberTransition(model)
        self.possible = transition.log_stationary != -np.inf
        self.log_mu = transition.log_stationary[self.possible]
        numbers = np.flatnonzero(self.possible)
        is_up = exact.states(model, numbers) > 0
        upper, sites = np.nonzero(is_up)
        lower = np.searchsorted(numbers, numbers[upper] - (1 << sites))
        log_odds = self.log_mu[upper] - self.log_mu[lower]
        self.edges = _Flips(lower, upper, rate_up=expit(log_odds), rate_down=expit(-log_odds))
        self.spins = np.where(is_up, 1.0, -1.0)
        self.gap = exact.gap_of(transition)
        self.mode = exact.slowest_mode(transition)[self.possible] if self.gap > 0 else np.zeros(numbers.size)

    def _on_magnetizations(self, chain: Magnetization, n: int) -> None:
        """Take the numbers of plus spins as the states. Their one coordinate is the sum of the spins over √n."""
        self.possible = np.ones(n + 1, bool)
        self.log_mu = chain.log_law
        lower = np.arange(n)
        rate_up = n * np.exp(chain.log_up[:-1])  # a sweep has n steps
        rate_down = n * np.exp(chain.log_down[1:])
        self.edges = _Flips(lower, lower + 1, rate_up, rate_down)
        self.spins = (chain.total / math.sqrt(n))[:, None]
        self.gap = math.exp(chain.log_gap())
        self.mode = _slowest_mode(chain)

    def roots(self, log_f: Reals) -> Reals:
        """Return √(f·μ), up to a constant factor."""
        log_weights = self.log_mu + log_f
        return np.exp((log_weights - log_weights.max()) / 2)

    def normalized(self, roots: Reals) -> tuple[Reals, Reals]:
        """Rescale `roots` to the square roots of a law ν, and return them together with log f = log(ν/μ)."""
        roots = np.maximum(np.abs(roots) / np.linalg.norm(roots), _LEAST_ROOT)
        return roots, 2 * np.log(roots) - self.log_mu

    def log_ratio(self, unnormalized: Reals, constant: Constant) -> tuple[float, Reals]:
        """Return log(Dirichlet form/Ent f) for one of the two constants, and its gradient in the unnormalised roots.

        The optimiser may then vary the roots freely, since their length and their signs do not matter.

        A nearly constant f, whose ratio rounding would decide, gets a value above both of the limits 2·gap and gap/2,
        so that it is never reported.
        """
        roots, log_f = self.normalized(unnormalized)
        entropy = roots**2 @ log_f
        if constant == "mlsi":
            form, form_gradient = entropy_form(roots, log_f, *self.edges)
        else:
            form, form_gradient = root_form(roots, *self.edges)
        if not (entropy > _LEAST_ENTROPY and form > 0):
            above_both_limits = 2 * self.spins.shape[1] + 4
            return math.log(above_both_limits), 0 * unnormalized
        gradient = form_gradient / form - 2 * roots * log_f / entropy
        return math.log(form / entropy), gradient * np.sign(unnormalized) / np.linalg.norm(unnormalized)

    def directions(self, rng: np.random.Generator) -> Iterator[Reals]:
        """Yield functions g on the states, whose multiples are initial guesses of log f.

        They are the slowest mode, its sign and each single spin, all in both directions. Then come functions that peak
        at one state, and fall by 1 with each spin that differs from it.
        """
        mode = np.nan_to_num(self.mode).clip(-_LARGEST_MODE, _LARGEST_MODE)
        yield from (mode, -mode, np.sign(mode), -np.sign(mode))
        yield from self.spins.T
        yield from -self.spins.T
        for state in self._peak_states(rng):
            yield -np.abs(self.spins - self.spins[state]).sum(axis=1) / 2

    def _peak_states(self, rng: np.random.Generator) -> NDArray[np.intp]:
        """Choose states at which initial guesses of f peak: the rarest, the hardest to leave, and some at random.

        A state x is hard to leave if the point mass on it has a small ratio for `lsi`. That ratio is the rate of
        leaving x, divided by -log μ(x).
        """
        count = self.log_mu.size
        edges = self.edges
        exit_rates = np.bincount(edges.lower, edges.rate_up, count) + np.bincount(edges.upper, edges.rate_down, count)
        point_mass_ratios = exit_rates / (1e-9 - self.log_mu)  # 1e-9 avoids dividing by 0 where μ(x) = 1
        rarest = np.argsort(self.log_mu)[:_STATES_TO_START_FROM]
        hardest_to_leave = np.argsort(point_mass_ratios)[:_STATES_TO_START_FROM]
        return np.unique([*rarest, *hardest_to_leave, *rng.choice(count, _STATES_TO_START_FROM)])


def _slowest_mode(chain: Magnetization) -> Reals:
    """Return the second eigenfunction of the magnetization's chain, with 0 at counts too rare to resolve it.

    In the basis scaled by √μ, minus the generator is a symmetric tridiagonal matrix, whose lowest eigenvector is √μ.
    Behind a high barrier its two lowest eigenvalues are equal in double precision, and their vectors come mixed. So the
    slowest mode is taken as the combination of the two that is orthogonal to √μ, divided by √μ.
    """
    up = np.exp(chain.log_up)
    down = np.exp(chain.log_down)
    root_law = np.sqrt(chain.law)
    _, lowest_two = eigh_tridiagonal(up + down, -np.sqrt(up[:-1] * down[1:]), select="i", select_range=(0, 1))
    first_overlap, second_overlap = root_law @ lowest_two
    orthogonal = lowest_two @ [-second_overlap, first_overlap]
    return np.divide(orthogonal, root_law, out=np.zeros_like(root_law), where=root_law > _LEAST_RESOLVED_ROOT)


def test_functions(model: SpinModel, rng: np.random.Generator) -> tuple[float, dict[str, TestFunction]]:
    """Return the exact gap, and the best test function that was found for each of `mlsi` and `lsi`.

    Each constant is an infimum over functions f, so the ratio of any test function is an upper bound on it. The ratio
    is minimised by L-BFGS from many initial functions. A nearly constant f is returned instead if its ratio, 2·gap or
    gap/2, is smaller. If the weights of the states overflow, the gap is NaN and the dict is empty.
    """
    chain = _StateGraph(model)
    if np.isnan(chain.log_mu).any():
        return math.nan, {}
    initial_shapes = list(chain.directions(rng))  # multiples of these functions are the first guesses of log f
    mlsi, mlsi_roots = _minimised(chain, "mlsi", initial_shapes, starts=[])
    # Since E(f, log f) ≥ 4·E(√f, √f), a start from the best function for mlsi ensures that 4·lsi ≤ mlsi.
    lsi, lsi_roots = _minimised(chain, "lsi", initial_shapes, starts=[mlsi_roots])
    return chain.gap, {
        "mlsi": _better_function(chain, mlsi, mlsi_roots, limit=2 * chain.gap),
        "lsi": _better_function(chain, lsi, lsi_roots, limit=chain.gap / 2),
    }


def _better_function(chain: _StateGraph, ratio: float, roots: Reals, limit: float) -> TestFunction:
    """Return the test function that the search found, or a nearly constant one if that has the smaller ratio.

    `limit` is the ratio as f tends to a constant along the slowest mode. A small multiple of that mode stands for it.
    """
    log_f = np.full(chain.possible.size, np.nan)
    if limit <= ratio:
        log_f[chain.possible] = _SMALL_AMPLITUDE * chain.mode
    else:
        _, log_f[chain.possible] = chain.normalized(roots)
    return TestFunction(float(np.fmin(ratio, limit)), log_f)


def _minimised(
    chain: _StateGraph, constant: Constant, directions: list[Reals], starts: list[Reals]
) -> tuple[float, Reals]:
    """Minimise the ratio of one of the two constants, and return the least value found and its roots √(f·μ).

    The first candidates are the best multiple of each of the `directions`, and the `starts`, which are roots already.
    Successive rounds keep fewer of the best candidates, and improve them by more steps of L-BFGS.
    """

    def log_ratio(roots: Reals) -> float:
        """Return the logarithm of the ratio to be minimised, without its gradient."""
        return chain.log_ratio(roots, constant)[0]

    def improved(roots: Reals, steps: int) -> Reals:
        """Run L-BFGS from `roots`, and return its end, unless its start was better."""
        options = {"maxiter": steps, "ftol": 1e-10, "gtol": 1e-8}
        start = roots / np.linalg.norm(roots)
        end = minimize(chain.log_ratio, start, args=(constant,), method="L-BFGS-B", jac=True, options=options).x
        return min(roots, end, key=log_ratio)

    candidates = []
    for direction in directions:
        multiples = (chain.roots(amplitude * direction) for amplitude in _AMPLITUDES)
        candidates.append(min(multiples, key=log_ratio))
    candidates += starts
    rounds = _ROUNDS if chain.log_mu.size <= _MANY_STATES else _ROUNDS_FOR_MANY_STATES
    for kept, steps in rounds:
        # Candidates that a symmetry of the model exchanges have one ratio, so only one of them stays in this dict.
        by_ratio = {round(log_ratio(roots), 9): roots for roots in candidates}
        candidates = [improved(by_ratio[value], steps) for value in sorted(by_ratio)[:kept]]
    best = min(candidates, key=log_ratio)
    return math.exp(log_ratio(best)), best
