"""The keys of `[localization]`, and the variables that it stores."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from slsweep.schema.section import Section
from slsweep.schema.values import Count, Many, Number, Word
from slsweep.schema.variables import Variable, sampler_of

_ALONG = ("progress",)

VARIABLES = (
    *Variable("path_variance", "mean posterior variance per site", dims=_ALONG).with_error(),
    *Variable("path_cov_norm", "mean norm of the posterior covariance", dims=_ALONG).with_bracket(),
    *Variable("path_eta", "mean η of the posterior", dims=_ALONG).with_bracket(),
    Variable("path_cov_norm_max", "largest norm of the posterior covariance seen", dims=_ALONG),
    Variable("path_cov_bound", "proved upper bound on the norm of the posterior covariance", dims=_ALONG),
    Variable("path_count", "number of independent paths"),
    sampler_of("localization"),
)


SchemeName = Word[Literal["gaussian", "coordinate", "field", "isotropic"]]
Progress = Many[Annotated[Number, Field(ge=0, le=1)]]

TENTHS = tuple(k / 10 for k in range(11))
_OTHER_DEFAULTS = {"hardcore": "field", "mixture": "isotropic"}


class Localization(Section):
    name: ClassVar[str] = "localization"
    stored: ClassVar[tuple[Variable, ...]] = VARIABLES

    scheme: Many[SchemeName] = ("gaussian",)
    progress: Progress = TENTHS
    paths: Annotated[Count, Field(ge=2, le=1_000_000)] | None = None
    precision: Number = Field(0.06, gt=0, le=1)

    def for_family(self, family: str) -> Self:
        if "scheme" in self.model_fields_set or family not in _OTHER_DEFAULTS:
            return self
        return self.variant(scheme=_OTHER_DEFAULTS[family])

    def axes(self) -> dict[str, tuple]:
        return {"scheme": self.scheme}

    def coords(self) -> dict[str, tuple]:
        return {"progress": tuple(sorted(self.progress))}
