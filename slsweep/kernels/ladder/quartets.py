"""Sums of dense couplings times each lane's spins, by looking them up in tables.

A *quartet* is four consecutive sites, from a multiple of four on, and a *group* is four quartets. A lane's *pattern* in
a quartet is the number from 0 to 15 whose bits are its four spins. Four couplings can give 16 sums, one for each
pattern. These are rounded to whole multiples of a *step*, and written as one or more *digits* of 16 bits. The low bytes
of a digit and the high bytes are two tables of 16 bytes, so one shuffle of a vector register gives many lanes the byte
for their own pattern. That is several times quicker than adding the couplings one by one.

There are two ways to look the sums up, which read the same tables and give the same numbers. With AVX-512's VBMI and
VNNI instructions, a whole group is looked up and added at once. Other processors take one quartet at a time.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import config
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, register_jitable

from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.ladder.rules import FIRST_SITE
from slsweep.kernels.simd.vectors import convert, reinterpret, view, where, zeros

_QUARTET, _QUARTETS_IN_GROUP = 4, 4
GROUP = _QUARTET * _QUARTETS_IN_GROUP
_PATTERNS = 2**_QUARTET
_HIGH_BYTES = _QUARTETS_IN_GROUP * _PATTERNS
TABLE_BYTES = 2 * _HIGH_BYTES
"""The room for one digit of the sums of one group: first the low bytes of its four quartets, and then the high ones."""

DIGIT_BASE = 2**16
_MIDDLE_DIGIT = DIGIT_BASE // 2
"""This is added to the leading digit of every sum, so that no entry of a table is negative."""
GROUP_OFFSET = _QUARTETS_IN_GROUP * _MIDDLE_DIGIT

_GROUPS_AT_ONCE = 64
"""The sum of one byte from each quartet of so many groups fits in 16 bits."""

_LEAST_RANGE = 1e-300
"""A row of zeros is tabulated as if its sums reached this far, so that its step is not 0."""

_FEATURES = set((get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(","))
_BY_GROUPS = {"+avx512vbmi", "+avx512vnni"} <= _FEATURES
_I32 = ir.IntType(32)


class QuartetTables(NamedTuple):
    """The sums of a matrix's rows. `entries` runs over the rows, then their digits, and then their groups."""

    entries: Any
    steps: Any
    """For each row, the value of one unit of its leading digit."""
    patterns: Any
    """Room for the patterns of one state, which the kernels overwrite."""


@register_jitable
def groups_of(sites: Any) -> Any:
    """Return the number of groups that hold so many sites."""
    return (sites + GROUP - 1) // GROUP


def tabulate(couplings: Any, digits: int, below_diagonal: bool = False) -> QuartetTables:
    """Tabulate the rows of a square matrix to so many `digits`, whole or only their parts `below_diagonal`."""
    n = len(couplings)
    lengths = np.arange(n) if below_diagonal else np.full(n, n)
    quartets = _QUARTETS_IN_GROUP * groups_of(n)
    entries, steps = _on_cache_line(TABLE_BYTES * digits * groups_of(lengths).sum()), np.empty(n)
    _fill_tables(couplings, lengths, digits, np.empty((quartets, _PATTERNS)), entries, steps)
    return QuartetTables(entries, steps, patterns=_on_cache_line(64 * quartets))


def _on_cache_line(size: int) -> Any:
    """Return room for so many bytes, which starts on a cache line."""
    room = np.empty(size + 64, np.uint8)
    start = -room.ctypes.data % 64
    return room[start : start + size]


