"""`[equilibrium]`: energy, order and their fluctuations, by enumeration, by elimination or by sampling."""

import copy
import math
from typing import Any

from numpy.random import Generator

from slsweep import exact
from slsweep.errors import InputError
from slsweep.exact.equilibrium import requested_values
from slsweep.exact.orders import BURN_IN_SAMPLES, cheaper_tree, required_tree
from slsweep.limits import EXACT_MOMENT_SITES
from slsweep.measurements.equilibrium.eliminated import EliminatedAverages
from slsweep.measurements.equilibrium.kept import KeepingStates
from slsweep.measurements.equilibrium.sampled import SampledAverages
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.models import SpinModel
from slsweep.sampling.perfect import direct_states
from slsweep.sampling.states import states_of
from slsweep.schema.variables import Status

_OBSERVED_SITES = 20  # users' observables are called on every state, so `auto` enumerates fewer sites with them


def _exact(model: SpinModel, settings: Equilibrium) -> Result:
    """Compute every value by enumeration, with the error 0."""
    values = requested_values(model, settings.requests)
    if math.isnan(values["order"]):  # weights beyond what doubles resolve
        return Result(Status.UNCONVERGED)
    return Result(Status.EXACT, values | {f"{name}_err": 0 * abs(value) for name, value in values.items()})


def plan(model: SpinModel, settings: Equilibrium) -> Measurement:
    """Return the measurement of the averages, which also keeps `samples` equilibrium states if any are asked for."""
    if settings.distances and model.network.geometry is None:
        raise InputError("[equilibrium]: distances need a lattice; give a model of your own its `lattice`")
    averages = _averages(model, settings)
    if not settings.samples:
        return averages

    def draw(state: Any, rng: Generator) -> Any:
        if isinstance(averages, SampledAverages):  # its chains go on, in a copy, since finishing changes no state
            return states_of(averages.source, copy.deepcopy(state[0]), settings.samples)
        return direct_states(model, settings.samples, rng, math.inf)

    return KeepingStates(averages, model, settings.samples, draw)


def _averages(model: SpinModel, settings: Equilibrium) -> Measurement:
    """Return the measurement that uses the first method to serve: enumeration, variable elimination or chains.

    Curie–Weiss is "lumped": at any size it is summed over the magnetization, unless observables need whole states. With
    `auto`, elimination is used only if the user named no sampler, and if it is cheaper than chains.
    """
    lumped = exact.by_magnetization(model) and not settings.observables
    cheap = lumped or model.n <= (_OBSERVED_SITES if settings.observables else EXACT_MOMENT_SITES)
    enumerable = lumped or model.n <= EXACT_MOMENT_SITES
    enumerated = (settings.method == "exact" and enumerable) or (settings.method == "auto" and cheap)
    if enumerated and not settings.requests.needs_two_replicas:  # pairs of states are too many to enumerate
        states = model.n if lumped else 2**model.n
        return Immediate(lambda _: _exact(model, settings), Cost(5e-5 + 2e-8 * states, 32 * states))
    if settings.method == "exact":
        return EliminatedAverages(model, settings, required_tree(model))
    if settings.method == settings.sampler == "auto" and (
        tree := cheaper_tree(model, max(settings.ess, BURN_IN_SAMPLES))
    ):
        return EliminatedAverages(model, settings, tree)
    return SampledAverages(model, settings)
