"""`[equilibrium]`: energy, order and their fluctuations, by enumeration, by elimination or by sampling."""

import copy
import math
from functools import partial
from typing import Any

from numpy.random import Generator

from slsweep.errors import InputError
from slsweep.exact.costs import BURN_IN_SAMPLES, cheaper_tree
from slsweep.exact.orders import required_tree
from slsweep.measurements.equilibrium import enumerated
from slsweep.measurements.equilibrium.eliminated import EliminatedAverages
from slsweep.measurements.equilibrium.kept import KeepingStates
from slsweep.measurements.equilibrium.sampled import SampledAverages
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.equilibrium.weighing import WithFreeEnergy
from slsweep.measurements.protocol import Measurement
from slsweep.models import SpinModel
from slsweep.sampling.perfect import direct_states
from slsweep.sampling.states import states_of


def plan(model: SpinModel, settings: Equilibrium) -> Measurement:
    """Return the measurement of the averages, with the free energy and the equilibrium states if they are asked for."""
    if settings.distances and model.network.geometry is None:
        raise InputError("[equilibrium]: distances need a lattice; give a model of your own its `lattice`")
    averages = _averages(model, settings)
    if settings.free_energy and isinstance(averages, SampledAverages):
        return WithFreeEnergy(model, settings, partial(_keeping_states, model, settings))
    return _keeping_states(model, settings, averages)


def _keeping_states(model: SpinModel, settings: Equilibrium, averages: Measurement) -> Measurement:
    """Make a measurement of the averages keep `samples` equilibrium states as well, if any are asked for."""
    if not settings.samples:
        return averages

    def draw(state: Any, rng: Generator) -> Any:
        """Return the states to keep: from the converged chains of a sampled measurement, or else perfect samples."""
        if isinstance(averages, SampledAverages):  # its chains go on, in a copy, since finishing changes no state
            return states_of(averages.source, copy.deepcopy(state[0]), settings.samples)
        return direct_states(model, settings.samples, rng, math.inf)

    return KeepingStates(averages, model, settings.samples, draw)


def _averages(model: SpinModel, settings: Equilibrium) -> Measurement:
    """Return the measurement that uses the first method to serve: enumeration, variable elimination or chains.

    With `auto`, elimination is used only if the user named no sampler, and if it is cheaper than chains.
    """
    if enumerated.serves(model, settings):
        return enumerated.plan(model, settings)
    if settings.method == "exact":
        return EliminatedAverages(model, settings, required_tree(model))
    if settings.is_automatic and (tree := cheaper_tree(model, max(settings.ess, BURN_IN_SAMPLES))):
        return EliminatedAverages(model, settings, tree)
    return SampledAverages(model, settings)
