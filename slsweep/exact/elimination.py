"""Exact answers and perfect samples by variable elimination, for graphs of small treewidth and any number of sites.

Both families of models are put in one form: sites z in {0, 1}, with a term for each site and a term for each edge.
"""

import math
from functools import cached_property, singledispatch
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.exact.enumeration import LARGEST_LOG_WEIGHT
from slsweep.exact.orders import EliminationTree, required_tree
from slsweep.kernels.elimination import tables
from slsweep.kernels.simd.random import STATE_SIZE
from slsweep.limits import check_memory
from slsweep.models import Hardcore, Ising, SpinModel

# Eight columns of the covariance share a pass, unless the tables have so many rows that this would take over 1 GB.
_COLUMNS = 8
_MOST_ROWS_FOR_COLUMNS = 1 << 24
# Log odds of this size make a value certain, since exp(-800) is 0 in double precision.
_CERTAIN = 800.0


class Quadratic(NamedTuple):
    """The function constant + Σ singles_i·z_i + pair·Σ_edges w_ij·z_i·z_j, where w are the network's weights."""

    constant: float
    singles: Reals
    pair: float


@singledispatch
def binary_energy(model: SpinModel) -> Quadratic:
    """Write the energy in terms of sites z in {0, 1}. It is the Hamiltonian, or minus the number of occupied sites."""
    raise InputError(f"this needs an Ising or a hardcore model, not {type(model).__name__}")


@binary_energy.register
def _(model: Ising) -> Quadratic:
    row_sums = model.network.times(np.ones(model.n))
    constant = model.offset + float(model.field.sum() - row_sums.sum() / 2)
    return Quadratic(constant, -2 * (model.field - row_sums), -4.0)


@binary_energy.register
def _(model: Hardcore) -> Quadratic:
    return Quadratic(0.0, np.full(model.n, -1.0), 0.0)


def binary_log_weight(model: SpinModel) -> Quadratic:
    """Write the log weight in terms of sites z in {0, 1}. Its `pair` is -inf where neighbours exclude each other."""
    if model.excludes_neighbours:
        return Quadratic(0.0, model.site_log_odds, -math.inf)
    return Quadratic(-model.level * binary_energy(model).constant, model.site_log_odds, model.pair_log_odds)


