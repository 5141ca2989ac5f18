"""Perfect samples of the models that are solved exactly."""

import numpy as np
from numpy.typing import NDArray

from slsweep.exact import curie_weiss
from slsweep.exact.elimination import Elimination
from slsweep.exact.enumeration import probabilities, states
from slsweep.models import SpinModel

_ENUMERATED_DRAW_SITES = 20


def draws(model: SpinModel, rng: np.random.Generator, count: int) -> NDArray[np.int8]:
    """Draw independent perfect samples.

    Parameters
    ----------
    model : Ising or Hardcore
        A model of up to 24 sites, one that `Elimination` solves, or a Curie–Weiss ferromagnet.
    rng : numpy.random.Generator
        The source of randomness.
    count : int
        The number of states.

    Returns
    -------
    ndarray
        The states, as int8 (state, site).

    Examples
    --------
    >>> import numpy as np
    >>> import slsweep
    >>> ring = slsweep.Hardcore(slsweep.generate("cycle", 6), fugacity=1)
    >>> slsweep.exact.draws(ring, np.random.default_rng(1), 10).shape
    (10, 6)
    """
    drawn = draws_up_to_symmetry(model, rng, count)
    return rng.permuted(drawn, axis=1) if curie_weiss.applies(model) else drawn


def draws_up_to_symmetry(model: SpinModel, rng: np.random.Generator, count: int) -> NDArray[np.int8]:
    """Draw perfect samples for a use that treats all the sites alike. For Curie–Weiss the plus spins come first."""
    if not curie_weiss.applies(model):
        if model.n > _ENUMERATED_DRAW_SITES:
            return Elimination(model).samples(count, rng)
        return states(model, rng.choice(1 << model.n, count, p=probabilities(model)))
    plus = rng.choice(model.n + 1, count, p=curie_weiss.Magnetization(model).law)
    return np.where(np.arange(model.n) < plus[:, None], np.int8(1), np.int8(-1))
