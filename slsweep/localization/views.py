"""Eldan's process in each of its views. All take the keys of `Process`, and return Datasets along its time t."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from slsweep.errors import InputError
from slsweep.localization.process import Process, Step, Values, as_target, normals
from slsweep.localization.requests import seeded
from slsweep.models import Mixture, Target
from slsweep.models.checks import as_parameter
from slsweep.models.continuous import Reals, as_points
from slsweep.schema.parsing import suggestion

_KEYS = ("paths", "steps", "times", "every", "seed")
_VARIABLES = {
    "tilt": ("tilt c", "site"),
    "site_mean": ("posterior mean m", "site"),
    "innovation": ("Wiener process W, with dW = dc - m·dt", "site"),
    "weight": ("posterior probability of each point", "point"),
    "state": ("state of the diffusion", "site"),
    "score": ("gradient of the log density of the noised target", "site"),
    "drift": ("Föllmer drift", "site"),
    "potential": ("renormalised potential", ""),
    "energy": ("half the integral of the squared drift so far", ""),
    "planted": ("planted state", "site"),
    "end": ("limit of the path: an exact draw from its last posterior", "site"),
}


def _process(model: Any, keys: dict[str, Any], *more: str) -> Process:
    for key in keys.keys() - {*_KEYS, *more}:
        raise InputError(f"this view takes no '{key}'; {suggestion(key, (*_KEYS, *more))}")
    return Process(model, **keys)


def _variable(name: str, values: Reals, *along: str) -> xr.Variable:
    text, last = _VARIABLES[name.removesuffix("_err")]
    text = f"standard error of the {text}" if name.endswith("_err") else text
    return xr.Variable((*along, last) if last else along, values, {"long_name": text})


def _dataset(process: Process, view: Callable[[slice], Iterator[Values]]) -> xr.Dataset:
    data = {
        name: _variable(name, values, *(("path",) if name in ("planted", "end") else ("path", "time")))
        for name, values in process.run(view).items()
    }
    if process.control is not None:
        data["control"] = xr.Variable(("site", "noise"), process.control, {"long_name": "control matrix C"})
        if "innovation" in data:
            data["innovation"].dims = ("path", "time", "noise")
    time = ("time", process.times[process.kept], {"long_name": "localization time t"})
    return xr.Dataset(data, {"time": time, "site": process.labels})


def _integrated(process: Process, values: Callable[[Step], Values]) -> xr.Dataset:
    def view(rows: slice) -> Iterator[Values]:
        for step in process.integrate(rows):
            yield values(step)
        yield {"end": process.ends(step)}

    return _dataset(process, view)


def planted_observation(model: Any, **keys: Any) -> xr.Dataset:
    """c = t·x + B for a state x drawn from the model, which has no error of time stepping.

    Its `innovation` drives any other view along the same paths. With a `control` matrix, c = t·CCᵀx + C·B.
    """
    process = _process(model, keys, "control")

    def view(rows: slice) -> Iterator[Values]:
        planted = process.target.draw(rows.stop - rows.start, process.rng)
        signal, now = process.signal(planted), process.step(0.0, np.zeros_like(planted))
        noise, wiener = normals(process.rng, signal.shape), np.zeros_like(signal)
        for time in process.times:
            if lapse := time - now.time:
                seen = lapse * signal
                seen += noise(lapse)
                before, now = now, process.step(time, now.tilt + process.through(seen))
                wiener += seen
                wiener -= process.signal((before.mean + now.mean) * (lapse / 2))
            yield {"tilt": process.back(now.tilt), "innovation": wiener} | process.shown(now)
        yield {"planted": process.states(planted)}

    return _dataset(process, view)


def tilt_sde(model: Any, **keys: Any) -> xr.Dataset:
    """dc = m·dt + dW, or dc = CCᵀm·dt + C·dW with a constant `control` matrix C that has a row for each site."""
    process = _process(model, keys, "control", "innovation")
    return _integrated(process, lambda step: {"tilt": process.back(step.tilt)} | process.shown(step))


def measure_sde(model: Any, **keys: Any) -> xr.Dataset:
    """dπ(x) = ⟨x - m, C·dW⟩·π(x) on a point cloud or the states of a spin model, which are its `support`."""
    process = _process(model, keys, "control", "innovation")
    cloud = process.target
    if not isinstance(cloud, Mixture) or cloud.variance:
        raise InputError("measure_sde needs a finite support: a Mixture of variance 0, or a spin model")

    def values(step: Step) -> Values:
        return {"weight": cloud.posterior_weights(step.tilt, process.clock(step.time)).T} | process.shown(step)

    return _integrated(process, values).assign(support=(("point", "site"), process.states(cloud.centres)))


def reverse_diffusion(model: Any, **keys: Any) -> xr.Dataset:
    """The Ornstein–Uhlenbeck process run backwards, dx = (x + 2·score)·|ds| + √2·dW, with Tweedie's score.

    At `ou_time` s = ½log(1 + 1/t), the `state` is c/√(t(t + 1)). Time 0, where s is infinite, is left out.
    """

    def values(step: Step) -> Values:
        time = step.time
        state = step.tilt * (1 / math.sqrt(time * (time + 1)) if time else 0.0)
        score = step.mean * math.sqrt(time / (1 + time))
        score -= state
        score *= 1 + time
        error = {} if step.error is None else {"score_err": math.sqrt(time * (time + 1)) * step.error}
        return {"state": state, "score": score} | error

    ds = _integrated(_process(model, keys, "innovation"), values).isel(time=slice(1, None))
    return ds.assign_coords(ou_time=("time", np.log1p(1 / ds["time"].values) / 2))


def _renormalized(target: Target, step: Step, rng: np.random.Generator) -> dict[str, Reals]:
    stretch, mass = 1 + step.time, target.log_mass(step.tilt, step.time, rng)
    gaussian = np.vecdot(step.tilt, step.tilt) / (2 * stretch) + target.n / 2 * math.log(2 * math.pi / stretch)
    drift = stretch * step.mean
    drift -= step.tilt
    values = {"potential": gaussian - mass.value, "drift": drift}
    if step.error is not None and mass.error is not None:
        values |= {"potential_err": mass.error, "drift_err": stretch * step.error}
    return values


def polchinski_flow(model: Any, **keys: Any) -> xr.Dataset:
    """dv = -∇V(v)·dτ + dW, the Schrödinger bridge from the origin. At `tau` = t/(1 + t) the `state` is (1 - τ)c.

    `potential` is V and `drift` is -∇V. The mean `energy` at the end is KL(target ‖ N(0, I)).
    """
    process = _process(model, keys, "innovation")

    def view(rows: slice) -> Iterator[Values]:
        energy, power, time = 0.0, 0.0, 0.0
        for step in process.integrate(rows):
            values, before = _renormalized(process.target, step, process.rng), power
            power = np.vecdot(values["drift"], values["drift"])
            if "drift_err" in values:
                power -= np.vecdot(values["drift_err"], values["drift_err"])
            energy, time = energy + (before + power) / 4 * (step.time - time) / (1 + step.time) / (1 + time), step.time
            yield {"state": step.tilt * (1 / (1 + time)), "energy": np.asarray(energy)} | values
        yield {"end": process.ends(step)}

    ds = _dataset(process, view)
    return ds.assign_coords(tau=("time", (ds["time"] / (1 + ds["time"])).values))


def renormalized_potential(model: Any, points: Any, tau: float, seed: int | None = None) -> xr.Dataset:
    """V(v) = -log E exp(-V₁(v + √(1 - τ)·g)) with V₁ = -log π - |x|²/2, and the Föllmer drift -∇V, at each point."""
    target, rng = as_target(model), np.random.default_rng(seeded(seed))
    if (tau := as_parameter("tau", tau)) >= 1:
        raise InputError(f"tau = {tau:g}: it must be below 1")
    time, tilt = tau / (1 - tau), as_points("points", points, target.n) / (1 - tau)
    values = _renormalized(target, Step(time, tilt, *target.posterior_mean(tilt, time, rng)), rng)
    data = {name: _variable(name, value, "point") for name, value in values.items()}
    return xr.Dataset(data, {"site": model.labels, "tau": tau})