class Elimination:
    """Solve a model by eliminating its sites one at a time.

    Parameters
    ----------
    model : Ising or Hardcore
        A model whose graph has an elimination order of small width, such as a tree, a strip or a grid of 20×20.
    tree : EliminationTree, optional
        The order to use. By default several are tried.

    Raises
    ------
    InputError
        If no order within the limits was found. The message gives the least width found.

    References
    ----------
    The method is the bucket elimination of Dechter.

    Examples
    --------
    >>> import math, slsweep
    >>> grid = slsweep.Hardcore(slsweep.generate("square", 6, boundary="open"), fugacity=1)
    >>> round(math.exp(slsweep.exact.Elimination(grid).log_partition))
    5598861
    """

    def __init__(self, model: SpinModel, tree: EliminationTree | None = None) -> None:
        if not isinstance(model, SpinModel):
            raise InputError(f"elimination needs an Ising or a hardcore model, not {type(model).__name__}")
        self.model = model
        self.tree = tree or required_tree(model)
        self.log_weight = binary_log_weight(model)

    @property
    def width(self) -> float:
        """The width of the order: log₂ of the number of states in its largest table."""
        return self.tree.width

    def on_separators(self, factor: float) -> Reals:
        """For each member of each separator, `factor` times the weight of its edge to the eliminated site, or 0."""
        entries = self.tree.entries
        terms = np.zeros(entries.size)
        terms[entries >= 0] = factor * self.model.network.csr.data[entries[entries >= 0]]
        return terms

    @cached_property
    def is_resolved(self) -> bool:
        """Whether the log weights are small enough for double precision. If not, every value is NaN."""
        pairs = self.on_separators(self.log_weight.pair)
        largest = np.abs(self.log_weight.singles).max() + np.abs(pairs[np.isfinite(pairs)]).max(initial=0)
        return bool(largest * (1 + self.width) <= LARGEST_LOG_WEIGHT)

    @cached_property
    def _maps(self) -> NDArray[np.int32]:
        check_memory(self.tree.memory, f"variable elimination of width {self.width:.0f}")
        return self.tree.maps()

    def _eliminate(self, site_log_odds: Reals) -> tuple[float, Reals]:
        """log Z relative to the state with all sites at their lower value, and the table of conditionals."""
        maps = self._maps
        if not self.is_resolved:
            return math.nan, np.full(self.tree.rows, np.nan)
        conditionals = np.empty(self.tree.rows)
        pairs = self.on_separators(self.log_weight.pair)
        singles = site_log_odds[self.tree.order]
        return tables.eliminate(self.tree.buckets, maps, singles, pairs, conditionals), conditionals

    @cached_property
    def _solution(self) -> tuple[float, Reals]:
        return self._eliminate(self.log_weight.singles)

    @property
    def _arrays(self) -> tuple:
        return self.tree.buckets, self._maps, self._solution[1]

    def _by_site(self, by_step: Reals) -> Reals:
        by_site = np.empty_like(by_step)
        by_site[self.tree.order] = by_step
        return by_site

    @property
    def log_partition(self) -> float:
        """The logarithm of Z, for the whole model and not per site."""
        return self._solution[0] + self.log_weight.constant

    @cached_property
    def marginals(self) -> Reals:
        """The probabilities of each site's lower and upper value, as (site, 2)."""
        return self._by_site(tables.site_marginals(*self._arrays))

    @property
    def mean(self) -> Reals:
        """The mean of each site."""
        if self.model.flip_symmetric:
            return np.zeros(self.model.n)
        return self.marginals @ np.array(self.model.values, np.float64)

    def energy_moments(self) -> tuple[float, float]:
        """Compute the mean and the variance of the energy.

        Returns
        -------
        mean : float
            The mean of the Hamiltonian H or, for the hardcore model, of minus the number of occupied sites.
        variance : float
            Its variance.
        """
        constant, singles, pair = binary_energy(self.model)
        mean, variance = tables.mean_and_variance(*self._arrays, singles[self.tree.order], self.on_separators(pair))
        return constant + mean, variance

    def linear_moments(self, weights: Reals) -> tuple[float, float]:
        """Compute the mean and the variance of a weighted sum of the spins.

        Parameters
        ----------
        weights : ndarray
            A weight for each site.

        Returns
        -------
        mean : float
            The mean of Σ weights_i·s_i, where s is +1 at a site's upper value and -1 at its lower one.
        variance : float
            Its variance.
        """
        singles = 2.0 * np.asarray(weights)[self.tree.order]
        mean, variance = tables.mean_and_variance(*self._arrays, singles, self.on_separators(0.0))
        return (0.0 if self.model.flip_symmetric else mean - singles.sum() / 2), variance

    def marginals_given(self, site: int, upper: bool) -> Reals:
        """The `marginals` given that one site has its upper or its lower value, however improbable that is."""
        matrix = self.model.network.csr
        row = slice(matrix.indptr[site], matrix.indptr[site + 1])
        if self.model.excludes_neighbours:
            resistance = np.logaddexp(0, self.log_weight.singles[matrix.indices[row]]).sum()
        else:
            resistance = abs(self.log_weight.pair) * np.abs(matrix.data[row]).sum()
        log_odds = self.log_weight.singles.copy()
        log_odds[site] = (resistance + _CERTAIN) * (1 if upper else -1)
        return self._by_site(tables.site_marginals(self.tree.buckets, self._maps, self._eliminate(log_odds)[1]))

    def marked_products(self, marked: NDArray[np.bool_], vectors: NDArray) -> Reals:
        """The matrix E[d_i·d_j] times `vectors` (site, column), where d_i indicates that z_i equals `marked[i]`."""
        order = self.tree.order
        count = vectors.shape[1]
        together = _COLUMNS if count > 1 and self.tree.rows <= _MOST_ROWS_FOR_COLUMNS else 1
        room = np.zeros((self.tree.rows + 1, together))
        block = np.zeros((order.size, together))
        results = np.empty_like(block)
        products = np.empty(vectors.shape)
        marks = marked[order].astype(np.float64)
        for first in range(0, count, together):
            columns = slice(first, min(first + together, count))
            block[:, : columns.stop - first] = vectors[order, columns]
            tables.marked_products(*self._arrays, marks, (0,) * together, block, room, results)
            products[order, columns] = results[:, : columns.stop - first]
        return products

    def packed_samples(self, rng: np.random.Generator, batches: int, limbs: int) -> NDArray[np.uint64]:
        """Independent perfect samples as packed states (batch, site, limb), 64 to a limb."""
        if not self.is_resolved:
            raise InputError(f"the model's log weights exceed {LARGEST_LOG_WEIGHT:g}, beyond double precision")
        bits = np.empty((batches, self.model.n, limbs), np.uint64)
        tables.draw_states(*self._arrays, self.tree.order, rng.bit_generator.random_raw(STATE_SIZE), bits)
        return bits

    def samples(self, count: int, rng: np.random.Generator) -> NDArray[np.int8]:
        """Draw independent perfect samples.

        Parameters
        ----------
        count : int
            The number of states.
        rng : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        ndarray
            The states, as int8 (sample, site).
        """
        words = self.packed_samples(rng, 1, math.ceil(count / 64))[0]
        lower, upper = self.model.values
        states = np.ascontiguousarray(np.unpackbits(words.view(np.uint8), -1, count, "little").T).view(np.int8)
        states *= upper - lower
        states += lower
        return states
