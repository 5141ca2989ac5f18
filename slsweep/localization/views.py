"""Eldan's process in each of its views. Each returns a Dataset along the localization time t."""

import inspect
import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.localization.process import Control, Process, Step, Values, as_target, normals
from slsweep.models import Mixture, SpinModel, Target
from slsweep.models.checks import as_parameter
from slsweep.models.continuous import as_points
from slsweep.models.disorder import as_seed

View = TypeVar("View", bound=Callable[..., xr.Dataset])

# Each variable's description, and its last dimension.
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

_PARAMETERS = {
    "shared": """model : Target or SpinModel
    A `Mixture`, `LogConcave` or `Polytope`, or a spin model of up to 20 sites.
paths : int, default 100
    The number of independent paths.
steps : int, default 200
    The number of times. They are geometric, from before the target's coarsest scale until after its finest.
times : array_like, optional
    Your own ascending times, in place of `steps`.
every : int, optional
    Keep every so many times, and the last. It does not change the paths. By default all are kept, unless
    `steps` sets the times and a variable would hold more than 2²³ numbers.
seed : int, optional
    With a seed the result can be repeated.""",
    "control": """control : array_like or callable, optional
    A matrix C with a row for each site, or a function from t to such a matrix, which needs `times`.""",
    "innovation": """innovation : xarray.DataArray, optional
    The Wiener process W that drives the paths, as `planted_observation` gives. It sets the times and paths.""",
}


def _with_shared_parameters(view: View) -> View:
    """Fill in the descriptions that a view's docstring names in braces."""
    view.__doc__ = (inspect.getdoc(view) or "").format(**_PARAMETERS) + "\n"
    return view


def _variable(name: str, values: Reals, *along: str) -> xr.Variable:
    text, last = _VARIABLES[name.removesuffix("_err")]
    text = f"standard error of the {text}" if name.endswith("_err") else text
    return xr.Variable((*along, last) if last else along, values, {"long_name": text})


def _dataset(process: Process, view: Callable[[slice], Iterator[Values]]) -> xr.Dataset:
    """Run the paths of a view, and return its variables as a Dataset, with the control matrix if there is one.

    `view` takes a slice of the paths. It yields their values at each time, and last the values that belong to a whole
    path.
    """
    data = {
        name: _variable(name, values, *(("path",) if name in ("planted", "end") else ("path", "time")))
        for name, values in process.run(view).items()
    }
    if process.integrals is not None:
        controls = [process.control_in(step) for step in process.kept]
        text = "control matrix C in the step that ends at this time"
        data["control"] = xr.Variable(("time", "site", "noise"), controls, {"long_name": text})
        integrals, text = process.integrals[process.kept], "integral of CCᵀ up to this time"
        data["control_integral"] = xr.Variable(("time", "site", "site_j"), integrals, {"long_name": text})
    elif process.controls is not None:
        data["control"] = xr.Variable(("site", "noise"), process.controls[0], {"long_name": "control matrix C"})
    if "control" in data and "innovation" in data:
        data["innovation"].dims = ("path", "time", "noise")
    time = ("time", process.times[process.kept], {"long_name": "localization time t"})
    return xr.Dataset(data, {"time": time, "site": process.labels})


def _mean(step: Step) -> dict[str, Reals]:
    return {"site_mean": step.mean} | ({} if step.error is None else {"site_mean_err": step.error})


def _integrated(process: Process, values: Callable[[Step], Values]) -> xr.Dataset:
    """Solve Eldan's equation, and return the `values` that a view takes from each step, with each path's limit."""

    def view(rows: slice) -> Iterator[Values]:
        for step in process.integrate(rows):
            yield values(step)
        yield {"end": process.ends(step)}

    return _dataset(process, view)


@_with_shared_parameters
def planted_observation(
    model: Target | SpinModel,
    *,
    paths: int | None = None,
    steps: int | None = None,
    times: ArrayLike | None = None,
    every: int | None = None,
    seed: int | None = None,
    control: Control | None = None,
) -> xr.Dataset:
    """Observe a state x of the model through noise: c = t·x + B, with B a Brownian motion.

    This has the law of Eldan's process (El Alaoui and Montanari), with no error of time stepping. With a control
    matrix, dc = CCᵀx·dt + C·dB.

    Parameters
    ----------
    {shared}
    {control}

    Returns
    -------
    xarray.Dataset
        `tilt`, `site_mean` and `innovation` along (path, time, site), and the `planted` states. The innovation
        drives any other view along the same paths.

    Examples
    --------
    >>> import slsweep
    >>> modes = slsweep.Mixture.two_modes(dimension=2, separation=2.0)
    >>> slsweep.localization.planted_observation(modes, paths=5, times=[1, 2], seed=1).tilt.shape
    (5, 3, 2)
    """
    process = Process(model, paths, steps, times, every, seed, control)

    def view(rows: slice) -> Iterator[Values]:
        planted = process.target.draw(rows.stop - rows.start, process.rng)
        now = process.step(0.0, np.zeros_like(planted))
        wiener = np.zeros((len(planted), process.noises))
        noise = normals(process.rng, (len(planted), process.noises))
        for k, time in enumerate(process.times):
            if lapse := time - now.time:
                seen = lapse * process.signal(planted, k)
                seen += noise(lapse)
                before = now
                now = process.step(time, now.tilt + process.through(seen, k))
                wiener += seen
                wiener -= process.signal((before.mean + now.mean) * (lapse / 2), k)
            yield {"tilt": now.tilt, "innovation": wiener} | _mean(now)
        yield {"planted": planted}

    return _dataset(process, view)


