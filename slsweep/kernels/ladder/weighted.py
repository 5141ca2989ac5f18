"""Ordered sweeps of Ising models with real couplings, with a temperature for each lane. See `rules` for the layout.

The rule is Metropolis's: a spin s in the local field h flips with the chance PROPOSED · min(1, exp(-2βsh)). The fields
are summed in single precision, which decides nearly every lane. A lane that the rounding could change gets its field
in double precision, as `glauber.heat_bath` explains, so the rule is exact.

The three kernels differ only in how they find the fields: from lists of neighbours, from tables of a dense matrix, or
from the magnetisation where all pairs have one coupling. None of them reads or writes the negated words.
"""

from typing import Any, NamedTuple

import numpy as np

from slsweep.kernels.glauber.dense import exact_field
from slsweep.kernels.glauber.heat_bath import GENERATOR_LIMBS, draw_cells, rest_of_uniform
from slsweep.kernels.jit import hot_kernel, inlined
from slsweep.kernels.ladder.quartets import (
    GROUP_OFFSET,
    TABLE_BYTES,
    QuartetTables,
    flip_in_patterns,
    groups_of,
    read_patterns,
    sum_tables,
)
from slsweep.kernels.ladder.rules import FIRST_SITE, PROPOSED
from slsweep.kernels.simd.random import close_generator, open_generator, random_word
from slsweep.kernels.simd.vectors import convert, lowest_bit, reinterpret, scratch, view, where, zeros

u64 = np.uint64
_ONE = u64(1)
_PROPOSED_CELLS = PROPOSED * 2**16  # a whole number, so no cell is split
_LOG2_E = 1 / np.log(2)
_MANTISSA_BITS, _BITS_OF_ONE = 2**23 - 1, 127 << 23  # of a float in single precision
_SERIES_CONSTANT = -2.51285718 - 127 - np.log2(_PROPOSED_CELLS)

LOG2_ERROR = 1.25e-4
"""The error of the polynomial for log₂, which is 9·10⁻⁵, and the roundings to single precision around it."""


class Temperatures(NamedTuple):
    """The inverse temperatures of a ladder, in the forms that the kernels need."""

    betas: Any
    """The β of each chain, as (part, lane)."""
    log2_factors: Any
    """-2β/log 2 in single precision, as (part, lane). Times s·h it is log₂ of the ratio of weights for a flip."""
    error_factors: Any
    """For each part, a bound on the error of the logarithm of that ratio, for a unit error in h."""


class SparseRule(NamedTuple):
    """The couplings as lists of neighbours. `starts` marks each site's range of the next three arrays."""

    starts: Any
    neighbours: Any
    couplings: Any
    twice_rounded: Any
    """Twice the couplings, in single precision."""
    fields: Any
    site_terms: Any
    """Each site's local field when all its neighbours are -1, and a bound on the rounding error of that field."""
    temperatures: Temperatures


class DenseRule(NamedTuple):
    """The couplings as a matrix."""

    tables: QuartetTables
    """The sums of its whole rows, to one digit."""
    errors: Any
    """For each site, a bound on the error of a local field that is found from those tables."""
    couplings: Any
    fields: Any
    temperatures: Temperatures


class CompleteRule(NamedTuple):
    """One coupling between all pairs of sites."""

    coupling: float
    fields: Any
    temperatures: Temperatures


@inlined
def _word_of(site: Any) -> Any:
    return u64(FIRST_SITE) + u64(site) + u64(site)


@inlined
def cell_limits(cells: Any) -> Any:
    """Return log₂(U/PROPOSED) at the top of each lane's cell, and a bound on how much lower it is at the bottom.

    The first is within LOG2_ERROR of the truth. It is the exponent of a float, plus a polynomial in the mantissa. The
    second is 1/(cell·log 2) or a little more. Negating a float's bits gives the chords of 1/x between the powers of 2,
    which lie above it, and gives a huge number for the cell 0.
    """
    bits = reinterpret(cells + 1, np.uint32)
    m = reinterpret(bits & _MANTISSA_BITS | _BITS_OF_ONE, np.float32)
    series = (((m * -0.08161622 + 0.64514513) * m - 2.1206818) * m + 4.07009766) * m + _SERIES_CONSTANT
    inverses = reinterpret(zeros(np.uint32, 64) + 2 * _BITS_OF_ONE - reinterpret(cells, np.uint32), np.float32)
    return convert(bits >> 23, np.float32) + series, inverses * _LOG2_E


@inlined
def _screen(local: Any, error: float, own: Any, temperatures: Temperatures, part: int, cells: Any) -> Any:
    """Return masks of the lanes that surely flip and of the unsure ones, from `local` fields with this `error`.

    A lane flips if U/PROPOSED is below both 1 and the ratio of the weights. The logarithm of U does not depend on the
    spins, so the processor can find it while the previous site is still being decided.
    """
    log2_error = error * temperatures.error_factors[part] * _LOG2_E + LOG2_ERROR
    if not log2_error < 1:
        return u64(0), ~u64(0)
    none = zeros(np.float32, 64)
    factors = view(temperatures.log2_factors, 0, none)[part]
    tops, heights = cell_limits(cells)
    margins = local * where(own, factors, none - factors) - tops
    proposed = cells < _PROPOSED_CELLS
    flips = margins > log2_error
    stays = margins + heights < -log2_error
    return proposed & flips, proposed & ~(flips | stays)


