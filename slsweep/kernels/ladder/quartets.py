"""Sums of dense couplings times each lane's spins, by looking them up in tables.

A *quartet* is four consecutive sites, from a multiple of four on. A lane's *pattern* in a quartet is the number from 0
to 15 whose bits are its four spins. Four couplings can give 16 sums, one for each pattern. These are rounded to whole
multiples of a *step*, and written as one or more *digits* of 16 bits. The 16 low bytes of a digit fit in a register,
and so do the 16 high bytes, so one shuffle gives 32 lanes the byte for their own pattern. That is several times
quicker than adding the couplings one by one.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from slsweep.kernels.jit import hot_kernel, inlined, kernel
from slsweep.kernels.ladder.rules import FIRST_SITE
from slsweep.kernels.simd.vectors import Vector, convert, reinterpret, view, where, zeros

QUARTET = 4
_PATTERNS = 2**QUARTET
TABLE_BYTES = 2 * _PATTERNS
"""The room for one digit of the sums of one quartet: first the low bytes, and then the high ones."""

DIGIT_BASE = 2**16
MIDDLE_DIGIT = DIGIT_BASE // 2
"""This is added to the leading digit of every sum, so that no entry of a table is negative."""

_QUARTETS_AT_ONCE = 256
"""The sum of so many bytes fits in 16 bits."""

_LEAST_RANGE = 1e-300
"""A row of zeros is tabulated as if its sums reached this far, so that its step is not 0."""

_I32 = ir.IntType(32)


class QuartetTables(NamedTuple):
    """The sums of a matrix's rows. `entries` runs over the rows, then their digits, and then their quartets."""

    entries: Any
    steps: Any
    """For each row, the value of one unit of its leading digit."""


@register_jitable
def quartets_of(sites: Any) -> Any:
    """Return the number of quartets that hold so many sites."""
    return (sites + QUARTET - 1) // QUARTET


def tabulate(couplings: Any, digits: int, below_diagonal: bool = False) -> QuartetTables:
    """Tabulate the rows of a square matrix to so many `digits`, whole or only their parts `below_diagonal`."""
    n = len(couplings)
    lengths = np.arange(n) if below_diagonal else np.full(n, n)
    tables = QuartetTables(np.empty(TABLE_BYTES * digits * quartets_of(lengths).sum(), np.uint8), np.empty(n))
    _fill_tables(couplings, lengths, digits, np.empty((quartets_of(n), _PATTERNS)), *tables)
    return tables


@hot_kernel
def _fill_tables(couplings: Any, lengths: Any, digits: int, sums: Any, entries: Any, steps: Any) -> None:
    """Tabulate the first `lengths[row]` couplings of each row. `sums` is room for one row's (quartet, pattern)."""
    finest = float(1 << 16 * (digits - 1))
    start = 0
    for row in range(lengths.size):
        quartets = quartets_of(lengths[row])
        largest = _LEAST_RANGE
        for quartet in range(quartets):
            sums[quartet, 0] = reach = 0.0
            for bit in range(QUARTET):
                site = QUARTET * quartet + bit
                coupling = couplings[row, site] if site < lengths[row] else 0.0
                reach += abs(coupling)
                for pattern in range(1 << bit):
                    sums[quartet, pattern + (1 << bit)] = sums[quartet, pattern] + coupling
                    sums[quartet, pattern] -= coupling
            largest = max(largest, reach)
        steps[row] = largest / (MIDDLE_DIGIT - 1)
        for quartet in range(quartets):
            for pattern in range(_PATTERNS):
                whole = np.int64(np.rint(sums[quartet, pattern] / steps[row] * finest) + MIDDLE_DIGIT * finest)
                for digit in range(digits - 1, -1, -1):
                    place = np.uint64(start + TABLE_BYTES * (digit * quartets + quartet) + pattern)
                    entries[place] = whole & 255
                    entries[place + np.uint64(_PATTERNS)] = whole >> 8 & 255
                    whole >>= 16
        start += TABLE_BYTES * digits * quartets


