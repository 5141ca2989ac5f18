"""Elimination orders, and the tables that an order needs. Graphs are given by the `indptr` and `indices` of CSR."""

import heapq
from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined, kernel

# A state of a separator is a whole number with a bit for each site, which a double must hold exactly.
MOST_MEMBERS = 52
MOST_STAGES = 1 << 19
_RANK_BITS = (1 << 27) - 1


@inlined
def _edge(a: int, b: int) -> int:
    return (min(a, b) << 32) + max(a, b)


@kernel
def greedy_order(indptr: Any, indices: Any, stages: Any, ties: Any, by_fill: bool, widest: int) -> Any:
    """Always eliminate the site with the fewest neighbours or, `by_fill`, the one that adds the fewest new edges.

    Sites of an earlier stage go first, and among equals the one that comes first in `ties`. The order is cut short
    once every site that is left has more than `widest` neighbours.
    """
    n = ties.size
    rank = np.empty(n, np.int64)
    degree = np.empty(n, np.int64)
    # Each site's neighbours are a linked list, which starts at `first[site]`.
    first = np.full(n, -1)
    target = [0]
    following = [-1]
    edges = {-1}
    for site in range(n):
        rank[ties[site]] = site
        degree[site] = indptr[site + 1] - indptr[site]
        for entry in range(indptr[site], indptr[site + 1]):
            target.append(indices[entry])
            following.append(first[site])
            first[site] = len(target) - 1
            edges.add(_edge(site, np.int64(indices[entry])))
    eliminated = np.zeros(n, np.bool_)

    def list_neighbours(site: int, found: Any) -> None:
        """Also unlinks the neighbours that have been eliminated."""
        link = first[site]
        first[site] = -1
        count = 0
        while link >= 0:
            after = following[link]
            if not eliminated[target[link]]:
                found[count] = target[link]
                count += 1
                following[link] = first[site]
                first[site] = link
            link = after

    order = np.empty(n, np.int64)
    keys = np.full(n, -1)
    heap = [0][:0]
    changed = np.arange(max(n, widest))
    around = np.empty(widest, np.int64)
    count = n
    for step in range(n):
        for site in changed[:count]:
            keys[site] = -1
            if degree[site] <= widest:
                fill = 0
                if by_fill:
                    list_neighbours(site, around)
                    for i in range(degree[site]):
                        for j in range(i):
                            fill += _edge(around[i], around[j]) not in edges
                # One number sorts by all four criteria: 19 bits of stage, 11 of fill, 6 of degree and 27 of rank.
                keys[site] = (stages[site] << 44) + (fill << 33) + (degree[site] << 27) + rank[site]
                heapq.heappush(heap, keys[site])
        chosen = -1
        while heap and chosen < 0:
            key = heapq.heappop(heap)
            if keys[ties[key & _RANK_BITS]] == key:  # otherwise the entry is out of date
                chosen = ties[key & _RANK_BITS]
        if chosen < 0:
            return order[:step]
        order[step] = chosen
        eliminated[chosen] = True
        keys[chosen] = -1
        count = degree[chosen]
        list_neighbours(chosen, changed)
        for i in range(count):
            degree[changed[i]] -= 1
            for j in range(i):
                if _edge(changed[i], changed[j]) not in edges:
                    edges.add(_edge(changed[i], changed[j]))
                    for site, other in ((changed[i], changed[j]), (changed[j], changed[i])):
                        target.append(other)
                        following.append(first[site])
                        first[site] = len(target) - 1
                        degree[site] += 1
    return order


@inlined
def _count_bits(mask: int) -> int:
    count = 0
    while mask:
        mask &= mask - 1
        count += 1
    return count


@inlined
def _independent_sets(adjacent: Any, size: int, most: float, pending: Any) -> float:
    """Count the independent sets of a small graph by branching on its busiest site. It may stop above `most`."""
    total = 0.0
    pending[0] = (1 << size) - 1
    depth = 1
    while depth and total <= most:
        depth -= 1
        left = pending[depth]
        busiest = 0
        degree = 0
        for site in range(size):
            if left >> site & 1 and _count_bits(adjacent[site] & left) > degree:
                busiest = site
                degree = _count_bits(adjacent[site] & left)
        if degree:
            pending[depth] = left & ~(1 << busiest) & ~adjacent[busiest]
            pending[depth + 1] = left & ~(1 << busiest)
            depth += 2
        else:
            total += 1 << _count_bits(left)
    return total


