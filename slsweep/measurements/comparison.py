"""`measure.compare`: test whether someone's states follow a model's measure.

The test itself is in `two_samples.py`, which is loaded on the first call because it needs numba.
"""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.schema.parsing import parse

if TYPE_CHECKING:
    import xarray as xr

    from slsweep.models import SpinModel


def compare(
    model: "SpinModel",
    samples: Any,
    *,
    seed: int | None = None,
    confidence: float = 0.95,
    method: Literal["auto", "exact", "sampled"] = "auto",
    max_sweeps: int = 200_000,
) -> "xr.Dataset":
    """Test whether states from any sampler follow a model's measure, and bound how far they are from it.

    A test can show that a sampler is wrong, but never that it is right. Rows that are repeated or correlated count
    for less, so look at `independent_samples` before taking comfort from a large p-value.

    Parameters
    ----------
    model : Ising or Hardcore
        The measure that the states should follow.
    samples : array_like
        States (sample, site), all in ±1 or all in 0 and 1, where 1 is plus or occupied. Keep the rows in the order in
        which they were made, since after a shuffle only near copies can be told from independent rows. The sites of
        a DataArray or a DataFrame are matched by their labels.
    seed : int, optional
        With a seed the result can be repeated.
    confidence : float, default 0.95
        The probability with which `tv_lower` holds.
    method : {"auto", "exact", "sampled"}, default "auto"
        How the reference states are drawn, as in `slsweep.equilibrium_samples`.
    max_sweeps : int, default 200000
        The budget for drawing them.

    Returns
    -------
    xarray.Dataset
        `tv_lower` is a lower confidence bound on the total variation between the sampler's law and the measure.
        `p_value` is at most α with probability at most α, if the two are equal. `statistic` names what told them
        apart best. Its most telling event holds a share `samples_share` of the rows, and `reference_share` of the
        reference states. `independent_samples` is what the rows are worth, and `guarantee` is that of the reference.

    Raises
    ------
    InputError
        If the states have another shape or other values, or if the reference chains do not converge.

    References
    ----------
    Clopper and Pearson, for the limits. Fisher, for the test of two proportions. Besag, for the pseudo-likelihood.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.generate("cycle", 30)
    >>> too_hot = slsweep.equilibrium_samples(slsweep.Ising(ring, beta=0.3), 1000, seed=1)
    >>> found = slsweep.measure.compare(slsweep.Ising(ring, beta=0.5), too_hot, seed=2)
    >>> bool(found.p_value < 1e-6), bool(found.tv_lower > 0.1)
    (True, True)
    """
    import xarray as xr

    from slsweep.measurements import two_samples
    from slsweep.models import SpinModel
    from slsweep.sampling.states import Arguments, draw

    if not isinstance(model, SpinModel):
        raise InputError(f"compare needs an Ising or a hardcore model, not {type(model).__name__}")
    keys = {"seed": seed, "confidence": confidence, "method": method, "max_sweeps": max_sweeps}
    asked = parse(Arguments, keys, "compare")
    states = two_samples.thinned(_checked(model, samples))
    # The key keeps the reference independent of states that the user drew with this very seed.
    own_seed = np.random.SeedSequence(asked.seed, spawn_key=tuple(b"compare"))
    reference = draw(model, two_samples.reference_count(len(states)), asked, own_seed)
    evidence, effective_size = two_samples.test(model, states, reference.states, risk=1 - asked.confidence)
    values = evidence._asdict() | {"independent_samples": effective_size, "guarantee": reference.guarantee}
    return xr.Dataset(values, {"n_sites": model.n, "family": model.family}, {"confidence": asked.confidence})


def _checked(model: "SpinModel", samples: Any) -> NDArray[np.int8]:
    """Check the shape and values of the user's states, and return them in the model's own site order and values."""
    from slsweep.models.checks import as_states, real_array

    array = real_array(samples, "samples")
    if array.ndim != 2 or len(array) < 2 or (array.shape[1] != model.n and not hasattr(samples, "coords")):
        raise InputError(
            f"samples must have the shape (samples, {model.n}), with a row for each of two or more states and a column "
            f"for each site, not {array.shape}"
        )
    distinct = np.unique(array)
    values = (0, 1) if 0 in distinct else (-1, 1)
    if not np.isin(distinct, values).all():
        shown = ", ".join(f"{value:g}" for value in distinct[:6].astype(float)) + ", ..." * (distinct.size > 6)
        raise InputError(f"samples must hold only -1 and 1, or only 0 and 1, but it holds {shown}")
    upper = as_states("samples", samples, model.labels, values, order_unseen=False) > 0
    return np.where(upper, np.int8(model.values[1]), np.int8(model.values[0]))
