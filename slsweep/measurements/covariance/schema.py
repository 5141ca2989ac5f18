"""The keys of `[covariance]`, and the variables that it stores."""

from typing import Annotated, ClassVar

from pydantic import Field

from slsweep.limits import EXACT_PINNING_SITES
from slsweep.measurements.line_section import LineSection
from slsweep.schema.section import SPIN_FAMILIES, Planners
from slsweep.schema.values import Many, Number
from slsweep.schema.variables import THEOREMS, Variable, guarantee_of, sampler_of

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
    Variable("covariance_ess", "independent samples behind a sampled covariance matrix"),
    sampler_of("covariance"),
    guarantee_of("covariance"),
)

MATRICES = (
    Variable("influence", "influence of site i on site j", dims=("site_i", "site_j")),
    Variable("covariance", "covariance of sites i and j", dims=("site_i", "site_j")),
    Variable("site_mean", "mean of each site", dims=("site_i",)),
)

# By default the two matrices are kept while they take at most 8 MB, or 0.5 MB for each further disorder instance.
_MATRIX_SITES = 1024
_LATER_MATRIX_SITES = 256


class Covariance(LineSection):
    """Measure spectral independence η, the norm of the covariance, the matrices, and the bounds that theorems give.

    η is the largest eigenvalue of the influence matrix Ψ, where Ψ_ij = Cov_ij/Cov_ii and Ψ_ii = 0. The largest
    eigenvalue of a sampled matrix is biased, so sampled values come as brackets at the stated `confidence`.

    References
    ----------
    Anari, Liu and Oveis Gharan, for spectral independence.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Hardcore(slsweep.generate("cycle", 6), fugacity=1.0)
    >>> round(float(slsweep.measure.covariance(ring).eta), 4)
    1.2154
    """

    name: ClassVar[str] = "covariance"
    stored: ClassVar[tuple[Variable, ...]] = VARIABLES

    precision: Number = Field(0.05, gt=0, le=1, description="The width of the brackets, over 1 + η or over ‖Cov‖.")
    matrices: bool | None = Field(
        default=None,
        description="Whether to keep the influence and covariance matrices. By default they are kept up to 1024 "
        "sites, and in a sweep up to 256 sites for instances after the first.",
    )
    pinned_fraction: Many[Annotated[Number, Field(ge=0, lt=1)]] | None = Field(
        default=None,
        description="Shares in [0, 1). For each, η with that share of the sites pinned as in a typical state.",
    )

    def planners(self) -> Planners:
        """Return, for each family of models, the function that sets up its measurement. Importing it loads numba."""
        from slsweep.measurements.covariance import mixture, plan

        return {**dict.fromkeys(SPIN_FAMILIES, plan.plan), "mixture": mixture.plan}

    def keeps_matrices(self, sites: int, first_instance: bool = True) -> bool:
        """Say whether to keep the matrices. Unless the user chose, they are kept for models that are small enough."""
        if self.matrices is None:
            return sites <= (_MATRIX_SITES if first_instance else _LATER_MATRIX_SITES)
        return self.matrices

    def site_variables(self) -> tuple[Variable, ...]:
        """Return the variables whose shape depends on the number of sites: the two matrices and the sites' means."""
        return MATRICES

    def coords(self) -> dict[str, tuple]:
        """Return the labels along this section's own dimensions: the theorems, and the numbers and shares of pins."""
        typical = {"pinned_fraction": self.pinned_fraction} if self.pinned_fraction else {}
        return {"theorem": THEOREMS, "pinned": tuple(range(EXACT_PINNING_SITES - 1)), **typical}
