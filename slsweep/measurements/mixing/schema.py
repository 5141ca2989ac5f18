"""The keys of `[mixing]`, and the variables that it stores."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from slsweep.dynamics import DynamicsSettings
from slsweep.measurements.line_section import LineSection
from slsweep.schema.section import SPIN_FAMILIES, Planners
from slsweep.schema.values import Many, Number, Word
from slsweep.schema.variables import Variable, guarantee_of, sampler_of

LOWER_SOURCES = ("none", "exact", "statistic", "slow_mode", "theorem")
UPPER_SOURCES = ("none", "exact", "theorem", "bounding_chain", "lagged_coupling", "coupling")
DRIFT_STATISTICS = ("none", "energy", "magnetization", "magnetization_squared", "energy_variance", "site_mean")

_TIME, _MIXTURE = ("time",), ("mixture",)

VARIABLES = (
    Variable("tv_lower", "lower limit on the total variation from equilibrium", dims=_TIME),
    Variable("tv_upper", "upper limit on the total variation from equilibrium", dims=_TIME),
    Variable("tv_upper_source", "what gave the upper limit on the total variation", dims=_TIME, flags=UPPER_SOURCES),
    Variable("t_mix_lower", "lower limit on the mixing time", "sweeps"),
    Variable("t_mix_upper", "upper limit on the mixing time", "sweeps"),
    Variable("t_mix_lower_source", "what gave the lower limit on the mixing time", flags=LOWER_SOURCES),
    Variable("t_mix_upper_source", "what gave the upper limit on the mixing time", flags=UPPER_SOURCES),
    Variable("cutoff_ratio_lower", "lower limit on t_mix(1/4) / t_mix(3/4)"),
    Variable("cutoff_ratio_upper", "upper limit on t_mix(1/4) / t_mix(3/4)"),
    *Variable("t_rel", "relaxation time", "sweeps").with_error(),
    Variable("t_rel_lower", "lower limit on the relaxation time", "sweeps"),
    Variable("t_rel_upper", "upper limit on the relaxation time", "sweeps"),
    Variable("log_t_rel", "natural logarithm of the relaxation time in sweeps, finite where that overflows"),
    *Variable("autocorrelation", "stationary autocorrelation of the slowest mode found", dims=_TIME).with_error(),
    Variable("step_cost", "cost of one sweep", "site updates"),
    Variable(
        "stationarity_drift", "largest drift of a mean under a user's chain, in standard errors", families=SPIN_FAMILIES
    ),
    Variable(
        "stationarity_statistic",
        "statistic whose drift shows that a user's chain does not keep the measure",
        flags=DRIFT_STATISTICS,
        families=SPIN_FAMILIES,
    ),
    Variable("kl_contraction_bound", "proved upper bound on the share of KL that a step leaves", families=_MIXTURE),
    Variable("log_sobolev_bound", "proved lower bound on the log-Sobolev constant", "1/sweep", families=_MIXTURE),
    sampler_of("mixing"),
    guarantee_of("mixing"),
)


TIME_LATTICE = (0.0, *(float(f"{2 ** (k / 16):.6g}") for k in range(-6 * 16, 40 * 16 + 1)))
"""The default times of the curves, in sweeps: 0, and then 16 to each doubling from 2⁻⁶ to 2⁴⁰, rounded to 6 digits."""


class Mixing(DynamicsSettings, LineSection):
    """Bracket the distance from equilibrium against time and the mixing time, and measure the relaxation time.

    The distance is total variation, and time is in sweeps. Small models have exact curves. For others the lower
    curve comes from a statistic that tells the chain from equilibrium, and the upper from a coupling or a theorem.

    References
    ----------
    Levin and Peres, for mixing and relaxation times. Biswas, Jacob and Vanetti, for the lagged coupling.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 6), beta=0.3)
    >>> found = slsweep.measure.mixing(ring).sel(dynamics="glauber")
    >>> bool(1 < found.t_mix_lower == found.t_mix_upper < 4)
    True
    """

    name: ClassVar[str] = "mixing"
    stored: ClassVar[tuple[Variable, ...]] = VARIABLES

    start: Word[Literal["worst", "plus", "minus", "random"]] = Field(
        "worst", description="Where the chain starts. With `worst`, the distance is the largest over all starts."
    )
    times: Many[Annotated[Number, Field(ge=0)]] | None = Field(
        default=None, description="The times of the curves, in sweeps. By default there are 16 to each doubling."
    )
    epsilon: Number = Field(0.25, gt=0, lt=1, description="The distance that defines the mixing time.")
    precision: Number = Field(0.01, gt=0, le=1, description="The relative statistical error of `t_rel` to reach.")

    def planners(self) -> Planners:
        """Return, for each family of models, the function that sets up its measurement. Importing it loads numba."""
        from slsweep.measurements.mixing import mixture, plan

        return {**dict.fromkeys(SPIN_FAMILIES, plan.plan), "mixture": mixture.plan}

    def coords(self) -> dict[str, tuple]:
        """Return the times in sweeps at which curves are stored: those that the user listed, or a geometric grid."""
        return {"time": tuple(sorted(self.times)) if self.times else TIME_LATTICE}
