"""The choice between the exact and the sampled methods of `[mixing]` for a spin model."""

from collections.abc import Callable

from slsweep import exact
from slsweep.chains import Dynamics
from slsweep.dynamics import make_dynamics
from slsweep.errors import InputError
from slsweep.limits import EXACT_MAGNETIZATION_CURVE_SITES, EXACT_NAMED_CURVE_SITES, EXACT_WORST_CURVE_SITES
from slsweep.measurements.mixing.exact import from_magnetization, from_transition, has_transition
from slsweep.measurements.mixing.sampled import SampledMixing
from slsweep.measurements.mixing.schema import Mixing
from slsweep.measurements.protocol import Cost, Immediate, Measurement, Result
from slsweep.models import SpinModel
from slsweep.schema.variables import Status


def plan(model: SpinModel, settings: Mixing) -> Measurement:
    """Return the measurement for one dynamics. Nothing is computed yet."""
    dynamics = make_dynamics(model, settings)
    if dynamics is None:
        return Immediate(lambda seed: Result(Status.NOT_APPLICABLE), Cost(0))
    if settings.method != "sampled" and (exactly := _exact_measurement(dynamics, settings)):
        return exactly
    if settings.method == "exact":
        raise InputError(
            f"[mixing]: method = 'exact' cannot serve the {dynamics.name} dynamics on this model of {model.n} "
            f"sites with start = '{settings.start}'. Exact Glauber curves reach {EXACT_WORST_CURVE_SITES} sites from "
            f"the worst start and {EXACT_NAMED_CURVE_SITES} from a named one, and other dynamics reach no further"
        )
    return SampledMixing(dynamics.with_tabled_tosses(), settings)


def _exact_measurement(dynamics: Dynamics, settings: Mixing) -> Measurement | None:
    """Return an exact measurement, or None where the model is too large for one.

    Glauber dynamics on a large Curie–Weiss model is solved through its number of plus spins. Any other chain needs its
    transition operator on all 2ⁿ states. The costs are rough forecasts of seconds and bytes, and change no result.
    """
    model = dynamics.model
    n = model.n

    def immediate(compute: Callable[[], Result], cost: Cost) -> Measurement:
        """Wrap `compute` as a measurement of one round, which also stores the cost of a sweep."""

        def with_step_cost(seed: object) -> Result:
            """Compute the result, which needs no seed, and add the work of one sweep unless the computation failed."""
            result = compute()
            if result.values:
                result.values["step_cost"] = dynamics.step_cost
            return result

        return Immediate(with_step_cost, cost)

    if dynamics.is_glauber and exact.by_magnetization(model) and n > EXACT_WORST_CURVE_SITES:
        seconds = 0.02 + 3 * min(n / EXACT_MAGNETIZATION_CURVE_SITES, 1) ** 2
        return immediate(lambda: from_magnetization(dynamics, settings), Cost(seconds, memory=400 * n))
    if settings.start == "worst" and n > EXACT_WORST_CURVE_SITES:
        return None
    if not has_transition(dynamics, quickly=settings.method == "auto"):
        return None
    cost = Cost(dynamics.transition_seconds + 0.3, memory=5e8)
    if dynamics.is_glauber:
        # A small model has its whole matrix of 4ⁿ entries, and a larger one only products with a vector of 2ⁿ.
        seconds = 2e-6 * 4**n if n <= EXACT_WORST_CURVE_SITES else 2e-5 * 2**n
        cost = Cost(0.005 + seconds, memory=min(500 * 4**n, 1e9))
    return immediate(lambda: from_transition(dynamics, dynamics.transition(), settings), cost)
