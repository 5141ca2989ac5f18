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

    tau: Many[Annotated[Number, Field(gt=0, le=1)]] = (1.0,)
    theta: Many[Annotated[Number, Field(gt=0, le=1)]] = (0.5,)
    block_size: Many[Annotated[Count, Field(ge=1)]] = (4,)
    step: Many[Annotated[Number, Field(gt=0)]] = (1.0,)
    inner_sweeps: Many[Annotated[Count, Field(ge=1)] | Word[Literal["exact"]]] = (4,)


def coordinate(name: str, values: Sequence[Any]) -> list[Any]:
    """A section's values along one dimension, as results label them: inf stands for `inner_sweeps = "exact"`."""
    return [math.inf if value == "exact" else float(value) for value in values] if name == "inner_sweeps" else [*values]
