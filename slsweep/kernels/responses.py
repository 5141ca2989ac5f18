"""Sparse algebra for the linear response of a posterior. A matrix is the `starts`, `columns` and `values` of CSR."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import reordered_kernel

_MOST_ITERATIONS = 300
u64 = np.uint64


@reordered_kernel
def edge_products(starts: Any, columns: Any, left: Any, right: Any, products: Any) -> None:
    """The entries of left·rightᵀ + right·leftᵀ that the matrix has."""
    for row in range(starts.size - 1):
        own_left, own_right = left[row], right[row]
        for entry in range(starts[row], starts[row + 1]):
            other_left, other_right, total = left[columns[entry]], right[columns[entry]], np.float32(0)
            for k in range(own_left.size):
                total += own_left[k] * other_right[k] + own_right[k] * other_left[k]
            products[entry] = total


@reordered_kernel
def solve_unit(starts: Any, columns: Any, values: Any, given: Any, found: Any, room: Any) -> bool:
    """Solve (I - matrix)·found = given by conjugate gradients. False unless that is safely positive definite."""
    rest, direction, image, n, size = room[0], room[1], room[2], given.size, 0.0
    for k in range(n):
        found[k], rest[k], direction[k] = 0.0, given[k], given[k]
        size += given[k] * given[k]
    enough = 1e-11 * size
    for _ in range(_MOST_ITERATIONS):
        if size <= enough:
            return True
        curvature = 0.0
        for row in range(n):
            total, entry, last = direction[row], u64(starts[row]), u64(starts[row + 1])
            while entry < last:
                total -= values[entry] * direction[u64(columns[entry])]
                entry += u64(1)
            image[row] = total
            curvature += total * direction[row]
        if not curvature > 0:
            break
        step, before, size = size / curvature, size, 0.0
        for k in range(n):
            found[k] += step * direction[k]
            rest[k] -= step * image[k]
            size += rest[k] * rest[k]
        for k in range(n):
            direction[k] = rest[k] + size / before * direction[k]
    return False
