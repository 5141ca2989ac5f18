"""What a graph file holds, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.limits import check_sparse
from slsweep.models.checks import as_field
from slsweep.models.network import Network, symmetric_matrix
from slsweep.models.spins import Hardcore, Ising
from slsweep.schema.parsing import choice

SIGNS = {"physics": 1.0, "energy": -1.0}


@dataclass(frozen=True, repr=False)
class GraphFile:
    """The numbers of a file as they stand there. `ising` and `hardcore` give them a meaning."""

    name: str
    network: Network
    fields: NDArray[np.float64]
    weighted: bool
    merged: int = 0
    """Lines that repeated an edge."""
    loop: str | None = None
    """Where a site is first paired with itself."""
    remarks: list[str] = field(default_factory=list)

    @property
    def labels(self) -> NDArray[Any]:
        return self.network.labels

    @property
    def summary(self) -> str:
        counts = [f"{self.network.n:,} sites", f"{self.network.n_edges:,} edges"]
        counts += [f"{np.count_nonzero(self.fields):,} fields"] if self.fields.any() else []
        counts += [f"maximum degree {self.network.max_degree:,}", f"{self.merged:,} duplicates merged"]
        return "; ".join([f"{self.name}: {', '.join(counts)}", *self.remarks])

    def __repr__(self) -> str:
        return f"<{self.summary}>"

    def ising(self, beta: float, field: Any = 0.0, *, sign: str | None = None) -> Ising:
        """The weights as couplings. `field` adds to the file's own fields, and always favours +1 where positive."""
        if sign is None and self.weighted:
            raise InputError(
                f"{self.name} has weights, so 'sign' must say what they mean. "
                'sign = "physics": H = -Σ J x x - Σ h x, so a positive weight aligns its spins. '
                'sign = "energy": H = +Σ J x x + Σ h x, as for D-Wave, max-cut and most instance files'
            )
        factor = SIGNS[choice("sign", sign or "physics", SIGNS)]
        return Ising(self._scaled(factor), beta, factor * self.fields + as_field(field, self.labels))

    def hardcore(self, fugacity: float) -> Hardcore:
        """Independent sets of the graph. The weights play no part."""
        if self.loop:
            raise InputError(f"{self.name}, {self.loop}: a site is paired with itself, which hardcore has no use for")
        return Hardcore(self.network, fugacity)

    def with_couplings(self, coupling: float) -> Network:
        """One coupling on every edge of a graph that has none of its own."""
        if self.fields.any() or self.network.unweighted is not self.network:
            raise InputError(f"{self.name} has its own weights, so give 'sign' in place of 'couplings'")
        return self._scaled(coupling)

    def _scaled(self, factor: float) -> Network:
        return self.network if factor == 1 else Network(factor * self.network.weights, self.labels)


@dataclass
class Entries:
    """Pairs of positions in `labels`, with their weights if there are any. `place(k)` is where entry k stands."""

    labels: NDArray[Any]
    ends: NDArray[np.int64]
    weights: NDArray[np.float64] | None
    place: Callable[[int], str]

    def graph(self, name: str, remarks: list[str], fields_allowed: bool = True) -> GraphFile:
        n, (tails, heads) = self.labels.size, self.ends.T
        check_sparse(n, tails.size, name)
        weights = np.ones(tails.size) if self.weights is None else self.weights
        if not np.isfinite(weights).all():
            bad = int(np.argmin(np.isfinite(weights)))
            raise InputError(f"{name}, {self.place(bad)}: the weight is {weights[bad]}, and must be finite")
        loops = np.flatnonzero((tails == heads) & (weights != 0))
        if loops.size and self.weights is not None and not fields_allowed:
            raise InputError(
                f"{name}, {self.place(loops[0])}: the diagonal must be zero; fields go in an edge list, as 'i i value'"
            )
        low, high, weights = self._distinct(name, weights)
        edge, fields = low != high, np.zeros(n)
        if self.weights is not None:
            fields[low[~edge]] = weights[~edge]
        elif loops.size:
            remarks = [*remarks, f"{loops.size:,} self-loops dropped"]
        if zeros := np.count_nonzero(weights[edge] == 0):
            remarks = [*remarks, f"{zeros:,} edges of weight 0 dropped"]
        network = Network(symmetric_matrix(n, low[edge], high[edge], weights[edge]), self.labels)
        loop = self.place(loops[0]) if loops.size else None
        return GraphFile(name, network, fields, self.weights is not None, tails.size - low.size, loop, remarks)

    def _distinct(self, name: str, weights: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Each pair once, in order, with its one weight."""
        n, (tails, heads) = self.labels.size, self.ends.T
        keys = np.minimum(tails, heads) * n + np.maximum(tails, heads)
        order = np.argsort(keys)
        keys, weights = keys[order], weights[order]
        first = np.diff(keys, prepend=-1) != 0
        if (clashes := np.flatnonzero(~first[1:] & (weights[1:] != weights[:-1]))).size:
            k = clashes[0]
            (a, one), (b, other) = sorted([(order[k], weights[k]), (order[k + 1], weights[k + 1])])
            i, j = self.labels[self.ends[a]]
            raise InputError(
                f"{name}: the pair ({i}, {j}) has the weight {one} at {self.place(a)} and {other} at {self.place(b)}"
            )
        low, high = np.divmod(keys[first], n)
        return low, high, weights[first]
