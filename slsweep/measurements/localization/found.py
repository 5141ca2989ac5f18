"""What is found of one posterior, by whichever method."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from slsweep.schema.variables import Status
from slsweep.schemes.base import Reals


class Row(NamedTuple):
    """Numbers for one posterior, or arrays for many.

    An estimate `below` is biased down and one `above` is biased up. `most` also allows for events too rare to have
    been seen. `lower` and `upper` are confidence limits for this posterior alone.
    """

    variance: Any
    norm_lower: Any
    norm_upper: Any
    norm_below: Any
    norm_above: Any
    norm_most: Any
    eta_below: Any
    eta_above: Any
    eta_most: Any

    @classmethod
    def exactly(cls, variance: Any, norm: Any, eta: Any) -> "Row":
        return cls(variance, norm, norm, norm, norm, norm, eta, eta, eta)


@dataclass(frozen=True)
class Found:
    """The variance in `row` is a sum over the sites."""

    row: Row
    mean: Reals | None = None
    covariance: Reals | None = None
    status: Status = Status.EXACT
    sampler: str = "none"


FAILED = Found(Row.exactly(math.nan, math.nan, math.nan), status=Status.UNCONVERGED)
