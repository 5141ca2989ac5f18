"""The keys of `[equilibrium]`, and the variables that it stores."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, PrivateAttr, field_validator

from slsweep.errors import InputError
from slsweep.measurements.line_section import MANY_INSTANCES
from slsweep.measurements.names import check_names
from slsweep.schema.observables import VECTOR_DIM, Requests, length_of
from slsweep.schema.quantities import QUANTITIES, WINDOW_DIM, WINDOW_ENDS, WINDOWED
from slsweep.schema.section import SPIN_FAMILIES, Grouping, Planners, Section, Study
from slsweep.schema.values import Count, Many
from slsweep.schema.variables import SAMPLE_DIM, Variable, guarantee_of, sampler_of

VARIABLES = (
    *(variable for quantity in QUANTITIES for variable in quantity.variable.with_error()),
    *Variable("log_partition", "log partition function per site (if sampled, only with free_energy)").with_error(),
    *Variable("entropy", "entropy per site (if sampled, only with free_energy)", families=SPIN_FAMILIES).with_error(),
    *Variable(
        "order_histogram", "chance of each bin of the order's size", dims=("order_bin",), families=SPIN_FAMILIES
    ).with_error(),
    *Variable(
        "correlation", "correlation of spins along a lattice's axes", dims=("distance",), families=SPIN_FAMILIES
    ).with_error(),
    Variable("ess", "effective samples of the slowest monitored quantity"),
    Variable("rhat", "largest R-hat of the monitored quantities"),
    Variable("burn_in", "discarded part of each chain", "sweeps"),
    Variable("site_updates", "cost of the run over all its chains", "site updates"),
    sampler_of("equilibrium"),
    guarantee_of("equilibrium"),
)

# Spins are stored as ±1 in both families, so that 0, which fills an integer array, can only mean a missing state.
SPINS = Variable(
    "equilibrium_spins",
    "kept states: +1 is plus or occupied, and -1 is minus or empty",
    dims=(SAMPLE_DIM, "site_i"),
    dtype="int8",
)
POINTS = Variable("equilibrium_points", "kept states on R^d", dims=(SAMPLE_DIM, "site_i"), dtype="float64")

WINDOW_SERIES = tuple(
    replace(
        each.variable,
        name=f"window_{name}",
        long_name=f"{each.variable.long_name} in a time window",
        dims=(WINDOW_DIM,),
    )
    for name, each in WINDOWED.items()
)

_ON_REALS = ("mixture", "log_concave", "polytope")


class Equilibrium(Section):
    """Measure the energy, the order parameter, their fluctuations and any observables, with standard errors.

    Small models are enumerated, and narrow ones are solved by variable elimination. Others are sampled by chains from
    opposed starts, and their values are NaN unless those chains agree.

    References
    ----------
    Gelman and Rubin, for the comparison of chains. Binder, for his cumulant. Ferrenberg and Swendsen, for the free
    energy from overlapping runs, and Chib, for the weight of one phase.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 12), beta=0.3)
    >>> round(float(slsweep.measure.equilibrium(ring).energy), 4)
    -0.2913
    """

    name: ClassVar[str] = "equilibrium"
    stored: ClassVar[tuple[Variable, ...]] = VARIABLES

    ess: Count = Field(4000, ge=1, description="The number of effective samples to reach.")
    observables: dict[str, Callable[..., Any]] = Field(
        default_factory=dict,
        description="Your own quantities by name: functions from int8 states (state, site), or from those of two "
        "replicas, to one number or one vector a state.",
    )
    order_bins: Count = Field(
        0, ge=0, le=1000, description="The number of equal bins of [0, 1] for `order_histogram`, or 0 for none."
    )
    distances: Many[Annotated[Count, Field(ge=1)]] | None = Field(
        default=None, description="The distances, in cells, at which a lattice's `correlation` is measured."
    )
    samples: Count = Field(
        0, ge=0, le=10**6, description="The number of equilibrium states to keep, for `slsweep.open_samples`."
    )
    free_energy: bool = Field(
        default=False,
        description="Whether sampled points also measure `log_partition` and `entropy`, by further runs from high "
        "temperature. These then also check the point, and can settle which of two phases dominates.",
    )

    _lengths: dict[str, int] = PrivateAttr(default_factory=dict)

    @property
    def requests(self) -> Requests:
        """What is to be measured beyond the built-in quantities."""
        return Requests(self.observables, self._lengths, self.order_bins, tuple(self.distances or ()))

    def for_family(self, family: str) -> Self:
        """Return these settings unchanged, or raise InputError if a measure on R^d is asked for what needs spins."""
        if family not in SPIN_FAMILIES and (self.order_bins or self.distances or self.free_energy):
            raise InputError("[equilibrium]: order_bins, distances and free_energy need a spin model")
        return self

    def for_sites(self, family: str, n: int) -> Self:
        """Return these settings with the length of each vector observable, found by calling it on dummy states."""
        if family not in SPIN_FAMILIES or not self.observables:
            return self
        # The number of states differs from that of the sites, so that a function that mixes up its axes shows.
        count = 3 if n == 2 else 2
        states = np.full((count, n), 0 if family == "hardcore" else -1, np.int8)
        lengths = {name: length_of(function, states) for name, function in self.observables.items()}
        tried = self.model_copy()
        tried._lengths = {name: length for name, length in lengths.items() if length}
        return tried

    def planners(self) -> Planners:
        """Return, for each family of models, the function that sets up its measurement. Importing it loads numba."""
        from slsweep.measurements.equilibrium import mixture, plan

        return dict.fromkeys(SPIN_FAMILIES, plan.plan) | dict.fromkeys(_ON_REALS, mixture.plan)

    @field_validator("observables")
    @classmethod
    def _names_are_free(cls, observables: dict[str, Any]) -> dict[str, Any]:
        """Raise InputError if the name of a user's observable would clash with something else in a store."""
        check_names(observables=observables)
        return observables

    def coords(self) -> dict[str, tuple]:
        """Return the coordinates of the dimensions that these settings use, leaving out those that are empty."""
        coords: dict[str, tuple] = {VECTOR_DIM: tuple(range(max(self._lengths.values(), default=0)))}
        coords[SAMPLE_DIM] = tuple(range(self.samples))
        coords["order_bin"] = tuple((k + 0.5) / self.order_bins for k in range(self.order_bins))
        coords["distance"] = self.requests.distances
        return super().coords() | {dim: values for dim, values in coords.items() if values}

    def site_variables(self) -> tuple[Variable, ...]:
        """Return the variables whose shape depends on the number of sites: the kept states, of spins or in R^d."""
        return SPINS, POINTS

    def diagnostic_variables(self) -> tuple[Variable, ...]:
        """Return the means of a tempering run over doubling windows of time, which show whether it has settled."""
        return WINDOW_SERIES

    def diagnostic_coords(self) -> dict[str, Any]:
        """Return the sweeps at which those windows end."""
        return {WINDOW_DIM: WINDOW_ENDS}

    def may_group(self, study: Study) -> bool:
        """Say whether the points of a study may share one run, as the temperatures of a tempering ladder.

        A shared ladder has too few replicas to give many independent states, so points that keep some run alone.
        """
        if self.samples and study.device == "gpu":
            raise InputError('[equilibrium]: samples are not kept with device = "gpu"; leave out one of the two keys')
        return not self.samples and (study.device == "gpu" or study.instances >= MANY_INSTANCES)

    def grouping(self, model: Any, study: Study) -> Grouping | None:
        """Return the rule by which points share parallel tempering runs, or None if each point should run alone."""
        from slsweep.measurements.equilibrium.ladder import grouping

        return grouping(model, self, study) if model.family in SPIN_FAMILIES else None

    def plan_group(self, lines: Any, study: Study) -> Any:
        """Return the computation that runs all the temperatures of each of these instances by parallel tempering."""
        from slsweep.measurements.equilibrium.ladder import LadderAverages

        return LadderAverages(lines, self, study)

    def variables(self, family: str) -> tuple[Variable, ...]:
        """Return the built-in variables, and the mean and the error of each of the user's observables."""
        variables = super().variables(family)
        for name in self.observables:
            dims = (VECTOR_DIM,) if name in self._lengths else ()
            variables += Variable(name, f"mean of the observable {name}", dims=dims).with_error()
        return variables
