"""The names of the dynamics, and the settings that define each chain."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from slsweep.schema.values import Count, Many, Number, Word

DynamicsName = Word[Literal["glauber", "gaussian", "field", "block", "swendsen_wang", "restricted_gaussian"]]

DYNAMICS_KEYS: dict[str, tuple[str, ...]] = {
    "glauber": (),
    "gaussian": ("tau", "inner_sweeps"),
    "field": ("theta", "inner_sweeps"),
    "block": ("block_size",),
    "swendsen_wang": (),
    "restricted_gaussian": ("step", "inner_sweeps"),
}


class DynamicsSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    tau: Many[Annotated[Number, Field(gt=0, le=1)]] = Field(
        (1.0,), description="For `gaussian`: the share of the couplings that an observation removes, in (0, 1]."
    )
    theta: Many[Annotated[Number, Field(gt=0, le=1)]] = Field(
        (0.5,), description="For `field`: the chance that an occupied site is left free, in (0, 1]."
    )
    block_size: Many[Annotated[Count, Field(ge=1)]] = Field(
        (4,), description="For `block`: the number of sites that are resampled together."
    )
    step: Many[Annotated[Number, Field(gt=0)]] = Field(
        (1.0,), description="For `restricted_gaussian`: the variance of the noise in an observation."
    )
    inner_sweeps: Many[Annotated[Count, Field(ge=1)] | Word[Literal["exact"]]] = Field(
        (4,),
        description="For `gaussian`, `field` and `restricted_gaussian`: the Glauber sweeps that stand for a draw from "
        "the posterior, or `exact` for a true draw on small systems.",
    )


def coordinate(name: str, values: Sequence[Any]) -> list[Any]:
    """A section's values along one dimension, as results label them: inf stands for `inner_sweeps = "exact"`."""
    return [math.inf if value == "exact" else float(value) for value in values] if name == "inner_sweeps" else [*values]