@hot_kernel
def _fill_tables(couplings: Any, lengths: Any, digits: int, sums: Any, entries: Any, steps: Any) -> None:
    """Tabulate the first `lengths[row]` couplings of each row. `sums` is room for one row's (quartet, pattern)."""
    finest = float(1 << 16 * (digits - 1))
    of_group, bytes_of_group = view(sums, 0, zeros(np.float64, 64)), view(entries, 0, zeros(np.uint8, 64))
    start = 0
    for row in range(lengths.size):
        groups = groups_of(lengths[row])
        largest = _LEAST_RANGE
        for quartet in range(_QUARTETS_IN_GROUP * groups):
            sums[quartet, 0] = reach = 0.0
            for bit in range(_QUARTET):
                site = _QUARTET * quartet + bit
                coupling = couplings[row, site] if site < lengths[row] else 0.0
                reach += abs(coupling)
                for pattern in range(1 << bit):
                    sums[quartet, pattern + (1 << bit)] = sums[quartet, pattern] + coupling
                    sums[quartet, pattern] -= coupling
            largest = max(largest, reach)
        steps[row] = largest / (_MIDDLE_DIGIT - 1)
        for group in range(groups):
            whole = convert((of_group[group] / steps[row] + _MIDDLE_DIGIT) * finest + 0.5, np.int64)
            for digit in range(digits - 1, -1, -1):
                place = 2 * (start + digit * groups + group)
                bytes_of_group[place] = convert(whole, np.uint8)
                bytes_of_group[place + 1] = convert(whole >> 8, np.uint8)
                whole = whole >> 16
        start += digits * groups


def rounding_errors(steps: Any, fields: Any) -> Any:
    """Bound the error of each site's local field, when it is formed from one digit and in single precision.

    Each quartet's sum is rounded by at most half a step. No intermediate value exceeds the site's own field plus
    DIGIT_BASE steps for each quartet, and each rounding to single precision changes such a value by 2⁻²⁴ of it, or by
    less than the smallest normal number. The bound allows for eight such roundings.
    """
    quartets = _QUARTETS_IN_GROUP * groups_of(steps.size)
    largest = np.abs(fields) + DIGIT_BASE * quartets * (steps + 2.0**24 * float(np.finfo(np.float32).tiny))
    return quartets * steps / 2 + 8 * 2.0**-24 * largest


def _shuffled(builder: Any, left: Any, right: Any, chosen: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_I32, len(chosen))(list(chosen)))


def _joined(builder: Any, pieces: list[Any]) -> Any:
    """Concatenate two or four vectors."""
    left, right = pieces if len(pieces) == 2 else (_joined(builder, pieces[:2]), _joined(builder, pieces[2:]))
    return _shuffled(builder, left, right, range(2 * left.type.count))


def _pieces(builder: Any, vector: Any, length: int) -> list[Any]:
    """Cut a vector into vectors of this length."""
    return [_shuffled(builder, vector, vector, range(k, k + length)) for k in range(0, vector.type.count, length)]


def _instruction(builder: Any, name: str, *args: Any) -> Any:
    """Call one of LLVM's x86 instructions whose arguments and result all have one type."""
    kind = ir.FunctionType(args[0].type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}"), args)


@intrinsic
def _add_group(_: Any, sums: Any, table: Any, patterns: Any) -> Any:
    """Add to each of the 64 `sums` the four bytes of `table` that the four bytes of its `patterns` point to."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        results = []
        for own_sums, own_patterns in zip(_pieces(builder, args[0], 16), _pieces(builder, args[2], 16), strict=True):
            found = _instruction(builder, "avx512.permvar.qi.512", args[1], builder.bitcast(own_patterns, table.llvm))
            found, ones = builder.bitcast(found, own_sums.type), own_sums.type([0x01010101] * 16)
            results.append(_instruction(builder, "avx512.vpdpbusd.512", own_sums, found, ones))
        return _joined(builder, results)

    return sums(sums, table, patterns), emit


@inlined
def _sum_by_groups(entries: Any, start: int, groups: int, patterns: Any) -> Any:
    """The patterns are (group, lane, quartet), and each is raised by the place of its quartet's table in the group."""
    tables, of_group = view(entries, start, zeros(np.uint8, 64)), view(patterns, 0, zeros(np.uint32, 64))
    low = high = zeros(np.uint32, 64)
    for group in range(groups):
        low = _add_group(low, tables[2 * group], of_group[group])
        high = _add_group(high, tables[2 * group + 1], of_group[group])
    return low + (high << 8)


