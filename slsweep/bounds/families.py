"""The quantities in the theorems whose formula depends on the family of the model.

Each function is a table keyed by the model's class, so a family that has no entry is refused.
"""

import math
from functools import singledispatch

import numpy as np

from slsweep import thresholds
from slsweep.bounds.spectra import enclosing_interval, spectral_width, spectrum
from slsweep.errors import InputError
from slsweep.models import CompleteNetwork, Hardcore, Ising, Network, SpinModel


def _unsupported(model: object) -> InputError:
    return InputError(f"these bounds need an Ising or a hardcore model, not {type(model).__name__}")


@singledispatch
def log_rarest(model: SpinModel) -> float:
    """An upper bound on log(1/μ(x)) over the states x of positive probability."""
    raise _unsupported(model)


@log_rarest.register
def _(model: Ising) -> float:
    return model.n * (math.log(2) + spectral_width(model) / 2) + 2 * model.beta * float(np.abs(model.field).sum())


@log_rarest.register
def _(model: Hardcore) -> float:
    return float((np.log1p(model.fugacities) + np.maximum(-model.site_log_odds, 0)).sum())


@singledispatch
def largest_site_variance(model: SpinModel) -> float:
    """An upper bound on the variance of one site given all the others."""
    raise _unsupported(model)


@largest_site_variance.register
def _(model: Ising) -> float:
    return 1.0


@largest_site_variance.register
def _(model: Hardcore) -> float:
    return float(np.max(model.fugacity / (1 + model.fugacity) / (1 + model.fugacity)))


@singledispatch
def dobrushin_norm(model: SpinModel) -> float:
    """An upper bound on the operator norm of Dobrushin's influence matrix. It may be inf where the norm exceeds 1."""
    raise _unsupported(model)


@dobrushin_norm.register
def _(model: Ising) -> float:
    network = model.network
    if network.unit is not None:
        return _adjacency_norm(network) * math.tanh(model.beta * network.unit)
    sizes = model.beta * abs(network.weights)
    influences = np.tanh(sizes) if isinstance(sizes, np.ndarray) else sizes.tanh()
    # The mean row sum is a lower bound, which spares an eigenvalue where the theorem cannot apply.
    return math.inf if influences.sum() >= model.n else enclosing_interval(influences, network.lattice)[1]


@dobrushin_norm.register
def _(model: Hardcore) -> float:
    return _adjacency_norm(model.network) * (model.level / (1 + model.level))


def _adjacency_norm(network: Network) -> float:
    is_regular = network.degrees.min() == network.max_degree
    return network.max_degree if is_regular else spectrum(network.unweighted)[1]


@singledispatch
def uniqueness_ratio(model: SpinModel) -> float:
    """Compare a model with the uniqueness threshold of the regular tree that has its largest degree Δ.

    Parameters
    ----------
    model : Ising or Hardcore
        The model.

    Returns
    -------
    float
        λ/λ_c for hardcore, with the largest λ, and (Δ - 1)·tanh(β·max|J|) for Ising. It is below 1 inside the
        uniqueness region. On a regular graph with one coupling and one field, β is first divided by the factor by
        which that field raises the threshold.

    Examples
    --------
    >>> import slsweep
    >>> cubic = slsweep.generate("random_regular", 20, degree=3, seed=1)
    >>> slsweep.bounds.uniqueness_ratio(slsweep.Hardcore(cubic, fugacity=2))
    0.5
    """
    raise _unsupported(model)


@uniqueness_ratio.register
def _(model: Hardcore) -> float:
    return model.level / thresholds.tree_fugacity(model.network.max_degree)


@uniqueness_ratio.register
def _(model: Ising) -> float:
    network = model.network
    degree = network.max_degree
    if degree < 2:
        return 0.0
    weights = np.array([network.weight]) if isinstance(network, CompleteNetwork) else network.csr.data
    low, high = float(weights.min()), float(weights.max())
    coupling = model.beta * max(high, -low)
    field = model.beta * abs(float(model.field[0]))
    if field and low == high and network.degrees.min() == degree > 2 and model.has_uniform_field:
        coupling *= thresholds.tree_beta(degree) / _critical_coupling(degree, field, antiferro=low < 0)
    return (degree - 1) * math.tanh(coupling)


def _critical_coupling(degree: int, field: float, antiferro: bool) -> float:
    """The βJ at which uniqueness ends on the regular tree, where β times the field is `field`."""
    from scipy.optimize import brentq

    def excess(beta: float) -> float:
        return beta * thresholds.tree_field(degree, beta, antiferro) - field

    return brentq(excess, thresholds.tree_beta(degree) / 2, field + 2, xtol=1e-300, maxiter=1000)