@_with_shared_parameters
def tilt_sde(
    model: Target | SpinModel,
    *,
    paths: int | None = None,
    steps: int | None = None,
    times: ArrayLike | None = None,
    every: int | None = None,
    seed: int | None = None,
    control: Control | None = None,
    innovation: xr.DataArray | None = None,
) -> xr.Dataset:
    """Solve Eldan's equation for the tilt, dc = m·dt + dW, where m is the posterior mean.

    With a control matrix it is dc = CCᵀm·dt + C·dW.

    Parameters
    ----------
    {shared}
    {control}
    {innovation}

    Returns
    -------
    xarray.Dataset
        `tilt` and `site_mean` along (path, time, site), and each path's limit `end`.

    Examples
    --------
    >>> import slsweep
    >>> points = slsweep.Mixture([[-1.0], [1.0]], variance=0)
    >>> found = slsweep.localization.tilt_sde(points, paths=3, seed=1)
    >>> abs(found.site_mean[:, -1, 0]).values.round(6)
    array([1., 1., 1.])
    """
    process = Process(model, paths, steps, times, every, seed, control, innovation)
    return _integrated(process, lambda step: {"tilt": step.tilt} | _mean(step))


@_with_shared_parameters
def measure_sde(
    model: Mixture | SpinModel,
    *,
    paths: int | None = None,
    steps: int | None = None,
    times: ArrayLike | None = None,
    every: int | None = None,
    seed: int | None = None,
    control: Control | None = None,
    innovation: xr.DataArray | None = None,
) -> xr.Dataset:
    """Follow Eldan's equation for the measure itself, dπ(x) = ⟨x - m, C·dW⟩·π(x).

    The support must be finite: a mixture of variance 0, or a spin model.

    Parameters
    ----------
    {shared}
    {control}
    {innovation}

    Returns
    -------
    xarray.Dataset
        The `weight` (path, time, point) of each point of the `support`, with `site_mean` and `end`.

    Examples
    --------
    >>> import slsweep
    >>> points = slsweep.Mixture([[-1.0], [1.0]], variance=0, weights=[1, 3])
    >>> slsweep.localization.measure_sde(points, paths=1, seed=1).weight[0, 0].values
    array([0.25, 0.75])
    """
    process = Process(model, paths, steps, times, every, seed, control, innovation)
    cloud = process.target
    if not isinstance(cloud, Mixture) or cloud.variance:
        raise InputError("measure_sde needs a finite support: a Mixture of variance 0, or a spin model")
    found = _integrated(process, lambda step: {"weight": process.weights(step)} | _mean(step))
    return found.assign(support=(("point", "site"), cloud.centres.copy()))


@_with_shared_parameters
def reverse_diffusion(
    model: Target | SpinModel,
    *,
    paths: int | None = None,
    steps: int | None = None,
    times: ArrayLike | None = None,
    every: int | None = None,
    seed: int | None = None,
    innovation: xr.DataArray | None = None,
) -> xr.Dataset:
    """Run the Ornstein–Uhlenbeck process backwards, dx = (x + 2·score)·ds + √2·dW, with Tweedie's score.

    This is a diffusion model with the exact score, which Montanari showed to be Eldan's process on another clock.

    Parameters
    ----------
    {shared}
    {innovation}

    Returns
    -------
    xarray.Dataset
        `state`, `score` and `end`. At `ou_time` s = ½log(1 + 1/t), the state is c/√(t(t + 1)). Time 0, where s is
        infinite, is left out.

    Examples
    --------
    >>> import slsweep
    >>> normal = slsweep.Mixture([[0.0]], variance=1)
    >>> found = slsweep.localization.reverse_diffusion(normal, paths=2, seed=1)
    >>> bool(abs(found.score + found.state).max() < 1e-6)
    True
    """

    def values(step: Step) -> Values:
        time = step.time
        state = step.tilt * (1 / math.sqrt(time * (time + 1)) if time else 0.0)
        score = step.mean * math.sqrt(time / (1 + time))
        score -= state
        score *= 1 + time
        error = {} if step.error is None else {"score_err": math.sqrt(time * (time + 1)) * step.error}
        return {"state": state, "score": score} | error

    process = Process(model, paths, steps, times, every, seed, innovation=innovation)
    ds = _integrated(process, values).isel(time=slice(1, None))
    return ds.assign_coords(ou_time=("time", np.log1p(1 / ds["time"].values) / 2))


