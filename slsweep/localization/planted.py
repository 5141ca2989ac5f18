"""Each path's tilt, mean and covariance, and the model that a tilt gives."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from slsweep.aliases import Reals
from slsweep.errors import InputError
from slsweep.limits import check_memory
from slsweep.localization.arguments import family_of, scheme_on
from slsweep.localization.sequences import Schemes, SchemeSequence, is_sequence
from slsweep.measurements.localization.planted import PlantedPaths, Stage
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.localization.summary import PosteriorValues
from slsweep.measurements.protocol import settle
from slsweep.measurements.worst_case.tilting import tilted_model
from slsweep.models import Mixture, SpinModel
from slsweep.models.checks import as_count, as_parameter, real_array
from slsweep.models.disorder import as_seed
from slsweep.schema.parsing import parse
from slsweep.schema.variables import Status, status_of
from slsweep.schemes import Observation, Scheme
from slsweep.schemes.spins import reweighted

_PATH = ("path", "progress")


def paths(
    model: SpinModel | Mixture,
    *,
    scheme: str | Schemes | None = None,
    progress: float | Sequence[float] | None = None,
    paths: int = 8,
    seed: int | None = None,
    **keys: Any,
) -> xr.Dataset:
    """Follow single paths of a localization scheme, and return each posterior's tilt, mean and covariance.

    A path draws a state from the model and observes more and more of it (Chen and Eldan). The posterior is the model,
    with the couplings that the scheme leaves, times exp(`tilt`·x).

    Parameters
    ----------
    model : SpinModel or Mixture
        The measure to localize.
    scheme : str or list of pairs, optional
        `gaussian`, `coordinate`, `field` or `isotropic`; by default as in `slsweep.measure.localization`. A list such
        as ``[("field", 0.5), ("coordinate", [0.2, 0.8])]`` runs schemes in sequence, each with its own progress.
    progress : float or list of float, default 0, 0.1, ..., 1
        Where along the paths to look, for one scheme.
    paths : int, default 8
        The number of independent paths.
    seed : int, optional
        With a seed the result can be repeated.
    **keys
        `method`, `precision`, `sampler`, `confidence` and `max_sweeps`, as in `slsweep.measure.localization`.

    Returns
    -------
    xarray.Dataset
        `tilt`, `site_mean`, `covariance` and `cov_norm` along (path, progress), or (path, step) for a sequence. A
        pinned site has an infinite tilt. The values are exact where `localization_status` says so. Otherwise they
        are estimates from inner chains, and are NaN if those did not converge.

    Examples
    --------
    >>> import slsweep
    >>> glass = slsweep.SherringtonKirkpatrick(8, beta=0.2, seed=1)
    >>> found = slsweep.localization.paths(glass, scheme=[("gaussian", 0.5), ("coordinate", [0.25, 0.5])], seed=1)
    >>> found.scheme.values.tolist(), bool((found.cov_norm <= found.cov_bound).all())
    (['gaussian', 'coordinate', 'coordinate'], True)
    """
    family, count = family_of(model), as_count("paths", paths, 1)
    sequence = SchemeSequence(model, cast(Schemes, scheme), progress) if is_sequence(scheme) else None
    if not sequence:
        keys |= {key: value for key, value in {"scheme": scheme, "progress": progress}.items() if value is not None}
    settings = parse(Localization, keys, "paths").for_family(family).model_copy(update={"paths": count})
    if sequence:
        settings = settings.model_copy(update={"progress": sequence.positions})
        return sequence.labelled(_followed(sequence, settings, count, seed))
    if len(settings.scheme) > 1:
        raise InputError('paths: scheme must be one word, or a list of pairs such as [("field", 0.5), ("gaussian", 1)]')
    return _followed(scheme_on(model, settings.scheme[0]), settings, count, seed)


def _followed(scheme: Scheme, settings: Localization, count: int, seed: int | None) -> xr.Dataset:
    """Follow `count` paths of a scheme, and return each path's tilt, mean and covariance at each progress."""
    model = scheme.model
    check_memory(20 * count * len(settings.progress) * model.n**2, f"the covariance matrices of {count} paths")
    measurement, root = PlantedPaths(scheme, settings, keep=True), as_seed(seed)
    stages = settle(measurement, measurement.start(root, 0)).stages
    if not stages:
        raise InputError("paths: the chains that plant the states did not converge; raise max_sweeps")

    def gathered(name: str, *shape: int) -> Reals:
        return np.stack([_each_path(stage, getattr(stage, name), count, shape) for stage in stages], axis=1)

    rows = PosteriorValues(*np.moveaxis(gathered("rows", len(PosteriorValues._fields)), -1, 0))
    status = status_of(settings.name)
    data = {
        "planted": (("path", "site"), stages[0].observation.states),
        "tilt": ((*_PATH, "site"), np.stack([_tilt(scheme, stage.observation) for stage in stages], axis=1)),
        "site_mean": ((*_PATH, "site"), gathered("means", model.n)),
        "covariance": ((*_PATH, "site_i", "site_j"), gathered("covariances", model.n, model.n)),
        "cov_norm": (_PATH, rows.norm),
        "cov_norm_lower": (_PATH, rows.norm_lower),
        "cov_norm_upper": (_PATH, rows.norm_upper),
        "cov_bound": ("progress", [scheme.cov_bound(share) for share in measurement.progress]),
        status.name: ("progress", np.array([stage.status for stage in stages], np.int8), status.attrs),
    }
    sites = dict.fromkeys(("site", "site_i", "site_j"), model.labels)
    return xr.Dataset(data, {"progress": list(measurement.progress), "scheme": settings.scheme[0], **sites})