@intrinsic
def _look_up(_: Any, table: Any, patterns: Any) -> Any:
    """The vector of the bytes `table[patterns[k]]`, for a table of 16 bytes and 64 patterns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if "+avx2" not in _FEATURES:
            found = patterns.llvm(None)
            for lane in map(_I32, range(64)):
                entry = builder.extract_element(args[0], builder.extract_element(args[1], lane))
                found = builder.insert_element(found, entry, lane)
            return found
        twice = _joined(builder, [args[0], args[0]])  # each half of a register has its own table
        halves = _pieces(builder, args[1], 32)
        return _joined(builder, [_instruction(builder, "avx2.pshuf.b", twice, half) for half in halves])

    return patterns(table, patterns), emit


@inlined
def _separated(pairs: Any, odd: Any) -> Any:
    """Return the 64 lanes' sums of bytes, from the sums of their `pairs` as 16-bit numbers and of the `odd` lanes."""
    even = pairs - (odd << 8)
    return convert(reinterpret(convert(even, np.uint32) | convert(odd, np.uint32) << 16, np.uint16), np.uint32)


@inlined
def _sum_by_quartets(entries: Any, start: int, groups: int, patterns: Any) -> Any:
    """The patterns are (quartet, lane).

    Widening bytes is slow, so those of two neighbouring lanes are added as one 16-bit number, which may overflow. The
    odd lanes are also added alone, and the even ones follow from the difference.
    """
    tables, of_quartet = view(entries, start, zeros(np.uint8, _PATTERNS)), view(patterns, 0, zeros(np.uint8, 64))
    total = zeros(np.uint32, 64)
    for first in range(0, groups, _GROUPS_AT_ONCE):
        low_pairs = low_odd = high_pairs = high_odd = zeros(np.uint16, 32)
        for quartet in range(_QUARTETS_IN_GROUP * first, _QUARTETS_IN_GROUP * min(first + _GROUPS_AT_ONCE, groups)):
            table = quartet + (quartet & -_QUARTETS_IN_GROUP)  # this passes over the high bytes of the earlier groups
            low = reinterpret(_look_up(tables[table], of_quartet[quartet]), np.uint16)
            high = reinterpret(_look_up(tables[table + _QUARTETS_IN_GROUP], of_quartet[quartet]), np.uint16)
            low_pairs += low
            low_odd += low >> 8
            high_pairs += high
            high_odd += high >> 8
        total += _separated(low_pairs, low_odd) + (_separated(high_pairs, high_odd) << 8)
    return total


@inlined
def sum_tables(entries: Any, start: int, groups: int, patterns: Any) -> Any:
    """Return each lane's sum of one digit over the first `groups`, whose tables begin at `start`."""
    if _BY_GROUPS:
        return _sum_by_groups(entries, start, groups, patterns)
    return _sum_by_quartets(entries, start, groups, patterns)


@inlined
def flip_in_patterns(patterns: Any, site: Any, flips: Any) -> None:
    """Change one site's bit of the patterns, in the lanes of the mask `flips`."""
    quartet, bit = site // _QUARTET, 1 << site % _QUARTET
    if _BY_GROUPS:
        of_group = view(patterns, 0, zeros(np.uint32, 64))
        old = of_group[site // GROUP]
        of_group[site // GROUP] = where(flips, old ^ (bit << 8 * (quartet % _QUARTETS_IN_GROUP)), old)
    else:
        of_quartet = view(patterns, 0, zeros(np.uint8, 64))
        of_quartet[quartet] = where(flips, of_quartet[quartet] ^ bit, of_quartet[quartet])


@inlined
def read_patterns(words: Any, patterns: Any) -> None:
    """Fill in the `patterns` of one state, in the order in which this processor reads them."""
    n = (words.size - FIRST_SITE) // 2
    all_down = zeros(np.uint32, 64) + (0x30201000 if _BY_GROUPS else 0)
    for group in range(groups_of(n)):
        view(patterns, 0, all_down)[group] = all_down
    for site in range(n):
        flip_in_patterns(patterns, site, words[FIRST_SITE + 2 * site])
