"""The keys of `[mixing]`, and the variables that it stores."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from slsweep.schema.dynamics import DYNAMICS_KEYS, DynamicsName, DynamicsSettings
from slsweep.schema.section import Section
from slsweep.schema.values import Many, Number, Word
from slsweep.schema.variables import Variable, sampler_of

LOWER_SOURCES = ("none", "exact", "statistic", "slow_mode", "theorem")
UPPER_SOURCES = ("none", "exact", "theorem", "bounding_chain", "lagged_coupling", "coupling")

_TIME, _MIXTURE = ("time",), ("mixture",)

VARIABLES = (
    Variable("tv_lower", "lower limit on the total variation from equilibrium", dims=_TIME),
    Variable("tv_upper", "upper limit on the total variation from equilibrium", dims=_TIME),
    Variable("tv_upper_source", "what gave the upper limit on the total variation", dims=_TIME, flags=UPPER_SOURCES),
    Variable("t_mix_lower", "lower limit on the mixing time", "sweeps"),
    Variable("t_mix_upper", "upper limit on the mixing time", "sweeps"),
    Variable("t_mix_lower_source", "what gave the lower limit on the mixing time", flags=LOWER_SOURCES),
    Variable("t_mix_upper_source", "what gave the upper limit on the mixing time", flags=UPPER_SOURCES),
    *Variable("t_rel", "relaxation time of the slowest mode found", "sweeps").with_error(),
    Variable("log_t_rel", "natural logarithm of the relaxation time in sweeps, finite where that overflows"),
    *Variable("autocorrelation", "stationary autocorrelation of the slowest mode found", dims=_TIME).with_error(),
    Variable("step_cost", "cost of one sweep", "site updates"),
    Variable("kl_contraction_bound", "proved upper bound on the share of KL that a step leaves", families=_MIXTURE),
    Variable("log_sobolev_bound", "proved lower bound on the log-Sobolev constant", "1/sweep", families=_MIXTURE),
    sampler_of("mixing"),
)


TIME_LATTICE = (0.0, *(float(f"{2 ** (k / 16):.6g}") for k in range(-6 * 16, 40 * 16 + 1)))


class Mixing(Section, DynamicsSettings):
    name: ClassVar[str] = "mixing"
    stored: ClassVar[tuple[Variable, ...]] = VARIABLES

    dynamics: Many[DynamicsName] = ("glauber",)
    start: Word[Literal["worst", "plus", "minus", "random"]] = "worst"
    times: Many[Annotated[Number, Field(ge=0)]] | None = None
    epsilon: Number = Field(0.25, gt=0, lt=1)
    precision: Number = Field(0.01, gt=0, le=1)

    def for_family(self, family: str) -> Self:
        if family != "mixture" or "dynamics" in self.model_fields_set:
            return self
        return self.model_copy(update={"dynamics": ("restricted_gaussian",)})

    def axes(self) -> dict[str, tuple]:
        return {key: getattr(self, key) for key in ("dynamics", *DynamicsSettings.model_fields)}

    def variant(self, **chosen: Any) -> Self:
        used = ("dynamics", *DYNAMICS_KEYS[chosen["dynamics"]])
        ignored = {key: field.default[0] for key, field in DynamicsSettings.model_fields.items() if key not in used}
        return super().variant(**chosen | ignored)

    def coords(self) -> dict[str, tuple]:
        return {"time": tuple(sorted(self.times)) if self.times else TIME_LATTICE}