def _renormalized(target: Target, step: Step, rng: np.random.Generator) -> dict[str, Reals]:
    """The renormalised potential and Föllmer's drift, from the posterior's normalising constant and its mean."""
    stretch, mass = 1 + step.time, target.log_mass(step.tilt, step.time, rng)
    gaussian = np.vecdot(step.tilt, step.tilt) / (2 * stretch) + target.n / 2 * math.log(2 * math.pi / stretch)
    drift = stretch * step.mean
    drift -= step.tilt
    values = {"potential": gaussian - mass.value, "drift": drift}
    if step.error is not None and mass.error is not None:
        values |= {"potential_err": mass.error, "drift_err": stretch * step.error}
    return values


@_with_shared_parameters
def polchinski_flow(
    model: Target | SpinModel,
    *,
    paths: int | None = None,
    steps: int | None = None,
    times: ArrayLike | None = None,
    every: int | None = None,
    seed: int | None = None,
    innovation: xr.DataArray | None = None,
) -> xr.Dataset:
    """Follow Föllmer's process dv = -∇V(v)·dτ + dW, the Schrödinger bridge from the origin to the target.

    V is the renormalised potential of the Polchinski flow (Bauerschmidt, Bodineau and Dagallier).

    Parameters
    ----------
    {shared}
    {innovation}

    Returns
    -------
    xarray.Dataset
        The `state` (1 - τ)c at `tau` τ = t/(1 + t), the `potential` V, the `drift` -∇V, the `energy` ½∫|drift|²dτ
        and `end`. The mean energy at the last time is KL(target ‖ N(0, I)).

    Examples
    --------
    >>> import slsweep
    >>> shifted = slsweep.Mixture([[2.0]], variance=1)
    >>> round(float(slsweep.localization.polchinski_flow(shifted, paths=1, seed=1).energy[0, -1]), 3)
    2.0
    """
    process = Process(model, paths, steps, times, every, seed, innovation=innovation)

    def view(rows: slice) -> Iterator[Values]:
        energy = power = time = 0.0
        for step in process.integrate(rows):
            values = _renormalized(process.target, step, process.rng)
            before = power
            power = np.vecdot(values["drift"], values["drift"])
            if "drift_err" in values:  # the square of an estimate is too large by its variance
                power -= np.vecdot(values["drift_err"], values["drift_err"])
            energy = energy + (before + power) / 4 * (step.time - time) / (1 + step.time) / (1 + time)
            time = step.time
            yield {"state": step.tilt * (1 / (1 + time)), "energy": np.asarray(energy)} | values
        yield {"end": process.ends(step)}

    ds = _dataset(process, view)
    return ds.assign_coords(tau=("time", (ds["time"] / (1 + ds["time"])).values))


def renormalized_potential(
    model: Target | SpinModel, points: ArrayLike, tau: float, seed: int | None = None
) -> xr.Dataset:
    """Evaluate the renormalised potential V of the Polchinski flow, and Föllmer's drift -∇V.

    V(v) = -log E exp(-V₁(v + √(1 - τ)·g)), where V₁ = -log π - ‖x‖²/2 and g is standard normal.

    Parameters
    ----------
    model : Target or SpinModel
        The law π: a `Mixture`, `LogConcave` or `Polytope`, or a spin model of up to 20 sites.
    points : array_like
        The points v, one to a row.
    tau : float
        The time τ, at least 0 and below 1.
    seed : int, optional
        For targets whose values are estimated from draws.

    Returns
    -------
    xarray.Dataset
        `potential` (point) and `drift` (point, site), with `_err` where they are estimated.

    Examples
    --------
    >>> import slsweep
    >>> shifted = slsweep.Mixture([[2.0]], variance=1)
    >>> slsweep.localization.renormalized_potential(shifted, [[0.0], [1.0]], tau=0.5).drift.values.ravel()
    array([2., 2.])
    """
    target, rng = as_target(model), np.random.default_rng(as_seed(seed))
    if (tau := as_parameter("tau", tau)) >= 1:
        raise InputError(f"tau = {tau:g}: it must be below 1")
    time, tilt = tau / (1 - tau), as_points("points", points, target.n) / (1 - tau)
    values = _renormalized(target, Step(time, tilt, *target.posterior_mean(tilt, time, rng)), rng)
    data = {name: _variable(name, value, "point") for name, value in values.items()}
    return xr.Dataset(data, {"site": model.labels, "tau": tau})
