"""The state of a sampled `[mixing]` measurement."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.measurements.mixing.clock import Reals
from slsweep.measurements.mixing.lower import Descent
from slsweep.measurements.mixing.recall import Recall
from slsweep.measurements.mixing.relaxation import Series
from slsweep.measurements.mixing.search import Search
from slsweep.measurements.mixing.spaces import States
from slsweep.measurements.mixing.upper import Coupling


@dataclass
class Progress:
    """`stages` names those that have yet to end. Each fills in its own fields."""

    rng: np.random.Generator
    source: Any
    stages: list[str]
    log_gap: float = math.nan
    """The exact one, where that is cheap."""
    draws: list[States] = field(default_factory=list)
    directions: Reals = field(default_factory=lambda: np.zeros(0))
    """Those of the likely slow modes, until the search has them; then only the first."""
    starts: list[NDArray[Any]] = field(default_factory=list)
    """The candidates for the worst start."""
    search: Search | None = None
    reference: list[NDArray[np.float32]] = field(default_factory=list)
    """Equilibrium values (statistic, draw, chain). The statistics end with the overlap with each fixed start."""
    descents: list[Descent] = field(default_factory=list)
    """From the start that was asked for."""
    probes: list[Descent] = field(default_factory=list)
    """From the worst starts where another was asked for, to find modes that equilibrium hardly ever excites."""
    couplings: dict[str, Coupling] = field(default_factory=dict)
    series: Series | None = None
    recall: Recall | None = None
