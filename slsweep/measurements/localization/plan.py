"""`[localization]`: the posterior covariance along planted paths of one scheme."""

from typing import Any

from slsweep.measurements.localization.planted import PlantedPaths
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.schema.variables import Status
from slsweep.schemes import make_scheme


def plan(model: Any, settings: Localization) -> Measurement:
    scheme = make_scheme(settings.scheme[0], model)
    if scheme is None:
        return Immediate(lambda _: Result(Status.NOT_APPLICABLE), Cost(1e-5))
    return PlantedPaths(scheme, settings)
