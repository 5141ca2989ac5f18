"""A rough forecast for the sampled posteriors of a scheme, by the method that a typical one will get."""

from slsweep.chains import Glauber
from slsweep.measurements.localization.response import weakly_coupled
from slsweep.models import Ising
from slsweep.schemes.spins import QUICK_SITES, SpinScheme


def posterior_seconds(scheme: SpinScheme, progress: float, precision: float) -> float:
    """Slow mixing, as in a glass, is not foreseen."""
    if scheme.reveals_all(progress):
        return 2e-4
    model, share = scheme.remaining_at(progress), scheme.free_share(progress)
    network, n = model.network, share * model.n
    degree = share * network.mean_degree
    if n <= QUICK_SITES or degree < 1.1:
        return 1.5e-3 + 4e-6 * n * (degree > 0)
    sweep = share * Glauber(model, given="tilts" if scheme.gives == "tilts" else None).sweep_seconds(64) / 64
    diluted = Ising(network, model.beta * share) if isinstance(model, Ising) else model
    if weakly_coupled(diluted):
        return 2e-3 + n * (2e-5 + 3e-7 * degree) + 6000 * sweep + 6e-11 * n**3 * network.is_dense
    return 0.02 + (2e4 + 0.3 * n / precision**2) * (1e-12 * n * n + 3 * sweep)
