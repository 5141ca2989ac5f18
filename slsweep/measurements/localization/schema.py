"""The keys of `[localization]`, and the variables that it stores."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from slsweep.measurements.line_section import LineSection
from slsweep.schema.section import SPIN_FAMILIES, Planners
from slsweep.schema.values import Count, Many, Number, Word
from slsweep.schema.variables import Variable, guarantee_of, sampler_of

_ALONG = ("progress",)

VARIABLES = (
    *Variable("path_variance", "mean posterior variance per site", dims=_ALONG).with_error(),
    *Variable("path_cov_norm", "mean norm of the posterior covariance", dims=_ALONG).with_bracket(),
    *Variable("path_eta", "mean η of the posterior", dims=_ALONG).with_bracket(),
    Variable("path_cov_norm_max", "largest norm of the posterior covariance seen", dims=_ALONG),
    Variable("path_cov_bound", "proved upper bound on the norm of the posterior covariance", dims=_ALONG),
    Variable("path_count", "number of independent paths"),
    sampler_of("localization"),
    guarantee_of("localization"),
)


SchemeName = Word[Literal["gaussian", "coordinate", "field", "isotropic"]]
ProgressValues = Many[Annotated[Number, Field(ge=0, le=1)]]

TENTHS = tuple(k / 10 for k in range(11))
_OTHER_DEFAULTS = {"hardcore": "field", "mixture": "isotropic"}


class Localization(LineSection):
    """Measure the covariance of the posterior along typical paths of a localization scheme.

    A path draws a state from the model and observes more and more of it. The values are means over such paths, so
    they describe typical tilts and pinnings, and bound no supremum.

    References
    ----------
    Chen and Eldan, for localization schemes.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 6), beta=0.3)
    >>> found = slsweep.measure.localization(ring, scheme="coordinate", progress=[0, 1], seed=1)
    >>> found.path_variance.values.round(3)
    array([[1., 0.]])
    """

    name: ClassVar[str] = "localization"
    stored: ClassVar[tuple[Variable, ...]] = VARIABLES

    scheme: Many[SchemeName] = Field(
        ("gaussian",),
        description="What is observed. The default is `field` for hardcore models and `isotropic` for mixtures.",
    )
    progress: ProgressValues = Field(
        TENTHS, description="Where along the paths to measure, from 0 (the model itself) to 1."
    )
    paths: Annotated[Count, Field(ge=2, le=1_000_000)] | None = Field(
        default=None,
        description="The number of paths. By default 64, and up to 1024 where posteriors are exact and cheap.",
    )
    precision: Number = Field(
        0.06, gt=0, le=1, description="The relative width of the bracket of `path_cov_norm` that the chains aim for."
    )

    def planners(self) -> Planners:
        """Return, for each family of models, the function that sets up its measurement. Importing it loads numba."""
        from slsweep.measurements.localization import plan

        return {**dict.fromkeys(SPIN_FAMILIES, plan.plan), "mixture": plan.plan_mixture}

    def for_family(self, family: str) -> Self:
        """Return these settings with the default scheme of a family of models, unless the user chose a scheme."""
        if "scheme" in self.model_fields_set or family not in _OTHER_DEFAULTS:
            return self
        return self.variant(scheme=_OTHER_DEFAULTS[family])

    def axes(self) -> dict[str, tuple]:
        """Return the key whose values are measured side by side and become a dimension: the localization schemes."""
        return {"scheme": self.scheme}

    def coords(self) -> dict[str, tuple]:
        """Return the labels along this section's own dimension: the values of the progress, in ascending order."""
        return {"progress": tuple(sorted(self.progress))}
