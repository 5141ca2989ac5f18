"""`slsweep.sample`: run chains from a start, and return where they end."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from slsweep.devices import Device
from slsweep.dynamics.own import Chain
from slsweep.dynamics.table import SETTINGS, DynamicsSettings, default_dynamics, make_dynamics
from slsweep.errors import InputError
from slsweep.models import SpinModel, Target
from slsweep.schema.parsing import parse
from slsweep.schema.values import Word

if TYPE_CHECKING:
    import xarray as xr


class _SampleArguments(DynamicsSettings):
    chains: int = Field(ge=1)
    sweeps: float = Field(ge=0)
    seed: int | None = Field(ge=0)
    share_sites: bool
    device: Word[Device]

    @model_validator(mode="after")
    def _define_one_chain(self) -> "_SampleArguments":
        for key in self.model_fields_set & {"dynamics", *SETTINGS}:
            if key not in self.identity():
                raise ValueError(f"{key} is no setting of the {self.definition.name} dynamics")
            if len(getattr(self, key)) > 1:
                raise ValueError(f"{key} must be one value")
        return self


def sample(
    model: SpinModel | Target,
    chains: int = 512,
    sweeps: float = 1000,
    dynamics: str | Chain | Callable[..., Any] | None = None,
    start: Literal["random", "plus", "minus"] | ArrayLike = "random",
    seed: int | None = None,
    *,
    share_sites: bool = False,
    device: Device = "cpu",
    **settings: float | str,
) -> "xr.DataArray":
    """Run independent Markov chains for a fixed time, and return their last states.

    Nothing checks that the chains have mixed. The functions of `slsweep.measure` do that.

    Parameters
    ----------
    model : SpinModel | Target
        The measure, such as `slsweep.Ising`, `slsweep.Hardcore` or `slsweep.Mixture`.
    chains : int, default 512
        The number of chains.
    sweeps : float, default 1000
        The time to run for, which is rounded to whole steps. A sweep of Glauber dynamics is n site updates.
    dynamics : str | Chain | callable, optional
        One of "glauber", "metropolis", "scan", "gaussian", "field", "block", "swendsen_wang" and
        "restricted_gaussian", or your own `slsweep.Chain` or function `step(model, states, rng)`. The default is
        "glauber" on spins, and "restricted_gaussian" on R^d.
    start : {"random", "plus", "minus"} or array_like, default "random"
        A named start, one state for all chains, or a state for each chain.
    seed : int, optional
        With a seed the result can be repeated. Give a continued run a new seed.
    share_sites : bool, default False
        Let the chains of a batch update the same sequence of sites, which is up to seventy times faster. Each chain
        alone is still exact. But until they have mixed, and between two times, the chains of a batch are correlated,
        and an error bar must take the batch as its unit.
    device : {"cpu", "gpu"}, default "cpu"
        Where the chains run. A GPU needs the extra `gpu`, and serves "glauber" and "scan" on hardcore models and on
        Ising models whose couplings have one size. A seed gives other states there than on the CPU.
    **settings : float | str
        The settings of the dynamics: `tau` (1) for "gaussian", `theta` (0.5) for "field", `block_size` (4) for
        "block" and `step` (1) for "restricted_gaussian". All of these but "block" also take `inner_sweeps` (4).

    Returns
    -------
    xarray.DataArray
        The states (`chain`, `site`), as int8 on spins and float64 on R^d. Chains with different values of the
        coordinate `batch` are independent, and without `share_sites` every chain has its own.

    Raises
    ------
    InputError
        If an argument is not valid, or the dynamics does not apply to the model.

    References
    ----------
    Glauber, for the dynamics. Levin and Peres, for Markov chains on spin systems.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 16), beta=0.3)
    >>> slsweep.sample(ring, chains=100, sweeps=10, start="plus", seed=1).shape
    (100, 16)
    """
    import xarray as xr

    from slsweep.chains.starts import STARTS

    if not isinstance(model, SpinModel | Target):
        raise InputError(f"sample needs a model such as slsweep.Ising or slsweep.Hardcore, not {type(model).__name__}")
    if dynamics is None:
        dynamics = default_dynamics(model.family)
    keys = {**settings, "chains": chains, "sweeps": sweeps, "dynamics": dynamics, "seed": seed}
    asked = parse(_SampleArguments, keys | {"share_sites": share_sites, "device": device}, "sample")
    if isinstance(start, str):
        if start.lower() not in STARTS:
            raise InputError(f"start = {start!r}: choose from {', '.join(STARTS)}, or give states")
        start = start.lower()
    chain = make_dynamics(model, asked)
    if chain is None:
        raise InputError(f"the {asked.definition.name} dynamics does not apply to the {model.family} family")
    arguments = start, asked.chains, asked.sweeps, np.random.default_rng(asked.seed)
    if asked.device == "gpu":
        from slsweep.chains.gpu import run_on_gpu

        states, batch = run_on_gpu(chain, *arguments, asked.share_sites)
    else:
        states, batch = chain.for_sample(asked.chains, asked.share_sites).run(*arguments)
    coords = {"site": model.labels, "batch": ("chain", batch)}
    return xr.DataArray(states, coords, ("chain", "site"), "state", {"dynamics": chain.name, "sweeps": asked.sweeps})
