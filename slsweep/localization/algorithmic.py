"""El Alaoui, Montanari and Sellke's approximate sampler for the SK model."""

import math
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from slsweep.aliases import Singles
from slsweep.errors import InputError
from slsweep.limits import check_memory
from slsweep.localization.arguments import family_of
from slsweep.models import Ising
from slsweep.models.disorder import as_seed
from slsweep.schema.parsing import parse
from slsweep.schema.values import Count, Number
from slsweep.thresholds import mmse

# A posterior mean takes so many passes of message passing, and then so many steps of descent at this rate.
PASSES, DESCENTS, DESCENT_RATE = 12, 10, 0.3
# Samples go in blocks that stay in the processor's cache, but are large enough for a quick matrix product.
_BLOCK_SPINS, _FEWEST_TOGETHER = 1 << 15, 128


class _SamplerKeys(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    samples: Count = Field(ge=1)
    step: Number = Field(ge=1e-4, le=1)
    time: Number = Field(gt=0, le=100)


def approximate_sk_samples(
    model: Ising, samples: int = 512, *, step: float = 0.025, time: float = 6.0, seed: int | None = None
) -> xr.DataArray:
    """Sample the SK model approximately, by El Alaoui, Montanari and Sellke's algorithmic stochastic localization.

    These are NOT exact samples. Their law is close to the model's in Wasserstein distance only, for many sites and a
    small `step`. Never use them as ground truth. Each follows dy = m(y)·dt + dB, with the posterior mean m from
    approximate message passing and descent on the TAP free energy, and is then rounded at random.

    Parameters
    ----------
    model : SherringtonKirkpatrick
        It must have β < 1 and no field.
    samples : int, default 512
        The number of independent states.
    step : float, default 0.025
        The time step.
    time : float, default 6
        The time at which the means are rounded to spins.
    seed : int, optional
        With a seed the result can be repeated.

    Returns
    -------
    xarray.DataArray
        States (sample, site), as int8.

    Examples
    --------
    >>> import slsweep
    >>> glass = slsweep.SherringtonKirkpatrick(50, beta=0.5, seed=1)
    >>> slsweep.localization.approximate_sk_samples(glass, samples=4, step=0.2, seed=1).shape
    (4, 50)
    """
    if family_of(model) != "sk":
        raise InputError(f"this sampler needs a slsweep.SherringtonKirkpatrick model, not the {model.family} family")
    if model.beta >= 1:
        raise InputError(f"beta = {model.beta:g}: this sampler holds only for beta below 1, outside the glass phase")
    if model.field.any():
        raise InputError("field: this sampler holds only without a field")
    asked = parse(_SamplerKeys, {"samples": samples, "step": step, "time": time}, "approximate_sk_samples")
    check_memory(asked.samples * model.n, f"samples = {asked.samples}")
    rng, steps = np.random.default_rng(as_seed(seed)), math.ceil(asked.time / asked.step - 1e-9)
    couplings = (model.beta * model.network.dense).astype(np.float32)
    overlaps = _overlaps(model.beta, np.linspace(asked.step, steps * asked.step, steps))
    states, together = np.empty((asked.samples, model.n), np.int8), max(_FEWEST_TOGETHER, _BLOCK_SPINS // model.n)
    for first in range(0, asked.samples, together):
        block = states[first : first + together]
        tilt, mean = np.zeros((2, *block.shape), np.float32)
        for overlap in overlaps.tolist():
            tilt += asked.step * mean + math.sqrt(asked.step) * rng.standard_normal(block.shape, np.float32)
            mean = _posterior_mean(couplings, model.beta, tilt, overlap)
        block[:] = np.where(rng.random(block.shape) < (1 + mean) / 2, 1, -1)
    attrs: dict[str, Any] = {"approximate": "yes", "step": asked.step, "time": asked.time}
    return xr.DataArray(states, {"site": model.labels}, ("sample", "site"), "state", attrs)


def _overlaps(beta: float, times: NDArray[np.float64]) -> NDArray[np.float64]:
    """The overlap at each time t: the solution of q = 1 - mmse(β²q + t), iterated from 0."""
    overlaps = np.zeros_like(times)
    for _ in range(1000):
        overlaps, before = 1 - mmse(beta**2 * overlaps + times), overlaps
        if np.abs(overlaps - before).max() < 1e-7:
            break
    return overlaps


def _posterior_mean(couplings: Singles, beta: float, tilt: Singles, overlap: float) -> Singles:
    """Message passing with Onsager's correction, then natural gradient descent on the TAP free energy."""
    fields, previous = tilt.copy(), np.zeros_like(tilt)
    for _ in range(PASSES - 1):
        mean = np.tanh(fields)
        previous *= beta**2 * (1 - np.vecdot(mean, mean) / tilt.shape[1])[:, None]
        np.matmul(mean, couplings, out=fields)
        fields += tilt
        fields -= previous
        previous = mean
    pull = DESCENT_RATE * tilt
    reacting = DESCENT_RATE * couplings
    np.fill_diagonal(reacting, -DESCENT_RATE * beta**2 * (1 - overlap))
    for _ in range(DESCENTS):
        pulled = np.tanh(fields) @ reacting
        fields *= 1 - DESCENT_RATE
        fields += pulled
        fields += pull
    return np.tanh(fields)
