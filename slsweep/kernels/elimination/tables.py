"""Bucket elimination (Dechter) for sites z in {0, 1}, whose log weight has a term for each site and for each edge.

Sites are named by the step at which they are eliminated. One pass in log space gives, for each site, its probability
given its separator. The measure is the product of those conditionals, so every later pass works with probabilities,
which cannot overflow.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from slsweep.kernels.jit import inlined, kernel
from slsweep.kernels.simd.random import draw_uniforms
from slsweep.kernels.simd.vectors import view, zeros

u64 = np.uint64
ONE = u64(1)


class Buckets(NamedTuple):
    """The tree of an elimination order, as arrays with an entry for each step.

    The separator of a step is `members[starts[step]:starts[step + 1]]`, in rising order. A state of it is a number
    with one bit for each member. `conflicts` holds, for each member, the lower bits that it excludes. The table of a
    step has a row for each of its `sizes[step]` feasible states, in rising order, and begins at `rows[step]`.

    The children of a step are `first_child[step]`, that child's `sibling`, and so on until -1. A child's map begins at
    `map_starts[child]`. For each row of the parent's table it gives the row of the child's table where the parent's
    site is 0. That site is the child's lowest bit, so where it is 1 the next row applies. If 1 is infeasible, the next
    row belongs to another state, and is used only with the weight 0.

    A message that is needed only briefly lies at `slots[step]` of a buffer whose length is `slots[-1]`.
    """

    sizes: Any
    rows: Any
    starts: Any
    members: Any
    conflicts: Any
    first_child: Any
    sibling: Any
    map_starts: Any
    slots: Any


@inlined
def _sums_over_states(tree: Any, step: int, base: float, terms: Any, states: Any, sums: Any) -> None:
    """For each row of a step's table, `base` plus the `terms` of the members that are 1. `states` is scratch."""
    states[0] = 0
    sums[0] = base
    count = ONE
    for bit in range(tree.starts[step + 1] - tree.starts[step]):
        conflict = tree.conflicts[tree.starts[step] + bit]
        term = terms[bit]
        end = count
        for row in range(count):
            states[end] = states[u64(row)] | 1 << bit
            sums[end] = sums[u64(row)] + term
            end += u64(states[u64(row)] & conflict == 0)
        count = end


@kernel
def child_maps(tree: Any) -> Any:
    """The maps that `Buckets` describes."""
    maps = np.empty(tree.map_starts[-1], np.int32)
    largest = tree.sizes.max() + 1
    states = np.empty(largest, np.int64)
    wanted = np.empty(largest)
    held = np.empty(largest)
    powers = 2.0 ** np.arange(64)
    terms = np.empty(64)
    for child in range(tree.sizes.size):
        first, last = tree.starts[child], tree.starts[child + 1]
        if first == last:
            continue
        parent = tree.members[first]
        shared = first + 1
        for bit in range(tree.starts[parent + 1] - tree.starts[parent]):
            terms[bit] = 0.0
            if shared < last and tree.members[shared] == tree.members[tree.starts[parent] + bit]:
                terms[bit] = powers[shared - first]
                shared += 1
        _sums_over_states(tree, parent, 0.0, terms, states, wanted)
        own = maps[tree.map_starts[child] : tree.map_starts[child + 1]]
        if tree.sizes[child] == 1 << (last - first):  # every state is feasible, and so is its own row
            for row in range(own.size):
                own[row] = wanted[row]
            continue
        _sums_over_states(tree, child, 0.0, powers, states, held)
        held[tree.sizes[child]] = np.inf
        found = 0
        for row in range(own.size):
            # The row sought is usually one of the next two.
            found += held[found] < wanted[row]
            found += held[found] < wanted[row]
            if held[found] != wanted[row]:
                found = np.searchsorted(held[: tree.sizes[child]], wanted[row])
            own[row] = found
    return maps


@inlined
def _chances(conditional: float) -> tuple[float, float]:
    """The probabilities of 0 and of 1. The smaller is stored, to keep its digits, with a minus sign if it is of 0."""
    if math.copysign(1.0, conditional) < 0:
        return -conditional, 1 + conditional
    return 1 - conditional, conditional


@inlined
def _add_children(tree: Any, maps: Any, step: int, messages: Any, lower: Any, upper: Any) -> None:
    """Add the children's messages to each row of `lower`, for the site's value 0, and of `upper`, for 1."""
    child = tree.first_child[step]
    while child >= 0:
        rows = maps[tree.map_starts[child] :]
        message = messages[tree.slots[child] :]
        for row in range(tree.sizes[step]):
            lower[row] += message[u64(rows[row])]
            upper[row] += message[u64(rows[row]) + ONE]
        child = tree.sibling[child]


