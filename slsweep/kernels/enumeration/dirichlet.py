"""The Dirichlet forms of a reversible chain that is given by its edges, with their gradients.

A function f is given by `roots`, the square roots of the law ν = f·μ. Edge k joins `tails[k]` to `heads[k]`, and the
chain crosses it at the rates `forward[k]` and `backward[k]`.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import kernel


@kernel
def root_form(roots: Any, tails: Any, heads: Any, forward: Any, backward: Any) -> Any:
    """E(√f, √f), and its gradient in the `roots`."""
    total, gradient = 0.0, np.zeros(roots.size)
    for k in range(tails.size):
        x, y, out, back = tails[k], heads[k], np.sqrt(forward[k]), np.sqrt(backward[k])
        difference = roots[x] * out - roots[y] * back
        total += difference * difference
        gradient[x] += 2 * difference * out
        gradient[y] -= 2 * difference * back
    return total, gradient


@kernel
def entropy_form(roots: Any, log_f: Any, tails: Any, heads: Any, forward: Any, backward: Any) -> Any:
    """E(f, log f), and its gradient in the `roots`."""
    total, rises, flows = 0.0, np.zeros(roots.size), np.zeros(roots.size)
    for k in range(tails.size):
        x, y = tails[k], heads[k]
        flow, rise = roots[x] ** 2 * forward[k] - roots[y] ** 2 * backward[k], log_f[x] - log_f[y]
        total += abs(flow * rise)  # the two have one sign, unless rounding decides it
        rises[x] += forward[k] * rise
        rises[y] -= backward[k] * rise
        flows[x] += flow
        flows[y] -= flow
    return total, 2 * (roots * rises + flows / roots)