def tilted(model: SpinModel, tilt: ArrayLike, progress: float = 0.0) -> SpinModel:
    """Build the model times exp(tilt·x), such as a witness of `slsweep.measure.worst_case` or a posterior of `paths`.

    Parameters
    ----------
    model : Ising or Hardcore
        The model before the tilt.
    tilt : array_like
        One number for each site, in the order of `model.labels`. An entry of ±inf pins its site.
    progress : float, default 0
        The share of an Ising model's couplings to remove, as the `gaussian` scheme does. It has no effect on a hardcore
        model, whose tilts already include the fall in fugacity.

    Returns
    -------
    Ising or Hardcore
        A model on the sites that are left free, in their order.

    Examples
    --------
    >>> import numpy as np, slsweep
    >>> path = slsweep.Hardcore(slsweep.generate("path", 5), fugacity=2.0)
    >>> slsweep.localization.tilted(path, [np.inf, 0, 0, 0, 0]).n
    3
    """
    if not isinstance(model, SpinModel):
        raise InputError(f"tilted needs a spin model, not the {family_of(model)} family")
    values = np.atleast_1d(real_array(tilt, "tilt").astype(np.float64).squeeze())
    if values.shape != (model.n,) or np.isnan(values).any():
        raise InputError(
            f"tilt must have a number for each of the {model.n} sites, and no NaN; its shape is {values.shape}"
        )
    if (progress := as_parameter("progress", progress)) > 1:
        raise InputError(f"progress = {progress:g}: it must be at most 1")
    if not model.feasible((values == np.inf).astype(np.int8)[None]):
        raise InputError("tilt occupies two neighbouring sites")
    remaining = model if model.excludes_neighbours else reweighted(cast(Any, model), 1 - progress, 0.0)
    with np.errstate(over="ignore", invalid="ignore"):
        found = tilted_model(remaining, values)[0]
    if found is None:
        raise InputError("tilt leaves no site free")
    if not np.isfinite(np.hstack(found.parameters)).all():
        raise InputError("tilt makes a fugacity or a field overflow; to pin a site, give it the tilt inf")
    return found


def _each_path(stage: Stage, values: list[Any], count: int, shape: tuple[int, ...]) -> Reals:
    """An array with one of the `values` for each path. At progress 0 there are fewer, so they are repeated."""
    if stage.status == Status.UNCONVERGED:
        return np.full((count, *shape), np.nan)
    return np.resize(values, (count, *shape))


def _tilt(scheme: Scheme, observation: Observation) -> Reals:
    """Return each path's whole observation as one tilt of the model, in which a pin is ±inf."""
    tilt = np.full(observation.states.shape, scheme.common_tilt(observation.progress))
    if observation.tilt is not None:
        tilt += observation.tilt
    if observation.pins is not None:
        tilt[observation.pins] = np.where(observation.states > 0, np.inf, -np.inf)[observation.pins]
    return tilt