@kernel
def eliminate(tree: Any, maps: Any, singles: Any, pairs: Any, conditionals: Any) -> float:
    """Fill `conditionals`, and return log Z for the log weight Σ singles·z + Σ pairs·z·z'.

    `pairs` has an entry for each member of each separator, which is -inf where the two sites exclude each other.
    """
    largest = tree.sizes.max() + 1
    states = np.empty(largest, np.int64)
    lower = np.empty(largest)
    upper = np.empty(largest)
    messages = np.zeros(tree.slots[-1])
    shifts = np.empty(singles.size)
    for step in range(singles.size):
        _sums_over_states(tree, step, singles[step], pairs[tree.starts[step] :], states, upper)
        lower[: tree.sizes[step]] = 0.0
        _add_children(tree, maps, step, messages, lower, upper)
        message = messages[tree.slots[step] :]
        table = conditionals[tree.rows[step] :]
        for row in range(tree.sizes[step]):
            odds = math.exp(-abs(upper[row] - lower[row]))
            table[row] = math.copysign(odds / (1 + odds), lower[row] - upper[row])
            message[row] = max(lower[row], upper[row]) + math.log1p(odds)
        # Messages are kept near 0, so that their rounding errors do not grow with the number of sites.
        shifts[step] = message[0]
        for row in range(tree.sizes[step]):
            message[row] -= shifts[step]
    return shifts.sum()


@kernel
def mean_and_variance(tree: Any, maps: Any, conditionals: Any, singles: Any, pairs: Any) -> tuple[float, float]:
    """The moments of Σ singles·z + Σ pairs·z·z'.

    A message holds the mean and the variance of the terms below a step, given its separator. By the law of total
    variance, nothing is ever subtracted from a variance.
    """
    largest = tree.sizes.max() + 1
    states = np.empty(largest, np.int64)
    work = np.empty((4, largest))
    lower, upper, lower_variance, upper_variance = work[0], work[1], work[2], work[3]
    means = np.zeros(tree.slots[-1])
    variances = np.zeros(tree.slots[-1])
    mean = 0.0
    variance = 0.0
    for step in range(singles.size):
        work[:, : tree.sizes[step]] = 0.0
        _sums_over_states(tree, step, singles[step], pairs[tree.starts[step] :], states, upper)
        _add_children(tree, maps, step, means, lower, upper)
        _add_children(tree, maps, step, variances, lower_variance, upper_variance)
        slot = tree.slots[step]
        for row in range(tree.sizes[step]):
            zero, one = _chances(conditionals[tree.rows[step] + row])
            means[slot + row] = zero * lower[row] + one * upper[row]
            within = zero * lower_variance[row] + one * upper_variance[row]
            variances[slot + row] = within + zero * one * (upper[row] - lower[row]) ** 2
        if tree.starts[step] == tree.starts[step + 1]:
            mean += means[slot]
            variance += variances[slot]
    return mean, variance


@inlined
def _open_step(tree: Any, step: int, laws: Any) -> None:
    """Prepare a step of a downward pass: a root's empty separator has probability 1, and the children start at 0."""
    if tree.starts[step] == tree.starts[step + 1]:
        laws[tree.slots[step]] = 1.0
    child = tree.first_child[step]
    while child >= 0:
        for row in range(tree.sizes[child]):
            laws[tree.slots[child] + row] = 0.0
        child = tree.sibling[child]


@kernel
def site_marginals(tree: Any, maps: Any, conditionals: Any) -> Any:
    """The probabilities that each site is 0 and 1, as (step, 2). Each keeps its relative accuracy."""
    marginals = np.empty((tree.sizes.size, 2))
    laws = np.zeros(tree.slots[-1])
    for step in range(tree.sizes.size - 1, -1, -1):
        _open_step(tree, step, laws)
        zeros_total = 0.0
        ones_total = 0.0
        for row in range(tree.sizes[step]):
            zero, one = _chances(conditionals[u64(tree.rows[step] + row)])
            law = laws[u64(tree.slots[step] + row)]
            zeros_total += law * zero
            ones_total += law * one
            child = tree.first_child[step]
            while child >= 0:
                place = u64(tree.slots[child] + maps[u64(tree.map_starts[child] + row)])
                laws[place] += law * zero
                laws[place + ONE] += law * one
                child = tree.sibling[child]
        marginals[step, 0] = zeros_total / (zeros_total + ones_total)
        marginals[step, 1] = ones_total / (zeros_total + ones_total)
    return marginals


