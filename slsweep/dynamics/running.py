"""`slsweep.sample`: run chains from a start, and return where they end."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, model_validator

from slsweep.chains.base import Chains
from slsweep.chains.packed import unpack
from slsweep.chains.starts import STARTS, checked_states, padded, start_bits
from slsweep.dynamics import restricted_gaussian
from slsweep.dynamics.table import make_dynamics
from slsweep.errors import InputError
from slsweep.models import SpinModel, Target
from slsweep.schema.dynamics import DYNAMICS_KEYS, DynamicsName, DynamicsSettings
from slsweep.schema.parsing import parse

if TYPE_CHECKING:
    import xarray as xr


class _Request(DynamicsSettings):
    chains: int = Field(ge=1)
    sweeps: float = Field(ge=0)
    dynamics: DynamicsName
    seed: int | None = Field(ge=0)

    @model_validator(mode="after")
    def _settings_define_one_chain(self) -> "_Request":
        for key in self.model_fields_set & DynamicsSettings.model_fields.keys():
            if key not in DYNAMICS_KEYS[self.dynamics]:
                raise ValueError(f"{key} is no setting of the {self.dynamics} dynamics")
            if len(getattr(self, key)) > 1:
                raise ValueError(f"{key} must be one value")
        return self


def _groups(chains: int, widths: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
    """(batches, lanes, live chains in each): full batches of the widest kind, then the narrowest for the rest."""
    full, rest = divmod(chains, widths[-1])
    if full:
        yield full, widths[-1], widths[-1]
    if rest:
        yield 1, min(lanes for lanes in widths if lanes >= rest), rest


def sample(
    model: SpinModel | Target,
    chains: int = 512,
    sweeps: float = 1000,
    dynamics: str | None = None,
    start: Any = "random",
    seed: int | None = None,
    **settings: Any,
) -> "xr.DataArray":
    """The states of `chains` chains after `sweeps` sweeps, as int8 (chain, site).

    Nothing checks that the chains have mixed: `slsweep.measure` does that. `start` is "random", "plus", "minus",
    one state, or a state for each chain. Chains with the same `batch` coordinate shared their sequence of sites,
    so only batches are independent before equilibrium. `settings` are those of the dynamics, such as `theta`.

    The dynamics is by default "glauber". On R^d it is "restricted_gaussian", and the states are float64.
    """
    import xarray as xr

    if dynamics is None:
        dynamics = "restricted_gaussian" if isinstance(model, Target) else "glauber"
    asked = parse(_Request, dict(settings, chains=chains, sweeps=sweeps, dynamics=dynamics, seed=seed), "sample")
    if isinstance(start, str) and start.lower() not in STARTS:
        raise InputError(f"start = {start!r}: choose from {', '.join(STARTS)}, or give states")
    attrs = {"dynamics": asked.dynamics, "sweeps": asked.sweeps}
    if isinstance(model, Target):
        points = restricted_gaussian.sample(model, asked, start)
        independent = {"site": model.labels, "batch": ("chain", np.arange(asked.chains))}
        return xr.DataArray(points, independent, ("chain", "site"), "state", attrs)
    if not isinstance(model, SpinModel):
        raise InputError(f"sample needs a model such as slsweep.Ising or slsweep.Hardcore, not {type(model).__name__}")
    rule = make_dynamics(asked.dynamics, model, asked, asked.chains)
    if rule is None:
        raise InputError(f"the {asked.dynamics} dynamics does not apply to the {model.family} family")
    given = None if isinstance(start, str) else checked_states(model, start, asked.chains)

    rng, first = np.random.default_rng(asked.seed), 0
    ends = np.empty((model.n, -(-asked.chains // 64)), np.uint64)
    for batches, lanes, live in _groups(asked.chains, rule.widths):
        if given is None:
            bits = start_bits(model, start.lower(), batches, lanes, rng)
        else:
            bits = padded(given[64 * first :][: batches * live], batches, lanes)
        running = Chains.start(bits, rng, live)
        rule.advance(running, round(asked.sweeps * rule.steps_per_sweep))
        limbs = running.bits.transpose(1, 0, 2).reshape(model.n, -1)[:, : ends.shape[1] - first]
        ends[:, first : first + limbs.shape[1]] = limbs
        first += limbs.shape[1]
    coords = {"site": model.labels, "batch": ("chain", np.arange(asked.chains) // rule.widths[-1])}
    return xr.DataArray(unpack(ends, model.values, asked.chains), coords, ("chain", "site"), "state", attrs)
