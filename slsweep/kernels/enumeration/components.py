"""The pair moments of many small models at once, each by enumeration."""

from typing import Any

import numpy as np

from slsweep.kernels.jit import inlined, reordered_kernel
from slsweep.kernels.localization.pinnings import exp_below_one
from slsweep.kernels.simd.vectors import view, zeros


@inlined
def _add(first: Any, second: Any, sums: Any) -> None:
    for state in range(sums.size):
        sums[state] = first[state] + second[state]


@inlined
def _fill_logs(pairs: Any, singles: Any, logs: Any, local_fields: Any) -> None:
    """Write the log weight of every state into `logs`. `local_fields` is scratch space of half that size."""
    logs[0] = 0.0
    for site in range(singles.size):
        local_fields[0] = singles[site]
        for earlier in range(site):
            more, pair = local_fields[1 << earlier : 2 << earlier], pairs[site, earlier]
            for state in range(more.size):
                more[state] = local_fields[state] + pair
        _add(logs, local_fields, logs[1 << site : 2 << site])


@reordered_kernel
def departure_moments(pairs: Any, singles: Any) -> Any:
    """Each model's likeliest state, and the probability that sites i and j both differ from it.

    The log weight is Σ singles_i z_i + Σ_{j<i} pairs_ij z_i z_j, for z in {0, 1}ⁿ. The first axis runs over models.
    """
    count, n = singles.shape
    weights, away = np.zeros(max(1 << n, 64)), np.empty(1 << n >> 1)
    modes, both = np.empty((count, n), np.bool_), np.empty((count, n, n))
    wide = view(weights, 0, zeros(np.float64, 64))
    for model in range(count):
        _fill_logs(pairs[model], singles[model], weights, away)
        mode, top = 0, 0.0
        for state in range(1 << n):
            if weights[state] > top:
                mode, top = state, weights[state]
        for word in range(weights.size // 64):
            wide[word] = exp_below_one(wide[word] - top)
        for site in range(n - 1, -1, -1):
            half, modes[model, site] = 1 << site, mode >> site & 1
            rest = weights[half & ~mode :]
            for state in range(half):
                away[state] = rest[state]
            for other in range(site - 1, -1, -1):
                quarter, total = 1 << other, 0.0
                lower, upper, departed = away[:quarter], away[quarter:], away[quarter & ~mode :]
                for state in range(quarter):
                    total += departed[state]
                for state in range(quarter):
                    lower[state] += upper[state]
                both[model, site, other] = both[model, other, site] = total
            both[model, site, site], upper = away[0], weights[half:]
            for state in range(half):
                weights[state] += upper[state]
        for site in range(n):
            for other in range(n):
                both[model, site, other] /= weights[0]
    return modes, both
