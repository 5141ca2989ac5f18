"""A check on the relaxation time that needs no mode: no single site may remember for longer than it allows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from slsweep.measurements.mixing.runs import Run
from slsweep.measurements.mixing.spaces import States

# The lag, in rough relaxation times, and the chance that any site's limit is too high.
LAG_TIMES, RISK = 3, 1e-3


@dataclass
class Recall:
    """Stationary chains are compared once with their `earlier` states, at the step `due` or when they stop."""

    earlier: States | None
    since: int
    due: int
    time: float = 0
    """A lower confidence limit on the relaxation time in steps, from the site that remembers most."""

    @classmethod
    def start(cls, run: Run, time: float) -> "Recall":
        return cls(run.states.copy(), run.now, run.now + math.ceil(LAG_TIMES * time))

    def look(self, run: Run, last: bool) -> None:
        if self.earlier is None or not (last or run.now >= self.due):
            return
        before, after, changed = (
            np.bitwise_count(bits).sum(axis=2, dtype=np.float32)
            for bits in (self.earlier, run.states, self.earlier ^ run.states)
        )
        # As many lanes of each batch would differ at each site if the two states were independent.
        unrelated = before + after - 2 * before * after / run.lanes
        kept, total = unrelated - changed, unrelated.sum(axis=0)
        error = np.sqrt(np.maximum(run.batches * kept.var(axis=0, ddof=1), total))
        limits = (kept.sum(axis=0) + stdtrit(run.batches - 1, RISK / total.size) * error) / np.maximum(total, 1)
        strongest, self.earlier = float(limits.max()), None
        self.time = (run.now - self.since) / -math.log(strongest) if strongest > 0 else 0
