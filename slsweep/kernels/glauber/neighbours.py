"""Neighbour lists for the bit-sliced kernels, and each lane's count of its neighbours.

Neighbours come in fours. Row i of `quads` holds the first four of site i, and its further fours are the rows
from `more[i]` to `more[i + 1]`; `more` is None if there are none. An entry is 4·site + a code, AS_IS, NEGATED or
ABSENT. The lists are `plain` if every code is AS_IS.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined, kernel
from slsweep.kernels.simd.vectors import prefetch

AS_IS, NEGATED, ABSENT = 0, 1, 2
CODES, PLANES = 8, 24
CACHED_LIMBS = 1 << 12
# Memory is asked for so many steps before it is read. These were the quickest on graphs of a million sites, where
# every site has one row of neighbours, and where some have more.
_AHEAD_OF_ONE_ROW, _AHEAD_OF_MORE_ROWS = 24, 10
u64 = np.uint64
_FOUR = u64(4)


@kernel
def in_fours(starts: Any, neighbours: Any, signs: Any) -> Any:
    """`quads` and `more` from the arrays of a CSR matrix. An ABSENT entry names the site itself."""
    n = starts.size - 1
    more = np.empty(n + 1, np.uint32)
    more[0] = n
    for site in range(n):
        more[site + 1] = more[site] + max(0, starts[site + 1] - starts[site] - 1) // 4
    quads = np.empty((more[n], 4), np.uint32)
    for site in range(n):
        for k in range(4 * (1 + more[site + 1] - more[site])):
            edge, entry = starts[site] + k, 4 * site + ABSENT
            if edge < starts[site + 1]:
                entry = 4 * neighbours[edge] + (NEGATED if signs[edge] < 0 else AS_IS)
            quads[site if k < 4 else more[site] + k // 4 - 1, k % 4] = entry
    return quads.ravel(), more


@inlined
def further_rows(more: Any, site: Any) -> Any:
    """Return the range of the rows that hold a site's neighbours after its first four."""
    if more is None:
        return u64(0), u64(0)
    return u64(more[site]), u64(more[site + u64(1)])


@inlined
def _fetch_named(spins: Any, quads: Any, row: Any) -> None:
    for k in range(4):
        prefetch(spins, quads[_FOUR * row + u64(k)] >> 2)


@inlined
def fetch_ahead(spins: Any, quads: Any, more: Any, rows: Any, sites: Any, step: int) -> None:
    """Ask for what coming steps will read: first their lists, and later the words that those name."""
    ahead = _AHEAD_OF_ONE_ROW if more is None else _AHEAD_OF_MORE_ROWS
    if step + 3 * ahead < sites.size:
        soon, later = u64(sites[u64(step + ahead)]), u64(sites[u64(step + 2 * ahead)])
        prefetch(quads, _FOUR * later)
        if rows is not None and rows.shape[0] > 1:
            prefetch(rows, later + later)
        prefetch(spins, soon)
        _fetch_named(spins, quads, soon)
        if more is not None:
            prefetch(more, sites[u64(step + 3 * ahead)])
            prefetch(quads, _FOUR * u64(more[later]))
            _fetch_named(spins, quads, u64(more[soon + u64(1)]) - u64(1))


@inlined
def open_codes(codes: Any, none: Any) -> None:
    """Fill CODES words: for each code, the mask that a neighbour's word is ANDed with, and then XORed with."""
    codes[AS_IS], codes[NEGATED], codes[ABSENT] = ~none, ~none, none
    codes[4 + AS_IS], codes[4 + NEGATED], codes[4 + ABSENT] = none, ~none, none


@inlined
def entries(quads: Any, row: Any) -> Any:
    first = _FOUR * row
    return quads[first], quads[first + u64(1)], quads[first + u64(2)], quads[first + u64(3)]


@inlined
def named_words(spins: Any, quads: Any, row: Any) -> Any:
    """The four words that a row names, whatever their codes."""
    a, b, c, d = entries(quads, row)
    return spins[a >> 2], spins[b >> 2], spins[c >> 2], spins[d >> 2]


@inlined
def _coded(word: Any, codes: Any, entry: Any) -> Any:
    return (word & codes[entry & 3]) ^ codes[4 + (entry & 3)]


@inlined
def _favourable(spins: Any, codes: Any, quads: Any, plain: bool, row: Any) -> Any:
    """For each of a row's four neighbours, the lanes in which it favours +1."""
    a, b, c, d = named_words(spins, quads, row)
    if plain:
        return a, b, c, d
    i, j, k, m = entries(quads, row)
    return _coded(a, codes, i), _coded(b, codes, j), _coded(c, codes, k), _coded(d, codes, m)


@inlined
def add_four(ones: Any, twos: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Add four words to a two-bit counter in each lane: its new bits, and the carry."""
    first, partial = (ones & a) | (b & (ones | a)), ones ^ a ^ b
    second = (partial & c) | (d & (partial | c))
    return partial ^ c ^ d, twos ^ first ^ second, (twos & first) | (second & (twos | first))


@inlined
def count(spins: Any, codes: Any, quads: Any, more: Any, plain: bool, site: Any, fours: Any) -> Any:
    """Count each lane's favourable neighbours in binary, with a word for each bit of the count.

    Return the two lowest words, and the number of higher ones, which are put in `fours`.
    """
    a, b, c, d = _favourable(spins, codes, quads, plain, site)
    ones, twos, fours[0] = add_four(a ^ a, a ^ a, a, b, c, d)
    first, last = further_rows(more, site)
    planes = 1
    for row in range(first, last):
        a, b, c, d = _favourable(spins, codes, quads, plain, row)
        ones, twos, carry = add_four(ones, twos, a, b, c, d)
        for plane in range(planes):
            fours[plane], carry = fours[plane] ^ carry, fours[plane] & carry
        fours[planes] = carry
        planes += int(np.int64(row - first + u64(2))) >> planes
    return ones, twos, planes
