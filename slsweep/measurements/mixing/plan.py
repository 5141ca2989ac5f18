"""`[mixing]`: the distance from equilibrium against time, the mixing time and the relaxation time."""

from collections.abc import Callable
from typing import Any

from slsweep.chains import Dynamics
from slsweep.dynamics import make_dynamics
from slsweep.errors import InputError
from slsweep.limits import EXACT_NAMED_CURVE_SITES, EXACT_WORST_CURVE_SITES
from slsweep.measurements.mixing.exact import from_transition
from slsweep.measurements.mixing.sampled import SampledMixing
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.mixing.spaces import Space
from slsweep.measurements.mixing.theory import Theory, theory_of
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.schema.variables import Status


def plan(model: Any, settings: Mixing) -> Measurement:
    dynamics = make_dynamics(model, settings)
    if dynamics is None:
        return Immediate(lambda seed: Result(Status.NOT_APPLICABLE), Cost(0))
    theory = theory_of(dynamics, settings)
    if settings.method != "sampled" and (exactly := _exact_method(dynamics, theory, settings)):
        return Immediate(lambda seed: _with_step_cost(exactly(), dynamics), Cost(theory.seconds, theory.memory))
    if settings.method == "exact":
        raise InputError(
            f"[mixing]: method = 'exact' cannot serve the {dynamics.name} dynamics on this model of {model.n} "
            f"sites with start = '{settings.start}'. Exact Glauber curves reach {EXACT_WORST_CURVE_SITES} sites from "
            f"the worst start and {EXACT_NAMED_CURVE_SITES} from a named one, and other dynamics reach no further"
        )
    return SampledMixing(dynamics, Space(model, settings), theory, settings)


def _exact_method(dynamics: Dynamics, theory: Theory, settings: Mixing) -> Callable[[], Result] | None:
    model, transition = dynamics.model, theory.transition
    if theory.closed_form or transition is None:
        return theory.closed_form
    reachable = settings.start != "worst" or model.n <= EXACT_WORST_CURVE_SITES
    if reachable and (theory.quick or settings.method == "exact"):
        return lambda: from_transition(model, transition(), settings)
    return None


def _with_step_cost(result: Result, dynamics: Dynamics) -> Result:
    if result.values:
        result.values["step_cost"] = dynamics.step_cost
    return result
