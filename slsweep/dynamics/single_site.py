"""The dynamics that update one site at a time. Their classes are in `chains`, since the samplers use them too."""

from slsweep.chains.base import Dynamics
from slsweep.models import SpinModel
from slsweep.schema.dynamics import Definition
from slsweep.schema.section import SPIN_FAMILIES


def _glauber(model: SpinModel) -> Dynamics:
    from slsweep.chains.glauber import Glauber

    return Glauber(model)


def _metropolis(model: SpinModel) -> Dynamics:
    from slsweep.chains.glauber import Metropolis

    return Metropolis(model)


def _scan(model: SpinModel) -> Dynamics:
    from slsweep.chains.glauber import Scan

    return Scan(model)


GLAUBER = Definition("glauber", _glauber, SPIN_FAMILIES)
METROPOLIS = Definition("metropolis", _metropolis, SPIN_FAMILIES)
SCAN = Definition("scan", _scan, SPIN_FAMILIES)
