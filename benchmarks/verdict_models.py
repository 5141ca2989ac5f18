"""Families of models whose transitions and regimes are known, for benchmarks/verdicts.py.

A `Solved` model has exact moments of its magnetisation, by a method that shares no code with slsweep. Each function in
`SOLVED` draws one with random parameters. The models of `SAMPLED` have known critical points, and slsweep samples them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import networkx as nx
import numpy as np
from numpy.polynomial import Polynomial
from scipy.linalg import block_diag
from scipy.optimize import brentq
from scipy.special import comb, gammaln, softmax

from slsweep import Hardcore, Ising

ORDERS = np.arange(9)  # the error of the fourth moment needs the eighth
BINOMIALS = comb(ORDERS[:, None], ORDERS)
DOUBLING = (32, 64, 128, 256, 512)
SIDES = (3, 4, 6, 9)


class Truth(NamedTuple):
    """What happens in the limit of large size.

    `transitions` holds the values of β at which some part of the graph orders. The magnetisation of the whole is
    ordered above `ordered_from`, which is 0 if it always is and infinite if it never is. Glauber dynamics is slow above
    `slow_from`. That is a smaller β if a small part orders first, or if a phase is metastable before a transition of
    `first_order`.
    """

    transitions: tuple[float, ...]
    ordered_from: float
    slow_from: float
    first_order: bool = False


def continuous(*critical):
    return Truth(critical, ordered_from=min(critical), slow_from=min(critical))


ALWAYS_ORDERED = Truth((), ordered_from=0, slow_from=0)
NEVER_ORDERED = Truth((), ordered_from=math.inf, slow_from=math.inf)


class Solution(NamedTuple):
    """The `moments` of the magnetisation per site, of the `ORDERS`, and two more quantities if the method gives them.

    `eta` is the top eigenvalue of the correlation matrix, less 1.
    """

    moments: np.ndarray
    eta: float = math.nan
    specific_heat: float = math.nan


class Solved(NamedTuple):
    """`model(size, beta)` builds the model, and `solve(size, beta)` gives its `Solution`.

    The swept values of β surround `centre`.
    """

    model: Callable
    solve: Callable
    sizes: tuple[int, ...]
    truth: Truth
    centre: float


def added(first, second):
    """Return the moments of the sum of two independent variables, along the first axis."""
    return np.array([sum(BINOMIALS[k, j] * first[j] * second[k - j] for j in range(k + 1)) for k in ORDERS])


# Mean-field models of two blocks of sites


def two_blocks(blocks, truth, centre, fields=(0.0, 0.0)):
    """Solve a model by summing over the magnetisations of its two blocks.

    `blocks(size)` gives the sites of each block, and the 2 × 2 matrix of the couplings within and between them.
    """

    def model(size, beta):
        counts, couplings = blocks(size)
        block = np.repeat([0, 1], counts)
        return Ising(couplings[np.ix_(block, block)] * (1 - np.eye(size)), beta, np.array(fields)[block])

    def solve(size, beta):
        counts, couplings = blocks(size)
        plus = np.array(np.meshgrid(*(np.arange(count + 1) for count in counts))).reshape(2, -1)
        totals = 2.0 * plus - counts[:, None]
        log_factorials = gammaln(np.arange(size + 1) + 1)
        entropy = -(log_factorials[plus] + log_factorials[counts[:, None] - plus]).sum(axis=0)
        energy = -(totals * (couplings @ totals)).sum(axis=0) / 2 - np.array(fields) @ totals
        law = softmax(entropy - beta * energy)
        moments = np.linspace(-1, 1, size + 1) ** ORDERS[:, None] @ np.bincount(plus.sum(axis=0), law)
        means = totals @ law
        scales = np.sqrt(counts - means**2 / counts)
        correlations = ((totals * law) @ totals.T - np.outer(means, means)) / np.outer(scales, scales)
        specific_heat = beta**2 * (law @ (energy - law @ energy) ** 2) / size
        return Solution(moments, np.linalg.eigvalsh(correlations)[-1] - 1, specific_heat)

    return Solved(model, solve, DOUBLING, truth, centre)


def halves(size):
    return np.array([size // 2, size // 2])


def communities(rng):
    """Two communities of unequal sizes, with random couplings within and between them."""
    shares = np.array([share := rng.choice([1 / 8, 1 / 4, 3 / 8]), 1 - share])
    first, second, between = rng.uniform(0.2, 2, 3)
    couplings = np.array([[first, between], [between, second]])
    critical = 1 / np.linalg.eigvalsh(couplings * np.sqrt(np.outer(shares, shares)))[-1]
    return two_blocks(lambda size: ((size * shares).astype(int), couplings / size), continuous(critical), critical)


def small_ordered_part(rng):
    """A Curie–Weiss model beside a clique of n^a sites, which orders at a smaller β."""
    exponent, part_critical = rng.uniform(0.4, 0.8), rng.uniform(0.2, 0.45)

    def blocks(size):
        part = round(size**exponent)
        return np.array([part, size - part]), np.diag([1 / part / part_critical, 1 / (size - part)])

    truth = Truth((part_critical, 1), ordered_from=1, slow_from=part_critical)
    return two_blocks(blocks, truth, centre=rng.uniform(0.7, 1))


def two_transitions(rng):
    """Two Curie–Weiss models that do not interact, of which one orders at β = 1 and the other somewhat later."""
    shares = np.array([share := rng.choice([1 / 4, 1 / 2, 3 / 4]), 1 - share])
    critical = np.array([1, rng.uniform(1.15, 1.6)])

    def blocks(size):
        return (size * shares).astype(int), np.diag(1 / (size * shares * critical))

    return two_blocks(blocks, continuous(*critical), centre=rng.uniform(1, critical[1]))


def lopsided_bipartite(rng):
    """The complete bipartite graph with n^a sites on one side. It orders at β = 1, and hardly moves the other."""
    exponent = rng.uniform(0.5, 0.8)

    def blocks(size):
        counts = np.array([few := round(size**exponent), size - few])
        return counts, (1 - np.eye(2)) / math.sqrt(counts.prod())

    return two_blocks(blocks, Truth((1,), ordered_from=math.inf, slow_from=1), centre=rng.uniform(1, 1.2))


def opposed_fields(rng, fields=(0.1, 0.38)):
    """The mean-field ferromagnet in the fields ±h. Its transition is continuous for h up to 0.439."""
    field = rng.uniform(*fields)
    critical = brentq(lambda beta: beta / math.cosh(beta * field) ** 2 - 1, 1, 1.6)
    return two_blocks(
        lambda size: (halves(size), np.ones((2, 2)) / size), continuous(critical), critical, fields=(field, -field)
    )


def _first_order_truth(log_weight, least_order):
    """Return the `Truth` of a mean-field model with the free energy m²/2 - `log_weight(beta, m)`/β per site.

    The ordered minimum lies above m = `least_order`. It is metastable before it becomes the lower one.
    """
    m = np.linspace(0, 1, 2001)

    def free_energy(beta):
        return m**2 / 2 - log_weight(beta, m) / beta

    critical = brentq(lambda beta: free_energy(beta)[m > least_order].min() - free_energy(beta)[0], 1, 20)
    spinodal = brentq(lambda beta: np.diff(free_energy(beta))[m[1:] > 0.6 * least_order].min(), 1, critical)
    return Truth((critical,), ordered_from=critical, slow_from=spinodal, first_order=True)


def strong_opposed_fields(rng, fields=(0.46, 0.485)):
    """The same beyond the tricritical point."""
    field = rng.uniform(*fields)
    truth = _first_order_truth(
        lambda beta, m: np.log(np.cosh(beta * (m + field)) * np.cosh(beta * (m - field))) / 2, 0.3
    )
    return two_blocks(
        lambda size: (halves(size), np.ones((2, 2)) / size), truth, truth.ordered_from, fields=(field, -field)
    )


def wrongly_scaled(rng):
    """All pairs have the coupling n^(-p), for a p that is a little above or below 1."""
    power = 1 + rng.choice([-1, 1]) * rng.uniform(0.1, 0.3)
    truth = ALWAYS_ORDERED if power < 1 else NEVER_ORDERED
    return two_blocks(lambda size: (halves(size), np.ones((2, 2)) / size**power), truth, centre=128 ** (power - 1))


def several_copies(rng):
    """Two or three independent copies have four or eight ordered states."""
    one, count = communities(rng), int(rng.integers(2, 4))

    def solve(size, beta):
        solution = one.solve(size, beta)
        total = solution.moments
        for _ in range(count - 1):
            total = added(total, solution.moments)
        return solution._replace(moments=total / float(count) ** ORDERS)

    def model(size, beta):
        return Ising(block_diag(*count * [one.model(size, beta).network.dense]), beta)

    return one._replace(model=model, solve=solve, sizes=(16, 32, 64, 128, 256))


# Networks with the couplings w_i·w_j/Σw


def weighted_network(quantile, truth, centre):
    """Solve the model whose weights lie at the quantiles of a law, by the Hubbard–Stratonovich integral."""

    def weights(size):
        return quantile((np.arange(size) + 0.5) / size)

    def model(size, beta):
        w = weights(size)
        return Ising(np.outer(w, w) / w.sum() * (1 - np.eye(size)), beta)

    def solve(size, beta):
        w = weights(size)
        fields = np.linspace(-1.2, 1.2, 201) * (beta + 6 * np.sqrt(beta / w.sum()))
        local = np.outer(fields, w)
        law = softmax(np.logaddexp(local, -local).sum(axis=1) - fields**2 * w.sum() / beta / 2)
        # Given the field the spins are independent, and each cumulant of a spin is a polynomial in its mean.
        powers = np.polynomial.polynomial.polyvander(np.tanh(local), ORDERS[-1]).sum(axis=1)
        cumulant, cumulants, moments = Polynomial([0, 1]), [], [np.ones(len(fields))]
        for k in ORDERS[1:]:
            cumulants.append(powers[:, : k + 1] @ cumulant.coef / float(size) ** k)
            cumulant = cumulant.deriv() * Polynomial([1, 0, -1])
            moments.append(sum(BINOMIALS[k - 1, j] * cumulants[j] * moments[k - 1 - j] for j in range(k)))
        return Solution(np.array(moments) @ law)

    return Solved(model, solve, DOUBLING, truth, centre)


def heavy_tailed_network(rng):
    """Weights u^(-a) with a finite variance. The critical point is their mean over their mean square."""
    tail = rng.uniform(0.1, 0.35)
    critical = (1 - 2 * tail) / (1 - tail)
    return weighted_network(lambda u: u**-tail, continuous(critical), critical)


def scale_free_network(rng):
    """Weights u^(-a) with an infinite variance, swept around the apparent critical point of 128 sites."""
    tail = rng.uniform(0.5, 0.75)
    weights = ((np.arange(128) + 0.5) / 128) ** -tail
    return weighted_network(lambda u: u**-tail, ALWAYS_ORDERED, centre=weights.sum() / (weights @ weights))


# Rows of sites in an open line, solved by a transfer matrix


def rows_in_a_line(row, sizes, truth, centre):
    """Solve `size` equal rows, each coupled to the next. `row(size)` gives the couplings within and between rows."""

    def model(size, beta):
        within, between = row(size)
        forward = np.kron(np.eye(size, k=1), between)
        return Ising(np.kron(np.eye(size), within) + forward + forward.T, beta)

    def solve(size, beta):
        within, between = row(size)
        width = len(within)
        spins = 1.0 - 2 * (np.arange(2**width)[:, None] >> np.arange(width) & 1)
        in_a_row, between_rows = (spins @ within * spins).sum(axis=1) / 2, spins @ between @ spins.T

        def log_z(beta):
            weights, transfer = np.exp(beta * in_a_row), np.exp(beta * between_rows)
            sums, logarithm = weights, 0.0
            for _ in range(size - 1):
                logarithm += math.log(sums.sum())
                sums = sums / sums.sum() @ transfer * weights
            return logarithm + math.log(sums.sum())

        one_row = np.exp(beta * in_a_row) * (spins.sum(axis=1) / (size * width)) ** ORDERS[:, None]
        transfer = np.exp(beta * between_rows)
        sums = one_row
        for _ in range(size - 1):
            sums = added(sums / sums[0].sum() @ transfer, one_row)
        step = 1e-3  # relative, for the second difference of log Z
        specific_heat = (log_z(beta * (1 + step)) - 2 * log_z(beta) + log_z(beta * (1 - step))) / step**2
        return Solution(sums.sum(axis=1) / sums[0].sum(), specific_heat=specific_heat / (size * width))

    return Solved(model, solve, sizes, truth, centre)


def _triangular(rng, diagonal=(0, 1.3), periodic=True):
    """Return a triangular lattice's row as a function of its width, and Houtappel's critical point.

    Two of the three couplings are ferromagnetic, and the third lies in the range `diagonal`.
    """
    couplings = rng.uniform([0.6, 0.6, diagonal[0]], [1.3, 1.3, diagonal[1]])

    def row(width):
        shift = np.roll(np.eye(width), 1, axis=1) if periodic else np.eye(width, k=1)
        return couplings[0] * (shift + shift.T), couplings[1] * np.eye(width) + couplings[2] * shift

    def excess(beta):
        sinh = np.sinh(2 * beta * couplings)
        return sinh @ np.roll(sinh, 1) - 1

    return row, brentq(excess, 0.05, 3)


def triangular_cylinder(rng):
    row, critical = _triangular(rng)
    return rows_in_a_line(row, SIDES, continuous(critical), critical)


def open_triangular(rng):
    """Open sides give large corrections to scaling."""
    row, critical = _triangular(rng, periodic=False)
    return rows_in_a_line(row, SIDES, continuous(critical), critical)


def frustrated_cylinder(rng):
    """A weak antiferromagnetic diagonal frustrates every triangle, and the order is still ferromagnetic."""
    row, critical = _triangular(rng, diagonal=(-0.35, -0.1))
    return rows_in_a_line(row, SIDES, continuous(critical), critical)


def long_cylinder(rng):
    """The length is several times the width. Each size looks like a strip, but together they have a transition."""
    row, critical = _triangular(rng)
    aspect = int(rng.integers(3, 7))
    sizes = tuple(aspect * width for width in (3, 4, 6, 8))
    return rows_in_a_line(lambda size: row(size // aspect), sizes, continuous(critical), critical)


def triangular_tube(rng):
    """A tube of fixed width, swept around or below the critical temperature of the plane."""
    row, critical = _triangular(rng)
    width = int(rng.integers(4, 8))
    return rows_in_a_line(lambda _: row(width), (4, 8, 16, 32), NEVER_ORDERED, critical * rng.uniform(1, 1.6))


def line_of_cliques(rng):
    """Cliques of a fixed size, each joined completely to the next. Short lines look like a mean-field model."""
    width, between = int(rng.integers(5, 9)), rng.uniform(0.5, 1.5)
    row = (1 - np.eye(width)) / width, np.full((width, width), between / width)
    return rows_in_a_line(lambda _: row, (4, 8, 16, 32), NEVER_ORDERED, rng.uniform(1.2, 2) / (1 + 2 * between))


SOLVED = (
    *(communities, small_ordered_part, two_transitions, lopsided_bipartite, opposed_fields, strong_opposed_fields),
    *(wrongly_scaled, several_copies, heavy_tailed_network, scale_free_network, triangular_cylinder, open_triangular),
    *(frustrated_cylinder, long_cylinder, triangular_tube, line_of_cliques),
)


# Mean-field models near a tricritical point


def nearly_tricritical_fields(rng):
    return opposed_fields(rng, fields=(0.38, 0.435))


def weakly_first_order_fields(rng):
    return strong_opposed_fields(rng, fields=(0.445, 0.47))


def paired_sites(rng, repulsions=(0.24, 0.3)):
    """The Curie–Weiss model in which each site also has a partner, with the coupling -K.

    Half the sum of a pair is a spin of the Blume–Capel model, whose state 0 counts twice. The transition is of first
    order for K between 0.231 and 0.5.
    """
    repulsion = rng.uniform(*repulsions)

    def model(size, beta):
        partners = np.kron(np.eye(size // 2), 1 - np.eye(2))
        return Ising((1 - np.eye(size)) / size - repulsion * partners, beta)

    def solve(size, beta):
        first, second = np.triu_indices(size // 2 + 1)
        plus, minus, zero = counts = np.array([first, second - first, size // 2 - second])
        m = 2 * (plus - minus) / size
        energy = -size * m**2 / 2 - 2 * repulsion * zero
        law = softmax(zero * math.log(2) - gammaln(counts + 1).sum(axis=0) - beta * energy)
        specific_heat = beta**2 * (law @ (energy - law @ energy) ** 2) / size
        return Solution(law @ np.vander(m, len(ORDERS), increasing=True), specific_heat=specific_heat)

    truth = _first_order_truth(lambda beta, m: np.log(np.exp(2 * beta * repulsion) + np.cosh(2 * beta * m)) / 2, 0.2)
    return Solved(model, solve, DOUBLING, truth, truth.ordered_from)


TRICRITICAL = nearly_tricritical_fields, weakly_first_order_fields, paired_sites


class Sampled(NamedTuple):
    """`model(size, level)` builds the model. `levels` are the ends of the swept range of β, or of the fugacity."""

    model: Callable
    sizes: list[int]
    levels: tuple[float, float]
    truth: Truth


def _on(graph):
    return lambda size, beta: Ising(nx.to_numpy_array(graph(size)), beta)


def _honeycomb(size):
    return nx.hexagonal_lattice_graph(size, size, periodic=True)


def _hard_honeycomb(size, fugacity):
    return Hardcore(nx.to_numpy_array(_honeycomb(size)), fugacity)


def _honeycomb_with_a_core(size, beta):
    """A ferromagnetic clique on 2·size sites of the lattice. Alone it would order at β = 0.1."""
    couplings = nx.to_numpy_array(_honeycomb(size))
    couplings[: 2 * size, : 2 * size] += 5 * (1 - np.eye(2 * size)) / size
    return Ising(couplings, beta)


def _inverse_square_ring(size, beta):
    """The couplings 1/r², summed over the periodic images. The transition is of the Kosterlitz–Thouless type."""
    distances = np.subtract.outer(np.arange(size), np.arange(size)) + np.eye(size)
    return Ising((np.pi / size / np.sin(np.pi * distances / size)) ** 2 * (1 - np.eye(size)), beta)


def _biased(size, beta):
    """A ferromagnet in a field. It has no transition, and above β = 0.4 the state against the field is metastable."""
    return Ising(nx.to_numpy_array(nx.random_regular_graph(6, size, seed=size)), beta, field=0.2)


def _from_solved(family, sizes, width=1.4):
    """Draw one model of a solved family, to be sampled from `centre`/`width` to `centre`·`width`."""
    solved = family(np.random.default_rng(0))
    return Sampled(solved.model, sizes, (solved.centre / width, solved.centre * width), solved.truth)


HONEYCOMB, KAGOME = math.log(2 + 3**0.5) / 2, math.log(3 + 2 * 3**0.5) / 4
# These three critical points are known only numerically, to well within the errors of the sweeps.
HARD_HONEYCOMB, HYPERCUBIC, INVERSE_SQUARE = 7.88, 0.1497, 0.655
SAMPLED = {
    "honeycomb": Sampled(_on(_honeycomb), [4, 6, 10], (0.45, 0.9), continuous(HONEYCOMB)),
    "kagome": Sampled(_on(lambda size: nx.line_graph(_honeycomb(size))), [4, 6, 8], (0.32, 0.66), continuous(KAGOME)),
    "hardcore_honeycomb": Sampled(_hard_honeycomb, [4, 6, 10], (3, 18), continuous(HARD_HONEYCOMB)),
    "hypercubic": Sampled(
        _on(lambda size: nx.grid_graph(4 * [size], periodic=True)), [3, 4, 5], (0.12, 0.19), continuous(HYPERCUBIC)
    ),
    "inverse_square_ring": Sampled(_inverse_square_ring, [32, 64, 128], (0.45, 0.95), continuous(INVERSE_SQUARE)),
    "random_regular": Sampled(
        _on(lambda size: nx.random_regular_graph(5, size, seed=size)),
        [48, 96, 192],
        (0.16, 0.42),
        continuous(math.atanh(1 / 4)),
    ),
    "biased": Sampled(_biased, [32, 64, 128], (0.4, 0.5), ALWAYS_ORDERED),
    "preferential_attachment": Sampled(
        _on(lambda size: nx.barabasi_albert_graph(size, 3, seed=1)), [48, 96, 192], (0.05, 0.3), ALWAYS_ORDERED
    ),
    "short_strip": Sampled(_on(lambda size: nx.grid_2d_graph(size, 7)), [7, 14, 28], (0.35, 0.9), NEVER_ORDERED),
    "ordered_core": Sampled(_honeycomb_with_a_core, [4, 6, 10], (0.2, 0.9), Truth((0.1, HONEYCOMB), HONEYCOMB, 0.1)),
    "strong_opposed_fields": _from_solved(strong_opposed_fields, [32, 64, 128]),
    "several_copies": _from_solved(several_copies, [16, 32, 64]),
    "frustrated_cylinder": _from_solved(frustrated_cylinder, [6, 9, 13]),
    "line_of_cliques": _from_solved(line_of_cliques, [4, 8, 16]),
}