def rounding_errors(steps: Any, fields: Any) -> Any:
    """Bound the error of each site's local field, when it is formed from one digit and in single precision.

    Each quartet's sum is rounded by at most half a step. No intermediate value exceeds the site's own field plus
    DIGIT_BASE steps for each quartet, and each rounding to single precision changes such a value by 2⁻²⁴ of it, or by
    less than the smallest normal number. `sum_tables` rounds once for each _QUARTETS_AT_ONCE, and eight more roundings
    allow for the rest of the arithmetic.
    """
    quartets = quartets_of(steps.size)
    largest = np.abs(fields) + DIGIT_BASE * quartets * (steps + 2.0**24 * float(np.finfo(np.float32).tiny))
    return quartets * steps / 2 + (quartets // _QUARTETS_AT_ONCE + 8) * 2.0**-24 * largest


@intrinsic
def _look_up(_: Any, entries: Any, offset: Any, patterns: Any) -> Any:
    """The vector of the bytes `entries[offset + patterns[k]]`, for 64 patterns."""

    def shuffled(builder: Any, left: Any, right: Any, chosen: Any) -> Any:
        return builder.shuffle_vector(left, right, ir.VectorType(_I32, len(chosen))(list(chosen)))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.gep(context.make_array(entries)(context, builder, args[0]).data, [args[1]])
        table = builder.load(builder.bitcast(first, Vector(types.uint8, _PATTERNS).llvm.as_pointer()), align=1)
        _, _, features = context.codegen().magic_tuple()
        if "+avx2" not in features:
            found = patterns.llvm(None)
            for lane in map(_I32, range(64)):
                entry = builder.extract_element(table, builder.extract_element(args[2], lane))
                found = builder.insert_element(found, entry, lane)
            return found
        twice = shuffled(builder, table, table, range(2 * _PATTERNS))  # each half of a register has its own table
        kind = ir.FunctionType(twice.type, [twice.type, twice.type])
        shuffle_bytes = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pshuf.b")
        halves = (shuffled(builder, args[2], args[2], range(start, start + 32)) for start in (0, 32))
        lower, upper = (builder.call(shuffle_bytes, [twice, half]) for half in halves)
        return shuffled(builder, lower, upper, range(64))

    return patterns(entries, types.intp, patterns), emit


@inlined
def _separated(pairs: Any, odd: Any) -> Any:
    """Return the 64 lanes' sums of bytes, from the sums of their `pairs` as 16-bit numbers and of the `odd` lanes."""
    even = pairs - (odd << 8)
    return reinterpret(convert(even, np.uint32) | convert(odd, np.uint32) << 16, np.uint16)


@inlined
def sum_tables(entries: Any, start: int, quartets: int, patterns: Any, precision: Any) -> Any:
    """Return each lane's sum of one digit over the first `quartets`, whose tables begin at `start`, as 64 floats.

    Widening bytes is slow, so those of two neighbouring lanes are added as one 16-bit number, which may overflow. The
    odd lanes are also added alone, and the even ones follow from the difference.
    """
    of_quartet = view(patterns, 0, zeros(np.uint8, 64))
    total = zeros(precision, 64)
    for first in range(0, quartets, _QUARTETS_AT_ONCE):
        low_pairs = low_odd = high_pairs = high_odd = zeros(np.uint16, 32)
        for quartet in range(first, min(first + _QUARTETS_AT_ONCE, quartets)):
            table = start + TABLE_BYTES * quartet
            low = reinterpret(_look_up(entries, table, of_quartet[quartet]), np.uint16)
            high = reinterpret(_look_up(entries, table + _PATTERNS, of_quartet[quartet]), np.uint16)
            low_pairs += low
            low_odd += low >> 8
            high_pairs += high
            high_odd += high >> 8
        low_sums = convert(_separated(low_pairs, low_odd), np.uint32)
        total += convert(low_sums + (convert(_separated(high_pairs, high_odd), np.uint32) << 8), precision)
    return total


@inlined
def flip_in_patterns(patterns: Any, site: int, flips: Any) -> None:
    """Change one site's bit of the patterns, in the lanes of the mask `flips`."""
    of_quartet = view(patterns, 0, zeros(np.uint8, 64))
    pattern = of_quartet[site // QUARTET]
    of_quartet[site // QUARTET] = pattern ^ where(flips, 1 << site % QUARTET, zeros(np.uint8, 64))


@kernel
def patterns_of(words: Any) -> Any:
    """Return the patterns (quartet, lane) of one state."""
    n = (words.size - FIRST_SITE) // 2
    patterns = np.zeros((quartets_of(n), 64), np.uint8)
    for site in range(n):
        flip_in_patterns(patterns, site, words[FIRST_SITE + 2 * site])
    return patterns
