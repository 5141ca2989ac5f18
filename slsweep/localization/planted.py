"""`slsweep.localization.paths`: each path's tilt, mean and covariance."""

from typing import Any

import numpy as np
import xarray as xr

from slsweep.errors import InputError
from slsweep.limits import check_memory
from slsweep.localization.requests import family_of, scheme_on, seeded
from slsweep.measurements.localization.planted import PlantedPaths, Stage
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.localization.summary import PosteriorValues
from slsweep.measurements.protocol import settle
from slsweep.models.checks import as_count
from slsweep.schema.parsing import parse
from slsweep.schema.variables import Status, status_of
from slsweep.schemes import Observation, Scheme
from slsweep.schemes.base import Reals

_PATH = ("path", "progress")


def paths(model: Any, *, paths: int = 8, seed: int | None = None, **keys: Any) -> xr.Dataset:
    """Planted paths of one scheme. `keys` are those of `[localization]`, such as `scheme` and `progress`.

    The posterior is the model, with the couplings that the scheme leaves, times exp(`tilt`·x). A pinned site has an
    infinite tilt. `site_mean` and `covariance` are exact where `localization_status` says so, and otherwise estimates
    from inner chains, which are NaN if those did not converge.
    """
    family = family_of(model)
    settings = parse(Localization, keys, "paths").for_family(family)
    count = as_count("paths", paths, 1)
    settings = settings.model_copy(update={"paths": count})
    if len(settings.scheme) > 1:
        raise InputError("paths: scheme must be one word")
    scheme = scheme_on(model, settings.scheme[0])
    check_memory(20 * count * len(settings.progress) * model.n**2, f"the covariance matrices of {count} paths")
    measurement, root = PlantedPaths(scheme, settings, keep=True), seeded(seed)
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
        "cov_norm": (_PATH, (rows.norm_below + rows.norm_above) / 2),
        "cov_norm_lower": (_PATH, rows.norm_lower),
        "cov_norm_upper": (_PATH, rows.norm_upper),
        "cov_bound": ("progress", [scheme.cov_bound(share) for share in measurement.progress]),
        status.name: ("progress", np.array([stage.status for stage in stages], np.int8), status.attrs),
    }
    sites = dict.fromkeys(("site", "site_i", "site_j"), model.labels)
    return xr.Dataset(data, {"progress": list(measurement.progress), "scheme": settings.scheme[0], **sites})


def _each_path(stage: Stage, values: list[Any], count: int, shape: tuple[int, ...]) -> Reals:
    """At the start, where the paths have one posterior, a few runs on it serve them all."""
    if stage.status == Status.UNCONVERGED:
        return np.full((count, *shape), np.nan)
    return np.resize(values, (count, *shape))


def _tilt(scheme: Scheme, observation: Observation) -> Reals:
    tilt = np.full(observation.states.shape, scheme.common_tilt(observation.progress))
    if observation.tilt is not None:
        tilt += observation.tilt
    if observation.pins is not None:
        tilt[observation.pins] = np.where(observation.states > 0, np.inf, -np.inf)[observation.pins]
    return tilt
