"""`slsweep.equilibrium_samples`: states from a model's measure, with what is known of their quality."""

import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.random import SeedSequence
from numpy.typing import NDArray
from pydantic import Field

from slsweep.chains import Glauber
from slsweep.chains.packed import unpack
from slsweep.errors import InputError
from slsweep.exact.costs import BURN_IN_SAMPLES, sampling_work
from slsweep.limits import check_memory
from slsweep.models import SpinModel, Target
from slsweep.sampling.perfect import direct_states, perfect_states
from slsweep.sampling.source import Run, Source
from slsweep.schema.parsing import parse
from slsweep.schema.section import Planners, Section
from slsweep.schema.values import Count

if TYPE_CHECKING:
    import xarray as xr

# Two states of one chain are so many of its strides apart. A stride is about twice the slowest autocorrelation time
# seen, so the correlation that is left is about exp(-8).
STRIDES_BETWEEN_STATES = 4


class Arguments(Section):
    """The keys that every section has, with a count and a seed. They describe a draw, and no measurement."""

    name = "equilibrium_samples"

    count: Count = Field(default=1, ge=1)
    seed: Count | None = Field(ge=0)

    def planners(self) -> Planners:
        return {}


class Drawn(NamedTuple):
    """States (sample, site), how they were made, and whether that is `proved` right or only `checked`."""

    states: NDArray[Any]
    sampler: str
    guarantee: str


def equilibrium_samples(
    model: SpinModel | Target,
    count: int,
    *,
    seed: int | None = None,
    method: Literal["auto", "exact", "sampled"] = "auto",
    sampler: Literal["auto", "glauber", "cluster", "tempering"] = "auto",
    max_sweeps: int = 200_000,
) -> "xr.DataArray":
    """Draw states from a model's measure, and say how far they can be trusted.

    Parameters
    ----------
    model : SpinModel | Target
        The measure, such as `slsweep.Ising`, `slsweep.Hardcore` or `slsweep.Mixture`.
    count : int
        The number of states.
    seed : int, optional
        With a seed the result can be repeated.
    method : {"auto", "exact", "sampled"}, default "auto"
        "exact" gives independent perfect samples, by variable elimination or by coupling from the past. "sampled"
        runs Markov chains until they pass the checks of convergence. "auto" uses elimination where that is cheaper
        than the chains.
    sampler : {"auto", "glauber", "cluster", "tempering"}, default "auto"
        The Markov chains to run, as in `[equilibrium]`.
    max_sweeps : int, default 200000
        The most sweeps for the chains to converge, or the furthest that coupling from the past may go back.

    Returns
    -------
    xarray.DataArray
        The states (`sample`, `site`), as int8 on spins. The sites of a lattice have the coordinates `x`, `y` and so
        on. `attrs["sampler"]` names the method. `attrs["guarantee"]` is "proved" where the states are exact or the
        chains are proved to have mixed, and "checked" where only the diagnostics say so.

    Raises
    ------
    InputError
        If the chains do not converge, or do not meet, within `max_sweeps`. No states are returned then.

    References
    ----------
    Propp and Wilson, for coupling from the past. Huber, for bounding chains.

    Examples
    --------
    >>> import slsweep
    >>> strip = slsweep.Hardcore(slsweep.generate("square", 6), fugacity=4)
    >>> states = slsweep.equilibrium_samples(strip, 1000, seed=1)
    >>> states.shape, states.attrs["guarantee"]
    ((1000, 36), 'proved')
    """
    import xarray as xr

    if not isinstance(model, SpinModel | Target):
        raise InputError(f"equilibrium_samples needs a model such as slsweep.Ising, not {type(model).__name__}")
    keys = {"count": count, "seed": seed, "method": method, "sampler": sampler, "max_sweeps": max_sweeps}
    asked = parse(Arguments, keys, Arguments.name)
    check_memory(3.0 * asked.count * model.n, f"count = {asked.count}")
    drawn = draw(model, asked.count, asked, SeedSequence(asked.seed))
    geometry = model.network.geometry if isinstance(model, SpinModel) else None
    coords = {"site": model.labels} | (geometry.coordinates("site") if geometry else {})
    attrs = {"guarantee": drawn.guarantee, "sampler": drawn.sampler}
    return xr.DataArray(drawn.states, coords, ("sample", "site"), "state", attrs)


def draw(model: SpinModel | Target, count: int, settings: Section, seed: SeedSequence) -> Drawn:
    """The work of `equilibrium_samples`, on arguments that have been checked."""
    rng = np.random.default_rng(seed)
    if not isinstance(model, SpinModel):
        return Drawn(model.draw(count, rng), "direct", "proved")
    if settings.method == "exact":
        return Drawn(*perfect_states(model, count, rng, settings.max_sweeps), "proved")
    if settings.is_automatic:
        states = direct_states(model, count, rng, sampling_work(model, max(count, BURN_IN_SAMPLES)))
        if states is not None:
            return Drawn(states, "direct", "proved")
    widths = Glauber(model).widths
    source = Source(model, settings, max(128, widths[-1] if count > 2048 else widths[0]))
    run = source.start(seed)
    while not source.done(run):
        source.advance(run)
    if not run.converged:
        raise InputError(
            f"the chains did not converge within max_sweeps = {settings.max_sweeps:,}, so there are no equilibrium "
            "samples. Raise max_sweeps. For states that are not checked, use slsweep.sample"
        )
    return Drawn(states_of(source, run, count), run.sampler, source.guarantee_of([run]))


def states_of(source: Source, run: Run, count: int) -> NDArray[np.int8]:
    """So many nearly independent states (sample, site) from a run that has converged."""
    bits = source.draw(run, math.ceil(count / run.lanes), STRIDES_BETWEEN_STATES * run.stride)
    return unpack(bits, source.model.values, run.lanes).reshape(-1, source.model.n)[:count]
