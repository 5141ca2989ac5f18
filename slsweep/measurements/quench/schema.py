"""The keys of `[quench]`, and the variables that it stores."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from slsweep.dynamics import DynamicsSettings
from slsweep.schema.section import ISING_FAMILIES, SPIN_FAMILIES, Planners, Section
from slsweep.schema.values import Count, Many, Number, Word
from slsweep.schema.variables import Variable

_TIME = ("time",)
_MEANS = (
    Variable("quench_energy", "energy per site", "coupling", _TIME, families=ISING_FAMILIES),
    Variable("quench_magnetization", "signed magnetisation per site", dims=_TIME, families=ISING_FAMILIES),
    Variable("quench_density", "fraction of sites occupied", dims=_TIME, families=("hardcore",)),
    Variable("quench_order", "mean size of the order parameter", dims=_TIME),
    Variable("quench_memory", "overlap with the state at the waiting time", dims=("waiting_time", "time")),
)
VARIABLES = tuple(variable for mean in _MEANS for variable in mean.with_error())

_Times = Many[Annotated[Number, Field(ge=0)]]


class Quench(DynamicsSettings, Section):
    """Follow the energy, the magnetisation and the order in time from a named start, and the two-time memory.

    The memory is C(t_w + t, t_w), the mean of s_i(t_w + t)·s_i(t_w) over the sites, for each waiting time t_w and each
    time t. Every value is a mean over many chains, with a standard error from independent batches of them.

    References
    ----------
    Glauber, for the closed form on the ring.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 256), beta=0.3)
    >>> found = slsweep.measure.quench(ring, start="plus", times=[0, 1, 2], seed=1)
    >>> found.quench_magnetization.sel(dynamics="glauber").round(1).values.tolist()
    [1.0, 0.6, 0.4]
    """

    name: ClassVar[str] = "quench"
    stored: ClassVar[tuple[Variable, ...]] = VARIABLES

    start: Word[Literal["random", "plus", "minus"]] = Field("random", description="Where every chain starts.")
    times: _Times = Field(
        (0.0, *(2.0**k for k in range(11))), description="The times at which the means are taken, in sweeps."
    )
    waiting_times: _Times = Field((0.0, 4.0, 16.0, 64.0), description="The waiting times of the memory, in sweeps.")
    chains: Count = Field(4096, ge=8, description="The number of chains, which is rounded up to fill equal batches.")

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        """Reject the exact method, and times that need more sweeps than `max_sweeps` allows."""
        if self.method == "exact":
            raise ValueError('method = "exact": a quench is always sampled')
        if (last := max(self.times) + max(self.waiting_times)) > self.max_sweeps:
            raise ValueError(
                f"the last waiting time and the last time need {last:g} sweeps, and max_sweeps is {self.max_sweeps}; "
                "raise max_sweeps"
            )
        return self

    def planners(self) -> Planners:
        """Return, for each family of models, the function that sets up its measurement. Importing it loads numba."""
        from slsweep.measurements.quench.sampled import plan

        return dict.fromkeys(SPIN_FAMILIES, plan)

    def coords(self) -> dict[str, tuple]:
        """Return the labels along this section's own dimensions: the times, and the waiting times of the memory."""
        return {"waiting_time": tuple(sorted(self.waiting_times)), "time": tuple(sorted(self.times))}
