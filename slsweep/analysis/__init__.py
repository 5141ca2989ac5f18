"""From a sweep's Dataset to averages, transitions and regimes. Nothing here needs Ray or numba."""

from slsweep.analysis.critical import transitions
from slsweep.analysis.disorder import average_instances
from slsweep.analysis.matrices import influence_decay, spectra
from slsweep.analysis.power_laws import growth
from slsweep.analysis.reweighting import reweight
from slsweep.analysis.summary import summary_lines
from slsweep.analysis.theory import proved_thresholds
from slsweep.analysis.verdicts import regimes

__all__ = [
    "average_instances",
    "growth",
    "influence_decay",
    "proved_thresholds",
    "regimes",
    "reweight",
    "spectra",
    "summary_lines",
    "transitions",
]