@inlined
def _settle(local: float, own: Any, temperatures: Temperatures, part: int, cells: Any, key: Any, lane: Any) -> Any:
    """Return a mask that holds one unsure lane if it flips, from its exact `local` field."""
    log_ratio = -2 * (temperatures.betas[part, lane] * (local if own >> lane & _ONE else -local))
    return u64(cells[lane] + rest_of_uniform(key + lane) < _PROPOSED_CELLS * np.exp(min(log_ratio, 0.0))) << lane


@hot_kernel
def sparse_sweeps(words: Any, state: Any, sweeps: int, rule: SparseRule, part: int) -> None:
    """Sweep one part of a ladder, and sum each site's field afresh over its neighbours."""
    starts, neighbours, couplings, twice_rounded, fields, site_terms, temperatures = rule
    generator = scratch(4, zeros(np.uint64, GENERATOR_LIMBS))
    open_generator(generator, state)
    key = random_word(generator)[0]
    for _ in range(sweeps):
        for site in range(u64(fields.size)):
            cells = draw_cells(generator)
            key += u64(64)
            entries = range(u64(starts[site]), u64(starts[site + _ONE]))
            local = zeros(np.float32, 64) + site_terms[site, 0]
            for entry in entries:
                local = where(words[neighbours[entry]], local + twice_rounded[entry], local)
            own = words[_word_of(site)]
            flips, unsure = _screen(local, site_terms[site, 1], own, temperatures, part, cells)
            while unsure:
                lane = lowest_bit(unsure)
                exact = fields[site]
                for entry in entries:
                    exact += couplings[entry] if words[neighbours[entry]] >> lane & _ONE else -couplings[entry]
                flips |= _settle(exact, own, temperatures, part, cells, key, lane)
                unsure &= unsure - _ONE
            words[_word_of(site)] = own ^ flips
    close_generator(generator, state)


@hot_kernel
def complete_sweeps(words: Any, state: Any, sweeps: int, rule: CompleteRule, part: int) -> None:
    """Sweep one part of a ladder on the complete graph, where a site's field is J·(Σ of the other spins) + its own.

    The sum of the spins is a whole number below 2²⁴, so it is exact in single precision. The field then takes four
    roundings of 2⁻²⁴ and its product with β two more, and the bound on its error allows for eight.
    """
    coupling, fields, temperatures = rule
    n = fields.size
    generator = scratch(4, zeros(np.uint64, GENERATOR_LIMBS))
    open_generator(generator, state)
    key = random_word(generator)[0]
    total = zeros(np.float32, 64) - n
    for site in range(n):
        total = where(words[_word_of(site)], total + 2, total)
    for _ in range(sweeps):
        for site in range(u64(n)):
            cells = draw_cells(generator)
            key += u64(64)
            own = words[_word_of(site)]
            others = where(own, total - 1, total + 1)
            error = 2.0**-21 * (n * abs(coupling) + abs(fields[site]))
            flips, unsure = _screen(others * coupling + fields[site], error, own, temperatures, part, cells)
            while unsure:
                lane = lowest_bit(unsure)
                flips |= _settle(coupling * others[lane] + fields[site], own, temperatures, part, cells, key, lane)
                unsure &= unsure - _ONE
            words[_word_of(site)] = own ^ flips
            total = where(own ^ flips, others + 1, others - 1)
    close_generator(generator, state)


@hot_kernel
def dense_sweeps(words: Any, state: Any, sweeps: int, rule: DenseRule, part: int) -> None:
    """Sweep one part of a ladder with dense couplings, and look up each site's field as `quartets` explains."""
    (entries, steps, patterns), errors, couplings, fields, temperatures = rule
    spins = words[FIRST_SITE::2, None]
    read_patterns(words, patterns)
    groups = groups_of(fields.size)
    generator = scratch(4, zeros(np.uint64, GENERATOR_LIMBS))
    open_generator(generator, state)
    key = random_word(generator)[0]
    for _ in range(sweeps):
        for site in range(fields.size):
            cells = draw_cells(generator)
            key += u64(64)
            digits = convert(sum_tables(entries, TABLE_BYTES * groups * site, groups, patterns), np.float32)
            local = (digits - GROUP_OFFSET * groups) * steps[site] + fields[site]
            own = words[_word_of(site)]
            flips, unsure = _screen(local, errors[site], own, temperatures, part, cells)
            while unsure:
                lane = lowest_bit(unsure)
                exact = fields[site] + exact_field(couplings, spins, u64(site), 0, lane)
                flips |= _settle(exact, own, temperatures, part, cells, key, lane)
                unsure &= unsure - _ONE
            words[_word_of(site)] = own ^ flips
            flip_in_patterns(patterns, site, flips)
    close_generator(generator, state)