@inlined
def _means_below(tree: Any, maps: Any, step: int, row: int, below: Any, lower: Any, upper: Any) -> Any:
    """`lower` and `upper` plus the children's conditional means, where the step's site is 0 and where it is 1."""
    child = tree.first_child[step]
    while child >= 0:
        place = u64(tree.rows[child] + maps[u64(tree.map_starts[child] + row)])
        lower = lower + below[place]
        upper = upper + below[place + ONE]
        child = tree.sibling[child]
    return lower, upper


@kernel
def marked_products(
    tree: Any, maps: Any, conditionals: Any, marked: Any, width: Any, vectors: Any, room: Any, products: Any
) -> None:
    """Write E[d_i·f] into `products` (step, column), where f = Σ_j vectors[j]·d_j, for len(width) columns at once.

    d_i indicates that site i has the value `marked[i]`. The upward pass leaves in `room` the mean of the part of f
    below each step, given its separator. The downward pass carries the law of each separator, and that law times the
    mean of the rest of f. `room` has a row for each row of the tables, and one more, all finite.
    """
    none = zeros(np.float64, width)
    below = view(room, 0, none)
    own = view(vectors, 0, none)
    results = view(products, 0, none)
    for step in range(marked.size):
        at_one = own[step] * marked[step]
        at_zero = own[step] - at_one
        for row in range(tree.sizes[step]):
            zero, one = _chances(conditionals[u64(tree.rows[step] + row)])
            lower, upper = _means_below(tree, maps, step, row, below, at_zero, at_one)
            below[tree.rows[step] + row] = lower * zero + upper * one
    laws = np.zeros(tree.slots[-1])
    rest_room = np.zeros((tree.slots[-1], len(width)))
    rest = view(rest_room, 0, none)
    # Each connected piece sees the others as a constant.
    whole = none
    for step in range(marked.size):
        if tree.starts[step] == tree.starts[step + 1]:
            whole = whole + below[tree.rows[step]]
    for step in range(marked.size - 1, -1, -1):
        _open_step(tree, step, laws)
        if tree.starts[step] == tree.starts[step + 1]:
            rest[tree.slots[step]] = whole - below[tree.rows[step]]
        child = tree.first_child[step]
        while child >= 0:
            rest_room[tree.slots[child] : tree.slots[child] + tree.sizes[child]] = 0.0
            child = tree.sibling[child]
        at_one = own[step] * marked[step]
        at_zero = own[step] - at_one
        result = none
        for row in range(tree.sizes[step]):
            zero, one = _chances(conditionals[u64(tree.rows[step] + row)])
            law = laws[u64(tree.slots[step] + row)]
            lower, upper = _means_below(tree, maps, step, row, below, at_zero, at_one)
            lower = (lower * law + rest[tree.slots[step] + row]) * zero
            upper = (upper * law + rest[tree.slots[step] + row]) * one
            result = result + (upper if marked[step] else lower)
            child = tree.first_child[step]
            while child >= 0:
                place = maps[u64(tree.map_starts[child] + row)]
                slot = u64(tree.slots[child] + place)
                laws[slot] += law * zero
                laws[slot + ONE] += law * one
                rest[slot] = rest[slot] + (lower - below[tree.rows[child] + place] * (law * zero))
                rest[slot + ONE] = rest[slot + ONE] + (upper - below[tree.rows[child] + place + 1] * (law * one))
                child = tree.sibling[child]
        results[step] = result
    rest_room[0, 0] = 0.0  # a view does not keep its array alive, so the array is used once more


@kernel
def draw_states(tree: Any, maps: Any, conditionals: Any, order: Any, random: Any, bits: Any) -> None:
    """Fill packed states (batch, site, limb) with independent samples, each site drawn given its separator."""
    n = order.size
    rows = np.zeros((n, 64), np.int32)
    uniforms = np.empty(64)
    for batch in range(bits.shape[0]):
        for limb in range(bits.shape[2]):
            for step in range(n - 1, -1, -1):
                if tree.starts[step] < tree.starts[step + 1]:
                    parent = tree.members[tree.starts[step]]
                    above = bits[batch, order[parent], limb]
                    own_map = maps[tree.map_starts[step] :]
                    for lane in range(64):
                        rows[step, lane] = own_map[u64(rows[parent, lane])] + np.int32(above >> u64(lane) & ONE)
                draw_uniforms(random, uniforms)
                table = conditionals[tree.rows[step] :]
                word = u64(0)
                for lane in range(64):
                    conditional = table[u64(rows[step, lane])]
                    value = (uniforms[lane] < abs(conditional)) != (math.copysign(1.0, conditional) < 0)
                    word |= u64(value) << u64(lane)
                bits[batch, order[step], limb] = word