@kernel
def separators(indptr: Any, indices: Any, order: Any, exclusive: bool, most_work: float) -> Any:
    """Find what each step of an order depends on. Sites are named by their step, that is, their place in `order`.

    The separator of a step is the set of later sites that are adjacent to it or to the sites below it in the tree.
    The first of them is its parent. Where neighbours are `exclusive`, only independent sets count as its states.

    Returns the work, which is inf beyond `most_work`, and the arrays that `tables.Buckets` describes.
    """
    n = order.size
    step_of = np.empty(n, np.int64)
    for step in range(n):
        step_of[order[step]] = step
    # The CSR entries that lead to later sites, listed again so that a hub is not scanned for each of its neighbours.
    later_starts = np.zeros(n + 1, np.int64)
    later = np.empty(indices.size, np.int64)
    starts = np.zeros(n + 1, np.int64)
    sizes = np.zeros(n, np.int64)
    first_child = np.full(n, -1)
    sibling = np.full(n, -1)
    for step in range(n):
        later_starts[step + 1] = later_starts[step]
        for entry in range(indptr[order[step]], indptr[order[step] + 1]):
            if step_of[indices[entry]] > step:
                later[later_starts[step + 1]] = entry
                later_starts[step + 1] += 1
    members = [0][:0]
    entries = [0][:0]
    conflicts = [0][:0]
    seen_at = np.full(n, -1)
    entry_to = np.empty(n, np.int64)
    bit_of = np.empty(n, np.int64)
    found = np.empty(n, np.int64)
    adjacent = np.empty(MOST_MEMBERS, np.int64)
    pending = np.empty(MOST_MEMBERS + 2, np.int64)
    work = 0.0
    for step in range(n):
        count = 0
        seen_at[step] = step
        for entry in later[later_starts[step] : later_starts[step + 1]]:
            found[count] = step_of[indices[entry]]
            seen_at[found[count]] = step
            entry_to[found[count]] = entry
            count += 1
        children = 0
        child = first_child[step]
        while child >= 0:
            for k in range(starts[child], starts[child + 1]):
                if seen_at[members[k]] != step:
                    seen_at[members[k]] = step
                    entry_to[members[k]] = -1
                    found[count] = members[k]
                    count += 1
            children += 1
            child = sibling[child]
        if count > MOST_MEMBERS:
            work = np.inf
            break
        for i in range(count):  # an insertion sort, since the list is short and nearly sorted
            j = i
            while j and found[j - 1] > found[j]:
                found[j - 1], found[j] = found[j], found[j - 1]
                j -= 1
        for bit in range(count):
            bit_of[found[bit]] = bit
            adjacent[bit] = 0
        for bit in range(count if exclusive else 0):
            for entry in later[later_starts[found[bit]] : later_starts[found[bit] + 1]]:
                other = step_of[indices[entry]]
                if seen_at[other] == step:
                    adjacent[bit] |= 1 << bit_of[other]
                    adjacent[bit_of[other]] |= 1 << bit
        states = _independent_sets(adjacent, count, most_work - work, pending)
        work += states * max(children, 1)
        if work > most_work:
            work = np.inf
            break
        sizes[step] = states
        starts[step + 1] = starts[step] + count
        for bit in range(count):
            members.append(found[bit])
            entries.append(entry_to[found[bit]])
            conflicts.append(adjacent[bit] & ((1 << bit) - 1))
        if count:
            sibling[step] = first_child[found[0]]
            first_child[found[0]] = step
    return work, sizes, starts, np.array(members), np.array(entries), np.array(conflicts), first_child, sibling


@kernel
def message_slots(sizes: Any, first_child: Any, sibling: Any) -> Any:
    """Place each step's message in one buffer, reusing the room of the messages that their parents have consumed.

    Returns where each starts, and then the buffer's length.
    """
    slots = np.empty(sizes.size + 1, np.int64)
    # Room comes in powers of two. For each power, the steps whose room is free are a linked list.
    power = np.zeros(sizes.size, np.int64)
    first_free = np.full(64, -1)
    next_free = np.empty(sizes.size, np.int64)
    length = 0
    for step in range(sizes.size):
        while 1 << power[step] < sizes[step]:
            power[step] += 1
        free = first_free[power[step]]
        if free >= 0:
            slots[step] = slots[free]
            first_free[power[step]] = next_free[free]
        else:
            slots[step] = length
            length += 1 << power[step]
        child = first_child[step]
        while child >= 0:
            next_free[child] = first_free[power[child]]
            first_free[power[child]] = child
            child = sibling[child]
    slots[-1] = length + 1
    return slots
