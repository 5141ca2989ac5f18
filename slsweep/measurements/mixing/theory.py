"""What is known of each dynamics without running it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from slsweep import bounds, exact
from slsweep.chains import Dynamics
from slsweep.limits import EXACT_MAGNETIZATION_CURVE_SITES, EXACT_NAMED_CURVE_SITES, EXACT_WORST_CURVE_SITES
from slsweep.measurements.mixing.exact import from_magnetization
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.protocol import Result

QUICK_GLAUBER_SITES, QUICK_SECONDS = 16, 10


@dataclass(frozen=True)
class Theory:
    """One reversible chain, with no negative eigenvalue, on one model. Making this computes nothing.

    `transition` gives exact gaps and curves, where the model is small enough, and `auto` uses it if it is `quick`.
    A `closed_form` is the whole result at any size. `seconds` and `memory` forecast either. `theorems` must be about
    this very chain. The bounding pair of a `monotone` chain meets soon after the chain has mixed. A
    `flip_equivariant` chain treats x and -x alike wherever the model does.
    """

    transition: Callable[[], exact.Transition] | None = None
    quick: bool = True
    closed_form: Callable[[], Result] | None = None
    seconds: float = 0.01
    memory: float = 0
    theorems: Callable[[], Iterable[bounds.Bound]] = tuple
    monotone: bool = False
    flip_equivariant: bool = False

    def log_gap(self) -> float:
        return math.log(exact.gap_of(self.transition())) if self.transition else math.nan


def glauber(dynamics: Dynamics, settings: Mixing) -> Theory:
    model, n = dynamics.model, dynamics.model.n
    closed_form, states = None, 2 ** min(n, EXACT_NAMED_CURVE_SITES)
    seconds = 0.005 + (2e-6 * states**2 if n <= EXACT_WORST_CURVE_SITES else 2e-5 * states)
    memory = min(500 * states**2, 1e9)
    if exact.by_magnetization(model) and n > EXACT_WORST_CURVE_SITES:
        closed_form = partial(from_magnetization, model, settings)
        seconds, memory = 0.02 + 3 * min(n / EXACT_MAGNETIZATION_CURVE_SITES, 1) ** 2, 400 * n
    return Theory(
        transition=partial(exact.GlauberTransition, model) if n <= EXACT_NAMED_CURVE_SITES else None,
        quick=n <= QUICK_GLAUBER_SITES,
        closed_form=closed_form,
        seconds=seconds,
        memory=memory,
        theorems=lambda: bounds.theorems(model).values(),
        monotone=model.monotone_signs is not None,
        flip_equivariant=True,
    )


def declared(dynamics: Dynamics, settings: Mixing) -> Theory:
    """What a dynamics says of itself."""
    seconds = dynamics.transition_seconds
    return Theory(
        transition=dynamics.transition if math.isfinite(seconds) else None,
        quick=seconds <= QUICK_SECONDS,
        seconds=seconds + 0.3,
        memory=5e8,
        theorems=lambda: [bound] if (bound := dynamics.theorem()) else [],
        monotone=dynamics.model.monotone_signs is not None,
        flip_equivariant=settings.dynamics[0] != "field",
    )


def theory_of(dynamics: Dynamics, settings: Mixing) -> Theory:
    return (glauber if settings.dynamics[0] == "glauber" else declared)(dynamics, settings)
