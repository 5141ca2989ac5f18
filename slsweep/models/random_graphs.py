"""Random simple graphs, as arrays (2, edge) of the edges' ends."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Ends = NDArray[np.int64]

# These three decide which graph a seed gives, so they must never change.
_MOST_PAIRINGS = 2000
_MOST_PAIRED_STUBS = 10_000_000
_SWITCHES_AN_EDGE = 10


def erdos_renyi(n: int, degree: float, rng: Generator) -> Ends:
    """Each pair is an edge with probability degree/(n-1)."""
    pairs = n * (n - 1) // 2
    chosen = rng.choice(pairs, rng.binomial(pairs, degree / (n - 1)), replace=False, shuffle=False)
    distance, tail = np.divmod(chosen, n)  # pairs are numbered by their distance round a ring, then by their start
    return np.stack([tail, (tail + distance + 1) % n])


def regular(n: int, degree: int, rng: Generator, bipartite: bool = False) -> Ends:
    """A uniform simple regular graph; if `bipartite`, from the first half of the sites to the second.

    Where it is cheap, stubs are paired until the graph is simple (Bollobás), which is exactly uniform. Otherwise
    one pairing is repaired, and then randomised by a chain of edge switches whose stationary law is uniform.
    """
    partners = n // 2 if bipartite else n - 1
    if 2 * degree > partners:
        return _complement(regular(n, partners - degree, rng, bipartite), n, bipartite)
    tries = min(_MOST_PAIRINGS, _MOST_PAIRED_STUBS // max(n * degree, 1))
    mean_defects = (degree - 1) ** 2 / 2 if bipartite else (degree**2 - 1) / 4
    # A pairing has so many loops and repeated edges on average, and is simple with a chance of exp(-mean_defects).
    for _ in range(tries if mean_defects < math.log(max(tries, 1) / 3) else 0):
        ends = _pairing(n, degree, rng, bipartite)
        if (ends[0] != ends[1]).all() and not _repeated(np.sort(_keys(ends, n))).size:
            return ends
    ends = _pairing(n, degree, rng, bipartite)
    _repair(ends, n, rng, bipartite)
    for _ in range(_switching_rounds(degree / partners)):
        _switch_at_random(ends, n, rng, bipartite)
    return ends


def _pairing(n: int, degree: int, rng: Generator, bipartite: bool) -> Ends:
    stubs = np.repeat(np.arange(n), degree)
    rng.shuffle(stubs[stubs.size // 2 :] if bipartite else stubs)
    return stubs.reshape(2, -1)


def _keys(ends: Ends, n: int) -> NDArray[np.int64]:
    """One integer for each edge, which is the same in both directions."""
    return np.minimum(ends[0], ends[1]) * n + np.maximum(ends[0], ends[1])


def _repeated(ordered: NDArray[np.int64]) -> NDArray[np.int64]:
    return ordered[1:][ordered[1:] == ordered[:-1]]


def _among(keys: NDArray[np.int64], ordered: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether each key is in the sorted array `ordered`; a faster `np.isin`.

    A table indexed by the keys' low bits rules out most of them, and a binary search settles the rest.
    """
    top = int(max(keys.max(initial=0), ordered.max(initial=0)))
    mask = (1 << min(top, 64 * keys.size).bit_length()) - 1
    table = np.zeros(mask + 1, bool)
    table[ordered & mask] = True
    found = table[keys & mask]
    if top > mask:
        suspects = keys[found]
        found[found] = ordered.take(np.searchsorted(ordered, suspects), mode="clip") == suspects
    return found


def _switched(ends: Ends, pairs: NDArray[np.intp], rng: Generator, bipartite: bool) -> Ends:
    """The ends (end, edge of the pair, pair) that each pair of edges would have after trading one end."""
    new = ends.take(pairs, axis=1)
    if not bipartite:
        new[:, 1] = np.where(rng.random(pairs.shape[1]) < 0.5, new[:, 1], new[::-1, 1])
    new[1] = new[1, ::-1].copy()
    return new


def _switch(ends: Ends, pairs: NDArray[np.intp], new: Ends, clashes: NDArray[np.bool_]) -> None:
    """Make the switches that have no clash and give no loop."""
    allowed = np.flatnonzero(~(clashes.any(axis=0) | (new[0] == new[1]).any(axis=0)))
    edges = pairs.take(allowed, axis=1)
    ends[0, edges], ends[1, edges] = new.take(allowed, axis=2)


def _repair(ends: Ends, n: int, rng: Generator, bipartite: bool) -> None:
    """Switch loops and repeated edges with random edges until none is left."""
    while True:
        keys = _keys(ends, n)
        ordered = np.sort(keys)
        repeated = _repeated(ordered)
        suspects = np.flatnonzero(np.isin(np.minimum(ends[0], ends[1]), repeated // n))
        faulty = np.union1d(np.flatnonzero(ends[0] == ends[1]), suspects[_among(keys[suspects], repeated)])
        if not faulty.size:
            return
        faulty = rng.permutation(faulty)[: keys.size // 2]
        pairs = np.stack([faulty, rng.choice(keys.size, faulty.size, replace=False)])
        pairs = pairs[:, ~np.isin(pairs[1], faulty)]
        new = _switched(ends, pairs, rng, bipartite)
        _switch(ends, pairs, new, _among(_keys(new, n), ordered))


def _switch_at_random(ends: Ends, n: int, rng: Generator, bipartite: bool) -> None:
    """Many switches at once, each made only if its two old and two new edges appear nowhere else.

    That test is the same before and after the move, so the move is its own inverse and keeps the uniform law.
    """
    edges = ends.shape[1]
    pairs = rng.permutation(edges)[: 2 * rng.integers(1, edges // 2 + 1)].reshape(2, -1)
    new = _switched(ends, pairs, rng, bipartite)
    old_keys, new_keys = _keys(ends, n), _keys(new, n)
    repeated = _repeated(np.sort(np.concatenate([old_keys, new_keys.ravel()])))
    _switch(ends, pairs, new, _among(np.concatenate([new_keys, old_keys[pairs]]), repeated))


def _switching_rounds(density: float) -> int:
    """The repair touches about density/2 of the edges, so very sparse graphs need few switches."""
    switched_a_round = (1 - density) ** 2 * math.exp(-2 * density) / 2
    return round(_SWITCHES_AN_EDGE * min(1, 100 * density) / switched_a_round)


def _complement(ends: Ends, n: int, bipartite: bool) -> Ends:
    """Return the edges that the graph lacks. For a bipartite graph, only those between its two halves count."""
    free = np.triu(np.ones((n, n), bool), 1)
    if bipartite:
        free[: n // 2, : n // 2] = free[n // 2 :] = False
    free[ends[0], ends[1]] = free[ends[1], ends[0]] = False
    return np.stack(np.nonzero(free))
