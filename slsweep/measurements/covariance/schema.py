"""The keys of `[covariance]`, and the variables that it stores."""

from typing import Annotated, ClassVar

from pydantic import Field

from slsweep.limits import EXACT_PINNING_SITES
from slsweep.schema.section import Section
from slsweep.schema.values import Many, Number
from slsweep.schema.variables import THEOREMS, Variable, sampler_of

VARIABLES = (
    *Variable("eta", "spectral independence η").with_bracket(),
    *Variable("cov_norm", "operator norm of the covariance").with_bracket(),
    *Variable("chi_sg", "spin-glass susceptibility tr(Cov²)/n").with_error(),
    *Variable("eta_pinned", "mean η under typical pinnings", dims=("pinned_fraction",)).with_bracket(),
    Variable("eta_worst", "largest η over all pinnings (exact only)", dims=("pinned",)),
    Variable("gap", "spectral gap of Glauber dynamics (exact only)", "1/sweep"),
    Variable("gap_upper", "upper limit on the gap (a confidence limit where sampled)", "1/sweep"),
    Variable("gap_lower", "proved lower bound on the gap", "1/sweep", ("theorem",)),
    Variable("cov_bound", "proved upper bound on the covariance's norm", dims=("theorem",)),
    Variable("t_mix_bound", "proved upper bound on the mixing time to distance 1/4", "sweeps", ("theorem",)),
    Variable("uniqueness_ratio", "below 1 inside the tree-uniqueness region"),
    sampler_of("covariance"),
)

MATRICES = (
    Variable("influence", "influence of site i on site j", dims=("site_i", "site_j")),
    Variable("covariance", "covariance of sites i and j", dims=("site_i", "site_j")),
    Variable("site_mean", "mean of each site", dims=("site_i",)),
)


class Covariance(Section):
    name: ClassVar[str] = "covariance"
    stored: ClassVar[tuple[Variable, ...]] = VARIABLES

    precision: Number = Field(0.05, gt=0, le=1)
    matrices: bool | None = None
    pinned_fraction: Many[Annotated[Number, Field(ge=0, lt=1)]] | None = None

    def keeps_matrices(self, sites: int, first_instance: bool = True) -> bool:
        if self.matrices is None:
            return sites <= (1024 if first_instance else 256)
        return self.matrices

    def coords(self) -> dict[str, tuple]:
        typical = {"pinned_fraction": self.pinned_fraction} if self.pinned_fraction else {}
        return {"theorem": THEOREMS, "pinned": tuple(range(EXACT_PINNING_SITES - 1)), **typical}
