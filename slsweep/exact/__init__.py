"""Exact answers: small systems by enumeration, narrow graphs by variable elimination, and Curie–Weiss at any size."""

from slsweep.exact.covariance import Moments, covariance_matrices, covariance_values, moments
from slsweep.exact.curie_weiss import applies as by_magnetization
from slsweep.exact.curves import distances
from slsweep.exact.elimination import Elimination
from slsweep.exact.enumeration import log_probabilities, point_law, probabilities, state_numbers, states
from slsweep.exact.equilibrium import equilibrium_values
from slsweep.exact.gaps import absolute_gap_of, gap, gap_of, slowest_mode
from slsweep.exact.pinnings import eta_pinned, eta_worst
from slsweep.exact.samples import draws
from slsweep.exact.single_site import GlauberTransition, MetropolisTransition, ScanTransition, glauber_law
from slsweep.exact.transitions import MatrixTransition, Transition

__all__ = [
    "Elimination",
    "GlauberTransition",
    "MatrixTransition",
    "MetropolisTransition",
    "Moments",
    "ScanTransition",
    "Transition",
    "absolute_gap_of",
    "by_magnetization",
    "covariance_matrices",
    "covariance_values",
    "distances",
    "draws",
    "equilibrium_values",
    "eta_pinned",
    "eta_worst",
    "gap",
    "gap_of",
    "glauber_law",
    "log_probabilities",
    "moments",
    "point_law",
    "probabilities",
    "slowest_mode",
    "state_numbers",
    "states",
]
