"""The keys of `[worst_case]`, and the variables that it stores."""

from typing import Annotated, ClassVar

from pydantic import Field

from slsweep.measurements.localization.schema import TENTHS, ProgressValues
from slsweep.schema.section import ISING_FAMILIES, SPIN_FAMILIES, Planners, Section
from slsweep.schema.values import Many, Number
from slsweep.schema.variables import Variable, guarantee_of

WITNESS_SOURCES = ("none", "exact", "sampled", "too_large", "unconverged")
"""How a witness's value was found, or why there is none."""
PROOF_SOURCES = ("none", "trivial", "theorem", "exhaustive", "measured")
"""What rules out anything worse. `measured` is a theorem whose input is a confidence limit."""


def _bracket(name: str, meaning: str, units: str = "1", dims: tuple[str, ...] = ()) -> tuple[Variable, ...]:
    """Return a quantity's four variables: its lower and upper limits, and the source of each.

    A witness gives the lower end of a supremum, and a proof the upper. The constants per sweep are infima, so for them
    it is the other way round.
    """
    is_infimum = units == "1/sweep"
    lower_sources = PROOF_SOURCES if is_infimum else WITNESS_SOURCES
    upper_sources = WITNESS_SOURCES if is_infimum else PROOF_SOURCES
    return (
        Variable(f"{name}_lower", f"lower limit on {meaning}", units, dims),
        Variable(f"{name}_upper", f"upper limit on {meaning}", units, dims),
        Variable(f"{name}_lower_source", f"what gave the lower limit on {meaning}", dims=dims, flags=lower_sources),
        Variable(f"{name}_upper_source", f"what gave the upper limit on {meaning}", dims=dims, flags=upper_sources),
    )


VARIABLES = (
    *_bracket("tilted_cov_norm", "the largest norm of the covariance over tilts", dims=("progress",)),
    *_bracket("tilted_eta", "the largest η over tilts"),
    *_bracket("pinned_eta", "the largest η over pinnings", dims=("pinned_fraction",)),
    *_bracket("entropic_independence", "entropic independence"),
    *_bracket("mlsi", "the modified log-Sobolev constant", "1/sweep"),
    *_bracket("lsi", "the log-Sobolev constant", "1/sweep"),
    Variable(
        "measured_gap_lower",
        "lower confidence limit on the gap in every field, from measured zero-field covariances",
        "1/sweep",
        families=ISING_FAMILIES,
    ),
    Variable(
        "measured_t_mix_upper",
        "upper confidence limit on the mixing time to distance 1/4, from measured zero-field covariances",
        "sweeps",
        families=ISING_FAMILIES,
    ),
    guarantee_of("worst_case"),
)

WITNESSES = (
    Variable(
        "tilted_cov_norm_witness", "tilt with the largest norm of the covariance found", dims=("progress", "site_i")
    ),
    Variable("tilted_eta_witness", "tilt with the largest η found", dims=("site_i",)),
    Variable("pinned_eta_witness", "pinning with the largest η found, as a tilt", dims=("pinned_fraction", "site_i")),
    Variable("entropic_independence_witness", "tilt with the largest ratio of divergences found", dims=("site_i",)),
    Variable("mlsi_witness", "logarithm of the best test function found for mlsi", dims=("state",)),
    Variable("lsi_witness", "logarithm of the best test function found for lsi", dims=("state",)),
)


class WorstCase(Section):
    """Bracket the suprema over tilts and pinnings that proofs of fast mixing need, and the log-Sobolev constants.

    One end of each bracket is the value of a witness that a search found, and that is kept:
    `slsweep.localization.tilted` rebuilds it as a model. The other end comes from a theorem or an exhaustive search, or
    is trivial. The variables that end in `_source` say which.

    References
    ----------
    Chen and Eldan, for the covariance of tilts. Anari, Jain, Koehler, Pham and Vuong, for entropic independence.
    Diaconis and Saloff-Coste, for log-Sobolev inequalities of finite chains.

    Examples
    --------
    >>> import slsweep
    >>> path = slsweep.Hardcore(slsweep.generate("path", 5), fugacity=2.0)
    >>> found = slsweep.measure.worst_case(path, progress=0, seed=1)
    >>> round(float(found.mlsi_upper), 4), round(float(found.lsi_upper), 4)
    (0.3984, 0.0992)
    """

    name: ClassVar[str] = "worst_case"
    stored: ClassVar[tuple[Variable, ...]] = VARIABLES

    progress: ProgressValues = Field(
        default=TENTHS,
        description="For `tilted_cov_norm`: the share of the couplings that is removed, or of the fugacity.",
    )
    pinned_fraction: Many[Annotated[Number, Field(ge=0, lt=1)]] = Field(
        default=(0.25, 0.5, 0.75), description="For `pinned_eta`: the share of the sites that is pinned, in [0, 1)."
    )
    precision: Number = Field(
        default=0.04, gt=0, le=1, description="The relative width of the confidence limits of a sampled witness."
    )

    def planners(self) -> Planners:
        """Return, for each family of models, the class that runs its searches. Importing it loads numba."""
        from slsweep.measurements.worst_case.plan import WorstCases

        return dict.fromkeys(SPIN_FAMILIES, WorstCases)

    def site_variables(self) -> tuple[Variable, ...]:
        """Return the variables whose shape depends on the number of sites: the worst tilts and functions found."""
        return WITNESSES

    def coords(self) -> dict[str, tuple]:
        """Return the labels along this section's own dimensions: the progress values and the pinned fractions."""
        return {"progress": tuple(sorted(self.progress)), "pinned_fraction": self.pinned_fraction}
